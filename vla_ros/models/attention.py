"""Rotary positions, and the key/value cache with its attention masks."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# CUDA's attention would copy a mask whose rows do not start at multiples of this.
_MASK_ALIGNMENT = 16


class Rotation(NamedTuple):
    """Rotary position embedding (RoPE), which pairs channel i with i + head size / 2.

    Each field is what one channel of a pair adds to both, [..., tokens, 1, 2, head size / 2].
    """

    from_first: Tensor
    from_second: Tensor

    @classmethod
    def by(cls, angles: Tensor) -> "Rotation":
        """Return the rotation by `angles` [..., tokens, head size / 2]."""
        sin = angles.sin()
        table = torch.stack([-sin, angles.cos(), sin], dim=-2).unsqueeze(-3)
        return cls(table[..., 1:, :], table[..., :2, :])

    def apply(self, heads: Tensor) -> Tensor:
        """Rotate [batch, tokens, heads, head size], in float32."""
        first, second = heads.unflatten(-1, (2, -1)).chunk(2, dim=-2)
        return torch.addcmul(first * self.from_first, second, self.from_second).flatten(-2)


def rotary_frequencies(size: int, base: float, *, rounded: bool = False) -> Tensor:
    """Return RoPE's inverse frequencies, [size / 2].

    `rounded` reproduces a model whose buffers were cast to bfloat16 for training.
    """
    frequencies = 1.0 / base ** (torch.arange(0, size, 2, dtype=torch.float32) / size)
    return frequencies.bfloat16().float() if rounded else frequencies


class MultimodalRotary:
    """Qwen3-VL's RoPE, whose positions have the axes time, row and column."""

    def __init__(
        self, size: int, base: float, device: torch.device, *, rounded: bool = False
    ) -> None:
        self.frequencies = rotary_frequencies(size, base, rounded=rounded).to(device)
        # Frequencies take turns between the axes; the last few are time's.
        index = torch.arange(size // 2)
        self._axes = torch.where(index < 60, index % 3, 0).to(device)

    def __call__(self, positions: Tensor) -> Rotation:
        """Return the rotation for `positions` [batch, tokens, 3]."""
        return Rotation.by(positions.index_select(-1, self._axes) * self.frequencies)


class KeyValueCache:
    """The keys and values of earlier tokens, layer by layer.

    `kv` is [layers, 2, batch, heads, tokens, size] and is never written to. `key_mask` [batch,
    prefix tokens] is false for padding. `reserve` preallocates that many more tokens, so that
    decoding and flow steps do not copy the cache each time.
    """

    def __init__(
        self, kv: Tensor | None = None, key_mask: Tensor | None = None, reserve: int = 0
    ) -> None:
        self.length = 0 if kv is None else kv.shape[-2]
        if kv is not None and reserve:
            kv = functional.pad(kv, (0, 0, 0, reserve))
        self._layers = [] if kv is None else [(layer[0], layer[1]) for layer in kv]
        self._key_mask = key_mask
        self._masks: dict[object, Tensor] = {}

    def join(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cached keys and values followed by these, which only `advance` keeps.

        Both are [batch, heads, tokens, size], and the keys get the values' dtype.
        """
        if layer == len(self._layers):
            keys = keys.to(values.dtype, copy=True)  # a view would keep the queries in memory
            self._layers.append((keys, values))
            return keys, values
        start, end = self.length, self.length + keys.shape[2]
        all_keys, all_values = self._layers[layer]
        # Autograd forbids writing to what an earlier layer has used.
        if end > all_keys.shape[2] or keys.requires_grad or all_keys.requires_grad:
            all_keys = torch.cat([all_keys[:, :, :start], keys.to(values.dtype)], dim=2)
            all_values = torch.cat([all_values[:, :, :start], values], dim=2)
            self._layers[layer] = (all_keys, all_values)
        else:
            all_keys[:, :, start:end] = keys
            all_values[:, :, start:end] = values
        return all_keys[:, :, :end], all_values[:, :, :end]

    def layer(self, layer: int) -> tuple[Tensor, Tensor]:
        """Return one layer's cached keys and values."""
        keys, values = self._layers[layer]
        return keys[:, :, : self.length], values[:, :, : self.length]

    def advance(self, tokens: int) -> None:
        self.length += tokens

    def mask_for(self, queries: Tensor, new_keys: int, causal_rows: int) -> Tensor | None:
        """Return what to add to the attention scores, or None if no key is hidden.

        `queries` is [batch, key heads, tokens, group, size]. The keys are the cached ones and
        `new_keys` more, and the first `causal_rows` tokens do not see later ones. The result is
        [batch or 1, 1, tokens * group or 1, keys], and is made once for all layers and flow steps.
        """
        tokens, group = queries.shape[2:4]
        length, causal_rows = self.length + new_keys, min(causal_rows, tokens - 1)
        if self._key_mask is None and not causal_rows:
            return None
        key = (length, tokens, group, causal_rows)
        if key not in self._masks:
            batch = 1 if self._key_mask is None else len(self._key_mask)
            rows = (tokens, group) if causal_rows else (1, 1)
            mask = queries.new_zeros(batch, 1, *rows, length + -length % _MASK_ALIGNMENT)
            if self._key_mask is not None:
                padding = ~self._key_mask[:, None, None, None]
                mask[..., : padding.shape[-1]].masked_fill_(padding, -math.inf)
            if causal_rows:
                later = queries.new_full((causal_rows, tokens), -math.inf).triu(1)
                mask[:, :, :causal_rows, :, self.length : length].add_(later[:, None])
            self._masks[key] = mask.flatten(2, 3)[..., :length]
        return self._masks[key]

    def stacked(self) -> Tensor:
        """Return the cache as one tensor, in the layout of the constructor's `kv`."""
        kept = [tensor[:, :, : self.length] for layer in self._layers for tensor in layer]
        return torch.stack(kept).unflatten(0, (-1, 2))
