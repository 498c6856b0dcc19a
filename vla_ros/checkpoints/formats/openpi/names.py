"""Which arrays openpi's pi0 and pi0.5 have in JAX, and which PyTorch tensors each one holds."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from vla_ros.core.errors import CheckpointError, listing

LANGUAGE = "paligemma_with_expert.paligemma.model.language_model."
EXPERT = "paligemma_with_expert.gemma_expert.model."
_TOWER = "paligemma_with_expert.paligemma.model.vision_tower."
_PROJECTOR = "paligemma_with_expert.paligemma.model.multi_modal_projector.linear"
# PyTorch saves the tied token table under the first name. The expert's is never used.
_HEADS = tuple(
    f"paligemma_with_expert.{stack}.lm_head.weight" for stack in ("paligemma", "gemma_expert")
)


@dataclass(frozen=True)
class Layout:
    """How one array is cut into tensors. Its values are only reordered.

    The array's first axis is the layer if `names` have a {} for it, and the next chooses among
    several `names`. `axes` has a letter for each further one, and `result` gives a tensor's axes in
    those letters: "ndh" and "nh d" move the second axis last and join the other two.
    """

    names: tuple[str, ...]
    axes: str = "d"
    result: str = "d"
    lora: str = ""
    """The path of the array's LoRA factors, if it can have any, without the final a or b."""

    @property
    def leading(self) -> int:
        """The number of axes that choose a tensor."""
        return int("{}" in self.names[0]) + int(len(self.names) > 1)

    @property
    def order(self) -> list[int]:
        """The permutation of the array's axes after which its tensors lie one behind the other."""
        letters = self.result.replace(" ", "")
        return [*range(self.leading), *(self.leading + self.axes.index(each) for each in letters)]

    def fits(self, shape: tuple[int, ...]) -> bool:
        if len(shape) != self.leading + len(self.axes) or 0 in shape:
            return False
        return len(self.names) == 1 or shape[self.leading - 1] == len(self.names)

    def tensor_names(self, shape: tuple[int, ...]) -> list[str]:
        layers = shape[0] if "{}" in self.names[0] else 1
        return [name.format(layer) for layer in range(layers) for name in self.names]

    def tensor_shape(self, shape: tuple[int, ...]) -> list[int]:
        sizes = dict(zip(self.axes, shape[self.leading :], strict=True))
        return [math.prod(sizes[letter] for letter in group) for group in self.result.split()]


_Entries = Iterator[tuple[str, Layout]]


def family_of(folder: Path, names: Collection[str]) -> str:
    """Tell pi0 from pi0.5 by the names of the arrays or tensors."""
    modules = {re.split("[./]", name)[0] for name in names}
    if "action_in_proj" not in modules:
        raise CheckpointError(
            f"{folder} has no action_in_proj, so it is pi0-FAST or another model without an action "
            "expert. Only openpi's pi0 and pi0.5 are read: run openpi's server for this one, and "
            "set `placement` to its address."
        )
    return "pi05" if "time_mlp_in" in modules else "pi0"


def layouts(family: str) -> dict[str, Layout]:
    """Return the layout of each of a family's arrays, by its path."""
    found = {**dict(_tower()), **dict(_gemma("", LANGUAGE, adaptive=False))}
    found.update(_gemma("_1", EXPERT, adaptive=family == "pi05"))
    table = Layout((f"{LANGUAGE}embed_tokens.weight",), "vd", "v d")
    found["PaliGemma/llm/embedder/input_embedding"] = table
    own = ["time_mlp_in", "time_mlp_out"]
    if family == "pi0":
        own = ["state_proj", "action_time_mlp_in", "action_time_mlp_out"]
    for name in ("action_in_proj", "action_out_proj", *own):
        found.update(_dense(name, name.replace("action_time", "time")))
    return found


def check_arrays(folder: Path, family: str, paths: Collection[str]) -> None:
    """Refuse an Orbax checkpoint that lacks an array, or has one that the model would ignore."""
    known = layouts(family)
    pairs = [{each.lora + "a", each.lora + "b"} for each in known.values() if each.lora]
    expected = set(known).union(*(pair for pair in pairs if pair.intersection(paths)))
    _refuse_foreign(folder, family, set(paths) - expected)
    if missing := expected.difference(paths):
        raise CheckpointError(
            f"{folder} lacks the arrays {listing(sorted(missing), most=5)}. The checkpoint is "
            "incomplete, or is of another architecture: save or download it again."
        )


