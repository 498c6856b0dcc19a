"""`vla-ros serve`, which describes its model and takes noise, guidance and whole histories."""

import dataclasses
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from vla_ros.core.errors import MessageError, ObservationError, PredictionError, VlaError
from vla_ros.core.input_limits import MAX_IMAGE_SIDE
from vla_ros.core.observation import Array, Prediction, Request
from vla_ros.core.policy_info import Origin, PolicyInfo, info_from_json, noise_shape
from vla_ros.runtime.remote.dialect import Dialect, checked_array, checked_seconds
from vla_ros.runtime.remote.wire import EXTENSION, EXTENSION_VERSION, printable
from vla_ros.sensing.resize import shrink
from vla_ros.settings.policy import PolicySettings

_MAX_SIZE = 4096
_OTHER_VERSION = (
    "It runs another version of vla_ros. Install the same on both sides: `vla-ros --version` "
    "shows it."
)
_REFUSALS = {
    "ObservationError": ObservationError,
    "MessageError": ObservationError,
    "PredictionError": PredictionError,
}


class OwnServer(Dialect):
    """The dialect of `vla-ros serve`: openpi's messages, extended under the key `vla_ros`."""

    keeps_idle_connections = True

    def __init__(self, greeting: Any, settings: PolicySettings) -> None:
        if not isinstance(greeting, dict) or greeting.get("version") != EXTENSION_VERSION:
            raise MessageError(_OTHER_VERSION)
        self._greeting, self._settings, self._sent = greeting, settings, 0
        self._update_device(greeting)

    def describe(self, ask: Callable[[dict[str, Any]], Any]) -> PolicyInfo:
        pinned = self._settings.checkpoint_sha256.lower()
        if pinned and pinned != self._greeting.get("checkpoint_sha256"):
            raise MessageError(
                "It has not verified the weights that `checkpoint_sha256` names. Give the server "
                "that parameter too."
            )
        self._info = _checked_info(self._greeting.get("info"))
        warnings = (*map(_sentence, self._info.warnings), *self._ignored_settings())
        return dataclasses.replace(self._info, warnings=warnings)

    def encode(self, request: Request) -> dict[str, Any]:
        self._sent += 1
        self._cameras = list(request.images)
        message = {
            "images": {key: list(map(self._fit, frames)) for key, frames in request.images.items()},
            "state": request.state,
            "prompt": request.task,
            EXTENSION: {"id": self._sent, "foresight": self._settings.foresight},
        }
        if self._info.environment_width:
            message["environment_state"] = request.environment_state
        if self._info.noise_width:
            message |= {
                "noise": request.noise,
                "guidance": request.guidance and vars(request.guidance),
            }
        return message

    def decode(self, reply: Any) -> Prediction:
        ours = reply.get(EXTENSION) if isinstance(reply, dict) else None
        if not isinstance(ours, dict) or ours.get("id") != self._sent:
            raise MessageError("The reply is not the one to this request.")
        self._update_device(ours)
        horizon, warnings = self._info.horizon, ours.get("warnings")
        return Prediction(
            checked_array("actions", reply.get("actions"), (horizon, self._info.action_width)),
            checked_array("normalized", ours.get("normalized"), (horizon, None)),
            checked_seconds(ours.get("timings")),
            self._checked_foresight(ours.get("foresight") if self._settings.foresight else {}),
            [_sentence(each) for each in warnings[:8]] if isinstance(warnings, list) else [],
        )

    def refusal(self, text: str) -> VlaError | None:
        kind, _, message = text.partition(": ")
        return _REFUSALS[kind](_sentence(message)) if kind in _REFUSALS else None

    def _fit(self, frame: Array) -> Array:
        return shrink(frame, self._info) if self._settings.shrink_images else frame

    def _update_device(self, fields: dict[str, Any]) -> None:
        """Record the server's device. Every reply names it, since the server may fall back."""
        self.precision = printable(fields.get("precision"), 20)
        self.device = f"{printable(fields.get('device'))}, on the server"
        self.cosmos_device = printable(fields.get("cosmos_device") or "")

    def _ignored_settings(self) -> Iterator[str]:
        """Yield a warning for each of our parameters that the server has set differently."""
        settings = self._settings
        unmet = {
            "precision": settings.precision not in ("auto", self.precision),
            "engine": settings.engine not in ("auto", self._info.engine),
            "num_steps": settings.num_steps not in (0, self._info.flow_steps),
            "delta_mask": settings.delta_mask not in ((), self._info.delta_mask),
            "center_crop": settings.center_crop
            not in (None, self._info.image_fit == "stretch_and_crop"),
            "foresight": settings.foresight and self._greeting.get("foresight") is not True,
        }
        for name in filter(unmet.get, unmet):
            yield f"The server has another `{name}`, and its own counts. Set it there."

    def _checked_foresight(self, pictures: Any) -> dict[str, Array]:
        if not isinstance(pictures, dict) or not all(
            camera in self._cameras
            and isinstance(picture, np.ndarray)
            and (picture.dtype, picture.shape[2:]) == (np.uint8, (3,))
            for camera, picture in pictures.items()
        ):
            raise MessageError("`foresight` is not an RGB picture per camera.")
        return pictures


def _sentence(text: object) -> str:
    return printable(text, 600)


def _checked_info(fields: Any) -> PolicyInfo:
    """Validate the types and sizes in a server's description of its model."""
    hints = typing.get_type_hints(PolicyInfo)
    # A default in place of a field that the server does not know could change the actions.
    if not isinstance(fields, dict) or hints.keys() - fields.keys() - {"files"}:
        raise MessageError(_OTHER_VERSION)
    try:
        # The server's paths mean nothing here.
        info = info_from_json({name: () if name == "files" else fields[name] for name in hints})
    except (TypeError, ValueError, LookupError):
        raise MessageError("Its description of the model is invalid.") from None
    del hints["_training"]  # which `info_from_json` has validated
    for name, hint in hints.items():
        value, kinds = getattr(info, name), typing.get_args(hint) or (hint,)
        is_tuple = typing.get_origin(hint) is tuple
        items = value if is_tuple and isinstance(value, tuple) else [value]
        if isinstance(value, tuple) != is_tuple or any(type(x) not in kinds for x in items):
            raise MessageError(f"Its description of the model has an invalid `{name}`.")
    inputs = len(info.cameras) or info.environment_width
    counts = (info.history, info.horizon, info.action_width, info.rows_to_play, inputs)
    widths = (
        info.state_width,
        info.environment_width,
        *noise_shape(info),
        info.history_gap,
        info.flow_steps,
    )
    if not (
        all(0 < count <= _MAX_SIZE for count in counts)
        and all(0 <= width <= _MAX_SIZE for width in widths)
        and [0 < side <= MAX_IMAGE_SIDE for side in info.image_size] == [True, True]
        and [0 < share <= 1 for share in info.image_crop] == [True, True]
        and len(info.state_centre) == len(info.state_deviation) in (0, info.state_width)
        and Origin.of(info) is not Origin.OTHER_SERVER
    ):
        raise MessageError("Its description of the model has impossible sizes.")
    return info
