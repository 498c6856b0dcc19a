"""Find and open CUDA devices, and say why one cannot be used."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch

from vla_ros.core.errors import PlacementError, first_line, listing
from vla_ros.core.placement import Placement
from vla_ros.core.user_files import installed_file

if TYPE_CHECKING:  # the Cosmos worker does without it
    from vla_ros.settings.policy import PolicySettings

# A desktop driver, a Jetson and WSL2 each have one of these, whichever torch is installed.
_DRIVER_FILES = ("/dev/nvidiactl", "/etc/nv_tegra_release", "/usr/lib/wsl/lib/libcuda.so.1")
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR = "0x10de"
_MANUAL = f"see {installed_file('docs/placement.md')}"


def resolve_placement(settings: "PolicySettings") -> Placement:
    """Return the placement with `auto` replaced by the device that it stands for here."""
    placement = settings.parsed_placement
    if placement.policy != "auto":
        return placement
    use_cuda = settings.precision != "int8" and not _why_cuda_is_unusable()
    return Placement("cuda" if use_cuda else "cpu", placement.cosmos)


def unused_gpu_warnings(settings: "PolicySettings") -> list[str]:
    """Return a warning if `auto` has to pass over an NVIDIA device."""
    wants_cuda = settings.parsed_placement.policy == "auto" and settings.precision != "int8"
    if wants_cuda and _has_nvidia_device() and (reason := _why_cuda_is_unusable()):
        return [f"This machine has an NVIDIA device, but the policy runs on the CPU: {reason}"]
    return []


def _why_cuda_is_unusable() -> str:
    """Return why the first CUDA device cannot be used, or "" if it can."""
    try:
        open_cuda_device("cuda")
    except PlacementError as error:
        return str(error)
    return ""


def _has_nvidia_device() -> bool:
    """Look for an NVIDIA device, even one that has no driver or that this torch cannot use."""
    return (
        torch.cuda.is_available()
        or any(Path(file).exists() for file in _DRIVER_FILES)
        or any(file.read_text().strip() == _NVIDIA_VENDOR for file in _PCI_DEVICES.glob("*/vendor"))
    )


def cuda_device_names() -> list[str]:
    if not torch.cuda.is_available():  # too old a driver still counts its devices
        return []
    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]


def open_cuda_device(name: str) -> torch.device:
    """Select `cuda` or `cuda:N` and turn TF32 off. Raise PlacementError unless a kernel runs."""
    if not torch.cuda.is_available():
        fix = "Install a CUDA build"
        if torch.version.cuda:
            fix = f"Check with nvidia-smi that the driver supports CUDA {torch.version.cuda}"
        raise PlacementError(
            f"torch {torch.__version__} finds no CUDA device. {fix} ({_MANUAL}), set `python` to "
            "an interpreter that has one, or use `placement: cpu`."
        )
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        found = listing(f"cuda:{i} ({gpu})" for i, gpu in enumerate(cuda_device_names()))
        raise PlacementError(f"There is no {name}. Use one of: {found}.")
    try:
        device = _select(index)
        # torch lists a GPU that it has no code for. This runs its own kernels and cuBLAS.
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        raise PlacementError(
            f"torch {torch.__version__} cannot run a kernel on cuda:{index} ({first_line(error)}). "
            f"Install a build for this GPU ({_MANUAL}), or free the GPU if it is full."
        ) from None
    # float32 must mean float32: TF32 keeps ten bits, and is on by default for convolutions.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    return device


def _select(index: int) -> torch.device:
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
