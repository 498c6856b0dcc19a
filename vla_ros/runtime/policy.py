"""Open the policy that the settings name, in a worker or on a server."""

import dataclasses
import importlib.util
import logging
import os
from contextlib import closing, suppress
from typing import Any

from vla_ros.core.errors import SettingsError
from vla_ros.core.policy_info import PolicyInfo, info_from_json
from vla_ros.runtime.base_policy import DEVICE_FAULTS, ManagedPolicy, Policy
from vla_ros.runtime.worker_policy import WorkerPolicy, start_worker
from vla_ros.settings.policy import PolicySettings, policy_settings

_READER_LIBRARIES = ("safetensors", "huggingface_hub", "tensorstore")

logger = logging.getLogger(__name__)


def make_policy(settings: PolicySettings) -> ManagedPolicy:
    """Start a worker or create a client, as `placement` says. Nothing is loaded yet."""
    if not settings.parsed_placement.is_remote:
        return WorkerPolicy(settings)
    # Imported here: a worker's interpreter has no network libraries.
    try:
        from vla_ros.runtime.remote.policy import RemotePolicy
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"A remote placement needs {error.name}, which this Python lacks. Install it."
        ) from None
    return RemotePolicy(settings)


def prepare_for_remote() -> None:
    """Import the network libraries now.

    At a later switch, that would delay the node's heartbeat.
    """
    with suppress(ImportError):
        importlib.import_module("vla_ros.runtime.remote.policy")
        importlib.import_module("vla_ros.runtime.remote.zmq_connection")


def fallback_after(error: BaseException, settings: PolicySettings) -> PolicySettings | None:
    """Return the settings with `fallback_placement` in effect, if there is one that may help."""
    fallback = settings.fallback_placement
    if fallback in ("", settings.placement) or not isinstance(error, DEVICE_FAULTS):
        return None
    return dataclasses.replace(settings, placement=fallback)


def open_policy(settings: PolicySettings) -> Policy:
    """Load the policy on `placement` or, if that device fails, on `fallback_placement`."""
    policy = make_policy(settings)
    try:
        policy.describe()
        policy.load()
    except BaseException as error:
        policy.close()
        return open_policy(_fall_back(error, settings))
    return policy


def _fall_back(error: BaseException, settings: PolicySettings) -> PolicySettings:
    if not (fallback := fallback_after(error, settings)):
        raise error
    logger.warning(f"{error} Falling back to {fallback.placement}.")
    return fallback


def load_policy(checkpoint: str | os.PathLike[str] = "", **settings: Any) -> Policy:
    """Load the policy in a folder or hub id.

    The keywords are its parameters, such as `placement`.
    """
    return open_policy(policy_settings({"checkpoint": checkpoint, **settings}))


def describe_policy(settings: PolicySettings, *, in_worker: bool = False) -> PolicyInfo:
    """Return the policy's inputs and outputs, without loading its weights.

    If `python` is set, that interpreter reads the checkpoint when `in_worker` is true, or when this
    one lacks the libraries.
    """
    if not settings.parsed_placement.is_remote:
        return info_from_json(_read(settings, "inspect", in_worker))
    try:
        with closing(make_policy(settings)) as policy:
            return policy.describe()
    except DEVICE_FAULTS as error:
        return describe_policy(_fall_back(error, settings), in_worker=in_worker)


def weights_sha256(settings: PolicySettings) -> str:
    if settings.parsed_placement.is_remote:
        raise SettingsError("The weights are on the server. Ask for their digest on that machine.")
    return _read(settings, "sha256", in_worker=True)


def _read(settings: PolicySettings, method: str, in_worker: bool) -> Any:
    fields = dataclasses.asdict(settings)
    if settings.python and (in_worker or not all(map(importlib.util.find_spec, _READER_LIBRARIES))):
        with closing(start_worker(settings)) as worker:
            return worker.call(method, None, settings=fields)
    from vla_ros.worker.inspection import Inspection

    return getattr(Inspection(), method)(fields)
