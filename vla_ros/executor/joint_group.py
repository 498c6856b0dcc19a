"""The joints of one output: their limits, their readings, and the checks of both."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.joint_history import NOISE
from vla_ros.executor.motion import Limits
from vla_ros.robot.joints import Joint
from vla_ros.settings.executor import ExecutorSettings

_LARGEST_SAG = 0.1  # rad between a joint at rest and a command that it is still holding


class JointGroup:
    """Arrays have one value per joint. A gripper is exempt from most checks: one that holds
    something never reaches its command."""

    def __init__(
        self, joints: Sequence[Joint], settings: ExecutorSettings, feedback: Feedback
    ) -> None:
        self.joints, self._settings, self._feedback = joints, settings, feedback
        self.histories = [feedback.histories[joint.name] for joint in joints]
        self.limits = Limits(
            *np.array([(j.lower, j.upper, j.velocity, j.acceleration) for j in joints])
            .reshape(-1, 4)
            .T
        )
        self.units = np.array([joint.unit for joint in joints])
        self.is_arm = np.array([not joint.is_gripper for joint in joints])
        self._pairs = list(zip(joints, self.histories, strict=True))
        self._arm_pairs = [pair for pair in self._pairs if not pair[0].is_gripper]

    @property
    def measured(self) -> Array:
        return np.array([history.position for history in self.histories])

    @property
    def has_been_moved(self) -> bool:
        """Whether something other than our last command has moved a joint."""
        return any(history.has_been_moved(joint) for joint, history in self._pairs)

    def observe(self, tick: Tick) -> None:
        feedback, max_jump = self._feedback, self._settings.max_state_jump
        if not feedback.problem:
            for joint, history in self._pairs:
                reading = feedback.positions[joint.name]
                history.note_reading(joint, reading, feedback.measured_at, tick.steady, max_jump)

    def differences(self, first: Array, second: Array) -> Array:
        """Return each `Joint.difference`, or 0 for a gripper."""
        triples = zip(self.joints, first.tolist(), second.tolist(), strict=True)
        return np.array([0.0 if j.is_gripper else j.difference(a, b) for j, a, b in triples])

    def distances(self, first: Array, second: Array) -> Array:
        return np.abs(self.differences(first, second))

    def note_command(self, positions: Array) -> None:
        for history, position in zip(self.histories, positions.tolist(), strict=True):
            history.note_command(position, sent=True)

    def note_start(self, held: Array) -> None:
        """`held` is NaN for a joint that starts from its reading, which is trusted from now on."""
        for history, command in zip(self.histories, held.tolist(), strict=True):
            is_held = not math.isnan(command)
            history.note_command(command if is_held else history.position, sent=is_held)
            history.jump = 0.0

    def forget_command(self) -> None:
        for history in self.histories:
            history.forget_command()

    def held_commands(self) -> Array:
        """Each joint's last command where it evidently still holds that, and NaN elsewhere.

        Starting from these keeps a grasp, and does not add up the sag of each enabling.
        """
        held = np.full(len(self.joints), np.nan)
        arm_was_moved = any(history.has_been_moved(joint) for joint, history in self._arm_pairs)
        for index, (joint, history) in enumerate(self._pairs):
            if (command := history.last_command) is None:
                continue
            if joint.is_gripper:
                is_held = not history.has_been_moved(joint)
            else:
                sag = abs(joint.difference(command, history.position))
                is_held = sag <= _LARGEST_SAG and not arm_was_moved
            held[index] = command if is_held else np.nan
        return held

    def following_problem(self, commanded: Array) -> str | None:
        distances, tolerance = self.distances(commanded, self.measured), self._tolerance
        if distances.max() <= tolerance:
            return None
        index = int(np.argmax(distances > tolerance))
        joint, history = self._pairs[index]
        return (
            f"{joint.name} is at {history.position:.3f} but is commanded to "
            f"{commanded[index]:.3f} (the limit from `max_following_error` is "
            f"{tolerance * joint.unit:g}). Check for a collision, the joint's state, and that its "
            "controller is active and takes these joints."
        )

    def jump_problem(self) -> str | None:
        for joint, history in self._arm_pairs:
            if history.jump:
                return (
                    f"The state of {joint.name} has jumped by {history.jump:.3f}, which no joint "
                    "can do (see `max_state_jump`). Check its encoder and driver. If "
                    f"{history.position:.3f} is its true position, deactivate and activate the "
                    "executor."
                )
        return None

    def wait_reason(self, *, needs_readings: bool) -> str | None:
        """A reading is only started from once it has lasted, so a brief wrong one never is."""
        if needs_readings and not all(history.is_still for history in self.histories):
            return "Waiting for the arm to stand still."
        return None

    def start_problem(self, *, needs_readings: bool) -> str | None:
        """`needs_readings` says whether the first command would depend on them."""
        if needs_readings and (problem := self.jump_problem()):
            return problem
        for joint, position, excess in self._outside_limits():
            if excess > self._settings.max_limit_violation:
                return (
                    f"{joint.name} is at {position:.3f}, far outside its limits of {joint.lower:g} "
                    f"to {joint.upper:g} (see `max_limit_violation`). Check its zero, sign and "
                    "units against the URDF, or move it back inside."
                )
        return None

    def target_problem(self, rows: Array) -> str | None:
        """Why a chunk that starts with these rows, [rows, joints], is too far from the arm."""
        if not (most := self._settings.max_start_distance) or self._feedback.problem:
            return None
        measured = self.measured
        for row in rows[::-1]:
            if self.distances(row, measured).max() <= most:
                return None
        index = int(self.distances(rows[-1], measured).argmax())
        joint = self.joints[index]
        return (
            f"it starts with {joint.name} at {rows[-1, index]:.3f}, but that joint is at "
            f"{measured[index]:.3f} (`max_start_distance` allows {most * joint.unit:g}). The units "
            "or the action space are probably wrong. Check `units`, `action_space` and the order "
            "of `joints`."
        )

    def warnings(self) -> Iterator[str]:
        for joint, _, excess in self._outside_limits():
            if excess > NOISE:
                yield (
                    f"{joint.name} is outside its limits of {joint.lower:g} to {joint.upper:g}. It "
                    "will not move further out, and moves in only when a chunk asks."
                )
        for joint, _ in self._arm_pairs:
            if not joint.kind and joint.travel < self._tolerance:
                yield (
                    f"{joint.name} is taken to be revolute, and its whole travel is less than "
                    "`max_following_error`. If it slides, set "
                    f"`joint.{joint.name}.type: prismatic`."
                )

    @property
    def _tolerance(self) -> float:
        return self._settings.max_following_error

    def _outside_limits(self) -> Iterator[tuple[Joint, float, float]]:
        """Each joint outside its limits, its position, and how far outside in `Joint.unit`."""
        for joint, history in self._pairs if not self._feedback.problem else ():
            excess = max(joint.lower - history.position, history.position - joint.upper)
            if excess > 0 and history.has_reading:
                yield joint, history.position, excess / joint.unit
