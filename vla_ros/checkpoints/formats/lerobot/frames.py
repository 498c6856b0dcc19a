"""The size and normalization of the frames that a LeRobot policy was trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vla_ros.checkpoints.formats.lerobot.processors import Pipeline
from vla_ros.checkpoints.normalization import Normalizer, Statistics
from vla_ros.core.errors import CheckpointError, listing
from vla_ros.core.input_limits import MAX_IMAGE_SIDE

Size = tuple[int, int]

_MOST_CHANNELS = 4


def frame_sizes(config: dict[str, Any], cameras: Mapping[str, str]) -> dict[str, Size]:
    """Return each camera's (height, width). `cameras` maps the robot's keys to the model's."""
    sizes = {}
    for name, key in cameras.items():
        shape = config["input_features"][key]["shape"]
        # LeRobot puts the channels first only where the data set calls that axis `channels`.
        sides = shape[1:] if shape[0] <= _MOST_CHANNELS else shape[:-1]
        if len(sides) != 2 or not all(_MOST_CHANNELS < side <= MAX_IMAGE_SIDE for side in sides):
            raise CheckpointError(
                f"config.json gives {key} the shape {shape}, which is no image's."
            )
        sizes[name] = (int(sides[0]), int(sides[1]))
    return sizes


def resize_and_crop(
    config: dict[str, Any], sizes: Mapping[str, Size]
) -> tuple[Size | None, Size | None]:
    """Return the size that Diffusion Policy or VQ-BeT resizes frames to, and its central crop."""

    def pair(option: str) -> Size | None:
        if not sizes or not (value := config.get(option)):
            return None
        if len(value) != 2 or not all(1 <= side <= MAX_IMAGE_SIDE for side in value):
            raise CheckpointError(f"`{option}` must be a height and a width, not {value}.")
        return int(value[0]), int(value[1])

    if resize := pair("resize_shape"):  # LeRobot then derives `crop_shape`
        ratio = config.get("crop_ratio", 1.0)
        if ratio > 1 or ratio * min(resize) < 1:
            raise CheckpointError(f"`crop_ratio` must be above 0 and at most 1, not {ratio}.")
        return resize, (int(resize[0] * ratio), int(resize[1] * ratio))
    crop = pair("crop_shape")
    for camera, size in sizes.items():
        if crop and (crop[0] > size[0] or crop[1] > size[1]):
            raise CheckpointError(f"`crop_shape` {list(crop)} exceeds {camera}'s {list(size)}.")
    return None, crop


def size_fields(
    config: dict[str, Any], sizes: Mapping[str, Size], *, stretched: bool
) -> dict[str, Any]:
    """Return the fields of `PolicyInfo` for these frames. If not `stretched`, the model resizes."""
    if not sizes:
        return {}
    size = tuple(map(max, zip(*sizes.values(), strict=True)))
    resize, crop = resize_and_crop(config, sizes) if stretched else (None, None)
    return {
        "image_size": size,
        "image_crop": tuple(np.divide(crop or size, resize or size).tolist()),
        "image_fit": "stretch" if stretched and len(set(sizes.values())) == 1 else "own",
    }


def image_normalizers(preprocessor: Pipeline, cameras: Mapping[str, str]) -> dict[str, Normalizer]:
    """Return each camera's map from RGB in 0..1. The library would skip one without statistics."""
    normalizers = {}
    for name, key in cameras.items():
        if (mode := preprocessor.mode(key, "VISUAL")) == "IDENTITY":
            normalizers[name] = Normalizer.identity(3)
            continue
        found = preprocessor.statistics()
        if key not in found or not all(np.isfinite(x).all() for x in found[key].values.values()):
            raise CheckpointError(
                f"The checkpoint normalizes images by {mode}, but has no statistics for {key}, "
                f"only for: {listing(found)}. LeRobot's migration script loses those of a name "
                "with an underscore: if it was used, load the original checkpoint instead."
            )
        values = {statistic: np.ravel(x) for statistic, x in found[key].values.items()}
        statistics = Statistics(values, found[key].origin)
        normalizers[name] = Normalizer.from_statistics(statistics, mode, preprocessor.epsilon)
        if normalizers[name].width not in (1, 3):
            raise CheckpointError(f"The statistics of {statistics.origin} are not of RGB frames.")
    return normalizers
