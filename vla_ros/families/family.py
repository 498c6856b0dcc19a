"""The `Family` record: all that the rest of vla_ros knows about a model architecture."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from vla_ros.settings.policy import PolicySettings

Recognizer = Callable[[Mapping[str, Any], PolicySettings], bool]


@dataclass(frozen=True)
class Family:
    """A model architecture. How its checkpoints are stored is the job of `checkpoints.formats`.

    The node imports this record in an interpreter that may have no model libraries. So `reader`
    and `policy` are references of the form "package.module:name", imported only when needed.
    """

    name: str
    """A unique identifier in lower case, as `PolicyInfo.family` and `ActionChunk.policy` show."""
    recognizes: Recognizer
    """Given a checkpoint's configuration and the settings, whether this family should load it."""
    reader: str
    """A function `(folder, config, settings) -> Checkpoint`, which must not import torch."""
    policy: str
    """A subclass of `FamilyPolicy`, which the worker calls with `(checkpoint, settings)`."""
    settings: Collection[str] = ()
    """The family-specific parameters that it uses. Setting another family's is an error."""
    engine: str = "native"
    """The value of the `engine` parameter that selects it."""
    has_cosmos: bool = False
    """Whether it has a Cosmos encoder, which the second part of a placement moves to a device."""
    has_camera_slots: bool = False
    """Whether its cameras are a fixed number of slots, which training filled from the first."""
    has_action_routes: bool = False
    """Whether `vla-ros serve` also offers it at the HTTP route /v1/actions."""


def config_type(config: Mapping[str, Any]) -> str:
    """Return the architecture that a configuration names, in LeRobot's or transformers' key."""
    return str(config.get("type") or config.get("model_type") or "")


def has_type(name: str) -> Recognizer:
    """Return a recognizer of the checkpoints whose configuration names this architecture."""
    return lambda config, settings: config_type(config) == name
