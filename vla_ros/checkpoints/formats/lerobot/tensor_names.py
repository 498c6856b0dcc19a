"""The names under which versions of LeRobot and transformers have saved pi0's tensors."""

from pathlib import Path
from typing import Any

from vla_ros.checkpoints.formats.pretrained import is_adapter
from vla_ros.checkpoints.tensor_files import TensorFiles

_RENAMES = (
    ("paligemma.language_model.model.", "paligemma.model.language_model."),
    ("paligemma.language_model.lm_head.", "paligemma.lm_head."),
    ("paligemma.vision_tower.", "paligemma.model.vision_tower."),
    ("paligemma.multi_modal_projector.", "paligemma.model.multi_modal_projector."),
    ("vision_tower.vision_model.", "vision_tower."),
    ("action_time_mlp_", "time_mlp_"),
)


def canonical_name(name: str) -> str:
    """Return the one name of a tensor that the native pi0 uses, whichever version saved it."""
    name = name.removeprefix("model.")
    for other, ours in _RENAMES:
        name = name.replace(other, ours)
    return name


def looks_like_v04(folder: Path, config: dict[str, Any], tensors: TensorFiles) -> bool:
    """Whether LeRobot 0.4 saved this pi0 or pi0.5. Only it tied the token table in a fine-tune."""
    prefixed = any(tensor.key.startswith("model.") for tensor in tensors.values())
    tied = not any("embed_tokens" in name for name in tensors)
    return config["type"] in ("pi0", "pi05") and prefixed and tied and not is_adapter(folder)
