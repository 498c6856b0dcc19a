import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from vla_ros.runtime.channel import Channel


@pytest.fixture
def ends():
    ends = [Channel(end) for end in socket.socketpair()]
    yield ends
    for end in ends:
        end.close()


def test_arrays_of_any_layout_arrive_anywhere_in_a_message(ends):
    big = np.arange(3_000_000, dtype=np.float32).reshape(1000, -1).T
    message = {"a": [big, {"b": np.zeros((0, 3), np.uint8)}], "c": np.array([True]), "text": "é\0"}
    with ThreadPoolExecutor() as threads:
        threads.submit(ends[0].send, message)
        np.testing.assert_equal(ends[1].receive(), message)


def test_deadlines_hold_in_both_directions_and_a_hang_up_is_seen(ends):
    with pytest.raises(TimeoutError):
        ends[0].receive(time.monotonic() + 0.01)
    with pytest.raises(TimeoutError):
        ends[0].send({"big": np.zeros(10**7)}, time.monotonic() + 0.01)
    ends[0].hang_up()
    with pytest.raises(EOFError):
        ends[1].receive()
