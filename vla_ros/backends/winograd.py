"""A 3 x 3 convolution in a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3)."""

import torch
from torch import Tensor
from torch.nn import functional

_TILE, _WINDOW = 4, 6
# The polynomials are evaluated at these points and at infinity.
_POINTS = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)


def _evaluation(terms: int) -> Tensor:
    """Return the matrix from a 2-D polynomial's coefficients to its values at the points."""
    at_infinity = functional.one_hot(torch.tensor([terms - 1]), terms)
    along_one = torch.cat([_POINTS[:, None] ** torch.arange(terms), at_infinity])
    return torch.kron(along_one, along_one)


_INPUT_TRANSFORM = _evaluation(_WINDOW).inverse().T.float()
_KERNEL_TRANSFORM = _evaluation(3).float()
_OUTPUT_TRANSFORM = _evaluation(_TILE).T.float()


class WinogradConvolution:
    """A float32 convolution with stride 1 and padding 1."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        taps = weight.float().permute(2, 3, 1, 0).reshape(9, -1)
        self._kernels = (_KERNEL_TRANSFORM @ taps).view(-1, weight.shape[1], weight.shape[0])
        self._bias = bias.float()

    def __call__(self, x: Tensor) -> Tensor:
        # Frames go one by one, so that a frame's bits do not depend on which others were cached.
        return torch.cat([self._convolve(frame) for frame in x.split(1)]).permute(0, 3, 1, 2)

    def _convolve(self, x: Tensor) -> Tensor:
        frames, _, height, width = x.shape
        below, right = -height % _TILE, -width % _TILE  # these fill the last tiles
        padding = (0, 0, 1, 1 + right, 1, 1 + below)
        padded = functional.pad(x.permute(0, 2, 3, 1), padding).contiguous()
        windows = padded.unfold(1, _WINDOW, _TILE).unfold(2, _WINDOW, _TILE)
        values = _INPUT_TRANSFORM @ windows.permute(4, 5, 0, 1, 2, 3).reshape(_WINDOW**2, -1)
        products = values.view(_WINDOW**2, -1, x.shape[1]) @ self._kernels
        tiles = (_OUTPUT_TRANSFORM @ products.flatten(1)).view(_TILE, _TILE, *windows.shape[:3], -1)
        pixels = tiles.permute(2, 3, 0, 4, 1, 5).reshape(frames, height + below, width + right, -1)
        return pixels[:, :height, :width].add_(self._bias)
