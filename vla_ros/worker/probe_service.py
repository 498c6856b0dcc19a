"""Probe an interpreter and its devices. This runs in a child, since a driver may crash it."""

import importlib
import platform
import sys
from typing import Any


class Service:
    """Answers the questions that `vla-ros doctor` asks."""

    def interpreter(self) -> dict[str, str]:
        return {"path": sys.executable, "version": platform.python_version()}

    def module_version(self, name: str) -> str:
        return str(getattr(importlib.import_module(name), "__version__", "found"))

    def cpu(self) -> dict[str, Any]:
        from vla_ros.backends import cpu, host

        bfloat16 = cpu.has_bfloat16_instructions()
        return {"cores": host.usable_cores(), "free": host.free_memory(), "bfloat16": bfloat16}

    def cuda_devices(self) -> list[str]:
        from vla_ros.backends import cuda_devices

        if not (names := cuda_devices.cuda_device_names()):
            cuda_devices.open_cuda_device("cuda")  # which says why there is none
        return names

    def run_kernel(self, device: str) -> str:
        from vla_ros.backends import cuda_devices

        return f"ran a kernel on {cuda_devices.open_cuda_device(device)}"

    def directml_adapters(self) -> list[str]:
        from vla_ros.backends import directml

        return directml.adapter_names()
