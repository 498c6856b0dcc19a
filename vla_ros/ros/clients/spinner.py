"""Spin a node on a command's own thread, while the command waits for something."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from vla_ros.core.errors import VlaError
from vla_ros.ros.process import plain_node

_ASK_AGAIN = 1.0  # s


class Spinner:
    """`interrupted()` is true once the user has asked this program to stop."""

    def __init__(self, node: Node, interrupted: Callable[[], bool]) -> None:
        self.node, self.interrupted = node, interrupted
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)

    def executor_name(self, given: str) -> str:
        """Return the full name of the node that --executor names."""
        try:
            return self.node.resolve_service_name(given.rstrip("/"))
        except Exception:  # rclpy's kinds differ between distributions
            raise VlaError(f"'{given}' is not a node's name. Correct --executor.") from None

    def spin(self) -> None:
        self._executor.spin_once(timeout_sec=0.05)

    def wait(
        self, done: Callable[[], object], timeout: float = math.inf, failure: str = ""
    ) -> None:
        """Spin until `done()`. Raises VlaError(failure) after `timeout` s, or KeyboardInterrupt."""
        deadline = time.monotonic() + timeout
        while not done():
            if self.interrupted():
                raise KeyboardInterrupt
            if time.monotonic() > deadline:
                raise VlaError(failure)
            self.spin()

    def spin_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= deadline)

    def ask(self, client: Any, request: Any, timeout: float, failure: str) -> Any:
        """Call a service until it answers. The request must be safe to repeat."""
        futures: list[Any] = []
        due = 0.0

        def is_answered() -> bool:
            nonlocal due
            if time.monotonic() >= due and client.service_is_ready():
                futures.append(client.call_async(request))
                due = time.monotonic() + _ASK_AGAIN
            return any(future.done() for future in futures)

        self.wait(is_answered, timeout, failure)
        return next(future for future in futures if future.done()).result()

    def close(self) -> None:
        self._executor.shutdown()


@contextmanager
def spinning_node(name: str, ros_args: Sequence[str], **options: Any) -> Iterator[Spinner]:
    with (
        plain_node(name, ros_args, **options) as (node, interrupted),
        closing(Spinner(node, interrupted)) as spinner,
    ):
        yield spinner
