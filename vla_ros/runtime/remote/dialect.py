"""What differs between the servers that speak the openpi protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from vla_ros.core.errors import MessageError, PredictionError, VlaError
from vla_ros.core.observation import Array, Prediction, Request
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.runtime.remote.wire import printable


class Dialect(ABC):
    """Whatever is wrong with a server's message is a MessageError."""

    precision, device, cosmos_device = "unknown", "an openpi server", ""
    keeps_idle_connections = False

    @abstractmethod
    def describe(self, ask: Callable[[dict[str, Any]], Any]) -> PolicyInfo: ...

    @abstractmethod
    def encode(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def decode(self, reply: Any) -> Prediction: ...

    def refusal(self, text: str) -> VlaError | None:
        """The error that a text frame stands for, if it is one that leaves the server sound."""
        return None


def checked_array(name: str, value: Any, shape: tuple[int | None, ...]) -> Array:
    """Finite float32. None in `shape` is any length but zero."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        found = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise MessageError(f"`{name}` is {found}, not an array of floats.")
    sides = zip(shape, value.shape, strict=False)
    if value.ndim != len(shape) or not value.size or any(a not in (None, b) for a, b in sides):
        expected = ", ".join(str(side or "any") for side in shape)
        raise MessageError(f"`{name}` has the shape {list(value.shape)}, not [{expected}].")
    with np.errstate(over="ignore", invalid="ignore"):
        array = value.astype(np.float32)
    if not np.isfinite(array).all():
        raise PredictionError(
            f"The server's `{name}` are not finite. Check its checkpoint, and `units`."
        )
    return array


def checked_seconds(timings: Any, scale: float = 1.0) -> dict[str, float]:
    """Figures are only for display, so those that make no sense are left out."""
    items = list(timings.items())[:32] if isinstance(timings, dict) else []
    return {
        printable(name, 40): scale * value
        for name, value in items
        if isinstance(value, int | float) and 0 <= value < 1e9
    }
