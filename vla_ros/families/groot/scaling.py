"""Convert GR00T's state and actions between the robot's units and the model's, group by group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vla_ros.checkpoints.normalization import Normalizer, Statistics
from vla_ros.core.chunk import Space
from vla_ros.core.errors import CheckpointError, ObservationError, PredictionError, listing
from vla_ros.core.observation import Array
from vla_ros.core.training_record import TrainingRecord
from vla_ros.families.groot import modalities
from vla_ros.families.groot.options import refuse_options
from vla_ros.robot.rotations import from_matrix, to_matrix

EXTREMES, QUANTILES, MOMENTS = ("min", "max"), ("q01", "q99"), ("mean", "std")


@dataclass(frozen=True, eq=False)
class Group:
    """Columns that are scaled alike: robot value = `center` + `spread` * model value."""

    name: str
    center: Array
    """This and `spread` are [width], or [rows, width] where each row of a chunk has its own."""
    spread: Array
    recorded: Mapping[str, Array]
    """The `Statistics.summary` of the training data."""
    clipped: bool = True
    """Whether the model's values are limited to -1..1."""
    as_angles: bool = False
    """Whether the model takes this state as sines and cosines, in place of scaled values."""
    base: slice | None = None
    """The state's columns that this action is relative to."""
    pose: Space | None = None
    """The orientation's space, if this action is a pose relative to the pose in `base`."""

    @classmethod
    def read(cls, name: str, statistics: Statistics, pair: tuple[str, str]) -> "Group":
        """Scale by a pair of statistics: EXTREMES, QUANTILES or MOMENTS."""
        first, second = statistics.vectors(*pair)
        if pair == MOMENTS:  # a constant column is left as it is
            center, spread = np.where(second, first, 0), np.where(second, second, 1)
            return cls(name, center, spread, statistics.summary(), clipped=False)
        if (inverted := np.flatnonzero(second < first)).size:
            raise CheckpointError(
                f"The range of {statistics.origin} runs backwards in column {inverted[0]}. "
                "Compute the statistics again, and pass them as `stats`."
            )
        return cls(name, (first + second) / 2, (second - first) / 2, statistics.summary())

    @classmethod
    def read_rows(
        cls, name: str, statistics: Statistics, pair: tuple[str, str], rows: int
    ) -> "Group":
        """Read statistics that may have a row for each step of the chunk."""
        tables = {key: each for key, each in statistics.values.items() if np.ndim(each) == 2}
        if pair[0] not in tables:
            return cls.read(name, statistics, pair)
        if (found := min(map(len, tables.values()))) < rows:
            raise CheckpointError(
                f"The statistics of {statistics.origin} cover {found} steps, but a chunk has "
                f"{rows}. Compute them again, and pass them as `stats`."
            )
        steps = [
            cls.read(name, replace(statistics, values={k: v[row] for k, v in tables.items()}), pair)
            for row in range(rows)
        ]
        over_steps: dict[str, Any] = {"mean": np.mean, "std": np.max, "min": np.min, "max": np.max}
        recorded = {
            key: over_steps[key]([step.recorded[key] for step in steps], axis=0)
            for key in over_steps
            if all(key in step.recorded for step in steps)
        }
        center, spread = np.stack([[step.center, step.spread] for step in steps], axis=1)
        return replace(steps[0], center=center, spread=spread, recorded=recorded)

    @property
    def width(self) -> int:
        return self.center.shape[-1]

    def to_model(self, values: Array) -> Array:
        """Scale [rows, width]. A column whose range is empty gives 0."""
        if self.as_angles:
            return np.concatenate([np.sin(values), np.cos(values)], axis=1)
        center, spread = (np.atleast_2d(each)[: len(values)] for each in (self.center, self.spread))
        scaled = np.divide(values - center, spread, out=np.zeros(values.shape), where=spread != 0)
        return scaled.clip(-1, 1) if self.clipped else scaled

    def to_robot(self, values: Array) -> Array:
        return self.center + self.spread * (values.clip(-1, 1) if self.clipped else values)


