"""`vla-ros serve` in its own process, and servers that answer as other projects' do."""

import contextlib
import logging
import os
import re
import socket
import sys
import threading
import urllib.error
import urllib.request

import psutil
from openpi_client import msgpack_numpy
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from support.commands import Process, overrides
from support.waiting import wait_until


class Server:
    def __init__(self, folder, parameters, *arguments, key=""):
        self._folder, self.key, self._starts, self.port = folder, key, 0, 0
        self.parameters = {"threads": 1, "inference_timeout": 60, **parameters}
        self._arguments = [*map(str, arguments)]

    def launch(self):
        """On the same port as before, if there was a before."""
        self._starts += 1
        words = [*overrides(self.parameters), "--port", str(self.port), *self._arguments]
        self.process = Process(
            [sys.executable, "-m", "vla_ros", "serve", *words],
            {**os.environ, "VLA_ROS_API_KEY": self.key},
            self._folder / f"server_{id(self)}_{self._starts}.log",
        )
        return self

    def wait(self):
        def announced():
            assert self.process.popen.poll() is None, self.process.log
            return re.search(r"at wss?://127.0.0.1:(\d+) ", self.process.log)

        self.port = int(wait_until(announced, "the server")[1])
        return self

    def __enter__(self):
        try:
            return self.launch().wait()
        except BaseException:
            self.process.stop()
            raise

    def __exit__(self, *exception):
        self.process.stop()
        print(self.process.log)
        assert "Traceback" not in self.process.log
        assert not self.key or self.key not in self.process.log

    @property
    def address(self):
        return f"ws://127.0.0.1:{self.port}"

    @contextlib.contextmanager
    def held(self):
        """While the policy stands still."""
        (worker,) = self.process.descendants()
        worker.suspend()
        try:
            yield worker
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.resume()

    def http(self, path, body=None, **headers):
        """The status and the body."""
        key = {"Authorization": f"Api-Key {self.key}"} if self.key else {}
        url = f"http://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(url, body, {**key, **headers})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=60) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()


@contextlib.contextmanager
def silent_address():
    """A port of the test's own that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"ws://127.0.0.1:{unused.getsockname()[1]}"


class OtherServer:
    """Packs with openpi's own code. `answer` gives a reply, or text or bytes to send as is."""

    def __init__(self, answer, greeting=None, **options):
        self.answer, self.greeting = answer, greeting or {}
        self.requests, self.connections = [], []
        quiet = logging.Logger("other server", logging.CRITICAL)
        self._server = serve(
            self._talk, "127.0.0.1", 0, compression=None, max_size=None, logger=quiet, **options
        )
        self.address = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"
        self._thread = threading.Thread(target=self._server.serve_forever)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._thread.join()

    def _talk(self, connection):
        self.connections.append(connection)
        with contextlib.suppress(ConnectionClosed):
            connection.send(msgpack_numpy.packb(self.greeting))
            for message in connection:
                self.requests.append(msgpack_numpy.unpackb(message))
                reply = self.answer(self.requests[-1])
                as_it_is = isinstance(reply, str | bytes)
                connection.send(reply if as_it_is else msgpack_numpy.packb(reply))
