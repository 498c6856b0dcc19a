"""std_msgs/Float64MultiArray: a forward controller's command, or the environment's state."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.robot.codecs.codec import set_numbers

FLOAT_ARRAY = "std_msgs/msg/Float64MultiArray"


@dataclass(frozen=True, eq=False)
class ArrayCommand:
    """Values without names, in the controller's order. ExecutorState records that order."""

    values: Array

    def fill(self, message: Any) -> None:
        set_numbers(message, "data", self.values)

    @classmethod
    def read(cls, message: Any) -> "ArrayCommand":
        return cls(np.asarray(message.data))
