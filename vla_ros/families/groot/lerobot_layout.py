"""The processor steps that LeRobot saves with a GR00T fine-tune, which has one embodiment."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vla_ros.checkpoints.files import positive_int, read_json
from vla_ros.checkpoints.folders import locate_folder
from vla_ros.checkpoints.formats.lerobot.processors import (
    ACTION,
    STATE,
    Pipeline,
    Processors,
    StatisticsFile,
)
from vla_ros.checkpoints.formats.lerobot.steps import PLAIN_STEPS, Steps, check_steps, needs_library
from vla_ros.checkpoints.normalization import Statistics, choose_entry
from vla_ros.core.errors import CheckpointError, SettingsError
from vla_ros.core.user_files import exists, user_path
from vla_ros.families.groot import modalities
from vla_ros.families.groot.network import QWEN
from vla_ros.families.groot.options import FRAME_OPTIONS
from vla_ros.families.groot.processing import FrameRecipe, Processing
from vla_ros.families.groot.scaling import (
    EXTREMES,
    Group,
    GroupScaling,
    column_slices,
    read_groups,
    total_width,
)
from vla_ros.settings.policy import PolicySettings

_PACK, _ENCODE = "groot_n1_7_pack_inputs_v1", "groot_n1_7_vlm_encode_v1"
_DECODE_GROUPS, _DECODE_FLAT = "groot_n1_7_action_decode_v1", "groot_action_unpack_unnormalize_v2"
_PACK_OPTIONS = (
    *("embodiment_tag", "embodiment_mapping", "formalize_language", "clip_outliers"),
    *("video_modality_keys", "video_horizon", "valid_action_horizon"),
    # These shape the actions in training. The decoding step has its own copy.
    *("raw_stats", "modality_config", "use_percentiles", "action_horizon"),
    *("max_state_dim", "max_action_dim", "state_dropout_prob"),
)
_BEFORE: Steps = {
    **PLAIN_STEPS,
    _PACK: {
        **dict.fromkeys(_PACK_OPTIONS, ()),
        "language_key": ("task",),
        "normalize_min_max": (True,),
        "state_horizon": (1,),
    },
    _ENCODE: dict.fromkeys(("model_name", "device", *FRAME_OPTIONS), ()),
}
# config.json overrides what these steps say about LIBERO's gripper, as it does in LeRobot.
_AFTER: Steps = {
    "device_processor": PLAIN_STEPS["device_processor"],
    _DECODE_GROUPS: {
        **dict.fromkeys(("env_action_dim", "raw_stats", "modality_config"), ()),
        **dict.fromkeys(("use_percentiles", "use_relative_action", "action_decode_transform"), ()),
    },
    _DECODE_FLAT: {
        **dict.fromkeys(("env_action_dim", "clip_normalized_action"), ()),
        **dict.fromkeys(("libero_gripper_action", "libero_gripper_binarize"), ()),
        "normalize_min_max": (True,),
    },
}
_MAX_WIDTH = 1024
_IMAGES = "observation.images"


def network_config(config: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return NVIDIA's config.json of the base model, and a warning if it had to be assumed.

    A fine-tune holds all its weights, so the release need not be downloaded.
    """
    base, found, warnings = config.get("base_model_path") or "", {}, []
    is_release = not base or re.search(r"gr00t[-_]n1\.7", base, re.IGNORECASE)
    if (base and exists(user_path(base))) or not is_release:
        try:
            found = read_json(locate_folder(base, "base model", ["config.json"]) / "config.json")
        except CheckpointError:
            warnings.append(
                f"The base model {base} cannot be read, so it is taken to have GR00T-N1.7-3B's "
                "40 rows and 4 steps. If not, correct `base_model_path` in config.json."
            )
    overrides = ("num_inference_timesteps", "rtc_ramp_rate")
    return found | {k: config[k] for k in overrides if config.get(k) is not None}, tuple(warnings)


def read_processing(folder: Path, config: dict[str, Any], settings: PolicySettings) -> Processing:
    processors = Processors.read(folder)
    _check_steps(processors)
    pack, encode = processors.before.config(_PACK), processors.before.config(_ENCODE)
    name = pack.get("embodiment_tag", "new_embodiment")
    if not settings.stats:
        choose_entry({name: None}, settings.stats_key, folder)
    horizon = min(positive_int(config, key, 40) for key in ("chunk_size", "n_action_steps"))
    horizon = min(horizon, positive_int(pack, "valid_action_horizon", 40))
    scaling, names = _read_scaling(processors, config, settings, horizon)
    return Processing(
        embodiment=name,
        slot=pack["embodiment_mapping"].get(name, 0),  # training also took 0 for an unknown name
        cameras=_cameras(config, processors.before),
        timing=modalities.Timing(history=1, state_history=1, history_gap=0, horizon=horizon),
        frames=FrameRecipe.read(encode, by_nvidia=False),
        frame_repeats=pack.get("video_horizon") or 1,
        scaling=scaling,
        action_names=names,
        plain_task=bool(pack.get("formalize_language", True)),
        empty_task="Perform the task.",
        backbone=encode.get("model_name") or QWEN,
        statistics=settings.stats or "the processor files",
    )


