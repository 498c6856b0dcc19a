"""The openpi protocol's messages: msgpack, in which a NumPy array is a map with binary keys."""

import math
import re
from typing import Any

import msgpack
import numpy as np

from vla_ros.core.errors import MessageError
from vla_ros.core.observation import Array

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_ARRAY_BYTES = 32 * 2**20
MAX_ITEMS = 16384
"""The limit on items in all of a message's lists and maps. Each costs far more than its byte."""
EXTENSION = "vla_ros"
"""The key under which our server and client exchange what the openpi protocol lacks."""
EXTENSION_VERSION = 1

_MAX_AXES = 6
_NUMBERS = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")
_TEXT = re.compile(r"(<U|\|S)[0-9]{1,7}")


def pack(message: Any) -> bytes:
    return msgpack.packb(message, default=_describe)


def unpack(data: bytes) -> Any:
    """Decode a message to plain values and read-only numeric arrays. Raise MessageError."""
    items = 0

    def count(container: Any) -> Any:
        nonlocal items
        if (items := items + 1 + len(container)) > MAX_ITEMS:
            raise MessageError(
                f"The message has over {MAX_ITEMS} items in its lists and maps. Send images as "
                "NumPy arrays."
            )
        return container

    try:
        return msgpack.unpackb(
            data,
            list_hook=count,
            object_hook=lambda fields: _restore(count(fields)),
            ext_hook=_refuse_extension,
            max_array_len=MAX_ITEMS,
            max_map_len=MAX_ITEMS,
        )
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        reason = printable(error) or type(error).__name__
        raise MessageError(f"The message is not valid msgpack ({reason}).") from None


def printable(text: object, most: int = 200) -> str:
    """Make text from the other end safe for one log line of at most `most` characters."""
    line = "".join(each if each.isprintable() else " " for each in str(text)[: most + 1])
    return line if len(line) <= most else line[:most] + "..."


def _describe(array: Array) -> dict[bytes, Any]:
    return {
        b"__ndarray__": True,
        b"data": np.ascontiguousarray(array).reshape(-1).view(np.uint8).data,
        b"dtype": array.dtype.str,
        b"shape": array.shape,
    }


def _restore(fields: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in fields:
        return fields.get(b"data")  # already a plain number
    if b"__ndarray__" in fields:
        return _array(fields.get(b"dtype"), fields.get(b"shape"), fields.get(b"data"))
    if b"nd" in fields:  # as some versions of vLLM-Omni write them
        return _array(fields.get(b"type"), fields.get(b"shape", []), fields.get(b"data"))
    return fields


def _array(dtype: Any, shape: Any, data: Any) -> Array | str:
    if not isinstance(dtype, str) or not (_NUMBERS.fullmatch(dtype) or _TEXT.fullmatch(dtype)):
        raise MessageError(
            f"An array has the dtype {printable(dtype, 20)}. Send plain numbers, such as <f4."
        )
    if not isinstance(shape, list) or len(shape) > _MAX_AXES or not isinstance(data, bytes):
        raise MessageError(f"An array needs bytes as `data`, and a `shape` of {_MAX_AXES} at most.")
    if not all(type(side) is int and side >= 0 for side in shape):
        raise MessageError(f"An array has the impossible shape {printable(shape, 60)}.")
    if len(data) > MAX_ARRAY_BYTES:
        raise MessageError(
            f"An array has {len(data)} bytes; the limit is {MAX_ARRAY_BYTES}. Shrink the image."
        )
    if len(data) != (expected := math.prod(shape) * np.dtype(dtype).itemsize):
        raise MessageError(f"A {dtype} array of {shape} has {len(data)} bytes, not {expected}.")
    if _NUMBERS.fullmatch(dtype):
        return np.frombuffer(data, dtype).reshape(shape)
    if math.prod(shape) != 1:
        raise MessageError(f"An array of text has the shape {shape}. Send one string.")
    return data.decode("utf-32-le" if "U" in dtype else "utf-8").rstrip("\0")


def _refuse_extension(code: int, data: bytes) -> None:
    raise MessageError(f"The message has the msgpack extension {code}. Pack it as openpi does.")
