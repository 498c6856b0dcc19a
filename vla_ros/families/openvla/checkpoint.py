"""OpenVLA's checkpoint folder."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.checkpoints.files import positive_int, read_json, read_statistics_json
from vla_ros.checkpoints.folders import tokenizer_source
from vla_ros.checkpoints.formats.pretrained import index_tensors
from vla_ros.checkpoints.hub import file_names
from vla_ros.checkpoints.normalization import Normalizer, Statistics, choose_entry
from vla_ros.core.errors import CheckpointError
from vla_ros.core.observation import Array
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.user_files import user_path
from vla_ros.settings.policy import PolicySettings

CROP_SHARE = math.sqrt(0.9)
"""Image augmentation keeps this share of a frame's height and width."""

_SUPPORTED = {
    "vision_backbone_id": "dinosiglip-vit-so-224px",
    "llm_backbone_id": "llama2-7b-pure",
    "image_resize_strategy": "resize-naive",
}
_OFT_FILES = ("action_head", "proprio_projector", "noisy_action_projector")
_NEVER_RESIDENT = ("lm_head", "embed_tokens", "attn_pool")
# Not x, y and z: a ROS parameter file reads a bare y as true.
_COLUMNS = ("dx", "dy", "dz", "droll", "dpitch", "dyaw", "gripper")
_STATISTICS = "dataset_statistics.json"
# finetune.py names its folder after the batch size and learning rate, and then adds --image_aug.
_RUN_NAME = re.compile(r"\+b[0-9]+\+lr-")
_AUGMENTATION = "whether it was trained with image augmentation (`center_crop`; frames are {})"
_UNRECORDED = (
    "the control rate (`control_rate`)",
    "the units and frame of the deltas (`units`, `joint.NAME.scale`, `action_frame`)",
    "which way the gripper opens (`joint.NAME.scale`)",
)


@dataclass(frozen=True, eq=False)
class OpenVlaCheckpoint(Checkpoint):
    """An OpenVLA checkpoint. `action_tokens` are the token ids that stand for action bins."""

    action: Normalizer
    pixel_means: Array
    """The means and `pixel_stds` that normalize an image are [tower, channel]."""
    pixel_stds: Array
    action_tokens: range
    depth: int
    heads: int
    rms_epsilon: float
    rotary_base: float

    @property
    def normalizers(self) -> list[Normalizer]:
        return [self.action]


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> OpenVlaCheckpoint:
    """Read an OpenVLA checkpoint. This is its `Family.reader`."""
    _refuse_variants(folder, config)
    tensors = index_tensors(folder)
    origin, action = _read_action_range(folder, config, settings)
    # These are rounded to bfloat16 and win over `means` and `stds`, as they did in training.
    towers = read_json(folder / "preprocessor_config.json")["tvf_normalize_params"]
    text = config.get("text_config") or {}
    end = positive_int(text, "vocab_size", 32064) - config.get("pad_to_multiple_of", 64)
    values = tensors.without(_NEVER_RESIDENT).count_values()
    stored_in_bfloat16 = all(tensor.dtype == "BF16" for tensor in tensors.values())
    crops, warnings = _choose_crop(folder, settings)
    info = PolicyInfo(
        family="openvla",
        cameras=("image",),
        state_width=0,
        action_width=action.width,
        horizon=1,
        rows_to_play=1,
        delta_mask=(False,) * action.width,
        robot_units=True,
        statistics=origin,
        tokenizer=tokenizer_source(settings.tokenizer, folder, "openvla/openvla-7b"),
        float32_bytes=(2 if stored_in_bfloat16 else 4) * values,
        bfloat16_bytes=2 * values,
        action_names=_COLUMNS if action.width == 7 else (),
        action_space="end_effector_delta",
        untold=(*_UNRECORDED, _AUGMENTATION.format("cropped" if crops else "not cropped")),
        image_fit="stretch_and_crop" if crops else "stretch",
        image_crop=(CROP_SHARE, CROP_SHARE) if crops else PolicyInfo.image_crop,
        warnings=warnings,
    )
    return OpenVlaCheckpoint(
        info,
        tensors.renamed(lambda name: name.replace(".gamma", ".scale_factor")),
        action,
        pixel_means=np.array([tower["mean"] for tower in towers], np.float32).reshape(2, 3),
        pixel_stds=np.array([tower["std"] for tower in towers], np.float32).reshape(2, 3),
        action_tokens=range(end - positive_int(config, "n_action_bins", 256), end),
        # Absent values are transformers' Llama defaults, not Llama 2's own.
        depth=positive_int(text, "num_hidden_layers", 32),
        heads=positive_int(text, "num_attention_heads", 32),
        rms_epsilon=float(text.get("rms_norm_eps", 1e-6)),
        rotary_base=float(text.get("rope_theta", 10000.0)),
    )


def _choose_crop(folder: Path, settings: PolicySettings) -> tuple[bool, tuple[str, ...]]:
    """Return whether frames are cropped, and a warning if the setting looks wrong."""
    path = str(folder.resolve())
    is_augmented = "image_aug" in path
    if settings.center_crop is False and is_augmented:
        return False, (f"By its name, {folder} needs the crop. Remove `center_crop: false`.",)
    if settings.center_crop is not None:
        return settings.center_crop, ()
    if is_augmented or _RUN_NAME.search(path):
        return is_augmented, ()
    return (folder / _STATISTICS).exists(), ()  # a fine-tune, which augments by default


def _refuse_variants(folder: Path, config: dict[str, Any]) -> None:
    # OFT keeps OpenVLA's class name; only its extra files and its model code tell it apart.
    code = folder / "modeling_prismatic.py"
    oft_code = code.exists() and b"NUM_ACTIONS_CHUNK" in code.read_bytes()
    if oft_code or any(name.startswith(_OFT_FILES) for name in file_names(folder)):
        raise CheckpointError(
            f"{folder} is an OpenVLA-OFT checkpoint, which decodes actions differently and is "
            "not supported. Use a fine-tune made with OpenVLA's own script."
        )
    for key, supported in _SUPPORTED.items():
        if config.get(key, supported) != supported:
            raise CheckpointError(
                f"{folder} has {key} {config[key]}. Only openvla-7b's, {supported}, is supported."
            )


def _read_action_range(
    folder: Path, config: dict[str, Any], settings: PolicySettings
) -> tuple[str, Normalizer]:
    """Return the statistics' origin, and the map between their q01..q99 and -1..1."""
    # Fine-tuning writes its data set to this file and leaves the base model's in config.json.
    path = user_path(settings.stats) if settings.stats else folder / _STATISTICS
    if settings.stats or path.exists():
        entries = read_statistics_json(path)
    else:
        path, entries = folder / "config.json", config.get("norm_stats") or {}
    key = choose_entry(entries, settings.stats_key, path)
    origin = f"{path} ({key})"
    values = entries[key].get("action") or {}
    low, high = Statistics(values, f"action in {origin}").vectors("q01", "q99")
    mask = np.array(values.get("mask", [True] * len(low)), bool)
    if mask.shape != low.shape:
        raise CheckpointError(f"`mask` of {origin} has {mask.size} entries for {len(low)} columns.")
    return origin, Normalizer(np.where(mask, low, -1), np.where(mask, (high - low) / 2, 1), -1.0)
