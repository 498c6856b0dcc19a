"""A client of Foxglove's websocket protocol, which subscribes to every topic."""

import contextlib
import json
import struct
import threading
from collections import defaultdict

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

HEADER = struct.Struct("<BIQ")  # the kind of frame, the subscription and the time


@contextlib.contextmanager
def viewing(address):
    """Yields each topic's payloads, which keep coming."""
    messages = defaultdict(list)
    with connect(address, subprotocols=["foxglove.sdk.v1"], proxy=None) as socket:
        threading.Thread(target=_listen, args=(socket, messages)).start()
        yield messages


def _listen(socket, messages):
    topics = {}
    with contextlib.suppress(ConnectionClosed):
        for frame in socket:
            if isinstance(frame, bytes):
                messages[topics[HEADER.unpack_from(frame)[1]]].append(frame[HEADER.size :])
            elif (message := json.loads(frame))["op"] == "advertise":
                topics |= (new := {each["id"]: each["topic"] for each in message["channels"]})
                wanted = [{"id": number, "channelId": number} for number in new]
                socket.send(json.dumps({"op": "subscribe", "subscriptions": wanted}))
