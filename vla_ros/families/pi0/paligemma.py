"""PaliGemma, which reads images and text for pi0 and pi0.5."""

import torch
from torch import Tensor

from vla_ros.models.attention import KeyValueCache, Rotation, rotary_frequencies
from vla_ros.models.kernels import tanh_gelu
from vla_ros.models.towers import SiglipTower
from vla_ros.models.transformer import Decoder, DecoderSpec
from vla_ros.models.weights import Weights

_ROTARY_BASE = 10000.0


class PaliGemma:
    """Joins SigLIP and Gemma. `least_depth` is the number of the expert's layers."""

    def __init__(self, weights: Weights, image_size: tuple[int, int], least_depth: int) -> None:
        language = weights / "model.language_model"
        head_size = language.size("layers.0.self_attn.k_proj.weight", multiple_of=2)
        self.spec = DecoderSpec.read(
            language, head_size, least_depth, activation=tanh_gelu, gain_offset=1.0
        )
        self.frequencies = weights.to_device(rotary_frequencies(head_size, _ROTARY_BASE))
        self._language = Decoder(language, self.spec, keys_only=True)
        self.width = self._language.width

        self._tower = SiglipTower(weights / "model.vision_tower", image_size)
        self.tokens_per_image = self._tower.tokens
        projector = weights.unquantized / "model.multi_modal_projector"
        self._project = projector.linear("linear", self._tower.width, self.width, bias=True)

    def vision(self, images: Tensor) -> Tensor:
        """Encode [batch, cameras, 3, H, W] in 0..1 as [batch, tokens, width]."""
        tokens = self._project(self._tower(2 * images.flatten(0, 1) - 1)).float()
        return tokens.reshape(len(images), -1, self.width)

    def prefix(
        self, images: Tensor, text: Tensor, positions: Tensor, key_mask: Tensor | None
    ) -> Tensor:
        """Return the keys and values of the image and text tokens, which the expert attends to."""
        tokens = torch.cat([images, text * self.width**0.5], dim=1)
        cache = KeyValueCache(key_mask=key_mask)
        self._language(tokens, Rotation.by(positions[..., None] * self.frequencies), cache, rows=0)
        return cache.stacked()
