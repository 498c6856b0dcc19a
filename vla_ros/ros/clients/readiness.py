"""Wait until a policy node has loaded and is active."""

import posixpath
import time
from collections.abc import Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.executors import SingleThreadedExecutor

from vla_ros.core.errors import VlaError
from vla_ros.ros.process import plain_node


def wait_until_active(name: str, timeout: float, ros_args: Sequence[str]) -> None:
    """Wait up to `timeout` seconds. Unlike the lifecycle state, diagnostics show a failed load."""
    deadline = time.monotonic() + timeout
    statuses: list[DiagnosticStatus] = []

    def receive(message: DiagnosticArray) -> None:
        statuses.extend(each for each in message.status if each.name == f"{name[1:]}: policy")

    with plain_node("vla_waiter", ros_args) as (node, interrupted):
        name = posixpath.join(node.get_namespace(), name)
        executor = SingleThreadedExecutor()
        node.create_subscription(DiagnosticArray, "/diagnostics", receive, 10)
        executor.add_node(node)
        try:
            while not (statuses and _is_active(name, statuses.pop())):
                if interrupted():
                    raise KeyboardInterrupt
                if time.monotonic() > deadline:
                    raise VlaError(
                        f"{name} is not active after {timeout:g} s. Check its name and `autostart`."
                    )
                executor.spin_once(timeout_sec=0.1)
        finally:
            executor.shutdown()


def _is_active(name: str, status: DiagnosticStatus) -> bool:
    if status.level == DiagnosticStatus.ERROR:
        raise VlaError(f"{name} has failed. {status.message}")
    return any((each.key, each.value) == ("state", "active") for each in status.values)
