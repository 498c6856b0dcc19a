"""Validate a caller's observation against a checkpoint, before it leaves this process."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vla_ros.core.errors import ObservationError, SettingsError, listing
from vla_ros.core.input_limits import MAX_IMAGE_SIDE, check_task
from vla_ros.core.observation import Array, Guidance, Observation, Request, seeded_noise
from vla_ros.core.policy_info import (
    PolicyInfo,
    accepts_state_width,
    describe_state_width,
    noise_shape,
    observed_cameras,
)

_SCHEDULES = ("linear", "exp", "ones", "zeros")
_STILL = 1e-3  # a standard deviation that is no motion in radians, degrees or metres


def make_request(
    info: PolicyInfo,
    observation: Observation,
    *,
    seed: int = 0,
    noise: ArrayLike | None = None,
    guidance: Guidance | None = None,
) -> Request:
    """Validate the arguments of `Policy.predict` and add the noise. Raise ObservationError."""
    _check_type("observation", observation, Observation)
    if not isinstance(observation.images, Mapping):
        raise ObservationError(f"`images` must map cameras to frames: {listing(info.cameras)}.")
    given = dict(
        zip(observed_cameras(info, observation.images), observation.images.values(), strict=True)
    )
    images = {key: _history(key, given[key], info.history) for key in info.cameras if key in given}
    check_task_argument(observation.task)
    if not info.noise_width and (noise is not None or guidance is not None):
        raise ObservationError(f"{info.family} takes neither noise nor guidance. Leave them out.")
    if not info.flow_steps and isinstance(guidance, Guidance):
        raise ObservationError(f"{info.family} has no real-time chunking. Leave out `guidance`.")
    shape = noise_shape(info)
    if noise is None:
        with _converting("stamp_ns", "a whole number of nanoseconds"):
            noise = seeded_noise(seed, int(observation.stamp_ns), shape)
    noise = _finite("noise", noise)
    if noise.shape != shape:
        raise ObservationError(f"`noise` must be {list(shape)}, not {list(noise.shape)}.")
    guidance = _guidance(info, guidance)
    state, objects = _state(info, observation.state), _environment_state(info, observation)
    # Text that is pasted from a web page has these. They look like spaces, but are other tokens.
    task = observation.task.replace("\N{NO-BREAK SPACE}", " ")
    return Request(images, state, task, noise, guidance, environment_state=objects)


def still_state_warnings(info: PolicyInfo, state: Array) -> list[str]:
    """Warn of state values that were constant in training and now differ.

    Normalization divides by their deviation, so one encoder tick becomes an enormous input.
    """
    if len(info.state_centre) != state.shape[-1] or not state.size:
        return []
    center, deviation = np.array(info.state_centre), np.array(info.state_deviation)
    distances = np.atleast_2d(abs(state - center)).max(axis=0)
    moved = (deviation < _STILL) & (distances > 20 * deviation + 1e-6 * np.maximum(abs(center), 1))
    return [
        f"The state's column {column} stayed at {center[column]:g} in training and now differs, "
        "which normalization magnifies. Give that value, or pass `stats` with a wider spread."
        for column in np.flatnonzero(moved)
    ]


def check_task_argument(task: str) -> None:
    """Raise ObservationError unless `task` is valid text within the size limit."""
    if not isinstance(task, str):
        raise ObservationError(f"`task` must be text, not {type(task).__name__}.")
    try:
        check_task(task)
    except SettingsError as error:
        raise ObservationError(f"`task`: {error}") from None


def synthetic_observations(
    info: PolicyInfo,
    cameras: Sequence[str],
    task: str,
    *,
    size: tuple[int, ...] = (),
    chained: bool = False,
) -> Iterator[Observation]:
    """Yield seeded random observations for warm-up and benchmarks, near the training states.

    No `cameras` means all, and no `size` (height, width) the model's own. When `chained`, the older
    frames of each history are the previous observation's, as they are in a live run.
    """
    random = np.random.default_rng(0)
    images: dict[str, list[Array]] = {camera: [] for camera in cameras or info.cameras}
    shape = (*(size or info.image_size), 3)
    center, deviation = info.state_centre or 0, np.array(info.state_deviation or 1)
    for stamp in itertools.count():
        for camera, history in images.items():
            kept = history[1:] if chained else []
            new = random.integers(0, 256, (info.history - len(kept), *shape), np.uint8)
            images[camera] = [*kept, *new]
        state = center + deviation * random.normal(0, 0.1, info.state_width)
        objects = np.zeros(info.environment_width) if info.environment_width else None
        yield Observation(dict(images), state, task, stamp, objects)


def _history(camera: str, given: Sequence[Array] | Array, length: int) -> list[Array]:
    """Return exactly `length` frames, oldest first. A short history repeats its first frame."""
    with _converting(camera, "RGB uint8 [H, W, 3] frames"):
        is_history = isinstance(given, list | tuple) or np.ndim(given) == 4
        frames = [np.asarray(frame) for frame in (given if is_history else [given])]
    if not 1 <= len(frames) <= length:
        expected = "1 frame" if length == 1 else f"1 to {length} frames, oldest first"
        raise ObservationError(f"Camera {camera} has {len(frames)} frames. Give {expected}.")
    for frame in frames:
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
            raise ObservationError(
                f"A frame of {camera} is {frame.dtype} {list(frame.shape)}. Give RGB uint8 "
                "[H, W, 3]."
            )
        if not frame.size or max(frame.shape) > MAX_IMAGE_SIDE:
            raise ObservationError(
                f"A frame of {camera} is {list(frame.shape)}. Sides may be 1 to {MAX_IMAGE_SIDE}."
            )
    frames = [np.ascontiguousarray(frame) for frame in frames]
    return frames[:1] * (length - len(frames)) + frames


def _state(info: PolicyInfo, given: ArrayLike | None) -> Array:
    if not info.state_width:
        return np.zeros(0, np.float32)
    state = np.zeros(0) if given is None else _finite("state", given)
    fits = state.ndim > 0 and accepts_state_width(info, state.shape[-1])
    fix = "Give one value per joint that it was trained with, grippers included."
    return _rows(info, "state", state, fits, describe_state_width(info), fix)


def _environment_state(info: PolicyInfo, observation: Observation) -> Array | None:
    if not (width := info.environment_width):
        return None
    name, given = "environment_state", observation.environment_state
    values = np.zeros(0) if given is None else _finite(name, given)
    fix = f"Give the values that its data set has as observation.{name}."
    return _rows(info, name, values, values.shape[-1:] == (width,), str(width), fix)


def _rows(info: PolicyInfo, name: str, values: Array, fits: bool, takes: str, fix: str) -> Array:
    """Return the whole history of a vector. `fits` says whether its width is that of `takes`."""
    is_history = values.ndim == 2 and 1 <= len(values) <= info.state_history
    if not (values.ndim == 1 or is_history) or not fits:
        found = f"{len(values)} values" if values.ndim == 1 else f"the shape {list(values.shape)}"
        if info.state_history > 1:
            takes += f" values, or up to {info.state_history} rows of them"
        raise ObservationError(f"`{name}` has {found}, but this checkpoint takes {takes}. {fix}")
    rows = np.atleast_2d(values)
    rows = np.concatenate([rows[:1]] * (info.state_history - len(rows)) + [rows])
    return rows if info.state_history > 1 else rows[0]


def _guidance(info: PolicyInfo, guidance: Any) -> Guidance | None:
    if guidance is None or guidance is False:
        return None
    _check_type("guidance", guidance, Guidance)
    leftover = _finite("leftover", guidance.leftover)
    if not leftover.size:
        return None
    if leftover.ndim != 2 or leftover.shape[1] != info.action_width:
        raise ObservationError(
            f"`leftover` must be [rows, {info.action_width}], not {list(leftover.shape)}."
        )
    if not isinstance(guidance.schedule, str) or guidance.schedule not in _SCHEDULES:
        raise ObservationError(f"`schedule` must be one of: {listing(_SCHEDULES)}.")
    numbers = {name: getattr(guidance, name) for name in ("delay", "horizon", "max_weight")}
    for name, value in numbers.items():
        with _converting(name, "a finite number that is not negative"):
            if not 0 <= value < np.inf:
                raise ValueError
            numbers[name] = float(value) if name == "max_weight" else int(value)
    return replace(guidance, leftover=leftover[: info.horizon], **numbers)


def _check_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise ObservationError(
            f"`{name}` must be a vla_ros.{kind.__name__}, not {type(value).__name__}."
        )


@contextmanager
def _converting(name: str, expected: str) -> Iterator[None]:
    """Turn a failure to convert the caller's value into an ObservationError."""
    try:
        yield
    except (TypeError, ValueError, OverflowError, RuntimeError):  # the last is a torch tensor's
        raise ObservationError(f"`{name}` must be {expected}.") from None


def _finite(name: str, values: Any) -> Array:
    with _converting(name, "an array of numbers"), np.errstate(over="ignore"):
        array = np.asarray(values, np.float32)
    if (bad := np.flatnonzero(~np.isfinite(array))).size:
        raise ObservationError(f"`{name}` is {array.flat[bad[0]]} at index {bad[0]}, not finite.")
    return array
