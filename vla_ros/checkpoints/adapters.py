"""LoRA adapters as peft saves them: find the base model, and index the updates to its tensors."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.files import positive_int, read_json
from vla_ros.checkpoints.formats.pretrained import (
    has_whole_weights,
    index_tensors,
    is_adapter,
    read_config,
)
from vla_ros.checkpoints.hub import HubId
from vla_ros.checkpoints.identity import hash_files
from vla_ros.checkpoints.locate import locate_checkpoint
from vla_ros.checkpoints.tensor_files import LowRankUpdate, TensorFiles
from vla_ros.core.errors import CheckpointError, SettingsError, listing
from vla_ros.core.user_files import exists, user_path
from vla_ros.settings.policy import PolicySettings

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX = "base_model.model."
_DOWN, _UP = ".lora_A.weight", ".lora_B.weight"
# peft gains options with each release. One that is set and not listed here is refused.
_ANY_VALUE = {
    *("r", "lora_alpha", "use_rslora", "modules_to_save", "base_model_name_or_path", "revision"),
    # These say which layers have tensors, or have no effect on the merged weights.
    *("target_modules", "exclude_modules", "layers_pattern", "layers_to_transform"),
    *("auto_mapping", "inference_mode", "lora_dropout", "peft_version", "task_type"),
    *("megatron_core", "qalora_group_size"),
}
_SOME_VALUES = {"peft_type": ("LORA",), "bias": ("none",), "init_lora_weights": (True, "gaussian")}


def weights_folder(folder: Path, settings: PolicySettings) -> Path:
    """Return the folder with the whole weights: the checkpoint's own, or its adapter's base."""
    if not is_adapter(folder):
        if settings.base_checkpoint:
            raise SettingsError(f"{folder} is no LoRA adapter. Remove `base_checkpoint`.")
        return folder
    if not (source := settings.base_checkpoint or _named_base(folder)):
        raise CheckpointError(f"{folder / _CONFIG} names no base model. Set `base_checkpoint`.")
    base = locate_checkpoint(source, "base_checkpoint")
    ours, theirs = (read_config(each).get("type") for each in (folder, base))
    if (is_adapter(base) and not has_whole_weights(base)) or ours != theirs:
        raise CheckpointError(
            f"{base} is not a whole {ours} model. Set `base_checkpoint` to the one that the "
            "adapter was trained on."
        )
    return base


def base_warnings(folder: Path, settings: PolicySettings) -> tuple[str, ...]:
    """Warn if the files show that `base_checkpoint` is not what an adapter was trained on.

    peft records only the base's name, so another model of the same shapes can go unnoticed.
    """
    if not settings.base_checkpoint or not is_adapter(folder) or not (named := _named_base(folder)):
        return ()
    base, ids = (
        weights_folder(folder, settings),
        map(HubId.parse, (named, settings.base_checkpoint)),
    )
    if exists(original := user_path(named)) and has_whole_weights(original):
        hashes = [hash_files(index_tensors(each).paths()) for each in (original, base)]
        evidence = "has other weights" if hashes[0] != hashes[1] else ""
    elif all(ids) and not exists(user_path(settings.base_checkpoint)):
        evidence = "is another one on the hub" if named != settings.base_checkpoint else ""
    else:
        evidence = (
            "is a fine-tune of it" if read_config(base).get("pretrained_path") == named else ""
        )
    if not evidence:
        return ()
    return (
        f"The adapter was trained on {named}, and `base_checkpoint` {evidence}. On another base "
        "its actions are wrong: use that model, or a copy of it.",
    )


def _named_base(folder: Path) -> str:
    config = read_json(folder / _CONFIG)
    named = config.get("base_model_name_or_path") or ""
    has_revision = config.get("revision") and HubId.parse(named)
    return f"{named}@{config['revision']}" if has_revision else named


def read_tensors(
    folder: Path, settings: PolicySettings, rename: Callable[[str], str]
) -> TensorFiles:
    """Index a checkpoint's tensors, or an adapter's base with the adapter's updates attached.

    `rename` gives the names that the model uses. A base may have been saved under older ones.
    """
    if is_adapter(folder):
        _refuse_unchecked_options(folder / _CONFIG)
    tensors = index_tensors(weights_folder(folder, settings)).renamed(rename)
    if not is_adapter(folder):
        return tensors
    config = read_json(folder / _CONFIG)
    rank = positive_int(config, "r", 8)
    scale = config.get("lora_alpha", 8) / (math.sqrt(rank) if config.get("use_rslora") else rank)
    adapter = TensorFiles.in_file(folder / _WEIGHTS)
    if not adapter:
        raise CheckpointError(f"{adapter.origin} holds no tensors. Save the adapter again.")
    for key, stored in adapter.items():
        if key.endswith((_DOWN, _UP)):
            layer = key[: -len(_DOWN)]
            down, up = adapter.require(layer + _DOWN), adapter.require(layer + _UP)
            name = rename(f"{layer.removeprefix(_PREFIX)}.weight")
            base = tensors.get(name)
            if not base or not _fits(base.shape, down.shape, up.shape, rank):
                raise _misfit(key, tensors)
            tensors[name] = replace(base, update=LowRankUpdate(down, up, scale))
        else:  # a layer of `modules_to_save`, which was trained whole
            name = rename(key.removeprefix(_PREFIX))
            if name not in tensors or tensors[name].shape != stored.shape:
                raise _misfit(key, tensors)
            tensors[name] = stored
    return tensors


def _fits(weight: tuple[int, ...], down: tuple[int, ...], up: tuple[int, ...], rank: int) -> bool:
    return len(weight) == 2 and (up, down) == ((weight[0], rank), (rank, weight[1]))


def _misfit(key: str, base: TensorFiles) -> CheckpointError:
    return CheckpointError(
        f"The adapter's tensor {key} fits no linear layer in {base.origin}. Set `base_checkpoint` "
        "to the model that it was trained on, or merge it with peft's merge_and_unload."
    )


def _refuse_unchecked_options(path: Path) -> None:
    def is_checked(name: str, value: Any) -> bool:
        return not value or name in _ANY_VALUE or value in _SOME_VALUES.get(name, ())

    options = [
        f"{key} {value}" for key, value in read_json(path).items() if not is_checked(key, value)
    ]
    if options:
        raise CheckpointError(
            f"{path} has {listing(options)}, and only plain or rank-stabilized LoRA is supported. "
            "Merge the adapter with peft's merge_and_unload, save the result with its processor "
            "files and point `checkpoint` at that."
        )
