"""A ResNet without its head, under torchvision's tensor names."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.models.kernels import Layer
from vla_ros.models.weights import Weights

_NAMED_PARTS = ("conv1", "bn1", "layer1", "layer2", "layer3", "layer4")
_STEM_WIDTH = 64
_EPSILON = 1e-5
_CHANNELS_PER_GROUP = 16


@dataclass(frozen=True, eq=False)
class _Block:
    layers: list[Layer]
    shortcut: Layer | None

    def __call__(self, x: Tensor) -> Tensor:
        hidden = x
        for layer in self.layers[:-1]:
            hidden = layer(hidden).relu_()
        return self.layers[-1](hidden).add_(self.shortcut(x) if self.shortcut else x).relu_()


class ResNet:
    """ResNet-18 to ResNet-152. Batch norms are folded into the convolutions.

    `size` is the (height, width) of the largest image. `parts` are the names of the first
    convolution, its norm and the four stages.
    """

    def __init__(
        self,
        weights: Weights,
        size: Sequence[int],
        parts: Sequence[str] = _NAMED_PARTS,
        *,
        group_norm: bool = False,
    ) -> None:
        self._group_norm = group_norm
        self._pixels = size[0] * size[1] // 16  # after the stem and its pooling
        self._stem = self._layer(weights.unquantized, (parts[0], parts[1]), 3, 7, stride=2)
        self.width = _STEM_WIDTH
        self._blocks = [
            self._block(weights / name / index, stride=2 if stage and not index else 1)
            for stage, name in enumerate(parts[2:])
            for index in range(weights.count(name))
        ]

    def __call__(self, images: Tensor) -> Tensor:
        """Map [batch, 3, H, W] to [batch, width, H / 32, W / 32], with the sides rounded up."""
        x = self._stem(images.contiguous(memory_format=torch.channels_last))
        x = functional.max_pool2d(x, 3, 2, 1).relu_()
        for block in self._blocks:
            x = block(x)
        return x

    @staticmethod
    def feature_size(size: Sequence[int]) -> tuple[int, int]:
        """Return the (height, width) of the features of an image of this size."""
        return -(-size[0] // 32), -(-size[1] // 32)

    def _block(self, weights: Weights, stride: int) -> _Block:
        self._pixels //= stride**2
        is_bottleneck, inputs, layers = weights.has("conv3.weight"), self.width, []
        shapes = [(1, 1), (3, stride), (1, 1)] if is_bottleneck else [(3, stride), (3, 1)]
        for number, shape in enumerate(shapes, 1):
            names = (f"conv{number}", f"bn{number}")
            layers.append(self._layer(weights, names, self.width, *shape))
            self.width = weights.size(f"{names[0]}.weight")
        if stride == 1 and inputs == self.width:
            return _Block(layers, None)
        return _Block(layers, self._layer(weights / "downsample", ("0", "1"), inputs, 1, stride))

    def _layer(
        self, weights: Weights, names: tuple[str, str], inputs: int, size: int, stride: int
    ) -> Layer:
        """Build a convolution and the norm that follows it."""
        name, norm = f"{names[0]}.weight", weights / names[1]
        outputs = weights.size(name, multiple_of=_CHANNELS_PER_GROUP)
        weight = weights.stored(name, outputs, inputs, size, size).float()

        def convolution(weight: Tensor, bias: Tensor) -> Layer:
            weight = weight.contiguous(memory_format=torch.channels_last)
            return weights.kernels.convolution(weight, bias, stride, size // 2, self._pixels)

        if self._group_norm:
            convolve = convolution(weight, torch.zeros(outputs))
            affine = norm.float32("weight", outputs), norm.float32("bias", outputs)
            groups = outputs // _CHANNELS_PER_GROUP
            return lambda x: functional.group_norm(convolve(x).float(), groups, *affine, _EPSILON)
        gain, bias, mean, variance = (
            norm.stored(each, outputs).float()
            for each in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain * (variance + _EPSILON).rsqrt()
        return convolution(weight * scale[:, None, None, None], bias - mean * scale)
