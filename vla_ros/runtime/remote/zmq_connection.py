"""A blocking ZeroMQ request socket for NVIDIA's GR00T server, with a timeout on every call."""

import threading
import time

import zmq

from vla_ros.core.errors import RemoteError
from vla_ros.runtime.remote.connection import UnreachableError
from vla_ros.runtime.remote.wire import MAX_MESSAGE_BYTES

_POLL_MS = 50  # how soon a waiting call notices `close`


class ZmqConnection:
    """One TCP connection, with the interface of `Connection`. Its greeting is the reply to `hello`.

    ZeroMQ would reconnect unseen, perhaps to another model, so here any fault ends the connection.
    """

    def __init__(self, address: str, hello: bytes) -> None:
        self._address, self._hello = address, hello
        self._lock = threading.Lock()  # only one thread at a time may use a socket
        self._end: RemoteError | None = None
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REQ)
        self._socket = socket
        socket.linger, socket.reconnect_ivl, socket.maxmsgsize = 0, -1, MAX_MESSAGE_BYTES
        socket.ipv6 = "[" in address
        self._losses = socket.get_monitor_socket(zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED)
        socket.connect(address)

    @property
    def end(self) -> RemoteError | None:
        """Why it is no longer open."""
        with self._lock:
            if not self._end and self._losses.poll(0):
                self._end = self._lost()
            return self._end

    def greeting(self, timeout: float) -> bytes:
        """Wait up to `timeout` (s) for the server's description of its model."""
        try:
            return self.exchange(self._hello, timeout)
        except RemoteError:
            raise UnreachableError(
                f"No GR00T server answers at {self._address}. Check the address and that the "
                "server is running, or raise `connect_timeout`."
            ) from None

    def exchange(self, message: bytes, timeout: float) -> bytes:
        """Send a request, and wait up to `timeout` (s) for its reply."""
        try:
            with self._lock:
                return self._exchange(message, timeout)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the connection from any thread, ending a call that is waiting."""
        self._end = self._end or RemoteError(f"The connection to {self._address} has been closed.")
        with self._lock:
            if not self._socket.closed:
                self._socket.disable_monitor()
                self._losses.close(linger=0)
                self._socket.close()

    def _exchange(self, message: bytes, timeout: float) -> bytes:
        if self._end:
            raise self._end
        deadline, poller = time.monotonic() + timeout, zmq.Poller()
        for socket in (self._socket, self._losses):
            poller.register(socket, zmq.POLLIN)
        try:
            self._socket.send(message, zmq.NOBLOCK)
            while not self._end:
                ready = dict(poller.poll(_POLL_MS))
                if self._socket in ready:
                    return self._socket.recv_multipart(zmq.NOBLOCK)[0]
                if ready:
                    self._end = self._lost()
                elif time.monotonic() > deadline:
                    self._end = RemoteError(
                        f"{self._address} gave no reply in {timeout:.3g} s. If it is only slow, "
                        "raise `inference_timeout` or `load_timeout`."
                    )
        except zmq.ZMQError:
            self._end = self._lost()
        raise self._end

    def _lost(self) -> RemoteError:
        return RemoteError(
            f"{self._address} closed the connection. Check that the server is running."
        )
