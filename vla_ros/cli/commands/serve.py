"""Serve a policy to other machines, over openpi's websocket protocol and HTTP. Needs no ROS."""

import argparse
import functools
import logging

from vla_ros.cli import options
from vla_ros.serving.limits import Limits

EXAMPLE = "--params-file robot.yaml -p api_key_file:=~/.vla_key"

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser)
    parser.add_argument("--host", default="127.0.0.1", help="address to bind; default: 127.0.0.1")
    parser.add_argument("--port", type=_port, default=8000, help="default: 8000; 0: any free port")
    parser.add_argument(
        "--insecure", action="store_true", help="serve other machines without an API key or TLS"
    )
    parser.add_argument(
        "--tls-certificate", metavar="FILE", help="serve wss://, with this PEM file"
    )
    parser.add_argument("--tls-key", metavar="FILE", help="the certificate's private key")
    parser.add_argument(
        "--camera",
        type=_rename,
        action="append",
        default=[],
        metavar="NAME=CAMERA",
        help="map a client's camera to the checkpoint's (NAME= ignores it); may be repeated",
    )
    count = functools.partial(parser.add_argument, type=options.above_zero(int), metavar="N")
    count("--max-connections", default=Limits.connections, help="clients; default: %(default)s")
    count("--max-queue", default=Limits.queue, help="waiting requests; default: %(default)s")


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.robot.robot import Robot
    from vla_ros.runtime.remote.api_key import read_api_key
    from vla_ros.serving.access import Access, load_tls
    from vla_ros.serving.engine import Engine
    from vla_ros.serving.server import serve

    settings = options.settings_from(arguments)
    tls = load_tls(arguments.tls_certificate, arguments.tls_key)
    access = Access(read_api_key(settings.api_key_file), arguments.insecure, tls)
    limits = Limits(arguments.max_connections, arguments.max_queue)

    def announce(address: str, engine: Engine) -> None:
        policy = engine.require_policy()
        if policy.info.history > 1 and not settings.control_rate:
            logger.warning(
                "`control_rate` is not set, so 30 Hz is assumed when choosing the history for "
                "a client that sends single frames."
            )
        keyed = "with an API key" if access.key else "without an API key"
        where = f"{policy.placement} in {policy.precision}"
        url = f"{'wss' if tls else 'ws'}://{address}"
        print(f"Serving {policy.info.family} on {where} at {url} {keyed}.", flush=True)

    with options.signals_as_interrupt():  # also while it loads
        renames = dict(arguments.camera)
        engine = Engine(
            settings.policy,
            Robot.from_settings(settings),
            limits.queue,
            task=settings.task,
            allow_empty_task=settings.allow_empty_task,
        )
        serve(engine, arguments.host, arguments.port, access, limits, renames, announce)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"must be from 0 to 65535, not {text}")
    return int(text)


def _rename(text: str) -> tuple[str, str]:
    name, equals, camera = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"write NAME=CAMERA, not {text}")
    return name, camera
