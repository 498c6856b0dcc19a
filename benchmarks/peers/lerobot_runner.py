"""Run LeRobot's policies on the CPU. See protocol.py for usage."""

import argparse
import json
import sys
from operator import attrgetter
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from protocol import Predict, Request, Shapes, noise, read_shapes, serve, shapes_ending
from safetensors import safe_open

_PALIGEMMA = ["model.paligemma_with_expert.embed_image", "model.paligemma_with_expert.forward"]
# A checkpoint may hold only one of two tied tables.
_TIED = {
    "paligemma_with_expert.paligemma.model.language_model.embed_tokens.weight": (
        "paligemma_with_expert.paligemma.lm_head.weight"
    ),
    "backbone.model.lm_head.weight": "backbone.model.model.language_model.embed_tokens.weight",
}
STAGES = {
    "act": ["model.forward"],
    "diffusion": ["diffusion._prepare_global_conditioning", "diffusion.unet.forward"],
    "smolvla": ["model.vlm_with_expert.embed_image", "model.vlm_with_expert.forward"],
    "pi0": _PALIGEMMA,
    "pi05": _PALIGEMMA,
    "groot": [
        "_groot_model.backbone.visual.blocks.forward",
        "_groot_model.backbone.language_model.forward",
        "_groot_model.action_head.vl_self_attention.forward",
        "_groot_model.action_head.model.forward",
    ],
}


def fit_sizes(peer: Any, shapes: Shapes) -> None:
    """Let the peer's fixed sizes follow the checkpoint. At full size this changes nothing."""
    vocabulary = shapes_ending(shapes, "paligemma.", "lm_head.weight")[0][0]

    def stack(variant: str) -> Any:
        tower = "language_model" if variant == "gemma_2b" else "gemma_expert"
        layers = shapes_ending(shapes, tower, "up_proj.weight")
        inner, width = layers[0]
        head = shapes_ending(shapes, tower, "k_proj.weight")[0][0]
        return peer.GemmaConfig(width, len(layers), inner, 8, 1, head)

    def backbone(config: Any) -> Any:
        vision, text = config.vision_config, config.text_config
        layers = shapes_ending(shapes, "vision_tower", "fc1.weight")
        vision.intermediate_size, vision.hidden_size = layers[0]
        vision.num_hidden_layers, vision.projection_dim = len(layers), text.hidden_size
        text.vocab_size = vocabulary
        return build_backbone(config=config)

    def expert(config: Any) -> Any:
        config.vocab_size = vocabulary
        return build_expert(config=config)

    build_backbone = peer.PaliGemmaForConditionalGenerationWithPiGemma
    build_expert = peer.PiGemmaForCausalLM
    peer.get_gemma_config = stack
    peer.PaliGemmaForConditionalGenerationWithPiGemma, peer.PiGemmaForCausalLM = backbone, expert


def fill(model: torch.nn.Module, checkpoint: Path) -> None:
    files = checkpoint.glob("model*.safetensors")
    stored = {key.removeprefix("model."): (it, key) for it in files for key in read_shapes(it)}
    for name, target in model.state_dict().items():
        name = name.removeprefix("model.")
        path, key = stored[name if name in stored else _TIED[name]]
        # Reopened each time, so that mapped pages of the file do not count as the peer's memory.
        with safe_open(path, "pt") as file:
            target.copy_(file.get_tensor(key))


def build(pack: Path, precision: str) -> tuple[Any, Any, Any]:
    """Return the policy of a LeRobot checkpoint, and its two processors."""
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from transformers.initialization import no_init_weights

    checkpoint = pack / "checkpoint"
    config = PreTrainedConfig.from_pretrained(checkpoint)
    config.device, config.dtype, config.pretrained_backbone_weights = "cpu", precision, None
    policy_class, overrides = get_policy_class(config.type), {"device_processor": {"device": "cpu"}}
    if config.type not in ("act", "diffusion"):
        overrides["tokenizer_processor"] = {"tokenizer_name": str(checkpoint)}
    if config.type == "smolvla":
        config.vlm_model_name, config.load_vlm_weights = str(pack / "backbone"), False
    elif config.type in ("pi0", "pi05"):
        shapes = read_shapes(checkpoint / "model.safetensors")
        fit_sizes(sys.modules[policy_class.__module__], shapes)
    # LeRobot's own loader initializes several copies of the language model, more than 24 GiB.
    # Load time and peak memory are therefore lower here than its users see.
    with no_init_weights():
        policy = policy_class(config).eval()
    if precision == "float32":  # SmolVLA has no such setting
        policy.float()
    fill(policy, checkpoint)
    processors = make_pre_post_processors(config, str(checkpoint), preprocessor_overrides=overrides)
    return policy, *processors


