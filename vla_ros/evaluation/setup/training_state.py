"""Where the state lay in the training data, as far as a checkpoint's statistics tell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vla_ros.checkpoints.checkpoint import Checkpoint, FlowCheckpoint
from vla_ros.core.observation import Array

FULL_TURN = 2 * math.pi


@dataclass(frozen=True, eq=False)
class TrainingState:
    """In the policy's units. A range of quantiles counts as two deviations to either side."""

    centre: Array
    deviation: Array

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "TrainingState | None":
        if not isinstance(checkpoint, FlowCheckpoint):
            return None
        state = checkpoint.scaling.state
        origin, spread = state.origin.astype(np.float64), state.spread.astype(np.float64)
        if state.bottom:
            return cls(origin + spread, spread / 2)
        is_identity = not origin.any() and (spread == 1).all()
        return None if is_identity else cls(origin, spread)

    @property
    def low(self) -> Array:
        return self.centre - 2 * self.deviation

    @property
    def high(self) -> Array:
        return self.centre + 2 * self.deviation

    def exceeds_radians(self, columns: Sequence[int]) -> bool:
        """Whether most of these joints went further than an arm's can in radians."""
        reach = np.maximum(abs(self.low), abs(self.high))[list(columns)]
        return bool(len(reach) and np.median(reach) > FULL_TURN)
