"""What a goal of the RunTask or GoToPose action does, and when it ends."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.input_limits import check_task
from vla_ros.core.observation import Array
from vla_ros.core.report import DRY_RUN, SLOWED, SLOWED_BY, TAKEN_OVER, Mode
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.executor.executor import Executor
from vla_ros.executor.playback import Playback
from vla_ros.executor.slowdown import Slowdown
from vla_ros.executor.state import State
from vla_ros.robot.joints import Joint

_ARRIVAL_TOLERANCE = 0.2  # of `max_following_error`
PATIENCE = to_ns(5.0)  # for a move to begin, and for the arm to reach its command


class Ending(NamedTuple):
    outcome: str
    """The outcome is one of the constants in action/RunTask.action and GoToPose.action."""
    reason: str
    succeeded: bool = False


class Goal(ABC):
    """Times are plan time (ns)."""

    task: str | None = None
    """What the policy is to run meanwhile. None keeps it paused."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._began = executor, executor.tick.now
        self.id = uuid.uuid4().hex
        self.was_dry_run = executor.dry_run
        """Whether any part of it has been a dry run."""
        self._was_taken_over = self._was_blocked = False
        self._earlier_slowdown = executor.slowdown

    @property
    def extras(self) -> dict[str, object]:
        """What the result's `extras` say of the whole goal."""
        return {
            "dry_run": self.was_dry_run,
            TAKEN_OVER: self._was_taken_over,
            "blocked": self._was_blocked,
            SLOWED: self._slowdown.lost,
            SLOWED_BY: self._slowdown.cause,
        }

    @property
    def _slowdown(self) -> Slowdown:
        """What the limits have cost this goal."""
        latest = self._executor.slowdown
        return Slowdown() if latest is self._earlier_slowdown else latest

    @property
    def elapsed(self) -> int:
        return self._executor.tick.now - self._began

    def rejection(self) -> str | None:
        """Why it cannot begin."""
        if not (state := self._executor.state).is_enabled:
            return (
                f"The executor is in {state.mode.name}, and a goal never enables motion. "
                f"{self._executor.reason}"
            )
        return None

    def update(self) -> Ending | None:
        """Call after each tick of the executor."""
        self.was_dry_run |= self._executor.dry_run
        self._was_taken_over |= self._executor.feedback.taken_over
        self._was_blocked |= self._executor.is_blocked
        if (mode := self._executor.state.mode) == Mode.FAULT:
            return Ending("fault", self._executor.reason)
        if mode == Mode.DISABLED:
            return Ending("cancelled", self._executor.reason)
        return self._advance()

    def reported(self, ending: Ending) -> Ending:
        """The ending to tell the client. A dry run says so, and claims nothing about the arm."""
        ending = ending._replace(reason=f"{ending.reason} {self._slowdown.summary}".strip())
        if not self.was_dry_run:
            return ending
        if ending.outcome in ("reached", "settled"):
            return Ending("dry_run", f"The commands have come to their end. {DRY_RUN}")
        return ending._replace(reason=f"{ending.reason} {DRY_RUN}")

    @abstractmethod
    def _advance(self) -> Ending | None:
        """Do the work of `update` while the executor is enabled."""


class TaskGoal(Goal):
    """The arm has settled once it has moved, and the chunks have then kept it in one place.

    Only the time for which chunks are played counts, so waiting for a slow policy is no rest.
    """

    task: str

    def __init__(
        self, executor: Executor, task: str, max_duration: int, until_settled: bool
    ) -> None:
        super().__init__(executor)
        self.task, self._max_duration, self._until_settled = task, max_duration, until_settled
        self._rest_position: Array | None = None
        self._has_moved, self._rested, self._updated_at = False, 0.0, self._began

    def rejection(self) -> str | None:
        if self._max_duration <= 0:
            return "`max_duration` must be above zero, so that the task ends without its client."
        try:
            check_task(self.task)
        except SettingsError as error:
            return f"The task cannot be used: {error}"
        return super().rejection()

    def _advance(self) -> Ending | None:
        executor, settings = self._executor, self._executor.settings
        seconds, self._updated_at = (
            to_seconds(executor.tick.now - self._updated_at),
            executor.tick.now,
        )
        if executor.state is State.PLAYING:
            position = executor.outputs.progress(executor.tick)
            if self._rest_position is None:
                self._rest_position = position
            elif np.abs(position - self._rest_position).max(initial=0) > settings.settle_tolerance:
                self._rest_position, self._has_moved, self._rested = position, True, 0.0
            else:
                self._rested += seconds * executor.rate
        if self._until_settled and self._has_moved and self._rested >= settings.settle_time:
            return Ending("settled", "The arm has come to rest.", succeeded=True)
        if self.elapsed < self._max_duration:
            return None
        reason = f"{to_seconds(self._max_duration):g} s have passed."
        if self._rest_position is None:
            cause = executor.last_refusal or executor.waiting_for or _NO_CHUNK
            return Ending("timeout", f"{reason} No chunk was played. {cause}")
        return Ending("timeout", reason, succeeded=not self._until_settled)


class PoseGoal(Goal):
    """It is reached when the command is there, and the joints are near it."""

    def __init__(self, executor: Executor, name: str) -> None:
        super().__init__(executor)
        self._name, self._progressed_at = name, self._began
        self._move: Playback | None = None

    def rejection(self) -> str | None:
        if self._name not in (known := self._executor.settings.pose):
            return f"There is no `pose.{self._name}.position`. The poses are: {listing(known)}."
        return super().rejection() or self._executor.override

    def _advance(self) -> Ending | None:
        executor, tick = self._executor, self._executor.tick
        if executor.override:
            return Ending("cancelled", executor.override)
        problem, pose = executor.waiting_for, executor.outputs.poses[self._name]
        is_holding = executor.state is State.HOLDING
        if is_holding and (not self._move or executor.completed is not self._move):
            self._move = executor.play_own(pose.chunk(tick), f"Going to the pose {self._name}.")
        elif is_holding and not (problem := arrival_problem(executor, pose.targets)):
            return Ending("reached", f"The arm is at {self._name}.", succeeded=True)
        if executor.state is State.PLAYING:
            self._progressed_at = tick.now
        elif problem and tick.now - self._progressed_at > PATIENCE:
            return Ending("fault", f"{self._name} was not reached. {problem}")
        return None


def arrival_problem(executor: Executor, targets: Mapping[Joint, float]) -> str | None:
    """Say which of the arm's joints is not yet near its target, as far as its limits allow."""
    tolerance = _ARRIVAL_TOLERANCE * executor.settings.max_following_error
    for joint, wanted in targets.items():
        target = min(max(wanted, joint.lower), joint.upper)
        position = executor.feedback.positions.get(joint.name, target)
        is_away = abs(joint.difference(position, target)) > tolerance
        if is_away and not joint.is_gripper and not executor.dry_run:
            return f"{joint.name} stays at {position:.3f}, instead of {target:.3f}."
    return None


_NO_CHUNK = "`vla-ros status` says why."
