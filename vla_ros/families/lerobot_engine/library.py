"""Build a policy and its processors with the `lerobot` library, offline, and check its weights."""

import importlib.util
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import constants
from torch import Tensor

from vla_ros.backends.stored_weights import StoredWeights
from vla_ros.checkpoints.formats.lerobot.processors import NORMALIZER, UNNORMALIZER, Pipeline
from vla_ros.checkpoints.formats.pretrained import index_tensors
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError, PlacementError, VlaError
from vla_ros.core.garbage_collection import lasting_objects
from vla_ros.families.lerobot_engine.checkpoint import NO_LIBRARY, LeRobotCheckpoint

_QUOTED_CHARACTERS = 400
_OUTSIDE_OPTIONS = {
    "tokenizer_processor": ("tokenizer_name",),
    "action_tokenizer_processor": ("action_tokenizer_name", "paligemma_tokenizer_name"),
    "groot_n1_7_vlm_encode_v1": ("model_name",),
}


def import_library() -> None:
    """Import LeRobot and the policy types that other packages add, with the hub switched off."""
    if not importlib.util.find_spec("lerobot"):
        raise PlacementError(NO_LIBRARY)
    # `local_files_only` does not reach backbones. The hub client has already read the variable.
    os.environ["HF_HUB_OFFLINE"] = "1"
    constants.HF_HUB_OFFLINE = True
    # peft advises a newer transformers than LeRobot works with.
    warnings.filterwarnings("ignore", "Support for Transformers", FutureWarning)
    with lasting_objects():
        importlib.import_module("lerobot.policies.factory")
        importlib.import_module("lerobot.utils.import_utils").register_third_party_plugins()


def quote(error: Exception) -> str:
    """Return the start of one of the library's errors, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:_QUOTED_CHARACTERS]}"


@contextmanager
def explaining_errors(folder: Path) -> Iterator[None]:
    """Report the library's failures as the checkpoint's, except for memory and imports."""
    try:
        yield
    except (VlaError, ImportError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # it raises those of many libraries
        if "allocate memory" in str(error):
            raise
        import lerobot

        cause = quote(error)
        raise CheckpointError(
            f"LeRobot {lerobot.__version__} cannot load {folder} ({cause})."
            " Use the version that saved it. Nothing is downloaded while a model is built: if a "
            "backbone is missing, fetch it with `hf download`."
        ) from error


def load_model(
    checkpoint: LeRobotCheckpoint, changes: Mapping[str, Any], *, widen: bool
) -> torch.nn.Module:
    """Return the library's policy, with any adapter merged. `widen` converts it to float32.

    `changes` are set in its configuration, where that has such a field.
    """
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class

    config = PreTrainedConfig.from_pretrained(checkpoint.folder)
    for name, value in {**checkpoint.config_changes, **changes}.items():
        if hasattr(config, name):
            setattr(config, name, value)
    # An old checkpoint has statistics beside its weights, which a strict load refuses.
    model = get_policy_class(config.type).from_pretrained(
        checkpoint.weights_folder, config=config, strict=not checkpoint.is_old
    )
    if checkpoint.is_old or checkpoint.kind.lax_loader:
        _require_loaded(model, index_tensors(checkpoint.weights_folder))
    if widen:
        model = model.float()
    if checkpoint.weights_folder != checkpoint.folder:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, str(checkpoint.folder)).merge_and_unload()
    return model.to(config.device).eval()


def load_processors(
    checkpoint: LeRobotCheckpoint, config: Any, folders: Mapping[str, str]
) -> tuple[Any, Any]:
    """Return the library's preprocessor and postprocessor, for the device in `config`.

    `folders` replace the steps' options of the same names.
    """
    from lerobot.policies.factory import make_pre_post_processors

    statistics = {
        feature: {name: torch.tensor(np.asarray(x, np.float32)) for name, x in each.values.items()}
        for feature, each in checkpoint.statistics.items()
    }
    if checkpoint.is_old:
        return make_pre_post_processors(config, dataset_stats=statistics)

    def overrides(pipeline: Pipeline, device: str) -> dict[str, Any]:
        wanted: dict[str, Any] = {
            "device_processor": {"device": device},
            **{
                step: {option: folders[option] for option in options if option in folders}
                for step, options in _OUTSIDE_OPTIONS.items()
            },
            **dict.fromkeys(
                (NORMALIZER, UNNORMALIZER), {"stats": statistics} if statistics else {}
            ),
        }
        return {step: wanted[step] for step in pipeline.names if wanted.get(step)}

    return make_pre_post_processors(
        config,
        str(checkpoint.folder),
        preprocessor_overrides=overrides(checkpoint.processors.before, config.device),
        postprocessor_overrides=overrides(checkpoint.processors.after, "cpu"),
    )


def _require_loaded(model: torch.nn.Module, tensors: TensorFiles) -> None:
    """Refuse a model with a parameter that is not in the file. Loaders rename, so go by value."""

    def signature(shape: tuple[int, ...], start: Tensor) -> tuple[Any, ...]:
        return shape, *start.flatten()[:32].bfloat16().tolist()

    weights = StoredWeights(tensors)
    stored = {
        signature(each.shape, weights.read_rows(name, range(min(each.shape[0], 32))))
        for name, each in tensors.items()
        if each.shape and all(each.shape) and each.dtype in ("F32", "BF16", "F16")
    }
    for name, parameter in model.named_parameters():
        if parameter.ndim and signature(tuple(parameter.shape), parameter.detach()) not in stored:
            raise CheckpointError(
                f"LeRobot has left {name} with its initial values: {tensors.origin} lacks that "
                "tensor, or has it in another shape. Save or download the checkpoint again."
            )
