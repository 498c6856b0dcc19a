"""`twist`: end-effector deltas as a TwistStamped, for MoveIt Servo."""

import math

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.joint_history import NOISE, STILL_TIME
from vla_ros.executor.outputs.output import OutputContext, OutputKind
from vla_ros.executor.outputs.velocity_stream import VelocityStream
from vla_ros.executor.playback import Playback
from vla_ros.robot.codecs.twist import TwistCommand
from vla_ros.robot.columns import is_gripper_name

_SPACES = [(Space.TRANSLATION_DELTA,)] * 3 + [(Space.ROTATION_DELTA,)] * 3


class TwistOutput(VelocityStream):
    """Each delta is divided by its step. Servo keeps the joint limits.

    Servo holds the arm for as long as twists come, so nothing is sent at rest. It also halts by
    itself, as near a singularity, which shows as joints that stand still while we command motion.
    """

    receiver_timeout = 0.1

    def __init__(self, context: OutputContext) -> None:
        super().__init__(context, _SPACES, *context.cartesian_limits(), components=3)
        self._frame_id = context.robot.action_frame
        self._is_checked = context.settings.controller.lower() != "none"
        self._listed = {
            name for each in self._robot.state_joints for name in self._robot.ros_names(each)
        }
        self._rest_positions: dict[str, float] = {}
        self._moved_at = -math.inf
        self._shortfall = np.zeros((2, 3))
        """How far the tool has been commanded since a joint last moved (m, and rad)."""

    def start(self, tick: Tick, *, live: bool) -> None:
        super().start(tick, live=live)
        if self.following_problem(tick):  # it outlasts each pause, but not its own FAULT
            self._shortfall = np.zeros((2, 3))

    def observe(self, tick: Tick) -> None:
        for name, position in self._arm_positions().items():
            if abs(position - self._rest_positions.setdefault(name, position)) > NOISE:
                self._rest_positions[name], self._moved_at = position, tick.steady
                self._shortfall = np.zeros((2, 3))
        super().observe(tick)

    def wait_reason(self, tick: Tick) -> str | None:
        if self.controller.is_servo and not self._rest_positions:
            return (
                "Waiting for the arm's joint states, which show whether Servo follows. Check "
                "`joint_topics`, or set `output.NAME.controller: none` to go without."
            )
        return super().wait_reason(tick)

    def following_problem(self, tick: Tick) -> str | None:
        distance, angle = gaps = np.linalg.norm(self._shortfall, axis=1)
        if (gaps <= self._settings.max_following_error * self._units[:, 0]).all():
            return None
        return (
            f"No joint has moved, although {self.controller.topic} has been sent {distance:.3f} m "
            f"and {angle:.2f} rad (see `max_following_error`). Check that Servo takes twists in "
            f"the frame '{self._frame_id}', and has not halted at a singularity or a collision."
        )

    def format_problem(self, chunk: Chunk) -> str | None:
        if not chunk.frame_id:
            return "its end-effector deltas have no frame. Set `action_frame`."
        return None

    @property
    def _shares_the_robot(self) -> bool:
        return True

    def _arm_positions(self) -> dict[str, float]:
        """Return those of the joints in `joints` or, if none is there, of all. Grippers are out."""
        positions = {
            name: position
            for name, position in self._feedback.all_joints.items()
            if not self._robot.is_gripper(name) and not is_gripper_name(name)
        }
        return {name: positions[name] for name in self._listed & positions.keys()} or positions

    def _wanted(self, playback: Playback, tick: Tick) -> Array:
        # The same numbers are another direction in another frame, so it stops first.
        if not self._velocity.any():
            self._frame_id = playback.chunk.frame_id
        if self._frame_id != playback.chunk.frame_id:
            return np.zeros((2, 3))
        return self._due_velocity(playback, tick)

    def _velocities(self, playback: Playback) -> Array:
        return playback.columns(self.names) / playback.step

    def _integrate(self, seconds: float) -> None:
        if self._live and self._is_checked and self._rest_positions:
            self._shortfall += self._velocity * seconds

    def _command_for(self, velocity: Array, tick: Tick) -> TwistCommand:
        return TwistCommand(tick.ros, self._frame_id, *velocity)

    def _is_at_rest(self, tick: Tick) -> bool:
        return tick.steady - self._moved_at >= STILL_TIME


KIND = OutputKind(
    "twist",
    TwistOutput,
    "geometry_msgs/msg/TwistStamped",
    required=("max_linear_speed", "max_angular_speed"),
    widths=(6,),
    watches_all_joints=True,
    keeps_moving=True,
)
