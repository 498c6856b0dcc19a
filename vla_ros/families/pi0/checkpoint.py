"""Read a pi0 or pi0.5 checkpoint, as LeRobot saves it from version 0.4 on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.adapters import read_tensors
from vla_ros.checkpoints.checkpoint import FlowCheckpoint, FlowConfig
from vla_ros.checkpoints.formats.lerobot.interface import read_flow_checkpoint
from vla_ros.checkpoints.formats.lerobot.tensor_names import canonical_name, looks_like_v04
from vla_ros.core.errors import CheckpointError, SettingsError
from vla_ros.settings.policy import PolicySettings

_OLD_CONFIG_KEYS = {"proj_width", "resize_imgs_with_padding", "adapt_to_pi_aloha"}
_NEVER_RESIDENT = ("lm_head", "embed_tokens", ".dense.")
_MAYBE_V04 = (
    "This checkpoint looks as if LeRobot 0.4 saved it, so it gets that version's image borders and "
    "pi0.5 prompts. Set `lerobot_inputs` to v0.4 to confirm this, or else to current."
)


@dataclass(frozen=True, eq=False)
class Pi0Checkpoint(FlowCheckpoint):
    """A pi0 or pi0.5 checkpoint."""

    inputs: str
    """Whose images and prompts it was trained on: current or v0.4 (LeRobot's), or openpi."""


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> Pi0Checkpoint:
    """The `Family.reader` of pi0 and pi0.5."""
    _refuse_variants(folder, config)
    tensors = read_tensors(folder, settings, canonical_name)
    checkpoint = read_flow_checkpoint(
        folder,
        config,
        settings,
        FlowConfig.read(config, settings),
        tensors,
        resident_values=tensors.without(_NEVER_RESIDENT).count_values(),
        default_tokenizer="google/paligemma-3b-pt-224",
    )
    info, inputs = checkpoint.info, settings.lerobot_inputs
    info = replace(info, untold=(*info.untold, "the LeRobot version (`lerobot_inputs`)"))
    if settings.openpi_conventions:
        _check_openpi_settings(config, settings)
        info, inputs = replace(info, image_fit="own"), "openpi"
    elif inputs == "auto" and looks_like_v04(folder, config, tensors):
        info, inputs = replace(info, warnings=(*info.warnings, _MAYBE_V04)), "v0.4"
    fields = {**vars(checkpoint), "info": info}
    return Pi0Checkpoint(**fields, inputs="current" if inputs == "auto" else inputs)


def _check_openpi_settings(config: dict[str, Any], settings: PolicySettings) -> None:
    if settings.lerobot_inputs != "auto":
        raise SettingsError("`lerobot_inputs` has no effect with `openpi_conventions`. Remove it.")
    if settings.openpi_conventions == "no_state" and config["type"] == "pi0":
        raise SettingsError("pi0 always takes the state. Set `openpi_conventions` to plain.")


def _refuse_variants(folder: Path, config: dict[str, Any]) -> None:
    if config.keys() & _OLD_CONFIG_KEYS:
        raise CheckpointError(
            f"{folder} was saved by LeRobot 0.3 or earlier, whose pi0 prepares its inputs "
            "differently and is not supported. Fine-tune with LeRobot 0.4 or later."
        )
    for feature in ("use_visual_memory", "use_proprioceptive_memory"):
        if config.get(feature):
            raise CheckpointError(f"{folder} was trained with {feature}, which is not supported.")
