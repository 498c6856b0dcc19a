"""One policy shared by all clients: first come, first served, and restarted after a fault."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

from vla_ros.core.errors import BusyError, SettingsError, VlaError
from vla_ros.core.placement import Placement
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.throttle import Throttle
from vla_ros.robot.robot import Robot
from vla_ros.runtime.base_policy import ManagedPolicy
from vla_ros.runtime.remote.wire import printable
from vla_ros.runtime.supervisor import Supervisor
from vla_ros.settings.policy import PolicySettings

_WATCH_PERIOD = 0.1

Answer = TypeVar("Answer")

logger = logging.getLogger(__name__)
_throttle = Throttle()


class Engine:
    """Queues requests for a supervised policy. After `load`, use it only from the event loop."""

    def __init__(
        self,
        settings: PolicySettings,
        robot: Robot,
        queue: int,
        *,
        task: str,
        allow_empty_task: bool,
    ) -> None:
        for name in ("placement", "fallback_placement"):
            if (value := getattr(settings, name)) and Placement.parse(value).is_remote:
                raise SettingsError(
                    f"`{name}` is {value}, but a server runs the policy itself. Add "
                    f"-p {name}:=auto."
                )
        self.settings, self.robot, self._queue = settings, robot, queue
        self.task, self.allow_empty_task = task, allow_empty_task
        """These apply to a request that has no prompt."""
        self._supervisor = Supervisor(settings, robot.camera_names, task)
        self._lock, self._admitted = asyncio.Lock(), 0
        self._running: asyncio.Future[Any] | None = None

    def load(self, check: Callable[[PolicyInfo], object]) -> None:
        """Load and warm up the policy. `check` may raise before the weights are read."""
        start = time.monotonic()
        self._supervisor.start(check, lambda: False)
        self.load_seconds = time.monotonic() - start
        self.facts = self.require_policy().worker_details()

    @property
    def info(self) -> PolicyInfo:
        return self._supervisor.info

    def require_policy(self) -> ManagedPolicy:
        """Return the policy, or raise BusyError while it is being restarted."""
        if not self._supervisor.policy:
            raise BusyError(f"The policy is not running. {self._supervisor.fault}")
        return self._supervisor.policy

    async def run(self, call: Callable[[ManagedPolicy], Answer]) -> Answer:
        """Run `call` on the policy, in order of arrival. Cancelling leaves the queue."""
        if self._admitted > self._queue:
            raise BusyError(
                f"{self._queue} requests are waiting already. Try again, or start the server "
                "with a higher --max-queue."
            )
        self._admitted += 1
        try:
            async with self._lock:
                if self._running and not self._running.done():  # its caller has left
                    await asyncio.wait([self._running])
                self._supervisor.poll()
                self.require_policy()
                self._running = asyncio.wrap_future(self._supervisor.run(call))
                # If the caller leaves, asyncio would log the error as never retrieved.
                self._running.add_done_callback(lambda done: done.exception())
                return await asyncio.shield(self._running)
        finally:
            self._admitted -= 1

    async def watch(self) -> None:
        """Poll the supervisor, so that a worker is also restarted between requests."""
        while True:
            self._supervisor.poll()
            await asyncio.sleep(_WATCH_PERIOD)

    def close(self) -> None:
        self._supervisor.close()


def explain(error: Exception) -> str:
    """Log an error, and return `Type: message` for the client. Tracebacks stay in the log."""
    expected = isinstance(error, VlaError)
    reason = printable(error, 2000) if expected else "The server failed. See its log."
    text = f"{type(error).__name__}: {reason}"
    if _throttle.allows(type(error)):
        level = logging.WARNING if expected else logging.ERROR
        logger.log(level, f"Refused a request. {text}", exc_info=None if expected else error)
    return text
