"""`pose`: a stream of tool poses as PoseStamped, for a Cartesian controller."""

import math

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.outputs.output import Command, OutputContext, OutputKind
from vla_ros.executor.outputs.velocity_stream import VelocityStream, shorten
from vla_ros.executor.path import Path
from vla_ros.executor.playback import Playback
from vla_ros.executor.pose_path import Pose, PosePath
from vla_ros.robot.codecs.pose import TOOL_QUANTITIES, PoseCommand, pose_quantities
from vla_ros.robot.columns import TOOL, Source
from vla_ros.robot.joints import METRES_PER_RADIAN, Joint

_GAIN = 10.0  # per second, on what remains of an error
_ARRIVED = 1e-4  # m or rad
_BEHIND = 0.1  # rad from the row that is due
_UNITS = np.array([METRES_PER_RADIAN, 1.0])


class PoseOutput(VelocityStream):
    """Follows the chunk's poses with a limited velocity, and sends where that leads.

    The nine measured `Pose.values` are checked as joint states are, with the workspace as limits.
    """

    receiver_timeout = 0.1  # the controller has reached the last pose by then
    robot_waits = True

    def __init__(self, context: OutputContext) -> None:
        spaces = [tuple(TOOL_QUANTITIES)] * len(context.settings.joints)
        super().__init__(
            context, spaces, *context.cartesian_limits(), components=3, joints=_coordinates(context)
        )
        self._frame_id = context.robot.action_frame
        if not self._frame_id or context.robot.base_link not in ("", self._frame_id):
            raise SettingsError(
                "A pose output starts from the measured pose, so both must be in one frame. Set "
                "`action_frame`, and leave `base_link` unset or the same."
            )
        self._pose, self._released = Pose(np.zeros(3), np.eye(3)), False
        self._path: PosePath | None = None

    def start(self, tick: Tick, *, live: bool) -> None:
        super().start(tick, live=live)
        held = self._group.held_commands()
        if np.isnan(held).any():
            held = np.full_like(held, np.nan)
        self._pose = Pose.from_values(np.where(np.isnan(held), self._group.measured, held))
        self._released = False
        if live:
            self._group.note_start(held)

    def play(self, playback: Playback) -> None:
        super().play(playback)
        self.seam = float(np.linalg.norm(self._error(self._tick_time), axis=1).max())

    def release(self, tick: Tick) -> None:
        self.stop()
        self._velocity, self._released = np.zeros_like(self._velocity), True
        self._group.forget_command()

    def observe(self, tick: Tick) -> None:
        super().observe(tick)
        self._tick_time = tick.now

    def update(self, tick: Tick) -> Command | None:
        return None if self._released else super().update(tick)

    def command(self, tick: Tick) -> dict[str, float]:
        """The pose has the form of the last chunk, so there is none before the first."""
        values: dict[str, float] = {}
        for names in self._path.columns.values() if self._path else ():
            given = pose_quantities(*self._pose, names)
            values.update({name: given[quantity] for quantity, name in names.items()})
        return values

    def has_arrived(self, tick: Tick) -> bool:
        return bool(np.abs([self._error(tick.now), self._velocity / 10]).max() < _ARRIVED)

    def is_behind(self, tick: Tick) -> bool:
        return bool((np.linalg.norm(self._error(tick.now), axis=1) > _BEHIND * _UNITS).any())

    def is_displaced(self, tick: Tick) -> bool:
        is_silent = self.controller.other_publishers and not self.is_moving(tick)
        return bool(is_silent) and self._group.has_been_moved

    def format_problem(self, chunk: Chunk) -> str | None:
        if chunk.frame_id != self._frame_id:
            return f"its poses are in '{chunk.frame_id}', but `action_frame` is '{self._frame_id}'."
        try:
            PosePath(chunk, self.names, self._pose.rotation)
        except ValueError as error:
            return f"its columns {listing(self.names)} are no tool pose: {error}."
        return None

    def target_problem(self, playback: Playback, tick: Tick) -> str | None:
        if not (most := self._settings.max_start_distance) or self._feedback.problem:
            return None
        measured = Pose.from_values(self._group.measured)
        path = PosePath(playback.chunk, self.names, measured.rotation)
        starts = path.poses[: playback.due_index(tick.now) + 1]
        if not all(gaps := [_excessive_gap(measured, pose, most) for pose in starts]):
            return None
        return (
            f"it starts {gaps[-1]} from the tool (see `max_start_distance`). The units, the frame "
            "or the form of the orientation are probably wrong."
        )

    def following_problem(self, tick: Tick) -> str | None:
        measured = Pose.from_values(self._group.measured)
        if gap := _excessive_gap(measured, self._pose, self._settings.max_following_error):
            return (
                f"The tool is {gap} from its command (see `max_following_error`). Check for a "
                "collision, and that its controller is active."
            )
        return None

    @property
    def _workspace(self) -> tuple[Array, Array]:
        """It is widened as far as needed, so that a tool that stands outside is not pulled in."""
        limits, position = self._group.limits, self._pose.position
        return np.minimum(limits.lower[:3], position), np.maximum(limits.upper[:3], position)

    def _path_of(self, playback: Playback) -> Path:
        self._path = PosePath(playback.chunk, self.names, self._pose.rotation)
        self.clamps.update(position=self._path.confine(*self._workspace))
        return Path(self._path.offsets(), playback.step)

    def _error(self, now: int) -> Array:
        """Return the offset [2, 3] from the command to the pose that is due."""
        if not self._playback or not self._path:
            return np.zeros((2, 3))
        position, rotation = self._path.at(self._playback.row(now))[0]
        return self._pose.offset_to(Pose(np.clip(position, *self._workspace), rotation))

    def _wanted(self, playback: Playback, tick: Tick) -> Array:
        assert self._path
        (_, step, rest), error = self._path.at(playback.row(tick.now)), self._error(tick.now)
        distance = np.linalg.norm(error, axis=1)
        # Speeds are those from which half the acceleration stops in time.
        catching_up, _ = shorten(_GAIN * error, np.sqrt(self._accelerations * distance))
        wanted = step * playback.rate(tick.now) / playback.step + catching_up
        wanted, _ = shorten(wanted, np.sqrt(self._accelerations * (distance + rest)))
        # Braking is along a straight line, which must end inside the workspace and among the rows.
        speed = min(np.linalg.norm(wanted[0]), self._speeds[0])
        speed = max(speed, np.linalg.norm(self._velocity[0]), _ARRIVED)
        bounds = self._path.bounds(playback.row(tick.now), self._pose.position)
        walls = (
            (np.clip(bounds, *self._workspace) - self._pose.position)
            * self._accelerations[0]
            / speed
        )
        wanted[0] = np.clip(wanted[0], *walls)
        return wanted

    def _integrate(self, seconds: float) -> None:
        position, rotation = self._pose.moved_by(self._velocity * seconds)
        inside = np.clip(position, *self._workspace)
        self._velocity[0, inside != position] = 0
        self._pose = Pose(inside, rotation)
        if self._live:
            self._group.note_command(self._pose.values)

    def _command_for(self, velocity: Array, tick: Tick) -> PoseCommand:
        return PoseCommand(tick.ros, self._frame_id, *self._pose)


