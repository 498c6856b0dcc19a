"""Join a Ray cluster, or start a private one."""

import logging
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from vla_ros.core.errors import PlacementError

_CONNECT_SECONDS = 5


@contextmanager
def ray_cluster(address: str, workers: int) -> Iterator[Any]:
    """Connect to Ray, yield the `ray` module, and disconnect."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        # Despite its name, this is what keeps Ray on loopback. It is read on import.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ImportError:
        raise PlacementError("--ray needs Ray. Run: pip install ray") from None
    with ExitStack() as stack:
        environment = stack.enter_context(_reaping()) if address == "local" else {}
        try:
            with _added_to_environment(environment):
                _connect(ray, address, workers)
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _reaping() -> Iterator[dict[str, str]]:
    """Yield environment variables. A process that inherits them ends with this block or command."""
    name, value = "VLA_ROS_RAY_CLUSTER", uuid.uuid4().hex
    command = [sys.executable, str(Path(__file__).with_name("ray_reaper.py")), name, value]
    # In a session of its own, it outlasts a signal to the command's process group.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        # Without SPT_NOENV, a worker writes its title over the environment that others can read.
        yield {name: value, "SPT_NOENV": "1"}


@contextmanager
def _added_to_environment(variables: dict[str, str]) -> Iterator[None]:
    """Remove only these afterwards, since Ray keeps what it sets meanwhile."""
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]


def _connect(ray: Any, address: str, workers: int) -> None:
    try:
        if address != "local":
            _probe_port(address)
            ray.init(address, logging_level=logging.ERROR)
            return
        # Even with the dashboard and usage reporting off, Ray starts the dashboard's process,
        # which asks the clouds' metadata addresses where it is running. Actors do not need it.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(
                "local",
                num_cpus=workers or None,
                include_dashboard=False,
                object_store_memory=128 << 20,
                logging_level=logging.ERROR,
            )
    except (AttributeError, ImportError) as error:  # Ray's internals differ; it is never unpatched
        raise PlacementError(
            f"Ray {ray.__version__} is not supported ({error}). Install the version in "
            "constraints.txt, or start a cluster yourself and give its address."
        ) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise PlacementError(
            f"Cannot use Ray at '{address}': {str(error).rstrip('.')}. Give the HOST:PORT that "
            "`ray start --head` printed, auto, or local."
        ) from None
    except Exception as error:  # Ray raises the bare class when its node is not up within 30 s
        raise PlacementError(
            f"Ray did not start: {error} Try again when the machine is less busy, or without --ray."
        ) from None


def _probe_port(address: str) -> None:
    """Fail quickly on a wrong address, which Ray would retry for minutes."""
    parts = urlsplit(address if "//" in address else f"//{address}")
    if parts.port:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    elif address != "auto":
        raise ValueError("it has no port")
