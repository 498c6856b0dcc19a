"""Read a pi0 or pi0.5 from one of openpi's own folders."""

import os
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.checkpoint import (
    UNRECORDED_BY_JOINT_POLICIES,
    FlowCheckpoint,
    FlowConfig,
    flow_info,
    scaling_fields,
)
from vla_ros.checkpoints.folders import has_tokenizer, tokenizer_source
from vla_ros.checkpoints.formats.lerobot.processors import StatisticsFile
from vla_ros.checkpoints.formats.openpi.configs import OpenpiConfig, training_config
from vla_ros.checkpoints.formats.openpi.folder import index_weights
from vla_ros.checkpoints.formats.openpi.statistics import MODES, locate_statistics, read_scaling
from vla_ros.core.errors import SettingsError
from vla_ros.core.policy_info import UNRECORDED_VELOCITY_UNITS
from vla_ros.core.user_files import user_path
from vla_ros.families.pi0 import NEVER_RESIDENT, TOKENIZER
from vla_ros.settings.policy import OPENPI_CAMERAS, PolicySettings


def read_openpi(
    folder: Path, found: dict[str, Any], settings: PolicySettings
) -> tuple[FlowCheckpoint, OpenpiConfig]:
    """Read the folder. `found` is the configuration that openpi's `Format` gave for it."""
    if settings.base_checkpoint:
        raise SettingsError("openpi's folders hold the whole model. Remove `base_checkpoint`.")
    config = training_config(folder, found["model_type"], found["horizon"], settings)
    path = locate_statistics(folder, config, settings)
    statistics = StatisticsFile.read(path, settings.stats_key)
    tensors = index_weights(folder, found, settings)  # late, since a conversion takes minutes
    width = tensors.require("action_in_proj.weight").shape[-1]
    scaling, warnings = read_scaling(statistics, config, width)
    sizes = {"chunk_size": config.horizon, "n_action_steps": config.rows_to_play}
    flow = FlowConfig.read({**sizes, "max_state_dim": width, "max_action_dim": width}, settings)
    untold = list(UNRECORDED_BY_JOINT_POLICIES)
    if config.asset == "droid" and not any(config.delta_mask):
        untold.append(UNRECORDED_VELOCITY_UNITS)
    if not config.cameras:
        untold.append("which camera slots were trained (`openpi_cameras`)")
    if not (settings.openpi_config or settings.openpi_max_token_len):
        untold.append(f"a token limit other than {config.max_tokens} (`openpi_max_token_len`)")
    trained = tuple(slot for slot in OPENPI_CAMERAS if slot in config.cameras)
    info = flow_info(
        flow,
        tensors.without(NEVER_RESIDENT).count_values(),
        **scaling_fields(scaling, cameras=trained),
        family=config.family,
        cameras=trained if config.needs_all_cameras else OPENPI_CAMERAS,
        needs_all_cameras=config.needs_all_cameras,
        robot_units=True,
        statistics=f"{path} ({MODES[config.family]})",
        tokenizer=tokenizer_source(settings.tokenizer, folder, _default_tokenizer()),
        action_space=config.action_space,
        untold=tuple(untold),
        warnings=found["warnings"] + warnings,
    )
    return FlowCheckpoint(info, tensors, flow, scaling, config.max_tokens), config


def _default_tokenizer() -> str:
    """Prefer the copy that openpi has downloaded, since the hub's is gated."""
    folder = user_path(os.environ.get("OPENPI_DATA_HOME", "~/.cache/openpi")) / "big_vision"
    return str(folder) if has_tokenizer(folder) else TOKENIZER
