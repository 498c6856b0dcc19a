"""A service call that never blocks."""

import math
import time
from typing import Any

from rclpy.node import Node


class ServiceCall:
    """Repeats a request until it is answered, since DDS drops the reply to an undiscovered client.

    `period` is the time between two requests (s), and `fields` are those of the request.
    """

    def __init__(self, node: Node, kind: Any, service: str, period: float, **fields: Any) -> None:
        self.client, self._request = node.create_client(kind, service), kind.Request(**fields)
        self._period, self._asked_at = period, -math.inf
        self._future: Any = None

    def ask(self) -> Any:
        """Send the request if it is due. Returns each answer once, and otherwise None."""
        if self._future and self._future.done():
            future, self._future = self._future, None
            return future.result()
        if time.monotonic() - self._asked_at > self._period and self.client.service_is_ready():
            self.restart()
            self._future, self._asked_at = self.client.call_async(self._request), time.monotonic()
        return None

    def restart(self) -> None:
        """Ignore the answer to an earlier request, and have the next `ask` send one at once."""
        if self._future:
            self.client.remove_pending_request(self._future)
        self._future, self._asked_at = None, -math.inf
