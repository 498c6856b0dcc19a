import array
import importlib.util

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sensor_msgs.msg import CompressedImage, Image

from support.messages import compressed, image
from support.packs import distance
from support.robots import picture
from vla_ros import VlaError
from vla_ros.robot.codecs.image import decode_image

RGB = picture(0, 6, 10)
ALPHA = np.full((6, 10, 1), 9, np.uint8)
ORANGE = (250, 120, 20)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("encoding", "pixels", "expected"),
    [
        ("rgb8", RGB, RGB),
        ("bgr8", RGB[..., ::-1], RGB),
        ("rgba8", np.dstack([RGB, ALPHA]), RGB),
        ("bgra8", np.dstack([RGB[..., ::-1], ALPHA]), RGB),
        ("8UC3", RGB[..., ::-1], RGB),
        ("8UC4", np.dstack([RGB[..., ::-1], ALPHA]), RGB),
        ("8UC1", RGB[..., 0], RGB[..., [0, 0, 0]]),
        ("mono8", RGB[..., 0], RGB[..., [0, 0, 0]]),
    ],
)
def test_plain_encodings(encoding, pixels, expected, padding):
    assert np.array_equal(decode_image(image(pixels.copy(), 1, encoding, padding)), expected)


@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize(
    ("encoding", "order"),
    [("yuv422", "uyvy"), ("uyvy", "uyvy"), ("yuv422_yuy2", "yuyv"), ("yuyv", "yuyv")],
)
def test_yuv(encoding, order, padding):
    red = {"y": 81, "u": 90, "v": 240}  # BT.601, studio range
    pixels = np.tile(np.array([red[part] for part in order], np.uint8), (4, 3)).reshape(4, 6, 2)
    assert distance(decode_image(image(pixels, 1, encoding, padding)), [255, 0, 0]) <= 2


@pytest.mark.parametrize(("padding", "step"), [(0, 6), (0, 9), (2, 8), (6, 12)])
@pytest.mark.parametrize(("encoding", "colour"), [("nv12", [90, 240]), ("nv21", [240, 90])])
def test_semi_planar(encoding, colour, padding, step):
    planes = np.vstack([np.full((4, 6), 81), np.tile(colour, (2, 3))]).astype(np.uint8)
    message = changed(image(planes, 1, encoding, padding), height=4, step=step)
    assert distance(decode_image(message), np.full((4, 6, 3), [255, 0, 0])) <= 2


@pytest.mark.parametrize(("encoding", "expected"), [("rgb8", RGB), ("bgr8", RGB[..., ::-1])])
def test_a_tiff_holds_the_channels_in_their_original_order(encoding, expected):
    data = array.array("B", cv2.imencode(".tiff", RGB)[1].tobytes())
    message = CompressedImage(format=f"{encoding}; tiff compressed ", data=data)
    assert np.array_equal(decode_image(message), expected)


def test_a_mosaic_that_its_publisher_made_grey_is_not_demosaiced():
    message = changed(compressed(RGB[..., 0]), format="bayer_rggb8; png compressed mono8")
    assert np.array_equal(decode_image(message), RGB[..., [0, 0, 0]])


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(pattern):
    cell = np.array([ORANGE["rgb".index(colour)] for colour in pattern], np.uint8).reshape(2, 2)
    mosaic = np.tile(cell, (4, 5))
    assert distance(decode_image(image(mosaic, 1, f"bayer_{pattern}8", 2)), ORANGE) == 0
    packed = compressed(mosaic)
    packed.format = f"bayer_{pattern}8; png compressed "
    assert distance(decode_image(packed), ORANGE) == 0


def test_compressed():
    assert np.array_equal(decode_image(compressed(RGB)), RGB)
    assert np.array_equal(decode_image(compressed(RGB[..., 0])), RGB[..., [0, 0, 0]])
    jpeg = compressed(np.full((16, 16, 3), ORANGE, np.uint8), kind="jpeg")
    jpeg.data.extend(bytes(30))  # webcams pad
    for jpeg.format in ("rgb8; jpeg compressed bgr8", "jpeg", ""):
        assert distance(decode_image(jpeg), ORANGE) <= 2
    jpeg.format = "rgb8; jpeg compressed rgb8"
    assert distance(decode_image(jpeg), ORANGE[::-1]) <= 2


