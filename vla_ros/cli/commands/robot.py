"""Run the policy node and the executor, as robot.launch.py does. Nothing moves until `enable`."""

import argparse
import contextlib
import functools
import signal
import subprocess
import sys
import time

from vla_ros.cli import options
from vla_ros.core.errors import VlaError
from vla_ros.ipc.bootstrap import die_with_parent

EXAMPLE = "--params-file robot.yaml -p autostart:=true -p speed_scale:=0.25"

add_arguments = options.add_node_arguments


def run(arguments: argparse.Namespace) -> None:
    """Ends both nodes when one of them ends, or on a stop signal."""
    nodes: dict[str, subprocess.Popen[bytes]] = {}
    with options.signals_as_interrupt(), contextlib.suppress(KeyboardInterrupt):
        try:
            for command in ("executor", "node"):
                nodes[command] = subprocess.Popen(
                    [sys.executable, "-m", "vla_ros", command, *options.node_arguments(arguments)],
                    # SIGTERM, so that the executor brakes even if this process is killed.
                    preexec_fn=functools.partial(die_with_parent, signal.SIGTERM),
                    start_new_session=True,
                )
            while not (ended := [name for name, node in nodes.items() if node.poll() is not None]):
                time.sleep(0.1)
        finally:
            for node in nodes.values():  # the executor first, so that it sees no fault
                node.terminate()
                node.wait()
        raise VlaError(f"`vla-ros {ended[0]}` has ended. Its log is above.")
