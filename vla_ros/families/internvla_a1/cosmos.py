"""The Cosmos CI8x8 image tokenizer.

The encoder also runs on torch 2.4.1 under DirectML, so it keeps to plain operators.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.models.kernels import Layer
from vla_ros.models.weights import Weights

IMAGE_SIZE = 256
LATENT_SHAPE = (16, 32, 32)

_GROUPS = 32
_HAAR_CHANNELS = 48


def _group_norm(weights: Weights, width: int) -> Layer:
    gain, bias = weights.float32("weight", width), weights.float32("bias", width)
    return lambda x: functional.group_norm(x.float(), _GROUPS, gain, bias, 1e-6)


class _ResidualBlock:
    def __init__(self, weights: Weights, inputs: int) -> None:
        self.outputs = outputs = weights.size("conv1.weight", multiple_of=_GROUPS)
        self._norm1 = _group_norm(weights / "norm1", inputs)
        self._conv1 = weights.convolution("conv1", inputs, outputs, 3)
        self._norm2 = _group_norm(weights / "norm2", outputs)
        self._conv2 = weights.convolution("conv2", outputs, outputs, 3)
        self._shortcut = None
        if inputs != outputs:
            self._shortcut = weights.convolution("nin_shortcut", inputs, outputs, 1)

    def __call__(self, x: Tensor) -> Tensor:
        branch = self._conv1(functional.silu(self._norm1(x)))
        branch = self._conv2(functional.silu(self._norm2(branch)))
        return (self._shortcut(x) if self._shortcut else x).float() + branch


class _Attention:
    def __init__(self, weights: Weights, width: int) -> None:
        self._norm = _group_norm(weights / "norm", width)
        self._qkv = [weights.convolution(name, width, width, 1) for name in "qkv"]
        self._out = weights.convolution("proj_out", width, width, 1)

    def __call__(self, x: Tensor) -> Tensor:
        normed = self._norm(x)
        queries, keys, values = (layer(normed).flatten(2) for layer in self._qkv)
        scores = torch.bmm(queries.transpose(1, 2), keys).float() * x.shape[1] ** -0.5
        attended = torch.bmm(values, scores.softmax(-1).to(values.dtype).transpose(1, 2))
        return x + self._out(attended.reshape(x.shape))


class _Sequence:
    """A sequence of layers, each built for the output width of the previous one."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.layers: list[Layer] = []

    def add_convolution(
        self, weights: Weights, name: str, size: int, outputs: int = 0, stride: int = 1
    ) -> None:
        outputs = outputs or weights.size(f"{name}.weight", multiple_of=_GROUPS)
        self.layers.append(weights.convolution(name, self.width, outputs, size, stride))
        self.width = outputs

    def add_block(self, weights: Weights) -> None:
        block = _ResidualBlock(weights, self.width)
        self.layers.append(block)
        self.width = block.outputs

    def add_middle(self, weights: Weights) -> None:
        self.add_block(weights / "block_1")
        self.layers.append(_Attention(weights / "attn_1", self.width))
        self.add_block(weights / "block_2")

    def add_output(self, weights: Weights, outputs: int) -> None:
        self.layers += [_group_norm(weights / "norm_out", self.width), functional.silu]
        self.add_convolution(weights, "conv_out", 3, outputs)

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x.float()


def _butterfly(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    """Return the Haar transform of a 2 x 2 block. It is its own inverse but for a factor."""
    return [a + b + c + d, a + b - c - d, a - b + c - d, a - b - c + d]


class CosmosEncoder:
    """Encodes [frames, 3, H, W] in 0..1 as latents [frames, 16, 32, 32], each frame on its own."""

    def __init__(self, weights: Weights) -> None:
        encoder = weights / "encoder"
        # The stored wavelet is 1 / sqrt(2) rounded to bfloat16, and training saw that value.
        self._haar_factor = encoder.to_device(
            encoder.stored("patcher.wavelets", 2).float().prod() / 2
        )
        self._network = network = _Sequence(_HAAR_CHANNELS)
        network.add_convolution(encoder, "conv_in", 3)
        for level in range(3):
            for block in range(2):
                network.add_block(encoder / f"down.{level}.block.{block}")
            if level == 0:
                network.layers.append(lambda x: functional.pad(x, (0, 1, 0, 1)))
                network.add_convolution(encoder, "down.0.downsample.conv", 3, stride=2)
        network.add_middle(encoder / "mid")
        network.add_output(encoder, LATENT_SHAPE[0])
        network.add_convolution(weights, "quant_conv", 1, LATENT_SHAPE[0])

    def __call__(self, frames: Tensor) -> Tensor:
        if not frames.is_cpu:
            return self._encode(frames)
        # A batch's attention scores take 4 MiB a frame. The number of frames varies with the cache,
        # and blocks of that size would let the heap grow at some later chunk.
        return torch.cat([self._encode(frame) for frame in frames.split(1)])

    def _encode(self, frames: Tensor) -> Tensor:
        x = 2 * functional.interpolate(frames, (IMAGE_SIZE, IMAGE_SIZE), mode="bilinear") - 1
        for _ in range(2):
            corners = (x[:, :, row::2, column::2] for row in (0, 1) for column in (0, 1))
            x = torch.cat(_butterfly(*corners), dim=1) * self._haar_factor
        return self._network(x)


class CosmosDecoder:
    """Decodes latents [frames, 16, 32, 32] to [frames, 3, 256, 256], nominally in -1..1."""

    def __init__(self, weights: Weights) -> None:
        decoder = weights / "decoder"
        self._haar_factor = decoder.float32("unpatcher.wavelets", 2).prod() * 2
        self._network = network = _Sequence(LATENT_SHAPE[0])
        network.add_convolution(weights, "post_quant_conv", 1, LATENT_SHAPE[0])
        network.add_convolution(decoder, "conv_in", 3)
        network.add_middle(decoder / "mid")
        for level in (2, 1, 0):
            for block in range(3):
                network.add_block(decoder / f"up.{level}.block.{block}")
            if level == 2:
                network.layers.append(lambda x: functional.interpolate(x, scale_factor=2.0))
                network.add_convolution(decoder, "up.2.upsample.conv", 3)
        network.add_output(decoder, _HAAR_CHANNELS)

    def __call__(self, latents: Tensor) -> Tensor:
        x = self._network(latents)
        for _ in range(2):
            corners = torch.stack(_butterfly(*x.chunk(4, dim=1)), dim=2).flatten(1, 2)
            x = functional.pixel_shuffle(corners, 2) * self._haar_factor
        return x
