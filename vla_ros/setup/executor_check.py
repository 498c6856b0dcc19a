"""Validate the executor's half of the parameters, with the executor's own code."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from vla_ros.checks.training import Training
from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError, listing
from vla_ros.executor.admission import check_content
from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import ControllerStatus, Feedback
from vla_ros.executor.heartbeat import HeartbeatMonitor
from vla_ros.executor.output_group import OutputGroup
from vla_ros.executor.validation import check_outputs, output_kind, watched_columns
from vla_ros.recordings.source import Arrival, Source, resolve_topic
from vla_ros.robot.chunk_layout import ChunkLayout, Inference
from vla_ros.robot.joints import MissingLimitsError
from vla_ros.robot.urdf import UrdfJoint, read_urdf, read_urdf_file
from vla_ros.sensing.state import StateReader
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.setup.finding import ERROR, OK, WARNING, Finding

_TICK = Tick(now=0, offset=0, steady=0.0, step=0.0, simulated=False)
_UNLIMITED = UrdfJoint("revolute", -1e6, 1e6, 1e6, mimic=False)


@runtime_checkable
class LiveSource(Protocol):
    """A source that is the live graph. See `ros.clients.live_graph.LiveGraph`."""

    def probe(self, outputs: Mapping[str, tuple[str, str, str]]) -> dict[str, ControllerStatus]: ...

    def command_topics(self) -> dict[str, str]: ...

    def publishers(self, topic: str) -> list[str]: ...


class ExecutorCheck:
    """Building one raises SettingsError as the executor's configure transition would."""

    def __init__(self, settings: ExecutorSettings, source: Source) -> None:
        self._settings = settings
        check_outputs(settings)
        self._source, self._columns = source, watched_columns(settings)
        robot = dataclasses.replace(settings, base_link=settings.base_link or settings.action_frame)
        self._reader = StateReader(self._columns, robot, resolve_topic)
        self.topics = self._reader.topics
        self._positions: dict[str, float] = {}

    def add(self, arrival: Arrival) -> None:
        values = self._reader.values_in(arrival.topic, arrival.message)
        self._positions.update({name: x for name, x in values.items() if np.isfinite(x)})

    def findings(
        self, layout: ChunkLayout, training: Training, description: str, own_name: str
    ) -> list[Finding]:
        """`description` is the text of robot_description, and `own_name` the executor's node."""
        try:
            found = list(self._findings(layout, training, description, resolve_topic(own_name)))
        except SettingsError as error:
            return [Finding(ERROR, "executor", str(error))]
        if any(each.level == ERROR for each in found):
            return found
        is_live = isinstance(self._source, LiveSource)
        rest = "Their controllers take them." if is_live else "A bag cannot show their controllers."
        return [Finding(OK, "executor", f"The outputs fit the actions. {rest}"), *found]

    def _findings(
        self, layout: ChunkLayout, training: Training, description: str, own_name: str
    ) -> Iterator[Finding]:
        settings, feedback = self._settings, Feedback(HeartbeatMonitor(1.0), self._positions, 0.0)
        if missing := [each.name for each in self._columns if each.name not in self._positions]:
            feedback.problem = f"It needs measurements of {listing(missing)}, and none arrived."
            yield Finding(ERROR, "executor", f"{feedback.problem} Check the names and topics.")
        is_live = isinstance(self._source, LiveSource)
        feedback.controllers.update(self._probe(own_name))
        urdf = read_urdf_file(settings.urdf) if settings.urdf else {}
        if description and not settings.urdf:
            urdf = read_urdf(description, "robot_description")
        try:
            outputs = OutputGroup(settings, urdf, feedback)
        except MissingLimitsError as error:
            if urdf or is_live:
                raise
            yield Finding(WARNING, "executor", f"The bag has no robot_description. {error}")
            names = [each.name for each in self._columns]
            names += [name for output in settings.output.values() for name in output.joints]
            known = [*names, *(settings.joint_source(name)[1] for name in names)]
            outputs = OutputGroup(settings, dict.fromkeys(known, _UNLIMITED), feedback)

        problems = [*_refusal(layout, outputs), *self._thresholds(layout, training)]
        for output in outputs:
            output.observe(_TICK)
            if not output.controller.listening:
                problems.append(
                    f"Nothing takes this output's commands on {output.controller.topic}. Start "
                    "its controller, or correct `output.NAME.topic` and `.type`."
                )
            elif problem := output.controller_problem(_TICK):
                problems.append(problem)
            if not missing and (problem := output.start_problem(_TICK, live=False)):
                problems.append(f"It would refuse to start: {problem}")
        yield from (Finding(ERROR, "executor", problem) for problem in problems)
        warnings = [*outputs.warnings(), *self._gripper_units(layout, training)]
        yield from (Finding(WARNING, "executor", warning) for warning in warnings)

    def _probe(self, own_name: str) -> dict[str, ControllerStatus]:
        if not isinstance(self._source, LiveSource):
            return {}
        statuses = self._source.probe(
            {
                name: (output.topic, interface, output.controller)
                for name, output in self._settings.output.items()
                if (interface := output_kind(name, self._settings).interface_for(output))
            }
        )
        for status in statuses.values():  # a running executor is no rival of its own
            others = status.other_publishers
            status.other_publishers = tuple(name for name in others if not name.endswith(own_name))
        return statuses

    def _thresholds(self, layout: ChunkLayout, training: Training) -> Iterator[str]:
        """A gripper switches only if the policy's actions reach both sides of its band."""
        if layout.gaps or not training.action:
            return
        known = training.action.in_ros_units(layout.actions)
        for name, output in self._settings.output.items():
            if output.threshold is None or output.joints[0] not in layout.names:
                continue
            index, half = layout.names.index(output.joints[0]), (output.hysteresis or 0) / 2
            slack = 0 if known.has_extremes else known.deviation[index]
            low, high = known.low[index] - slack, known.high[index] + slack
            is_reached = low < output.threshold - half and output.threshold + half < high
            if not is_reached and known.deviation[index] > 1e-6 and not layout.is_delta[index]:
                yield (
                    f"{output.joints[0]} would never switch: in ROS units its actions ran from "
                    f"{low:.3g} to {high:.3g} in training, and `output.{name}.threshold` is "
                    f"{output.threshold:g} ± {half:g}. Correct that, or the column's `scale`."
                )

    def _gripper_units(self, layout: ChunkLayout, training: Training) -> Iterator[str]:
        """Without a threshold, a gripper's actions are played as its positions."""
        if layout.gaps or not training.action or not training.state:
            return
        action = training.action.in_ros_units(layout.actions)
        state = training.state.in_ros_units(layout.state)
        measured = {column.source: index for index, column in enumerate(layout.state)}
        outputs = self._settings.output.values()
        played = {name for each in outputs if each.threshold is None for name in each.joints}
        for index, column in enumerate(layout.actions):
            is_played = column.name in played and not layout.is_delta[index]
            if column.space != Space.GRIPPER or not is_played or column.source not in measured:
                continue
            low, high = state.low[measured[column.source]], state.high[measured[column.source]]
            spans = high - low, action.high[index] - action.low[index]
            if 0 < 4 * min(spans) < max(spans):
                yield (
                    f"In ROS units, the actions for {column.name} ran from {action.low[index]:.3g} "
                    f"to {action.high[index]:.3g} in training, but its state from {low:.3g} to "
                    f"{high:.3g}. Set `action.{column.name}.scale`, or use a `gripper` output."
                )


def _refusal(layout: ChunkLayout, outputs: OutputGroup) -> Iterator[str]:
    """Offer the outputs a chunk of the policy's columns."""
    if layout.gaps:
        return
    # Any values will do, as long as they make a rotation in each of its forms.
    row = np.random.default_rng(0).uniform(0.1, 1, (1, len(layout.names))).astype(np.float32)
    chunk = layout.chunk(0, "", row, Inference("", "", "", 0.0))
    if refusal := check_content(chunk, outputs.outputs):
        yield f"Every chunk would be refused: {refusal.detail}"
