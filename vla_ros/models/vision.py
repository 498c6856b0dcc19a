"""The vision transformer of SigLIP, DINOv2 and Qwen3-VL, which differ in names and switches."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from vla_ros.models.attention import Rotation
from vla_ros.models.kernels import Layer, Mlp
from vla_ros.models.weights import Weights

HEADS = 16  # most towers have this many, and no tensor's shape tells the number
# In a trained tower, int8's error comes mostly from the first blocks and the last layer.
_UNQUANTIZED_BLOCKS = 4


@dataclass(frozen=True)
class BlockLayout:
    """A vision block's activation, tensor names and head count. The defaults are timm's."""

    activation: Callable[[Tensor], Tensor]
    norms: tuple[str, str] = ("norm1", "norm2")
    qkv: tuple[str, ...] = ("attn.qkv",)
    projection: str = "attn.proj"
    mlp: tuple[str, str] = ("mlp.fc1", "mlp.fc2")
    branch_scales: tuple[str, ...] = ()
    heads: int = HEADS
    sensitive_projections: bool = False
    """If set, the query, key and value projections are not quantized."""


class _Block(NamedTuple):
    attention_norm: Layer
    qkv: Layer
    projection: Layer
    mlp_norm: Layer
    mlp: Layer
    branch_scales: list[Tensor]
    heads: int
    attend: Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]


def _run_block(block: _Block, x: Tensor, rotation: Rotation | None) -> Tensor:
    heads = block.qkv(block.attention_norm(x)).unflatten(-1, (3 * block.heads, -1))
    queries_and_keys, values = heads.split(2 * block.heads, dim=2)
    if rotation is not None:
        queries_and_keys = rotation.apply(queries_and_keys).to(values.dtype)
    queries, keys = queries_and_keys.transpose(1, 2).chunk(2, dim=1)
    attended = block.attend(queries, keys, values.transpose(1, 2), None)
    branch = block.projection(attended.transpose(1, 2).flatten(2))
    x = x + (branch * block.branch_scales[0] if block.branch_scales else branch)
    branch = block.mlp(block.mlp_norm(x))
    return x + (branch * block.branch_scales[1] if block.branch_scales else branch)


class VisionBlocks:
    """Runs pre-norm blocks over [images, tokens, width]. Attention stays within an image."""

    def __init__(self, weights: Weights, layout: BlockLayout, width: int, depth: int) -> None:
        first = min(_UNQUANTIZED_BLOCKS, depth // 3)
        sources = [weights.unquantized] * first + [weights] * (depth - first)
        self._blocks = [
            _load_block(source / index, layout, width, is_last=index == depth - 1)
            for index, source in enumerate(sources)
        ]
        self._run_block = weights.kernels.fuse(_run_block)
        self._in_slices = weights.kernels.in_slices

    def __call__(
        self, x: Tensor, rotation: Rotation | None = None, taps: Collection[int] = ()
    ) -> Tensor:
        """Return the output, followed along the last axis by those of the blocks in `taps`."""

        def run(images: Tensor) -> Tensor:
            tapped = []
            for index, block in enumerate(self._blocks):
                images = self._run_block(block, images, rotation)
                if index in taps:
                    tapped.append(images)
            return torch.cat([images, *tapped], dim=-1) if tapped else images

        return self._in_slices(run, x)


def _load_block(weights: Weights, layout: BlockLayout, width: int, *, is_last: bool) -> _Block:
    hidden = weights.size(f"{layout.mlp[0]}.weight")
    qkv_rows = dict.fromkeys(layout.qkv, 3 * width // len(layout.qkv))
    up = weights.linear(layout.mlp[0], width, hidden, bias=True)
    down = (weights.unquantized if is_last else weights).linear(
        layout.mlp[1], hidden, width, bias=True
    )
    qkv_source = weights.unquantized if layout.sensitive_projections else weights
    return _Block(
        weights.layer_norm(layout.norms[0], width),
        qkv_source.merged_linear(qkv_rows, width, bias=True),
        weights.linear(layout.projection, width, width, bias=True),
        weights.layer_norm(layout.norms[1], width),
        weights.kernels.mlp(Mlp(up, layout.activation, down)),
        [weights.float32(name, width) for name in layout.branch_scales],
        layout.heads,
        weights.kernels.attend,
    )


def patchify(images: Tensor, size: int) -> Tensor:
    """Cut [images, channels, H, W] into [images, patches, channels * size * size], row by row."""
    grid = images.unflatten(3, (-1, size)).unflatten(2, (-1, size))
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)


class PatchEmbedding:
    """Embeds [images, 3, H, W] as [images, patches, width], with a matrix product per patch."""

    def __init__(self, weights: Weights) -> None:
        self.width = weights.size("weight", multiple_of=HEADS)
        self.size = weights.size("weight", axis=3)
        kernel = weights.stored("weight", self.width, 3, self.size, self.size)
        bias = weights.stored("bias", self.width)
        self._linear = weights.unquantized.kernels.linear(kernel.flatten(1), bias)

    def count(self, image_size: tuple[int, int]) -> int:
        return (image_size[0] // self.size) * (image_size[1] // self.size)

    def __call__(self, images: Tensor) -> Tensor:
        return self._linear(patchify(images, self.size))


def prepend(tokens: Tensor, x: Tensor) -> Tensor:
    """Put the same [1, n, width] tokens before every sequence of a batch."""
    return torch.cat([tokens.expand(x.shape[0], -1, -1), x], dim=1)
