"""The one trial loop: go home, run the task while it is recorded, and take a verdict."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from vla_ros.core.errors import VlaError
from vla_ros.core.report import DRY_RUN
from vla_ros.rollouts.log import Trial, TrialLog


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


class TrialRobot(Protocol):
    """A real or simulated robot with its policy. Each call returns when it is done."""

    def go_home(self) -> Ending: ...

    def run_task(self, task: str, is_judged: Callable[[], bool]) -> Ending:
        """Run the task until its time is up, or until it has begun and `is_judged()` is true."""

    def wait(self, done: Callable[[], object]) -> None:
        """Let time pass until `done()` is true."""

    def checkpoint(self) -> str:
        """Return the checkpoint that is running, or an empty string for a server's."""

    def load(self, checkpoint: str) -> None:
        """Replace the running checkpoint."""


class Judge(Protocol):
    """A person or a program that sets up each trial, and says whether it succeeded."""

    def begin(self, task: str) -> None:
        """Return when the trial may start."""

    def verdict(self) -> bool | None:
        """Return None until there is a verdict. One that comes during the task ends the task."""


@dataclass(frozen=True)
class TrialLoop:
    """Runs trials into `log`, and reports its progress through `say`."""

    robot: TrialRobot
    judge: Judge
    record: Callable[[Trial], AbstractContextManager[object]]
    """Records a trial for the length of a `with` block."""
    log: TrialLog
    say: Callable[[str], None] = lambda text: None

    def complete(self, checkpoints: Sequence[str], tasks: Sequence[str], count: int) -> None:
        """Run the trials that the log lacks for `count` verdicts on each checkpoint and task.

        No checkpoints means the running one. Tasks take turns, so that drift hits all alike.
        """
        running = self.robot.checkpoint()
        if checkpoints and not running:
            raise VlaError("The policy runs on a server, so --checkpoint cannot change it.")
        for checkpoint in checkpoints or [running]:
            for number in range(1, count + 1):
                for task in tasks:
                    if len(self.log.judged(checkpoint, task)) >= number:
                        continue
                    self.go_home()
                    if checkpoints and self.robot.checkpoint() != checkpoint:
                        self.say(f"Loading {checkpoint}.")
                        self.robot.load(checkpoint)
                    self.say(f"Trial {number} of {count}: {task}")
                    self.attempt(checkpoint, task)
        self.go_home()

    def go_home(self) -> None:
        ending = self.robot.go_home()
        self._require_real(ending)
        if ending.outcome != "reached":
            raise self._error(f"The arm cannot go home. {ending.reason}")

    def attempt(self, checkpoint: str, task: str) -> Trial:
        """Run one trial from where the arm is. If this raises, the trial has no verdict."""
        judge = self.judge
        judge.begin(task)
        # A trial must never be counted for another checkpoint than the one that ran.
        if (running := self.robot.checkpoint()) != checkpoint:
            raise self._error(f"The policy has changed to {running or 'a server'}.")
        trial = self.log.begin(checkpoint, task)
        with self.record(trial):
            ending = self.robot.run_task(task, lambda: judge.verdict() is not None)
        trial.outcome, trial.reason, trial.elapsed_s = ending[:3]
        self.log.save()
        self._require_real(ending)
        if ending.outcome in ("rejected", "cancelled"):
            raise self._error(f"The trial was {ending.outcome}. {ending.reason}")
        if not ending.played:
            raise self._error(f"The policy never ran. {ending.reason}", NeverRanError)
        if judge.verdict() is None:
            self.say(f"  {trial.outcome}: {trial.reason} Waiting for the verdict.")
            self.robot.wait(lambda: judge.verdict() is not None)
        trial.success = judge.verdict()
        self.log.save()
        self.say(f"  {'success' if trial.success else 'failure'} after {trial.elapsed_s:.1f} s")
        return trial

    def _require_real(self, ending: Ending) -> None:
        """Raise unless the arm was really commanded, and the user wants to go on."""
        if ending.interrupted:
            raise KeyboardInterrupt
        if ending.dry_run:
            raise self._error(
                f"{DRY_RUN} No trial can be judged until the executor's `dry_run` is false."
            )

    def _error(self, cause: str, kind: type[VlaError] = VlaError) -> VlaError:
        hint = " The same command goes on from here." if self.log.folder else ""
        return kind(cause + hint)
