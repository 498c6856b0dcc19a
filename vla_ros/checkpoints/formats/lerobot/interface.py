"""LeRobot's checkpoint folder: what its processor files say about the robot."""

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
from vla_ros.checkpoints.formats.lerobot.processors import NORMALIZER, Pipeline, Processors
from vla_ros.checkpoints.formats.openpi import AlohaScaling
from vla_ros.checkpoints.normalization import Normalizer, RobotScaling
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError, UnsetParameterError
from vla_ros.core.policy_info import short_camera_name
from vla_ros.settings.policy import PolicySettings

_NATIVE_STEPS = {
    "absolute_actions_processor",
    "delta_actions_processor",
    "device_processor",
    "normalizer_processor",
    "pi05_prepare_state_tokenizer_processor_step",
    "pi0_new_line_processor",
    "relative_actions_processor",
    "rename_observations_processor",
    "smolvla_new_line_processor",
    "to_batch_processor",
    "tokenizer_processor",
    "unnormalizer_processor",
}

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
    relative = preprocessor.config("relative_actions_processor", "delta_actions_processor")
    recorded = _relative_columns(relative, width)
    mask = settings.delta_mask or recorded
    as_trained = mask == recorded and not settings.stats
    names = config.get("action_feature_names") or relative.get("action_names") or ()
    named = preprocessor.config("tokenizer_processor").get("tokenizer_name") or default_tokenizer
    cameras = _cameras(config, preprocessor)
    environment = read_environment_normalizer(config, processors)
    if not cameras and not environment.width:
        raise CheckpointError("config.json lists no VISUAL entry in `input_features`.")
    kind = AlohaScaling if settings.openpi_conventions == "aloha" else RobotScaling
    scaling = kind(normalization.state, normalization.action, mask, as_trained)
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
            "warnings": normalization.warnings + delta_mask_warnings(recorded, settings),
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
    for pipeline in (processors.before, processors.after):
        _refuse_foreign_steps(pipeline)
    padded = {"max_state_dim": flow.state_width, "max_action_dim": flow.action_width}
    robot = read_interface({**config, **padded}, processors, settings, default_tokenizer)
    if not robot.cameras:
        raise CheckpointError("config.json lists no VISUAL entry in `input_features`.")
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


def image_normalization(preprocessor: Pipeline) -> str:
    """Return the mode by which images are normalized, such as MEAN_STD or IDENTITY."""
    return preprocessor.config(NORMALIZER).get("norm_map", {}).get("VISUAL", "IDENTITY")


def needs_library(cause: str) -> UnsetParameterError:
    """Return the error for a checkpoint with an option that only the library implements."""
    return UnsetParameterError(
        f"{cause}, which the native engine does not support. Set `engine: lerobot` to run it "
        "through LeRobot.",
        {"engine": "lerobot"},
    )


def _refuse_foreign_steps(pipeline: Pipeline) -> None:
    """Refuse processing that the native models lack, since actions would be wrong without it."""
    for name in pipeline.names:
        if name not in _NATIVE_STEPS and pipeline.config(name).get("enabled", True):
            raise needs_library(f"{pipeline.path} has the step {name}")
    if (mode := image_normalization(pipeline)) != "IDENTITY":
        raise needs_library(f"{pipeline.path} normalizes images by {mode}")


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
