"""The processor's files that NVIDIA's Isaac-GR00T saves, which cover several embodiments."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vla_ros.checkpoints.files import read_json
from vla_ros.checkpoints.normalization import choose_entry
from vla_ros.core.errors import CheckpointError
from vla_ros.core.user_files import user_path
from vla_ros.families.groot import modalities
from vla_ros.families.groot.network import QWEN
from vla_ros.families.groot.options import AUGMENTATIONS, FRAME_OPTIONS, refuse_options
from vla_ros.families.groot.processing import FrameRecipe, Processing
from vla_ros.families.groot.scaling import Group, GroupScaling, read_groups
from vla_ros.settings.policy import PolicySettings

_CONFIG = "processor_config.json"
_OPTIONS = {
    *("modality_configs", "formalize_language", "model_name", "exclude_state"),
    *("use_percentiles", "clip_outliers", "apply_sincos_state_encoding", "use_relative_action"),
    *("max_state_dim", "max_action_dim", "max_action_horizon"),  # the network's sizes decide
    *FRAME_OPTIONS,
    *AUGMENTATIONS,
}
_MODALITIES = ("video", "state", "action", "language", "mask")  # masks guide augmentation
_MODALITY_OPTIONS = {
    *("delta_indices", "modality_keys", "action_configs"),
    *("sin_cos_embedding_keys", "mean_std_embedding_keys", "exclude_state"),
}
_DEFAULTS = {
    "clip_outliers": True,
    "formalize_language": True,
    "shortest_image_edge": 256,
    "crop_fraction": 0.95,
}
_NEW_EMBODIMENT = {"new_embodiment": 10}  # the release's file of slots lacks it


def read_processing(folder: Path, settings: PolicySettings) -> Processing:
    """Read the embodiment that `stats_key` names."""
    if not (folder / _CONFIG).exists() and (folder / "processor" / _CONFIG).exists():
        folder = folder / "processor"  # as at the end of a training run
    path = folder / _CONFIG
    options = _DEFAULTS | read_json(path)["processor_kwargs"]
    refuse_options(path, options, _OPTIONS, model_type="qwen")
    stats_file = user_path(settings.stats) if settings.stats else folder / "statistics.json"
    statistics = read_json(stats_file)
    usable = {
        name: each for name, each in options["modality_configs"].items() if name in statistics
    }
    name = choose_entry(usable, settings.stats_key, stats_file)
    embodiment = usable[name]
    refuse_options(f"{name} in {path}", embodiment, _MODALITIES)
    for kind, modality in embodiment.items():
        refuse_options(f"The {kind} of {name} in {path}", modality or {}, _MODALITY_OPTIONS)
    slots = _NEW_EMBODIMENT | read_json(folder / "embodiment_id.json")
    if name not in slots:
        raise CheckpointError(
            f"{folder / 'embodiment_id.json'} gives {name} no slot among the embodiments' layers. "
            "Restore the file that training wrote."
        )
    timing = modalities.Timing.read(embodiment)
    state, action = read_groups(
        embodiment, statistics[name], f"{stats_file} ({name})", options, timing.horizon
    )
    scaling = GroupScaling(
        [_state_group(group, embodiment["state"], options) for group in state],
        action,
        hides_state=bool(options.get("exclude_state") or embodiment["state"].get("exclude_state")),
    )
    configs = modalities.action_configs(embodiment)
    return Processing(
        embodiment=name,
        slot=slots[name],
        cameras=modalities.group_names(embodiment, "video"),
        timing=timing,
        frames=FrameRecipe.read(options, by_nvidia=True),
        scaling=scaling,
        action_names=modalities.column_names({g.name: g.width for g in action}, configs),
        plain_task=bool(options["formalize_language"]),
        backbone=options.get("model_name") or QWEN,
        statistics=str(stats_file),
    )


def _state_group(group: Group, modality: Mapping[str, Any], options: Mapping[str, Any]) -> Group:
    angles = options.get("apply_sincos_state_encoding") and modality.get("sin_cos_embedding_keys")
    if group.name in (angles or ()):
        return replace(group, as_angles=True)
    if not group.clipped:  # it is scaled by its mean and deviation
        return group
    # NVIDIA takes a range of rounding errors for empty.
    is_empty = np.isclose(group.center + group.spread, group.center - group.spread)
    spread = np.where(is_empty, 0, group.spread)
    return replace(group, spread=spread, clipped=bool(options["clip_outliers"]))
