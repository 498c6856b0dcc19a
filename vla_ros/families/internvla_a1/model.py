"""InternVLA-A1: understanding, generation and action experts that share one attention."""

import functools
import itertools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.core.observation import Prediction, Request
from vla_ros.core.placement import Placement
from vla_ros.families.flow_policy import FlowPolicy
from vla_ros.families.frame_latents import FrameEncoder, FrameLatents, encode_later
from vla_ros.families.internvla_a1.checkpoint import COSMOS_PREFIXES, InternVlaCheckpoint
from vla_ros.families.internvla_a1.cosmos import CosmosDecoder, CosmosEncoder
from vla_ros.families.internvla_a1.cosmos_offload import CosmosOffload
from vla_ros.families.internvla_a1.latent_tokens import (
    TOKENS_PER_FRAME,
    LatentEmbedding,
    LatentHead,
)
from vla_ros.families.prompts import Prompt, Tokenizer, TokenTable
from vla_ros.models.attention import KeyValueCache, MultimodalRotary, Rotation
from vla_ros.models.flow import StateTokenExpert
from vla_ros.models.towers import QwenTower
from vla_ros.models.transformer import Decoder, DecoderSpec
from vla_ros.models.weights import Weights

_VISION_START, _VISION_END = 151652, 151653
_ROTARY_BASE = 5e6
_TOWER_SIZE, _TOKENS_PER_SIDE = 256, 8
_POSITIONS_PER_CAMERA = _TOKENS_PER_SIDE + 2
_MIDDLE_TOKENS_PER_CAMERA = 2 * TOKENS_PER_FRAME


