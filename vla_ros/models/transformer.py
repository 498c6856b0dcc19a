"""The decoder stack of Gemma, Qwen3 and Llama, which differ by a few switches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.models.attention import KeyValueCache, Rotation
from vla_ros.models.kernels import Layer, Mlp
from vla_ros.models.weights import Weights


@dataclass(frozen=True)
class DecoderSpec:
    """A decoder's architecture. `key_heads` is the number of key/value heads."""

    depth: int
    heads: int
    key_heads: int
    head_size: int
    activation: Callable[[Tensor], Tensor] = functional.silu
    epsilon: float = 1e-6
    gain_offset: float = 0.0
    """Gemma's norms multiply by 1 + weight."""
    normalize_heads: bool = False
    """Qwen3 normalizes each query and key head."""
    causal: bool = False
    cross_layers: tuple[int, ...] = ()
    """These layers have no keys and values of their own, and attend only to the cache."""
    sensitive_projections: bool = False
    """If set, the query, key and value projections are not quantized."""
    final_norm: bool = True

    @classmethod
    def read(
        cls, weights: Weights, head_size: int, least_depth: int, **switches: Any
    ) -> "DecoderSpec":
        """Count the layers and heads of a stored decoder. `switches` are the other fields.

        `least_depth` comes from outside the decoder, so that a missing last layer is noticed.
        """
        attention = weights / "layers.0.self_attn"
        key_rows = attention.size("k_proj.weight", multiple_of=head_size)
        query_rows = attention.size("q_proj.weight", multiple_of=key_rows)
        depth = max(weights.count("layers"), least_depth)
        return cls(depth, query_rows // head_size, key_rows // head_size, head_size, **switches)


class RmsNorm(NamedTuple):
    """RMSNorm in float32. With a shift and a gate, it is pi0.5's adaptive norm at one flow step."""

    gain: Tensor
    epsilon: float
    shift: Tensor | None = None
    gate: Tensor | None = None

    def apply(self, x: Tensor) -> Tensor:
        x, size = x.float(), x.shape[-1:]
        if self.gain.ndim == 1:
            return functional.rms_norm(x, size, self.gain, self.epsilon)
        x = functional.rms_norm(x, size, None, self.epsilon)
        return x * self.gain if self.shift is None else torch.addcmul(self.shift, x, self.gain)

    def add_residual(self, stream: Tensor, branch: Tensor) -> Tensor:
        return stream + branch if self.gate is None else torch.addcmul(stream, self.gate, branch)


class _Projections(NamedTuple):
    spec: DecoderSpec
    linear: Layer
    query_heads: int
    key_heads: int
    head_norm: RmsNorm | None
    """The norm's gain has a row per query head, and then one per key head."""


class _Outputs(NamedTuple):
    attention: Layer
    mlp: Layer


class _Block(NamedTuple):
    input_norms: list[RmsNorm]
    projections: _Projections
    mlp_norms: list[RmsNorm]
    outputs: _Outputs | None


def _project(
    layer: _Projections, norm: RmsNorm, x: Tensor, rotation: Rotation
) -> tuple[Tensor, Tensor, Tensor]:
    """Run a layer up to attention, and return its queries, keys and values.

    Keys (in float32) and values are [batch, key heads, tokens, size]. Queries are [batch, key
    heads, tokens, group, size]: heads that share keys become rows, so keys are never repeated.
    """
    spec, counts = layer.spec, [layer.query_heads, layer.key_heads]
    heads = layer.linear(norm.apply(x)).unflatten(-1, (-1, spec.head_size))
    queries_and_keys, values = heads.split([sum(counts), layer.key_heads], dim=2)
    if layer.head_norm is not None:
        queries_and_keys = layer.head_norm.apply(queries_and_keys)
    queries, keys = rotation.apply(queries_and_keys).split(counts, dim=2)
    queries = queries.unflatten(2, (spec.key_heads, layer.query_heads // spec.key_heads))
    queries = queries.transpose(1, 2).to(values.dtype, memory_format=torch.contiguous_format)
    return queries, keys.transpose(1, 2), values.transpose(1, 2)


def _finish(
    layer: _Outputs, input_norm: RmsNorm, mlp_norm: RmsNorm, x: Tensor, attended: Tensor
) -> Tensor:
    """Run the part of a layer after attention: the output projection and the gated MLP.

    `attended` is [batch, key heads, tokens * group, size].
    """
    attended = attended.unflatten(2, (x.shape[1], -1)).transpose(1, 2).flatten(2)
    x = input_norm.add_residual(x, layer.attention(attended))
    return mlp_norm.add_residual(x, layer.mlp(mlp_norm.apply(x)))


class Decoder:
    """A stack of pre-norm transformer layers. Stacks that share a cache attend to each other.

    `keys_only` leaves the last layer's queries and MLP unloaded, for a stack that only fills the
    cache. `conditions` [steps, batch, width] makes the norms adaptive. Their modulations are
    precomputed, so that the large layers that produce them need not stay in memory.
    """

    def __init__(
        self,
        weights: Weights,
        spec: DecoderSpec,
        *,
        keys_only: bool = False,
        conditions: Tensor | None = None,
    ) -> None:
        self.spec = spec
        self.width = weights.size("layers.0.self_attn.q_proj.weight", axis=1)
        self._conditions = conditions
        self._blocks = [
            self._load_block(
                weights / "layers" / index,
                keys_only=keys_only and index == spec.depth - 1,
                cross=index in spec.cross_layers,
            )
            for index in range(spec.depth)
        ]
        is_normed = spec.final_norm and not keys_only
        self._final_norms = self._load_norms(weights / "norm") if is_normed else []
        if not is_normed:
            weights.skip("norm")
        self._project, self._finish = weights.kernels.fuse(_project), weights.kernels.fuse(_finish)
        self._attend = weights.kernels.attend

    def __call__(
        self,
        x: Tensor,
        rotation: Rotation,
        cache: KeyValueCache,
        *,
        rows: int | None = None,
        step: int = 0,
        keep: int | None = None,
        cross_rotation: Rotation | None = None,
        additions: Sequence[Tensor] = (),
    ) -> Tensor:
        """Run [batch, tokens, width], and return the last `rows` tokens (default: all), normed.

        `step` selects the adaptive norms of a flow step. With `keep`, only that many leading tokens
        stay in the cache, and they do not attend to later ones. `cross_rotation` is for the cross
        layers' queries. `additions` are added to the outputs of the first layers, one to each.
        """
        tokens = x.shape[1]
        first_row = 0 if rows is None else tokens - rows
        causal_rows = tokens if self.spec.causal else keep or 0
        for index, block in enumerate(self._blocks):
            norm, is_last = block.input_norms[step], index == self.spec.depth - 1
            if index in self.spec.cross_layers:
                assert cross_rotation, "a stack with cross layers needs their rotation"
                queries, _, _ = self._project(block.projections, norm, x, cross_rotation)
                (keys, values), new_keys = cache.layer(index), 0
            else:
                queries, keys, values = self._project(block.projections, norm, x, rotation)
                (keys, values), new_keys = cache.join(index, keys, values), tokens
            if is_last and rows == 0:
                x = x[:, :0]
                break
            assert block.outputs, "a keys_only stack has no output"
            mask = cache.mask_for(queries, new_keys, causal_rows if new_keys else 0)
            if is_last:
                x, queries = x[:, first_row:], queries[:, :, first_row:]
                mask = None if mask is None else mask[:, :, -x.shape[1] * queries.shape[3] :]
            attended = self._attend(queries.flatten(2, 3), keys, values, mask)
            x = self._finish(block.outputs, norm, block.mlp_norms[step], x, attended)
            if index < len(additions):
                x = x + additions[index]
        cache.advance(tokens if keep is None else keep)
        return self._final_norms[step].apply(x) if self._final_norms and x.shape[1] else x

    def _load_block(self, weights: Weights, *, keys_only: bool, cross: bool) -> _Block:
        spec, attention, mlp = self.spec, weights / "self_attn", weights / "mlp"
        query_heads = 0 if keys_only else spec.heads
        key_heads = 0 if cross else spec.key_heads
        heads = {"q_proj": query_heads, "k_proj": key_heads, "v_proj": key_heads}
        rows = {name: count * spec.head_size for name, count in heads.items() if count}
        head_norm = None
        if spec.normalize_heads:
            gains = [
                attention.float32(f"{name}.weight", spec.head_size).expand(count, -1)
                for name, count in (("q_norm", query_heads), ("k_norm", key_heads))
                if count
            ]
            head_norm = RmsNorm(torch.cat(gains), spec.epsilon)
        source = attention.unquantized if spec.sensitive_projections else attention
        linear = source.merged_linear(rows, self.width, bias=False)
        projections = _Projections(spec, linear, query_heads, key_heads, head_norm)
        input_norms = self._load_norms(weights / "input_layernorm")
        if keys_only:
            attention.skip("q_proj", "q_norm", "o_proj")
            weights.skip("mlp", "post_attention_layernorm")
            return _Block(input_norms, projections, [], None)
        hidden = mlp.size("gate_proj.weight")
        output = attention.linear("o_proj", rows["q_proj"], self.width, bias=False)
        up = mlp.merged_linear({"gate_proj": hidden, "up_proj": hidden}, self.width, bias=False)
        down = mlp.linear("down_proj", hidden, self.width, bias=False)
        outputs = _Outputs(output, weights.kernels.mlp(Mlp(up, spec.activation, down, gated=True)))
        mlp_norms = self._load_norms(weights / "post_attention_layernorm")
        return _Block(input_norms, projections, mlp_norms, outputs)

    def _load_norms(self, weights: Weights) -> list[RmsNorm]:
        """Return one norm per flow step if they are adaptive, else a single one."""
        epsilon = self.spec.epsilon
        if self._conditions is None:
            return [RmsNorm(weights.float32("weight", self.width) + self.spec.gain_offset, epsilon)]
        weights.skip("weight")  # some exports keep the gain that the modulation replaces
        dense = weights.float32_linear("dense", self.width, 3 * self.width)
        steps = (modulation.chunk(3, dim=-1) for modulation in dense(self._conditions).unsqueeze(2))
        return [RmsNorm(1 + scale, epsilon, shift, gate) for scale, shift, gate in steps]
