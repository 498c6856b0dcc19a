import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from vla_ros.ipc.channel import Channel, open_shared_file


@pytest.fixture
def ends():
    # The shared file is full, so every array goes through the socket.
    ends = [Channel(end, os.open("/dev/full", os.O_RDWR)) for end in socket.socketpair()]
    yield ends
    for end in ends:
        end.close()


def test_arrays_of_any_layout_arrive_anywhere_in_a_message(ends):
    big = np.arange(3_000_000, dtype=np.float32).reshape(1000, -1).T
    message = {"a": [big, {"b": np.zeros((0, 3), np.uint8)}], "c": np.array([True]), "text": "é\0"}
    with ThreadPoolExecutor() as threads:
        threads.submit(ends[0].send, message)
        np.testing.assert_equal(ends[1].receive(), message)


@pytest.mark.parametrize("file", ["in memory", "temporary", "full"])
def test_large_arrays_take_the_shared_file_while_it_has_room(monkeypatch, file):
    if file == "temporary":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    shared = os.open("/dev/full", os.O_RDWR) if file == "full" else open_shared_file()
    ours, theirs = map(Channel, socket.socketpair(), (shared, os.dup(shared)))
    frames = np.random.default_rng(0).integers(0, 256, (3, 480, 640, 3), np.uint8)
    first = {"images": [frames[0], frames[1, ::-1]], "state": np.arange(6.0)}
    with ThreadPoolExecutor() as threads:
        threads.submit(ours.send, first)
        received = theirs.receive()
        threads.submit(theirs.send, {"reply": frames[2]})
        np.testing.assert_equal(ours.receive(), {"reply": frames[2]})
    np.testing.assert_equal(received, first)
    assert os.fstat(shared).st_size == (0 if file == "full" else frames[:2].nbytes)
    ours.close()
    theirs.close()
    with pytest.raises(OSError, match="Bad file descriptor"):
        ours.send(first)


def test_the_shared_file_grows_with_the_messages_and_no_descriptor_outlasts_closing():
    before, shared = psutil.Process().num_fds(), open_shared_file()
    ours, theirs = map(Channel, socket.socketpair(), (shared, os.dup(shared)))
    sizes = enumerate((10**5, 10**5, 10**6, 2 * 10**5, 10**6))
    sent = [{"frames": [np.full(size, n, np.uint8), np.arange(size)]} for n, size in sizes]
    received = []
    for message in sent:
        ours.send(message)
        received.append(theirs.receive())
    np.testing.assert_equal(received, sent)
    ours.close()
    theirs.close()
    assert psutil.Process().num_fds() <= before


def test_deadlines_hold_in_both_directions_and_a_hang_up_is_seen(ends):
    with pytest.raises(TimeoutError):
        ends[0].receive(time.monotonic() + 0.01)
    with pytest.raises(TimeoutError):
        ends[0].send({"big": np.zeros(10**7)}, time.monotonic() + 0.01)
    ends[0].hang_up()
    with pytest.raises(EOFError):
        ends[1].receive()


def test_the_descriptor_outlasts_a_receiver_that_is_slow_to_wake():
    waiting, open_on_waking = threading.Event(), []

    class SlowToWake(socket.socket):
        def recv_into(self, buffer):
            waiting.set()
            count = super().recv_into(buffer)
            time.sleep(0.2)
            open_on_waking.append(self.fileno() >= 0)
            return count

    ours, theirs = socket.socketpair()
    channel = Channel(SlowToWake(fileno=ours.detach()), open_shared_file())
    with theirs, ThreadPoolExecutor(1) as pool:
        receiving = pool.submit(channel.receive, time.monotonic() + 20)
        waiting.wait()
        time.sleep(0.05)
        channel.close()
        assert isinstance(receiving.exception(), EOFError)
    assert open_on_waking == [True]
