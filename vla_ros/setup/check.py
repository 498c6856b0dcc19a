"""Validate a set-up against its training data and a bag or live topics, without loading weights."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vla_ros.checks.camera_survey import CameraSurvey
from vla_ros.checks.mismatches import find_mismatches, judge
from vla_ros.checks.recorded_robot import compare_with_record
from vla_ros.checks.state_range import StateRange
from vla_ros.checks.state_survey import StateComparison, StateSurvey
from vla_ros.checks.tasks import task_findings
from vla_ros.checks.training import Training
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.finding import Finding
from vla_ros.core.observation import Observation
from vla_ros.core.policy_info import Origin, PolicyInfo
from vla_ros.core.status import Level
from vla_ros.recordings.replay import Replay
from vla_ros.recordings.stream import MessageStream, missing_topics
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs.array import FLOAT_ARRAY
from vla_ros.robot.codecs.image import IMAGES
from vla_ros.robot.robot import Robot
from vla_ros.sensing.resize import as_the_model_sees
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.setup.check_report import CheckReport
from vla_ros.setup.demonstrated_limits import sample_chunks
from vla_ros.setup.draft_file import GUESS, unconfirmed_guesses
from vla_ros.setup.executor_check import ExecutorCheck, LiveStream
from vla_ros.setup.sections import Sections
from vla_ros.setup.survey import Survey, TopicSurvey, description_topics
from vla_ros.setup.training_data import TrainingData

_PERIOD = 0.2
_PICTURE_AFTER = 2.0  # seconds, by which the history is full and the exposure has settled
_SMALL_CROP = 0.25  # of a frame's area
_NO_OUTPUT = "There is no `output`, so the executor is not checked, and nothing would move."


def check_setup(
    robot: Robot,
    info: PolicyInfo,
    stream: MessageStream,
    seconds: float,
    dataset: TrainingData,
    overrides: Mapping[str, Any],
    file: Path | None = None,
    *,
    task: str = "",
    ignored: Collection[str] = (),
    executor_node: str = "vla_executor",
) -> CheckReport:
    """Read up to `seconds` of the stream, and compare all that it shows with training.

    The executor's parameters are those of the parameter `file`, with the `overrides`.
    `task` and `ignored` are the parameters `task` and `ignore_checks`.
    """
    report, executor_parameters = CheckReport(), dict(overrides)
    if file:
        sections = Sections(file, executor_node)
        report.findings += sections.findings()
        executor_parameters = sections.for_executor | executor_parameters
        if guesses := unconfirmed_guesses(file):
            message = f"Still marked {GUESS}: {listing(guesses)}. Confirm each and delete its mark."
            report.findings.append(Finding.warning("parameters", message))
    report.findings += (Finding.warning("checkpoint", warning) for warning in info.warnings)
    try:
        checker = _Checker(robot, info, stream, dataset, report, ignored)
    except SettingsError as error:
        report.findings.append(Finding.error("parameters", str(error)))
        return report
    executor = None
    try:
        executor_settings = build_settings(ExecutorSettings, executor_parameters)
        if executor_settings.output:
            executor = ExecutorCheck(executor_settings, stream, executor_node)
        elif isinstance(stream, LiveStream):
            fix = "Start the controllers, and `vla-ros init` drafts it."
            report.findings.append(Finding.warning("executor", f"{_NO_OUTPUT} {fix}"))
        else:  # a file may be meant for `eval` alone
            report.findings.append(Finding.ok("evaluation only", _NO_OUTPUT))
    except SettingsError as error:
        report.findings.append(Finding.error("executor", str(error)))
    checker.listen(seconds, executor)
    report.findings += checker.findings(executor)
    if info.tokenizer or Origin.of(info) is Origin.OTHER_SERVER:  # the others read no task
        tasks = dict.fromkeys(filter(str.strip, [task, *sorted(checker.tasks)]))
        report.findings += task_findings(list(tasks), dataset.tasks())
    return report


class _Checker:
    """Passes each message to the surveys, and then collects their findings."""

    def __init__(
        self,
        robot: Robot,
        info: PolicyInfo,
        stream: MessageStream,
        dataset: TrainingData,
        report: CheckReport,
        ignored: Collection[str],
    ) -> None:
        self._robot, self._info, self._stream = robot, info, stream
        self._dataset, self._report, self._ignored = dataset, report, ignored
        self._layout = layout = ChunkLayout(robot, info)
        # A task comes only when the arm is to move.
        self._replay = Replay(stream, robot, info, _PERIOD, allow_empty_task=True)
        self._training = training = Training.gather(info, dataset.meta)
        self._survey, self._state = Survey(stream), StateSurvey(robot, layout.state)
        self._cameras = CameraSurvey(layout, info, training, dataset.frames(training))
        self._needed = self._replay.sensor_topics
        self._present = self._available(self._needed)
        self.tasks: set[str] = set()
        """The tasks that came on the task topic."""

    def listen(self, seconds: float, executor: ExecutorCheck | None) -> None:
        replay, shown, has_picture = self._replay, None, False
        watched = {topic: (kind,) for topic, kind in executor.topics.items()} if executor else {}
        topics = [t for t in replay.topics if t in self._present or t not in self._needed]
        topics += [*self._available(watched), *description_topics(self._stream)]
        for arrival in self._stream.messages(list(dict.fromkeys(topics))):
            if arrival.elapsed > seconds:
                break
            self._survey.add(arrival)
            self._state.add(arrival)
            if executor:
                executor.add(arrival)
            if arrival.topic in replay.topics and (observed := replay.step(arrival)):
                self._cameras.add(observed.observation)
                self.tasks.add(observed.observation.task)
                if not has_picture:
                    shown, has_picture = observed.observation, arrival.elapsed > _PICTURE_AFTER
        if shown:
            trained = Observation(self._cameras.nearest_in_training(shown))
            self._report.frames = as_the_model_sees(shown, self._info)
            self._report.training_frames = as_the_model_sees(trained, self._info)

    def findings(self, executor: ExecutorCheck | None) -> Iterator[Finding]:
        yield from self._parameters()
        yield from self._topics()
        yield from self._cameras.findings(self._ignored)
        yield from _check_crop(self._info)
        if self._info.state_width:
            yield from self._joints()
        if executor:
            layout, description = self._layout, self._survey.description
            demonstrations = sample_chunks(layout, self._info, self._dataset)
            yield from executor.findings(layout, self._training, description, demonstrations)

    def _available(self, types: Mapping[str, tuple[str, ...]]) -> list[str]:
        return [name for name in types if not missing_topics(self._stream, {name: types[name]})]

    def _parameters(self) -> Iterator[Finding]:
        layout, training = self._layout, self._training
        if self._dataset.path:
            yield Finding.ok("data set", f"Compared with {self._dataset.path}.")
        for warning in (*self._dataset.warnings, *training.warnings):
            yield Finding.warning("data set", warning)
        yield from (Finding.warning("parameters", warning) for warning in layout.warnings)
        if self._survey.description:
            try:
                layout.compare_urdf(self._survey.description)
            except SettingsError as error:
                yield Finding.warning("parameters", str(error))
        mismatches = find_mismatches(layout, self._info, training)
        mismatches += compare_with_record(layout, self._info, training, self._dataset.meta)
        if layout.gaps:
            gaps = f"No chunk would be control_ready: {'; '.join(layout.gaps)}."
            yield Finding.error("parameters", gaps)
        elif not any(each.is_error for each in mismatches):
            yield Finding.ok("parameters", f"They fit the {self._info.family} checkpoint.")
        for each in mismatches:
            yield judge(replace(each, subject=each.kind), self._ignored)

    def _topics(self) -> Iterator[Finding]:
        if missing := missing_topics(self._stream, self._needed):
            yield Finding.error("topics", missing)
        yield from (Finding.warning("source", warning) for warning in self._stream.warnings)
        for name in self._present:
            topic = self._survey.topics[name]
            yield _check_topic(name, topic, self._needed[name], self._robot)
            if topic.damaged and topic.frame:  # observations take only a few of the frames
                message = (
                    f"{topic.damaged} of {topic.messages} frames are corrupt JPEGs. Check the "
                    "camera's cable and bandwidth, or use its raw topic."
                )
                level = Level.ERROR if topic.damaged > topic.messages / 4 else Level.WARN
                yield Finding(name, "", message, level)
        if isinstance(self._stream, LiveStream):
            yield from _check_publishers(self._stream, self._state.topics)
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
            yield Finding.error("joints", message)
        if not (trained := StateRange.of(state.columns, self._training)):
            message = "There are no statistics of the state, so units go unchecked. Give --dataset."
            yield Finding.warning("state", message)
        elif (comparison := StateComparison(state, trained)).rows:
            self._report.joints = list(comparison.rows.values())
            yield from comparison.findings(self._ignored)


def _check_topic(name: str, topic: TopicSurvey, types: tuple[str, ...], robot: Robot) -> Finding:
    if not topic.messages:
        return Finding.error(name, "No message was received. Check its publisher, and the network.")
    facts = [f"{topic.rate:.1f} Hz" if topic.rate else f"{topic.messages} message"]
    if topic.gaps.count:
        facts.append(f"longest gap {1000 * topic.gaps.high:.0f} ms")
    if topic.skew.count:
        facts.append(f"stamps {1000 * topic.skew.low:.0f} to {1000 * topic.skew.high:.0f} ms old")
    text = ", ".join(filter(None, [*facts, topic.frame])) + "."
    if types == IMAGES and not topic.frame:
        return Finding.error(name, f"{text} No frame can be used: {topic.frame_fault}")
    if robot.timing.by_header and FLOAT_ARRAY not in types:
        if not topic.skew.count or abs(topic.skew.mean) > robot.timing.max_age:
            fix = "Synchronize the clocks, or set `use_sim_time` or `stamp_source: receive`."
            return Finding.error(name, f"{text} Its stamps are 0 or on another clock. {fix}")
        if not -robot.timing.camera_tolerance <= topic.skew.mean <= robot.timing.max_age / 2:
            fix = "Synchronize the clocks, or look for a queue in the driver."
            return Finding.warning(name, f"{text} Its stamps are far from their arrival. {fix}")
    if topic.gaps.high > robot.timing.max_age:
        fix = "the policy pauses for each. Fix the dropouts, or raise it."
        return Finding.warning(name, f"{text} Gaps exceed `max_age`, and {fix}")
    if 0 < topic.rate < 0.9 * robot.control_rate:
        fix = f"That is below `control_rate`, {robot.control_rate:g} Hz. Publish it faster."
        return Finding.warning(name, f"{text} {fix}")
    return Finding.ok(name, text)


def _check_crop(info: PolicyInfo) -> Iterator[Finding]:
    if (share := math.prod(info.image_crop)) < _SMALL_CROP:
        message = (
            f"The model crops each frame to its central {share:.0%}. If the picture lacks the "
            "task, train again with a larger crop."
        )
        yield Finding.warning("checkpoint", message)


def _check_publishers(stream: LiveStream, state_topics: list[str]) -> Iterator[Finding]:
    for topic in state_topics:
        if any("joint_state_publisher" in node for node in stream.publishers(topic)):
            message = (
                "It comes from joint_state_publisher, which repeats old positions with new stamps "
                "and so hides a driver that has stopped. Give the drivers' own topics (its "
                "`source_list`) as `joint_topics`."
            )
            yield Finding.warning(topic, message)


def _check_observations(replay: Replay) -> Iterator[Finding]:
    if not replay.observations:
        yield Finding.error("observations", f"None can be made. {replay.why_nothing()}")
        return
    yield Finding.ok("observations", f"{replay.observations} were made.")
    for fault in replay.dropped.commonest_first():
        level = Level.ERROR if fault.count > replay.observations else Level.WARN
        yield Finding("observations", fault.kind, f"{fault.count} were dropped. {fault}", level)
    for fault in replay.rejected():
        level = Level.ERROR if fault.kind == "conflict" else Level.WARN
        yield Finding("messages", fault.kind, f"{fault.count} were rejected. {fault}", level)
