"""What either layout of a GR00T checkpoint says about the network's inputs and outputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from vla_ros.core.errors import CheckpointError, ObservationError
from vla_ros.families.groot.modalities import Timing
from vla_ros.families.groot.scaling import GroupScaling

_TOKEN_SIDE = 32  # pixels
_LEAST_PIXELS = 256 * 256
_MAX_SIDE = 1024
_MAX_ASPECT = 8


@dataclass(frozen=True)
class FrameRecipe:
    """How training fitted a frame: scale it to `scaled`, keep the middle, and scale to `size`.

    The `area` method keeps the frame's shape, and only its short side gets those sizes. Sizes are
    (height, width) in pixels.
    """

    method: Literal["area", "bilinear", "bicubic"]
    scaled: tuple[int, int]
    kept: tuple[float, float]
    """The fractions of the height and the width that the crop keeps."""
    size: tuple[int, int]
    letterbox: bool
    """Whether the frame is first centered in a black square."""

    def __post_init__(self) -> None:
        sides = (*self.scaled, *self.size)
        if not all(isinstance(side, int) and _TOKEN_SIDE <= side <= _MAX_SIDE for side in sides):
            raise CheckpointError(
                f"The checkpoint's image sizes are {list(sides)}, but `image_target_size` and "
                f"`shortest_image_edge` must be {_TOKEN_SIDE} to {_MAX_SIDE} pixels."
            )
        if not all(0 < fraction <= 1 for fraction in self.kept):
            raise CheckpointError(
                f"The checkpoint's crop keeps {self.kept[0]} of a frame. `crop_fraction` must be "
                "above 0 and at most 1, and `image_crop_size` within `image_target_size`."
            )

    @classmethod
    def read(cls, options: Mapping[str, Any], *, by_nvidia: bool) -> "FrameRecipe":
        """Read the options that both trainers save. They differ only without albumentations."""
        target: Any = options.get("image_target_size")
        crop: Any = options.get("image_crop_size")
        letterbox = bool(options.get("letter_box_transform"))
        is_area = options.get("use_albumentations")
        if not target and not (by_nvidia and is_area):
            raise CheckpointError(
                "The checkpoint has no `image_target_size`. Whole frames are not supported."
            )
        if by_nvidia and not is_area:
            size = (target[0], target[1])
            return cls("bilinear", size, (crop[0] / size[0], crop[1] / size[1]), size, letterbox)
        edge = options.get("shortest_image_edge") or target[0]
        if (kept := options.get("crop_fraction")) is None:
            kept = crop[0] / target[0] if crop else 1.0
        if is_area:
            return cls("area", (edge, edge), (kept, kept), (edge, edge), letterbox)
        return cls("bicubic", (edge, edge), (kept, kept), (target[0], target[1]), letterbox)

    def resized(self, size: tuple[int, int], height: int, width: int) -> tuple[int, int]:
        """Return what scaling to `size` makes of a frame of this height and width."""
        if self.method != "area":
            return size
        if max(height, width) > _MAX_ASPECT * min(height, width):
            raise ObservationError(
                f"A frame is over {_MAX_ASPECT} times as long as it is wide, which would make too "
                "many image tokens. Crop it as in training."
            )
        scale = size[0] / min(height, width)
        return round(height * scale), round(width * scale)

    def window(self, height: int, width: int) -> tuple[slice, slice]:
        """Return the rows and columns of the crop. Each method's library rounds its own way."""

        def middle(side: int, fraction: float) -> slice:
            kept = max(1, int(side * fraction) if self.method == "area" else round(side * fraction))
            start = round((side - kept) / 2) if self.method == "bilinear" else (side - kept) // 2
            return slice(start, start + kept)

        return middle(height, self.kept[0]), middle(width, self.kept[1])

    def model_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the size at which the network sees a camera's frame."""
        if self.letterbox:
            height = width = max(height, width)
        rows, columns = self.window(*self.resized(self.scaled, height, width))
        cropped = rows.stop - rows.start, columns.stop - columns.start
        return in_whole_tokens(*self.resized(self.size, *cropped))


def in_whole_tokens(height: int, width: int) -> tuple[int, int]:
    """Round a size as Qwen3-VL's image processor does, which also enlarges a small image."""
    rows, columns = round(height / _TOKEN_SIDE), round(width / _TOKEN_SIDE)
    if rows * columns * _TOKEN_SIDE**2 < _LEAST_PIXELS:
        scale = math.sqrt(_LEAST_PIXELS / (height * width))
        rows, columns = (math.ceil(side * scale / _TOKEN_SIDE) for side in (height, width))
    return rows * _TOKEN_SIDE, columns * _TOKEN_SIDE


@dataclass(frozen=True, eq=False, kw_only=True)
class Processing:
    """The steps before and after the network, for one embodiment."""

    embodiment: str
    slot: int
    """The index of the embodiment's own layers."""
    cameras: tuple[str, ...]
    timing: Timing
    frames: FrameRecipe
    frame_repeats: int = 1
    """LeRobot trains a base model that had a history on this many copies of the newest frames."""
    scaling: GroupScaling
    action_names: tuple[str, ...]
    plain_task: bool
    """Whether the task is put in lower case, without punctuation."""
    empty_task: str = ""
    """The text that stands in for an empty task."""
    backbone: str
    """The hub id or folder of the vision-language model, which has the tokenizer."""
    statistics: str
    """Where the statistics come from, as text for display."""
