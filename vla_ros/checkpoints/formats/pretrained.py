"""The folder that `save_pretrained` writes in transformers, LeRobot and peft.

It holds a config.json and safetensors files, or a LoRA adapter in their place.
"""

from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from vla_ros.checkpoints.files import check_downloaded, read_json
from vla_ros.checkpoints.folders import TOKENIZER_FILES, VOCABULARIES, matching
from vla_ros.checkpoints.formats.format import Format
from vla_ros.checkpoints.hub import file_names
from vla_ros.checkpoints.tensor_files import StoredTensor, TensorFiles
from vla_ros.core.errors import CheckpointError

# Python files are never run. OpenVLA's reader looks for a variant's marks in them.
_MODEL_FILES = ("*.json", "*.safetensors", "*.py", *TOKENIZER_FILES)


def is_adapter(folder: Path) -> bool:
    """Whether the folder's policy is an adapter.

    A second upload can leave both kinds of weights in a folder. As in LeRobot, `use_peft` decides.
    """
    if not any(folder.glob("adapter_*")):
        return False
    return not has_whole_weights(folder) or bool(read_json(folder / "config.json").get("use_peft"))


def has_whole_weights(folder: Path) -> bool:
    return any(folder.glob("model*.safetensors"))


def read_config(folder: Path) -> dict[str, Any]:
    """Read config.json. peft saves an adapter without one, which gives an empty configuration."""
    path = folder / "config.json"
    return {} if is_adapter(folder) and not path.exists() else read_json(path)


def index_tensors(folder: Path) -> TensorFiles:
    """Index a folder's model.safetensors, or the shards that its index file lists."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return TensorFiles.in_file(single)
    if index.exists():
        return TensorFiles(_read_shards(index), folder)
    if any(folder.glob("model-*-of-*.safetensors")):
        check_downloaded(index)
    if any(name.endswith((".bin", ".pt", ".pth")) for name in file_names(folder)):
        raise CheckpointError(
            f"{folder} holds pickled weights, which can run code and are not loaded. Save "
            "the model again as model.safetensors."
        )
    raise CheckpointError(f"{single} is missing. Copy or download the whole folder.")


def _read_shards(index: Path) -> dict[str, StoredTensor]:
    names = sorted(set(read_json(index).get("weight_map", {}).values()))
    if not names:
        raise CheckpointError(f"{index} lists no shards in `weight_map`. Download it again.")
    tensors: dict[str, StoredTensor] = {}
    for name in names:
        if not (index.parent / name).exists():
            raise CheckpointError(
                f"The shard {name}, one of {len(names)}, is missing from {index.parent}. Copy or "
                "download it."
            )
        tensors.update(TensorFiles.in_file(index.parent / name))
    return tensors


def _model_files(names: Collection[str], subfolder: str) -> Iterable[str]:
    """Yield one checkpoint's files and its tokenizer's, but no other step's or training state."""
    yield from (
        name for name in matching(names, _MODEL_FILES, subfolder) if "optimizer" not in name
    )
    yield from matching(names, ["*.json"], str(PurePosixPath(subfolder, "processor")))  # GR00T's
    for path in map(PurePosixPath, names):
        if path.name in VOCABULARIES and path.parent.parent == PurePosixPath(subfolder):
            yield from matching(names, TOKENIZER_FILES, str(path.parent))


FORMAT = Format(
    markers=("config.json", "adapter_config.json"),
    choose_files=_model_files,
    open=lambda folder, settings: (folder, read_config(folder)),
    latest=(".", "pretrained_model", "last/pretrained_model", "checkpoints/last/pretrained_model"),
    steps=("*/pretrained_model", "checkpoints/*/pretrained_model", "checkpoint-*"),
)
