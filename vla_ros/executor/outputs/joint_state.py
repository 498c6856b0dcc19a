"""`joint_state`: a stream of joint positions as JointState, for drivers such as Piper's."""

from vla_ros.core.errors import SettingsError
from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.outputs.output import Command, OutputContext, OutputKind
from vla_ros.executor.outputs.position import PositionOutput
from vla_ros.robot.codecs.joint_state import JointValues
from vla_ros.robot.joints import joint_positions


class JointStateOutput(PositionOutput):
    """Sends positions only, since drivers give `velocity` and `effort` meanings of their own."""

    def __init__(self, context: OutputContext) -> None:
        super().__init__(context)
        topic = context.settings.topic
        if topic.lstrip("/") in (each.lstrip("/") for each in context.robot.all_joint_topics):
            raise SettingsError(
                f"{topic} is both `output.{context.name}.topic` and a topic of joint states, so "
                "commands would be taken for measurements. Remap one of them in the driver."
            )

    def _command_for(self, position: Array, tick: Tick) -> Command:
        names = tuple(joint.ros_name for joint in self._group.joints)
        return JointValues(tick.ros, names, {"position": position})


KIND = OutputKind(
    "joint_state",
    JointStateOutput,
    "sensor_msgs/msg/JointState",
    measures=joint_positions,
    uses_joint_limits=True,
)
