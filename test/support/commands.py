"""Running commands, with or without ROS."""

import contextlib
import dataclasses
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from support.waiting import wait_until


@dataclasses.dataclass
class Outcome:
    code: int
    out: str
    err: str


def overrides(parameters):
    return [word for name, value in parameters.items() for word in ("-p", f"{name}:={value}")]


def run_command(*arguments):
    words = [sys.executable, "-m", "vla_ros", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True)


class Process:
    """A command in the test's domain, with its output in a file."""

    def __init__(self, command, environment, log_path):
        self._log_path = log_path
        with log_path.open("w") as log:
            self.popen = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log, f"{text!r} in the log")

    def descendants(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    def own_shared_memory(self):
        """Fast DDS's data segments, for each of which their owner holds a lock file."""
        files = [Path(each.path) for each in psutil.Process(self.popen.pid).open_files()]
        locks = [path for path in files if path.match("/dev/shm/fast*_el")]
        return {lock.with_name(lock.name[:-3]) for lock in locks if "_port" not in lock.name}

    def stop(self):
        # Not SIGTERM, on which `ros2 launch` leaves its nodes running.
        descendants = self.descendants() if self.popen.poll() is None else []
        self.popen.send_signal(signal.SIGINT)
        try:
            return self.popen.wait(30)
        finally:
            self.popen.kill()
            for process in descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
