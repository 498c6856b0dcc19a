"""Find the parts of an observation under the keys that openpi's clients use."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vla_ros.core.errors import ObservationError, listing
from vla_ros.core.observation import Array, Guidance
from vla_ros.runtime.remote.wire import printable

_STATE_KEYS = ("state", "observation/state", "observation.state")
_DROID_STATE_KEYS = ("observation/joint_position", "observation/gripper_position")
_MAX_CAMERAS, _MAX_NAME_LENGTH = 16, 200


def find_images(message: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the images by camera name, from `images` or from the `observation/NAME` keys."""
    images = message.get("images")
    if images is None:
        images = {
            key: value
            for key, value in message.items()
            if isinstance(key, str) and key.startswith("observation") and _is_image(value)
        }
    named = isinstance(images, dict) and all(
        isinstance(name, str) and len(name) <= _MAX_NAME_LENGTH for name in images
    )
    if not named or not 0 < len(images) <= _MAX_CAMERAS:
        raise ObservationError(
            f"Send 1 to {_MAX_CAMERAS} images, as `images` by camera name or as "
            f"`observation/NAME`. The message's keys are: {printable(listing(message))}."
        )
    return images


def read_frames(camera: str, given: Any, limit: int) -> tuple[list[Array], bool]:
    """Return 1 to `limit` RGB uint8 [H, W, 3] frames, and whether the client sent a history."""
    is_history = isinstance(given, list) or (isinstance(given, np.ndarray) and given.ndim == 4)
    frames = given if is_history else [given]
    if not 1 <= len(frames) <= limit:
        raise ObservationError(f"Camera {camera} has {len(frames)} frames. Send 1 to {limit}.")
    return [_frame(camera, frame) for frame in frames], is_history


def find_state(message: Mapping[Any, Any]) -> Any:
    """Return the state under one of its keys, else DROID's joints and gripper, else None."""
    for key in _STATE_KEYS:
        if key in message:
            return message[key]
    if not any(key in message for key in _DROID_STATE_KEYS):
        return None
    try:
        parts = [message[key] for key in _DROID_STATE_KEYS if key in message]
        return np.concatenate([np.atleast_1d(np.asarray(part, np.float64)) for part in parts])
    except (TypeError, ValueError):
        raise ObservationError(f"{listing(_DROID_STATE_KEYS)} must be rows of numbers.") from None


def find_environment_state(message: Mapping[Any, Any]) -> Any:
    keys = (f"{prefix}environment_state" for prefix in ("", "observation/", "observation."))
    return next((message[key] for key in keys if key in message), None)


def find_prompt(message: Mapping[Any, Any]) -> str | None:
    prompt = message.get("prompt")
    if isinstance(prompt, bytes):
        try:
            return prompt.decode()
        except UnicodeDecodeError:
            raise ObservationError("`prompt` is not valid UTF-8. Check its encoding.") from None
    if prompt is not None and not isinstance(prompt, str):
        raise ObservationError(f"`prompt` must be text, not {type(prompt).__name__}.")
    return prompt


def find_stamp(message: Mapping[Any, Any]) -> int | None:
    stamp = message.get("stamp_ns")
    if stamp is not None and type(stamp) is not int:
        raise ObservationError(f"`stamp_ns` must be a whole number, not {type(stamp).__name__}.")
    return stamp


def find_guidance(message: Mapping[Any, Any]) -> Guidance | None:
    if (fields := message.get("guidance")) is None:
        return None
    try:
        return Guidance(**fields)  # `make_request` checks the values
    except TypeError:
        raise ObservationError(
            "`guidance` must be a map of the array `leftover` and, optionally, the text "
            "`schedule` and the numbers `delay`, `horizon` and `max_weight`."
        ) from None


def _is_image(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, np.ndarray) and first.ndim >= 3 and 3 in first.shape[-3::2]


def _frame(camera: str, frame: Any) -> Array:
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or 3 not in frame.shape[::2]:
        found = list(frame.shape) if isinstance(frame, np.ndarray) else type(frame).__name__
        raise ObservationError(
            f"A frame of {camera} is {found}. Send an RGB array of [H, W, 3] or [3, H, W]."
        )
    if frame.dtype.kind == "f" and frame.size:
        if not 0 <= frame.min() <= frame.max() <= 1:
            raise ObservationError(
                f"A frame of {camera} has floats from {frame.min():g} to {frame.max():g}. Send "
                "them from 0 to 1, or as uint8."
            )
        frame = np.rint(255 * frame.astype(np.float32)).astype(np.uint8)
    return frame if frame.shape[2] == 3 else frame.transpose(1, 2, 0)
