"""The routes of `vla-ros serve`, their statuses and their keys, over real connections."""

import io
import json

import numpy as np
from openpi_client import msgpack_numpy
from promises.surface import hold, keys
from websockets.sync.client import connect

from support.packs import LIGHT
from support.robots import picture
from support.servers import Server

KEY = "a-key"
OBSERVATION = {
    "images": {"image0": picture(0)},
    "state": np.zeros(14),
    "prompt": "tidy up",
    "stamp_ns": 1,
}


def action_request():
    arrays = {
        **{f"image{slot}": np.zeros((1, 2, 3, 224, 224), np.float32) for slot in range(3)},
        **{f"mask{slot}": np.array([slot == 0]) for slot in range(3)},
        "state": np.zeros((1, 32), np.float32),
        "noise": np.zeros((1, 50, 32), np.float32),
        "task": np.array("tidy up"),
        "request_id": np.array("first"),
        "observation_timestamp_ns": np.int64(1),
    }
    np.savez(body := io.BytesIO(), **arrays)
    return body.getvalue()


def http_routes(server):
    requests = {
        "GET /healthz": server.http("/healthz", Authorization=""),
        "GET /health": server.http("/health", Authorization=""),
        "GET /props": server.http("/props"),
        "GET /props with a Bearer key": server.http("/props", Authorization=f"Bearer {KEY}"),
        "GET /props without the key": server.http("/props", Authorization=""),
        "GET / without an upgrade": server.http("/"),
        "GET /unknown": server.http("/unknown"),
        "POST /v1/actions": server.http("/v1/actions", action_request()),
        "POST /v1/actions without a body": server.http("/v1/actions", b""),
        "POST /v1/actions with an invalid body": server.http("/v1/actions", b"no archive"),
    }
    for request, (status, body) in requests.items():
        yield f"{request} answers {status}"
        if body.startswith(b"PK"):
            yield from (f"{request} {key}" for key in keys(dict(np.load(io.BytesIO(body)))))
        elif body.startswith(b"{") and "Bearer" not in request:
            yield from (f"{request} {key}" for key in keys(json.loads(body)))


def websocket(server):
    with connect(server.address, additional_headers={"Authorization": f"Api-Key {KEY}"}) as client:

        def ask(message):
            client.send(msgpack_numpy.packb(message))
            reply = client.recv()
            return reply if isinstance(reply, str) else msgpack_numpy.unpackb(reply)

        def without(name):
            return {key: value for key, value in OBSERVATION.items() if key != name}

        yield from (f"greeting {key}" for key in keys(msgpack_numpy.unpackb(client.recv())))
        actions = ask(OBSERVATION)["actions"]
        yield from (f"reply {key}" for key in keys(ask(OBSERVATION)))
        detailed = ask({**OBSERVATION, "vla_ros": {"id": 1}})
        yield from (f"reply {key}" for key in keys(detailed, named_freely=("timings",)))
        yield from (f"reset {key}" for key in keys(ask({"endpoint": "reset"})))
        if isinstance(ask({}), str):
            yield "reports an error in a text frame"

        changes = {
            "prompt": "fold the towel",
            "stamp_ns": 2,
            "noise": np.ones((50, 32), np.float32),
            "guidance": {"leftover": actions[:10] + 1, "delay": 2},
        }
        for key, value in changes.items():
            if not np.array_equal(ask({**OBSERVATION, key: value})["actions"], actions):
                yield f"request {key} changes the actions"
        droid = {"joint_position": np.zeros(13), "gripper_position": np.zeros(1)}
        for replaced, others in [
            ("images", {"image0": picture(0)}),
            ("state", {"state": np.zeros(14)}),
            ("state", droid),
        ]:
            prefixed = {f"observation/{key}": value for key, value in others.items()}
            ask({"endpoint": "reset"})
            if np.array_equal(ask(without(replaced) | prefixed)["actions"], actions):
                yield f"request {' and '.join(prefixed)} may replace {replaced}"


def test_the_server(packs, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    parameters = packs.settings(LIGHT, num_steps=1, cameras="[image0]")
    with Server(tmp_path, parameters, key=KEY) as server:
        facts = [*http_routes(server), *websocket(server)]
    hold("server", [*facts, f"exits with {server.process.popen.returncode} when interrupted"])