def _excessive_gap(first: Pose, second: Pose, tolerance: float) -> str | None:
    """The distance and angle between two poses in words, if either exceeds `tolerance` (rad)."""
    gap = np.linalg.norm(first.offset_to(second), axis=1)
    return f"{gap[0]:.3f} m and {gap[1]:.2f} rad" if (gap > tolerance * _UNITS).any() else None


def _measured_pose(columns: tuple[str, ...]) -> dict[str, Source]:
    """`Pose.values` of the tool that these columns are named after, or of `tool`."""
    first = Source.named(columns[0])
    tool = first.part if first.kind == TOOL else TOOL
    quantities = (*TOOL_QUANTITIES[Space.TOOL_POSITION], *TOOL_QUANTITIES[Space.TOOL_ROTATION_6D])
    return {f"{tool}.{quantity}": Source(TOOL, tool, quantity) for quantity in quantities}


def _coordinates(context: OutputContext) -> list[Joint]:
    lower, upper = context.settings.workspace_min, context.settings.workspace_max
    if not (len(lower) == len(upper) == 3 and np.less(lower, upper).all()):
        raise SettingsError(
            f"`output.{context.name}.workspace_min` and `workspace_max` must each be [x, y, z] in "
            "metres, and the first below the second."
        )
    bounds = [("prismatic", *each) for each in zip(lower, upper, strict=True)]
    bounds += [("revolute", -math.inf, math.inf)] * 6
    return [
        Joint(name, name, kind, False, low, high, velocity=math.inf, acceleration=math.inf)
        for name, (kind, low, high) in zip(
            _measured_pose(context.settings.joints), bounds, strict=True
        )
    ]


KIND = OutputKind(
    "pose",
    PoseOutput,
    "geometry_msgs/msg/PoseStamped",
    required=("max_linear_speed", "max_angular_speed", "workspace_min", "workspace_max"),
    widths=(3, 6, 7, 9),
    measures=_measured_pose,
)
