"""The openpi protocol for one client: decode requests and encode replies."""

import asyncio
import bisect
import dataclasses
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from vla_ros.core.errors import MessageError, ObservationError
from vla_ros.core.observation import Array, Observation, Prediction, Request
from vla_ros.core.request import make_request
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.runtime.base_policy import ManagedPolicy
from vla_ros.runtime.remote import wire
from vla_ros.sensing.timeline import Timeline
from vla_ros.serving import observations
from vla_ros.serving.cameras import CameraNames
from vla_ros.serving.engine import Engine
from vla_ros.serving.limits import Limits

# Below this, handing a message to a thread takes longer than reading it.
_READ_IN_PLACE_BYTES = 2 * 2**20
_MAX_STORED = 64
_VECTORS = ("state", "environment_state")  # fields of a request, and keys of a history
_TOO_RARE = (
    "Requests are too far apart for the server to keep this policy's history, so it sees a robot "
    "at rest. Send the frames and states as histories, or send `stamp_ns` from a simulator."
)


@dataclasses.dataclass(frozen=True)
class _Job:
    request: Request
    history_gap: float | None
    extension: dict[Any, Any] | None


class ObservationHistory:
    """Keeps a client's frames and states, for a policy that takes `length` of each, a gap apart.

    As in the node, the older ones are chosen by time, and never from before a pause.
    """

    def __init__(self, length: int, gap_ns: int, max_bytes: int) -> None:
        self._lookbacks = [back * gap_ns for back in range(length - 1, 0, -1)]
        self._span = length * gap_ns
        self._moments = Timeline[Mapping[str, Array]](
            self._span, max_bytes, lambda arrays: sum(each.nbytes for each in arrays.values())
        )
        self.pauses = 0
        """How many observations in a row have come too late to have a history."""

    def complete(
        self, stamp: int, newest: Mapping[str, Array]
    ) -> tuple[dict[str, list[Array]], int]:
        """Store the newest arrays, and return each one's history, oldest first.

        Also returns the age (ns) of the entry before the newest.
        """
        moments, stamps = self._moments, self._moments.stamps
        if moments and (stamp < stamps[-1] or _layout(newest) != _layout(moments.values[-1])):
            moments.clear()
        self.pauses = self.pauses + 1 if moments and stamp - stamps[-1] > self._span else 0
        moments.remove(0, bisect.bisect_left(stamps, stamp - self._span))
        found = [moments.nearest(stamp - back) for back in self._lookbacks] if moments else []
        older = [moments.values[index] for index in found] or [newest] * len(self._lookbacks)
        age = stamp - stamps[found[-1]] if found else 0
        # A very fast client must not crowd out the entries that will be needed.
        if not moments or stamp - stamps[-1] >= self._span // _MAX_STORED:
            moments.add(stamp, newest)
        return {key: [each[key] for each in (*older, newest)] for key in newest}, age

    def clear(self) -> None:
        self._moments.clear()


def _layout(arrays: Mapping[str, Array]) -> dict[str, int]:
    """Return what must stay the same within a history: the cameras, and the state's width."""
    return {key: len(each) if key in _VECTORS else 0 for key, each in arrays.items()}


