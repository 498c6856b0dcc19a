"""Set up a ROS process: the rclpy context, signals, logging and memory allocation."""

import ctypes
import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from vla_ros.core.errors import SettingsError, VlaError
from vla_ros.core.signals import handling_stop_signals

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def ros_context(ros_args: Sequence[str] = ()) -> Iterator[Callable[[], bool]]:
    """Initialize rclpy. Yields a function that is true once a stop signal has arrived.

    rclpy's own handlers shut the context down first, after which no stop command can be sent.
    """
    received: list[int] = []
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every frame is mapped and unmapped, which triples the cost of receiving it.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    with handling_stop_signals(lambda number, _: received.append(number)):
        try:
            rclpy.init(args=["vla-ros", *ros_args], signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            raise SettingsError(f"ROS cannot start: {' '.join(str(error).split())}") from None
        try:
            yield lambda: bool(received)
        finally:
            rclpy.try_shutdown()


@contextmanager
def plain_node(
    name: str, ros_args: Sequence[str], **options: Any
) -> Iterator[tuple[Node, Callable[[], bool]]]:
    """Run a node without a lifecycle. Yields it, and the function that `ros_context` yields."""
    with ros_context(ros_args) as interrupted:
        node = Node(name, **options)
        try:
            yield node, interrupted
        finally:
            node.destroy_node()


def rclpy_internal(owner: object, name: str) -> Any:
    """Get an attribute that is not in rclpy's public API, which a later ROS may remove."""
    if not hasattr(owner, name):
        raise VlaError(f"This version of rclpy lacks `{name}`. Use ROS 2 Humble, Jazzy or Kilted.")
    return getattr(owner, name)


class _RosLogHandler(logging.Handler):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy ties a severity to the line that logs it.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


def log_through(node: Node) -> None:
    """Send the `vla_ros` Python logger to the node's logger, and so to /rosout."""
    logger = logging.getLogger("vla_ros")
    logger.handlers = [_RosLogHandler(node)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
