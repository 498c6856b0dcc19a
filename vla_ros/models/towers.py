"""The vision encoders (towers): embeddings and output layers around the shared blocks."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.models.attention import Rotation, rotary_frequencies
from vla_ros.models.kernels import tanh_gelu
from vla_ros.models.vision import (
    HEADS,
    BlockLayout,
    PatchEmbedding,
    VisionBlocks,
    patchify,
    prepend,
)
from vla_ros.models.weights import Weights


class SiglipTower:
    """SigLIP encodes [images, 3, H, W] in -1..1 as [images, tokens, width].

    The defaults are PaliGemma's. With `position_grid`, the position table has that many patches
    per side whatever the size of the square image, and each patch takes the entry it starts in.
    """

    _LAYOUT = BlockLayout(
        tanh_gelu,
        norms=("layer_norm1", "layer_norm2"),
        qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        projection="self_attn.out_proj",
    )

    def __init__(
        self,
        weights: Weights,
        image_size: tuple[int, int],
        *,
        head_size: int | None = None,
        position_grid: int | None = None,
    ) -> None:
        self._patches = PatchEmbedding(weights / "embeddings.patch_embedding")
        self.width, self.tokens = self._patches.width, self._patches.count(image_size)
        table = "embeddings.position_embedding.weight"
        if position_grid:
            side = image_size[0] // self._patches.size
            index = torch.arange(side) * position_grid // side
            grid = weights.stored(table, position_grid**2, self.width)
            rows = (index[:, None] * position_grid + index).flatten()
            self._positions = weights.to_device(grid[rows])
        else:
            self._positions = weights.float32(table, self.tokens, self.width)
        layout = replace(self._LAYOUT, heads=self.width // head_size if head_size else HEADS)
        depth = weights.count("encoder.layers")
        self._blocks = VisionBlocks(weights / "encoder.layers", layout, self.width, depth)
        self._norm = weights.layer_norm("post_layernorm", self.width)

    def __call__(self, images: Tensor) -> Tensor:
        return self._norm(self._blocks(self._patches(images) + self._positions))


class TimmTower:
    """OpenVLA's DINOv2 or SigLIP encodes normalized [images, 3, H, W] as [images, tokens, width].

    The output is the patch tokens of the second-to-last block, without a final norm.
    """

    def __init__(self, weights: Weights, image_size: tuple[int, int], *, dino: bool) -> None:
        self._patches = PatchEmbedding(weights / "patch_embed.proj")
        self.width, self.tokens = self._patches.width, self._patches.count(image_size)
        self._positions = weights.float32("pos_embed", 1, self.tokens, self.width)
        self._leading = None
        if dino:
            class_token = weights.float32("cls_token", 1, 1, self.width)
            registers = weights.float32("reg_token", 1, 4, self.width)
            self._leading = torch.cat([class_token, registers], dim=1)
        scales = ("ls1.scale_factor", "ls2.scale_factor") if dino else ()
        layout = BlockLayout(functional.gelu, branch_scales=scales)
        self._blocks = VisionBlocks(
            weights / "blocks", layout, self.width, weights.count("blocks") - 1
        )

    def __call__(self, images: Tensor) -> Tensor:
        x = self._patches(images) + self._positions
        if self._leading is not None:
            x = prepend(self._leading, x)
        return self._blocks(x)[:, -self.tokens :]


class QwenTower:
    """Qwen3-VL's encoder and patch merger, without its deepstack outputs.

    It maps square [images, 3, H, W] in 0..1 to [images, 64, outputs].
    """

    IMAGE_SIZE = 256
    MERGED_SIDE = 8
    """The output is a square with this many tokens per side."""

    _PATCH = 16
    _SIDE = IMAGE_SIZE // _PATCH
    _LAYOUT = BlockLayout(tanh_gelu, mlp=("mlp.linear_fc1", "mlp.linear_fc2"))

    def __init__(self, weights: Weights, outputs: int, *, rounded_frequencies: bool) -> None:
        patches, merger = weights / "patch_embed.proj", weights / "merger"
        width = patches.size("weight", multiple_of=4 * HEADS)
        # The kernel sees the same frame twice in time, so its two slices add up.
        kernel = patches.stored("weight", width, 3, 2, self._PATCH, self._PATCH).float().sum(2)
        self._embed = weights.kernels.linear(kernel.flatten(1), patches.stored("bias", width))

        table = weights.stored("pos_embed.weight", 48 * 48, width).float().T.reshape(1, -1, 48, 48)
        table = functional.interpolate(table, self._SIDE, mode="bilinear", align_corners=True)
        self._positions = weights.to_device(table.flatten(2).mT.contiguous())

        frequencies = rotary_frequencies(width // HEADS // 2, 10000.0, rounded=rounded_frequencies)
        rows_and_columns = torch.cartesian_prod(torch.arange(self._SIDE), torch.arange(self._SIDE))
        angles = (rows_and_columns[:, :, None] * frequencies).flatten(1)
        self._rotation = Rotation.by(weights.to_device(angles))

        self._blocks = VisionBlocks(
            weights / "blocks", self._LAYOUT, width, weights.count("blocks")
        )
        self._norm = merger.layer_norm("norm", width)
        self._up = merger.linear("linear_fc1", 4 * width, 4 * width, bias=True)
        self._down = merger.linear("linear_fc2", 4 * width, outputs, bias=True)

    def __call__(self, images: Tensor) -> Tensor:
        # `antialias` selects another cubic kernel even when enlarging. Its overshoot is kept.
        images = functional.interpolate(images, self.IMAGE_SIZE, mode="bicubic", antialias=True)
        x = self._embed(patchify(2 * images - 1, self._PATCH)) + self._positions
        x = self._norm(self._blocks(x, self._rotation))
        squares = x.unflatten(1, (self.MERGED_SIDE, 2, self.MERGED_SIDE, 2)).transpose(2, 3)
        return self._down(functional.gelu(self._up(squares.flatten(3).flatten(1, 2)))).float()
