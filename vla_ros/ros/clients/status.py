"""Watch both nodes. It publishes nothing, calls no service and hears no command topic."""

import posixpath
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from vla_ros.core.errors import VlaError
from vla_ros.rollouts.overview import NodeView, overview
from vla_ros.ros.clients.node_reports import NodeReports
from vla_ros.ros.clients.spinner import Spinner, spinning_node
from vla_ros.settings.parameter_file import NODE_NAME

_RECENT = 3.0  # s; a node reports every second


class StatusClient:
    """Works with whichever of the executor and its policy node it can hear."""

    def __init__(self, spinner: Spinner, executor: str) -> None:
        self.spinner, self.executor = spinner, spinner.executor_name(executor)
        self._reports = NodeReports(spinner.node, self.executor)

    @property
    def policy_node(self) -> str:
        """The one that the executor names, or else the usual one beside it."""
        usual = posixpath.join(posixpath.dirname(self.executor), NODE_NAME)
        return self._reports.policy_node or usual

    def wait_for_nodes(self, timeout: float) -> None:
        """Return once both have reported, or else after `timeout` seconds."""

        def have_reported() -> bool:
            return all(node.statuses for node in self._nodes())

        with suppress(VlaError):
            self.spinner.wait(have_reported, timeout)

    def report(self) -> dict[str, Any]:
        return overview(*self._nodes())

    def _nodes(self) -> tuple[NodeView, NodeView]:
        return self._view(self.executor, "motion"), self._view(self.policy_node, "policy")

    def _view(self, name: str, main_part: str) -> NodeView:
        graph = self.spinner.node.get_node_names_and_namespaces()
        since = time.monotonic() - _RECENT
        recent = {key: each for key, (each, at) in self._reports.heard.items() if at > since}
        return NodeView(
            name,
            name in (posixpath.join(namespace, node) for node, namespace in graph),
            {part: status for (node, part), status in recent.items() if node == name},
            tuple(node for node, part in recent if part == main_part and node != name),
        )


@contextmanager
def status_client(executor: str, ros_args: Sequence[str]) -> Iterator[StatusClient]:
    with spinning_node("vla_status", ros_args, enable_rosout=False) as spinner:
        yield StatusClient(spinner, executor)
