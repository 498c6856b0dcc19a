"""LeRobot's checkpoint folder: what its processor files say about the robot."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.checkpoint import (
    UNRECORDED_BY_JOINT_POLICIES,
    FlowCheckpoint,
    FlowConfig,
    delta_mask_warnings,
    flow_info,
    scaling_fields,
)
from vla_ros.checkpoints.files import positive_int, read_json
from vla_ros.checkpoints.folders import tokenizer_source
from vla_ros.checkpoints.formats.lerobot.normalization import (
    read_environment_normalizer,
    read_normalization,
)
from vla_ros.checkpoints.formats.lerobot.processors import RELATIVE, Pipeline, Processors
from vla_ros.checkpoints.formats.lerobot.steps import (
    PROMPT_STEPS,
    needs_library,
    refuse_foreign_steps,
)
from vla_ros.checkpoints.formats.openpi.aloha import scaling_class
from vla_ros.checkpoints.normalization import Normalizer, RobotScaling
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError
from vla_ros.core.policy_info import short_camera_name
from vla_ros.settings.policy import PolicySettings

UNRECORDED_PERIOD = (
    "the time between the observations of its history, taken to be 1 / `control_rate`"
)
_LARGEST_INHERITED_SIDE = 256  # pixels, of a base model's camera slots


@dataclass(frozen=True)
class RobotInterface:
    """A policy's cameras, state and actions as the robot sees them, for either engine."""

    scaling: RobotScaling
    cameras: dict[str, str]
    """Maps the data set's image keys to the model's, in the model's order."""
    info_fields: dict[str, Any]
    """The fields of `PolicyInfo` that follow from the processor files."""
    environment: Normalizer
    """It normalizes `Request.environment_state`, and has the width 0 if there is none."""


def read_interface(
    config: dict[str, Any], processors: Processors, settings: PolicySettings, default_tokenizer: str
) -> RobotInterface:
    """Read the cameras, statistics, delta columns and tokenizer from the processor files."""
    preprocessor = processors.before
    normalization = read_normalization(config, processors, settings)
    width = normalization.action.width
    relative = preprocessor.config(*RELATIVE)
    recorded = _relative_columns(relative, width)
    mask = settings.delta_mask or recorded
    as_trained = mask == recorded and not settings.stats
    names = config.get("action_feature_names") or relative.get("action_names") or ()
    named = preprocessor.config("tokenizer_processor").get("tokenizer_name") or default_tokenizer
    cameras = _cameras(config, preprocessor)
    environment = read_environment_normalizer(config, processors)
    if not cameras and not environment.width:
        raise CheckpointError("config.json lists no VISUAL entry in `input_features`.")
    kind = scaling_class(settings.openpi_conventions)
    scaling = kind(normalization.state, normalization.action, mask, as_trained)
    warnings = normalization.warnings + delta_mask_warnings(recorded, settings)
    if mismatch := processors.delta_mismatch():
        warnings += (f"{mismatch} The first counts, since it decided what the model learned.",)
    return RobotInterface(
        scaling,
        cameras,
        {
            **scaling_fields(scaling, **_trained_cameras(cameras, config, preprocessor)),
            "family": config["type"],
            "cameras": tuple(cameras),
            "environment_width": environment.width,
            "state_width_known": normalization.state_width_known,
            "robot_units": normalization.robot_units,
            "statistics": normalization.origin,
            "tokenizer": named
            and tokenizer_source(settings.tokenizer, preprocessor.path.parent, named),
            "action_names": tuple(names) if len(names) == width else (),
            "untold": UNRECORDED_BY_JOINT_POLICIES[1:] if names else UNRECORDED_BY_JOINT_POLICIES,
            "warnings": warnings,
        },
        environment,
    )


