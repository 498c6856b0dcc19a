"""Run vLLM-Omni's InternVLA-A1 policy on the CPU, without vLLM. See protocol.py for usage."""

import argparse
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from protocol import Predict, Request, Shapes, noise, read_shapes, serve, shapes_ending

PACKAGE = "vllm_omni.diffusion.models.internvla_a1"
CAMERAS = [f"observation.images.image{index}" for index in range(3)]


class CopyingLoader:
    """Stands in for the one vLLM class that the model needs."""

    def __init__(self, module: torch.nn.Module, ignore_unexpected_prefixes: list[str]) -> None:
        self.targets = module.state_dict()
        self.optional = tuple(ignore_unexpected_prefixes)

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> set[str]:
        filled = set()
        for name, value in weights:
            if name in self.targets or not name.startswith(self.optional):
                filled.add(self.targets[name].copy_(value).data_ptr())
        # By address, so that the tied token table counts as loaded under both of its names.
        return {name for name, target in self.targets.items() if target.data_ptr() in filled}


def import_torchvision() -> None:
    """PyPI's torchvision lacks its operators beside a CPU-only torch. Resizing needs none."""
    try:
        importlib.import_module("torchvision")
    except RuntimeError:
        for name in [name for name in sys.modules if name.startswith("torchvision.")]:
            del sys.modules[name]
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
        importlib.import_module("torchvision")


def import_peer() -> Any:
    import_torchvision()
    # Bare packages, because their __init__ files import the whole serving engine.
    site = Path(importlib.util.find_spec("vllm_omni").origin).parents[1]
    parts = PACKAGE.split(".")
    for depth in range(1, len(parts) + 1):
        package = ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(site.joinpath(*parts[:depth]))]
        sys.modules[package.__name__] = package
    stub = ModuleType("vllm.model_executor.models.utils")
    stub.AutoWeightsLoader = CopyingLoader
    sys.modules[stub.__name__] = stub
    return importlib.import_module(f"{PACKAGE}.model_internvla_a1")


def fit_sizes(peer: Any, shapes: Shapes) -> None:
    """Let the peer's fixed sizes follow the checkpoint. At full size this changes nothing."""

    def stack(variant: str) -> Any:
        tower = "language_model" if variant.startswith("qwen3_vl") else "act_expert"
        layers = shapes_ending(shapes, tower, "up_proj.weight")
        inner, width = layers[0]
        heads, key_heads = (
            shapes_ending(shapes, tower, f"{name}_proj.weight")[0][0] // 128 for name in "qk"
        )
        return peer.QwenConfig(128, width, inner, heads, len(layers), key_heads)

    def backbone(config: Any) -> Any:
        vision = config.vision_config
        blocks = shapes_ending(shapes, "visual.blocks", "linear_fc1.weight")
        vision.intermediate_size, vision.hidden_size = blocks[0]
        vision.depth, vision.out_hidden_size = len(blocks), config.text_config.hidden_size
        return build_backbone(config=config)

    cosmos = sys.modules[f"{PACKAGE}.cosmos_ci_torch"]
    channels = shapes_ending(shapes, "cosmos", "encoder.conv_in.weight")[0][0]
    build_backbone = peer.Qwen3VLForConditionalGeneration
    build_cosmos = cosmos.ContinuousImageTokenizer
    peer.get_qwen_config, peer.Qwen3VLForConditionalGeneration = stack, backbone
    cosmos.ContinuousImageTokenizer = lambda **sizes: build_cosmos(**sizes | {"channels": channels})


def load(args: argparse.Namespace) -> Predict:
    pack, precision = args.pack, args.precision
    checkpoint = pack / "checkpoint"
    os.environ["INTERNVLA_A1_COSMOS_DIR"] = str(pack / "cosmos")
    os.environ["INTERNVLA_A1_PROCESSOR_DIR"] = str(pack / "processor")
    peer = import_peer()
    # The peer reads this factor off the folder's name.
    sys.modules[f"{PACKAGE}.model_cosmos"].infer_cosmos_ci_spatial_compression = lambda _: 8
    fit_sizes(peer, read_shapes(checkpoint / "model.safetensors"))

    config = peer.InternVLAA1Config.from_pretrained(checkpoint)
    config.device, config.dtype = "cpu", precision
    dtype = getattr(torch, precision)
    policy = peer.InternVLAA1Policy.from_pretrained(checkpoint, config=config, strict=True)
    if dtype == torch.bfloat16:
        policy.to(dtype)
    else:
        # Already float32; policy.to() would put Cosmos back in bfloat16. Training saw these
        # constants rounded, which a float32 build skips.
        for name, buffer in policy.named_buffers():
            if name.endswith(("inv_freq", "wavelets")):
                buffer.copy_(buffer.bfloat16())

    (robot,) = json.loads((checkpoint / "stats.json").read_text()).values()
    mean, std = (torch.tensor(robot["observation.state"][key]) for key in ("mean", "std"))
    start = torch.from_numpy(noise(1, config.chunk_size, config.max_action_dim))

    def predict(request: Request) -> np.ndarray:
        state = (torch.from_numpy(request.state) - mean) / (std + 1e-6)
        batch = {"observation.task": [request.task], "observation.state": state[None].to(dtype)}
        for camera in CAMERAS:
            # The peer still attends to an absent camera in its prefix, so its actions then differ.
            frames = request.images.get(camera, np.zeros((1, 224, 224, 3), np.uint8))
            pair = torch.from_numpy(frames[[0, -1]]).permute(0, 3, 1, 2) / 255
            batch[camera] = pair[None].to(dtype)
            batch[f"{camera}_mask"] = torch.tensor([camera in request.images])
        actions, _ = policy(batch, noise=start.clone())
        return actions[0].float().numpy()

    return predict


if __name__ == "__main__":
    serve(load)
