"""Notice the weight files of a checkpoint's folder that its reader has passed over."""

from pathlib import Path
from typing import Any

from vla_ros.checkpoints.folders import matching
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError, listing
from vla_ros.core.user_files import user_path
from vla_ros.settings.policy import PolicySettings

_ADAPTER = "adapter_model.*"
# A processor file names the statistics that count, and the others hold the trainer's state.
_HARMLESS = ("policy_*processor_step_*", "optimizer*", "rng_state*", ".*")


def unread_file_warnings(
    folder: Path, config: dict[str, Any], tensors: TensorFiles, settings: PolicySettings
) -> tuple[str, ...]:
    """Name the weight files that are not loaded. Refuse an adapter that may have been meant."""
    read = {path.resolve() for path in (*tensors.paths(), user_path(settings.stats))}
    files = (*folder.glob("*.safetensors"), *folder.glob(_ADAPTER))
    names = {file.name for file in files if file.resolve() not in read}
    unread = sorted(names.difference(matching(names, _HARMLESS)))
    if matching(names, [_ADAPTER]) and "use_peft" not in config:
        raise CheckpointError(
            f"{folder} holds a LoRA adapter beside whole weights, and no file says whether they "
            "include it. Merge it (peft's merge_and_unload), or remove it if that has been done."
        )
    if not unread:
        return ()
    cause = ", going by `use_peft` in config.json" if any(folder.glob(_ADAPTER)) else ""
    used = listing(sorted(path.name for path in tensors.paths()), most=4)
    return (
        f"{listing(unread, most=4)} in {folder} is not loaded. The weights come from "
        f"{used}{cause}. Remove whichever is out of date.",
    )
