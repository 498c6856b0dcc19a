"""SmolVLM2, which reads the images, the task and the state for SmolVLA."""

from dataclasses import replace

import torch
from torch import Tensor

from vla_ros.families.smolvla.checkpoint import HEAD_SIZE, POSITION_GRID, RMS_EPSILON
from vla_ros.models.attention import KeyValueCache, Rotation, rotary_frequencies
from vla_ros.models.towers import SiglipTower
from vla_ros.models.transformer import Decoder, DecoderSpec
from vla_ros.models.weights import Weights

_ROTARY_BASE = 10000.0  # SmolVLA does not use its backbone's 100000
_MERGED = 4  # patches per side that the connector makes one token of


class SmolVlm:
    """Joins SigLIP and Llama. `least_depth` is the number of the expert's layers."""

    def __init__(self, weights: Weights, image_size: tuple[int, int], least_depth: int) -> None:
        language = weights / "text_model"
        self.spec = DecoderSpec.read(language, HEAD_SIZE, least_depth, epsilon=RMS_EPSILON)
        self.frequencies = weights.to_device(rotary_frequencies(HEAD_SIZE, _ROTARY_BASE))
        # On trained weights, this takes a third off these layers' error in int8.
        spec = replace(self.spec, sensitive_projections=True)
        self._language = Decoder(language, spec, keys_only=True)
        self.width = self._language.width

        self._tower = SiglipTower(
            weights / "vision_model", image_size, head_size=HEAD_SIZE, position_grid=POSITION_GRID
        )
        self.tokens_per_image = self._tower.tokens // _MERGED**2
        self._side = round(self.tokens_per_image**0.5)
        connector = weights.unquantized / "connector.modality_projection"
        merged_width = _MERGED**2 * self._tower.width
        self._connect = connector.linear("proj", merged_width, self.width, bias=False)

    def vision(self, images: Tensor) -> Tensor:
        """Encode [batch, cameras, 3, H, W] in 0..1 as [batch, tokens, width]."""
        patches = self._tower(2 * images.flatten(0, 1) - 1)
        squares = patches.unflatten(1, (self._side, _MERGED, self._side, _MERGED)).transpose(2, 3)
        tokens = self._connect(squares.flatten(3).flatten(1, 2)).float()
        return tokens.reshape(len(images), -1, self.width)

    def prefix(
        self,
        images: Tensor,
        text: Tensor,
        state: Tensor,
        positions: Tensor,
        key_mask: Tensor | None,
    ) -> Tensor:
        """Return the keys and values of the image, text and state tokens, [batch, tokens, width].

        `positions` and `key_mask` cover images and text. The state comes last and runs by itself,
        because it attends to the others and they do not attend to it.
        """
        cache = KeyValueCache(key_mask=key_mask)
        scaled = torch.cat([images, text], dim=1) * self.width**0.5
        for tokens, places in ((scaled, positions), (state, positions[:, -1:] + 1)):
            self._language(tokens, Rotation.by(places[..., None] * self.frequencies), cache, rows=0)
        return cache.stacked()
