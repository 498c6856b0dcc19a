"""Validate the executor's half of the parameters, with the executor's own code."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from vla_ros.checks.grippers import gripper_findings
from vla_ros.checks.training import Training
from vla_ros.core.chunk import Chunk
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.finding import Finding
from vla_ros.executor.admission import check_content
from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import ControllerStatus, Feedback
from vla_ros.executor.heartbeat import HeartbeatMonitor
from vla_ros.executor.output_group import OutputGroup
from vla_ros.executor.validation import (
    check_settings,
    in_action_frame,
    output_kind,
    watched_columns,
)
from vla_ros.recordings.stream import Arrival, MessageStream, resolve_topic
from vla_ros.robot.chunk_layout import ChunkLayout, Inference
from vla_ros.robot.joints import MissingLimitsError
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.setup.demonstrated_limits import slowdown_findings

_TICK = Tick(now=0, offset=0, steady=0.0, step=0.0, simulated=False)
_UNLIMITED = UrdfJoint("revolute", -1e6, 1e6, 1e6, mimic=False)


@runtime_checkable
class LiveStream(Protocol):
    """A stream that is the live graph. See `ros.clients.live_graph.LiveGraph`."""

    def probe(self, outputs: Mapping[str, tuple[str, str, str]]) -> dict[str, ControllerStatus]: ...

    def command_topics(self) -> dict[str, str]: ...

    def follow_clock(self) -> None: ...

    def publishers(self, topic: str) -> list[str]: ...


class ExecutorCheck:
    """Building one raises SettingsError as the executor's configure transition would.

    `node` is the executor's name.
    """

    def __init__(self, settings: ExecutorSettings, stream: MessageStream, node: str) -> None:
        self._settings, self._robot = settings, (robot := Robot.from_settings(settings))
        check_settings(settings, robot)
        self._live = stream if isinstance(stream, LiveStream) else None
        self._node, self._columns = resolve_topic(node), watched_columns(robot)
        self._sensors = Sensors(in_action_frame(robot), self._columns, resolve_topic)
        self.topics = self._sensors.topics
        self._positions: dict[str, float] = {}

    def add(self, arrival: Arrival) -> None:
        values = self._sensors.values_in(arrival.topic, arrival.message)
        self._positions.update({name: x for name, x in values.items() if np.isfinite(x)})

    def findings(
        self,
        layout: ChunkLayout,
        training: Training,
        description: str,
        demonstrations: Sequence[Chunk],
    ) -> list[Finding]:
        """`description` is the text of robot_description."""
        try:
            found = list(self._findings(layout, description, demonstrations))
        except SettingsError as error:
            return [Finding.error("executor", str(error))]
        found += gripper_findings(self._settings.output, layout, training)
        if any(each.is_error for each in found):
            return found
        rest = (
            "Their controllers take them." if self._live else "A bag cannot show their controllers."
        )
        return [Finding.ok("executor", f"The outputs fit the actions. {rest}"), *found]

    def _findings(
        self, layout: ChunkLayout, description: str, demonstrations: Sequence[Chunk]
    ) -> Iterator[Finding]:
        settings, feedback = self._settings, Feedback(HeartbeatMonitor(1.0), self._positions, 0.0)
        if missing := [each.name for each in self._columns if each.name not in self._positions]:
            feedback.problem = f"It needs measurements of {listing(missing)}, and none arrived."
            yield Finding.error("executor", f"{feedback.problem} Check the names and topics.")
        feedback.controllers.update(self._probe())
        robot = self._robot
        if description and not settings.urdf:
            robot = robot.with_urdf(description)
        try:
            outputs = OutputGroup(settings, robot, feedback)
        except MissingLimitsError as error:
            if robot.urdf or self._live:
                raise
            yield Finding.warning("executor", f"The bag has no robot_description. {error}")
            demonstrations = ()
            names = [name for output in robot.outputs.values() for name in output.joints]
            urdf = dict.fromkeys(map(robot.ros_name, names), _UNLIMITED)
            outputs = OutputGroup(settings, dataclasses.replace(robot, urdf=urdf), feedback)

        problems = list(_refusal(layout, outputs))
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
        yield from (Finding.error("executor", problem) for problem in problems)
        yield from (Finding.warning("executor", warning) for warning in outputs.warnings())
        yield from slowdown_findings(demonstrations, outputs)

    def _probe(self) -> dict[str, ControllerStatus]:
        if not self._live:
            return {}
        statuses = self._live.probe(
            {
                name: (output.topic, interface, output.controller)
                for name, output in self._settings.output.items()
                if (interface := output_kind(name, self._robot).interface_for(output))
            }
        )
        for status in statuses.values():  # a running executor is no rival of its own
            others = status.other_publishers
            status.other_publishers = tuple(
                each for each in others if not each.endswith(self._node)
            )
        return statuses


def _refusal(layout: ChunkLayout, outputs: OutputGroup) -> Iterator[str]:
    """Offer the outputs a chunk of the policy's columns."""
    if layout.gaps:
        return
    # Any values will do, as long as they make a rotation in each of its forms.
    row = np.random.default_rng(0).uniform(0.1, 1, (1, len(layout.names))).astype(np.float32)
    chunk = layout.chunk(0, "", row, Inference("", "", "", 0.0))
    if refusal := check_content(chunk, outputs.outputs):
        yield f"Every chunk would be refused: {refusal.message}"
