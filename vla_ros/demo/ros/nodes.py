"""The real nodes, each in a process of its own, beside a simulated robot."""

import math
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from vla_ros.core.errors import VlaError
from vla_ros.ipc.bootstrap import die_with_parent
from vla_ros.ros.clients.spinner import Spinner

START_TIMEOUT = 120.0  # seconds


class DemoNodes(Spinner):
    """Runs `vla-ros` commands in the robot's namespace, and stops them on exit."""

    def __init__(
        self,
        robot: Node,
        interrupted: Callable[[], bool],
        commands: Sequence[str],
        parameters: Path,
        overrides: Sequence[str],
    ) -> None:
        arguments = [
            *("--params-file", str(parameters)),
            *(word for override in overrides for word in ("-p", override)),
            *("--ros-args", "-r", f"__ns:={robot.get_namespace()}", "--log-level", "warn"),
        ]
        super().__init__(robot, interrupted)
        self._failure = ""
        self.policy_active = False
        robot.create_subscription(DiagnosticArray, "/diagnostics", self._note_state, 10)
        self._processes = {
            command: subprocess.Popen(
                [sys.executable, "-m", "vla_ros", command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                preexec_fn=die_with_parent,
            )
            for command in commands
        }

    def __enter__(self) -> "DemoNodes":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            process.wait()
        self.close()
        self.node.destroy_node()

    def spin(self) -> None:
        """Spin the robot once. Raises if a node has failed."""
        super().spin()
        if self.interrupted():  # first, since Ctrl-C also ends the nodes
            raise KeyboardInterrupt
        if self._failure:
            raise VlaError(self._failure)
        for command, process in self._processes.items():
            if process.poll() is not None:
                raise VlaError(f"`vla-ros {command}` has ended. Its log is above.")

    def spin_until(self, done: Callable[[], object], what: str, seconds: float = math.inf) -> None:
        """Spin the robot until `done()`. Raises if a node fails, or after `seconds`."""
        self.wait(done, seconds, f"Waited {seconds:g} s for {what}. The nodes' log is above.")

    def _note_state(self, message: DiagnosticArray) -> None:
        for status in message.status:
            values = {each.key: each.value for each in status.values}
            self.policy_active |= values.get("state") == "active"
            # Only a node that failed to start reports no values.
            if status.level == DiagnosticStatus.ERROR and not values:
                self._failure = f"{status.hardware_id} did not start. {status.message}"
