"""The processor steps and options that the native engine implements. It refuses any other."""

from collections.abc import Mapping
from typing import Any

from vla_ros.checkpoints.formats.lerobot.processors import (
    ABSOLUTE,
    NORMALIZER,
    RELATIVE,
    UNNORMALIZER,
    Pipeline,
    Processors,
)
from vla_ros.core.errors import UnsetParameterError

Steps = Mapping[str, Mapping[str, tuple[Any, ...]]]
"""Maps each step to its options, and each option to its supported values. None listed means any."""

_RENAME, _TOKENIZER = "rename_observations_processor", "tokenizer_processor"
_STATE_IN_PROMPT = "pi05_prepare_state_tokenizer_processor_step"
_NEW_LINE = ("pi0_new_line_processor", "smolvla_new_line_processor")
_SCALING = dict.fromkeys(("eps", "features", "norm_map", "normalize_observation_keys"), ())
_DEVICE = {"device": (), "float_dtype": (None, "float", "float32", "double", "float64")}
PLAIN_STEPS: Steps = {
    _RENAME: {"rename_map": ()},
    "to_batch_processor": {},
    "device_processor": _DEVICE,
}
"""The steps that change no value."""
_BEFORE: Steps = {
    **PLAIN_STEPS,
    **{name: dict.fromkeys(("enabled", "exclude_joints", "action_names"), ()) for name in RELATIVE},
    NORMALIZER: _SCALING,
}
_AFTER: Steps = {UNNORMALIZER: _SCALING, ABSOLUTE: {"enabled": ()}, "device_processor": _DEVICE}
PROMPT_STEPS: Steps = {
    **{name: {} for name in _NEW_LINE},
    _STATE_IN_PROMPT: {"max_state_dim": (), "task_key": ("task",)},
    _TOKENIZER: {
        **dict.fromkeys(("tokenizer_name", "max_length", "padding"), ()),
        "task_key": ("task",),
        "padding_side": ("right",),
        "truncation": (True,),
    },
}
# In each pair, the native engine applies the first step before the second.
_ORDER = (
    (_RENAME, NORMALIZER),
    *((name, NORMALIZER) for name in RELATIVE),
    (NORMALIZER, _STATE_IN_PROMPT),
    *((name, _TOKENIZER) for name in (*_NEW_LINE, _STATE_IN_PROMPT)),
    (UNNORMALIZER, ABSOLUTE),
)


def needs_library(cause: str) -> UnsetParameterError:
    """Return the error for a checkpoint with an option that only the library implements."""
    return UnsetParameterError(
        f"{cause}, which the native engine does not support. Set `engine: lerobot` to run it "
        "through LeRobot.",
        {"engine": "lerobot"},
    )


def refuse_foreign_steps(processors: Processors, own: Steps | None = None) -> None:
    """Refuse processing that would be left out. `own` are the family's further steps for inputs."""
    check_steps(processors.before, {**_BEFORE, **(own or {})})
    check_steps(processors.after, _AFTER)


def check_steps(pipeline: Pipeline, known: Steps) -> None:
    """Refuse a step, an option or an order of steps that is not among the `known` ones."""
    done: list[str] = []
    for step in pipeline.steps:
        name, options = step.get("registry_name") or step["class"], step.get("config") or {}
        if not options.get("enabled", True):
            continue
        found = f"{pipeline.path} has the step {name}"
        if name not in known:
            raise needs_library(found)
        if name in done and name not in ("device_processor", *_NEW_LINE):
            raise needs_library(f"{found} twice")
        for first, second in _ORDER:
            if name == first and second in done:
                raise needs_library(f"{found} after {second}")
        for option, value in options.items():
            supported = known[name].get(option, (None,))
            if supported and value not in supported:
                raise needs_library(f"{found} with the {option} {value}")
        done.append(name)
