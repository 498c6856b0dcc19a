"""A 3 x 3 convolution in a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3)."""

import torch
from torch import Tensor
from torch.nn import functional

_TILE, _WINDOW = 4, 6
# The polynomials are evaluated at these points and at infinity.
_POINTS = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)
_BAND_VALUES = 2**18  # so many stay in the cache from one transform to the next


def _evaluation(terms: int) -> Tensor:
    """Return the matrix from a polynomial's coefficients to its values at the points."""
    at_infinity = functional.one_hot(torch.tensor([terms - 1]), terms)
    return torch.cat([_POINTS[:, None] ** torch.arange(terms), at_infinity])


_INPUT_TRANSFORM = _evaluation(_WINDOW).inverse().T.float().contiguous()
_KERNEL_TRANSFORM = _evaluation(3).float()
_OUTPUT_TRANSFORM = _evaluation(_TILE).T.float().contiguous()


def _transform(matrix: Tensor, x: Tensor) -> Tensor:
    """Apply `matrix` [n, m] along both leading axes of [m, m, ...], to give [n, n, values]."""
    n, m = matrix.shape
    return torch.bmm(matrix.expand(n, n, m), (matrix @ x.reshape(m, -1)).view(n, m, -1))


class WinogradConvolution:
    """A float32 convolution with stride 1 and padding 1."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        kernels = _transform(_KERNEL_TRANSFORM, weight.float().permute(2, 3, 1, 0))
        self._kernels = kernels.view(-1, weight.shape[1], weight.shape[0])
        self._bias = bias.float()

    def __call__(self, x: Tensor) -> Tensor:
        frames, channels, height, width = x.shape
        padding = (0, 0, 1, 1 + -width % _TILE, 1, 1 + -height % _TILE)  # to fill the last tiles
        padded = functional.pad(x.permute(0, 2, 3, 1), padding).contiguous()
        windows = padded.unfold(1, _WINDOW, _TILE).unfold(2, _WINDOW, _TILE)
        rows, columns = windows.shape[1:3]
        pixels = x.new_empty(frames, rows, _TILE, columns, _TILE, len(self._bias))
        # Each band of rows reads all the kernels, so it should not be smaller than they are.
        bands = -(-windows[0].numel() // max(_BAND_VALUES, self._kernels.numel()))
        # Frames go one by one, so that a frame's bits do not depend on which others were cached.
        for frame, result in zip(windows, pixels, strict=True):
            for band, out in zip(frame.chunk(bands), result.chunk(bands), strict=True):
                values = _transform(_INPUT_TRANSFORM, band.permute(3, 4, 0, 1, 2))
                products = values.view(_WINDOW**2, -1, channels) @ self._kernels
                tiles = _transform(_OUTPUT_TRANSFORM, products).view(
                    _TILE, _TILE, *band.shape[:2], -1
                )
                torch.add(tiles.permute(2, 0, 3, 1, 4), self._bias, out=out)
        return pixels.flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2)
