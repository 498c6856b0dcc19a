"""What a checkpoint records about its training data, beyond what running it needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Vectors = Mapping[str, tuple[float, ...]]


@dataclass(frozen=True)
class TrainingRecord:
    """What a checkpoint records of its training data. Any other field is empty."""

    state: Vectors = field(default_factory=dict)
    """The state's `mean` and `std`, and perhaps `min` and `max`: [width], in the policy's units."""
    action: Vectors = field(default_factory=dict)
    """The model's output has the same statistics. It is a delta where `delta_mask` is set."""
    cameras: tuple[str, ...] = ()
    """The keys of the cameras that got frames. A fine-tune may have left other slots empty."""
    frame_sizes: Vectors = field(default_factory=dict)
    """The height and width (pixels) of each camera's frames in the data set."""
    dataset_id: str = ""
    dataset_root: str = ""
    """The data set's hub id and its folder on the training machine, from train_config.json."""
    delta_bases: tuple[int, ...] = ()
    """The state column that each action column's delta is added to. Empty means its own."""

    @classmethod
    def from_json(cls, fields: Any) -> "TrainingRecord":
        """Raise ValueError for a malformed record, which a server may send."""
        try:
            state, action, sizes = (
                {name: tuple(map(float, values)) for name, values in fields[key].items()}
                for key in ("state", "action", "frame_sizes")
            )
            cameras = tuple(map(str, fields["cameras"]))
            dataset = str(fields["dataset_id"]), str(fields["dataset_root"])
            bases = tuple(map(int, fields.get("delta_bases", ())))
        except (TypeError, LookupError, AttributeError, OverflowError) as error:
            raise ValueError(error) from None
        if not all(
            len(size) == 2 and all(0 < x < math.inf for x in size) for size in sizes.values()
        ):
            raise ValueError("a frame size is invalid")
        return cls(state, action, cameras, sizes, *dataset, bases)
