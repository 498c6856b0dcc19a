"""OpenVLA: two vision towers feed Llama 2, which writes one action as a token per column."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vla_ros.core.errors import ObservationError
from vla_ros.core.observation import Array, Prediction, Request
from vla_ros.families.native import NativePolicy
from vla_ros.families.openvla.checkpoint import CROP_SHARE, OpenVlaCheckpoint
from vla_ros.families.prompts import Tokenizer, TokenTable
from vla_ros.models.attention import KeyValueCache, Rotation, rotary_frequencies
from vla_ros.models.towers import TimmTower
from vla_ros.models.transformer import Decoder, DecoderSpec
from vla_ros.models.vision import prepend
from vla_ros.models.weights import Weights

_IMAGE_SIZE = (224, 224)
_START, _SPACE = 1, 29871
_MAX_TOKENS = 256


class OpenVlaPolicy(NativePolicy[OpenVlaCheckpoint]):
    """Runs the stages vision, prefix and decode, and returns a chunk of one row."""

    def _build(self, weights: Weights) -> None:
        checkpoint, backend, llama = self._checkpoint, self.backend, weights / "language_model"
        self._tokenizer = Tokenizer(self.info.tokenizer, ("<s>", _START))

        stack = llama / "model"
        rows = stack.size("layers.0.self_attn.q_proj.weight", multiple_of=2 * checkpoint.heads)
        head_size = rows // checkpoint.heads
        spec = DecoderSpec.read(
            stack, head_size, checkpoint.depth, epsilon=checkpoint.rms_epsilon, causal=True
        )
        self._frequencies = weights.to_device(rotary_frequencies(head_size, checkpoint.rotary_base))
        self._llama = Decoder(stack, spec)
        width = self._llama.width

        # Any other token would be read as near-maximal motion, so only these can be chosen.
        actions = tuple(checkpoint.action_tokens)
        llama.check("lm_head.weight", llama.size("model.embed_tokens.weight"), width)
        self._action_head = weights.to_device(llama.rows("lm_head.weight", actions))
        self._table = TokenTable(llama, ["model.embed_tokens.weight"], width, backend)
        self._action_embeddings = weights.to_device(self._table.rows(actions))
        self._start = weights.to_device(self._table.rows((_START,))[None])

        self._towers = [
            TimmTower(weights / "vision_backbone.featurizer", _IMAGE_SIZE, dino=True),
            TimmTower(weights / "vision_backbone.fused_featurizer", _IMAGE_SIZE, dino=False),
        ]
        self._means = weights.to_device(torch.tensor(checkpoint.pixel_means))[..., None, None]
        self._stds = weights.to_device(torch.tensor(checkpoint.pixel_stds))[..., None, None]
        joined = sum(tower.width for tower in self._towers)
        self._projector = [
            weights.unquantized.linear("projector.fc1", joined, 4 * joined, bias=True),
            weights.unquantized.linear("projector.fc2", 4 * joined, width, bias=True),
            weights.unquantized.linear("projector.fc3", width, width, bias=True),
        ]
        self._vision = backend.stage("vision", self._run_vision)
        self._prefix = backend.stage("prefix", self._run_prefix)
        self._decode = backend.stage("decode", self._run_decode)

    def _predict(self, request: Request) -> Prediction:
        logits = self.action_logits(request)
        # The last token is the lowest bin. 256 edges have 255 centers, so two tokens share one.
        centers = logits.shape[1] - 1
        bins = np.minimum(centers - logits.argmax(1), centers - 1)
        is_finite = np.isfinite(logits).all(1)
        normalized = np.where(is_finite, (2 * bins + 1) / centers - 1, np.nan)[None]
        actions = self._checkpoint.action.unnormalize(normalized)
        return Prediction(actions, normalized.astype(np.float32))

    @torch.inference_mode()
    def action_logits(self, request: Request) -> Array:
        """Decode greedily, and return the logits [action columns, action tokens]."""
        with self.backend.timed("preprocess"):
            (frames,) = request.images.values()
            # Stretched, on bytes, by Pillow: torch's bicubic is near, but moves the logits.
            image = Image.fromarray(frames[-1]).resize(_IMAGE_SIZE, Image.Resampling.BICUBIC)
            pixels = np.asarray(image)
            if self.info.image_fit == "stretch_and_crop":
                pixels = center_crop(pixels)
            prompt = self._table.prompt(self._encode(request.task), _MAX_TOKENS)
            leading = 1 + self._towers[0].tokens
            positions, key_mask = prompt.positions_after(leading), prompt.mask_after(leading)
        features = self._vision(torch.tensor(pixels)[None])
        kv, hidden = self._prefix(features, prompt.embeddings, positions, key_mask)
        logits, _ = self._decode(kv, key_mask, hidden, torch.tensor([leading + prompt.length]))
        return logits[0].cpu().numpy().copy()

    def _encode(self, task: str) -> list[int]:
        text = f"In: What action should the robot take to {task.lower()}?\nOut:"
        tokens = [*self._tokenizer.encode(text), _SPACE]  # a space came before every action
        if len(tokens) > _MAX_TOKENS:  # without its ending, a prompt asks for no action
            raise ObservationError(
                f"The prompt has {len(tokens)} tokens, of at most {_MAX_TOKENS}. Shorten the task."
            )
        return tokens

    def _run_vision(self, pixels: Tensor) -> Tensor:
        images = pixels.permute(0, 3, 1, 2) / 255
        towers = zip(self._towers, self._means, self._stds, strict=True)
        x = torch.cat([tower((images - mean) / std) for tower, mean, std in towers], dim=-1)
        for layer in self._projector[:-1]:
            x = functional.gelu(layer(x))
        return self._projector[-1](x).float()

    def _run_prefix(
        self, image: Tensor, text: Tensor, positions: Tensor, key_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        tokens = prepend(self._start, torch.cat([image, text], dim=1))
        cache = KeyValueCache(key_mask=key_mask)
        rotation = Rotation.by(positions[..., None] * self._frequencies)
        hidden = self._llama(tokens, rotation, cache, rows=1)
        return cache.stacked(), hidden

    def _run_decode(
        self, kv: Tensor, key_mask: Tensor | None, hidden: Tensor, first_position: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the logits, and the chosen tokens, which the check of a CUDA graph needs."""
        steps = self.info.action_width - 1
        cache = KeyValueCache(kv, key_mask, reserve=steps)
        logits = [functional.linear(hidden, self._action_head)]
        for step in range(steps):
            token = functional.embedding(logits[-1].argmax(-1), self._action_embeddings)
            rotation = Rotation.by((first_position + step)[:, None, None] * self._frequencies)
            logits.append(functional.linear(self._llama(token, rotation, cache), self._action_head))
        joined = torch.cat(logits, dim=1)
        return joined, joined.argmax(-1)


def center_crop(image: Array) -> Array:
    """Enlarge the central 90% of a square uint8 image's area to its full size, as in training."""
    side, last = CROP_SHARE, len(image) - 1
    samples = last * (1 - side) / 2 + np.arange(len(image)) * side
    below = samples.astype(int)
    fraction = (samples - below)[:, None, None]
    pixels = image / 255
    for _ in range(2):
        pixels = (pixels[below] * (1 - fraction) + pixels[below + 1] * fraction).swapaxes(0, 1)
    return np.floor(255.5 * pixels).astype(np.uint8)