def _check_steps(processors: Processors) -> None:
    check_steps(processors.before, _BEFORE)  # which refuses GR00T N1.5's
    check_steps(processors.after, _AFTER)
    decoders = {_DECODE_GROUPS, _DECODE_FLAT}.intersection(processors.after.names)
    if len(decoders) != 1 or not {_PACK, _ENCODE} <= set(processors.before.names):
        raise CheckpointError(
            f"The processor files in {processors.before.path.parent} need the steps {_PACK}, "
            f"{_ENCODE} and either {_DECODE_GROUPS} or {_DECODE_FLAT}. Restore them."
        )


def _cameras(config: dict[str, Any], preprocessor: Pipeline) -> tuple[str, ...]:
    """Return the data set's keys of the cameras that training used, in the model's order."""
    keys = [key for key, spec in config["input_features"].items() if spec["type"] == "VISUAL"]
    available = sorted(key for key in keys if key.startswith(_IMAGES))
    used = []
    for name in preprocessor.config(_PACK).get("video_modality_keys") or ():
        aliases = (name, "image2") if name == "wrist_image" else (name,)
        used += [key for each in aliases if (key := f"{_IMAGES}.{each}") in available][:1]
    if not (used := used or available or [key for key in keys if key == "observation.image"]):
        raise CheckpointError(f"config.json lists no {_IMAGES} entry in `input_features`.")
    robot_names = {model: robot for robot, model in preprocessor.renames.items()}
    return tuple(robot_names.get(key, key) for key in used)


def _read_scaling(
    processors: Processors, config: dict[str, Any], settings: PolicySettings, horizon: int
) -> tuple[GroupScaling, tuple[str, ...]]:
    """Return the scaling, and the action columns' names if the steps have groups."""
    pack, grouped = processors.before.config(_PACK), processors.after.config(_DECODE_GROUPS)
    declared = {**config["input_features"], **config["output_features"]}
    names: tuple[str, ...] = ()
    if grouped:
        if settings.stats:
            raise SettingsError("`stats` cannot replace this checkpoint's groups. Remove it.")
        state, action = _read_grouped(grouped, processors.after.path, horizon)
        if 0 < (spare := declared[STATE]["shape"][0] - total_width(state)) <= _MAX_WIDTH:
            # LeRobot's groups follow the actions, and it takes any further state to span 0 to 1.
            state.append(Group("other", np.full(spare, 0.5), np.full(spare, 0.5), {}))
        widths = {group.name: group.width for group in action}
        gripper = column_slices(widths).get("gripper", slice(0, 0))
        gripper_column = gripper.start if gripper.stop - gripper.start == 1 else None
        # LeRobot makes up the groups of its own fine-tunes, but a pose is one of NVIDIA's.
        if any(group.pose for group in action):
            configs = modalities.action_configs(grouped["modality_config"])
            names = modalities.column_names(widths, configs)
    else:
        state, action = _read_flat(processors, settings)
        gripper_column = action[0].width - 1 if action[0].width >= 7 else None
    for key, groups in ((STATE, state), (ACTION, action)):
        if (width := declared[key]["shape"][0]) != total_width(groups):
            raise CheckpointError(
                f"The statistics of {key} have {total_width(groups)} columns, but config.json "
                f"declares {width}. They belong to another robot: check `stats`."
            )
    transform = str(config.get("action_decode_transform", "auto") or "none").lower()
    if transform not in ("auto", "none", "libero"):
        raise needs_library(f"config.json has the action_decode_transform {transform}")
    is_libero = config.get("embodiment_tag") == "libero_sim" and transform == "auto"
    state = [replace(group, clipped=bool(pack.get("clip_outliers", True))) for group in state]
    flipped = gripper_column if is_libero or transform == "libero" else None
    return GroupScaling(state, action, libero_gripper=flipped), names


def _read_grouped(
    step: Mapping[str, Any], path: Path, horizon: int
) -> tuple[list[Group], list[Group]]:
    # LeRobot trains without NVIDIA's other ways of scaling, even if the base model names them.
    embodiment = {
        kind: {**step["modality_config"][kind], "mean_std_embedding_keys": None}
        for kind in ("state", "action")
    }
    configs = modalities.action_configs(embodiment).values()
    if any(map(modalities.is_relative, configs)) and not step.get("use_relative_action"):
        raise CheckpointError(
            f"{path} has RELATIVE actions without `use_relative_action`. LeRobot trains those as "
            "offsets and decodes them as positions. Set that option in the file."
        )
    return read_groups(embodiment, step["raw_stats"], path, step, horizon)


def _read_flat(processors: Processors, settings: PolicySettings) -> tuple[list[Group], list[Group]]:
    def saved(pipeline: Pipeline, step: str, key: str) -> Statistics:
        if key not in (found := pipeline.step_statistics(step)):
            raise CheckpointError(
                f"The step {step} in {pipeline.path} has no statistics for {key}. Pass the "
                "training data's stats.json as `stats`."
            )
        return found[key]

    if settings.stats:
        given = StatisticsFile.read(user_path(settings.stats), settings.stats_key)
        state, action = given.state, given.action
    else:
        state = saved(processors.before, _PACK, STATE)
        action = saved(processors.after, _DECODE_FLAT, ACTION)
    clipped = bool(processors.after.config(_DECODE_FLAT).get("clip_normalized_action"))
    actions = replace(Group.read(ACTION, action, EXTREMES), clipped=clipped)
    return [Group.read(STATE, state, EXTREMES)], [actions]
