"""Wait until a policy node has loaded and is active."""

import posixpath
from collections.abc import Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus

from vla_ros.core.errors import VlaError
from vla_ros.ros.clients.spinner import spinning_node


def wait_until_active(name: str, timeout: float, ros_args: Sequence[str]) -> None:
    """Wait up to `timeout` seconds. Unlike the lifecycle state, diagnostics show a failed load."""
    statuses: list[DiagnosticStatus] = []

    def receive(message: DiagnosticArray) -> None:
        statuses.extend(each for each in message.status if each.name == f"{name[1:]}: policy")

    with spinning_node("vla_waiter", ros_args) as spinner:
        name = posixpath.join(spinner.node.get_namespace(), name)
        spinner.node.create_subscription(DiagnosticArray, "/diagnostics", receive, 10)
        failure = f"{name} is not active after {timeout:g} s. Check its name and `autostart`."
        spinner.wait(lambda: statuses and _is_active(name, statuses.pop()), timeout, failure)


def _is_active(name: str, status: DiagnosticStatus) -> bool:
    if status.level == DiagnosticStatus.ERROR:
        raise VlaError(f"{name} has failed. {status.message}")
    return any((each.key, each.value) == ("state", "active") for each in status.values)
