"""The robot and the options of an export, and their validation."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from vla_ros.core.errors import BagError, SettingsError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.user_files import installed_file, user_path
from vla_ros.export.lerobot_layout import camera_key
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.stream import missing_topics, resolve_topic
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs.array import FLOAT_ARRAY
from vla_ros.robot.column_builder import END_EFFECTOR_DELTA
from vla_ros.robot.robot import Robot
from vla_ros.settings.parameter_file import (
    read_outputs,
    read_parameters,
    read_settings,
)
from vla_ros.setup.sections import Sections


@dataclass(frozen=True)
class Plan:
    """It needs no checkpoint: the data set gets all that the robot's parameters describe."""

    robot: Robot
    """It has `action_names`, even where the parameters leave them unset."""
    parameters: Mapping[str, Any]
    """Both nodes' parameters by dotted name, for the data set's record."""
    task: str
    allow_empty_task: bool
    executor_node: str
    actions: Sequence[str] = ()
    """The topics with a person's commands."""
    successes: bool = False
    corrections: bool = False
    given_max_gap: float = 0.0

    @classmethod
    def read(cls, file: str | None, overrides: Sequence[str], **options: Any) -> "Plan":
        """`options` are the plan's other fields. Raise SettingsError unless all units are known."""
        settings = read_settings(file, overrides)
        names = settings.action_names
        if not names and settings.action_space != END_EFFECTOR_DELTA:
            names = settings.joints
        if not names:
            raise SettingsError(
                "Nothing names the actions. Give a --params-file with `joints` or `action_names`."
            )
        robot = Robot.from_settings(settings)
        robot = replace(
            robot,
            action_names=names,
            camera_entries=robot.cameras,  # without those that `cameras` leaves out
            outputs=read_outputs(file, overrides),
        )
        executor = Sections(user_path(file), settings.executor_node).for_executor if file else {}
        parameters = executor | read_parameters(file, overrides) | {"action_names": names}
        of_tasks = settings.task, settings.allow_empty_task, settings.executor_node
        plan = cls(robot, parameters, *of_tasks, **options)
        plan._check()
        return plan

    @property
    def max_gap(self) -> float:
        """The longest time between two observations (s). The default allows one lost frame."""
        return self.given_max_gap or max(0.1, 2.5 * self.robot.step)

    def info_for(self, bag: Bag) -> PolicyInfo:
        """Describe a policy that takes all of the robot's inputs, as wide as this bag has them."""
        if not self.robot.environment_state_topic:
            return self._info
        topic = resolve_topic(self.robot.environment_state_topic)
        if fault := missing_topics(bag, {topic: [FLOAT_ARRAY]}):
            raise BagError(fault)
        with closing(bag.messages([topic])) as arrivals:
            if not (width := next(filter(None, (len(x.message.data) for x in arrivals)), 0)):
                raise BagError(f"The messages on {topic} are empty.")
        return replace(self._info, environment_width=width)

    @functools.cached_property
    def _info(self) -> PolicyInfo:
        width = len(self.robot.action_names)
        return PolicyInfo(
            family="export",
            cameras=self.robot.camera_names,
            state_width=len(self.robot.state_names),
            action_width=width,
            horizon=1,
            rows_to_play=1,
            delta_mask=(False,) * width,
            robot_units=True,
            statistics="",
        )

    def _check(self) -> None:
        robot = self.robot
        if robot.urdf_error:  # it says which joints slide, and so which are scaled to degrees
            raise SettingsError(robot.urdf_error)
        if not (robot.cameras or robot.state_names):
            raise SettingsError("There is nothing to observe. Set `camera.NAME.topic` or `joints`.")
        if len({*map(camera_key, robot.cameras)}) < len(robot.cameras) or any(
            "/" in name for name in robot.cameras
        ):
            raise SettingsError("LeRobot needs camera names that differ, and have no `/`.")
        if gaps := ChunkLayout(robot, self._info).gaps:
            raise SettingsError(
                f"The data set's columns are not known: {'; '.join(gaps)}. Set that in the "
                f"parameter file. See {installed_file('docs/columns.md')}."
            )
