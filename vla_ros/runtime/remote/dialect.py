"""What differs between the kinds of server."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from vla_ros.core.errors import MessageError, PredictionError, VlaError
from vla_ros.core.observation import Array, Prediction, Request
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.runtime.remote.wire import printable


class Dialect(ABC):
    """Encodes requests and decodes replies for one kind of server.

    Bad replies raise MessageError.
    """

    precision, device, cosmos_device = "unknown", "an openpi server", ""
    keeps_idle_connections = False
    advice = ""
    """What to check when the server reports a failure."""

    @abstractmethod
    def describe(self, ask: Callable[[dict[str, Any]], Any]) -> PolicyInfo:
        """Return the model's description. `ask` sends a request, if the greeting is not enough."""

    @abstractmethod
    def encode(self, request: Request) -> dict[str, Any]: ...

    @abstractmethod
    def decode(self, reply: Any) -> Prediction: ...

    def failure(self, reply: Any) -> str | None:
        """Return the server's message, if this reply reports a failure."""
        is_error = isinstance(reply, dict) and str(reply.get("type")) == "error"
        return str(reply.get("message")) if is_error else None

    def refusal(self, text: str) -> VlaError | None:
        """Return the error that a text frame reports, if it concerns only this request."""
        return None


def checked_array(name: str, value: Any, shape: tuple[int | None, ...]) -> Array:
    """Return `value` as finite float32 of this shape, in which None is any length but zero."""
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
    """Convert a server's timings to seconds. They are only for display, so bad ones are dropped."""
    items = list(timings.items())[:32] if isinstance(timings, dict) else []
    return {
        printable(name, 40): scale * value
        for name, value in items
        if isinstance(value, int | float) and 0 <= value < 1e9
    }
