"""The size and normalization of the frames that a LeRobot policy was trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vla_ros.checkpoints.formats.lerobot.processors import Pipeline
from vla_ros.checkpoints.normalization import Normalizer, Statistics
from vla_ros.core.errors import CheckpointError, listing
from vla_ros.core.input_limits import MAX_IMAGE_SIDE

_MOST_CHANNELS = 4


def frame_sizes(config: dict[str, Any], cameras: Mapping[str, str]) -> dict[str, tuple[int, int]]:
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


def size_fields(sizes: Mapping[str, tuple[int, int]], *, stretched: bool) -> dict[str, Any]:
    """Return the fields of `PolicyInfo` for these frames. If not `stretched`, the model resizes."""
    if not sizes:
        return {}
    return {
        "image_size": tuple(map(max, zip(*sizes.values(), strict=True))),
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
