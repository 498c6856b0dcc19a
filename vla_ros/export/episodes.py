"""Cut a bag into episodes, and sample each at `control_rate`."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vla_ros.checks.picture_monitor import PictureMonitor
from vla_ros.core.chunk import Space
from vla_ros.core.errors import BagError
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.export.actions import Holding, RecordedActions, motion
from vla_ros.export.dataset_writer import Row
from vla_ros.export.lerobot_layout import ACTION, ENVIRONMENT, STATE, camera_key
from vla_ros.export.observations import Observations
from vla_ros.export.plan import Plan
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.spans import SpanTracker, Stretch
from vla_ros.recordings.stream import Arrival, missing_topics, resolve_topic
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs.pose import TOOL_QUANTITIES
from vla_ros.robot.columns import policy_state
from vla_ros.sensing.observer import Observed, Observer
from vla_ros.sensing.timeline import is_clock_jump

_POSES = (Space.JOINT_POSITION, *TOOL_QUANTITIES)


@dataclass
class Episode:
    """What became of one run of a task. If it has a `fault`, its rows must be dropped."""

    task: str
    start_s: float
    """When it begins in its bag."""
    frames: int = 0
    by_person: int = 0
    """How many of the frames a person drove."""
    repeated: int = 0
    """How many of the frames have the observation of the one before, as no newer one had come."""
    fault: str = ""


class _Take(NamedTuple):
    """The stretches that may become one episode."""

    task: str
    start: int
    start_s: float
    """These are its beginning in ROS time (ns), and in the bag."""
    stretches: list[Stretch]


class Cutter:
    """Passes a bag's rows to `add_row`, and yields each episode after its last row."""

    def __init__(self, bag: Bag, plan: Plan, task: str, add_row: Callable[[Row], None]) -> None:
        """`task` holds until the bag says another. Raise BagError if it lacks a topic or a task."""
        self._bag, self._plan, self._add_row = bag, plan, add_row
        self._info = plan.info_for(bag)
        self._layout = ChunkLayout(plan.robot, self._info)
        sensors = self._new_observer().topics
        if fault := missing_topics(bag, sensors):
            raise BagError(fault)
        self._actions = RecordedActions(bag, self._layout, plan.actions)
        tracker = SpanTracker(
            bag,
            plan.robot,
            task,
            allow_empty_task=plan.allow_empty_task,
            executor_node=plan.executor_node,
        )
        self._topics = {*sensors, *self._actions.topics, *tracker.topics}
        self._takes = [self._find_takes(tracker, run) for run in self._clock_runs(self._topics)]
        if not tracker.spans:
            raise BagError(
                "No task was driven in it. Set `task_topic`, or give the task as -p task:=TEXT."
            )

    def __iter__(self) -> Iterator[Episode]:
        max_gap = to_ns(self._plan.max_gap)
        for takes, arrivals in zip(self._takes, self._clock_runs(self._topics), strict=True):
            self._actions.reset()
            observations = Observations(
                arrivals, self._new_observer(), self._actions, self._plan.robot, max_gap
            )
            for take in takes:
                yield from self._episodes_of(take, observations)

    def _new_observer(self) -> Observer:
        return Observer(self._plan.robot, self._info, lambda *_: None, resolve_topic)

    def _clock_runs(self, topics: Collection[str]) -> Iterator[Iterator[Arrival]]:
        """Split the messages where the clock is set back, as by a simulator's reset."""
        before = runs = 0

        def run_of(arrival: Arrival) -> int:
            nonlocal before, runs
            if arrival.now < before and is_clock_jump(before, arrival.now, 0):
                runs += 1
            before = arrival.now
            return runs

        with closing(self._bag.messages(topics)) as arrivals:
            yield from (run for _, run in itertools.groupby(arrivals, run_of))

    def _find_takes(self, tracker: SpanTracker, arrivals: Iterator[Arrival]) -> list[_Take]:
        """Return the wanted takes in one run of the clock, with their times limited to it."""
        first = last = next(arrivals)
        # Of what the tracker holds already, only a stretch that is still under way is in this run.
        if under_way := tracker.stretch_at(first.now):
            under_way.start = 0
        earlier = {id(x) for span in tracker.spans for x in span.stretches if x is not under_way}
        for last in itertools.chain([first], arrivals):
            tracker.feed(last)
        takes = []
        for span in tracker.spans:
            stretches = [
                replace(
                    each,
                    start=each.start if each.start > first.now else 0,  # stamps precede arrivals
                    end=min(each.end, last.now + 1),
                    by_person=each.by_person or not tracker.has_driven,
                )
                for each in span.stretches
                if id(each) not in earlier
            ]
            corrections = [[each] for each in stretches if each.by_person]
            for chosen in filter(None, corrections if self._plan.corrections else [stretches]):
                start = max(chosen[0].start, first.now)
                if chosen[-1].end - start >= 2 * self._layout.step:
                    start_s = first.elapsed + to_seconds(start - first.now)
                    takes.append(_Take(span.task, start, start_s, chosen))
        return takes

    def _episodes_of(self, take: _Take, observations: Observations) -> Iterator[Episode]:
        """Waits are cut out. Where the robot has been moved in one, a new episode begins."""
        rows, ended = self._new_rows(take.task, take.start_s), take.stretches[0].start
        try:
            for stretch in take.stretches:
                has_waited = sum(1 for _ in observations.between(ended, stretch.start)) > 0
                in_stretch, ended = observations.between(stretch.start, stretch.end), stretch.end
                for due, observed in _on_grid(in_stretch, self._plan.robot.step, stretch):
                    if has_waited and rows.would_jump(observed):
                        yield rows.conclude()
                        rows = self._new_rows(
                            take.task, take.start_s + to_seconds(due - take.start)
                        )
                    has_waited = False
                    if row := rows.make(due, observed, stretch):
                        self._add_row(row)
        except BagError as error:
            rows.episode.fault = str(error)
        yield rows.conclude()

    def _new_rows(self, task: str, start_s: float) -> "_Rows":
        max_gap = to_ns(self._plan.max_gap)
        return _Rows(Episode(task, start_s), self._layout, self._actions, max_gap)


