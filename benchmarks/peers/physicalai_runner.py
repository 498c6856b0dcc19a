"""Run ACT or SmolVLA in OpenVINO, exported by Intel's physicalai. See protocol.py for usage.

The export is made on first use, and kept in the pack.
"""

import argparse
import json
import multiprocessing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from protocol import Predict, Request, noise, serve
from safetensors.numpy import load_file


def read_statistics(checkpoint: Path) -> dict[str, np.ndarray]:
    return load_file(next(checkpoint.glob("policy_preprocessor_*.safetensors")))


def export(pack: Path, cameras: list[str], folder: Path) -> None:
    from physicalai.policies import ACT, SmolVLA

    checkpoint = pack / "checkpoint"
    is_act = json.loads((checkpoint / "config.json").read_text())["type"] == "act"
    base, statistics = ACT if is_act else SmolVLA, read_statistics(checkpoint)

    class Policy(base):
        @staticmethod
        def _from_hf(*given: Any, **options: Any) -> tuple[Any, Any, Path]:
            """Use local files, only the cameras in use, and the statistics, which ACT omits."""
            config, features, weights = base._from_hf(*[None] * is_act, *given, **options)
            local = {"pretrained_backbone_weights": None, "load_vlm_weights": False}
            local["vlm_model_name"] = str(pack / "backbone")
            vars(config).update({key: local[key] for key in local.keys() & vars(config).keys()})
            features = {
                key: it for key, it in features.items() if "image" not in key or key in cameras
            }
            for key, feature in features.items():
                for name in ("mean", "std"):
                    if f"{key}.{name}" in statistics:
                        feature[name] = statistics[f"{key}.{name}"].ravel().tolist()
                if is_act:
                    feature["name"] = key.rpartition(".")[2]
            return config, features, weights

    if is_act:
        policy = Policy(checkpoint)
    else:
        policy = Policy(checkpoint, dtype="float32")
        policy.inner_model._sample_noise = lambda shape, _: torch.from_numpy(
            noise(*map(int, shape))
        )
    policy.eval().to_openvino(folder / "policy.xml")


def load(args: argparse.Namespace) -> Predict:
    from physicalai.inference import InferenceModel

    folder = args.pack / "openvino"
    if not (folder / "manifest.json").exists():  # which is written last
        # In a child, so that the export's memory does not count.
        child = multiprocessing.Process(target=export, args=(args.pack, args.cameras, folder))
        child.start()
        child.join()
        if child.exitcode:
            raise SystemExit("The export failed.")
    precision = {"float32": "f32", "bfloat16": "bf16"}[args.precision]
    options = {"INFERENCE_NUM_THREADS": args.threads, "INFERENCE_PRECISION_HINT": precision}
    model = InferenceModel(folder, "policy", device="CPU", **options)
    names = [each.name for each in model.input_features if each.name.startswith("images")]
    statistics = read_statistics(args.pack / "checkpoint")

    def predict(request: Request) -> np.ndarray:
        inputs = {"state": request.state[None], "task": [request.task]}
        for name, camera in zip(names, args.cameras, strict=True):
            inputs[name] = request.images[camera][-1:]
        actions = model.predict_action_chunk(inputs)
        return (actions - statistics["action.mean"]) / statistics["action.std"]

    return predict


if __name__ == "__main__":
    serve(load)
