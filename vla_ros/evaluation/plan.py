"""The settings and options of an evaluation, and their validation against its checkpoints."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.policy_info import Origin, PolicyInfo
from vla_ros.evaluation.policies import every_checkpoint, overrides_per_policy, training_step
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.robot import Robot
from vla_ros.settings.declaration import declarations
from vla_ros.settings.executor import OutputSettings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import read_outputs, read_settings
from vla_ros.settings.policy import PolicySettings


@dataclass(frozen=True)
class Plan:
    """The policies, the topics of recorded `actions`, and the time range in seconds."""

    settings: PolicyNodeSettings
    compared: tuple[PolicyNodeSettings, ...] = ()
    actions: tuple[str, ...] = ()
    stride: int = 0
    """Control steps between observations. With 0, `Evaluation.period` chooses."""
    start: float = 0.0
    end: float = math.inf
    outputs: Mapping[str, OutputSettings] = field(default_factory=dict)
    """The executor's outputs, which say what the values in a command mean."""

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end:
            raise SettingsError("--start must be 0 or more, and before --end.")
        for index, other in enumerate(self.compared, 1):
            if foreign := self.changes(other).keys() - declarations(PolicySettings).keys():
                raise SettingsError(
                    f"--compare cannot change {listing(sorted(foreign))}, as all policies get the "
                    f"same observations. Choose from: {listing(declarations(PolicySettings))}."
                )
            if other in self.policies[:index]:
                raise SettingsError(
                    "--compare changes nothing, or names a policy twice. Give values that differ."
                )

    @classmethod
    def read(
        cls,
        file: str | None,
        overrides: Sequence[str],
        compare: Sequence[str],
        *,
        all_checkpoints: bool,
        **options: Any,
    ) -> "Plan":
        """Read each policy's settings. `options` are the plan's other fields."""
        changes = [[], *overrides_per_policy(compare)]
        policies = [read_settings(file, [*overrides, *each]) for each in changes]
        if all_checkpoints:
            policies = [step for policy in policies for step in every_checkpoint(policy)]
        outputs = read_outputs(file, overrides)
        return cls(policies[0], tuple(policies[1:]), outputs=outputs, **options)

    @functools.cached_property
    def robot(self) -> Robot:
        return dataclasses.replace(Robot.from_settings(self.settings), outputs=self.outputs)

    @property
    def policies(self) -> list[PolicyNodeSettings]:
        return [self.settings, *self.compared]

    def changes(self, other: PolicyNodeSettings) -> dict[str, object]:
        """Return the parameters in which a policy differs from the first, with its values."""
        return {key: new for key, new in vars(other).items() if new != getattr(self.settings, key)}

    def describe(self) -> dict[str, object]:
        return {
            "parameters": dataclasses.asdict(self.settings),
            "compare": self.changes(self.compared[0]) if self.compared else {},
            "actions": self.actions,
            "stride": self.stride or None,
            "start_s": self.start,
            "end_s": self.end if self.end < math.inf else None,
        }


class PlannedPolicy:
    """One policy, fitted to the robot's parameters, for recordings of the robot's messages.

    Its weights are not loaded. `units` has each action column's unit, or "" where it is not known.
    `turns` has a whole turn in that unit for a column that wraps around, and 0 for the others.
    """

    recording_kind, clip_kind = "bags", "bags"
    """What summary.json and the progress bar call the recordings."""
    in_ros_units = True

    def __init__(
        self,
        name: str,
        plan: Plan,
        settings: PolicyNodeSettings,
        info: PolicyInfo,
        robot: Robot | None = None,
    ) -> None:
        self.name, self.plan, self.settings, self.info = name, plan, settings, info
        self.robot = robot or plan.robot
        self.is_local = Origin.of(info) is Origin.CHECKPOINT
        self.training_step = training_step(settings.checkpoint) if self.is_local else None
        self.layout = layout = ChunkLayout(self.robot, info)
        if layout.gaps and (self.in_ros_units or not info.robot_units):
            raise SettingsError(
                f"The actions cannot be compared with a recording: {'; '.join(layout.gaps)}. "
                "`vla-ros init` drafts a whole parameter file."
            )
        self.warnings = list(layout.warnings)
        self.cameras: Mapping[str, str] = {}
        """The recording's own key for each camera, if it has such keys."""
        self.units = [column.unit for column in layout.actions]
        self.turns = np.array([math.tau if column.periodic else 0.0 for column in layout.actions])

    def record(self) -> RunRecord:
        return RunRecord.of_model(self.info) | RunRecord.of_settings(self.settings)
