"""The Muon optimizer, in float32. torch's own uses bfloat16, which most CPUs only emulate."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.05
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # Jordan et al., 2024
_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """Moves each matrix by its orthogonalized momentum, about as far as AdamW would."""

    def __init__(self, matrices: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(matrices, {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        used = [matrix for matrix in group["params"] if matrix.grad is not None]
        for shape in {matrix.shape for matrix in used}:
            matrices = [matrix for matrix in used if matrix.shape == shape]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            updates = 0.2 * max(shape) ** 0.5 * _orthogonalized(gradients.lerp(momentum, _MOMENTUM))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix -= group["lr"] * (update + _WEIGHT_DECAY * matrix)


def _orthogonalized(x: Tensor) -> Tensor:
    """Bring the singular values of [matrices, rows, columns] near 1, by Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalized(x.mT).mT
    a, b, c = _POLYNOMIAL
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
