"""Refuse the options of a GR00T checkpoint that the native model would otherwise pass over."""

from collections.abc import Collection, Mapping
from typing import Any

from vla_ros.core.errors import CheckpointError, listing

FRAME_OPTIONS = {
    *("image_crop_size", "image_target_size", "shortest_image_edge", "crop_fraction"),
    *("use_albumentations", "letter_box_transform"),
}
AUGMENTATIONS = {
    *("color_jitter_params", "extra_augmentation_config", "random_rotation_angle"),
    "state_dropout_prob",
}
"""These act only in training."""


def refuse_options(
    origin: object, options: Mapping[str, Any], known: Collection[str], **fixed: Any
) -> None:
    """Refuse an option that is set and not `known`, or that lacks its `fixed` value."""
    refused = [
        f"{name} {value}"
        for name, value in options.items()
        if (value != fixed[name] if name in fixed else value and name not in known)
    ]
    if refused:
        raise CheckpointError(
            f"{origin} has {listing(refused)}, which the native GR00T does not implement. Run the "
            "checkpoint on NVIDIA's server, or with `engine: lerobot` if LeRobot saved it. Delete "
            "an option only if it acts in training alone."
        )
