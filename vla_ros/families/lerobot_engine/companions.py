"""What a LeRobot policy loads from outside its folder. The library itself is kept offline."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.folders import TOKENIZER_FILES, locate_folder
from vla_ros.checkpoints.formats.lerobot.processors import Pipeline
from vla_ros.core.errors import CheckpointError
from vla_ros.families.lerobot_engine.policy_types import PolicyType
from vla_ros.settings.policy import PolicySettings

_BACKBONE_FILES = (*TOKENIZER_FILES, "config.json", "*processor_config.json", "chat_template.*")
# Only types that need `trust_remote_code` have these. `tokenizer` replaces any other.
_OWN_FILES = {
    "base_model_path": ("*.json", "*.safetensors"),
    "action_tokenizer_name": (*_BACKBONE_FILES, "*.py"),
}


def companion_sources(
    config: dict[str, Any],
    preprocessor: Pipeline,
    kind: PolicyType,
    tokenizer: str,
    settings: PolicySettings,
) -> dict[str, str]:
    """Map options of the configuration or of a step to folders or hub ids.

    `tokenizer` is the source for the tokenizer step, if there is one.
    """
    named = {k: v for name in preprocessor.names for k, v in preprocessor.config(name).items()}
    named |= {option: value for option, value in config.items() if value}
    sources = {"tokenizer_name": tokenizer} if tokenizer else {}
    for option in kind.companions:
        if option in _OWN_FILES:
            sources[option] = named[option]
        elif option.endswith("tokenizer_name"):
            sources[option] = tokenizer
        else:
            sources[option] = settings.tokenizer or named[option]
    return sources


def locate(sources: Mapping[str, str]) -> dict[str, Path]:
    """Return the folder for each option, and download those that are on the hub."""
    found = {}
    for option, source in sources.items():
        if option not in _OWN_FILES:
            found[option] = locate_folder(source, "tokenizer", _BACKBONE_FILES)
            continue
        try:
            found[option] = locate_folder(source, option, _OWN_FILES[option])
        except CheckpointError as error:
            raise CheckpointError(
                f"LeRobot also loads {source}, the `{option}` in config.json. {error}"
            ) from None
    return found
