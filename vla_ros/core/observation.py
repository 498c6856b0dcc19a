"""What goes into a policy and what comes out."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


class NoStamp(int):
    """The stamp of an observation that was given none. It reads as 0, which is a valid stamp."""


@dataclass(frozen=True, eq=False)
class Observation:
    """The input of one inference: images, state and task."""

    images: Mapping[str, Sequence[Array] | Array]
    """Each camera's frames, oldest first. A frame is RGB uint8 [H, W, 3] of any size. It is empty
    for a policy without cameras."""
    state: ArrayLike | None = None
    """The state [width], in the checkpoint's order and units. If `state_history` is over 1, it
    may be [history, width], oldest first; the oldest row stands in for any that are missing."""
    task: str = ""
    stamp_ns: int = NoStamp()
    """Capture time in nanoseconds. With `seed`, it determines the noise. Without it, each call of
    `Policy.predict` gets new noise."""
    environment_state: ArrayLike | None = None
    """What is known of the objects, [environment_width], for a policy that takes it. It may have
    a history, as `state` may."""


@dataclass(frozen=True, eq=False)
class Guidance:
    """Real-time chunking: the rows of the last chunk that the new one should agree with."""

    leftover: ArrayLike
    """Unplayed rows of `Prediction.actions`; row 0 is due when the new row 0 is."""
    delay: int = 0
    """How many rows will have been played by the time the new chunk arrives."""
    horizon: int = 10
    """The row at which the guidance weight reaches zero."""
    schedule: str = "linear"
    """How the weight decays: linear, exp, ones or zeros."""
    max_weight: float = 10.0


@dataclass(frozen=True, eq=False)
class Prediction:
    """A chunk of actions."""

    actions: Array
    """The actions, float32 [horizon, action width] in robot units, with deltas already added."""
    normalized: Array
    """The model's output before unnormalization: [horizon, at least the action width]."""
    timings: Mapping[str, float] = field(default_factory=dict)
    """The seconds that each stage took."""
    foresight: Mapping[str, Array] = field(default_factory=dict)
    """The RGB uint8 frame that the model expects from each camera, when `foresight` is on."""
    warnings: Sequence[str] = ()


def seeded_noise(seed: int, stamp_ns: int, shape: tuple[int, ...]) -> Array:
    """Return noise that follows from seed and stamp, so a replay gives the live run's actions."""
    return np.random.default_rng([seed, stamp_ns % 2**64]).standard_normal(shape, np.float32)


@dataclass(frozen=True, eq=False)
class Request:
    """An observation that has been checked against a checkpoint, with its noise."""

    images: Mapping[str, Sequence[Array]]
    """The cameras, under the checkpoint's keys and in its order. Each has its whole history."""
    state: Array
    """The state is [width], or [state_history, width] where that is over 1."""
    task: str
    noise: Array
    guidance: Guidance | None = None
    normalized_state: Array | None = None
    """A caller that does its own preprocessing gives this to a flow model in place of `state`.
    That caller's frames may be float32, from 0 to 255."""
    environment_state: Array | None = None
    """It is shaped like `state`, with `environment_width` columns; None if that is 0."""


def generator_seed(seed: int, request: Request) -> int:
    """Return the seed for a model that draws further noise, as DDPM does at each step."""
    return (seed + zlib.crc32(request.noise.tobytes())) % 2**32
