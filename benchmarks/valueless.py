"""Run a policy on meta tensors, which have shapes and no values, and watch each of its stages."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from vla_ros import Observation
from vla_ros.backends.backend import Backend
from vla_ros.backends.stored_weights import StoredWeights
from vla_ros.core.request import make_request
from vla_ros.families import native
from vla_ros.families.loading import policy_class, read_checkpoint
from vla_ros.settings.policy import policy_settings

META = torch.device("meta")


class _Shapes(StoredWeights):
    """Reads only the files' headers."""

    def read(self, name: str) -> Tensor:
        return torch.empty(self.shape(name), device=META)

    def read_rows(self, name: str, rows: Sequence[int]) -> Tensor:
        return torch.zeros(len(rows), *self.shape(name)[1:])


def watch_chunk(
    keywords: dict[str, Any],
    observation: Observation,
    backend: Backend,
    watch: Callable[[str], AbstractContextManager[object]],
) -> None:
    """Predict once with a backend on `META`. Each stage runs within `watch(its name)`."""

    def stage(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*inputs: Tensor | None) -> Any:
            inputs = tree_map_only(Tensor, lambda x: torch.empty_like(x, device=META), inputs)
            with watch(name):
                outputs = function(*inputs)
            return tree_map_only(Tensor, lambda x: torch.zeros_like(x, device="cpu"), outputs)

        return run

    settings = policy_settings(keywords)
    checkpoint = read_checkpoint(settings)
    with (
        mock.patch.object(native, "StoredWeights", _Shapes),
        mock.patch.object(backend, "stage", stage),
    ):
        policy = policy_class(checkpoint)(checkpoint, settings, backend)
    policy.predict(make_request(checkpoint.info, observation))