def check_tensors(folder: Path, family: str, names: Collection[str]) -> None:
    """Refuse a PyTorch checkpoint with a tensor that the model would ignore."""
    known = {*_HEADS, *(name for each in layouts(family).values() for name in each.names)}
    foreign = {name for name in names if re.sub(r"\.\d+\.", ".{}.", name) not in known}
    _refuse_foreign(folder, family, foreign)


def _refuse_foreign(folder: Path, family: str, names: Collection[str]) -> None:
    if names:
        raise CheckpointError(
            f"{folder} holds {listing(sorted(names), most=5)}, which openpi's {family} does not "
            "have. The model was changed, and its actions would be wrong here: run the code that "
            "trained it as a server, and set `placement` to its address."
        )


def _dense(path: str, name: str, inputs: str = "i", outputs: str = "o") -> _Entries:
    yield f"{path}/kernel", Layout((f"{name}.weight",), inputs + outputs, f"{outputs} {inputs}")
    yield f"{path}/bias", Layout((f"{name}.bias",), outputs, outputs)


def _layer_norm(path: str, name: str) -> _Entries:
    yield f"{path}/scale", Layout((f"{name}.weight",))
    yield f"{path}/bias", Layout((f"{name}.bias",))


def _tower() -> _Entries:
    root, patches = "PaliGemma/img/", f"{_TOWER}embeddings.patch_embedding"
    positions = f"{_TOWER}embeddings.position_embedding.weight"
    yield f"{root}embedding/kernel", Layout((f"{patches}.weight",), "hwcd", "d c h w")
    yield f"{root}embedding/bias", Layout((f"{patches}.bias",))
    yield f"{root}pos_embedding", Layout((positions,), "bpd", "bp d")
    yield from _layer_norm(f"{root}Transformer/encoder_norm", f"{_TOWER}post_layernorm")
    yield from _dense(f"{root}head", _PROJECTOR)
    block, layer = f"{root}Transformer/encoderblock/", _TOWER + "encoder.layers.{}."
    for index in (0, 1):
        yield from _layer_norm(f"{block}LayerNorm_{index}", f"{layer}layer_norm{index + 1}")
        yield from _dense(f"{block}MlpBlock_0/Dense_{index}", f"{layer}mlp.fc{index + 1}")
    attention = f"{block}MultiHeadDotProductAttention_0/"
    for part in ("query", "key", "value"):
        yield from _dense(attention + part, f"{layer}self_attn.{part[0]}_proj", outputs="nh")
    yield from _dense(f"{attention}out", f"{layer}self_attn.out_proj", inputs="nh")


def _gemma(suffix: str, stack: str, *, adaptive: bool) -> _Entries:
    root, layer = "PaliGemma/llm/", stack + "layers.{}."
    for einsum, parts, axes, result in (
        ("q", "q", "ndh", "nh d"),
        ("kv", "kv", "ndh", "nh d"),
        ("attn_vec", "o", "nhd", "d nh"),
    ):
        path = f"{root}layers/attn/{einsum}_einsum{suffix}/"
        names = tuple(f"{layer}self_attn.{part}_proj.weight" for part in parts)
        yield f"{path}w", Layout(names, axes, result, f"{path}lora_")
    for array, projections in (("gating_einsum", ("gate", "up")), ("linear", ("down",))):
        path = f"{root}layers/mlp{suffix}/{array}"
        names = tuple(f"{layer}mlp.{part}_proj.weight" for part in projections)
        yield path, Layout(names, "io", "o i", f"{path}_lora_")
    for norm, name in (
        ("layers/pre_attention_norm", f"{layer}input_layernorm"),
        ("layers/pre_ffw_norm", f"{layer}post_attention_layernorm"),
        ("final_norm", f"{stack}norm"),
    ):
        if adaptive:
            yield from _dense(f"{root}{norm}{suffix}/Dense_0", f"{name}.dense")
        else:
            yield f"{root}{norm}{suffix}/scale", Layout((f"{name}.weight",))
