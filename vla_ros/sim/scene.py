"""A simulator together with the parameters that describe it as a robot."""

from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.policy_info import (
    PolicyInfo,
    accepts_state_width,
    describe_state_width,
    matching_cameras,
    short_camera_name,
)
from vla_ros.executor.validation import check_settings
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors
from vla_ros.settings.simulator import SceneSettings
from vla_ros.sim.description import robot_description
from vla_ros.sim.simulator import Simulator


class Scene:
    """Raises SettingsError if the parameters do not describe this simulator.

    The simulator speaks the policy's units, so the file's conversions lead to ROS units and back.
    """

    def __init__(self, settings: SceneSettings, simulator: Simulator) -> None:
        self.settings, self.simulator = settings, simulator
        self._name = settings.simulator.environment
        self.robot = Robot.from_settings(settings.policy_node)
        """The robot as the policy node sees it."""
        self.driven = Robot.from_settings(settings.executor)
        """The robot as the executor sees it, with the simulator's limits."""
        if simulator.joints and not settings.executor.urdf:
            self.driven = self.driven.with_urdf(robot_description(simulator), self._name)
        check_settings(settings.executor, self.driven)
        if settings.executor.dry_run:
            raise SettingsError("`dry_run` would keep the simulated robot still. Set it to false.")
        if simulator.rate and abs(simulator.rate * self.robot.step - 1) > 0.01:
            raise SettingsError(
                f"{self._name} runs at {simulator.rate:g} Hz, but `control_rate` is "
                f"{self.robot.control_rate:g}. Correct it, or use a policy that was trained there."
            )
        if (width := len(simulator.state())) != len(self.robot.state) and self.robot.state:
            raise SettingsError(
                f"{self._name} has {width} values in `agent_pos`, but `joints` names "
                f"{len(self.robot.state)}. Name each of them, in that order."
            )
        self.cameras = {name: self._camera_for(name) for name in self.robot.cameras}
        """The simulator's camera for each of the robot's."""
        width = len(simulator.environment_state()) if self.robot.environment_state_topic else 0
        self.sensors = Sensors(self.robot, self.robot.state, str, width)
        """They turn `measurements` into messages."""

    def measurements(self) -> dict[str, float]:
        """Return the simulator's present state and objects by column. The state is in ROS units."""
        pairs = zip(self.robot.state, self.simulator.state().tolist(), strict=False)
        objects = self.simulator.environment_state().tolist()
        values = {column.name: float(column.to_ros(value)) for column, value in pairs}
        return values | dict(zip(self.sensors.environment, objects, strict=False))

    def check_policy(self, info: PolicyInfo) -> None:
        """Raise SettingsError unless this policy can drive the simulator."""
        simulator, width = self.simulator, len(self.simulator.state())
        misfits = []
        if info.action_width != simulator.action_width:
            misfits.append(f"gives {info.action_width} actions, not {simulator.action_width}")
        if info.state_width and not accepts_state_width(info, width):
            misfits.append(f"takes a state of {describe_state_width(info)} values, not {width}")
        if info.environment_width not in (0, known := len(simulator.environment_state())):
            misfits.append(f"takes {info.environment_width} values of the objects, not {known}")
        if misfits:
            raise SettingsError(
                f"The policy does not fit {self._name}: it {', and '.join(misfits)}. Use a "
                "checkpoint that was trained on this environment."
            )
        if gaps := ChunkLayout(self.robot, info).gaps:
            raise SettingsError(f"The executor would refuse this policy's chunks. {' '.join(gaps)}")

    def _camera_for(self, name: str) -> str:
        available = self.simulator.cameras
        if len(available) == len(self.robot.cameras) == 1:
            return available[0]
        if len(matches := matching_cameras(short_camera_name(name), available)) != 1:
            raise SettingsError(
                f"{self._name} has no camera '{name}'. It has: {listing(available)}. Correct "
                "`cameras`, or choose an observation type with pictures in `options`."
            )
        return matches[0]