def read_flow_checkpoint(
    folder: Path,
    config: dict[str, Any],
    settings: PolicySettings,
    flow: FlowConfig,
    tensors: TensorFiles,
    *,
    resident_values: int,
    default_tokenizer: str,
) -> FlowCheckpoint:
    """Read a checkpoint for a native model that keeps `resident_values` weights in memory."""
    processors = Processors.read(folder)
    refuse_foreign_steps(processors, PROMPT_STEPS)
    padded = {"max_state_dim": flow.state_width, "max_action_dim": flow.action_width}
    robot = read_interface({**config, **padded}, processors, settings, default_tokenizer)
    if not robot.cameras:
        raise CheckpointError("config.json lists no VISUAL entry in `input_features`.")
    for key in robot.cameras.values():
        if (mode := processors.before.mode(key, "VISUAL")) != "IDENTITY":
            raise needs_library(f"{processors.before.path} normalizes images by {mode}")
    # These models have no input for the environment's state, even if their data set had one.
    info = flow_info(flow, resident_values, **robot.info_fields | {"environment_width": 0})
    tokenizer = processors.before.config("tokenizer_processor")
    max_tokens = positive_int(tokenizer, "max_length", config.get("tokenizer_max_length", 48))
    return FlowCheckpoint(info, tensors, flow, robot.scaling, max_tokens)


def _trained_cameras(
    cameras: dict[str, str], config: dict[str, Any], preprocessor: Pipeline
) -> dict[str, Any]:
    """Return which cameras the data set had and their frames' sizes, as `TrainingRecord` fields.

    A fine-tune inherits its base model's slots and their shapes. Only the statistics and the rename
    map come from its own data set. An inherited shape is a small square, or a renamed camera's.
    """
    known = set(preprocessor.renames)
    with suppress(CheckpointError):  # `stats` may stand in for a missing file
        known |= preprocessor.statistics().keys()
    sizes = {}
    for key in cameras.keys() - preprocessor.renames.keys():
        shape = config["input_features"][key].get("shape") or ()
        sides = tuple(side for side in shape if side > 4)  # channels come first or last
        if len(sides) == 2 and (sides[0] != sides[1] or sides[0] > _LARGEST_INHERITED_SIDE):
            sizes[key] = sides
    return {"cameras": tuple(key for key in cameras if key in known), "frame_sizes": sizes}


def training_dataset(folder: Path) -> dict[str, str]:
    """Return where train_config.json says the data set is. A policy runs without that file."""
    try:
        dataset = read_json(folder / "train_config.json")["dataset"]
        found = {"dataset_id": dataset.get("repo_id"), "dataset_root": dataset.get("root")}
    except (CheckpointError, OSError, KeyError, AttributeError):
        return {}
    return {name: value for name, value in found.items() if isinstance(value, str)}


def ensemble_coefficient(config: dict[str, Any]) -> float | None:
    """Return the coefficient of ACT's temporal ensembling, or None if that is off."""
    if (value := config.get("temporal_ensemble_coeff")) is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise CheckpointError(f"`temporal_ensemble_coeff` must be a number, not {value!r}.")
    return float(value)


def _cameras(config: dict[str, Any], preprocessor: Pipeline) -> dict[str, str]:
    """Map the image keys from before the rename map to the model's, in the model's order."""
    robot_names = {model: robot for robot, model in preprocessor.renames.items()}
    return {
        robot_names.get(key, key): key
        for key, spec in config["input_features"].items()
        if spec["type"] == "VISUAL"
        and not short_camera_name(robot_names.get(key, key)).startswith("empty_camera_")
    }


def _relative_columns(step: dict[str, Any], width: int) -> tuple[bool, ...]:
    """Return which action columns the relative-actions step turns into deltas."""
    if not step.get("enabled"):
        return (False,) * width
    words = [word.lower() for word in step.get("exclude_joints") or () if word]
    names = [name.lower() for name in step.get("action_names") or ()][:width]
    named = tuple(not any(word in name for word in words) for name in names)
    return named + (True,) * (width - len(named))
