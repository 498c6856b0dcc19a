"""SmolVLA: SmolVLM2 reads images, task and state, and a narrower expert denoises the actions.

Absent cameras, prompt padding and the last language layer's output are never computed, and the
cross-attention keys are projected once per chunk. None of this changes the actions.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vla_ros.core.observation import Prediction, Request
from vla_ros.families.flow_policy import FlowPolicy
from vla_ros.families.prompts import Tokenizer, TokenTable
from vla_ros.families.smolvla.checkpoint import SmolVlaCheckpoint
from vla_ros.families.smolvla.expert import EXPERT, InterleavedExpert
from vla_ros.families.smolvla.smolvlm import SmolVlm
from vla_ros.models.weights import Weights


class SmolVlaPolicy(FlowPolicy[SmolVlaCheckpoint]):
    """Runs the stages vision, prefix and denoise."""

    def _build(self, weights: Weights) -> None:
        checkpoint, backend, flow = self._checkpoint, self.backend, self._checkpoint.flow
        vlm = weights / "vlm_with_expert.vlm.model"
        self._tokenizer = Tokenizer(self.info.tokenizer, ("<|im_end|>", 2))

        self._model = model = SmolVlm(vlm, flow.image_size, weights.count(f"{EXPERT}.layers"))
        self._table = TokenTable(vlm, ["text_model.embed_tokens.weight"], model.width, backend)
        weights.skip("vlm_with_expert.vlm.lm_head")
        self._state_in = weights.float32_linear("state_proj", flow.state_width, model.width)
        self._expert = InterleavedExpert(weights, model, self._embed_times(weights), checkpoint)
        self._vision = backend.stage("vision", model.vision)
        self._prefix = backend.stage("prefix", self._run_prefix)
        self._add_denoise_stage(self._expert, model.frequencies)

    def _run_prefix(self, images: Tensor, text: Tensor, state: Tensor, *layout: Any) -> Tensor:
        """Return the expert's keys and values. `layout` is the positions and the key mask."""
        kv = self._model.prefix(images, text, self._state_in(state)[:, None], *layout)
        return self._expert.project_prefix(kv)

    def _predict(self, request: Request) -> Prediction:
        with self.backend.timed("preprocess"):
            images = self._newest_images(request)
            tokens = self._tokenizer.encode(request.task.removesuffix("\n") + "\n")
            limit = self._checkpoint.max_tokens
            prompt = self._table.prompt(tokens, limit, "its start", keep_end=True)
            state = torch.from_numpy(self._model_state(request))
            leading = len(request.images) * self._model.tokens_per_image
            positions, key_mask = prompt.positions_after(leading), prompt.mask_after(leading)
        kv = self._prefix(self._vision(images), prompt.embeddings, state, positions, key_mask)
        prediction = self._sample(request, kv, key_mask, leading + prompt.length + 1)
        return replace(prediction, warnings=prompt.warnings)
