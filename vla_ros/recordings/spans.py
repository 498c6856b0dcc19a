"""When in a recording a task was being driven, and by whom.

The rest shows nothing that a policy should do: an arm that waits for a chunk, the way to a named
pose, a fault, or the time between two tasks. Times are the recording's ROS time, in nanoseconds.
"""

from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import check_task
from vla_ros.core.report import GOAL, TAKEN_OVER, Mode
from vla_ros.core.units import message_ns, to_ns, to_seconds
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.message_types import STRING
from vla_ros.recordings.played_clock import PlayedClock
from vla_ros.recordings.stream import Arrival, resolve_topic, topics_of
from vla_ros.robot.codecs.action_chunk import ACTION_CHUNK
from vla_ros.robot.codecs.codec import header_stamp
from vla_ros.robot.codecs.executor_state import EXECUTOR_STATE
from vla_ros.robot.robot import Robot

FOREVER = 2**63 - 1
_EXECUTOR_TIMEOUT = to_ns(1.0)  # it reports 20 times a second, so after this it is gone


@dataclass
class Stretch:
    """A time in which one driver moved the robot, from `start` up to `end`."""

    start: int
    end: int = FOREVER
    by_person: bool = False
    """Whether a person had taken over from the executor."""
    clock: PlayedClock = field(default_factory=PlayedClock, compare=False)
    """It says how long the robot took for each row."""


@dataclass
class TaskSpan:
    """One run of a task. Between its `stretches`, of which it has at least one, the arm waited."""

    task: str
    stretches: list[Stretch] = field(default_factory=list)

    @property
    def start(self) -> int:
        """This is 0 for a span that is under way when the recording begins."""
        return self.stretches[0].start

    @property
    def end(self) -> int:
        """This is `FOREVER` if nothing in the recording ends the span."""
        return self.stretches[-1].end


