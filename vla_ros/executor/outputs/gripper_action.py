"""`gripper_action`: a gripper behind a GripperCommand or ParallelGripperCommand action."""

import logging
import math
from collections.abc import Iterator

from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import GripperResult
from vla_ros.executor.outputs.gripper import KEYS, NEAR, GripperOutput
from vla_ros.executor.outputs.output import OutputContext, OutputKind
from vla_ros.robot.codecs.gripper_goal import GripperGoal

_RETRY, _RESULT_TIMEOUT = 0.5, 3.0  # s
_STATE_DELAY = 0.05  # s by which a joint state may lag behind a result
_MOST_FAILURES = 3
_NUDGE = 0.025  # of the stroke; 1 mm of a Franka Hand's finger, whose grasp allows 2.5

logger = logging.getLogger(__name__)


class GripperActionOutput(GripperOutput):
    """Sends goals until the gripper is at its target, or has stalled on something.

    A server's word is not enough. An inactive controller accepts a goal and forgets it, and one
    that has just been activated reports success where it stands.
    """

    def __init__(self, context: OutputContext) -> None:
        super().__init__(context)
        self._max_effort = context.settings.max_effort
        self._aim = self._aimed_for = math.nan
        """The position in the newest goal, and the target from which it has been fitted."""
        self._due, self._failures = 0.0, 0
        self._position_before: float | None = None
        self._has_overtaken = False
        """Whether the newest goal has replaced an unfinished one for another target."""

    def start(self, tick: Tick, *, live: bool) -> None:
        super().start(tick, live=live)
        self._failures = 0

    def following_problem(self, tick: Tick) -> str | None:
        if self._failures < _MOST_FAILURES:
            return None
        unmeasured = (
            f" Add {self.names[0]} to `joints`, so that a grasp can be fitted to its object."
        )
        return (
            f"{self.controller.topic} has failed {_MOST_FAILURES} times to move {self.names[0]}. "
            f"See its log, and check `output.{self._name}.low` and `high`."
            f"{unmeasured if self._measured is None else ''}"
        )

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if not self._max_effort:
            yield (
                f"`output.{self._name}.max_effort` is 0, which gives an effort-controlled gripper "
                "no force. Set it to the force (N) or torque (N m) of a grasp."
            )

    @property
    def _is_turning(self) -> bool:
        return self._has_overtaken and self._due < math.inf

    def _command_for(self, target: float, tick: Tick, *, is_new: bool) -> GripperGoal | None:
        result, measured = self.controller.result, self._measured
        if not self._live:
            return None
        if is_new:
            self.controller.result = None
            self._has_overtaken = target != self._aimed_for and 0 < self._due < math.inf
            # Asking again for more than a fitted grasp would let go of its object.
            holds = measured is not None and abs(measured - self._aim) <= 2 * _NUDGE * self._stroke
            if target != self._aimed_for or not holds:
                self._aim = self._aimed_for = target
            self._due, self._failures, self._position_before = 0.0, 0, measured
        elif result and self._feedback.measured_at >= result.received_at + _STATE_DELAY:
            self.controller.result = None
            self._due = tick.steady + self._delay_after(result, target)
        elif not result and tick.steady >= self._due > 0 and self._throttle.allows("lost"):
            logger.warning(
                f"{self.controller.topic} has not carried out a goal, which is sent again. Check "
                "that its controller is active."
            )
        if tick.steady < self._due or not self.controller.listening:
            return None
        if self._due:  # this is a repeat
            self._has_overtaken = False
        self._due = tick.steady + _RESULT_TIMEOUT
        return GripperGoal(self._joint.ros_name, self._aim, self._max_effort)

    def _delay_after(self, result: GripperResult, target: float) -> float:
        """Judge a result. Returns the seconds until the next goal, or infinity if it is done."""
        if result.stalled or result.status == "canceled":  # which was someone's intention
            return math.inf
        if result.status == "lost":
            return _RETRY
        measured, before, nudge = self._measured, self._position_before, _NUDGE * self._stroke
        position = result.position if measured is None else measured
        # An earlier goal may have carried it the other way meanwhile, which does not count.
        is_nearer = before is not None and abs(before - target) - abs(position - target) > nudge
        has_left = not abs(abs(position - target) - self._stroke) <= 2 * nudge  # the other end
        if result.status == "succeeded":
            # To stop short twice, somewhere along its stroke, is to stall on something.
            is_there = abs(position - self._aim) <= NEAR * self._stroke
            if is_there or is_nearer or (has_left and self._failures):
                return math.inf
            self._failures += 1
            return _RETRY
        self._failures += 1
        if self._failures == _MOST_FAILURES:
            return math.inf
        # A Franka Hand aborts, and stops pressing, unless a grasp ends near the width asked for.
        if measured is not None and (is_nearer or has_left) and target < measured:
            self._aim = max(target, measured - nudge)
            return 0.0
        # It also aborts a goal beyond the width that its homing has found.
        if self._aim >= max(self._levels) - nudge:
            self._aim -= nudge
        return _RETRY


KIND = OutputKind(
    "gripper_action",
    GripperActionOutput,
    "control_msgs/action/GripperCommand",
    required=KEYS,
    optional=("max_effort",),
    widths=(1,),
    uses_joint_limits=True,
)
