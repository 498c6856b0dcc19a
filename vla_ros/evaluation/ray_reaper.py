"""End a private Ray cluster's processes when this script's standard input closes.

That happens however the command ends. Ray ties only its servers to the command, and after SIGKILL
their agents and busy actors would run on. The script runs by path: `ray_reaper.py NAME VALUE`.
"""

import contextlib
import signal
import sys

import psutil


def reap(name: str, value: str) -> None:
    """Kill every process that has inherited this environment variable, until none is left."""
    while found := [each for each in psutil.process_iter() if _is_marked(each, name, value)]:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(found, timeout=0.2)


def _is_marked(process: psutil.Process, name: str, value: str) -> bool:
    try:
        return process.environ().get(name) == value
    except (psutil.Error, OSError):  # it has ended, or is another user's
        return False


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stdin.buffer.read()
    reap(*sys.argv[1:])
