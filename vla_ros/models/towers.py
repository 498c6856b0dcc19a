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
        depth = weights.count("blocks") - 1
        self._blocks = VisionBlocks(weights / "blocks", layout, self.width, depth)
        weights.skip(f"blocks.{depth}", "norm", "attn_pool")

    def __call__(self, images: Tensor) -> Tensor:
        x = self._patches(images) + self._positions
        if self._leading is not None:
            x = prepend(self._leading, x)
        return self._blocks(x)[:, -self.tokens :]


class QwenTower:
    """Qwen3-VL encodes [images, 3, H, W] in -1..1, with one token for each 32 x 32 pixels.

    The result is [images, tokens, outputs], followed along the last axis by as many features from
    each of the `deepstack` blocks.
    """

    _PATCH = 16
    _TABLE_SIDE = 48
    _LAYOUT = BlockLayout(
        tanh_gelu, mlp=("mlp.linear_fc1", "mlp.linear_fc2"), sensitive_projections=True
    )

    def __init__(
        self,
        weights: Weights,
        outputs: int,
        *,
        deepstack: tuple[int, ...] = (),
        rounded_frequencies: bool = False,
    ) -> None:
        patches, side = weights / "patch_embed.proj", self._TABLE_SIDE
        self._width = width = patches.size("weight", multiple_of=4 * HEADS)
        # The kernel sees the same frame twice in time, so its two slices add up.
        kernel = patches.stored("weight", width, 3, 2, self._PATCH, self._PATCH).float().sum(2)
        exact = weights.unquantized
        self._embed = exact.kernels.linear(kernel.flatten(1), patches.stored("bias", width))
        table = weights.float32("pos_embed.weight", side * side, width)
        self._table = table.view(1, side, side, width).permute(0, 3, 1, 2)
        frequencies = rotary_frequencies(width // HEADS // 2, 10000.0, rounded=rounded_frequencies)
        self._frequencies = weights.to_device(frequencies)

        depth = max([weights.count("blocks"), *(index + 1 for index in deepstack)])
        self._blocks = VisionBlocks(weights / "blocks", self._LAYOUT, width, depth)
        self._deepstack = deepstack
        self._mergers = [_PatchMerger(exact / "merger", width, outputs, norm_width=width)]
        for index in range(len(deepstack)):
            merger = exact / "deepstack_merger_list" / index
            self._mergers.append(_PatchMerger(merger, width, outputs, norm_width=4 * width))

    @classmethod
    def grid(cls, height: int, width: int) -> tuple[int, int]:
        """Return the rows and columns of an image's tokens."""
        return height // (2 * cls._PATCH), width // (2 * cls._PATCH)

    def __call__(self, images: Tensor) -> Tensor:
        sides = [side // self._PATCH for side in images.shape[2:]]
        table = functional.interpolate(self._table, sides, mode="bilinear", align_corners=True)
        places = torch.cartesian_prod(*(torch.arange(side, device=images.device) for side in sides))
        rotation = Rotation.by((places[:, :, None] * self._frequencies).flatten(1))
        x = self._embed(patchify(images, self._PATCH)) + table.flatten(2).mT
        x = self._blocks(x, rotation, self._deepstack)
        squares = x.unflatten(1, (sides[0] // 2, 2, sides[1] // 2, 2)).transpose(2, 3).flatten(1, 2)
        parts = zip(self._mergers, squares.split(self._width, dim=-1), strict=True)
        return torch.cat([merge(part) for merge, part in parts], dim=-1)


class _PatchMerger:
    """Maps [images, tokens, 2, 2, width] to [images, tokens, outputs].

    Its norm covers `norm_width` values: one patch, or all four.
    """

    def __init__(self, weights: Weights, width: int, outputs: int, *, norm_width: int) -> None:
        self._norm = weights.layer_norm("norm", norm_width)
        self._up = weights.linear("linear_fc1", 4 * width, 4 * width, bias=True)
        self._down = weights.linear("linear_fc2", 4 * width, outputs, bias=True)

    def __call__(self, squares: Tensor) -> Tensor:
        x = self._norm(squares.flatten(2).unflatten(2, (-1, len(self._norm.gain)))).flatten(2)
        return self._down(functional.gelu(self._up(x))).float()