class SpanTracker:
    """Builds `spans` from the messages on its `topics`, while a bag is read for something else.

    The task is that of a goal's chunks, else that on the task topic, which starts as `task`. A bag
    without that topic takes it from any chunk. If an executor has moved the robot by a chunk, only
    the times count in which it did so or a person had taken over. Otherwise someone else was
    driving, and all time with a task counts, except the way to a named pose.
    """

    def __init__(
        self,
        bag: Bag,
        robot: Robot,
        task: str = "",
        *,
        allow_empty_task: bool = False,
        executor_node: str = "vla_executor",
    ) -> None:
        self._timing, self._allow_empty_task = robot.timing, allow_empty_task
        self._task_topic = resolve_topic(robot.task_topic)
        has_task_topic = self._task_topic in topics_of(bag, [STRING])
        self._chunk_topic = _topic(bag, ACTION_CHUNK, "~/action_chunk")
        self._state_topic = _topic(bag, EXECUTOR_STATE, f"{executor_node}/state")
        topics = (self._task_topic if has_task_topic else "", self._chunk_topic, self._state_topic)
        self.topics = [topic for topic in topics if topic]
        self.spans: list[TaskSpan] = []
        self._only_goals = has_task_topic
        # The first chunk is published after its observation, whose task it still tells.
        self._chunk_task = "" if has_task_topic else _first_task(bag, self._chunk_topic)
        self._given_task = "" if self._chunk_task else task
        self.has_driven = _has_driven(bag, self._state_topic)
        """Whether an executor moves the robot by a chunk anywhere in the bag."""
        self._state: Any = None
        self._step = robot.step
        """The seconds between the rows of the recorded chunks."""
        self._is_cancelled = False
        self._span: TaskSpan | None = None
        self._stretch: Stretch | None = None
        self._update(0)

    @property
    def task(self) -> str:
        return self._chunk_task or self._given_task

    def stretch_at(self, now: int) -> Stretch | None:
        """Return the stretch that is under way. Later messages may still change its `end`."""
        return self._stretch if self._stretch and now < self._stretch.end else None

    def feed(self, arrival: Arrival) -> None:
        """Take any message, in the order of the bag."""
        topic, message, time = arrival.topic, arrival.message, arrival.now
        if topic not in self.topics:
            return
        if topic == self._state_topic:
            self._state = message
            time = self._timing.plausible_stamp(header_stamp(message), time)
        elif topic == self._task_topic:
            self._given_task = _usable(message.data)
        elif not message.horizon:
            self._is_cancelled = True
        elif not self._only_goals or any(pair.key == GOAL for pair in message.extras):
            self._chunk_task, self._is_cancelled = _usable(message.task), False
        if topic == self._chunk_topic and message_ns(message.step) > 0:
            self._step = to_seconds(message_ns(message.step))
        # A take-over may end the goal, but the person goes on with its task.
        if self._is_cancelled and not _is_taken_over(self._state):
            self._chunk_task = ""
        self._update(time)
        if self._stretch and self.has_driven and topic == self._state_topic:
            self._stretch.end = time + _EXECUTOR_TIMEOUT
            if time < self._stretch.clock.latest - _EXECUTOR_TIMEOUT:  # the time was set back
                self._stretch.clock = PlayedClock(self._stretch.clock.speed)
            if not self._stretch.by_person:
                self._stretch.clock.note(time, message, self._step)

    def _update(self, time: int) -> None:
        state, stretch = self._state, self._stretch
        goes_to_pose = state is not None and state.mode == Mode.PLAYING and _is_pose(state)
        is_wanted = bool(self.task or self._allow_empty_task) and not goes_to_pose
        if self._span and (not is_wanted or self._span.task != self.task):
            self._span = None
        by_person = _is_taken_over(state)
        is_driven = is_wanted and (by_person or not self.has_driven or _plays_chunk(state))
        speed = state.speed_scale if _plays_chunk(state) and not by_person else 1.0
        driver = (by_person, speed)
        is_same = stretch and self._span and (stretch.by_person, stretch.clock.speed) == driver
        if stretch and not (is_driven and is_same and time < stretch.end):
            stretch.end, self._stretch = min(stretch.end, time), None
        if is_driven and not self._stretch:
            if not self._span:
                self.spans.append(span := TaskSpan(self.task))
                self._span = span
            end = time + _EXECUTOR_TIMEOUT if self.has_driven else FOREVER
            self._stretch = Stretch(time, end, by_person, PlayedClock(speed))
            self._span.stretches.append(self._stretch)


def task_spans(bag: Bag, robot: Robot, task: str = "", **options: Any) -> list[TaskSpan]:
    """Cut a bag into the runs of its tasks. The arguments are those of `SpanTracker`."""
    tracker = SpanTracker(bag, robot, task, **options)
    for arrival in bag.messages(tracker.topics):
        tracker.feed(arrival)
    return tracker.spans


def _topic(bag: Bag, message_type: str, usual: str) -> str:
    """Return the topic of this type, preferring the usual name; "" if there is none."""
    found = topics_of(bag, [message_type])
    return resolve_topic(usual) if resolve_topic(usual) in found else next(iter(found), "")


def _first_task(bag: Bag, topic: str) -> str:
    with closing(bag.messages([topic])) as chunks:
        tasks = (_usable(each.message.task) for each in chunks if each.message.horizon)
        return next(filter(None, tasks), "") if topic else ""


def _has_driven(bag: Bag, topic: str) -> bool:
    with closing(bag.messages([topic])) as states:
        return bool(topic) and any(_plays_chunk(each.message) for each in states)


def _plays_chunk(state: Any) -> bool:
    if state is None or state.mode != Mode.PLAYING or state.dry_run:
        return False
    return bool(state.stream_id) and state.speed_scale > 0


def _is_pose(state: Any) -> bool:
    """A named pose belongs to no stream, and is the only motion that gives a reason."""
    return not state.stream_id and bool(state.reason)


def _is_taken_over(state: Any) -> bool:
    pairs = state.extras if state is not None else ()
    return any((pair.key, pair.value) == (TAKEN_OVER, "true") for pair in pairs)


def _usable(task: str) -> str:
    """Return the task, or "" if the policy node would refuse it."""
    with suppress(SettingsError):
        check_task(task)
        return task if task.strip() else ""
    return ""
