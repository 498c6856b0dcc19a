"""The node's Observer, fed from a recording or the live graph, with counts of what it drops."""

from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.finding import Finding, FindingCounts
from vla_ros.core.input_limits import check_task
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.units import to_ns
from vla_ros.recordings.message_types import STRING
from vla_ros.recordings.stream import Arrival, MessageStream, resolve_topic, topics_of
from vla_ros.robot.robot import Robot
from vla_ros.sensing.observer import Observed, Observer
from vla_ros.sensing.pacing import Pacer

# A longer gap means that the clock was set, so no observations were dropped in it.
_MAX_GAP = to_ns(600)


def likely_task_topics(stream: MessageStream) -> list[str]:
    words = ("task", "instruction", "prompt")
    return [name for name in topics_of(stream, [STRING]) if any(w in name.lower() for w in words)]


class Replay:
    """Observes every `period` seconds from `start`, as a node does whose policy keeps up."""

    def __init__(
        self,
        stream: MessageStream,
        robot: Robot,
        info: PolicyInfo,
        period: float,
        start: float = 0,
        *,
        task: str = "",
        allow_empty_task: bool = False,
    ) -> None:
        self.observer = Observer(
            robot,
            info,
            self._start_stream,
            resolve_topic,
            task=task,
            allow_empty_task=allow_empty_task,
        )
        self._period, self._start = to_ns(period), start
        self._pacer = Pacer(robot.step, info.history_gap, period)
        self.sensor_topics = self.observer.topics
        """The topics that an observation needs, with the types that each may have."""
        self._task_topic = resolve_topic(robot.task_topic)
        self.topics = [*self.sensor_topics]
        self.task_hint = ""
        """This is set where the stream seems to have a task on a topic that is not being read."""
        if self._task_topic in topics_of(stream, [STRING]):
            self.topics.append(self._task_topic)
        elif others := likely_task_topics(stream):
            self.task_hint = f"To take the task from {listing(others)}, set `task_topic` to it."
        self.observations = 0
        self.has_looked = False
        """Whether an observation has ever been wanted."""
        self.stream_id = 1
        """It counts up with a new task or a clock jump, where the node would start a new stream."""
        self.dropped = FindingCounts()
        """These periods passed without an observation, because something was wrong."""
        self._rejected = FindingCounts()
        self._now = 0
        self._deadline: int | None = None

    def step(self, arrival: Arrival, wanted_from: int | None = 0) -> Observed | None:
        """Feed one message. Returns an observation when one is due.

        Its stamp is at least `wanted_from`. While that is None, none is due, and none is missed.
        """
        topic, now = arrival.topic, arrival.now
        observe = arrival.elapsed >= self._start and wanted_from is not None
        self.has_looked |= observe
        if not observe:
            self._deadline = None
        elif now:
            self._count_drops(now)
        self._now = now
        if topic in self.sensor_topics:
            if problem := self.observer.feed(topic, arrival.message, now):
                self._rejected.add(problem)
        elif topic == self._task_topic:
            self._set_task(arrival.message.data)
        self.observer.advance(now)
        if not observe or self.task_problem:
            return None
        not_before = self._pacer.not_before
        if self._start and not self.observations:  # nor frames that were taken before the start
            not_before = now - to_ns(arrival.elapsed - self._start)
        if observed := self.observer.observe(now, max(not_before, wanted_from or 0)):
            self._pacer.record_observation(observed.observation.stamp_ns)
            self._deadline = now + 2 * self._period
            self.observations += 1
        return observed

    @property
    def task_problem(self) -> Finding | None:
        if self.observer.has_task:
            return None
        detail = (
            f"there is no task. Pass `-p task:=...`, or set `allow_empty_task`. {self.task_hint}"
        )
        return Finding(self._task_topic, "no_task", detail.strip())

    def rejected(self) -> list[Finding]:
        """Count the messages that the Observer could not use."""
        # A frame that fails only when it is decoded shows nowhere but in its topic's count.
        counts = self.observer.measurements(self._now)
        for topic in self.sensor_topics:
            known = sum(each.count for each in self._rejected.values() if each.subject == topic)
            if (rest := int(counts[f"{topic} dropped"]) - known) > 0:
                detail = "frames could not be decoded. Check the camera's cable and encoding."
                self._rejected.add(Finding(topic, "bad_image", detail), rest)
        return self._rejected.commonest_first()

    def why_nothing(self) -> str:
        """Name the likeliest reason why no observation was made."""
        causes = [*self.dropped.commonest_first(), *self._problems(self._now), *self.rejected()]
        return str(causes[0]) if causes else "it ends before every sensor has sent a message."

    def _count_drops(self, now: int) -> None:
        if self._deadline is None or not -self._period <= now - self._now <= _MAX_GAP:
            self._deadline = now + self._period
        while self._deadline < now:
            if problems := self._problems(self._deadline):
                self.dropped.add(problems[0])
            self._deadline += self._period

    def _problems(self, now: int) -> list[Finding]:
        of_task = [self.task_problem] if self.task_problem else []
        return self.observer.problems(now) or of_task

    def _set_task(self, task: str) -> None:
        try:
            check_task(task)
        except SettingsError as error:
            self._rejected.add(Finding(self._task_topic, "bad_task", str(error)))
            task = ""  # as the node does
        self.observer.set_task(task, self._now)

    def _start_stream(self, reason: str, now: int) -> None:
        if self.observations:
            self.stream_id += 1
        self._pacer.restart()