@dataclass(frozen=True, eq=False)
class GroupScaling:
    """Converts between robot units and the model's: normalization, and relative actions."""

    state: Sequence[Group]
    action: Sequence[Group]
    hides_state: bool = False
    """Whether the model gets zeros in place of the state, to which actions may be relative."""
    libero_gripper: int | None = None
    """The action column that goes from the model's 0 (closed) to 1 (open) to LIBERO's 1 or -1."""

    @property
    def delta_mask(self) -> tuple[bool, ...]:
        return tuple(group.base is not None for group in self.action for _ in range(group.width))

    @property
    def normalizers(self) -> list[Normalizer]:
        return [Normalizer(group.center, group.spread) for group in (*self.state, *self.action)]

    def training_record(self) -> TrainingRecord:
        action = _joined_record(self.action) if self.libero_gripper is None else {}
        bases = [
            group.base.start + column if group.base else 0
            for group in self.action
            for column in range(group.width)
        ]
        return TrainingRecord(_joined_record(self.state), action, delta_bases=tuple(bases))

    def normalize_state(self, state: Array) -> Array:
        """Convert the state [history, width] to the model's values, without padding."""
        parts = [group.to_model(values) for group, values in _split(self.state, state)]
        joined = np.concatenate(parts, axis=1)
        return np.zeros_like(joined) if self.hides_state else joined

    def to_robot(self, normalized: Array, state: Array) -> Array:
        """Convert the model's [rows, padded width] to absolute actions, given the newest state."""
        parts = []
        for group, values in _split(self.action, normalized):
            values = group.to_robot(values)
            if group.base and group.pose:
                base = _given_poses(group, state[None, group.base], "state")
                try:
                    values = _pose_values(group.pose, base @ _poses(group.pose, values))
                except ValueError as error:
                    raise PredictionError(
                        f"The policy's {group.name} is no pose: {error}. Check the checkpoint."
                    ) from None
            elif group.base:
                values = values + state[group.base]
            parts.append(values)
        actions = np.concatenate(parts, axis=1).astype(np.float32)
        if (gripper := self.libero_gripper) is not None:
            actions[:, gripper] = np.sign(1 - 2 * actions[:, gripper])
        return actions

    def to_model(self, actions: Array, state: Array) -> Array:
        """Convert absolute actions [rows, width] to the model's values at this state."""
        actions, parts = actions.astype(np.float64), []
        if (gripper := self.libero_gripper) is not None:
            actions[:, gripper] = (1 - actions[:, gripper]) / 2
        for group, values in _split(self.action, actions):
            if group.base and group.pose:
                inverse = np.linalg.inv(_given_poses(group, state[None, group.base], "state"))
                values = _pose_values(group.pose, inverse @ _given_poses(group, values, "leftover"))
            elif group.base:
                values = values - state[group.base]
            parts.append(group.to_model(values))
        return np.concatenate(parts, axis=1)


def total_width(groups: Sequence[Group]) -> int:
    return sum(group.width for group in groups)


def column_slices(widths: Mapping[str, int]) -> dict[str, slice]:
    """Return where each group lies among the columns."""
    ends = np.cumsum(list(widths.values())).tolist()
    return {name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)}


