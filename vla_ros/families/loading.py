"""Read the checkpoint that the settings name, and find the class that runs it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from vla_ros.checkpoints.adapters import base_warnings
from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.checkpoints.formats.lerobot.interface import training_dataset
from vla_ros.checkpoints.formats.pretrained import is_adapter
from vla_ros.checkpoints.hub import may_be_partial
from vla_ros.checkpoints.identity import identified
from vla_ros.checkpoints.locate import format_of, locate_checkpoint
from vla_ros.checkpoints.unread_files import unread_file_warnings
from vla_ros.core.errors import CheckpointError, SettingsError, listing
from vla_ros.core.policy_info import with_training
from vla_ros.core.user_files import exists, user_path
from vla_ros.families import lerobot_engine
from vla_ros.families.base import FamilyPolicy
from vla_ros.families.family import Family, config_type
from vla_ros.families.registry import BUILT_IN, check_placement, families
from vla_ros.settings.policy import PolicySettings

_UNLISTED = (
    "The hub cannot be reached, so it is unknown whether the cached checkpoint is complete. If "
    "another program fetched it, its statistics may be missing: check them in `vla-ros inspect`, "
    "or start once with a network."
)


def read_checkpoint(settings: PolicySettings) -> Checkpoint:
    """Find or download the checkpoint, detect its family and read all but its weights."""
    try:
        return _read(settings)
    except OSError as error:
        raise CheckpointError(
            f"Cannot read {error.filename or settings.checkpoint}: {error.strerror}. Give this "
            "user access, or correct `checkpoint`, `stats` or `cosmos`."
        ) from None


def policy_class(checkpoint: Checkpoint) -> Callable[..., FamilyPolicy]:
    """Import the `Family.policy` of the family that read the checkpoint. This may import torch."""
    return resolve_name(next(each for each in families() if each.name == checkpoint.read_by).policy)


def _read(settings: PolicySettings) -> Checkpoint:
    folder = locate_checkpoint(settings.checkpoint)
    folder, config = format_of(folder).open(folder, settings)
    candidates = (each for each in families() if settings.engine in ("auto", each.engine))
    family = next((each for each in candidates if each.recognizes(config, settings)), None)
    if is_adapter(folder) and not (family and "base_checkpoint" in family.settings):
        raise CheckpointError(
            f"{folder} holds only a LoRA adapter, which is loaded only as LeRobot saves it. Merge "
            "it into its base model (peft's merge_and_unload) and point `checkpoint` at the result."
        )
    if not family:
        raise _unsupported(folder, config, settings)
    try:
        read = resolve_name(family.reader)
    except ImportError as error:
        raise CheckpointError(
            f"Cannot import the reader of {family.name} ({error}). Install what is missing, or "
            "set `python` to an interpreter that has it."
        ) from None
    try:
        checkpoint = read(folder, config, settings)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise CheckpointError(
            f"A configuration or statistics file for {folder} is not laid out as {family.name} "
            f"saves it ({type(error).__name__}: {error}). Restore it, or check `stats`."
        ) from error
    _refuse_unused_settings(settings, family)
    unlisted = may_be_partial(folder) and not exists(user_path(settings.checkpoint))
    warnings = (
        *checkpoint.info.warnings,
        *base_warnings(folder, settings),
        *unread_file_warnings(folder, config, checkpoint.tensors, settings),
    )
    info = replace(
        with_training(identified(checkpoint, folder, settings.stats), **training_dataset(folder)),
        engine=family.engine,
        warnings=warnings + ((_UNLISTED,) if unlisted else ()),
    )
    return replace(checkpoint, info=info, read_by=family.name)


def verify_digest(checkpoint: Checkpoint, expected: str) -> None:
    """Read all the weights, and raise CheckpointError unless they have this SHA-256."""
    if (actual := checkpoint.tensors.sha256()) != expected.lower():
        raise CheckpointError(
            f"The weights in {checkpoint.tensors.origin} have the SHA-256 {actual}, not the "
            f"{expected} of `checkpoint_sha256`. Restore them, or update the parameter."
        )


def without_foreign_settings(settings: PolicySettings, family: Family) -> PolicySettings:
    """Return the settings with the parameters of other families at their defaults."""
    others = {name for other in (*BUILT_IN, lerobot_engine.FAMILY) for name in other.settings}
    foreign = others.difference(family.settings)
    return replace(settings, **{name: getattr(PolicySettings, name) for name in foreign})


def _unsupported(folder: Path, config: dict[str, Any], settings: PolicySettings) -> CheckpointError:
    kind = config_type(config)
    if settings.engine != "auto" and any(each.recognizes(config, settings) for each in families()):
        return CheckpointError(f"The {settings.engine} engine cannot run {kind}. Remove `engine`.")
    found = f"a policy of type '{kind}'" if kind else "a configuration that names no policy type"
    return CheckpointError(
        f"{folder} holds {found}, which is not supported. The installed families are: "
        f"{listing(family.name for family in families())}."
    )


def _refuse_unused_settings(settings: PolicySettings, family: Family) -> None:
    """Refuse a parameter of another family, since it would silently have no effect."""
    for name, usable in vars(without_foreign_settings(settings, family)).items():
        if getattr(settings, name) not in (usable, False):
            raise SettingsError(f"`{name}` does not apply to {family.name}. Remove it.")
    for placement in settings.placements:
        check_placement(placement, family.name)
