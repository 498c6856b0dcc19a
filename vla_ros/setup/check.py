"""Validate a set-up against its training data and a bag or live topics, without loading weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from vla_ros.checks.mismatches import find_mismatches
from vla_ros.checks.state_range import StateRange
from vla_ros.checks.training import Training
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.observation import Array, Observation
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.recordings.message_types import IMAGES
from vla_ros.recordings.replay import Replay, sensor_topics
from vla_ros.recordings.source import Source, missing_topics
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.urdf import read_urdf
from vla_ros.sensing.resize import as_the_model_sees
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.setup.camera_check import CameraSurvey
from vla_ros.setup.executor_check import ExecutorCheck, LiveSource
from vla_ros.setup.finding import ERROR, OK, WARNING, Finding
from vla_ros.setup.state_check import JointComparison, StateComparison, StateSurvey
from vla_ros.setup.survey import Survey, TopicSurvey, description_topics
from vla_ros.setup.training_data import TrainingData

_PERIOD = 0.2
_PICTURE_AFTER = 2.0  # seconds, by which the history is full and the exposure has settled


@dataclass
class CheckReport:
    """The result of `vla-ros check`."""

    findings: list[Finding] = field(default_factory=list)
    joints: list[JointComparison] = field(default_factory=list)
    frames: dict[str, list[Array]] = field(default_factory=dict)
    """One observation, as the model would see it."""
    training_frames: dict[str, list[Array]] = field(default_factory=dict)
    """For each of its cameras, the most similar of some frames of the data set."""

    @property
    def passed(self) -> bool:
        return all(finding.level != ERROR for finding in self.findings)


def check_setup(
    settings: PolicyNodeSettings,
    info: PolicyInfo,
    source: Source,
    seconds: float,
    dataset: TrainingData,
    executor_parameters: Mapping[str, Any],
) -> CheckReport:
    """Read up to `seconds` of the source, and compare all that it shows with training."""
    report = CheckReport([Finding(WARNING, "checkpoint", warning) for warning in info.warnings])
    try:
        checker = _Checker(settings, info, source, dataset, report)
    except SettingsError as error:
        report.findings.append(Finding(ERROR, "parameters", str(error)))
        return report
    executor = None
    try:
        executor_settings = build_settings(ExecutorSettings, executor_parameters)
        if executor_settings.output:
            executor = ExecutorCheck(executor_settings, source)
        else:
            message = "There is no `output`, so these parameters evaluate and move nothing."
            report.findings.append(Finding(OK, "executor", message))
    except SettingsError as error:
        report.findings.append(Finding(ERROR, "executor", str(error)))
    checker.listen(seconds, executor)
    report.findings += checker.findings(executor)
    return report


class _Checker:
    """Passes each message to the surveys, and then collects their findings."""

    def __init__(
        self,
        settings: PolicyNodeSettings,
        info: PolicyInfo,
        source: Source,
        dataset: TrainingData,
        report: CheckReport,
    ) -> None:
        self._settings, self._info, self._source = settings, info, source
        self._dataset, self._report = dataset, report
        self._layout = layout = ChunkLayout(settings, info)
        self._replay = Replay(source, settings, info, _PERIOD)
        self._replay.needs_task = False  # a task comes only when the arm is to move
        self._training = training = Training.gather(info, dataset.meta)
        self._survey, self._state = Survey(source), StateSurvey(layout.state, settings)
        self._cameras = CameraSurvey(settings, info, layout, training, dataset.frames(training))
        self._needed = sensor_topics(settings, info)
        self._present = self._available(self._needed)

    def listen(self, seconds: float, executor: ExecutorCheck | None) -> None:
        replay, shown, has_picture = self._replay, None, False
        watched = {topic: (kind,) for topic, kind in executor.topics.items()} if executor else {}
        topics = [t for t in replay.topics if t in self._present or t not in self._needed]
        topics += [*self._available(watched), *description_topics(self._source)]
        for arrival in self._source.messages(list(dict.fromkeys(topics))):
            if arrival.elapsed > seconds:
                break
            self._survey.add(arrival)
            self._state.add(arrival)
            if executor:
                executor.add(arrival)
            if arrival.topic in replay.topics and (observation := replay.step(arrival)):
                self._cameras.add(observation)
                if not has_picture:
                    shown, has_picture = observation, arrival.elapsed > _PICTURE_AFTER
        if shown:
            trained = Observation(self._cameras.nearest_in_training(shown))
            self._report.frames = as_the_model_sees(shown, self._info)
            self._report.training_frames = as_the_model_sees(trained, self._info)

    def findings(self, executor: ExecutorCheck | None) -> Iterator[Finding]:
        yield from self._parameters()
        yield from self._topics()
        yield from self._cameras.findings()
        if self._info.state_width:
            yield from self._joints()
        if executor:
            description, name = self._survey.description, self._settings.executor_node
            yield from executor.findings(self._layout, self._training, description, name)

    def _available(self, types: Mapping[str, tuple[str, ...]]) -> list[str]:
        return [name for name in types if not missing_topics(self._source, {name: types[name]})]

    def _parameters(self) -> Iterator[Finding]:
        settings, layout, training = self._settings, self._layout, self._training
        if self._dataset.path:
            yield Finding(OK, "data set", f"Compared with {self._dataset.path}.")
        for warning in (*self._dataset.warnings, *training.warnings):
            yield Finding(WARNING, "data set", warning)
        yield from (Finding(WARNING, "parameters", warning) for warning in layout.warnings)
        if self._survey.description:
            try:
                layout.compare_urdf(read_urdf(self._survey.description, "robot_description"))
            except SettingsError as error:
                yield Finding(WARNING, "parameters", str(error))
        mismatches = find_mismatches(settings, self._info, layout, training)
        if layout.gaps:
            gaps = f"No chunk would be control_ready: {'; '.join(layout.gaps)}."
            yield Finding(ERROR, "parameters", gaps)
        elif not any(each.is_contradiction for each in mismatches):
            yield Finding(OK, "parameters", f"They fit the {self._info.family} checkpoint.")
        yield from (Finding.of(each, settings.ignore_checks) for each in mismatches)

    def _topics(self) -> Iterator[Finding]:
        if missing := missing_topics(self._source, self._needed):
            yield Finding(ERROR, "topics", missing)
        yield from (Finding(WARNING, "source", warning) for warning in self._source.warnings)
        for name in self._present:
            is_camera = self._needed[name] == IMAGES
            yield _check_topic(name, topic := self._survey.topics[name], is_camera, self._settings)
            if topic.damaged and topic.frame:  # observations take only a few of the frames
                message = (
                    f"{topic.damaged} of {topic.messages} frames are corrupt JPEGs. Check the "
                    "camera's cable and bandwidth, or use its raw topic."
                )
                level = ERROR if topic.damaged > topic.messages / 4 else WARNING
                yield Finding(level, name, message)
        if isinstance(self._source, LiveSource):
            yield from _check_publishers(self._source, self._state.topics)
        if not missing:
            yield from _check_observations(self._replay)

    def _joints(self) -> Iterator[Finding]:
        state = self._state
        seen = [name for topic in state.topics for name in self._survey.topics[topic].joints]
        if seen and (missing := state.missing_joints()):
            others = listing(dict.fromkeys(name for name in seen if name not in state.joint_names))
            message = (
                f"No value arrived for {listing(missing)}. Other names there: {others}. Correct "
                "`joints`, or add to `joint_topics`."
            )
            yield Finding(ERROR, "joints", message)
        if not (trained := StateRange.of(state.columns, self._training)):
            message = "There are no statistics of the state, so units go unchecked. Give --dataset."
            yield Finding(WARNING, "state", message)
        elif (comparison := StateComparison(state, trained)).rows:
            self._report.joints = list(comparison.rows.values())
            yield from comparison.findings(self._settings.ignore_checks)


def _check_topic(
    name: str, topic: TopicSurvey, is_camera: bool, settings: PolicyNodeSettings
) -> Finding:
    if not topic.messages:
        return Finding(
            ERROR, name, "No message was received. Check its publisher, and the network."
        )
    facts = [f"{topic.rate:.1f} Hz" if topic.rate else f"{topic.messages} message"]
    if topic.gaps.count:
        facts.append(f"longest gap {1000 * topic.gaps.high:.0f} ms")
    if topic.skew.count:
        facts.append(f"stamps {1000 * topic.skew.low:.0f} to {1000 * topic.skew.high:.0f} ms old")
    text = ", ".join(filter(None, [*facts, topic.frame])) + "."
    if is_camera and not topic.frame:
        return Finding(ERROR, name, f"{text} No frame can be used: {topic.frame_fault}")
    if settings.stamp_source == "header":
        if not topic.skew.count or abs(topic.skew.mean) > settings.max_age:
            fix = "Synchronize the clocks, or set `use_sim_time` or `stamp_source: receive`."
            return Finding(ERROR, name, f"{text} Its stamps are 0 or on another clock. {fix}")
        if not -settings.camera_tolerance <= topic.skew.mean <= settings.max_age / 2:
            fix = "Synchronize the clocks, or look for a queue in the driver."
            return Finding(WARNING, name, f"{text} Its stamps are far from their arrival. {fix}")
    if topic.gaps.high > settings.max_age:
        fix = "the policy pauses for each. Fix the dropouts, or raise it."
        return Finding(WARNING, name, f"{text} Gaps exceed `max_age`, and {fix}")
    if 0 < topic.rate < 0.9 * settings.control_rate:
        fix = f"That is below `control_rate`, {settings.control_rate:g} Hz. Publish it faster."
        return Finding(WARNING, name, f"{text} {fix}")
    return Finding(OK, name, text)


def _check_publishers(source: LiveSource, state_topics: list[str]) -> Iterator[Finding]:
    for topic in state_topics:
        if any("joint_state_publisher" in node for node in source.publishers(topic)):
            message = (
                "It comes from joint_state_publisher, which repeats old positions with new stamps "
                "and so hides a driver that has stopped. Give the drivers' own topics (its "
                "`source_list`) as `joint_topics`."
            )
            yield Finding(WARNING, topic, message)


def _check_observations(replay: Replay) -> Iterator[Finding]:
    if not replay.observations:
        yield Finding(ERROR, "observations", f"None can be made. {replay.why_nothing()}")
        return
    yield Finding(OK, "observations", f"{replay.observations} were made.")
    for tally in replay.dropped.commonest_first():
        level = ERROR if tally.count > replay.observations else WARNING
        yield Finding(level, "observations", f"{tally.count} were dropped. {tally}")
    for tally in replay.rejected():
        level = ERROR if tally.kind == "conflict" else WARNING
        yield Finding(level, "messages", f"{tally.count} were rejected. {tally}")
