"""What it means for a policy to run without a camera that it was trained with."""

from collections.abc import Collection, Sequence

from vla_ros.core.errors import listing
from vla_ros.core.policy_info import PolicyInfo, short_camera_name, training_record
from vla_ros.families.registry import find_family


def missing_camera_warning(info: PolicyInfo, given: Collection[str]) -> str:
    """Return a warning that names the cameras of training that are not `given`, if any."""
    if len(given) == len(info.cameras):
        return ""
    # A model with slots has them all, however few its data set filled.
    trained = training_record(info).cameras or (() if _has_slots(info) else info.cameras)
    if not (missing := [key for key in trained if key not in given]):
        return ""
    text = f"The policy was also trained with the camera {_names(missing)}, which is not given."
    return f"{text} {describe_shift(info, trained, given)}".strip()


def describe_shift(info: PolicyInfo, trained: Sequence[str], given: Collection[str]) -> str:
    """Return a sentence if a missing camera moves others forward in the model's input."""
    order = [key for key in info.cameras if key in trained]
    present = [key for key in order if key in given]
    moved = [(key, other) for key, other in zip(present, order, strict=False) if key != other]
    if not moved or _has_slots(info):
        return ""
    seen, mistaken = map(_names, zip(*moved, strict=True))
    return f"It knows its cameras only by their order, so it takes {seen} for {mistaken}."


def _has_slots(info: PolicyInfo) -> bool:
    family = find_family(info.family)
    return bool(family and family.has_camera_slots)


def _names(keys: Sequence[str]) -> str:
    return listing(map(short_camera_name, keys))
