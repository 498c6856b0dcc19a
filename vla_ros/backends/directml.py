"""DirectML adapters. Only a child process may call this: the plugin can segfault."""

import sys
from typing import Any

import torch

from vla_ros.core.errors import PlacementError, listing

FALLBACK_WARNING = "will fall back to run on the CPU"


def _import_plugin() -> Any:
    try:
        import torch_directml
    except ImportError as error:
        raise PlacementError(
            f"{sys.executable} cannot import torch_directml ({error}). Run `vla-ros "
            "setup-directml` and set `cosmos_python` to the interpreter that it prints."
        ) from None
    except OSError as error:
        raise PlacementError(
            f"torch_directml cannot load its libraries ({error}). On Linux it works only under "
            "WSL2, with /usr/lib/wsl/lib and a current Windows graphics driver."
        ) from None
    return torch_directml


def adapter_names() -> list[str]:
    plugin = _import_plugin()
    try:
        count = plugin.device_count() if plugin.is_available() else 0
    except RuntimeError as error:
        raise PlacementError(
            f"DirectML cannot list adapters ({error}). Under WSL2, check that /dev/dxg exists."
        ) from None
    return [plugin.device_name(index).rstrip("\0").strip() for index in range(count)]


def open_adapter(wanted: str) -> tuple[torch.device, str]:
    """Return the device and name of an adapter, given its index, part of its name, or ""."""
    names, plugin = adapter_names(), _import_plugin()
    if not wanted:
        matches = [plugin.default_device()] if names else []
    elif wanted.isdecimal():
        matches = [index for index in range(len(names)) if index == int(wanted)]
    else:
        matches = [index for index, name in enumerate(names) if wanted.lower() in name.lower()]
    if len(matches) != 1:
        found = listing(f"{index}: {name}" for index, name in enumerate(names))
        raise PlacementError(
            f"{len(matches) or 'No'} DirectML adapters match '{wanted}'. Write directml:INDEX or "
            f"directml:NAME for one of those found: {found}."
        )
    return plugin.device(matches[0]), names[matches[0]]