class InternVlaPolicy(FlowPolicy[InternVlaCheckpoint]):
    """Runs the stages vision, prefix, cosmos, middle (the generation expert) and denoise."""

    _offload: CosmosOffload | None = None

    def details(self) -> dict[str, Any]:
        """Add what the server's /props route reports."""
        tensors = self._checkpoint.tensors
        cosmos = next(t for n, t in tensors.items() if n.startswith(COSMOS_PREFIXES["encoder"]))
        return {
            **super().details(),
            "model_dir": str(tensors.origin if tensors.origin.is_dir() else tensors.origin.parent),
            "processor_dir": str(self._tokenizer.folder),
            "cosmos_dir": str(cosmos.path.parent),
            "padded_state_width": self._checkpoint.flow.state_width,
        }

    def child_memory(self) -> int:
        return self._offload.peak_memory() if self._offload else 0

    def close(self) -> None:
        if self._offload:
            self._offload.close()

    def _build(self, weights: Weights) -> None:
        checkpoint, backend, flow = self._checkpoint, self.backend, self._checkpoint.flow
        if (placement := Placement.parse(self.placement)).cosmos:  # first, so both load at once
            self._offload = CosmosOffload(placement, checkpoint.tensors, self._settings, backend)
        root, experts = weights / "model", weights / "model.qwen3_vl_with_expert"
        language = experts / "und_expert.model.language_model"
        self._tokenizer = Tokenizer(self.info.tokenizer, ("<|vision_start|>", _VISION_START))

        head_size = language.size("layers.0.self_attn.q_norm.weight", multiple_of=2)
        spec = DecoderSpec.read(language, head_size, checkpoint.depth or 0, normalize_heads=True)
        rounded = checkpoint.trained_in_bfloat16
        device = weights.kernels.device
        self._rotary = MultimodalRotary(head_size, _ROTARY_BASE, device, rounded=rounded)

        foresight = self._settings.foresight
        # The largest tensor goes first, while there is most room for it.
        middle_width = (experts / "gen_expert").size("layers.0.self_attn.k_proj.weight", axis=1)
        self._embed_latents = LatentEmbedding(root.unquantized, middle_width)
        self._generation = Decoder(
            experts.unquantized / "gen_expert", spec, keys_only=not foresight
        )
        # Cosmos may run in another process, and only `foresight` needs the latents' head.
        weights.skip(*(prefix.rstrip(".") for prefix in COSMOS_PREFIXES.values()))
        root.skip("upsample_conv", "cosmos_out_layer_norm", "cosmos_out_proj")
        self._foresight = None
        if foresight:
            self._latent_head = LatentHead(root, middle_width)
            self._decoder = CosmosDecoder(replace(weights, prefix=COSMOS_PREFIXES["decoder"]))
            self._foresight = backend.stage("foresight", self._run_foresight)

        self._understanding = Decoder(language, spec, keys_only=True)
        width = self._understanding.width
        tables = ["model.language_model.embed_tokens.weight", "lm_head.weight"]
        self._table = TokenTable(experts / "und_expert", tables, width, backend)
        self._markers = weights.to_device(self._table.rows((_VISION_START, _VISION_END)))
        # In int8 this tower alone would move the actions by 3%, as much as all the rest together.
        visual = experts.unquantized / "und_expert.model.visual"
        visual.skip("deepstack_merger_list")  # its authors compute these, and drop the result
        self._tower = QwenTower(visual, width, rounded_frequencies=rounded)

        encoder: FrameEncoder
        if self._offload:
            encoder = self._offload.encoding
        else:
            local = CosmosEncoder(replace(weights, prefix=COSMOS_PREFIXES["encoder"]))
            encoder = encode_later(backend.stage("cosmos", local))
        self._latents = FrameLatents(encoder)
        self._vision = backend.stage("vision", self._run_vision)
        self._prefix = backend.stage("prefix", self._run_prefix)
        self._middle = backend.stage("middle", self._run_middle)

        expert = StateTokenExpert(
            root,
            experts / "act_expert",
            spec,
            self._embed_times(root),
            state_width=flow.state_width,
            action_width=flow.action_width,
            time_mlp="action_time_mlp",
        )
        self._add_denoise_stage(expert, self._rotary.frequencies)
        if self._offload:
            self.cosmos_device = self._offload.await_ready()

    def _flow_times(self) -> Tensor:
        """Count down in float32, as the reference does: short periods magnify that rounding."""
        steps, times = self._checkpoint.flow.num_steps, [torch.tensor(1.0)]
        for _ in range(steps - 1):
            times.append(times[-1] - torch.tensor(1 / steps))
        return torch.stack(times)

    def _predict(self, request: Request) -> Prediction:
        histories = list(request.images.values())
        frames = [frame for history in histories for frame in history]
        letterboxed = functools.cache(lambda index: self._letterbox(frames[index]))
        with self._latents.encoding(frames, letterboxed) as latents:
            with self.backend.timed("preprocess"):
                ends = itertools.accumulate(map(len, histories))
                newest = torch.stack([letterboxed(end - 1) for end in ends])
                tokens = self._tokenizer.encode(request.task)
                prompt = self._table.prompt(tokens, self._checkpoint.max_tokens)
                positions = _prefix_positions(len(histories), prompt)
                key_mask = prompt.mask_after(positions.shape[1] - prompt.embeddings.shape[1])
            kv = self._prefix(self._vision(newest)[None], prompt.embeddings, positions, key_mask)

            # A missing camera is left out, but keeps its positions here, unlike in the prefix.
            start = len(histories) * _POSITIONS_PER_CAMERA + prompt.length
            slots = torch.arange(len(self.info.cameras) * _MIDDLE_TOKENS_PER_CAMERA) + start
            present = [self.info.cameras.index(camera) for camera in request.images]
            positions = slots.view(len(self.info.cameras), -1)[present].view(1, -1)
            kv, *outputs = self._middle(kv, key_mask, latents()[None], positions)

        prediction = self._sample(request, kv, key_mask, start + len(slots))
        foresight = {}
        if self._foresight:
            pixels = ((self._foresight(outputs[0])[0] + 1) * 127.5).round().clamp(0, 255)
            images = pixels.permute(0, 2, 3, 1).to("cpu", torch.uint8).contiguous().numpy()
            foresight = dict(zip(request.images, images, strict=True))
        return replace(prediction, foresight=foresight, warnings=prompt.warnings)

    def _run_vision(self, images: Tensor) -> Tensor:
        """Encode square [images, 3, H, W] in 0..1 as [images, 64, width]."""
        # `antialias` selects another cubic kernel even when enlarging. Its overshoot is kept.
        images = functional.interpolate(images, _TOWER_SIZE, mode="bicubic", antialias=True)
        return self._tower(2 * images - 1)

    def _run_prefix(
        self, images: Tensor, text: Tensor, positions: Tensor, key_mask: Tensor | None
    ) -> Tensor:
        """Return the understanding expert's keys and values.

        `images` is [batch, cameras, tokens, width], and `positions` is [batch, tokens, 3].
        """
        start, end = (marker.expand(*images.shape[:2], 1, -1) for marker in self._markers)
        tokens = torch.cat([torch.cat([start, images, end], dim=2).flatten(1, 2), text], dim=1)
        cache = KeyValueCache(key_mask=key_mask)
        self._understanding(tokens, self._rotary(positions), cache, rows=0)
        return cache.stacked()

    def _run_middle(
        self, kv: Tensor, key_mask: Tensor | None, latents: Tensor, positions: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the extended `kv` and, for foresight only, the generation expert's output."""
        tokens = self._embed_latents(latents.flatten(0, 1)).reshape(*positions.shape, -1)
        rotation = Rotation.by(positions[..., None] * self._rotary.frequencies)
        cache = KeyValueCache(kv, key_mask)
        output = self._generation(tokens, rotation, cache, rows=None if self._foresight else 0)
        return (cache.stacked(), output) if self._foresight else (cache.stacked(),)

    def _run_foresight(self, output: Tensor) -> Tensor:
        """Decode the generation expert's output to [batch, cameras, 3, 256, 256] in -1..1."""
        per_camera = output.unflatten(1, (-1, 2, TOKENS_PER_FRAME)).mean(2)
        images = self._decoder(self._latent_head(per_camera.flatten(0, 1)))
        return images.unflatten(0, per_camera.shape[:2])


def _prefix_positions(cameras: int, prompt: Prompt) -> Tensor:
    """Return multimodal RoPE positions [1, tokens, 3], with the axes time, row and column.

    An image's tokens span rows and columns at one time. All other tokens are equal on every axis.
    """
    side = torch.arange(_TOKENS_PER_SIDE)
    image = 1 + torch.cartesian_prod(torch.tensor([0]), side, side)
    camera = torch.cat(
        [torch.full((1, 3), 0), image, torch.full((1, 3), _POSITIONS_PER_CAMERA - 1)]
    )
    images = [camera + index * _POSITIONS_PER_CAMERA for index in range(cameras)]
    text = prompt.positions(cameras * _POSITIONS_PER_CAMERA).T.expand(-1, 3)
    return torch.cat([*images, text])[None]