def build_groot(pack: Path, precision: str, cameras: list[str]) -> tuple[Any, Any, Any]:
    """Do the same for a checkpoint in NVIDIA's layout."""
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies.groot import groot_n1_7, modeling_groot, processor_groot
    from transformers.initialization import no_init_weights

    checkpoint, backbone = pack / "checkpoint", pack / "backbone"
    sizes = groot_n1_7.GR00TN17Config.from_pretrained(checkpoint)
    sizes.load_bf16, sizes.use_flash_attention = False, False
    if (backbone / "config.json").exists():  # a miniature; LeRobot knows the full size
        sizes.model_name = str(backbone)
    with no_init_weights():
        model = groot_n1_7.GR00TN17(sizes, load_backbone_weights=False).float()
    fill(model, checkpoint)
    joints = json.loads((checkpoint / "statistics.json").read_text())["new_embodiment"]["action"]
    width = sum(len(group["min"]) for group in joints.values())
    config = modeling_groot.GrootConfig(
        input_features={key: PolicyFeature(FeatureType.VISUAL, (3, 480, 640)) for key in cameras},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (width,))},
        base_model_path=str(checkpoint),
        device="cpu",
        use_bf16=precision == "bfloat16",
    )
    with mock.patch.object(modeling_groot.GrootPolicy, "_create_groot_model", return_value=model):
        policy = modeling_groot.GrootPolicy(config).eval()
    processor_groot.GROOT_N1_7_BACKBONE_MODEL = str(backbone)
    return policy, *processor_groot.make_groot_pre_post_processors(config)


def compile_stages(policy: Any) -> None:
    """Compile each stage once. LeRobot's `compile_model` would unroll all ten flow steps."""
    from torch._inductor import config

    # Freezing folds and packs the weights, in a second copy for which the large models lack room.
    config.freezing = policy.name in ("act", "diffusion", "smolvla")
    for path in STAGES[policy.name]:
        owner, _, name = path.rpartition(".")
        modules = attrgetter(owner)(policy)
        for module in modules if isinstance(modules, torch.nn.ModuleList) else [modules]:
            setattr(module, name, torch.compile(getattr(module, name), dynamic=False))


def load(args: argparse.Namespace) -> Predict:
    # Imported here, after stdout has been set aside.
    from lerobot.policies.utils import prepare_observation_for_inference

    if (args.pack / "checkpoint" / "embodiment_id.json").exists():
        keys = [f"observation.images.{camera}" for camera in args.cameras]
        policy, before, after = build_groot(args.pack, args.precision, keys)
    else:
        keys, (policy, before, after) = args.cameras, build(args.pack, args.precision)
    if args.compile:
        compile_stages(policy)
    config = policy.config

    def observe(request: Request, age: int) -> dict[str, Any]:
        frames = (request.images[camera][age] for camera in args.cameras)
        arrays = dict(zip(keys, frames, strict=True))
        arrays["observation.state"] = request.state
        return before(prepare_observation_for_inference(arrays, torch.device("cpu"), request.task))

    def chunk(request: Request) -> torch.Tensor:
        if policy.name == "diffusion":
            history = [observe(request, age) for age in range(config.n_obs_steps)]
            inputs = config.input_features
            batch = {key: torch.stack([each[key] for each in history], dim=1) for key in inputs}
            return policy.predict_action_chunk(batch, start(config.horizon, request.state.size))
        batch = observe(request, -1)
        if policy.name == "act":
            return policy.predict_action_chunk(batch)
        first = start(config.chunk_size, config.max_action_dim)
        if policy.name == "groot":  # it takes no noise
            with mock.patch.object(torch, "randn", return_value=first):
                return policy.predict_action_chunk(batch)
        return policy.predict_action_chunk(batch, noise=first)

    def predict(request: Request) -> np.ndarray:
        normalized = chunk(request)
        after(normalized.clone())  # not reported, but part of the time to a usable action
        return normalized[0].float().numpy()

    return predict


def start(rows: int, width: int) -> torch.Tensor:
    return torch.from_numpy(noise(1, rows, width))


if __name__ == "__main__":
    serve(load)
