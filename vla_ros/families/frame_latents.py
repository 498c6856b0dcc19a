"""A cache of what an encoder made of recent frames, so that each frame is encoded once."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
import xxhash
from torch import Tensor

from vla_ros.core.observation import Array

# Three cameras over a history gap, at one observation per control step, with room to spare.
_CAPACITY = 256

FrameEncoder = Callable[[Tensor], AbstractContextManager[Callable[[], Tensor]]]
"""Entering it starts to encode the frames, and gives a function that waits for their latents."""


def encode_later(encode: Callable[[Tensor], Tensor]) -> FrameEncoder:
    """Wrap an encoder in this process, which runs only when its result is asked for."""
    return lambda frames: nullcontext(lambda: encode(frames))


class FrameLatents:
    """An LRU cache keyed by pixels, so that a frame hits when it returns as the older one."""

    def __init__(self, encoder: FrameEncoder) -> None:
        self._encoder = encoder
        self._slots: OrderedDict[bytes, int] = OrderedDict()
        """Maps a frame's key to its row of `_store`. The least recently used comes first."""
        self._store: Tensor | None = None

    @contextmanager
    def encoding(
        self, frames: Sequence[Array], prepare: Callable[[int], Tensor]
    ) -> Iterator[Callable[[], Tensor]]:
        """Start to encode the uncached frames, and give a function that waits for all the latents.

        `prepare` gives the encoder's input for the frame at an index.
        """
        keys = [_fingerprint(frame) for frame in frames]
        missing = {key: index for index, key in enumerate(keys) if key not in self._slots}
        for key in keys:
            if key not in missing:
                self._slots.move_to_end(key)
        if not missing:
            yield lambda: self._gather(keys)
            return
        with self._encoder(torch.stack([prepare(index) for index in missing.values()])) as wait:

            def finish() -> Tensor:
                for key, latent in zip(missing, wait(), strict=True):
                    self._keep(key, latent)
                return self._gather(keys)

            yield finish

    def _keep(self, key: bytes, latent: Tensor) -> None:
        if self._store is None:
            # One block: a lasting tensor per frame would fragment the heap without end.
            self._store = latent.new_zeros(_CAPACITY, *latent.shape)
        is_full = len(self._slots) == _CAPACITY
        slot = self._slots.popitem(last=False)[1] if is_full else len(self._slots)
        self._store[slot] = latent
        self._slots[key] = slot

    def _gather(self, keys: list[bytes]) -> Tensor:
        assert self._store is not None
        return torch.stack([self._store[self._slots[key]] for key in keys])


def _fingerprint(frame: Array) -> bytes:
    digest = xxhash.xxh3_128(repr(frame.shape).encode())
    digest.update(frame.data)
    return digest.digest()
