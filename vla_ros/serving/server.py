"""Bind the port, load the policy, and serve until interrupted."""

import asyncio
import logging
import signal
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing

from aiohttp import web
from aiohttp.http import HttpProcessingError

from vla_ros.core.errors import SettingsError
from vla_ros.core.signals import STOP_SIGNALS
from vla_ros.serving.access import Access
from vla_ros.serving.application import make_application
from vla_ros.serving.cameras import CameraNames
from vla_ros.serving.engine import Engine
from vla_ros.serving.limits import Limits

_http_logger = logging.getLogger(f"{__name__}.http")
# Its report of a malformed request quotes the headers, and so perhaps a key.
_http_logger.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


def serve(
    engine: Engine,
    host: str,
    port: int,
    access: Access,
    limits: Limits,
    renames: Mapping[str, str],
    on_ready: Callable[[str, Engine], None],
) -> None:
    """Run the server. `on_ready` is called with its HOST:PORT once it accepts clients."""
    with closing(engine), _bind(access, host, port) as listener:
        engine.load(lambda info: CameraNames(info, renames))
        application = make_application(engine, CameraNames(engine.info, renames), access, limits)
        name, port = listener.getsockname()[:2]
        address = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
        asyncio.run(
            _run(application, listener, access.tls, engine, lambda: on_ready(address, engine))
        )


def _bind(access: Access, host: str, port: int) -> socket.socket:
    """Bind without listening, so that a port in use is reported before the policy loads."""
    family, address = access.address(host, port)
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise _cannot_listen(address, error) from None
    return listener


def _cannot_listen(address: tuple[str, int], error: OSError) -> SettingsError:
    return SettingsError(
        f"Cannot listen on {address[0]} port {address[1]}: {error.strerror}. Choose another "
        "--host or --port."
    )


async def _run(
    application: web.Application,
    listener: socket.socket,
    tls: ssl.SSLContext | None,
    engine: Engine,
    on_ready: Callable[[], None],
) -> None:
    watching = asyncio.ensure_future(engine.watch())
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as SIGHUP is under `nohup`
            asyncio.get_running_loop().add_signal_handler(number, watching.cancel)
    runner = web.AppRunner(
        application,
        access_log=None,
        logger=_http_logger,
        shutdown_timeout=1.0,
        handler_cancellation=True,  # a client that has left gives up its place in the queue
        auto_decompress=False,
    )
    await runner.setup()
    try:
        try:
            await web.SockSite(runner, listener, ssl_context=tls).start()
        except OSError as error:
            raise _cannot_listen(listener.getsockname(), error) from None
        on_ready()
        await asyncio.wait([watching])
        if not watching.cancelled():
            watching.result()
    finally:
        await runner.cleanup()
        engine.close()  # while the loop can still take the outcome of a request in flight
