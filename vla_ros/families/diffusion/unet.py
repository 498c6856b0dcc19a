"""Diffusion Policy's U-Net over a chunk's rows. Its activations are [rows, channels]."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.families.diffusion.checkpoint import LAST_GROUPS, DiffusionCheckpoint
from vla_ros.models.kernels import Layer, Linear
from vla_ros.models.weights import Weights

_EPSILON = 1e-5
_LEAST_PACKED = 2**19  # with fewer weights, calling a packed product costs more than it saves


@dataclass(frozen=True, eq=False)
class _Convolution:
    """A 1-D convolution as one matrix product, which every backend has packed or quantized."""

    product: Layer
    size: int
    stride: int

    @classmethod
    def of(cls, weights: Weights, weight: Tensor, bias: Tensor, stride: int = 1) -> "_Convolution":
        """Build it from `weight` [outputs, inputs, size]."""
        matrix, size = weight.mT.flatten(1), weight.shape[-1]
        if matrix.numel() < _LEAST_PACKED:
            return cls(Linear(weights.to_device(matrix), weights.to_device(bias)), size, stride)
        return cls(weights.kernels.linear(matrix, bias), size, stride)

    def __call__(self, x: Tensor) -> Tensor:
        if self.size > 1:  # in memory, the rows of a window follow each other
            width, padding = x.shape[1], self.size // 2
            flat = torch.constant_pad_nd(x, (0, 0, padding, padding)).flatten()
            x = flat.unfold(0, self.size * width, self.stride * width).contiguous()
        return self.product(x).float()


def _convolution(
    weights: Weights, inputs: int, outputs: int, size: int, stride: int = 1
) -> _Convolution:
    weight, bias = weights.stored("weight", outputs, inputs, size), weights.stored("bias", outputs)
    return _Convolution.of(weights, weight, bias, stride)


def _upsampling(weights: Weights, width: int) -> Layer:
    """Build a transposed convolution of size 4 and stride 2.

    Two neighbouring input rows give the two output rows that lie between them.
    """
    taps = weights.stored("weight", width, width, 4).transpose(0, 1)
    weight = torch.cat([taps[..., [2, 0]], taps[..., [3, 1]]])
    convolve = _Convolution.of(weights, weight, weights.stored("bias", width).repeat(2))
    return lambda x: convolve(x).view(-1, width)[1:-1]


def _activated(weights: Weights, inputs: int, outputs: int, size: int, groups: int) -> Layer:
    """Build a convolution that is followed by a group norm and Mish."""
    convolve = _convolution(weights / "block.0", inputs, outputs, size)
    gain, bias = (weights.float32(f"block.1.{name}", outputs) for name in ("weight", "bias"))

    def run(x: Tensor) -> Tensor:
        normed = torch.group_norm(convolve(x).T[None], groups, gain, bias, _EPSILON)
        return functional.mish(normed)[0].T

    return run


class _Block:
    """A residual block. Between its convolutions, FiLM shifts and perhaps scales each channel."""

    def __init__(
        self, weights: Weights, inputs: int, outputs: int, spec: DiffusionCheckpoint
    ) -> None:
        self._first = _activated(weights / "conv1", inputs, outputs, spec.kernel_size, spec.groups)
        self._second = _activated(
            weights / "conv2", outputs, outputs, spec.kernel_size, spec.groups
        )
        self._shortcut = None
        if inputs != outputs:
            self._shortcut = _convolution(weights / "residual_conv", inputs, outputs, 1)
        self._scales = spec.film_scales

    def __call__(self, x: Tensor, film: Iterator[Tensor]) -> Tensor:
        hidden = self._first(x)
        if self._scales:
            scale, shift = next(film), next(film)
            hidden = torch.addcmul(shift, hidden, scale)
        else:
            hidden = hidden + next(film)
        return self._second(hidden) + (self._shortcut(x) if self._shortcut else x)


class UNet:
    """Predicts the noise or the clean sample. `times` are those of the denoising steps.

    FiLM's values are a sum of two parts. That of the time is computed once when it is built, and
    that of the `observed` values once per chunk.
    """

    def __init__(
        self, weights: Weights, spec: DiffusionCheckpoint, observed: int, times: Tensor
    ) -> None:
        embedded = functional.mish(_embed(weights / "diffusion_step_encoder", times))
        time_width, joints, widths = embedded.shape[1], spec.info.action_width, spec.widths
        of_time, of_observation = [], []
        self._film_widths: list[int] = []

        def block(name: str, inputs: int, outputs: int) -> _Block:
            """Build the next block. They must be built in the order in which they run."""
            parts = [outputs] * (2 if spec.film_scales else 1)
            film = (weights / name).float32_linear(
                "cond_encoder.1", time_width + observed, sum(parts)
            )
            of_time.append(functional.linear(embedded, film.weight[:, :time_width], film.bias))
            of_observation.append(film.weight[:, time_width:])
            self._film_widths += parts
            return _Block(weights / name, inputs, outputs, spec)

        def pair(name: str, inputs: int, outputs: int) -> tuple[_Block, _Block]:
            return block(f"{name}.0", inputs, outputs), block(f"{name}.1", outputs, outputs)

        self._down = [
            pair(f"down_modules.{level}", *sizes)
            for level, sizes in enumerate(itertools.pairwise((joints, *widths)))
        ]
        self._halve = [
            _convolution(weights / f"down_modules.{level}.2", width, width, 3, stride=2)
            for level, width in enumerate(widths[:-1])
        ]
        self._middle = pair("mid_modules", widths[-1], widths[-1])
        self._up = [
            (
                pair(f"up_modules.{level}", 2 * inputs, outputs),
                _upsampling(weights / f"up_modules.{level}.2", outputs),
            )
            for level, (inputs, outputs) in enumerate(itertools.pairwise(widths[::-1]))
        ]
        self._last = _activated(
            weights / "final_conv.0", widths[0], widths[0], spec.kernel_size, LAST_GROUPS
        )
        head = weights.float32("final_conv.1.weight", joints, widths[0], 1)[..., 0]
        self._head = Linear(head, weights.float32("final_conv.1.bias", joints))
        self._film_of_time = torch.cat(of_time, dim=1)
        self._film_of_observation = Linear(torch.cat(of_observation))

    def film(self, observed: Tensor) -> Tensor:
        """Return every block's FiLM values, [steps, values], for the vector `observed`."""
        return self._film_of_time + self._film_of_observation(functional.mish(observed))

    def __call__(self, x: Tensor, step_film: Tensor) -> Tensor:
        """Map a noisy sample [rows, joints] and a row of `film` to [rows, joints]."""
        film, skipped = iter(step_film.split_with_sizes(self._film_widths)), []
        for (first, second), halve in itertools.zip_longest(self._down, self._halve):
            skipped.append(second(first(x, film), film))
            x = halve(skipped[-1]) if halve else skipped[-1]
        for block in self._middle:
            x = block(x, film)
        for (first, second), double in self._up:
            x = double(second(first(torch.cat([x, skipped.pop()], dim=1), film), film))
        return self._head(self._last(x))


def _embed(weights: Weights, times: Tensor) -> Tensor:
    """Return the embeddings [steps, width] of the denoising steps' times."""
    width = weights.size("3.weight", multiple_of=2)
    frequencies = (torch.arange(width // 2) * (-math.log(10000) / (width // 2 - 1))).exp()
    angles = weights.to_device(times[:, None] * frequencies)
    hidden = weights.float32_linear("1", width, 4 * width)(
        torch.cat([angles.sin(), angles.cos()], dim=1)
    )
    return weights.float32_linear("3", 4 * width, width)(functional.mish(hidden))
