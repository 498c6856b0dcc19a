"""InternVLA-A1 over HTTP, as the clients of vLLM-Omni's edge worker expect it."""

import asyncio
import io
import time
from typing import Any

import numpy as np
from aiohttp import web

from vla_ros.core.errors import BusyError
from vla_ros.core.observation import Prediction, Request
from vla_ros.core.placement import Placement
from vla_ros.runtime.base_policy import ManagedPolicy
from vla_ros.serving.action_request import array_shapes, read_request
from vla_ros.serving.engine import Engine, explain
from vla_ros.serving.limits import Limits

_UNKNOWN = "unverified"
_WORKER_FACTS = ("model_dir", "processor_dir", "cosmos_dir", "torch")


class ActionRoutes:
    """The handlers of `GET /health`, `GET /props` and `POST /v1/actions`."""

    def __init__(self, engine: Engine, limits: Limits) -> None:
        self._engine, self._limits = engine, limits
        self._shapes = array_shapes(engine.info, engine.facts["padded_state_width"])

    async def health(self, request: web.Request) -> web.Response:
        self._engine.require_policy()
        return web.json_response({"status": "ok"})

    async def props(self, request: web.Request) -> web.Response:
        engine, policy = self._engine, self._engine.require_policy()
        settings, robot, facts = engine.settings, engine.robot, engine.facts
        placement = Placement.parse(policy.placement)
        as_asked = settings.parsed_placement == placement
        cuda = facts.get("cuda", {}) if placement.policy != "cpu" else {}
        offload = {"placement": placement.cosmos, "device_name": policy.cosmos_device}
        return web.json_response(
            {
                **{key: facts[key] for key in _WORKER_FACTS},
                "placement": settings.placement if as_asked else policy.placement,
                "policy_dtype": policy.precision,
                "cosmos_dtype": "float32" if placement.cosmos else policy.precision,
                "policy_device": placement.policy.partition(":")[0],
                "runtime_mode": "real_checkpoint_loaded",
                "cuda_device_name": policy.device if cuda else None,
                "cuda_device_index": cuda.get("index"),
                "cuda_allocated_after_load_bytes": cuda.get("allocated"),
                "cuda_reserved_after_load_bytes": cuda.get("reserved"),
                "policy_load_s": engine.load_seconds,
                **self._shapes,
                "action_mode": engine.info.action_mode,
                "action_units": robot.units or _UNKNOWN,
                "action_joint_order": robot.action_names or robot.state_names or _UNKNOWN,
                "action_step_s": robot.step if robot.control_rate else None,
                "control_ready": False,  # these actions are normalized
                "external_load": offload if placement.cosmos else None,
            }
        )

    async def actions(self, request: web.Request) -> web.Response:
        if not (body := await self._read_body(request)):
            limit = self._limits.http_body_bytes
            return web.json_response({"error": f"Send a body of 1 to {limit} bytes."}, status=413)
        start = time.monotonic()
        try:
            asked, request_id, stamp = await asyncio.to_thread(
                read_request, body, self._engine.info, self._shapes
            )
            prediction, peak = await self._engine.run(lambda policy: _answer(policy, asked))
        except BusyError:
            raise
        except Exception as error:  # the contract has one status for all of them
            return web.json_response({"error": explain(error)}, status=500)
        arrays: dict[str, Any] = {
            "actions": prediction.normalized[None],
            "observation_timestamp_ns": np.int64(stamp),
            "generation_timestamp_ns": np.int64(time.time_ns()),
            "request_id": np.array(request_id),
            "worker_wall_s": np.float64(time.monotonic() - start),
            "cuda_peak_reserved_bytes": np.int64(peak),
        }
        np.savez(archive := io.BytesIO(), **arrays)
        return web.Response(body=archive.getvalue(), content_type="application/octet-stream")

    async def _read_body(self, request: web.Request) -> bytes:
        """Return the body, or no bytes if it exceeds the limit."""
        if (request.content_length or 0) > self._limits.http_body_bytes:
            return b""
        try:
            return await asyncio.wait_for(request.read(), self._limits.transfer_seconds)
        except web.HTTPRequestEntityTooLarge:
            return b""
        except (asyncio.TimeoutError, ConnectionError):
            raise web.HTTPRequestTimeout from None
        except web.RequestPayloadError:
            raise web.HTTPBadRequest from None


def _answer(policy: ManagedPolicy, request: Request) -> tuple[Prediction, int]:
    prediction = policy.answer(request)
    on_cuda = policy.placement.startswith("cuda")
    return prediction, policy.worker_details()["cuda"]["peak_reserved"] if on_cuda else 0
