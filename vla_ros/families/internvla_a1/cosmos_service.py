"""The Cosmos worker. It needs only torch 2.4.1, NumPy and safetensors."""

import time
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vla_ros.backends import directml
from vla_ros.backends.cuda_devices import open_cuda_device
from vla_ros.backends.stored_weights import StoredWeights
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import PlacementError
from vla_ros.core.observation import Array
from vla_ros.families.internvla_a1.cosmos import CosmosEncoder
from vla_ros.ipc.service import peak_memory
from vla_ros.models.kernels import Kernels
from vla_ros.models.weights import Weights

_TOLERANCE = 1e-3  # of the CPU's largest value; float16 arithmetic would miss it


class Service:
    """The worker's methods. It uses float32 and no_grad, the only mode that DirectML supports.

    DirectML aborts on bfloat16, and fails in inference mode.
    """

    def load(self, path: str, prefix: str, device: str, threads: int) -> str:
        """Build the encoder, compare it with the CPU's, and return a description of the device."""
        torch.set_grad_enabled(False)
        torch.set_num_threads(threads)
        kind, _, adapter = device.partition(":")
        if kind == "directml":
            self._device, self._name = directml.open_adapter(adapter)
        elif kind == "cuda":
            self._device = open_cuda_device(device)
            self._name = torch.cuda.get_device_name(self._device)
        else:
            self._device, self._name = torch.device("cpu"), "CPU"
        # An operator that falls back copies its result to the device; only this warning tells.
        warnings.filterwarnings("error", f"(?s).*{directml.FALLBACK_WARNING}")
        source = StoredWeights(TensorFiles.in_file(Path(path)))
        self._encoder = CosmosEncoder(Weights(source, Kernels(self._device), prefix))
        if kind != "cpu":
            self._compare_with(CosmosEncoder(Weights(source, Kernels(torch.device("cpu")), prefix)))
        return f"{self._name} (torch {torch.__version__})"

    def encode(self, frames: Array) -> dict[str, Any]:
        """Return the latents of [frames, 3, H, W], with start and end times by `time.monotonic`."""
        start = time.monotonic()
        latents = self._encode(torch.from_numpy(frames)).numpy()
        return {"latents": latents, "start": start, "end": time.monotonic()}

    def peak_memory(self) -> int:
        return peak_memory()

    def _encode(self, frames: Tensor) -> Tensor:
        try:
            latents = self._encoder(frames.to(self._device))
        except Warning as warning:
            raise self._device_error(f"leaves part of the work to the CPU ({warning})") from None
        if latents.device.type != self._device.type:
            raise self._device_error(f"gave its result on {latents.device}, not on {self._device}")
        return latents.cpu()

    def _compare_with(self, on_cpu: CosmosEncoder) -> None:
        frames = torch.rand(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
        latents, expected = self._encode(frames), on_cpu(frames)
        error = float((latents - expected).abs().max() / expected.abs().max())
        if not error <= _TOLERANCE:
            raise self._device_error(
                f"differs from the CPU by {error:.2g} (at most {_TOLERANCE} is right)"
            )

    def _device_error(self, reason: str) -> PlacementError:
        return PlacementError(
            f"Cosmos on {self._name} {reason}. Update the graphics driver, or change `placement`."
        )
