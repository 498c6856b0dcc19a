"""GR00T N1.7: a Qwen3-VL backbone, whose tokens a flow-matching action head attends to."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.core.observation import Array, Guidance, Prediction, Request
from vla_ros.families.groot.action_head import ActionHead, ContextEncoder
from vla_ros.families.groot.checkpoint import GrootCheckpoint
from vla_ros.families.groot.frames import fit_frame
from vla_ros.families.groot.network import DEEPSTACK_LAYERS, HEAD_SIZE, ROTARY_BASE
from vla_ros.families.native import NativePolicy
from vla_ros.families.prompts import Prompt, Tokenizer, TokenTable
from vla_ros.models.attention import KeyValueCache, MultimodalRotary
from vla_ros.models.towers import QwenTower
from vla_ros.models.transformer import Decoder, DecoderSpec
from vla_ros.models.weights import Weights

_VISION_START, _VISION_END = 151652, 151653
_USUAL_TASK_TOKENS = 256  # no task is cut, but CUDA graphs are prepared only up to this length


class GrootPolicy(NativePolicy[GrootCheckpoint]):
    """Runs the stages vision, prefix (the language model and the context encoder) and denoise."""

    def _build(self, weights: Weights) -> None:
        network, backend = self._checkpoint.network, self.backend
        backbone, head = weights / "backbone.model", weights / "action_head"
        self._tokenizer = Tokenizer(self.info.tokenizer, ("<|vision_start|>", _VISION_START))
        self._opening = self._tokenizer.encode("<|im_start|>user\n")

        language = backbone / "model.language_model"
        switches = {"normalize_heads": True, "causal": True, "final_norm": False}
        spec = DecoderSpec.read(language, HEAD_SIZE, network.language_depth, **switches)
        self._language = Decoder(language, replace(spec, depth=network.language_depth))
        language.skip(*(f"layers.{index}" for index in range(network.language_depth, spec.depth)))
        self._rotary = MultimodalRotary(HEAD_SIZE, ROTARY_BASE, weights.kernels.device)
        width = self._language.width
        tables = ["model.language_model.embed_tokens.weight", "lm_head.weight"]
        self._table = TokenTable(backbone, tables, width, backend)
        self._tower = QwenTower(backbone / "model.visual", width, deepstack=DEEPSTACK_LAYERS)
        self._context = ContextEncoder(head, network, width)

        self._vision = backend.stage("vision", self._run_vision)
        self._prefix = backend.stage("prefix", self._run_prefix)
        slot = self._checkpoint.processing.slot
        self._denoise = backend.stage("denoise", ActionHead(head, network, slot, width))

    def _predict(self, request: Request) -> Prediction:
        processing, network = self._checkpoint.processing, self._checkpoint.network
        with self.backend.timed("preprocess"):
            by_time = zip(*request.images.values(), strict=True)
            images = [fit_frame(frame, processing.frames) for each in by_time for frame in each]
            batches = [torch.stack([*same]) for _, same in itertools.groupby(images, Tensor.size)]
            sizes = tuple((image.shape[0], image.shape[1]) for image in images)
            grids = [QwenTower.grid(*size) for size in sizes] * processing.frame_repeats
            markers = (*self._opening, *(_VISION_START, _VISION_END) * len(grids))
            task = self._task_prompt(request.task)
            text = torch.cat([self._table.rows(markers)[None], task.embeddings], dim=1)
            text_mask = task.mask_after(len(markers))
            order, positions = _sequence(len(self._opening), grids, task)

            states = np.atleast_2d(request.state)
            state = _padded(processing.scaling.normalize_state(states), network.state_width)
            start, pace = self._first_actions(request, states[-1])
        with self.backend.frames_of(sizes):
            features = self._vision(*batches)
            of_text, of_images = self._prefix(
                features, text, text_mask, order, order.argsort(), positions
            )
            inputs = map(torch.tensor, (state.reshape(1, -1), start[None], pace))
            output = self._denoise(of_text, of_images, text_mask, *inputs)
        normalized = output[0, : self.info.horizon].cpu().numpy().copy()
        return Prediction(processing.scaling.to_robot(normalized, states[-1]), normalized)

    def _task_prompt(self, task: str) -> Prompt:
        processing = self._checkpoint.processing
        task = task or processing.empty_task
        if processing.plain_task:
            task = re.sub(r"[^\w\s]", "", task.lower())
        tokens = self._tokenizer.encode(f"{task}<|im_end|>\n")
        return self._table.prompt(tokens, max(len(tokens), _USUAL_TASK_TOKENS))

    def _first_actions(self, request: Request, state: Array) -> tuple[Array, Array]:
        """Return the actions that the flow starts from, and each row's share of the velocity.

        This is GR00T's own real-time chunking: overlapping rows start from the last chunk's, and
        change the less the sooner they are due.
        """
        start, network = request.noise.copy(), self._checkpoint.network
        pace = np.ones((len(start), 1), np.float32)
        if (guidance := request.guidance) and guidance.max_weight:
            rows = self._checkpoint.processing.scaling.to_model(
                np.asarray(guidance.leftover), state
            )
            shares = _overlap_pace(guidance, len(rows), network.ramp_rate)
            start[: len(shares)] = _padded(rows[: len(shares)], network.action_width)
            pace[: len(shares), 0] = shares
        return start, pace

    def _run_vision(self, *batches: Tensor) -> Tensor:
        """Encode batches of uint8 [images, H, W, 3] as [1, all their tokens, features]."""
        encoded = [self._tower(batch.permute(0, 3, 1, 2) / 127.5 - 1) for batch in batches]
        features = torch.cat([each.flatten(0, 1) for each in encoded])
        return features.repeat(1, self._checkpoint.processing.frame_repeats, 1)

    def _run_prefix(
        self,
        features: Tensor,
        text: Tensor,
        text_mask: Tensor | None,
        order: Tensor,
        inverse_order: Tensor,
        positions: Tensor,
    ) -> tuple[Tensor, ...]:
        """Return the context of the text's tokens and of the images'. See `_sequence`."""
        counts = [text.shape[1], features.shape[1]]
        text = functional.pad(text, (0, features.shape[2] - text.shape[2]))  # it has no deepstack
        sequence = torch.cat([text, features], dim=1).index_select(1, order)
        x, *deepstack = sequence.split(self._language.width, dim=2)
        mask = None if text_mask is None else functional.pad(text_mask, (0, counts[1]), value=True)
        cache = KeyValueCache(key_mask=None if mask is None else mask.index_select(1, order))
        x = self._language(x, self._rotary(positions), cache, additions=deepstack)
        return tuple(self._context(x.index_select(1, inverse_order), mask).split(counts, dim=1))


def _sequence(
    opening: int, grids: Sequence[tuple[int, int]], task: Prompt
) -> tuple[Tensor, Tensor]:
    """Lay out the prompt: its opening, each image between two markers, and the task.

    Returns each token's index among the text's tokens followed by the images', and its position
    [1, tokens, 3] in time, row and column. `grids` are the images' rows and columns of tokens.
    """

    def along_text(first: int, count: int) -> Tensor:
        return torch.arange(first, first + count)[:, None].expand(-1, 3)

    positions, is_image, place = [along_text(0, opening)], [False] * opening, opening
    for rows, columns in grids:
        image = place + 1 + torch.cartesian_prod(*map(torch.arange, (1, rows, columns)))
        end = place + 1 + max(rows, columns)
        positions += [along_text(place, 1), image, along_text(end, 1)]
        is_image += [False, *[True] * len(image), False]
        place = end + 1
    positions.append(task.positions(place).T.expand(-1, 3))
    is_image += [False] * task.embeddings.shape[1]
    return torch.tensor(is_image).argsort(stable=True).argsort(), torch.cat(positions)[None]


def _overlap_pace(guidance: Guidance, rows: int, rate: float) -> Array:
    """Return the velocity's share for each overlapping row: 0 within the delay, then rising."""
    overlap = min(guidance.delay if guidance.schedule == "zeros" else guidance.horizon, rows)
    frozen = overlap if guidance.schedule == "ones" else min(guidance.delay, overlap)
    progress = (np.arange(overlap) + 1 - frozen).clip(min=0) / (overlap - frozen + 1)
    return np.expm1(-rate * progress) / min(np.expm1(-rate), -1e-8)


def _padded(rows: Array, width: int) -> Array:
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1]))).astype(np.float32)
