"""pi0 and pi0.5: PaliGemma reads images and task, and a Gemma expert denoises the actions."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vla_ros.core.observation import Array, Prediction, Request
from vla_ros.core.policy_info import letterboxed_size
from vla_ros.families.flow_policy import FlowPolicy
from vla_ros.families.letterbox import letterbox
from vla_ros.families.pi0.checkpoint import Pi0Checkpoint
from vla_ros.families.pi0.paligemma import PaliGemma
from vla_ros.families.prompts import Tokenizer, TokenTable
from vla_ros.models.flow import ActionExpert, AdaptiveExpert, StateTokenExpert
from vla_ros.models.weights import Weights

_START = 2


class Pi0Policy(FlowPolicy[Pi0Checkpoint]):
    """Runs the stages vision, prefix and denoise."""

    prompt_end = "its end"
    """The warning about a truncated prompt names this as what the model does not see."""

    def _build(self, weights: Weights) -> None:
        backend, flow = self.backend, self._checkpoint.flow
        paligemma = weights / "paligemma_with_expert.paligemma"
        gemma_expert = weights / "paligemma_with_expert.gemma_expert.model"
        self._tokenizer = Tokenizer(self.info.tokenizer, ("<bos>", _START))

        self._model = model = PaliGemma(paligemma, flow.image_size, gemma_expert.count("layers"))
        # Where a fine-tune has both, its lm_head is untied and stale.
        tables = ["model.language_model.embed_tokens.weight", "lm_head.weight"]
        self._table = TokenTable(paligemma, tables, model.width, backend)
        (weights / "paligemma_with_expert.gemma_expert").skip("lm_head", "model.embed_tokens")
        self._vision = backend.stage("vision", model.vision)
        self._prefix = backend.stage("prefix", model.prefix)
        self._add_denoise_stage(self._load_expert(weights, gemma_expert), model.frequencies)

    def _flow_times(self) -> Tensor:
        if self._checkpoint.inputs != "openpi":
            return super()._flow_times()
        # openpi adds up its steps in float32, and the shortest periods magnify that rounding.
        steps = self._checkpoint.flow.num_steps
        return torch.from_numpy(np.array([1] + [-1 / steps] * (steps - 1), np.float32).cumsum())

    def _load_expert(self, root: Weights, stack: Weights) -> ActionExpert:
        flow, spec, time_emb = self._checkpoint.flow, self._model.spec, self._embed_times(root)
        widths = {"state_width": flow.state_width, "action_width": flow.action_width}
        return StateTokenExpert(root, stack, spec, time_emb, time_mlp="time_mlp", **widths)

    def _prompt_parts(self, request: Request) -> list[str]:
        """Return the prompt, as pieces that are tokenized separately."""
        if self._checkpoint.inputs == "openpi":
            return [self._cleaned_task(request), "\n"]
        return [request.task.removesuffix("\n") + "\n"]

    def _cleaned_task(self, request: Request) -> str:
        task = request.task.strip() or self._checkpoint.default_task
        return task.replace("_", " ").replace("\n", " ")

    def _predict(self, request: Request) -> Prediction:
        with self.backend.timed("preprocess"):
            images = self._newest_images(request)
            parts = map(self._tokenizer.encode, self._prompt_parts(request))
            tokens = [_START, *itertools.chain(*parts)]
            prompt = self._table.prompt(tokens, self._checkpoint.max_tokens, self.prompt_end)
            leading = len(request.images) * self._model.tokens_per_image
            positions, key_mask = prompt.positions_after(leading), prompt.mask_after(leading)
        kv = self._prefix(self._vision(images), prompt.embeddings, positions, key_mask)
        prediction = self._sample(request, kv, key_mask, leading + prompt.length)
        return replace(prediction, warnings=prompt.warnings)

    def _letterbox(self, frame: Array) -> Tensor:
        border = -1.0 if self._checkpoint.inputs == "v0.4" else 0.0
        scaled = letterboxed_size(self.info, *frame.shape[:2])
        if self._checkpoint.inputs == "openpi":  # it resizes bytes, with antialiasing
            frame = np.asarray(
                Image.fromarray(frame).resize(scaled[::-1], Image.Resampling.BILINEAR)
            )
        return letterbox(frame, scaled, self._checkpoint.flow.image_size, border)


class Pi05Policy(Pi0Policy):
    """pi0.5 has the adaptive expert, and its prompt holds the state in 256 bins per value."""

    prompt_end = "all of the robot's state"

    def _load_expert(self, root: Weights, stack: Weights) -> ActionExpert:
        time_emb, action_width = self._embed_times(root), self._checkpoint.flow.action_width
        root.skip("state_proj")  # some exports have pi0's, which LeRobot passes over too
        return AdaptiveExpert(root, stack, self._model.spec, time_emb, action_width)

    def _prompt_parts(self, request: Request) -> list[str]:
        if not self._checkpoint.state_in_prompt:
            return super()._prompt_parts(request)
        state = self._checkpoint.scaling.normalize_state(request.state)
        if self._checkpoint.inputs == "v0.4":
            state = np.pad(state, (0, self._checkpoint.flow.state_width - len(state)))
        bins = np.clip(np.floor(128 * state.astype(np.float64)) + 128, -1, 255).astype(int)
        task = self._cleaned_task(request)
        return [f"Task: {task}, State: {' '.join(map(str, bins))};\nAction: "]
