"""SmolVLA's action expert, whose layers alternate between self- and cross-attention."""

from dataclasses import replace

import torch
from torch import Tensor

from vla_ros.families.smolvla.checkpoint import SmolVlaCheckpoint
from vla_ros.families.smolvla.smolvlm import SmolVlm
from vla_ros.models.attention import KeyValueCache, Rotation
from vla_ros.models.flow import ActionExpert, TimeMlp
from vla_ros.models.kernels import Linear
from vla_ros.models.transformer import Decoder
from vla_ros.models.weights import Weights

EXPERT = "vlm_with_expert.lm_expert"


class InterleavedExpert(ActionExpert):
    """Expert layer i attends to language layer i. Self-attention layers also see earlier rows."""

    def __init__(
        self, root: Weights, vlm: SmolVlm, time_emb: Tensor, checkpoint: SmolVlaCheckpoint
    ) -> None:
        stack, every = root / EXPERT, checkpoint.self_attention_every
        cross_layers = tuple(index for index in range(vlm.spec.depth) if not every or index % every)
        spec = replace(vlm.spec, causal=True, cross_layers=cross_layers)
        super().__init__(root, Decoder(stack, spec), checkpoint.flow.action_width)
        self._mix_time = TimeMlp(root, "action_time_mlp", time_emb, self._decoder.width)
        # The queries of the cross-attention layers count their positions from 0.
        positions = root.to_device(torch.arange(checkpoint.flow.horizon))
        self._cross_rotation = Rotation.by(positions[:, None] * vlm.frequencies)
        key_width = spec.key_heads * spec.head_size
        self._cross_projections = {
            (index, part): Linear(
                stack.float32(f"layers.{index}.self_attn.{name}.weight", key_width, key_width)
            )
            for index in cross_layers
            for part, name in enumerate(("k_proj", "v_proj"))
        }

    def project_prefix(self, kv: Tensor) -> Tensor:
        """Put the cross layers' part of a `KeyValueCache.stacked` through their own projections.

        It works in place, and once per observation: the result is the same at every flow step.
        """
        for place, project in self._cross_projections.items():
            by_token = kv[place].transpose(1, 2)
            by_token.copy_(project(by_token.flatten(2)).view(by_token.shape))
        return kv

    def velocity(
        self, x: Tensor, state: Tensor, step: int, rotation: Rotation, cache: KeyValueCache
    ) -> Tensor:
        tokens = self._mix_time(self._action_in(x), step)
        hidden = self._decoder(tokens, rotation, cache, keep=0, cross_rotation=self._cross_rotation)
        return self._action_out(hidden)
