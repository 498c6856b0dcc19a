"""openpi's checkpoint folder. Of its files, openpi itself reads only the weights and assets/.

The JAX trainer writes params/, and the PyTorch trainer model.safetensors. The converter from one to
the other adds a config.json, which names no policy type.
"""

from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from vla_ros.checkpoints.files import positive_int, read_json
from vla_ros.checkpoints.formats.format import Format
from vla_ros.checkpoints.formats.lerobot.processors import PREPROCESSOR
from vla_ros.checkpoints.formats.lerobot.tensor_names import canonical_name
from vla_ros.checkpoints.formats.openpi import names
from vla_ros.checkpoints.formats.openpi.conversion import index_orbax
from vla_ros.checkpoints.formats.openpi.orbax import METADATA, OrbaxArrays
from vla_ros.checkpoints.hub import file_names
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError, SettingsError, listing
from vla_ros.settings.policy import PolicySettings

STATISTICS = "norm_stats.json"
_PARAMS, _WEIGHTS = "params", "model.safetensors"


def index_weights(folder: Path, config: dict[str, Any], settings: PolicySettings) -> TensorFiles:
    """Index the tensors of a folder that `FORMAT` opened. Orbax's are converted the first time."""
    if config["openpi"] == "jax":
        arrays = OrbaxArrays(folder / _PARAMS)
        return index_orbax(arrays, config["model_type"], settings.openpi_lora_scale)
    if settings.openpi_lora_scale:
        raise SettingsError(f"{folder} has no LoRA. Remove `openpi_lora_scale`.")
    return TensorFiles.in_file(folder / _WEIGHTS).renamed(canonical_name)


def _claims(folder: Path) -> bool:
    recorded = _converter_config(folder)
    if recorded.keys() & {"type", "model_type"} or (folder / PREPROCESSOR).exists():
        return False
    if (folder / _WEIGHTS).exists():
        tensors = TensorFiles.in_file(folder / _WEIGHTS)
        return any(name.startswith("paligemma_with_expert.") for name in tensors)
    is_params = folder.name == _PARAMS and (folder / METADATA).exists()
    return is_params or _PARAMS in file_names(folder)


def _open(folder: Path, settings: PolicySettings) -> tuple[Path, dict[str, Any]]:
    """Return the step's folder, and a configuration with its family and any recorded horizon."""
    names_params = (folder / METADATA).exists()
    folder = folder.parent if names_params else folder
    others = [
        name
        for name in file_names(folder)
        if name != _WEIGHTS and (name.endswith(".safetensors") or name.startswith("adapter_"))
    ]
    if others:
        raise CheckpointError(
            f"{folder} holds {listing(others)}, which openpi neither writes nor reads. Merge those "
            "weights into the model, or move them away."
        )
    if names_params or not (folder / _WEIGHTS).exists():
        paths = OrbaxArrays(folder / _PARAMS).paths
        family = names.family_of(folder, paths)
        names.check_arrays(folder / _PARAMS, family, paths)
        return folder, {"model_type": family, "openpi": "jax", "horizon": 0, "warnings": ()}
    tensors = TensorFiles.in_file(folder / _WEIGHTS)
    family = names.family_of(folder, tensors)
    names.check_tensors(tensors.origin, family, tensors.renamed(canonical_name))
    both = (
        f"{folder} holds {_WEIGHTS} and {_PARAMS}/. As in openpi, the first is used. For the "
        f"other, end `checkpoint` with /{_PARAMS}."
    )
    return folder, {
        "model_type": family,
        "openpi": "pytorch",
        "horizon": _converted_horizon(folder),
        "warnings": (both,) if _PARAMS in file_names(folder) else (),
    }


def _converter_config(folder: Path) -> dict[str, Any]:
    return read_json(folder / "config.json") if (folder / "config.json").exists() else {}


def _converted_horizon(folder: Path) -> int:
    """Return the horizon that the converter wrote down, or 0. Refuse a model that it has spoilt."""
    recorded = _converter_config(folder)
    for key in ("paligemma_variant", "action_expert_variant"):
        if "lora" in str(recorded.get(key)):
            raise CheckpointError(
                f"{folder} was converted with the {key} {recorded[key]}, and openpi's converter "
                "drops LoRA's weights. Set `checkpoint` to the trainer's folder, with params/."
            )
    return positive_int(recorded, "action_horizon", 0) if "action_horizon" in recorded else 0


def _model_files(paths: Collection[str], subfolder: str) -> Iterable[str]:
    """Yield the statistics and params/, but no training state. The other files are the usual."""
    root = PurePosixPath(subfolder)
    for path in map(PurePosixPath, paths):
        is_statistics = path.name == STATISTICS and root / "assets" in path.parents
        if is_statistics or (root / _PARAMS in path.parents and str(root / _WEIGHTS) not in paths):
            yield str(path)


FORMAT = Format(
    markers=(_PARAMS, METADATA, _WEIGHTS),
    choose_files=_model_files,
    open=_open,
    steps=("[0-9]*", "*/[0-9]*"),
    claims=_claims,
)
