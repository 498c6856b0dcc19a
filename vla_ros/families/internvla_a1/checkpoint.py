"""InternVLA-A1's checkpoint folder."""

import re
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
from vla_ros.checkpoints.files import positive_int, read_json, read_statistics_json
from vla_ros.checkpoints.folders import locate_folder, tokenizer_source
from vla_ros.checkpoints.formats.pretrained import index_tensors
from vla_ros.checkpoints.hub import file_names
from vla_ros.checkpoints.normalization import (
    DELTA_STATISTICS_HINT,
    Normalizer,
    RobotScaling,
    Statistics,
    choose_entry,
)
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError, UnsetParameterError, listing
from vla_ros.core.user_files import user_path
from vla_ros.families.internvla_a1.robots import FEATURES, ROBOTS, UNAMBIGUOUS_LAYOUTS, find_robot
from vla_ros.settings.policy import PolicySettings

COSMOS_PREFIXES = {"encoder": "model.cosmos._enc_model.", "decoder": "model.cosmos._dec_model."}

_EPSILON = 1e-6
_NEVER_RESIDENT = ("deepstack", "lm_head", "embed_tokens", "downsample_conv")
_FORESIGHT_ONLY = ("_dec_model", "upsample_conv", "cosmos_out")


@dataclass(frozen=True, eq=False)
class InternVlaCheckpoint(FlowCheckpoint):
    """An InternVLA-A1 checkpoint, whose tensors include Cosmos even if that is stored apart."""

    depth: int | None
    """The number of layers per expert, if the configuration gives it."""
    trained_in_bfloat16: bool
    optional_tensors = ("_dec_model",)  # the Cosmos decoder, which only `foresight` needs


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> InternVlaCheckpoint:
    """The `Family.reader` of InternVLA-A1."""
    tensors = _with_cosmos(index_tensors(folder), settings)
    training_file = folder / "train_config.json"
    dataset = (read_json(training_file).get("dataset") or {}) if training_file.exists() else {}
    inputs = (dataset.get("data_transforms") or {}).get("inputs") or []
    transforms = {transform.get("type"): transform for transform in inputs}
    if (mode := transforms.get("normalize", {}).get("mode", "mean_std")) != "mean_std":
        raise CheckpointError(f"{training_file} normalizes by {mode}; only mean_std is supported.")

    stats_file = user_path(settings.stats) if settings.stats else folder / "stats.json"
    robot, features = _read_statistics(stats_file, settings)
    layouts = (find_robot(robot).layout, *UNAMBIGUOUS_LAYOUTS)
    state = _normalizer(features, [layout.state for layout in layouts], stats_file)
    action = _normalizer(features, [layout.action for layout in layouts], stats_file)
    saved_mask = transforms.get("delta_action", {}).get("mask")
    mask = _trained_mask(dataset.get("action_mode"), saved_mask, robot, action.width, settings)

    flow = FlowConfig.read(config, settings)
    processor = transforms.get("qwena1_processor", {})
    named = processor.get("pretrained_model_name_or_path") or "Qwen/Qwen3-VL-2B-Instruct"
    unloaded = _NEVER_RESIDENT + (() if settings.foresight else _FORESIGHT_ONLY)
    values = tensors.without(unloaded).count_values()
    scaling = RobotScaling(state, action, settings.delta_mask or mask)
    info = flow_info(
        flow,
        values,
        **scaling_fields(scaling),
        family="internvla_a1",
        cameras=tuple(f"observation.images.image{slot}" for slot in range(3)),
        history=2,
        history_gap=15,
        image_rounding="nearest",
        robot_units=True,
        statistics=f"{stats_file} ({robot})" if robot else str(stats_file),
        tokenizer=tokenizer_source(settings.tokenizer, folder, named),
        untold=UNRECORDED_BY_JOINT_POLICIES,
        warnings=delta_mask_warnings(mask, settings),
    )
    depth = re.search(r"_(\d+)l$", str(config.get("qwen3_vl_variant")))
    return InternVlaCheckpoint(
        info,
        tensors,
        flow,
        scaling,
        max_tokens=positive_int(processor, "max_length", config.get("tokenizer_max_length", 48)),
        depth=int(depth[1]) if depth else None,
        trained_in_bfloat16=config.get("dtype", "bfloat16") == "bfloat16",
    )