def read_groups(
    embodiment: Mapping[str, Any],
    statistics: Mapping[str, Any],
    origin: object,
    options: Mapping[str, Any],
    rows: int,
) -> tuple[list[Group], list[Group]]:
    """Return an embodiment's state and action groups, from its modalities and its statistics.

    `options` may have `use_percentiles` and `use_relative_action`. A chunk has so many `rows`.
    """

    def read(modality: str, name: str, *, relative: bool = False) -> Group:
        kind = "relative_action" if relative else modality
        if name not in (groups := statistics.get(kind, {})):
            raise CheckpointError(
                f"{origin} has no {kind} statistics for {name}, only for: {listing(groups)}. "
                "Use the statistics that training wrote."
            )
        found = Statistics(groups[name], f"{kind} {name} in {origin}")
        pair = QUANTILES if options.get("use_percentiles") and not relative else EXTREMES
        if name in (embodiment[modality].get("mean_std_embedding_keys") or ()):
            pair = MOMENTS
        return (
            Group.read_rows(name, found, pair, rows) if relative else Group.read(name, found, pair)
        )

    state = [read("state", name) for name in modalities.group_names(embodiment, "state")]
    state_columns = column_slices({group.name: group.width for group in state})
    action = []
    for name, config in modalities.action_configs(embodiment).items():
        refuse_options(f"The action {name}", config, ("rep", "type", "format", "state_key"))
        if options.get("use_relative_action") and modalities.is_relative(config):
            action.append(_relative(read("action", name, relative=True), config, state_columns))
        else:
            action.append(read("action", name))
    return state, action


def _relative(group: Group, config: Mapping[str, Any], state_columns: Mapping[str, slice]) -> Group:
    """Make an action group relative to the state group that its configuration names."""
    key, pose = config.get("state_key") or group.name, modalities.pose_space(config)
    if not pose and modalities.word(config, "type") != "NON_EEF":
        raise CheckpointError(
            f"The action {group.name} is relative, with the type {config.get('type')} and the "
            f"format {config.get('format')}. Only NON_EEF, and EEF as "
            f"{listing(modalities.POSE_SPACES)}, are supported."
        )
    base = state_columns.get(key, slice(0, 0))
    width = len(modalities.pose_quantities(pose)) if pose else group.width
    if not base.stop - base.start == group.width == width:
        raise CheckpointError(
            f"The action {group.name} ({group.width} values) is relative to the state {key} "
            f"({base.stop - base.start} values), and both must have {width}. Check `stats`."
        )
    return replace(group, base=base, pose=pose)


def _split(groups: Sequence[Group], values: Array) -> list[tuple[Group, Array]]:
    ends = np.cumsum([group.width for group in groups])
    return list(zip(groups, np.split(values.astype(np.float64), ends, axis=1), strict=False))


def _joined_record(groups: Sequence[Group]) -> dict[str, tuple[float, ...]]:
    """Join the recorded statistics. A quarter of the range stands in for a missing deviation."""
    if not all(group.recorded for group in groups):
        return {}
    records = [
        {
            "mean": np.atleast_2d(group.center).mean(axis=0),
            "std": np.atleast_2d(group.spread).max(axis=0) / 2,
            **{key: each for key, each in group.recorded.items() if len(each) == group.width},
        }
        for group in groups
    ]
    shared = [key for key in records[0] if all(key in record for record in records)]
    return {key: tuple(np.concatenate([each[key] for each in records]).tolist()) for key in shared}


def _poses(space: Space, values: Array) -> Array:
    """Convert [rows, position and orientation] to transforms [rows, 4, 4]."""
    poses = np.tile(np.eye(4), (len(values), 1, 1))
    rotations = np.array([to_matrix(space, row[3:]) for row in values])
    poses[:, :3, :3] = _rows_first(space, rotations)
    poses[:, :3, 3] = values[:, :3]
    return poses


def _pose_values(space: Space, poses: Array) -> Array:
    turns = [from_matrix(space, each) for each in _rows_first(space, poses[:, :3, :3])]
    return np.concatenate([poses[:, :3, 3], turns], axis=1)


def _rows_first(space: Space, rotations: Array) -> Array:
    """Transpose 6D rotations, since GR00T's are two rows where `to_matrix` takes two columns."""
    return rotations.swapaxes(1, 2) if space == Space.TOOL_ROTATION_6D else rotations


def _given_poses(group: Group, values: Array, argument: str) -> Array:
    assert group.pose
    try:
        return _poses(group.pose, values)
    except ValueError as error:
        raise ObservationError(
            f"`{argument}` has no pose for {group.name}: {error}. Give "
            f"{listing(modalities.pose_quantities(group.pose))} in those columns."
        ) from None
