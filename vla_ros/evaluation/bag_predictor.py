"""Replay a bag into a policy in a single pass. A prediction waits for its ground truth."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress

import numpy as np

from vla_ros.core.errors import BagError, SettingsError
from vla_ros.core.input_limits import check_task
from vla_ros.core.report import Mode
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.evaluation.ground_truth import GroundTruth
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.plan import PlannedPolicy
from vla_ros.evaluation.predicted_chunk import PredictedChunk
from vla_ros.evaluation.predictor import Predictor, finding_json
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.recording import Clip
from vla_ros.recordings.replay import Replay
from vla_ros.recordings.stream import Arrival, missing_topics, resolve_topic, topics_of
from vla_ros.robot.codecs.action_chunk import ACTION_CHUNK
from vla_ros.robot.codecs.executor_state import EXECUTOR_STATE
from vla_ros.runtime.base_policy import Policy
from vla_ros.sensing.observer import Observed
from vla_ros.sensing.resize import as_the_model_sees
from vla_ros.sensing.timeline import is_clock_jump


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
        has_task_topic = resolve_topic(planned.robot.task_topic) in self._replay.topics
        self._chunk_topics = [] if has_task_topic else topics_of(bag, [ACTION_CHUNK])[:1]
        self._state_topics = topics_of(bag, [EXECUTOR_STATE]) if plan.actions else []
        self._waiting: deque[PredictedChunk] = deque()

    def _chunks(self, policy: Policy) -> Iterator[PredictedChunk]:
        bag, truth, plan = self._bag, self._truth, self._plan
        max_age, latest = to_ns(plan.settings.max_age), 0
        # The first chunk is published after its observation, whose task it still tells.
        if self._chunk_topics:
            with closing(bag.messages(self._chunk_topics)) as recorded:
                any(map(self._take_task, recorded))
        # Likewise, the first commands may precede the first state that says how to read them.
        for topic in self._state_topics:
            with closing(bag.messages([topic])) as states:
                for state in states:
                    truth.commands.note_outputs(state.message)
                    if state.message.mode == Mode.PLAYING:
                        break
        topics = {*self._replay.topics, *truth.topics, *self._chunk_topics, *self._state_topics}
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
                if arrival.topic in self._chunk_topics:
                    self._take_task(arrival)
                if not ended and (observed := self._replay.step(arrival)):
                    self._observe(policy, observed, arrival)
                yield from self._completed(latest)
                needed = self._waiting[0].stamp if self._waiting else latest
                truth.forget_before(needed - 2 * max_age)
        yield from self._completed()

    def _take_task(self, chunk: Arrival) -> bool:
        """Use a recorded chunk's task, and return whether it had one."""
        if chunk.message.horizon and chunk.message.task:
            with suppress(SettingsError):
                check_task(chunk.message.task)
                self._replay.observer.set_task(chunk.message.task, chunk.now)
                self._replay.task_hint = ""
                return True
        return False

    def _observe(self, policy: Policy, observed: Observed, arrival: Arrival) -> None:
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
        self._waiting.append(chunk)

    def _completed(self, now: int | None = None) -> Iterator[PredictedChunk]:
        """Yield the predictions whose ground truth is complete at `now`, or all if it is None."""
        horizon = self._horizon
        while self._waiting:
            if now is not None and now < self._truth.complete_at(self._waiting[0].stamp, horizon):
                return
            chunk = self._waiting.popleft()
            chunk.recorded = self._truth.chunk(chunk.stamp, horizon)
            yield chunk

    def _notes(self, count: int, *, has_truth: bool) -> Json:
        bag, replay = self._bag, self._replay
        if not count:
            causes = " ".join([replay.why_nothing(), *bag.warnings])
            raise BagError(f"{bag.path} gives no observation: {causes}")
        missing = self._truth.describe_missing()
        if self._truth.topics and not has_truth:
            cause = missing or "No recorded action lies within a chunk's time. Check their stamps."
            raise BagError(f"{bag.path} has nothing to score against. {cause}")
        warnings = [*bag.warnings, missing, self._truth.describe_mixed(), replay.task_hint]
        return {
            "rejected_messages": list(map(finding_json, replay.rejected())),
            "warnings": list(filter(None, warnings)),
        }
