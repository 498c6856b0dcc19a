"""Which policies an evaluation compares, and what to call each."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.locate import locate_checkpoint
from vla_ros.core.errors import CheckpointError, SettingsError
from vla_ros.core.user_files import exists, user_path
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import parse_override

# LeRobot's 020000, Transformers' checkpoint-20000, and OpenVLA's RUN--20000_chkpt.
_STEP_FOLDER = re.compile(r"((?:checkpoint|steps?)[-_]?|.+--|)([0-9]{1,12})(_chkpt|)")


def overrides_per_policy(compare: Sequence[str]) -> list[list[str]]:
    """Split --compare. The nth value of a parameter is the nth policy's; a lone one is for all."""
    by_name: dict[str, list[str]] = {}
    for override in compare:
        by_name.setdefault(parse_override(override)[0], []).append(override)
    count = max(map(len, by_name.values()), default=0)
    for name, values in by_name.items():
        if len(values) not in (1, count):
            raise SettingsError(
                f"--compare has {len(values)} values of `{name}` for {count} policies. Give one "
                "for all of them, or one for each."
            )
    return [[each[index % len(each)] for each in by_name.values()] for index in range(count)]


def every_checkpoint(settings: PolicyNodeSettings) -> list[PolicyNodeSettings]:
    """List the policy at each step of its training run. The named step, or the last, is first."""
    given = user_path(settings.checkpoint)
    own = _step_folder(settings.checkpoint)
    if own:
        prefix = _split_step(own)[0]
        folders = [each for each in own.parent.iterdir() if _split_step(each)[0] == prefix]
    else:
        folders = [*given.glob("*"), *given.glob("checkpoints/*")] if settings.checkpoint else []
    steps = {each: _split_step(each)[1] for each in folders if each.is_dir()}
    found = sorted((step, each) for each, step in steps.items() if step is not None)
    if not found:
        raise SettingsError(
            f"--all-checkpoints finds no training run at '{settings.checkpoint}'. Set `checkpoint` "
            "to a folder with checkpoints/001000 and so on, or to one of those."
        )
    first = own or found[-1][1]
    ordered = [first, *(each for _, each in found if each != first)]
    return [replace(settings, checkpoint=str(each.resolve())) for each in ordered]


def training_step(checkpoint: str) -> int | None:
    """Read the step from the name of a checkpoint's folder, following links such as `last`."""
    return _split_step(folder)[1] if (folder := _step_folder(checkpoint)) else None


def policy_names(policies: Sequence[Mapping[str, Any]], lone: str = "policy") -> list[str]:
    """Name each policy by the parameters in which they differ."""
    parts: list[list[str]] = [[] for _ in policies]
    for key in {key: None for each in policies for key in each}:
        values = [each.get(key, "") for each in policies]
        if all(value == values[0] for value in values):
            continue
        is_checkpoint = key == "checkpoint"
        texts = _distinct_ends(values) if is_checkpoint else [_named(key, each) for each in values]
        for part, text in zip(parts, texts, strict=True):
            part.append(text)
    return [", ".join(part) or lone for part in parts]


def _named(key: str, value: object) -> str:
    """A parameter such as `num_steps` is 0 or empty where the checkpoint or machine decides."""
    is_unset = value in ("", ()) or (key in ("num_steps", "threads") and not value)
    return f"default {key}" if is_unset else f"{key}={value}"


def _distinct_ends(paths: Sequence[str]) -> list[str]:
    """Shorten the paths by their shared leading folders and `pretrained_model`."""
    split = [Path(path.removesuffix("/").removesuffix("/pretrained_model")).parts for path in paths]
    shared = min(len(os.path.commonprefix(split)), *(len(parts) - 1 for parts in split))  # noqa: RUF071
    names = [str(Path(*parts[max(shared, 0) :])) for parts in split]
    return names if len({*names}) == len({*paths}) else list(paths)


def _step_folder(checkpoint: str) -> Path | None:
    if not checkpoint or not exists(user_path(checkpoint)):
        return None
    try:
        folder = locate_checkpoint(checkpoint).resolve()
    except CheckpointError:  # such as a run with several steps and no `last`
        return None
    folder = folder.parent if folder.name == "pretrained_model" else folder
    return folder if _split_step(folder)[1] is not None else None


def _split_step(folder: Path) -> tuple[str | None, int | None]:
    """Return what comes before the step in a folder's name, and the step."""
    found = _STEP_FOLDER.fullmatch(folder.name)
    return (found[1], int(found[2])) if found else (None, None)
