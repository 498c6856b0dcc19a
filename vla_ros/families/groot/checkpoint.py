"""Read a GR00T N1.7 checkpoint, in either layout."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.adapters import read_tensors
from vla_ros.checkpoints.checkpoint import UNRECORDED_BY_JOINT_POLICIES, Checkpoint
from vla_ros.checkpoints.folders import tokenizer_source
from vla_ros.checkpoints.normalization import Normalizer
from vla_ros.core.errors import CheckpointError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.families.groot import lerobot_layout, modalities, nvidia_layout
from vla_ros.families.groot.network import Network, checked_backbone
from vla_ros.families.groot.processing import Processing
from vla_ros.families.groot.scaling import total_width
from vla_ros.settings.policy import PolicySettings

# Loading keeps one embodiment's layers, and only the results of the adaptive norms' layers.
_NEVER_RESIDENT = ("lm_head", "embed_tokens", "_encoder.", "action_decoder", "norm1.linear")
_USUAL_FRAME = (480, 640)
_UNRECORDED_LETTERBOX = "whether an early Isaac-GR00T padded every frame to a square (`letterbox`)"


@dataclass(frozen=True, eq=False)
class GrootCheckpoint(Checkpoint):
    """A GR00T checkpoint, for one of its embodiments."""

    network: Network
    processing: Processing

    @property
    def normalizers(self) -> list[Normalizer]:
        return self.processing.scaling.normalizers


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> GrootCheckpoint:
    """The `Family.reader` of GR00T."""
    untold: tuple[str, ...] = UNRECORDED_BY_JOINT_POLICIES
    warnings: tuple[str, ...] = ()
    origin = str(folder / "config.json")
    if "type" in config:
        processing = lerobot_layout.read_processing(folder, config, settings)
        origin = f"The base model {config.get('base_model_path')}"
        config, warnings = lerobot_layout.network_config(config)
    else:
        processing = nvidia_layout.read_processing(folder, settings)
        if settings.letterbox == "auto" and not processing.frames.letterbox:
            untold += (_UNRECORDED_LETTERBOX,)
    if settings.letterbox != "auto":
        frames = replace(processing.frames, letterbox=settings.letterbox == "always")
        processing = replace(processing, frames=frames)
    tensors = read_tensors(folder, settings, lambda name: name.removeprefix("_groot_model."))
    network = Network.read(config, tensors, origin)
    network = replace(network, num_steps=settings.num_steps or network.num_steps)
    _check_fit(processing, network)

    scaling, timing = processing.scaling, processing.timing
    record = replace(scaling.training_record(), cameras=processing.cameras)
    groups = ", ".join(f"{group.name} {group.width}" for group in scaling.state)
    backbone = checked_backbone(config.get("model_name") or processing.backbone, settings.tokenizer)
    values = tensors.without(_NEVER_RESIDENT).count_values()
    info = PolicyInfo(
        family="groot",
        cameras=processing.cameras,
        needs_all_cameras=True,  # nothing marks an image, so a missing one would shift the others
        **vars(timing),
        rows_to_play=modalities.rows_to_play(processing.embodiment, timing.horizon),
        state_width=total_width(scaling.state),
        action_width=total_width(scaling.action),
        action_names=processing.action_names,
        delta_mask=scaling.delta_mask,
        noise_rows=0 if network.rows == timing.horizon else network.rows,
        noise_width=network.action_width,
        flow_steps=network.num_steps,
        robot_units=True,
        statistics=f"{processing.statistics} ({processing.embodiment}; state: {groups})",
        state_centre=record.state.get("mean", ()),
        state_deviation=record.state.get("std", ()),
        _training=record,
        tokenizer=tokenizer_source(settings.tokenizer, folder, backbone),
        float32_bytes=4 * values,
        bfloat16_bytes=2 * values,
        image_size=processing.frames.model_size(*_USUAL_FRAME),
        image_fit="own",
        untold=untold,
        warnings=warnings,
    )
    return GrootCheckpoint(info, tensors, network, processing)


def _check_fit(processing: Processing, network: Network) -> None:
    """Refuse an embodiment that is not of this network."""
    scaling, timing = processing.scaling, processing.timing
    state_values = sum(group.width * (2 if group.as_angles else 1) for group in scaling.state)
    for name, needed, least, most in (
        ("state values", state_values, 1, network.state_width),
        ("action columns", total_width(scaling.action), 1, network.action_width),
        ("rows in a chunk", timing.horizon, 1, network.rows),
        ("steps of the state", timing.state_history, network.state_history, network.state_history),
        ("as its slot", processing.slot, 0, network.slots - 1),
    ):
        if not isinstance(needed, int) or not least <= needed <= most:
            raise CheckpointError(
                f"The embodiment {processing.embodiment} has {needed} {name}, but the network "
                f"takes {least} to {most}. The processor's files belong to another model: restore "
                "them, and check `stats`."
            )
