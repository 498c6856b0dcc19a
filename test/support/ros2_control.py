"""The real controller manager on mock hardware, where ros2_control is installed."""

from pathlib import Path

import numpy as np
import yaml
from builtin_interfaces.msg import Duration
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from support.waiting import wait_until
from vla_ros.core.units import message_ns

BROADCASTER = "joint_state_broadcaster"
TYPES = {
    BROADCASTER: "joint_state_broadcaster/JointStateBroadcaster",
    "trajectory": "joint_trajectory_controller/JointTrajectoryController",
    "forward": "forward_command_controller/ForwardCommandController",
    "gripper": "position_controllers/GripperActionController",
    "wheels": "diff_drive_controller/DiffDriveController",
    "parallel": "parallel_gripper_action_controller/GripperActionController",
}


def mock_urdf(positions, sag=0.0, *, integrates=False):
    """`positions` are the joints' first ones. Each joint's state is `sag` below its command.

    Unless it `integrates`, a velocity leaves the position as it is, as a stuck encoder does.
    """
    tree = "".join(
        f'<link name="{name}_link"/><joint name="{name}" type="revolute"><parent link="base"/>'
        f'<child link="{name}_link"/><limit lower="-3" upper="3" velocity="2" effort="10"/></joint>'
        for name in positions
    )
    state = '<state_interface name="{}"><param name="initial_value">{}</param></state_interface>'
    interfaces = "".join(
        f'<joint name="{name}"><command_interface name="position"/>'
        f'<command_interface name="velocity"/>{state.format("position", position)}'
        f"{state.format('velocity', 0.0)}</joint>"
        for name, position in positions.items()
    )
    return (
        f'<robot name="mock"><link name="base"/>{tree}<ros2_control name="mock" type="system">'
        "<hardware><plugin>mock_components/GenericSystem</plugin>"
        f'<param name="calculate_dynamics">{str(integrates).lower()}</param>'
        f'<param name="position_state_following_offset">{-sag}</param></hardware>{interfaces}'
        "</ros2_control></robot>"
    )


def controller_file(folder, **controllers):
    """Each controller is a key of TYPES and its parameters."""
    controllers[BROADCASTER] = (BROADCASTER, {})
    manager = {name: {"type": TYPES[kind]} for name, (kind, _) in controllers.items()}
    nodes = {name: given for name, (_, given) in controllers.items() if given}
    nodes["controller_manager"] = {"update_rate": 200, **manager}
    path = folder / "controllers.yaml"
    path.write_text(yaml.safe_dump({name: {"ros__parameters": p} for name, p in nodes.items()}))
    return path


class Manager:
    """`states` fills with the joint states of each cycle, which mirror the hardware's commands."""

    def __init__(self, graph, file, urdf, controllers):
        from ament_index_python import get_package_prefix
        from controller_manager_msgs import srv

        prefix = Path(get_package_prefix("controller_manager"))
        program = prefix / "lib" / "controller_manager" / "ros2_control_node"
        self._graph, self._srv, self.states = graph, srv, graph.listen(JointState, "/joint_states")
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        graph.node.create_publisher(String, "/robot_description", latched).publish(
            String(data=urdf)
        )
        remap = "~/robot_description:=/robot_description"  # for Humble
        self.process = graph.start(program, "--ros-args", "--params-file", file, "-r", remap)
        for name in (BROADCASTER, *controllers):
            self.load(name)
        self.switch(activate=[BROADCASTER])
        wait_until(lambda: self.states, "joint states")

    def load(self, name):
        assert self._call("LoadController", "load_controller", name=name).ok
        assert self._call("ConfigureController", "configure_controller", name=name).ok

    def unload(self, name):
        assert self._call("UnloadController", "unload_controller", name=name).ok

    def switch(self, activate=(), deactivate=()):
        assert self._call(
            "SwitchController",
            "switch_controller",
            activate_controllers=list(activate),
            deactivate_controllers=list(deactivate),
            strictness=self._srv.SwitchController.Request.STRICT,
            timeout=Duration(sec=30),
        ).ok

    def position(self, name):
        state = self.states[-1]
        return state.position[state.name.index(name)]

    def velocity(self, name):
        state = self.states[-1]
        return state.velocity[state.name.index(name)]

    def wait_for(self, **positions):
        def has_arrived():
            return all(abs(self.position(name) - x) < 1e-3 for name, x in positions.items())

        wait_until(has_arrived, f"the positions {positions}", 60)

    def wait_until_still(self, name, seconds=1.0):
        def has_rested():
            times, positions = self.trace(name, began)
            return (
                len(times)
                and times[-1] - times[positions != positions[-1]].max(initial=times[0]) > seconds
            )

        began = len(self.states)
        wait_until(has_rested, f"{name} to rest")
        return self.position(name)

    def trace(self, name, first=0):
        """Seconds and positions."""
        states = self.states[first:]
        times = np.array([message_ns(state.header.stamp) / 1e9 for state in states])
        return times, np.array([state.position[state.name.index(name)] for state in states])

    def largest_step(self, name, speed):
        """The most that a joint has moved in a cycle, beyond what `speed` explains.

        A state shows the command of the cycle before, and a cycle may overrun, so the neighbouring
        cycles count too.
        """
        times, positions = self.trace(name)
        excess = np.abs(np.diff(positions))[2:] - speed * (times[3:] - times[:-3])
        return max(0.0, excess.max())

    def _call(self, kind, service, **fields):
        return self._graph.call(
            getattr(self._srv, kind), f"/controller_manager/{service}", **fields
        )
