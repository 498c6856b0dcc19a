"""How a LeRobot checkpoint normalizes its state and actions."""

from dataclasses import dataclass, replace
from typing import Any

from vla_ros.checkpoints.formats.lerobot.processors import (
    ACTION,
    ENVIRONMENT,
    STATE,
    Pipeline,
    Processors,
    StatisticsFile,
)
from vla_ros.checkpoints.normalization import (
    DELTA_STATISTICS_HINT,
    OPENPI_EPSILON,
    Normalizer,
    Statistics,
)
from vla_ros.core.errors import CheckpointError, SettingsError, listing
from vla_ros.core.user_files import user_path
from vla_ros.settings.policy import PolicySettings

_NO_STATISTICS = (
    "This checkpoint has no statistics, like a base model, so its output is not in robot units "
    f"and is never control_ready. Fine-tune it, or pass `stats`. {DELTA_STATISTICS_HINT}"
)
_OPENPI_DELTAS = (
    "openpi's statistics do not say which actions are deltas, so the checkpoint's processor "
    "decides. Set `delta_mask` to what the training configuration used."
)
_OPENPI_CONVENTIONS = (
    "openpi's statistics do not say how its training configuration converted the robot's joints, "
    "so the output is not control_ready. Set `openpi_conventions` to plain, aloha or no_state."
)


@dataclass(frozen=True)
class Normalization:
    """The state and action normalizers, and what `PolicyInfo` reports about them."""

    state: Normalizer
    action: Normalizer
    origin: str
    state_width_known: bool
    robot_units: bool
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _Feature:
    name: str
    mode: str
    epsilon: float
    declared_width: int
    padded_width: int
    """The width that the model pads this feature to; 0 if it does not."""

    def normalizer(self, statistics: Statistics | None, from_openpi: bool) -> Normalizer:
        if self.mode == "IDENTITY":
            if statistics and "mean" in statistics.values:
                identity = Normalizer.identity(len(statistics.vectors("mean")[0]))
                return replace(identity, recorded=statistics.summary())
            return Normalizer.identity(self.declared_width)
        if not statistics:
            raise CheckpointError(
                f"The checkpoint normalizes {self.name} by {self.mode}, but has no statistics "
                f"under that name. Pass the training data's as `stats`. {DELTA_STATISTICS_HINT}"
            )
        epsilon = OPENPI_EPSILON if from_openpi else self.epsilon
        built = Normalizer.from_statistics(
            statistics, self.mode, epsilon, always_add_epsilon=from_openpi
        )
        if from_openpi:
            built = built.without_padding(self.padded_width)
        # A fine-tune may inherit the base model's padded width. Any other must agree.
        if self.declared_width not in (built.width, self.padded_width):
            raise CheckpointError(
                f"The statistics of {statistics.origin} have {built.width} columns, but "
                f"config.json declares {self.declared_width}. They belong to another robot: pass "
                "the training data's as `stats`."
            )
        return built


def read_environment_normalizer(config: dict[str, Any], processors: Processors) -> Normalizer:
    """Build the normalizer of the environment's state. Its width is 0 if the policy takes none."""
    if not (spec := config["input_features"].get(ENVIRONMENT)):
        return Normalizer.identity(0)
    mode = processors.before.mode(ENVIRONMENT, spec["type"])
    statistics = None if mode == "IDENTITY" else processors.before.statistics().get(ENVIRONMENT)
    if mode != "IDENTITY" and not statistics:
        raise CheckpointError(
            f"The checkpoint normalizes {ENVIRONMENT} by {mode}, but has no statistics under that "
            "name. Load the checkpoint as `lerobot-train` saved it."
        )
    feature = _Feature(ENVIRONMENT, mode, processors.before.epsilon, spec["shape"][0], 0)
    return feature.normalizer(statistics, from_openpi=False)


def read_normalization(
    config: dict[str, Any], processors: Processors, settings: PolicySettings
) -> Normalization:
    """Build the normalizers from the processor files, or from the file that `stats` names."""

    def feature(name: str, kind: str, pipeline: Pipeline, padded: int) -> _Feature:
        declared = {**config["input_features"], **config["output_features"]}
        width = declared[name]["shape"][0] if name in declared else padded
        mode = pipeline.mode(name, kind) if width else "IDENTITY"
        return _Feature(name, mode, pipeline.epsilon, width, padded)

    before, after = processors.before, processors.after
    state = feature(STATE, "STATE", before, config.get("max_state_dim", 0))
    action = feature(ACTION, "ACTION", after, config.get("max_action_dim", 0))
    normalizes = {state.mode, action.mode} != {"IDENTITY"}

    found: tuple[Statistics | None, Statistics | None]
    if settings.stats:
        if not normalizes:
            raise SettingsError("`stats` would have no effect: this checkpoint normalizes nothing.")
        given = StatisticsFile.read(user_path(settings.stats), settings.stats_key)
        found, from_openpi = (given.state, given.action), given.from_openpi
    else:
        from_openpi = False
        own_state = before.statistics().get(STATE) if state.declared_width else None
        found = (own_state, after.statistics().get(ACTION))
        if own_state and state.padded_width and state.mode != "IDENTITY":
            # A fine-tune declares its base's state, whatever the robot has.
            width = Normalizer.from_statistics(own_state, state.mode, state.epsilon).width
            state = replace(state, declared_width=width)
    if normalizes and not any(found):
        others = (
            f" It only has some for: {listing(names)}." if (names := after.statistics()) else ""
        )
        return Normalization(
            Normalizer.identity(state.padded_width or state.declared_width),
            Normalizer.identity(action.declared_width),
            origin="none",
            state_width_known=not state.padded_width,
            robot_units=False,
            warnings=(_NO_STATISTICS + others,),
        )
    unrecorded = {
        _OPENPI_DELTAS: settings.delta_mask,
        _OPENPI_CONVENTIONS: settings.openpi_conventions,
    }
    source = settings.stats or "the processor files"
    return Normalization(
        state.normalizer(found[0], from_openpi),
        action.normalizer(found[1], from_openpi),
        origin=f"{source} (state {state.mode}, actions {action.mode})",
        state_width_known=found[0] is not None or state.declared_width != state.padded_width,
        robot_units=not from_openpi or bool(settings.openpi_conventions),
        warnings=tuple(text for text, given in unrecorded.items() if from_openpi and not given),
    )
