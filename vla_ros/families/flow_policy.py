"""The base class of the flow-matching policies, from the prefix's cache to a robot's actions."""

import functools
import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from vla_ros.checkpoints.checkpoint import FlowCheckpoint
from vla_ros.core.observation import Array, Guidance, Prediction, Request
from vla_ros.core.policy_info import letterboxed_size
from vla_ros.families.letterbox import letterbox
from vla_ros.families.native import NativePolicy
from vla_ros.models.flow import ActionExpert, denoise, time_embeddings
from vla_ros.models.weights import Weights

CheckpointT = TypeVar("CheckpointT", bound=FlowCheckpoint)


class FlowPolicy(NativePolicy[CheckpointT]):
    """Normalizes the state, denoises with the action expert and converts to the robot's units."""

    def _flow_times(self) -> Tensor:
        """Return the time of each flow step, from 1 toward 0."""
        steps = self._checkpoint.flow.num_steps
        return torch.tensor([1 - step / steps for step in range(steps)])

    def _embed_times(self, weights: Weights) -> Tensor:
        """Return the flow times' embeddings [steps, 1, width] for the expert in `weights`."""
        flow, width = self._checkpoint.flow, weights.size("action_in_proj.weight", multiple_of=2)
        return time_embeddings(self._flow_times()[:, None], width, flow.min_period, flow.max_period)

    def _add_denoise_stage(self, expert: ActionExpert, frequencies: Tensor) -> None:
        """Register the last stage. `frequencies` are the expert's RoPE frequencies."""
        self._times: list[float] = self._flow_times().tolist()
        stage = functools.partial(denoise, expert, self._times, frequencies)
        self._denoise = self.backend.stage("denoise", stage)

    def _letterbox(self, frame: Array) -> Tensor:
        scaled = letterboxed_size(self.info, *frame.shape[:2])
        centered = self.info.image_border != "top_left"
        return letterbox(frame, scaled, self._checkpoint.flow.image_size, centered=centered)

    def _newest_images(self, request: Request) -> Tensor:
        """Return each camera's newest frame, letterboxed, as [1, cameras, 3, H, W]."""
        newest = [self._letterbox(frames[-1]) for frames in request.images.values()]
        return torch.stack(newest)[None]

    def _model_state(self, request: Request) -> Array:
        """Return the normalized state, padded with zeros to [1, the model's state width]."""
        state = np.zeros((1, self._checkpoint.flow.state_width), np.float32)
        state[0, : len(request.state)] = self._checkpoint.scaling.normalize_state(request.state)
        if request.normalized_state is not None:
            state[0] = request.normalized_state
        return state

    def _sample(
        self, request: Request, kv: Tensor, key_mask: Tensor | None, first_position: int
    ) -> Prediction:
        """Sample a chunk that attends to the prefix `kv`. See `denoise` for the arguments."""
        state, scaling = self._model_state(request), self._checkpoint.scaling
        target = np.zeros_like(request.noise)
        gain = np.zeros((len(self._times), self._checkpoint.flow.horizon, 1), np.float32)
        if guidance := request.guidance:
            rows = scaling.to_model(np.asarray(guidance.leftover), request.state)
            target[: len(rows), : rows.shape[1]] = rows
            strengths = [_strength(time, guidance.max_weight) for time in self._times]
            gain[:, : len(rows), 0] = np.outer(strengths, _row_weights(guidance, len(rows)))
        inputs = (np.array([first_position]), state, request.noise[None], target[None], gain)
        output = self._denoise(kv, key_mask, *map(torch.tensor, inputs))
        normalized = output[0].cpu().numpy().copy()
        return Prediction(scaling.to_robot(normalized, request.state), normalized)


def _strength(time: float, cap: float) -> float:
    """Return real-time chunking's guidance weight at a flow time, limited to `cap`."""
    return cap if time >= 1 else min(cap, (time**2 + (1 - time) ** 2) / (time * (1 - time)))


def _row_weights(guidance: Guidance, rows: int) -> Array:
    """Return a weight per row: 1 within the delay, fading to 0 at the guidance's horizon."""
    horizon = min(guidance.horizon, rows)
    delay, row = min(guidance.delay, horizon), np.arange(rows)
    fade = np.clip((horizon - row) / (horizon - delay + 1), 0, 1)
    return {
        "linear": fade,
        "exp": fade * np.expm1(fade) / (math.e - 1),
        "ones": row < horizon,
        "zeros": row < delay,
    }[guidance.schedule]
