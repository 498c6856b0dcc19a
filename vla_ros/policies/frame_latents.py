"""Cosmos latents, worked out once per frame."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
import xxhash
from torch import Tensor

from vla_ros.core.observation import Array

# Three cameras over a history gap, at one observation per control step, with room to spare.
_CAPACITY = 256

FrameEncoder = Callable[[Tensor], AbstractContextManager[Callable[[], Tensor]]]
"""Starts on the frames when entered, and gives a function that waits for their latents."""


def encode_later(encode: Callable[[Tensor], Tensor]) -> FrameEncoder:
    """An encoder in this process, which can only take its turn."""

    @contextmanager
    def start(frames: Tensor) -> Iterator[Callable[[], Tensor]]:
        yield lambda: encode(frames)

    return start


class FrameLatents:
    """Frames are known by their pixels, so the older frame hits when it was once the newest."""

    def __init__(self, encoder: FrameEncoder) -> None:
        self._encoder = encoder
        self._cache: OrderedDict[bytes, Tensor] = OrderedDict()

    @contextmanager
    def encoding(
        self, frames: Sequence[Array], prepare: Callable[[int], Tensor]
    ) -> Iterator[Callable[[], Tensor]]:
        """Start on the frames that are not cached. The function gives the latents of all.

        `prepare` gives the encoder's input for the frame of an index.
        """
        keys = [_fingerprint(frame) for frame in frames]
        missing = {key: index for index, key in enumerate(keys) if key not in self._cache}
        if not missing:
            yield lambda: self._gather(keys)
            return
        with self._encoder(torch.stack([prepare(index) for index in missing.values()])) as wait:

            def finish() -> Tensor:
                self._cache.update(zip(missing, (latent.clone() for latent in wait()), strict=True))
                return self._gather(keys)

            yield finish

    def _gather(self, keys: list[bytes]) -> Tensor:
        for key in keys:
            self._cache.move_to_end(key)
        while len(self._cache) > _CAPACITY:
            self._cache.popitem(last=False)
        return torch.stack([self._cache[key] for key in keys])


def _fingerprint(frame: Array) -> bytes:
    digest = xxhash.xxh3_128(repr(frame.shape).encode())
    digest.update(frame.data)
    return digest.digest()