def changed(message, **fields):
    for name, value in fields.items():
        setattr(message, name, value)
    return message


DEPTH = np.zeros((6, 10), np.uint16)
JPEG = compressed(picture(1), kind="jpeg").data


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (image(DEPTH, encoding="16UC1"), "depth image"),
        (image(DEPTH.astype(np.float32), encoding="32FC1"), "depth image"),
        (changed(compressed(DEPTH), format="16UC1; compressedDepth png"), "depth image"),
        (changed(compressed(DEPTH), format="png"), "as a depth image does"),
        (changed(image(RGB), data=image(RGB).data[:-1]), "needs 180 bytes .* has 179"),
        (changed(image(RGB), step=10), "rows of at least 30"),
        (changed(image(RGB), width=0), "0x6"),
        (image(np.zeros((2, 3, 2), np.uint8), encoding="yuyv"), "even width"),
        (CompressedImage(format="jpeg", data=JPEG[: len(JPEG) // 2]), "not a whole JPEG"),
        (CompressedImage(format="h264", data=array.array("B", b"abc")), "3 bytes marked 'h264'"),
        (changed(image(RGB[..., 0], encoding="nv12"), height=3), "even sides"),
        (image(RGB[..., 0], encoding="nv21"), "needs 90 bytes"),
        (CompressedImage(format="jpeg"), "0 bytes"),
        (image(DEPTH, encoding="unheard_of"), "needs cv_bridge, which fails .* rgb8"),
    ],
)
def test_refused(message, reason):
    with pytest.raises(VlaError, match=reason):
        decode_image(message)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("encoding", "pixels", "expected"),
    [
        ("rgb16", RGB, RGB),
        ("bgr16", RGB[..., ::-1], RGB),
        ("rgba16", np.dstack([RGB, ALPHA]), RGB),
        ("bgra16", np.dstack([RGB[..., ::-1], ALPHA]), RGB),
        ("mono16", RGB[:, :9, 0], RGB[:, :9, [0, 0, 0]]),
        ("bayer_grbg16", np.tile([[120, 250], [20, 120]], (4, 5)), np.full((8, 10, 3), ORANGE)),
    ],
)
def test_sixteen_bits_are_scaled_to_eight(encoding, pixels, expected, order):
    # The two bytes differ, so that the wrong order would show.
    wide = np.maximum(pixels.astype(int) * 257 - 100, 0).astype(f"{order}u2")
    message = changed(image(wide, 1, encoding, padding=3), is_bigendian=int(order == ">"))
    assert np.array_equal(decode_image(message), expected)


def test_a_compressed_mosaic_of_sixteen_bits():
    mosaic = np.tile(np.array([[250, 120], [120, 20]], np.uint16) * 257, (4, 5))
    message = changed(compressed(mosaic), format="bayer_rggb16; png compressed ")
    assert distance(decode_image(message), ORANGE) == 0


@pytest.mark.skipif(not importlib.util.find_spec("cv_bridge"), reason="it needs cv_bridge")
@pytest.mark.parametrize("encoding", ["mono16", "bayer_rggb16", "bgr16"])
def test_sixteen_bits_give_the_pixels_of_cv_bridge(encoding):
    from cv_bridge import CvBridge

    shape = (6, 10, 3) if encoding == "bgr16" else (6, 10)
    message = image(np.random.default_rng(0).integers(0, 2**16, shape, np.uint16), 1, encoding)
    assert np.array_equal(decode_image(message), CvBridge().imgmsg_to_cv2(message, "rgb8"))


@given(
    st.sampled_from(["rgb8", "bgra8", "mono8", "yuyv", "bayer_rggb8", "nv12", "mono16", "other"]),
    st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 22)),
    st.binary(max_size=120),
)
def test_any_message_gives_a_picture_or_a_reason(encoding, sizes, data):
    height, width, step = sizes
    message = Image(
        height=height, width=width, step=step, encoding=encoding, data=array.array("B", data)
    )
    try:
        pixels = decode_image(message)
    except VlaError:
        return
    assert (pixels.shape, pixels.dtype) == ((height, width, 3), np.uint8)