class Session:
    """The state of one connection: its history and request count."""

    def __init__(self, engine: Engine, cameras: CameraNames, limits: Limits) -> None:
        self._engine, self._cameras, info = engine, cameras, engine.info
        gap = to_ns(info.history_gap * engine.robot.step)
        self._history = ObservationHistory(info.history, gap, limits.history_bytes)
        self._requests = 0
        self._previous: dict[str, float] = {}

    def greeting(self) -> bytes:
        """Return the metadata message that is sent when a client connects."""
        engine, policy = self._engine, self._engine.require_policy()
        info = dataclasses.replace(engine.info, files=(), warnings=tuple(policy.warnings))
        ours = {
            "version": wire.EXTENSION_VERSION,
            "info": dataclasses.asdict(info),
            "checkpoint_sha256": engine.settings.checkpoint_sha256.lower(),
            "foresight": engine.settings.foresight,
            **_where(policy),
        }
        common = {
            "cameras": info.cameras,
            "image_resolution": info.image_size,
            "action_horizon": info.horizon,
            "action_dim": info.action_width,
        }
        return wire.pack({**common, wire.EXTENSION: ours})

    async def answer(self, data: bytes | str) -> bytes:
        """Run one msgpack request, and return the msgpack reply."""
        start = time.monotonic()
        if isinstance(data, str):
            raise MessageError("The message is text. Send msgpack in a binary frame.")
        is_small = len(data) < _READ_IN_PLACE_BYTES
        job = self._read(data) if is_small else await asyncio.to_thread(self._read, data)
        if not job:
            return wire.pack({"status": "reset successful"})
        prediction, where = await self._engine.run(lambda it: (it.answer(job.request), _where(it)))
        milliseconds = 1000 * (time.monotonic() - start)
        reply = {
            "actions": prediction.actions,
            "policy_timing": {"infer_ms": 1000 * prediction.timings["total"]},
            "server_timing": {"infer_ms": milliseconds, **self._previous},
        }
        self._previous = {"prev_total_ms": milliseconds}
        warnings = list(prediction.warnings)
        if job.history_gap is not None:
            reply["history_gap_s"] = job.history_gap
            if self._history.pauses > 1:  # a single one may be between episodes
                warnings.append(_TOO_RARE)
        if job.extension is not None:
            reply[wire.EXTENSION] = _details(prediction, job.extension, warnings) | where
        elif warnings:
            reply["warnings"] = warnings
        return wire.pack(reply)

    def _read(self, data: bytes) -> _Job | None:
        """Decode and validate a request. Returns None for a reset."""
        if not isinstance(message := wire.unpack(data), dict):
            raise MessageError(f"The message is {type(message).__name__}. Send a map.")
        if isinstance(endpoint := message.get("endpoint"), str) and endpoint == "reset":
            self._history.clear()
            return None
        info, stamp = self._engine.info, observations.find_stamp(message)
        sent = observations.find_images(message) if info.cameras else {}
        images, lone = {}, []
        for name, key in self._cameras.match(list(sent)).items():
            images[key], is_history = observations.read_frames(key, sent[name], info.history)
            if not is_history:
                lone.append(key)
        # Without a stamp, the count decides the noise: fresh each time, and repeatable.
        moment = self._requests if stamp is None else stamp
        state = observations.find_state(message)
        objects: Any = (
            observations.find_environment_state(message) if info.environment_width else None
        )
        request = make_request(
            info,
            Observation(images, state, self._task(message), moment, objects),
            seed=self._engine.settings.seed,
            noise=message.get("noise"),
            guidance=observations.find_guidance(message),
        )
        self._requests += 1
        newest = {key: request.images[key][-1] for key in lone}
        for name, given in zip(_VECTORS, (state, objects), strict=True):
            is_one_row = given is not None and np.ndim(given) == 1
            if info.state_history > 1 and is_one_row and getattr(request, name).size:
                newest[name] = getattr(request, name)[-1]
        gap = None
        if newest and info.history > 1:
            request, gap = self._with_history(request, newest, stamp)
        extension = message.get(wire.EXTENSION)
        return _Job(request, gap, extension if isinstance(extension, dict) else None)

    def _task(self, message: dict[Any, Any]) -> str:
        if (prompt := observations.find_prompt(message)) is not None:
            return prompt
        if not self._engine.task and not self._engine.allow_empty_task:
            raise ObservationError("There is no `prompt`. Send one, or give the server a `task`.")
        return self._engine.task

    def _with_history(
        self, request: Request, newest: Mapping[str, Array], stamp: int | None
    ) -> tuple[Request, float]:
        """Add the older entries of what came without a history. Also returns the gap in seconds."""
        found, age = self._history.complete(time.monotonic_ns() if stamp is None else stamp, newest)
        rows = self._engine.info.state_history
        vectors: dict[str, Any] = {
            name: np.stack(found.pop(name)[-rows:]) for name in _VECTORS if name in found
        }
        images = {**request.images, **found}
        return dataclasses.replace(request, images=images, **vectors), to_seconds(age)


def _where(policy: ManagedPolicy) -> dict[str, Any]:
    """Return the reply's fields that say where, and in which precision, the policy runs."""
    names = ("placement", "precision", "device", "cosmos_device")
    return {name: getattr(policy, name) for name in names}


def _details(prediction: Prediction, asked: dict[Any, Any], warnings: list[str]) -> dict[str, Any]:
    return {
        "id": asked.get("id") if type(asked.get("id")) is int else None,
        "normalized": prediction.normalized,
        "timings": prediction.timings,
        "foresight": prediction.foresight if asked.get("foresight") is True else {},
        "warnings": warnings,
    }
