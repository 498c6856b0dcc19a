"""Attention, rotary positions and the key/value cache."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Rotation(NamedTuple):
    """Rotary angles, [..., tokens, head size / 2], that pair channel i with i + half."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def by(cls, angles: Tensor) -> "Rotation":
        return cls(angles.cos(), angles.sin())

    def apply(self, heads: Tensor) -> Tensor:
        """Rotate [batch, tokens, heads, head size], in float32."""
        cos, sin = self.cos.unsqueeze(-2), self.sin.unsqueeze(-2)
        first, second = heads.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def rotary_frequencies(size: int, base: float, *, rounded: bool = False) -> Tensor:
    """`rounded` is for models that were cast to bfloat16, buffers and all, for training."""
    frequencies = 1.0 / base ** (torch.arange(0, size, 2, dtype=torch.float32) / size)
    return frequencies.bfloat16().float() if rounded else frequencies


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, live: Tensor | None = None, causal: bool = False
) -> Tensor:
    """From [batch, heads, tokens, size] each to [batch, tokens, heads * size].

    `live` [batch, keys] is false for padding. Causal queries are the last of the keys.
    """
    batch, heads, tokens, size = queries.shape
    groups, length = heads // keys.shape[1], keys.shape[2]
    mask = None if live is None else live[:, None, None, :]
    if causal and tokens > 1:
        past = torch.ones(tokens, length, dtype=torch.bool, device=keys.device)
        past = past.tril(length - tokens).repeat(groups, 1)
        mask = past if mask is None else mask & past
    # Heads that share keys become more rows of one head, so the keys are never repeated.
    grouped = queries.reshape(batch, heads // groups, groups * tokens, size)
    attended = functional.scaled_dot_product_attention(grouped, keys, values, mask)
    return attended.reshape(batch, heads, tokens, size).transpose(1, 2).flatten(2)


class KeyValueCache:
    """The keys and values of earlier tokens, layer by layer.

    `past` is [layers, 2, batch, heads, tokens, size] and is never written to. `room` reserves
    space, so that decoding and flow steps do not copy it again each time.
    """

    def __init__(
        self, past: Tensor | None = None, live: Tensor | None = None, room: int = 0
    ) -> None:
        self.length = 0 if past is None else past.shape[-2]
        if past is not None and room:
            past = functional.pad(past, (0, 0, 0, room))
        self._layers = [] if past is None else [(layer[0], layer[1]) for layer in past]
        self._live = live

    def join(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The earlier keys and values and then these, which stay only if `advance` follows."""
        if layer == len(self._layers):
            self._layers.append((keys, values))
            return keys, values
        start, end = self.length, self.length + keys.shape[2]
        all_keys, all_values = self._layers[layer]
        # Autograd forbids writing to what an earlier layer has used.
        if end > all_keys.shape[2] or keys.requires_grad or all_keys.requires_grad:
            all_keys = torch.cat([all_keys[:, :, :start], keys], dim=2)
            all_values = torch.cat([all_values[:, :, :start], values], dim=2)
            self._layers[layer] = (all_keys, all_values)
        else:
            all_keys[:, :, start:end] = keys
            all_values[:, :, start:end] = values
        return all_keys[:, :, :end], all_values[:, :, :end]

    def advance(self, tokens: int) -> None:
        self.length += tokens

    def live_keys(self, tokens: int) -> Tensor | None:
        """The mask for the earlier tokens and `tokens` more. Only a prompt has padding."""
        if self._live is None:
            return None
        later = self.length + tokens - self._live.shape[1]
        return functional.pad(self._live, (0, later), value=True)

    def stacked(self) -> Tensor:
        kept = [tensor[:, :, : self.length] for layer in self._layers for tensor in layer]
        return torch.stack(kept).unflatten(0, (-1, 2))
