"""The one trial loop: go home, run the task while it is recorded, and take a verdict."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import VlaError
from vla_ros.core.report import DRY_RUN
from vla_ros.rollouts.log import Trial, TrialLog

_DRY_RUN = f"{DRY_RUN} No trial can be judged until the executor's `dry_run` is false."
_NEVER_RAN = "The policy never ran."


class NeverRanError(VlaError):
    """No chunk was played during a trial, so it says nothing about the policy."""


class Ending(NamedTuple):
    """How a motion ended. The outcomes are those of action/RunTask.action and GoToPose.action."""

    outcome: str
    reason: str
    elapsed_s: float
    succeeded: bool = False
    """Whether the goal got what it asked for. This is no verdict on the task."""
    dry_run: bool = False
    """Whether any of the motion was only pretended."""
    played: bool = False
    """Whether any chunk of the policy was played."""
    interrupted: bool = False
    """Whether the user asked this program to stop."""
    taken_over: bool = False
    blocked: bool = False
    """Whether the fault is that the robot did not follow the policy, as in a collision."""
    voided: str = ""
    """The outage or the change that took the policy's chance away, if there was one."""
    warnings: Sequence[str] = ()


@dataclass
class Recorded:
    """What became of a trial's bag. It is filled in when the recording ends."""

    dropped_frames: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    summary: str = ""


class TrialRobot(Protocol):
    """A real or simulated robot with whoever drives it. Each call returns when it is done."""

    def go_home(self) -> Ending: ...

    def run_task(self, task: str, is_judged: Callable[[], bool]) -> Ending:
        """Run the task until its time is up, or until it has begun and `is_judged()` is true."""

    def wait(self, done: Callable[[], object]) -> None:
        """Let time pass until `done()` is true."""

    def checkpoint(self) -> str:
        """Return the checkpoint that is running, or an empty string for a server's."""

    def setup(self) -> RunRecord | None:
        """Return the record of what is running, or None where no policy is being measured."""

    def load(self, checkpoint: str) -> None:
        """Replace the running checkpoint."""


class Judge(Protocol):
    """A person or a program that sets up each trial, and says whether it succeeded."""

    def begin(self, task: str, seed: int) -> bool | None:
        """Return when the trial may start, with true if its scene is the one of this seed."""

    def verdict(self) -> bool | None:
        """Return None until there is a verdict. One that comes during the task ends the task."""


