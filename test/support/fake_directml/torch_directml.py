"""The plugin's interface over the CPU, with the faults that the real one is known for."""

import itertools
import os
import signal
import warnings
from pathlib import Path

import torch

FAULT = Path(os.environ["FAULT_FILE"]).read_text()
NAMES = ["NVIDIA GeForce RTX 5090\0", "AMD Radeon(TM) 890M Graphics\0", "AMD Radeon RX 7600\0"]

if FAULT == "no_libraries":
    raise OSError("libd3d12.so: cannot open shared object file")


def is_available():
    if FAULT == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    return True


def device_count():
    return len(NAMES)


def default_device():
    return 0


def device_name(index):
    return NAMES[index]


def device(index):
    return torch.device("meta" if FAULT == "wrong_device" else "cpu")


_to, _group_norm, _downloads = torch.Tensor.to, torch.nn.functional.group_norm, itertools.count()


def _download(tensor):
    """The first result is the one that is compared with the CPU's."""
    later = next(_downloads) > 0
    if FAULT == "wrong_values":
        return tensor * 1.01
    if later and FAULT == "later_nan":
        return tensor * float("nan")
    return tensor[:, :8] if later and FAULT == "later_shape" else tensor


def _checked_group_norm(x, *arguments):
    assert x.dtype == torch.float32, "DirectML aborts on bfloat16"
    assert not torch.is_inference_mode_enabled(), "DirectML fails in inference mode"
    assert not torch.is_grad_enabled()
    if FAULT == "fallback":
        message = "The operator 'aten::native_group_norm' will fall back to run on the CPU."
        warnings.warn(message, stacklevel=1)
    return _group_norm(x, *arguments)


torch.Tensor.cpu = _download
torch.Tensor.to = lambda self, where: self if where == torch.device("meta") else _to(self, where)
torch.nn.functional.group_norm = _checked_group_norm