class _Rows:
    """Makes one episode's rows, and raises BagError for a frozen camera or lost commands."""

    def __init__(
        self, episode: Episode, layout: ChunkLayout, actions: RecordedActions, max_gap: int
    ) -> None:
        self.episode, self._layout, self._actions = episode, layout, actions
        self._holding = Holding(actions, layout, max_gap)
        self._monitors = {
            name: PictureMonitor(camera.topic, layout.state, ())
            for name, camera in layout.robot.cameras.items()
        }
        self._last: Observed | None = None

    def conclude(self) -> Episode:
        episode = self.episode
        if not episode.fault and episode.frames < 2:
            lacks_commands = f"It has no commands. {self._actions.hint}"
            episode.fault = "It has only one frame." if episode.frames else lacks_commands
        return episode

    def would_jump(self, observed: Observed) -> bool:
        """A gripper does not count, since it often finishes its move while the arm waits."""
        if not (last := self._last):
            return False
        return any(
            abs(motion(self._layout.robot, each, last.measured[source], observed.measured[source]))
            > 1
            for each in self._layout.state
            if (source := each.source) and each.space in _POSES
        )

    def make(self, due: int, observed: Observed, stretch: Stretch) -> Row | None:
        """Return None while the episode's first command has yet to come."""
        commands, seen = self._actions.at(due, stretch), observed.observation
        if not self._last and np.isnan(commands).all():
            return None
        action = self._holding.complete(commands, due, observed.measured)
        for name, monitor in self._monitors.items():
            monitor.note(seen, name, is_driven=True)
            if frozen := [each for each in monitor.problems if each.kind == "frozen"]:
                raise BagError(str(frozen[0]))
        self.episode.frames += 1
        self.episode.by_person += stretch.by_person
        self.episode.repeated += observed is self._last
        self._last = observed
        values = {
            ACTION: policy_state(self._layout.actions, action),
            STATE: seen.state,
            ENVIRONMENT: seen.environment_state,
        }
        return Row(
            {key: np.asarray(each) for key, each in values.items() if each is not None},
            {camera_key(name): frames[-1] for name, frames in seen.images.items()},
            stretch.by_person,
        )


def _on_grid(
    observations: Iterable[Observed], step: float, stretch: Stretch
) -> Iterator[tuple[int, Observed]]:
    """Yield a time for each `step` (s) played since the first observation, with a near observation.

    One that has not been used is preferred to a slightly nearer one. So a camera at the rows' own
    rate gives each frame once, however its stamps jitter.
    """
    clock = stretch.clock
    last, first, count, reach = None, 0, 0, (usual := 1e9 * step / clock.speed)
    for observed in observations:
        stamp, is_used = observed.observation.stamp_ns, False
        if last:
            reach = min(usual, stamp - last.observation.stamp_ns)
            while (due := clock.after(first, count * step)[0]) < stamp - reach * (
                0.75 if is_used else 0.25
            ):
                yield due, last
                count, is_used = count + 1, True
        last, first = observed, first or stamp
    if last and (due := clock.after(first, count * step)[0]) < min(
        stretch.end, last.observation.stamp_ns + reach / 2
    ):
        yield due, last
