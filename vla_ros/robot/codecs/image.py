"""sensor_msgs/Image and CompressedImage, decoded to the RGB pixels that cv_bridge gives."""

import io
import warnings
from typing import Any

import cv2
import numpy as np
from PIL import Image

from vla_ros.core.errors import ObservationError, listing
from vla_ros.core.input_limits import MAX_IMAGE_SIDE
from vla_ros.core.observation import Array
from vla_ros.robot.codecs.codec import set_header, set_numbers
from vla_ros.robot.codecs.jpeg import is_damaged_jpeg

IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")

# Bytes per pixel, and the conversion. OpenCV names a Bayer pattern by its second row.
_ENCODINGS: dict[str, tuple[int, int | None]] = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    # OpenCV's types say nothing of the channels' order, and OpenCV's own is BGR.
    "8uc1": (1, cv2.COLOR_GRAY2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "8uc4": (4, cv2.COLOR_BGRA2RGB),
    "nv12": (1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (1, cv2.COLOR_YUV2RGB_NV21),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}
# Each of these has the layout of its 8-bit namesake, with two bytes per channel.
_WIDE = {f"{name[:-1]}16": name for name in _ENCODINGS if name.endswith("8")}
_ENCODINGS |= {wide: (2 * _ENCODINGS[name][0], _ENCODINGS[name][1]) for wide, name in _WIDE.items()}
_SEMI_PLANAR = ("nv12", "nv21")
_DEPTH_ENCODINGS = ("16uc1", "16sc1", "32fc1", "64fc1")


def check_image(message: Any) -> None:
    """Validate a frame's encoding and size without decoding it. This runs on every frame."""
    compressed = hasattr(message, "format")
    encoding = message.format if compressed else message.encoding
    if encoding.lower().startswith(_DEPTH_ENCODINGS) or "compresseddepth" in encoding.lower():
        raise ObservationError(f"'{encoding}' is a depth image. Use the camera's colour topic.")
    if compressed:
        if not len(message.data):
            raise ObservationError("a compressed frame has 0 bytes. Check the camera's driver.")
        return
    height, width = message.height, message.width
    _check_size(width, height)
    pixel_bytes, _ = _ENCODINGS.get(encoding.lower(), (1, None))
    rows, step = _rows_and_step(message)
    if step < width * pixel_bytes or len(message.data) < rows * step:
        raise ObservationError(
            f"a {width}x{height} {encoding} frame with step {step} needs "
            f"{rows * max(step, width * pixel_bytes)} bytes in rows of at least "
            f"{width * pixel_bytes}, and has {len(message.data)}. Check the driver's encoding "
            "and step."
        )
    if pixel_bytes == 2 and width % 2 and encoding.lower() not in _WIDE:
        raise ObservationError(f"{encoding} needs an even width, not {width}. Check the driver.")
    if encoding.lower() in _SEMI_PLANAR and (width % 2 or height % 2):
        raise ObservationError(
            f"{encoding} needs even sides, not {width}x{height}. Check the driver."
        )


def fill_image(message: Any, stamp: int, rgb: Array) -> None:
    """Write a frame of uint8 [H, W, 3] into an empty Image."""
    set_header(message, stamp)
    message.height, message.width, _ = rgb.shape
    message.encoding, message.step = "rgb8", 3 * message.width
    set_numbers(message, "data", rgb, "B")


def decode_image(message: Any) -> Array:
    """Return the frame as RGB uint8 [H, W, 3]. An unpadded rgb8 frame is not copied."""
    check_image(message)
    data = np.frombuffer(message.data, np.uint8)
    if hasattr(message, "format"):
        return _decode_compressed(data, message.format.lower())
    encoding = message.encoding.lower()
    if encoding not in _ENCODINGS:
        return _decode_with_cv_bridge(message)
    rows, step = _rows_and_step(message)
    pixels = data[: rows * step].reshape(rows, step)[:, : message.width * _ENCODINGS[encoding][0]]
    if encoding in _WIDE:
        pixels = pixels.copy().view(">u2" if message.is_bigendian else "<u2").astype(np.uint16)
    return _to_rgb(pixels.reshape(rows, message.width, -1), encoding)


def encode_image(rgb: Array, suffix: str) -> bytes:
    """Return the content of an image file, such as a `.png`."""
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


def _decode_with_cv_bridge(message: Any) -> Array:
    try:
        from cv_bridge import CvBridge

        return CvBridge().imgmsg_to_cv2(message, "rgb8")
    except Exception as error:  # it is absent, or it, OpenCV or NumPy refuses the frame
        raise ObservationError(
            f"the encoding '{message.encoding}' needs cv_bridge, which fails ({error}). Have the "
            f"camera publish one of: {listing(_ENCODINGS, 40)}."
        ) from None


def _rows_and_step(message: Any) -> tuple[int, int]:
    """Return the number of rows of bytes in a raw frame, and the length of each."""
    if message.encoding.lower() not in _SEMI_PLANAR:
        return message.height, message.step
    # The colour plane adds half as many rows. Some drivers count it into `step` instead.
    rows, step = message.height * 3 // 2, message.step
    is_counted = len(message.data) == message.height * step and step % 3 == 0
    return rows, step * 2 // 3 if is_counted else step


def _check_size(width: int, height: int) -> None:
    if not 0 < min(width, height) <= max(width, height) <= MAX_IMAGE_SIDE:
        raise ObservationError(
            f"a frame is {width}x{height}, and sides may be 1 to {MAX_IMAGE_SIDE}. Change the "
            "camera's resolution."
        )


def _check_stated_size(content: bytes) -> None:
    """Validate the size in the file's header, since a few kilobytes can unpack to gigabytes."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a large size, or of damaged metadata
            size = Image.open(io.BytesIO(content)).size
    except Image.DecompressionBombError:
        raise ObservationError(
            f"a frame's sides are over {MAX_IMAGE_SIDE}. Change the camera's resolution."
        ) from None
    except (SyntaxError, OSError, ValueError):  # damaged, which decoding will show
        return
    _check_size(*size)


def _to_rgb(pixels: Array, encoding: str) -> Array:
    conversion = _ENCODINGS[encoding][1]
    try:
        pixels = pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error:
        raise ObservationError(f"{list(pixels.shape)} pixels cannot be {encoding}.") from None
    return cv2.convertScaleAbs(pixels, alpha=255 / 65535) if pixels.dtype == np.uint16 else pixels


def _decode_compressed(data: Array, stated_format: str) -> Array:
    content = data.tobytes()
    _check_stated_size(content)
    try:
        pixels = None if is_damaged_jpeg(content) else cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise ObservationError(
            f"{len(data)} bytes marked '{stated_format}' are not a whole JPEG, PNG or TIFF. "
            "Check the camera's cable and bandwidth, or use its raw topic."
        )
    _check_size(pixels.shape[1], pixels.shape[0])
    # image_transport writes "ORIGINAL; CODEC compressed GIVEN", where GIVEN is the encoding that
    # it gave to the encoder. TIFF has none, and holds the original as it was.
    original = stated_format.partition(";")[0].strip()
    given = stated_format.partition("compressed")[2].strip()
    is_color = pixels.ndim == 3 or original.startswith(("mono", "bayer"))
    if pixels.dtype != np.uint8 and not (pixels.dtype == np.uint16 and is_color):
        raise ObservationError(
            f"'{stated_format}' holds {pixels.dtype} pixels, as a depth image does. Use the "
            "camera's colour topic."
        )
    if pixels.ndim == 2:
        mosaic = original.startswith("bayer") and original in _ENCODINGS and "mono" not in given
        return _to_rgb(pixels, original if mosaic else "mono8")
    given = given or (original if "tiff compressed" in stated_format else "bgr8")
    order = "rgb" if given.startswith("rgb") else "bgr"
    return _to_rgb(pixels, f"{order}a8" if pixels.shape[2] == 4 else f"{order}8")
