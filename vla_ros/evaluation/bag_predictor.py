"""Replay a bag into a policy in a single pass. A prediction waits for its ground truth."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from vla_ros.core.errors import BagError
from vla_ros.core.report import Mode
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.evaluation.ground_truth import GroundTruth
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.plan import PlannedPolicy
from vla_ros.evaluation.predicted_chunk import PredictedChunk
from vla_ros.evaluation.predictor import Predictor, finding_json
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.recorded_outputs import output_entries
from vla_ros.recordings.recording import Clip
from vla_ros.recordings.replay import Replay
from vla_ros.recordings.spans import SpanTracker, Stretch
from vla_ros.recordings.stream import Arrival, missing_topics, topics_of
from vla_ros.robot.codecs.executor_state import EXECUTOR_STATE
from vla_ros.runtime.base_policy import Policy
from vla_ros.sensing.resize import as_the_model_sees
from vla_ros.sensing.timeline import is_clock_jump

_NEVER_DRIVEN = "no task is being driven between --start and --end."


class BagPredictor(Predictor):
    """Observes with the node's own code. Actions are in ROS units."""

    def __init__(
        self, bag: Bag, clip: Clip, planned: PlannedPolicy, horizon: int, period: float
    ) -> None:
        super().__init__(clip, planned, horizon, bag.duration)
        self._bag, plan = bag, planned.plan
        self._truth = GroundTruth(planned.layout, plan.actions)
        self._replay = Replay(
            bag,
            planned.robot,
            planned.info,
            period,
            plan.start,
            task=plan.settings.task,
            allow_empty_task=plan.settings.allow_empty_task,
        )
        if fault := missing_topics(bag, self._truth.topics | self._replay.sensor_topics):
            raise BagError(" ".join([f"{bag.path}: {fault}", *bag.warnings]))
        if plan.start > bag.duration:
            raise BagError(f"{bag.path} lasts {bag.duration:.1f} s. Give an earlier --start.")
        self._dropped = self._replay.dropped
        self._spans = SpanTracker(
            bag,
            planned.robot,
            plan.settings.task,
            allow_empty_task=plan.settings.allow_empty_task,
            executor_node=plan.settings.executor_node,
        )
        self._state_topics = topics_of(bag, [EXECUTOR_STATE]) if plan.actions else []
        self._waiting: deque[tuple[PredictedChunk, Stretch]] = deque()

    def chunks(self, policy: Policy) -> Generator[PredictedChunk, None, None]:
        bag, truth, plan = self._bag, self._truth, self._plan
        max_age, latest = to_ns(plan.settings.max_age), 0
        truth.commands.note_extras(output_entries(bag))
        # The first commands may precede the first state that says how to read them.
        for topic in self._state_topics:
            with closing(bag.messages([topic])) as states:
                for state in states:
                    truth.commands.note_outputs(state.message)
                    if state.message.mode == Mode.PLAYING:
                        break
        topics = {*self._replay.topics, *truth.topics, *self._spans.topics, *self._state_topics}
        with closing(bag.messages(topics)) as arrivals:
            for arrival in arrivals:
                if is_clock_jump(latest, arrival.now, plan.settings.max_age):
                    yield from self._completed()
                    truth.reset()
                latest, ended = arrival.now, arrival.elapsed > plan.end
                if ended and not self._waiting:
                    break
                if arrival.topic in self._state_topics:
                    truth.commands.note_outputs(arrival.message)
                if arrival.topic in truth.topics:
                    truth.feed(arrival, bag.topics[arrival.topic].message_type)
                self._spans.feed(arrival)
                if not ended:
                    self._observe(policy, arrival)
                yield from self._completed(latest)
                needed = self._waiting[0][0].stamp if self._waiting else latest
                truth.forget_before(needed - 2 * max_age)
        yield from self._completed()

    def _observe(self, policy: Policy, arrival: Arrival) -> None:
        """Predict a chunk if one is due, and a task is being driven."""
        replay, stretch = self._replay, self._spans.stretch_at(arrival.now)
        if stretch:
            replay.observer.set_task(self._spans.task, arrival.now)
        # A clock that has been set back leaves a stretch's start in the future.
        wanted_from = None
        if stretch:
            wanted_from = stretch.start if stretch.start <= arrival.now else 0
        if not (observed := replay.step(arrival, wanted_from)) or not stretch:
            return
        observation, measured = observed.observation, observed.measured
        if not (prediction := self._predict(policy, observation)):
            return
        predicted = self._planned.layout.to_ros(prediction.actions, measured)[: self._horizon]
        chunk = PredictedChunk(
            stream_id=self._replay.stream_id,
            stamp=observation.stamp_ns,
            time=arrival.elapsed - to_seconds(arrival.now - observation.stamp_ns),
            task=observation.task,
            latency=prediction.timings["total"],
            predicted=predicted.astype(np.float64),
            still=self._truth.holding_still(observation.stamp_ns, measured),
            recorded=np.full(predicted.shape, np.nan),
            frames=as_the_model_sees(observation, policy.info),
        )
        self._waiting.append((chunk, stretch))

    def _completed(self, now: int | None = None) -> Iterator[PredictedChunk]:
        """Yield the predictions whose ground truth is complete at `now`, or all if it is None."""
        horizon = self._horizon
        while self._waiting:
            chunk, stretch = self._waiting[0]
            if now is not None and now < self._truth.complete_at(chunk.stamp, horizon, stretch):
                return
            self._waiting.popleft()
            chunk.recorded = self._truth.chunk(chunk.stamp, horizon, stretch)
            yield chunk

    def _notes(self, count: int, *, has_truth: bool) -> Json:
        bag, replay = self._bag, self._replay
        if not count:
            is_idle = self._spans.spans and not replay.has_looked
            causes = " ".join([_NEVER_DRIVEN if is_idle else replay.why_nothing(), *bag.warnings])
            raise BagError(f"{bag.path} gives no observation: {causes}")
        missing = self._truth.describe_missing()
        if self._truth.topics and not has_truth:
            cause = missing or "No recorded action lies within a chunk's time. Check their stamps."
            raise BagError(f"{bag.path} has nothing to score against. {cause}")
        warnings = [*bag.warnings, missing, self._truth.describe_mixed()]
        if all(span.task == self._plan.settings.task for span in self._spans.spans):
            warnings.append(replay.task_hint)
        return {
            "rejected_messages": list(map(finding_json, replay.rejected())),
            "warnings": list(filter(None, warnings)),
        }
