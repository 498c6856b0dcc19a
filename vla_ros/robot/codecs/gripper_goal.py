"""The goals of control_msgs' GripperCommand and ParallelGripperCommand actions."""

from dataclasses import dataclass
from typing import Any

from vla_ros.robot.codecs.codec import set_numbers


@dataclass(frozen=True)
class GripperGoal:
    """`position` is in rad or m, and `max_effort` in N m or N. GripperCommand names no joint."""

    joint: str
    position: float
    max_effort: float

    def fill(self, message: Any) -> None:
        command = message.command
        if hasattr(command, "max_effort"):
            command.position, command.max_effort = self.position, self.max_effort
        else:  # It is a JointState. Without an effort, the controller takes its own.
            command.name = [self.joint]
            set_numbers(command, "position", [self.position])
            set_numbers(command, "effort", [self.max_effort] if self.max_effort else [])

    @classmethod
    def read(cls, message: Any) -> "GripperGoal":
        command = message.command
        if hasattr(command, "max_effort"):
            return cls("", command.position, command.max_effort)
        return cls(command.name[0], command.position[0], next(iter(command.effort), 0.0))
