"""A policy on a server, seen from the calling side."""

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from vla_ros.checkpoints.run_record import model_differences
from vla_ros.core.errors import MessageError, ObservationError, RemoteError, SettingsError, listing
from vla_ros.core.observation import Prediction, Request
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.request import synthetic_observations
from vla_ros.runtime.backoff import Backoff
from vla_ros.runtime.base_policy import ManagedPolicy
from vla_ros.runtime.remote import wire
from vla_ros.runtime.remote.api_key import read_api_key
from vla_ros.runtime.remote.connection import Connection, UnreachableError
from vla_ros.runtime.remote.dialect import Dialect
from vla_ros.runtime.remote.groot_server import GrootServer, call
from vla_ros.runtime.remote.other_server import OtherServer
from vla_ros.runtime.remote.own_server import OwnServer
from vla_ros.settings.policy import PolicySettings

if TYPE_CHECKING:
    from vla_ros.runtime.remote.zmq_connection import ZmqConnection

_FIRST_DELAY, _MAX_DELAY = 0.1, 4.0
_GREETING_TIMEOUT = 5.0


class RemotePolicy(ManagedPolicy):
    """A server's client. After a fault, `predict` reconnects. No observation is sent twice."""

    _dialect: Dialect

    def __init__(self, settings: PolicySettings) -> None:
        super().__init__(settings)
        self.placement = str(settings.parsed_placement)
        self._is_zmq = self.placement.startswith("tcp:")
        self._connection: Connection | ZmqConnection | None = None
        self._hang_up: Any = lambda: None
        self._greeting: bytes | str | None = None
        self._closed, self._timed = threading.Event(), False
        self._fault: RemoteError | None = None
        self._backoff = Backoff(_FIRST_DELAY)

    def describe(self, *, first: bool = True) -> PolicyInfo:
        deadline = time.monotonic() + (self._settings.connect_timeout if first else 0)
        while True:
            try:
                with self._lock, self._recording_faults():
                    self._connect()
            except UnreachableError:
                left = deadline - time.monotonic()
                if left <= 0 or self._closed.wait(min(self._backoff.remaining, left)):
                    raise
            else:
                self._fault = None
                self._warn(self.info.warnings)
                return self.info

    def load(self) -> None:
        """Do nothing, since the server has loaded the weights."""

    def _warm_up(self, cameras: list[str], task: str) -> float:
        self._timeout = self._settings.load_timeout
        return self.predict(next(synthetic_observations(self.info, cameras, task))).timings["total"]

    def exit_error(self) -> RemoteError | None:
        if self._fault or not self._connection or not self._dialect.keeps_idle_connections:
            return self._fault
        return self._connection.end

    def close(self) -> None:
        self._closed.set()
        self._hang_up()

    def _predict(self, request: Request) -> Prediction:
        with self._lock:
            if self._fault and (wait := self._backoff.remaining):
                raise RemoteError(f"{self._fault} The next try may come in {wait:.1f} s.")
            with self._recording_faults():
                if not self._connection or self._connection.end:
                    self._connect()
                start = time.monotonic()
                reply = self._ask(self._dialect.encode(request), self._timeout)
                prediction = self._dialect.decode(reply)
            self._fault = None
            self._backoff.reset()
            self._update_device()
        seconds, timings = time.monotonic() - start, dict(prediction.timings)
        if not self._timed:  # for a caller that does not warm up
            self._timed = True
            self._expect_latency(seconds)
        if "total" in timings:
            timings["server"] = timings.pop("total")
            timings["network"] = max(0.0, seconds - timings["server"])
        return replace(prediction, timings=timings)

    def _connect(self) -> None:
        settings = self._settings
        self._hang_up()
        self._refuse_if_closed()
        key = read_api_key(settings.api_key_file)
        if self._is_zmq:
            self._connection = _connect_to_groot(self.placement, key)
        else:
            self._connection = Connection(self.placement, key)
        self._hang_up = weakref.finalize(self, self._connection.close)
        try:
            self._refuse_if_closed()  # by another thread, just now
            greeting = self._connection.greeting(min(settings.connect_timeout, _GREETING_TIMEOUT))
            if greeting != self._greeting:
                self._handshake(greeting, key)
        except BaseException:
            self._hang_up()
            raise

    def _refuse_if_closed(self) -> None:
        if self._closed.is_set():
            raise RemoteError("The remote policy has been closed. Load the policy again.")

    def _handshake(self, greeting: bytes | str, key: str) -> None:
        """Choose the dialect from the greeting, and refuse a server whose model has changed."""
        settings = self._settings
        if isinstance(greeting, str):
            raise self._server_error(greeting)
        if not isinstance(fields := wire.unpack(greeting), dict):
            raise MessageError("Its greeting is not a map, so it is no policy server.")
        dialect: Dialect
        if self._is_zmq:
            dialect = GrootServer(fields, settings, key)
        elif (ours := fields.get(wire.EXTENSION)) is not None:
            dialect = OwnServer(ours, settings)
        else:
            dialect = OtherServer(fields, settings)
        if self._greeting is None:
            self._dialect = dialect
        info = dialect.describe(lambda message: self._ask(message, settings.load_timeout))
        if self._greeting is not None and (changed := model_differences(self.info, info)):
            raise RemoteError(
                f"{self.placement} now serves another model: it differs in {listing(changed)}. "
                "To use it, load the policy again."
            )
        self._greeting, self._dialect, self.info = greeting, dialect, info
        self._update_device()

    def _ask(self, message: dict[str, Any], timeout: float) -> Any:
        assert self._connection
        if len(packed := wire.pack(message)) > wire.MAX_MESSAGE_BYTES:
            raise ObservationError(
                f"The observation has {len(packed)} bytes; the limit is {wire.MAX_MESSAGE_BYTES}. "
                "Turn `shrink_images` on, or give smaller frames."
            )
        if isinstance(received := self._connection.exchange(packed, timeout), str):
            raise self._dialect.refusal(received) or self._server_error(received)
        reply = wire.unpack(received)
        if (failure := self._dialect.failure(reply)) is not None:
            raise self._server_error(failure)
        return reply

    def _server_error(self, text: str) -> RemoteError:
        last_line = text.strip().rpartition("\n")[2]  # of a traceback, from openpi
        message = f"{self.placement} reports: {wire.printable(last_line, 600).rstrip('.')}."
        advice = self._dialect.advice if hasattr(self, "_dialect") else ""
        return RemoteError(f"{message} {advice}".rstrip())

    def _update_device(self) -> None:
        dialect = self._dialect
        self.precision, self.device = dialect.precision, dialect.device
        self.cosmos_device = dialect.cosmos_device

    @contextlib.contextmanager
    def _recording_faults(self) -> Iterator[None]:
        """On a protocol or network error, disconnect and start the back-off delay."""
        try:
            yield
        except (MessageError, RemoteError) as error:
            self._hang_up()
            fault = error
            if not isinstance(fault, RemoteError):
                fault = RemoteError(f"{self.placement} cannot be used. {error}")
            self._fault = fault
            self._backoff.record_failure(_MAX_DELAY)
            raise fault from None


def _connect_to_groot(address: str, key: str) -> "ZmqConnection":
    try:  # here, since other servers need no ZeroMQ
        from vla_ros.runtime.remote.zmq_connection import ZmqConnection
    except ModuleNotFoundError:
        raise SettingsError(
            f"{address} needs pyzmq, which this Python lacks. Install it."
        ) from None
    return ZmqConnection(address, wire.pack(call("get_modality_config", key)))
