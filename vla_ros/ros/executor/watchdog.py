"""A process that outlives the executor, and stops whatever it has left moving.

On each tick the executor tells it which zeros the controllers are owed. It sends those when the
executor's socket closes, as after SIGKILL or a crash, or goes silent, as after Ctrl-Z.
"""

import contextlib
import copy
import json
import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

from rclpy.node import Node

from vla_ros.core.units import message_ns
from vla_ros.executor.outputs.velocity_stream import WATCHDOG_TIMEOUT
from vla_ros.ros.messages import message_class, time_message
from vla_ros.ros.process import plain_node

SUFFIX = "_watchdog"
"""Its node is named after the executor's, with this at the end."""

_PERIOD, _ZEROS = 0.02, 100  # it sends zeros for 2 s
# Its command line names nothing of ours, or `pkill -9 -f executor` would kill it too.
_COMMAND = "import os, runpy; runpy.run_module(os.environ['WATCHDOG'], run_name='__main__')"
_LARGEST_PACKET = 1 << 16


class Watchdog:
    """The executor's end. `topics` gives the message type of each guarded topic's full name."""

    def __init__(self, node: Node, topics: Mapping[str, str]) -> None:
        self._arguments = json.dumps([node.get_name() + SUFFIX, node.get_namespace(), topics])
        self._is_armed = False
        self.is_ready = False
        """Whether it runs, and every topic's subscriber has found it."""
        self._start()

    def refresh(self) -> None:
        """Update `is_ready`, and replace a process that has died."""
        if self._process.poll() is not None:
            self._socket.close()
            self._start()
        with contextlib.suppress(OSError):
            self.is_ready |= bool(self._socket.recv(1))

    def owe(self, zeros: Mapping[str, Any]) -> None:
        """Hand over the messages that would stop the robot, by topic. Call it before sending."""
        if zeros or self._is_armed:
            with contextlib.suppress(OSError):  # it is busy, or `refresh` will find it dead
                self._socket.send(pickle.dumps(zeros))
                self._is_armed = bool(zeros)

    def close(self) -> None:
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        self._is_armed = self.is_ready = False
        with theirs:
            # A session of its own keeps it out of reach of a signal to our process group.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _COMMAND],
                env={**os.environ, "WATCHDOG": __name__, "WATCHDOG_ARGUMENTS": self._arguments},
                stdin=theirs.fileno(),
                start_new_session=True,
            )


def _guard(name: str, namespace: str, topics: Mapping[str, str]) -> None:
    """Run until the executor is gone. A stop signal is ignored, since it must be the last to go."""
    executor = socket.socket(fileno=sys.stdin.fileno())
    options = {"namespace": namespace, "enable_rosout": False, "start_parameter_services": False}
    with plain_node(name, (), **options) as (node, _):
        publishers = {
            topic: node.create_publisher(message_class(kind), topic, 1)
            for topic, kind in topics.items()
        }
        zeros: Mapping[str, Any] = {}
        is_ready, is_gone, heard_at, sent = False, False, 0.0, 0
        while not is_gone or (zeros and sent < _ZEROS):
            if not is_ready and all(each.get_subscription_count() for each in publishers.values()):
                is_ready = True
                with contextlib.suppress(OSError):
                    executor.send(b"1")
            if is_gone:
                time.sleep(_PERIOD)
            elif packet := _receive(executor, None if is_ready and not zeros else _PERIOD):
                zeros, heard_at, sent = pickle.loads(packet), time.monotonic(), 0
            elif packet is not None:
                is_gone = True
            silence = time.monotonic() - heard_at
            if zeros and sent < _ZEROS and (is_gone or silence > WATCHDOG_TIMEOUT):
                for topic, message in zeros.items():
                    publishers[topic].publish(_later(message, silence))
                sent += 1
                if sent == 1:
                    node.get_logger().error("The executor is gone or hangs. Sending zeros.")


def _receive(executor: socket.socket, timeout: float | None) -> bytes | None:
    """Return the next packet, None after `timeout` (s), or no bytes once the executor is gone."""
    executor.settimeout(timeout)
    try:
        return executor.recv(_LARGEST_PACKET)
    except TimeoutError:
        return None
    except ConnectionError:
        return b""


def _later(message: Any, seconds: float) -> Any:
    """Copy a message with its stamp moved on, since a controller drops an old one."""
    if not hasattr(message, "header"):
        return message
    message = copy.deepcopy(message)
    message.header.stamp = time_message(message_ns(message.header.stamp) + round(seconds * 1e9))
    return message


if __name__ == "__main__":
    _guard(*json.loads(os.environ["WATCHDOG_ARGUMENTS"]))
