"""Fresh weights for a small pi0, under LeRobot's names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

PALIGEMMA = "paligemma_with_expert.paligemma"
EXPERT = "paligemma_with_expert.gemma_expert.model"
TOKEN_TABLE = f"{PALIGEMMA}.model.language_model.embed_tokens.weight"
PATCH_KERNEL = f"{PALIGEMMA}.model.vision_tower.embeddings.patch_embedding.weight"
WIDTH, HEAD_SIZE = 64, 32
PERIODS = (0.25, 8.0)  # of the flow's time code
SPECIAL_TOKENS = ("<pad>", "<eos>", "<bos>", "\n")


@dataclass(frozen=True)
class Design:
    """What differs from one small pi0 to the next."""

    cameras: tuple[str, ...]
    image_size: tuple[int, int]
    """The height and width, as multiples of `patch`."""
    patch: int
    joints: tuple[str, ...]
    """An action is relative to the state, unless it is a gripper's."""
    vocabulary: tuple[str, ...]
    horizon: int
    rows_played: int
    flow_steps: int
    depth: int
    heads: int


class SmallPi0(dict[str, Tensor]):
    """A source of weights whose tensors take gradients."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._add_tower(f"{PALIGEMMA}.model.vision_tower")
        self._add_linear(f"{PALIGEMMA}.model.multi_modal_projector.linear", WIDTH, WIDTH)
        self[TOKEN_TABLE] = torch.randn(len(design.vocabulary), WIDTH) / WIDTH**0.5
        self._add_gemma(f"{PALIGEMMA}.model.language_model")
        self._add_gemma(EXPERT)
        self._add_linear("state_proj", len(design.joints), WIDTH)
        self._add_linear("action_in_proj", len(design.joints), WIDTH)
        self._add_linear("action_time_mlp_in", 2 * WIDTH, WIDTH)
        self._add_linear("action_time_mlp_out", WIDTH, WIDTH)
        self._add_linear("action_out_proj", WIDTH, len(design.joints))
        for tensor in self.values():
            tensor.requires_grad_()

    def names(self) -> Iterable[str]:
        return self

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self[name].shape)

    def read(self, name: str) -> Tensor:
        return self[name]

    def read_rows(self, name: str, rows: Sequence[int]) -> Tensor:
        return self[name][list(rows)]

    def _add_linear(self, name: str, inputs: int, outputs: int, *, bias: bool = True) -> None:
        self[f"{name}.weight"] = torch.randn(outputs, inputs) * 0.6 / inputs**0.5
        if bias:
            self[f"{name}.bias"] = torch.zeros(outputs)

    def _add_layer_norm(self, name: str) -> None:
        self[f"{name}.weight"], self[f"{name}.bias"] = torch.ones(WIDTH), torch.zeros(WIDTH)

    def _add_tower(self, name: str) -> None:
        (height, width), patch = self.design.image_size, self.design.patch
        patches = height * width // patch**2
        kernel = torch.randn(WIDTH, 3, patch, patch) * 0.1
        # Blind to a flat patch at first, or the bare table would drown out the objects.
        kernel -= kernel.mean((1, 2, 3), keepdim=True)
        self[PATCH_KERNEL] = kernel
        self[f"{name}.embeddings.patch_embedding.bias"] = torch.zeros(WIDTH)
        self[f"{name}.embeddings.position_embedding.weight"] = torch.randn(patches, WIDTH) * 0.3
        block = f"{name}.encoder.layers.0"
        for norm in (f"{block}.layer_norm1", f"{block}.layer_norm2", f"{name}.post_layernorm"):
            self._add_layer_norm(norm)
        for projection in ("q_proj", "k_proj", "v_proj", "out_proj"):
            self._add_linear(f"{block}.self_attn.{projection}", WIDTH, WIDTH)
        self._add_linear(f"{block}.mlp.fc1", WIDTH, 2 * WIDTH)
        self._add_linear(f"{block}.mlp.fc2", 2 * WIDTH, WIDTH)

    def _add_gemma(self, name: str) -> None:
        shapes = {
            "self_attn.q_proj": (WIDTH, self.design.heads * HEAD_SIZE),
            "self_attn.k_proj": (WIDTH, HEAD_SIZE),
            "self_attn.v_proj": (WIDTH, HEAD_SIZE),
            "self_attn.o_proj": (self.design.heads * HEAD_SIZE, WIDTH),
            "mlp.gate_proj": (WIDTH, 2 * WIDTH),
            "mlp.up_proj": (WIDTH, 2 * WIDTH),
            "mlp.down_proj": (2 * WIDTH, WIDTH),
        }
        for layer in (f"{name}.layers.{index}" for index in range(self.design.depth)):
            for projection, shape in shapes.items():
                self._add_linear(f"{layer}.{projection}", *shape, bias=False)
            for norm in ("input_layernorm", "post_attention_layernorm"):
                self[f"{layer}.{norm}.weight"] = torch.zeros(WIDTH)
        self[f"{name}.norm.weight"] = torch.zeros(WIDTH)
