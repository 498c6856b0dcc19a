"""Convert between Cosmos latents and the tokens of InternVLA-A1's generation expert."""

import torch
from torch import Tensor

from vla_ros.families.internvla_a1.cosmos import LATENT_SHAPE
from vla_ros.models.vision import patchify
from vla_ros.models.weights import Weights

_CHANNELS = LATENT_SHAPE[0]
_PATCH = 8
_SIDE = LATENT_SHAPE[1] // _PATCH
TOKENS_PER_FRAME = _SIDE**2


class LatentEmbedding:
    """Embeds latents [frames, 16, 32, 32] as tokens [frames, 16, width]."""

    def __init__(self, weights: Weights, width: int) -> None:
        # Two linear maps in a row are one: 67 million values become one million.
        widen = weights.stored("cosmos_in_proj.weight", width, _CHANNELS, 1, 1).float().flatten(1)
        widen_bias = weights.stored("cosmos_in_proj.bias", width).float()
        pool = weights.stored("downsample_conv.weight", width, width, _PATCH, _PATCH).float()
        pool_bias = weights.stored("downsample_conv.bias", width).float()
        kernel = (widen.T @ pool.flatten(2)).flatten(1)
        self._linear = weights.kernels.linear(kernel, pool_bias + pool.sum((2, 3)) @ widen_bias)

    def __call__(self, latents: Tensor) -> Tensor:
        return self._linear(patchify(latents, _PATCH)).float()


class LatentHead:
    """Turns tokens [frames, 16, width] back into latents."""

    def __init__(self, weights: Weights, width: int) -> None:
        # A transposed convolution whose stride is its size is a matrix product too.
        kernel = weights.stored("upsample_conv.weight", width, width, _PATCH, _PATCH)
        bias = weights.stored("upsample_conv.bias", width).repeat(_PATCH**2)
        self._spread = weights.kernels.linear(kernel.permute(2, 3, 1, 0).flatten(0, 2), bias)
        self._norm = weights.layer_norm("cosmos_out_layer_norm", width, epsilon=1e-5)
        self._out = weights.float32_linear("cosmos_out_proj", width, _CHANNELS)

    def __call__(self, tokens: Tensor) -> Tensor:
        cells = self._out(self._norm(self._spread(tokens).unflatten(-1, (_PATCH, _PATCH, -1))))
        grid = torch.permute(cells.unflatten(1, (_SIDE, _SIDE)), (0, 5, 1, 3, 2, 4))
        return grid.reshape(-1, *LATENT_SHAPE)
