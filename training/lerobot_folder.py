"""Save a small pi0 as LeRobot would."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from small_pi0 import PERIODS, SmallPi0
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor

_MAX_TOKENS = 48
_NORM_MAP = {"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MEAN_STD"}


def save(folder: Path, weights: SmallPi0, statistics: dict[str, Tensor]) -> None:
    design, joints = weights.design, weights.design.joints
    image = {"type": "VISUAL", "shape": [3, *design.image_size]}
    inputs = {
        **{f"observation.images.{camera}": image for camera in design.cameras},
        "observation.state": {"type": "STATE", "shape": [len(joints)]},
    }
    outputs = {"action": {"type": "ACTION", "shape": [len(joints)]}}

    def write(name: str, content: dict[str, Any]) -> None:
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2) + "\n")

    def step(name: str, **config: Any) -> dict[str, Any]:
        return {"registry_name": f"{name}_processor", "config": config}

    def normalizing(name: str, pipeline: str, index: int) -> dict[str, Any]:
        file = f"{pipeline}_step_{index}_{name}_processor.safetensors"
        save_file(statistics, folder / file)
        config = {"eps": 1e-8, "features": inputs | outputs, "norm_map": _NORM_MAP}
        return step(name, **config) | {"state_file": file}

    folder.mkdir(parents=True, exist_ok=True)
    tensors = {f"model.{name}": tensor.detach() for name, tensor in weights.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {
        "type": "pi0",
        "input_features": inputs,
        "output_features": outputs,
        "chunk_size": design.horizon,
        "n_action_steps": design.rows_played,
        "max_state_dim": len(joints),
        "max_action_dim": len(joints),
        "num_inference_steps": design.flow_steps,
        "min_period": PERIODS[0],
        "max_period": PERIODS[1],
        "use_relative_actions": True,
        "action_feature_names": joints,
        "image_resolution": design.image_size,
        "normalization_mapping": _NORM_MAP,
        "tokenizer_max_length": _MAX_TOKENS,
    }
    write("config", config)
    before = [
        step("pi0_new_line"),
        step("tokenizer", max_length=_MAX_TOKENS),
        step("relative_actions", enabled=True, exclude_joints=["gripper"], action_names=joints),
        normalizing("normalizer", "policy_preprocessor", 3),
    ]
    after = [
        normalizing("unnormalizer", "policy_postprocessor", 0),
        step("absolute_actions", enabled=True),
    ]
    for name, steps in (("policy_preprocessor", before), ("policy_postprocessor", after)):
        write(name, {"name": name, "steps": steps})

    words = {word: index for index, word in enumerate(design.vocabulary)}
    tokenizer = Tokenizer(models.WordLevel(words, "<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\w+|\n"), "removed", invert=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    write("tokenizer_config", {"tokenizer_class": "PreTrainedTokenizerFast", **special})
