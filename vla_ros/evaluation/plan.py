"""The settings and options of an evaluation, and their validation against its checkpoints."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vla_ros.checks.dataset_fit import DatasetFit
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.policy_info import Origin, PolicyInfo
from vla_ros.evaluation.policies import policy_names, training_step
from vla_ros.recordings.dataset_meta import DatasetMeta
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.columns import Column
from vla_ros.settings.declaration import declarations
from vla_ros.settings.executor import OutputSettings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.policy import PolicySettings


@dataclass(frozen=True)
class Plan:
    """The policies, the topics of recorded `actions`, and the time range in seconds."""

    settings: PolicyNodeSettings
    compared: tuple[PolicyNodeSettings, ...] = ()
    actions: tuple[str, ...] = ()
    stride: int = 0
    """Control steps between observations. 0: see `Study.period`."""
    start: float = 0.0
    end: float = math.inf
    outputs: Mapping[str, OutputSettings] = field(default_factory=dict)
    """The executor's, which say what the values in a command mean."""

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

    @property
    def policies(self) -> list[PolicyNodeSettings]:
        return [self.settings, *self.compared]

    def changes(self, other: PolicyNodeSettings) -> dict[str, object]:
        """The parameters in which a policy differs from the first, with its values."""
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
    """One policy, fitted to the robot's parameters or to a data set. Its weights are not loaded."""

    def __init__(
        self, name: str, settings: PolicyNodeSettings, info: PolicyInfo, dataset: DatasetMeta | None
    ) -> None:
        self.name, self.info = name, info
        is_local = Origin.of(info) is Origin.CHECKPOINT
        self.training_step = training_step(settings.checkpoint) if is_local else None
        self.fit = _fit_dataset(dataset, settings, info) if dataset else None
        self.settings = self.fit.settings if self.fit else settings
        self.layout = ChunkLayout(self.settings, info)
        if self.layout.gaps and not (dataset and info.robot_units):
            raise SettingsError(
                f"The actions cannot be compared with a recording: {'; '.join(self.layout.gaps)}. "
                "`vla-ros init` drafts a whole parameter file."
            )


class Study:
    """A plan with its checkpoints read. `dataset` describes the recordings, unless they are bags.

    `units` has each action column's unit, or "" where it is not known. `turns` has a whole turn in
    that unit for a column that wraps around, and 0 for the others.
    """

    def __init__(
        self, plan: Plan, infos: Sequence[PolicyInfo], dataset: DatasetMeta | None = None
    ) -> None:
        self.plan, self.dataset = plan, dataset
        if dataset and plan.actions:
            raise SettingsError("--actions names topics, and a data set has none. Remove it.")
        self.policies: list[PlannedPolicy] = []
        names = policy_names(plan.policies)
        for name, settings, info in zip(names, plan.policies, infos, strict=True):
            try:
                self.policies.append(PlannedPolicy(name, settings, info, dataset))
            except SettingsError as error:
                raise SettingsError(f"{name}: {error}" if plan.compared else str(error)) from None
        first = self.policies[0]
        self.layout, self.step = first.layout, first.settings.step
        for other in self.policies:
            if (other.layout.names, other.layout.spaces) != (self.layout.names, self.layout.spaces):
                raise SettingsError(
                    f"{other.name} gives other actions than {first.name}. Evaluate each on its own."
                )
        self.horizon = min(info.horizon for info in infos)
        steps = plan.stride or first.info.history_gap or max(1, first.info.rows_to_play // 2)
        fixed = 0.0 if plan.stride else plan.settings.inference_period
        self.period = fixed or steps * self.step
        """Seconds between observations. The history gap lets cached frames be used again."""
        self.units = [self._unit(column) for column in self.layout.actions]
        self.turns = np.array([self._turn(column) for column in self.layout.actions])

    @property
    def warnings(self) -> list[str]:
        found = [*self.layout.warnings]
        found += [warning for each in self.policies if each.fit for warning in each.fit.warnings]
        if self.dataset and not self.policies[0].settings.action_space:
            found.append(
                "The data set's actions do not look like its state, so the baseline repeats the "
                "last action. If they are deltas or velocities, set `action_space`."
            )
        return list(dict.fromkeys(found))

    def key(self, index: int) -> str:
        """A hash of all that one policy's predictions depend on, beside the plan's options."""
        policy, usual = self.policies[index], PolicySettings()
        info, layout = policy.info, policy.layout
        own = {k: v for k, v in vars(policy.settings.policy).items() if v != getattr(usual, k)}
        columns = [
            (c.name, c.scale, c.offset, c.periodic) for c in (*layout.state, *layout.actions)
        ]
        outputs = [(o.type, o.topic, o.joints, o.axes) for o in self.plan.outputs.values()]
        model = (info.fingerprint, info.horizon, info.flow_steps, info.delta_mask, info.cameras)
        facts = (own, model, columns, outputs * bool(self.plan.actions), self.horizon, self.period)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def _unit(self, column: Column) -> str:
        if not self.dataset:
            return column.unit
        if self.dataset.in_percent:
            return "%"
        if column.follows_units and self.plan.settings.units == "degrees":
            return column.unit.replace("rad", "deg")
        return column.unit if self.plan.settings.units and column.scale == 1 else ""

    def _turn(self, column: Column) -> float:
        if self.dataset and column.follows_units and not self.plan.settings.units:
            return 0.0
        return column.periodic * math.tau * (abs(column.scale) if self.dataset else 1.0)


def _fit_dataset(meta: DatasetMeta, settings: PolicyNodeSettings, info: PolicyInfo) -> DatasetFit:
    if not meta.action.key or (info.state_width and not meta.state.key):
        missing = "observation.state" if meta.action.key else "action"
        raise SettingsError(f"The data set has no feature `{missing}`. Join its parts into one.")
    fit = DatasetFit(meta, settings, info)
    widths = {
        "state": (len(fit.state_columns), info.state_width * info.state_width_known),
        "action": (len(fit.action_columns), info.action_width * info.robot_units),
    }
    for what, (found, trained) in widths.items():
        if trained and found != trained:
            raise SettingsError(
                f"The data set's {what} has {found} values, and the checkpoint's has {trained}. "
                "Give a data set of the robot that it was trained for, or choose the columns by "
                "name with `joints` and `action_names`."
            )
    return fit
