"""Faults that show only in a camera's pixels."""

import array

import numpy as np
import pytest

from support import messages
from support.robots import picture
from vla_ros import Observation, VlaError
from vla_ros.checks.picture_monitor import PictureMonitor
from vla_ros.core.chunk import Space
from vla_ros.robot.codecs.image import decode_image
from vla_ros.robot.columns import Column

ARMS = [Column(f"joint{n}", Space.JOINT_POSITION, None, unit="rad") for n in range(4)]


def faults(make, moving=4, trained_size=()):
    """The kinds of problem after two seconds in which this many joints move."""
    monitor = PictureMonitor("/camera", ARMS, trained_size)
    for step in range(10):
        state = 0.05 * step * (np.arange(4) < moving)
        monitor.note(Observation({"a": [make(step)]}, state, "", step * 2 * 10**8), "a")
    return [problem.kind for problem in monitor.problems]


def test_a_still_picture_is_frozen_only_if_it_should_have_changed():
    assert faults(picture) == []
    assert faults(lambda step: picture(0)) == ["frozen"]
    assert faults(lambda step: picture(0), moving=0) == []  # a simulator at rest
    assert faults(lambda step: picture(0), moving=2) == []  # the wrist camera of its idle arm
    assert faults(lambda step: picture(min(step, 2)), moving=1) == ["frozen"]  # it had noise


def test_a_simulators_picture_may_start_to_move_a_little_after_its_joints():
    monitor = PictureMonitor("/camera", ARMS, ())
    for step in range(40):  # at 10 Hz, with a rest of 3 s
        state, frame = np.full(4, 0.1 * max(step - 30, 0)), picture(max(step - 32, 0))
        monitor.note(Observation({"a": [frame]}, state, "", step * 10**8), "a")
        assert not monitor.is_blind


@pytest.mark.parametrize(
    ("last_change", "is_driven", "is_blind"), [(2, True, True), (2, False, False), (0, True, False)]
)
def test_without_a_state_the_executor_tells_that_the_arm_moves(last_change, is_driven, is_blind):
    monitor = PictureMonitor("/camera", [], ())
    for step in range(10):
        observation = Observation({"a": [picture(min(step, last_change))]}, None, "", step * 10**9)
        monitor.note(observation, "a", is_driven=is_driven and step < 6)
    assert monitor.is_blind == is_blind


def test_flat_and_grey_pictures():
    assert faults(lambda step: picture(step) // 64 + np.uint8([0, 135, 0])) == ["flat"]
    assert faults(lambda step: picture(step)[..., [0, 0, 0]]) == ["grey"]


def test_a_colour_camera_may_look_at_something_grey():
    assert faults(lambda step: picture(step)[..., [0, 0, 0] if step else [0, 1, 2]]) == []


@pytest.mark.parametrize(
    ("size", "expected"), [((480, 640), []), ((720, 1280), ["aspect"]), ((640, 480), ["turned"])]
)
def test_the_shape_of_training(size, expected):
    assert faults(picture, trained_size=size) == expected


def test_a_jpeg_that_lost_data_is_refused_and_a_padded_one_is_not():
    pytest.importorskip("simplejpeg")
    message = messages.compressed(picture(0, 240, 320), kind="jpeg")
    whole, data = decode_image(message), bytes(message.data)
    message.data = array.array("B", data[:-2] + bytes(40) + data[-2:])  # as many webcams send
    np.testing.assert_array_equal(decode_image(message), whole)
    for damaged in (data[:9000] + data[-2:], data[:9000] + data[12000:]):
        message.data = array.array("B", damaged)
        with pytest.raises(VlaError, match="not a whole JPEG"):
            decode_image(message)


@pytest.mark.parametrize(("travel", "is_blind"), [(0.3, False), (0.8, True)])
def test_a_picture_that_never_changed_is_blind_once_one_joint_has_gone_far(travel, is_blind):
    """It is no warning, since a camera of one arm need not see the other."""
    monitor = PictureMonitor("/camera", ARMS, ())
    for step, position in enumerate([*np.linspace(0, travel, 10), 0.0]):
        state = np.array([position, 0, 0, 0])
        monitor.note(Observation({"a": [picture(0)]}, state, "", step * 2 * 10**8), "a")
    assert (monitor.is_blind, monitor.problems) == (is_blind, [])