@dataclass(frozen=True)
class TrialLoop:
    """Runs trials into `log`, and reports its progress through `say`."""

    robot: TrialRobot
    judge: Judge
    record: Callable[[Trial], AbstractContextManager[Recorded]]
    """Records a trial for the length of a `with` block."""
    log: TrialLog
    say: Callable[[str], None] = lambda text: None
    demonstrations: bool = False
    """Whether the verdicts mean keep and discard. What is discarded is deleted and repeated."""
    setups: dict[str, RunRecord | None] = field(default_factory=dict)
    """What each checkpoint has been running with since the loop began."""

    def complete(self, checkpoints: Sequence[str], tasks: Sequence[str], count: int) -> None:
        """Run the trials that the log lacks for `count` verdicts on each checkpoint and task.

        No checkpoints means the running one. Each round has every checkpoint and task once, so
        that drift hits all alike. The order of the checkpoints is shuffled, and never said.
        """
        running = self.robot.checkpoint()
        if checkpoints and not running:
            raise VlaError("The policy runs on a server, so --checkpoint cannot change it.")
        names, order = [*checkpoints] or [running], random.Random(self.log.seed)
        self.go_home()
        # Only a loaded checkpoint shows whether it is the one of the earlier trials.
        found = {}
        for checkpoint in order.sample(names, len(names)):
            if checkpoints:
                self._load(checkpoint)
            found[checkpoint] = self.robot.setup()
        for checkpoint in names:
            self.setups[checkpoint] = found[checkpoint]
            self._say_what_is_old(checkpoint)

        def done(checkpoint: str, task: str) -> int:
            return min(count, len(self.log.judged(checkpoint, task, self.setups[checkpoint])))

        noun, total = "Episode" if self.demonstrations else "Trial", count * len(names) * len(tasks)
        # Checkpoints share a round's scene. A scene that a demonstrator fails in is not repeated.
        used = (1 + each.seed for each in self.log.trials if each.seed is not None)
        new = itertools.count(max([len(self.log.trials), *used]))
        for round_ in range(1, count + 1):
            for checkpoint in order.sample(names, len(names)):
                for task in tasks:
                    while done(checkpoint, task) < round_:
                        if checkpoints:
                            self._load(checkpoint)
                        number = 1 + sum(done(name, each) for name in names for each in tasks)
                        self.say(f"{noun} {number} of {total}: {task}")
                        self.attempt(
                            checkpoint, task, next(new) if self.demonstrations else round_ - 1
                        )
                        self.go_home()

    def go_home(self) -> None:
        ending = self.robot.go_home()
        if ending.interrupted:
            raise KeyboardInterrupt
        if ending.dry_run:
            raise self._error(_DRY_RUN)
        if ending.outcome != "reached":
            raise self._error(f"The arm cannot go home. {ending.reason}")

    def attempt(self, checkpoint: str, task: str, seed: int = 0) -> None:
        """Run one trial from where the arm is. If this raises, the trial has no verdict."""
        judge, log = self.judge, self.log
        is_seeded = judge.begin(task, seed)
        if change := self._change(checkpoint):
            raise VlaError(f"{change} Undo that to go on, or the next trials are counted apart.")
        trial = log.begin(checkpoint, task, self.setups[checkpoint], seed if is_seeded else None)
        with self.record(trial) as recorded:
            ending = self.robot.run_task(task, lambda: judge.verdict() is not None)
        warnings, voided = [*ending.warnings, *recorded.warnings], _why_void(ending)
        log.update(
            trial,
            outcome=ending.outcome,
            reason=ending.reason,
            elapsed_s=ending.elapsed_s,
            voided=voided,
            taken_over=ending.taken_over,
            warnings=warnings,
            dropped_frames=recorded.dropped_frames,
        )
        if ending.interrupted:
            raise KeyboardInterrupt
        # The nodes' warnings could tell the operator which checkpoint has run.
        for warning in warnings if len(self.setups) == 1 else recorded.warnings:
            self.say(f"  warning: {warning}")
        if voided:
            kind = NeverRanError if voided.startswith(_NEVER_RAN) else VlaError
            raise self._error(f"This trial does not count. {voided}", kind)
        if self.demonstrations:
            self.say(f"  {recorded.summary}")
        if judge.verdict() is None:
            self.say(f"  {ending.outcome}: {ending.reason} Waiting for the verdict.")
            self.robot.wait(lambda: judge.verdict() is not None)
        self._store_verdict(trial, ending, bool(judge.verdict()))

    def _store_verdict(self, trial: Trial, ending: Ending, success: bool) -> None:
        if self.demonstrations and not success:
            self.log.discard(trial)
            self.say("  discarded")
            return
        self.log.update(trial, success=success)
        word = "kept" if self.demonstrations else "success" if success else "failure"
        helped = success and ending.taken_over and not self.demonstrations
        remark = ", but with a take-over, so not the policy's" if helped else ""
        self.say(f"  {word} after {ending.elapsed_s:.1f} s{remark}")

    def _load(self, checkpoint: str) -> None:
        if self.robot.checkpoint() != checkpoint:
            self.say("Loading a checkpoint.")
            self.robot.load(checkpoint)

    def _change(self, checkpoint: str) -> str:
        """Say what keeps the next trial from being pooled with this loop's earlier ones."""
        if (running := self.robot.checkpoint()) != checkpoint:
            return f"The policy has changed to {running or 'a server'}."
        now = self.robot.setup()
        known = self.setups.setdefault(checkpoint, now)
        clauses = known.differences(now) if known and now else []
        return f"The set-up has changed: {'; '.join(clauses)}." if clauses else ""

    def _say_what_is_old(self, checkpoint: str) -> None:
        if not (now := self.setups[checkpoint]):
            return
        own = (each for each in self.log.trials if each.checkpoint == checkpoint)
        counts = Counter(each.setup for each in own if each.success is not None)
        counts.pop(self.log.setup_key(now), None)
        for key, count in counts.items():
            old = self.log.setups.get(key)
            cause = "; ".join(old.differences(now)) if old else "they do not record what ran"
            self.say(
                f"Earlier trials of {checkpoint or 'the server'} that are counted apart: {count}, "
                f"since {cause}."
            )

    def _error(self, cause: str, kind: type[VlaError] = VlaError) -> VlaError:
        hint = " The same command goes on from here." if self.log.folder else ""
        return kind(cause + hint)


def _why_void(ending: Ending) -> str:
    """A collision is the policy's own doing. Voiding it would raise a reckless policy's rate."""
    if ending.interrupted:
        return "The command was interrupted."
    if ending.dry_run:
        return _DRY_RUN
    if ending.outcome in ("rejected", "cancelled"):
        return f"The task was {ending.outcome}. {ending.reason}"
    if ending.outcome == "fault" and not ending.blocked:
        return f"The executor had a fault. {ending.reason}"
    return ending.voided or ("" if ending.played else f"{_NEVER_RAN} {ending.reason}")
