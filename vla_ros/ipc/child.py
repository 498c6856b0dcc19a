"""Start a child process, call it with a deadline, and make sure that it ends."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vla_ros.core import errors
from vla_ros.core.errors import PlacementError, WorkerError
from vla_ros.core.user_files import user_path
from vla_ros.ipc import bootstrap
from vla_ros.ipc.channel import Channel, open_shared_file
from vla_ros.ipc.service import missing_module

# Linux kills a child when the *thread* that started it ends, so one lasting thread starts them all.
_starter = ThreadPoolExecutor(1, "vla-ros-starter")


class Child:
    """A child process that serves the `Service` class of `module`, one call at a time.

    Timeouts are in seconds, and None waits forever. A call in which the child uses `extend_timeout`
    gets `extended_timeout` from then on. `close` may come from any thread, and ends a waiting call.
    """

    def __init__(
        self, module: str, name: str, python: str = "", extended_timeout: float = 0.0
    ) -> None:
        self._name, self._extended_timeout = name, extended_timeout
        interpreter = find_interpreter(python)
        ours, theirs = socket.socketpair()
        descriptors = [theirs.fileno(), open_shared_file()]
        self._channel = Channel(ours, descriptors[1])
        command = [interpreter, bootstrap.__file__, module, *map(str, (*descriptors, os.getpid()))]
        with theirs:
            try:
                self._process = _starter.submit(
                    subprocess.Popen,
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=2,  # our own output may be JSON for another program
                    pass_fds=descriptors,
                    env=environment_for(interpreter),
                    start_new_session=True,  # Ctrl-C is for the parent, which ends us in order
                ).result()
            except OSError as error:
                self._channel.close()
                raise PlacementError(f"Cannot run {interpreter}: {error.strerror}.") from None
        self._interpreter, self.pid = interpreter, self._process.pid
        self._closed = self._busy = False

    def call(self, method: str, timeout: float | None, **arguments: Any) -> Any:
        """Call a method of the service, and return its result or raise its VlaError."""
        self.send(method, timeout, **arguments)
        return self.receive(timeout)

    def send(self, method: str, timeout: float | None, **arguments: Any) -> None:
        """Start a call without waiting for it. `receive` must follow."""
        self._busy = True
        with self._closing_on_fault(timeout) as deadline:
            self._channel.send({"method": method, "arguments": arguments}, deadline)

    def receive(self, timeout: float | None) -> Any:
        while True:
            with self._closing_on_fault(timeout) as deadline:
                reply = self._channel.receive(deadline)
            if "slow" not in reply:
                break
            timeout = timeout and max(timeout, self._extended_timeout)
        self._busy = False
        if "error" in reply:
            error = getattr(errors, reply["error"], errors.VlaError)(reply["message"])
            vars(error).update(reply["fields"])
            raise error
        return reply["result"]

    def exit_error(self) -> WorkerError | None:
        """Return an error that says how the child ended, or None while it is running."""
        if self._closed:
            return WorkerError(f"The {self._name} has been closed. Load the policy again.")
        code = self._process.poll()
        if code is None:
            return None
        if code == bootstrap.NO_NUMPY:
            return WorkerError(missing_module(self._interpreter, "No module named 'numpy'"))
        if code == bootstrap.NO_MEMORY:
            cause = "ran out of memory while it took a request. Close other programs"
        elif code >= 0:
            cause = f"exited with status {code}. See the stderr of {self._interpreter} above"
        elif code == -signal.SIGKILL:
            cause = "was killed by SIGKILL, which the kernel sends when memory runs out (see dmesg)"
        else:
            cause = f"crashed with signal {-code} ({signal.strsignal(-code)})"
        return WorkerError(f"The {self._name} {cause}.")

    def close(self) -> None:
        self._closed = True
        self._channel.hang_up()
        if not self._busy:  # an idle child leaves by itself, and reaps a child of its own
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
        self._process.kill()
        self._process.wait()
        self._channel.close()

    @contextmanager
    def _closing_on_fault(self, timeout: float | None) -> Iterator[float | None]:
        """Yield a deadline.

        Any failure ends the child, since a partial message corrupts the channel.
        """
        try:
            yield None if timeout is None else time.monotonic() + timeout
        except TimeoutError:
            self.close()
            raise WorkerError(
                f"The {self._name} hung: it gave no answer in {timeout:.3g} s. If it is only slow, "
                "raise `inference_timeout` or `load_timeout`."
            ) from None
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            exit_error = self.exit_error()
            self.close()
            raise exit_error or WorkerError(f"The {self._name} stopped answering.") from None
        except BaseException:
            self.close()
            raise


def find_interpreter(python: str) -> str:
    """Return the executable for a path, command or environment folder; ours if it is empty."""
    if not python:
        return sys.executable
    path = user_path(python)
    if not (found := shutil.which(path / "bin" / "python" if path.is_dir() else path)):
        raise PlacementError(
            f"There is no interpreter at {python}. Set `python` or `cosmos_python` to an "
            "environment's bin/python."
        )
    return str(Path(found).absolute())  # not resolved: a venv's interpreter is a link out of it


def environment_for(interpreter: str) -> dict[str, str]:
    """Return a child's environment variables, without our libraries if it is another Python."""
    environment = dict(os.environ)
    # Huge pages make loading faster, and spare the matrix products TLB misses.
    environment.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # malloc's caches of small blocks keep freed tensors from merging, so the heap would grow.
    tunables = ("hugetlb=1", "tcache_count=0", "mxfast=0")
    environment.setdefault("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{it}" for it in tunables))
    # By default, idle OpenMP threads spin for milliseconds, and starve each other when a second
    # worker or the robot's drivers want the same cores.
    environment.setdefault("GOMP_SPINCOUNT", "5000")
    if Path(interpreter).parent != Path(sys.executable).parent:
        # Our packages and libraries are built for this interpreter, and would shadow that one's.
        for name in ("PYTHONPATH", "PYTHONHOME", "_ROS_WHEELS_BOOTSTRAP_COMPLETE"):
            environment.pop(name, None)
        libraries = environment.pop("LD_LIBRARY_PATH", "").split(os.pathsep)
        in_venv = sys.prefix != sys.base_prefix
        kept = [p for p in libraries if p and not (in_venv and Path(p).is_relative_to(sys.prefix))]
        if kept:
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(kept)
    return environment
