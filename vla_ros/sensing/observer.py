"""Synchronized observations from messages, the same way for live topics and for a bag."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Array, Observation
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.robot.chunk_layout import trained_state
from vla_ros.robot.codecs.image import IMAGES
from vla_ros.robot.columns import Source, policy_state
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import topic_named_twice
from vla_ros.sensing.camera import Camera
from vla_ros.sensing.state import StateReader
from vla_ros.sensing.state_source import Sampling
from vla_ros.sensing.timeline import is_clock_jump

CLOCK_JUMP, NEW_TASK = "clock jump", "new task"


@dataclass(frozen=True, eq=False)
class _Match:
    frame_stamps: list[int]
    state: dict[str, float]

    @property
    def stamp(self) -> int:
        return min(self.frame_stamps)


class Observed(NamedTuple):
    """An observation, and what is known of it beyond the policy's input."""

    observation: Observation
    measured: dict[Source, float]
    """The state as the robot reported it, in ROS units."""
    timing: dict[str, float]
    """The cameras' skew and the history's gap, in seconds."""


class Observer:
    """Buffers sensor messages and synchronizes them. Only frames that are used get decoded.

    The cameras' stamps say when there is something new. Without cameras, the state's do.

    All times are ROS time in nanoseconds. `resolve` gives the name under which a topic will be
    fed. `on_restart` is called with the reason and the time when a new stream must start.
    """

    def __init__(
        self,
        robot: Robot,
        info: PolicyInfo,
        on_restart: Callable[[str, int], None],
        resolve: Callable[[str], str] = str,
        *,
        task: str = "",
        allow_empty_task: bool = False,
    ) -> None:
        self._on_restart, self.task, self._allows_empty_task = on_restart, task, allow_empty_task
        self._timing = timing = robot.timing
        self._max_age, self._tolerance = to_ns(timing.max_age), to_ns(timing.camera_tolerance)
        gap = info.history_gap * robot.step
        self._lookbacks = [to_ns(n * gap) for n in reversed(range(info.history))]
        self._state_lookbacks = [to_ns(n * gap) for n in range(1, info.state_history)]
        self._columns = trained_state(robot, info)
        sampling = Sampling(
            timing.max_age,
            timing.joint_tolerance,
            history=(info.state_history - 1) * gap,
            by_header=timing.by_header,
        )
        self._state = StateReader(self._columns, robot, resolve, sampling, info.environment_width)
        self._cameras: dict[str, Camera] = {}
        self._cameras_by_topic: dict[str, Camera] = {}
        for name, given in robot.cameras.items():
            topic = resolve(given.topic)
            if topic in self._cameras_by_topic or topic in self._state.topics:
                raise topic_named_twice(topic)
            camera = Camera(robot, name, topic, self._lookbacks[0])
            self._cameras[name] = self._cameras_by_topic[topic] = camera
        self._monitors = {c.topic: c.monitor for c in self._cameras.values()} | self._state.monitors
        self.topics: dict[str, tuple[str, ...]] = dict.fromkeys(self._cameras_by_topic, IMAGES)
        """The topics that must be fed, with the types that each may have."""
        self.topics |= {topic: (kind,) for topic, kind in self._state.topics.items()}
        self._last_timing: dict[str, float] = {}
        self._now: int | None = None
        self._leading = [camera.frames for camera in self._cameras.values()] or [
            self._state.sources[0].timeline
        ]
        self._used_stamps = [-1] * len(self._leading)

    @property
    def has_task(self) -> bool:
        return bool(self.task.strip()) or self._allows_empty_task

    def set_task(self, task: str, now: int) -> None:
        if task != self.task:
            self.task = task
            self._on_restart(NEW_TASK, now)

    def inherit(self, other: "Observer") -> None:
        """Copy the task and the buffers of another policy's observer of the same sensors."""
        self.task, self._now = other.task, other._now
        for name, camera in self._cameras.items():
            camera.frames.extend(other._cameras[name].frames)
        for source, previous in zip(self._state.sources, other._state.sources, strict=True):
            source.inherit(previous)

    def clear(self) -> None:
        """Empty the buffers."""
        self._used_stamps = [-1] * len(self._leading)
        for camera in self._cameras.values():
            camera.reset()
        self._state.reset()

    def advance(self, now: int) -> None:
        """Note the current time, and empty the buffers if the clock has jumped."""
        before, self._now = self._now, now
        if is_clock_jump(before, now, self._timing.max_age):
            self._reset(now)

    def feed(self, topic: str, message: Any, now: int) -> Finding | None:
        """Buffer a message, and return what is wrong with it, if anything."""
        self.advance(now)
        camera = self._cameras_by_topic.get(topic)
        if not self._timing.by_header and camera and camera.stamp_restarted(message):
            self._reset(now)  # only the headers show that a bag has looped
        return camera.feed(message, now) if camera else self._state.feed(topic, message, now)

    def problems(self, now: int) -> list[Finding]:
        """Return the reasons why there is no observation, which healthy sensors do not have."""
        self.advance(now)
        undecodable = [c.undecodable for c in self._cameras.values() if c.undecodable]
        found = self._stream_problems(now)
        if not found and isinstance(match := self._match(now), Finding):
            found = [match]
        # A camera whose every frame is thrown away looks silent; the cause is the better message.
        sources = {problem.subject for problem in undecodable}
        return undecodable + [problem for problem in found if problem.subject not in sources]

    def observe(self, now: int, not_before: int = 0) -> Observed | None:
        """Return the newest observation, if it is valid and none of its frames was used before."""
        self.advance(now)
        # This runs after every message, and mostly there is nothing new.
        for timeline, used in zip(self._leading, self._used_stamps, strict=True):
            if not timeline or timeline.stamps[-1] < max(used + 1, not_before):
                return None
        if self._stream_problems(now) or isinstance(match := self._match(now), Finding):
            return None
        repeats = any(
            new <= old for new, old in zip(match.frame_stamps, self._used_stamps, strict=True)
        )
        if repeats or match.stamp < not_before:
            return None

        images, gaps = {}, []
        for (name, camera), newest in zip(self._cameras.items(), match.frame_stamps, strict=False):
            # Early on, the nearest frame is the oldest there is, as at an episode's start.
            indices = [camera.frames.nearest(newest - lookback) for lookback in self._lookbacks]
            gaps.append(newest - camera.frames.stamps[indices[0]])
            decoded = {}
            for index in sorted(set(indices), reverse=True):
                if (pixels := camera.decode(index, now)) is None:
                    return None
                decoded[index] = pixels
            images[name] = [decoded[index] for index in indices]
        self._used_stamps = match.frame_stamps
        self._last_timing = {"camera_skew_s": to_seconds(max(match.frame_stamps) - match.stamp)}
        if len(self._lookbacks) > 1 and gaps:
            self._last_timing["history_gap_s"] = to_seconds(min(gaps))
        state, environment = self._policy_states(match)
        observation = Observation(images, state, self.task, match.stamp, environment)
        measured = {c.source: match.state[c.name] for c in self._columns if c.source}
        return Observed(observation, measured, self._last_timing)

    def measurements(self, now: int) -> dict[str, float]:
        per_topic = {
            f"{topic} {name}": value
            for topic, monitor in self._monitors.items()
            for name, value in monitor.measurements(now).items()
        }
        return {**per_topic, **self._last_timing}

    def _policy_states(self, match: _Match) -> tuple[Array | None, Array | None]:
        """Return the robot's state and the environment's, in the policy's units, if it takes them.

        Each is [width], or [history, width] with the oldest first.
        """
        if not self._state.sources:
            return None, None
        states = [match.state]
        oldest = min(match.stamp, max(source.oldest_complete for source in self._state.sources))
        for lookback in self._state_lookbacks:
            # At the start and after a dropout, the oldest state there is stands in, as frames do.
            older = self._state.state_at(max(match.stamp - lookback, oldest))
            states.insert(0, states[0] if isinstance(older, Finding) else older)
        robot = np.array([policy_state(self._columns, state) for state in states])
        objects = np.array([[state[name] for name in self._state.environment] for state in states])
        rows = slice(None) if self._state_lookbacks else 0
        return robot[rows] if robot.size else None, objects[rows] if objects.size else None

    def _reset(self, now: int) -> None:
        self._on_restart(CLOCK_JUMP, now)
        self.clear()

    def _stream_problems(self, now: int) -> list[Finding]:
        if not now:
            detail = "the time is 0. Publish /clock (`vla-ros play` does), or unset `use_sim_time`."
            return [Finding("/clock", "silent", detail)]
        found = [problem for camera in self._cameras.values() if (problem := camera.problem(now))]
        return found + self._state.problems(now)

    def _match(self, now: int) -> _Match | Finding:
        """Find the newest frames that were taken together and have a state to go with them.

        Only times that every stream has reached are tried. No later message can then be nearer,
        so the set does not depend on the order in which messages arrive.
        """
        timelines = self._leading
        reached = min(timeline.stamps[-1] for timeline in timelines)
        reached = min([reached, *(source.newest_complete for source in self._state.sources)])
        for camera in self._cameras.values():
            if overflow := camera.overflow(reached):
                return overflow
        oldest = now - self._max_age
        pivots = {
            stamp
            for timeline in timelines
            for stamp in timeline.stamps
            if oldest <= stamp <= reached
        }
        problem = None
        for pivot in sorted(pivots, reverse=True):
            stamps = [timeline.stamps[timeline.nearest(pivot)] for timeline in timelines]
            if (spread := max(stamps) - min(stamps)) > self._tolerance:
                problem = problem or self._spread_problem(spread)
                continue
            state = self._state.state_at(min(stamps))
            if not isinstance(state, Finding):
                return _Match(stamps, state)
            problem = problem or state
        detail = (
            f"no frame of the last {to_seconds(self._max_age):g} s has data from every topic yet. "
            "Publish the slowest one faster, or raise `max_age`."
        )
        return problem or Finding(listing(self._monitors), "unsynchronized", detail)

    def _spread_problem(self, spread: int) -> Finding:
        detail = (
            f"their nearest frames are {to_seconds(spread):.3f} s apart (`camera_tolerance` is "
            f"{to_seconds(self._tolerance):g}). Run the cameras faster, or raise that."
        )
        return Finding(listing(self._cameras_by_topic), "unsynchronized", detail)
