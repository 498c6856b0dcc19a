"""What the executor knows of the robot and the policy, and how old that is.

Times are seconds on the steady clock, which neither a paused simulation nor a time server moves.
"""

from collections.abc import Mapping

from vla_ros.core.executor_settings import ExecutorSettings


class Watchdogs:
    def __init__(self, settings: ExecutorSettings) -> None:
        self._timeout = settings.heartbeat_timeout
        self.measured: Mapping[str, float] = {}
        self.joint_problem = ""
        """Why `measured` cannot be trusted. Its owner keeps both up to date."""
        self._heard_at: float | None = None
        self._sensor_problem = ""

    def note_heartbeat(self, sensor_problem: str, steady: float) -> None:
        self._heard_at, self._sensor_problem = steady, sensor_problem

    def expect_heartbeat(self, steady: float) -> None:
        """Whoever sends chunks must also show that it is alive."""
        if self._heard_at is None:
            self._heard_at = steady

    def forget_lost_policy(self, steady: float) -> None:
        """So that an arm can be enabled, and hold, before a policy node is started again."""
        if self._is_policy_lost(steady):
            self._heard_at, self._sensor_problem = None, ""

    def alarm(self, steady: float) -> str:
        if self.joint_problem:
            return f"The joint states cannot be trusted. {self.joint_problem}"
        if self._is_policy_lost(steady):
            return (
                f"The policy node's heartbeat is lost (`heartbeat_timeout` is {self._timeout:g} "
                "s). Check that it is running, and `policy_node`."
            )
        if self._sensor_problem:
            return f"The policy's sensors are unhealthy. {self._sensor_problem}"
        return ""

    def _is_policy_lost(self, steady: float) -> bool:
        return self._heard_at is not None and steady - self._heard_at > self._timeout
