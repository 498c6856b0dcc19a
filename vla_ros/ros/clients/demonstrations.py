"""The trial loop's robot and judge for `vla-ros record`, which commands nothing."""

from collections import deque
from collections.abc import Callable

from std_msgs.msg import String

from vla_ros.core.errors import VlaError
from vla_ros.core.units import to_seconds
from vla_ros.rollouts.loop import Ending
from vla_ros.ros.clients.bag_recorder import BagRecorder
from vla_ros.ros.clients.spinner import Spinner
from vla_ros.ros.clients.trial_robot import LATCHED
from vla_ros.ros.subscription import FollowingSubscription

_WORDS = {"start": None, "keep": True, "discard": False}


class DrivenRobot:
    """A `TrialRobot` that something else drives. Each episode may last `duration` seconds."""

    def __init__(self, spinner: Spinner, recorder: BagRecorder, duration: float) -> None:
        self._spinner, self._recorder, self._duration = spinner, recorder, duration

    def go_home(self) -> Ending:
        return Ending("reached", "", 0.0)

    def run_task(self, task: str, is_judged: Callable[[], bool]) -> Ending:
        clock = self._spinner.node.get_clock()
        began, elapsed, taken_over = clock.now().nanoseconds, 0.0, False
        while not (is_judged() or self._spinner.interrupted() or elapsed >= self._duration):
            self._spinner.spin()
            elapsed = to_seconds(clock.now().nanoseconds - began)
            taken_over |= self._recorder.is_taken_over
        outcome, reason = "finished", ""
        if interrupted := self._spinner.interrupted():
            outcome = "interrupted"
        elif elapsed >= self._duration:
            outcome, reason = (
                "timeout",
                f"The recording has ended at --duration {self._duration:g}.",
            )
        return Ending(
            outcome, reason, elapsed, played=True, interrupted=interrupted, taken_over=taken_over
        )

    def wait(self, done: Callable[[], object]) -> None:
        self._spinner.wait(done)

    def checkpoint(self) -> str:
        return ""

    def setup(self) -> None:
        return None

    def load(self, checkpoint: str) -> None:
        raise VlaError("Recording loads no checkpoint.")


class ControlJudge:
    """Takes `start`, `keep` and `discard` from a topic, and tells its own state on `~/status`."""

    def __init__(self, spinner: Spinner, topic: str, say: Callable[[str], None]) -> None:
        self._spinner, self._topic, self._say, node = spinner, topic, say, spinner.node
        self._words = deque[str]()
        self._verdict: bool | None = None
        self._status = node.create_publisher(String, "~/status", LATCHED)
        self._subscription = FollowingSubscription(node, topic, [String], self._receive, depth=10)
        node.create_timer(0.5, self._subscription.follow)

    def begin(self, task: str, seed: int) -> None:
        self._say(f"Waiting for `start` on {self._topic}.")
        self._status.publish(String(data="ready"))
        self._spinner.wait(lambda: self._next_word() == "start")
        self._status.publish(String(data="recording"))
        self._verdict = None

    def verdict(self) -> bool | None:
        if self._verdict is None:
            self._verdict = _WORDS.get(self._next_word())
        return self._verdict

    def _next_word(self) -> str:
        if self._subscription.mismatch:
            raise VlaError(self._subscription.mismatch)
        return self._words.popleft() if self._words else ""

    def _receive(self, message: String) -> None:
        if (word := message.data.strip().lower()) in _WORDS:
            self._words.append(word)
        else:
            self._say(f"warning: {message.data[:40]!r} is ignored. Send start, keep or discard.")
