"""The command line and line protocol that every peer runner speaks.

    RUNNER PACK --threads N --precision float32|bfloat16 --cameras KEY... [--compile]

Once loaded, a runner prints ``{"load_seconds": ...}``, which includes importing the peer but not
torch. Each line on stdin then names an ``.npz`` with ``task``, the raw ``state`` and one
``images/<camera key>`` array (uint8 [frames, H, W, 3], oldest first) per camera. The answer is one
line, ``{"seconds": ..., "peak_bytes": ..., "normalized": [[...]]}``.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open


@dataclass(frozen=True)
class Request:
    task: str
    state: np.ndarray
    images: dict[str, np.ndarray]


Predict = Callable[[Request], np.ndarray]
Shapes = dict[str, list[int]]


def noise(*shape: int) -> np.ndarray:
    """Return the initial noise of every chunk. It is fixed, since an export takes none as input."""
    return np.random.RandomState(0).standard_normal(shape).astype(np.float32)


def read_shapes(weights: Path) -> Shapes:
    with safe_open(weights, "pt") as file:
        names = file.keys()
        return {name: file.get_slice(name).get_shape() for name in names}


def shapes_ending(shapes: Shapes, tower: str, suffix: str) -> list[list[int]]:
    """One shape per layer of ``tower``, so the length is its depth."""
    return [shape for name, shape in shapes.items() if tower in name and name.endswith(suffix)]


def read_request(path: str) -> Request:
    with np.load(path) as arrays:
        cameras = [name for name in arrays.files if name.startswith("images/")]
        images = {name.removeprefix("images/"): arrays[name] for name in cameras}
        return Request(str(arrays["task"]), arrays["state"], images)


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def serve(load: Callable[[argparse.Namespace], Predict]) -> None:
    parser = argparse.ArgumentParser(description="Time one peer on requests named on stdin.")
    parser.add_argument(
        "pack", type=lambda path: Path(path).resolve(), help="a materialized parity pack"
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--cameras", nargs="+", required=True, help="those of the requests")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    # Peers print from native code too, so the descriptor moves and not just sys.stdout.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    start = time.perf_counter()
    predict = load(args)
    print(json.dumps({"load_seconds": time.perf_counter() - start}), file=replies)
    for line in sys.stdin:
        request = read_request(line.rstrip("\n"))
        start = time.perf_counter()
        with torch.inference_mode():
            normalized = predict(request)
        seconds = time.perf_counter() - start
        reply = {"seconds": seconds, "peak_bytes": peak_bytes(), "normalized": normalized.tolist()}
        print(json.dumps(reply), file=replies)
