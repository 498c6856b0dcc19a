"""An output as another package would add it: one column dims a lamp, which is off on every stop."""

from dataclasses import dataclass

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.executor.outputs.output import Output, OutputKind
from vla_ros.robot.codecs.array import ArrayCommand


@dataclass
class Brightness:
    value: float

    def fill(self, message):
        message.data = self.value

    @staticmethod
    def read(message):
        """The value has no name, so it is that of the output's one column."""
        return ArrayCommand(np.array([message.data]))


class Lamp(Output):
    def __init__(self, context):
        super().__init__(context, [(Space.UNKNOWN,)])
        self._brightest, self._level = context.settings.high, 0.0

    def update(self, tick):
        wanted = self._playback.current(self.names, tick.now)[0] if self._playback else 0.0
        self._level = min(float(wanted), self._brightest)
        return Brightness(self._level)

    def command(self, tick):
        return {self.names[0]: self._level}

    def is_moving(self, tick):
        """The executor goes on calling `update` after a stop, until this is false."""
        return self._level != 0


KIND = OutputKind("lamp", Lamp, "std_msgs/msg/Float64", required=("high",), widths=(1,))
CODEC = {KIND.interface: Brightness.read}
