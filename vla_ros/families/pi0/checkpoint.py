"""Read a pi0 or pi0.5 checkpoint, as openpi saves it, or LeRobot from version 0.4 on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.adapters import read_tensors
from vla_ros.checkpoints.checkpoint import FlowCheckpoint, FlowConfig
from vla_ros.checkpoints.formats.lerobot.interface import read_flow_checkpoint
from vla_ros.checkpoints.formats.lerobot.tensor_names import canonical_name, looks_like_v04
from vla_ros.core.errors import CheckpointError, SettingsError
from vla_ros.families.pi0 import NEVER_RESIDENT, OPENPI_FOLDER_SETTINGS, TOKENIZER
from vla_ros.families.pi0.openpi_checkpoint import read_openpi
from vla_ros.settings.policy import PolicySettings

_OLD_CONFIG_KEYS = {"proj_width", "resize_imgs_with_padding", "adapt_to_pi_aloha"}
_MAYBE_V04 = (
    "This checkpoint looks as if LeRobot 0.4 saved it, so it gets that version's image borders and "
    "pi0.5 prompts. Set `lerobot_inputs` to v0.4 to confirm this, or else to current."
)


@dataclass(frozen=True, eq=False)
class Pi0Checkpoint(FlowCheckpoint):
    """A pi0 or pi0.5 checkpoint."""

    inputs: str
    """Whose images and prompts it was trained on: current or v0.4 (LeRobot's), or openpi."""
    state_in_prompt: bool = True
    """Whether a pi0.5 reads the state. Otherwise it has pi0's prompt, and no state at all."""
    default_task: str = ""
    """The task that stands in for an empty one."""


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> Pi0Checkpoint:
    """The `Family.reader` of pi0 and pi0.5."""
    if "openpi" in config:
        checkpoint, training = read_openpi(folder, config, settings)
        return _with_openpi_inputs(
            checkpoint, training.conventions, settings, training.default_task
        )
    _refuse_variants(folder, config)
    for name in OPENPI_FOLDER_SETTINGS:
        if getattr(settings, name):
            raise SettingsError(
                f"`{name}` is for openpi's own folders, and {folder} is LeRobot's. Remove it. If "
                "openpi trained these weights, set `openpi_conventions`."
            )
    tensors = read_tensors(folder, settings, canonical_name)
    checkpoint = read_flow_checkpoint(
        folder,
        config,
        settings,
        FlowConfig.read(config, settings),
        tensors,
        resident_values=tensors.without(NEVER_RESIDENT).count_values(),
        default_tokenizer=TOKENIZER,
    )
    if settings.openpi_conventions:
        return _with_openpi_inputs(checkpoint, settings.openpi_conventions, settings)
    info, inputs = checkpoint.info, settings.lerobot_inputs
    info = replace(info, untold=(*info.untold, "the LeRobot version (`lerobot_inputs`)"))
    if inputs == "auto" and looks_like_v04(folder, config, tensors):
        info, inputs = replace(info, warnings=(*info.warnings, _MAYBE_V04)), "v0.4"
    fields = {**vars(checkpoint), "info": info}
    return Pi0Checkpoint(**fields, inputs="current" if inputs == "auto" else inputs)


def _with_openpi_inputs(
    checkpoint: FlowCheckpoint, conventions: str, settings: PolicySettings, default_task: str = ""
) -> Pi0Checkpoint:
    if settings.lerobot_inputs != "auto":
        raise SettingsError("`lerobot_inputs` has no effect on openpi's models. Remove it.")
    has_state = "no_state" not in conventions
    if checkpoint.info.family == "pi0" and not has_state:
        raise SettingsError(
            "pi0 always takes the state. Set `openpi_conventions` to plain or aloha."
        )
    fields = {**vars(checkpoint), "info": replace(checkpoint.info, image_fit="own")}
    return Pi0Checkpoint(
        **fields, inputs="openpi", state_in_prompt=has_state, default_task=default_task
    )


def _refuse_variants(folder: Path, config: dict[str, Any]) -> None:
    if config.keys() & _OLD_CONFIG_KEYS:
        raise CheckpointError(
            f"{folder} was saved by LeRobot 0.3 or earlier, whose pi0 prepares its inputs "
            "differently and is not supported. Fine-tune with LeRobot 0.4 or later."
        )
    for feature in ("use_visual_memory", "use_proprioceptive_memory"):
        if config.get(feature):
            raise CheckpointError(f"{folder} was trained with {feature}, which is not supported.")
