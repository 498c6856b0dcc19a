"""The body of `POST /v1/actions`: eleven arrays in an .npz, already prepared for the model."""

import io
import math
import zipfile

import numpy as np
from numpy.lib import format as npy

from vla_ros.core.errors import MessageError, ObservationError, listing
from vla_ros.core.input_limits import MAX_TASK_BYTES
from vla_ros.core.observation import Array, Request
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.runtime.remote.wire import printable

_SLOTS = range(3)
_NAMES = (
    *(f"{kind}{slot}" for kind in ("image", "mask") for slot in _SLOTS),
    *("state", "noise", "task", "request_id", "observation_timestamp_ns"),
)
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def array_shapes(info: PolicyInfo, padded_state_width: int) -> dict[str, tuple[int, ...]]:
    """Return the shapes of a request's arrays, as `GET /props` names them. The batch size is 1."""
    return {
        "action_shape": (1, info.horizon, info.noise_width),
        "image_shape": (1, info.history, 3, *info.image_size),
        "state_shape": (1, padded_state_width),
    }


def read_request(
    body: bytes, info: PolicyInfo, shapes: dict[str, tuple[int, ...]]
) -> tuple[Request, str, int]:
    """Return the validated request, and the id and stamp (ns) that the reply repeats."""
    arrays = _read_archive(body)
    images = {}
    for slot, camera in zip(_SLOTS, info.cameras, strict=True):
        frames = _checked(arrays, f"image{slot}", "float32", shapes["image_shape"])[0]
        if frames.min() < 0 or frames.max() > 1:
            raise ObservationError(f"`image{slot}` must lie between 0 and 1.")
        if _checked(arrays, f"mask{slot}", "bool", (1,))[0]:
            images[camera] = list(np.ascontiguousarray(255 * frames.transpose(0, 2, 3, 1)))
    if not images:
        raise ObservationError("Every camera is masked. Set at least one mask to true.")
    request = Request(
        images,
        np.zeros(info.state_width, np.float32),
        _text(arrays, "task"),
        _checked(arrays, "noise", "float32", shapes["action_shape"])[0],
        normalized_state=_checked(arrays, "state", "float32", shapes["state_shape"])[0],
    )
    stamp = arrays["observation_timestamp_ns"]
    if stamp.dtype.kind not in "iu" or stamp.size != 1 or not 0 < stamp.item() < 2**63:
        raise ObservationError("`observation_timestamp_ns` must be one integer above 0.")
    if not (request_id := _text(arrays, "request_id")):
        raise ObservationError("`request_id` must not be empty.")
    return request, request_id, stamp.item()


def _read_archive(body: bytes) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            entries = archive.infolist()
            names = [entry.filename.removesuffix(".npy") for entry in entries]
            if sorted(names) != sorted(_NAMES):
                given = printable(listing(names))
                raise MessageError(f"The arrays must be exactly {listing(_NAMES)}, not {given}.")
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise MessageError("The archive is compressed. Write it with numpy.savez.")
            return {n: _read_array(n, archive.read(e)) for n, e in zip(names, entries, strict=True)}
    except MessageError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds for damaged bytes
        raise MessageError(
            f"The body is not an .npz ({printable(error)}). Write it with numpy.savez."
        ) from None


def _read_array(name: str, data: bytes) -> Array:
    # numpy.load would allocate whatever size the header claims.
    file = io.BytesIO(data)
    shape, by_columns, dtype = _HEADER_READERS[npy.read_magic(file)](file)
    if dtype.kind not in "biufUS":
        raise MessageError(f"`{name}` holds {dtype.name}. Send plain numbers or text, no pickles.")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise MessageError(f"`{name}` does not have the bytes that its shape needs.")
    order = "F" if by_columns else "C"
    return np.ndarray(shape, dtype, data, file.tell(), order=order)  # type: ignore[arg-type]


def _checked(arrays: dict[str, Array], name: str, dtype: str, shape: tuple[int, ...]) -> Array:
    array = arrays[name]
    if array.dtype != dtype or array.shape != shape:
        raise ObservationError(
            f"`{name}` must be {dtype} {list(shape)}, not {array.dtype} {list(array.shape)}."
        )
    if not np.isfinite(array).all():
        raise ObservationError(f"`{name}` must be finite.")
    return array


def _text(arrays: dict[str, Array], name: str) -> str:
    array = arrays[name]
    if array.dtype.kind not in "US" or array.size != 1:
        raise ObservationError(f"`{name}` must be one string.")
    encoding = {"<": "utf-32-le", ">": "utf-32-be", "|": "utf-8"}[array.dtype.str[0]]
    try:
        text = array.tobytes().decode(encoding).rstrip("\0")
    except UnicodeDecodeError:
        raise ObservationError(f"`{name}` is not valid Unicode. Check its encoding.") from None
    if (size := len(text.encode())) > MAX_TASK_BYTES:
        raise ObservationError(f"`{name}` has {size} bytes; the limit is {MAX_TASK_BYTES}.")
    return text
