"""Read a SmolVLA checkpoint, as LeRobot saves it from version 0.4 on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.adapters import read_tensors
from vla_ros.checkpoints.checkpoint import FlowCheckpoint, FlowConfig
from vla_ros.checkpoints.files import positive_int, read_json
from vla_ros.checkpoints.folders import locate_folder
from vla_ros.checkpoints.formats.lerobot.interface import read_flow_checkpoint
from vla_ros.checkpoints.formats.lerobot.processors import PREPROCESSOR
from vla_ros.checkpoints.formats.lerobot.steps import needs_library
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError
from vla_ros.settings.policy import PolicySettings

# The constants of SmolVLM2-500M that no tensor's shape gives.
HEAD_SIZE = 64
RMS_EPSILON = 1e-5
POSITION_GRID = 32
"""The number of patches per side in the vision tower's position table."""

_BACKBONE = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
_PIXELS_PER_TOKEN = 64  # per side: 4 patches of 16 pixels
_NEVER_RESIDENT = ("lm_head", "embed_tokens")


@dataclass(frozen=True, eq=False)
class SmolVlaCheckpoint(FlowCheckpoint):
    """A SmolVLA checkpoint."""

    self_attention_every: int
    """Expert layers whose index is a multiple of this also attend to the actions. 0 means none."""


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> SmolVlaCheckpoint:
    """The `Family.reader` of SmolVLA."""
    if not (folder / PREPROCESSOR).exists():
        raise CheckpointError(
            f"{folder} has no {PREPROCESSOR}. Copy the whole folder. If LeRobot 0.3 or earlier "
            "saved it, its SmolVLA is not supported: fine-tune with LeRobot 0.4 or later."
        )
    tensors = read_tensors(folder, settings, lambda name: name.removeprefix("model."))
    backbone = config.get("vlm_model_name") or _BACKBONE
    if variant := _unsupported_variant(config, tensors, settings.tokenizer or backbone):
        raise needs_library(f"{folder} has {variant}")
    side = config.get("resize_imgs_with_padding", (512, 512))[0]
    flow = replace(
        FlowConfig.read(config, settings),
        num_steps=settings.num_steps or positive_int(config, "num_steps", 10),
        image_size=(side, side),
    )
    checkpoint = read_flow_checkpoint(
        folder,
        config,
        settings,
        flow,
        tensors,
        resident_values=tensors.without(_NEVER_RESIDENT).count_values(),
        default_tokenizer=backbone,
    )
    fields = {**vars(checkpoint), "info": replace(checkpoint.info, image_border="top_left")}
    every = max(0, config.get("self_attn_every_n_layers", 2))
    return SmolVlaCheckpoint(**fields, self_attention_every=every)


def _unsupported_variant(config: dict[str, Any], tensors: TensorFiles, backbone: str) -> str | None:
    """Name the option that the native model does not implement, if there is one."""
    for option in ("adapt_to_pi_aloha", "add_image_special_tokens"):
        if config.get(option):
            return option
    if "cross" not in (mode := config.get("attention_mode", "cross_attn")):
        return f"the attention_mode {mode}"
    size = config.get("resize_imgs_with_padding", (512, 512))
    if not size or size[0] != size[1] or size[0] % _PIXELS_PER_TOKEN:
        return f"resize_imgs_with_padding {size}"
    experts = config.get("num_expert_layers", 0)
    if experts > 0 and any(f"text_model.layers.{experts}." in name for name in tensors):
        return "fewer expert layers than language layers"
    # Training often names a local copy of the usual backbone, on a machine that we cannot see.
    named = config.get("vlm_model_name") or _BACKBONE
    if "smolvlm2-500m" not in named.lower() and not _has_usual_constants(backbone):
        return f"the backbone {named}"
    return None


def _has_usual_constants(backbone: str) -> bool:
    """Whether a backbone's config.json agrees with SmolVLM2-500M in all but its tensors' sizes."""
    folder = locate_folder(backbone, "tokenizer", ["config.json"])
    config = read_json(folder / "config.json")
    # The defaults are those of transformers' configuration classes.
    text, vision = config.get("text_config", {}), config.get("vision_config", {})
    text_head_size = text.get("hidden_size", 4096) // text.get("num_attention_heads", 32)
    return (
        text.get("head_dim", text_head_size) == HEAD_SIZE
        and text.get("rms_norm_eps", 1e-6) == RMS_EPSILON
        and text.get("hidden_act", "silu") == "silu"
        and vision.get("hidden_size", 1152) == HEAD_SIZE * vision.get("num_attention_heads", 16)
        and vision.get("layer_norm_eps", 1e-6) == 1e-6
        and vision.get("hidden_act", "gelu_pytorch_tanh") == "gelu_pytorch_tanh"
        and (vision.get("image_size"), vision.get("patch_size")) == (16 * POSITION_GRID, 16)
        and config.get("scale_factor") == 4
    )
