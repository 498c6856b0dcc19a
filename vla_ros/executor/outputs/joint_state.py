"""`joint_state`: a stream of joint positions as JointState, for drivers such as Piper's."""

from dataclasses import dataclass
from typing import Any

from vla_ros.core.errors import SettingsError
from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.outputs.output import Command, OutputContext, OutputKind, doubles, set_time
from vla_ros.executor.outputs.position import PositionOutput
from vla_ros.robot.joints import joint_positions


@dataclass(frozen=True, eq=False)
class JointStateCommand:
    """Positions only: drivers give `velocity` and `effort` meanings of their own."""

    stamp: int
    names: tuple[str, ...]
    values: Array

    def fill(self, message: Any) -> None:
        set_time(message.header.stamp, self.stamp)
        message.name, message.position = list(self.names), doubles(self.values)


class JointStateOutput(PositionOutput):
    """As `position`, in a message that has the joints' names."""

    def __init__(self, context: OutputContext) -> None:
        super().__init__(context)
        topic = context.settings.topic
        if topic.lstrip("/") in (each.lstrip("/") for each in context.executor.all_joint_topics):
            raise SettingsError(
                f"{topic} is both `output.{context.name}.topic` and a topic of joint states, so "
                "commands would be taken for measurements. Remap one of them in the driver."
            )

    def _command_for(self, position: Array, tick: Tick) -> Command:
        names = tuple(joint.ros_name for joint in self._group.joints)
        return JointStateCommand(tick.ros, names, position)


KIND = OutputKind(
    "joint_state",
    JointStateOutput,
    "sensor_msgs/msg/JointState",
    measures=joint_positions,
    uses_joint_limits=True,
)
