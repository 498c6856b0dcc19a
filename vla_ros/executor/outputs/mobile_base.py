"""`base`: a mobile base's velocity, as a Twist or a TwistStamped."""

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.outputs.output import OutputContext, OutputKind
from vla_ros.executor.outputs.velocity_stream import VelocityStream
from vla_ros.executor.playback import Playback
from vla_ros.robot.codecs.twist import TwistCommand

_INDICES = {"vx": 0, "vy": 1, "wz": 5}  # among a twist's six values
_NAMED_AXES = {f"base.{axis}": axis for axis in _INDICES}
_FRAME = "base_link"  # the base's own frame, by REP 105
_ACCELERATION = 1.0  # m/s² by default, below an arm's, since a base can slip or tip


class BaseOutput(VelocityStream):
    """Each column drives one axis, and the other axes are 0."""

    def __init__(self, context: OutputContext) -> None:
        axes = _find_axes(context)
        angular, linear = (Space.BASE_ANGULAR_VELOCITY,), (Space.BASE_LINEAR_VELOCITY,)
        spaces = [angular if axis == "wz" else linear for axis in axes]
        super().__init__(context, spaces, *context.cartesian_limits(_ACCELERATION), components=3)
        self._indices = [_INDICES[axis] for axis in axes]

    def command(self, tick: Tick) -> dict[str, float]:
        return dict(zip(self.names, self._velocity.ravel()[self._indices].tolist(), strict=True))

    def _wanted(self, playback: Playback, tick: Tick) -> Array:
        return self._due_velocity(playback, tick)

    def _velocities(self, playback: Playback) -> Array:
        twists = np.zeros((len(playback.chunk.actions), 6))
        twists[:, self._indices] = playback.columns(self.names)
        return twists

    def _command_for(self, velocity: Array, tick: Tick) -> TwistCommand:
        return TwistCommand(tick.ros, _FRAME, *velocity)


def _find_axes(context: OutputContext) -> list[str]:
    columns, parameter = context.settings.joints, f"`output.{context.name}.axes`"
    axes = list(context.settings.axes or (_NAMED_AXES.get(column, "") for column in columns))
    if len(axes) != len(columns) or not all(axes):
        raise SettingsError(
            f"{parameter} needs one of vx, vy and wz for each of {listing(columns)}."
        )
    for column, axis in zip(columns, axes, strict=True):
        if _NAMED_AXES.get(column, axis) != axis:
            raise SettingsError(f"{parameter} would send {column} to {axis}. Correct its order.")
    return axes


KIND = OutputKind(
    "base",
    BaseOutput,
    lambda settings: f"geometry_msgs/msg/{'TwistStamped' if settings.stamped else 'Twist'}",
    required=("max_linear_speed", "max_angular_speed"),
    optional=("axes", "stamped"),
    widths=(1, 2, 3),
    keeps_moving=True,
)