def _with_cosmos(tensors: TensorFiles, settings: PolicySettings) -> TensorFiles:
    """Add the Cosmos tensors from `cosmos`, unless the checkpoint has its own, as in training."""
    for part in ("encoder", "decoder") if settings.foresight else ("encoder",):
        prefix = COSMOS_PREFIXES[part]
        if any(name.startswith(prefix) for name in tensors):
            continue
        if not settings.cosmos:
            raise CheckpointError(
                f"{tensors.origin} holds no Cosmos {part}. Set `cosmos` to a folder or hub id "
                f"with {part}.safetensors, such as tenstep/Cosmos-Tokenizer-CI8x8-SafeTensors."
            )
        separate = TensorFiles.in_file(_locate_cosmos(settings.cosmos, part))
        tensors.update({prefix + name: tensor for name, tensor in separate.items()})
    return tensors


def _locate_cosmos(source: str, part: str) -> Path:
    """Return the safetensors file of Cosmos's `encoder` or `decoder`."""
    name = f"{part}.safetensors"
    folder = locate_folder(source, "cosmos", [name])
    if not (folder / name).exists() and f"{part}.jit" in file_names(folder):
        raise CheckpointError(
            f"{folder} holds TorchScript, which can run code and is not loaded. Set `cosmos` to "
            "a folder with encoder.safetensors, such as tenstep/Cosmos-Tokenizer-CI8x8-SafeTensors."
        )
    return folder / name


def _read_statistics(path: Path, settings: PolicySettings) -> tuple[str, dict[str, Any]]:
    """Return the robot type and its statistics by feature."""
    if not path.exists():
        raise CheckpointError(
            f"The statistics file {path} is missing, and without it state and actions have no "
            f"units. Pass the stats.json that training wrote as `stats`. {DELTA_STATISTICS_HINT}"
        )
    content = read_statistics_json(path)
    if content.keys() & FEATURES:
        return settings.stats_key, content  # a data set's own file, without the robot level
    robot = choose_entry(content, settings.stats_key, path)
    return robot, content[robot]


def _normalizer(features: dict[str, Any], layouts: list[tuple[str, ...]], path: Path) -> Normalizer:
    """Concatenate the statistics of the first layout whose features are all present."""
    for layout in layouts:
        if all(name in features for name in layout):
            parts = [
                Normalizer.from_statistics(
                    Statistics(features[name], f"{name} in {path}"), "MEAN_STD", _EPSILON
                )
                for name in layout
            ]
            return Normalizer.joined(parts)
    raise CheckpointError(
        f"{path} has no statistics for {listing(layouts[0])}, only for: {listing(features)}. The "
        f"robot type decides their order, and the known types are: {listing(ROBOTS)}. For a data "
        "set's own file, name the type in `stats_key`. For another robot, join its features in "
        "the training order as observation.state and action, and pass the file as `stats`. "
        + DELTA_STATISTICS_HINT
    )


def _trained_mask(
    action_mode: str | None,
    saved_mask: list[bool] | None,
    robot: str,
    width: int,
    settings: PolicySettings,
) -> tuple[bool, ...]:
    """Return which action columns were deltas in training. If it did not say, the user must."""
    if action_mode == "abs":
        return (False,) * width
    if action_mode == "delta":
        recorded = tuple(map(bool, saved_mask or find_robot(robot).delta_mask))
        if len(recorded) == width:
            return recorded
        reason = (
            f"The checkpoint predicts deltas, but not which of robot '{robot}'s {width} columns"
        )
    else:
        reason = "No `dataset.action_mode` in train_config.json says whether actions are deltas"
    if not settings.delta_mask:
        raise UnsetParameterError(
            f"{reason}. Set `delta_mask` to {width} values: true where the state is added to the "
            "action, false where it is absolute, as a gripper is.",
            {"delta_mask": [False] * width},
        )
    return settings.delta_mask
