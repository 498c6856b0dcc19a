"""Read any LeRobot checkpoint without the library, and refuse what it would get silently wrong."""

import importlib.util
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.adapters import read_tensors, weights_folder
from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.checkpoints.files import positive_int
from vla_ros.checkpoints.formats.lerobot.frames import frame_sizes, image_normalizers, size_fields
from vla_ros.checkpoints.formats.lerobot.interface import (
    UNRECORDED_PERIOD,
    ensemble_coefficient,
    read_interface,
)
from vla_ros.checkpoints.formats.lerobot.processors import (
    ACTION,
    BUFFERS,
    ENVIRONMENT,
    STATE,
    Processors,
    StatisticsFile,
)
from vla_ros.checkpoints.formats.lerobot.tensor_names import canonical_name, looks_like_v04
from vla_ros.checkpoints.normalization import Normalizer, RobotScaling, Statistics
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError, SettingsError, UnsetParameterError, listing
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.user_files import user_path
from vla_ros.families.lerobot_engine import companions
from vla_ros.families.lerobot_engine.policy_types import (
    OTHER_TYPE,
    POLICY_TYPES,
    STEP_COUNT_KEYS,
    PolicyType,
)
from vla_ros.settings.policy import PolicySettings

_XVLA_WIDTHS = {
    "ee6d": 20,
    "agibot_ee6d": 20,
    "joint": 14,
    "franka_joint7": 7,
    "so101_bimanual": 12,
}
NO_LIBRARY = (
    f"This checkpoint runs through the lerobot library, which {sys.executable} lacks. Run "
    "`vla-ros setup-lerobot`, and set `python` to the environment that it makes."
)


@dataclass(frozen=True, eq=False)
class LeRobotCheckpoint(Checkpoint):
    """A checkpoint that the library loads from `folder`, with the weights in `weights_folder`."""

    folder: Path
    weights_folder: Path
    """This differs from `folder` if that holds a LoRA adapter."""
    kind: PolicyType
    processors: Processors
    is_old: bool
    """Whether it predates LeRobot 0.4, and has no processor files."""
    scaling: RobotScaling
    environment: Normalizer
    statistics: Mapping[str, Statistics]
    """What the processors are given in place of their own files. Usually nothing."""
    frame_sizes: Mapping[str, tuple[int, int]]
    """The (height, width) that config.json declares for each camera."""
    sources: Mapping[str, str]
    """The folder or hub id for each option that names something outside the checkpoint."""
    config_changes: Mapping[str, Any]
    """The fields to set in the library's configuration before the model is built."""

    @property
    def normalizers(self) -> list[Normalizer]:
        environment = [self.environment] if self.environment.width else []
        return [self.scaling.state, self.scaling.action, *environment]

    def locate_companions(self) -> dict[str, Path]:
        return companions.locate(self.sources)


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> LeRobotCheckpoint:
    """The `Family.reader` of the `lerobot` engine."""
    kind = POLICY_TYPES.get(config["type"], OTHER_TYPE)
    _refuse_unrunnable(folder, config, kind)
    tensors = read_tensors(folder, settings, canonical_name)
    is_old = kind.resnet and any(name.startswith(BUFFERS) for name in tensors)
    processors = Processors.read_old(folder, config) if is_old else Processors.read(folder)
    if not settings.trust_remote_code:
        _refuse_code(config["type"], kind, processors)
    if mismatch := processors.delta_mismatch():
        raise CheckpointError(f"{mismatch} Set both as in training, in {folder}.")
    robot = read_interface(config, processors, settings, default_tokenizer="")
    tokenizer = robot.info_fields["tokenizer"]
    sources = companions.companion_sources(config, processors.before, kind, tokenizer, settings)
    if settings.tokenizer and not sources:
        raise SettingsError(f"`tokenizer` does not apply to {config['type']}. Remove it.")
    images = image_normalizers(processors.before, robot.cameras)
    has_others = any(not each.is_identity for each in (*images.values(), robot.environment))

    sizes = frame_sizes(config, robot.cameras)
    changes = _config_changes(config, kind, settings)
    values = tensors.count_values()
    info = PolicyInfo(
        **robot.info_fields,
        **_chunk_fields({**config, **changes}, kind, robot.scaling.action.width),
        rows_to_play=positive_int(
            config, "n_action_steps" if "n_action_steps" in config else kind.rows, 1
        ),
        needs_all_cameras=not kind.flow,
        **size_fields(config, sizes, stretched=kind.resnet),
        ensemble_coefficient=ensemble_coefficient(config),
        float32_bytes=4 * values,
        bfloat16_bytes=2 * values,
    )
    info = replace(
        info,
        environment_width=info.environment_width if kind.environment else 0,
        delta_mask=_groot_deltas(processors)[: info.action_width] or info.delta_mask,
        rows_to_play=min(info.rows_to_play, info.horizon),
        untold=info.untold + ((UNRECORDED_PERIOD,) if info.history > 1 else ()),
        warnings=(*info.warnings, *_warnings(folder, config, kind, tensors, settings)),
    )
    return LeRobotCheckpoint(
        info,
        tensors,
        folder=folder,
        weights_folder=weights_folder(folder, settings),
        kind=kind,
        processors=processors,
        is_old=is_old,
        scaling=robot.scaling,
        environment=robot.environment,
        statistics=_replacement_statistics(processors, is_old, has_others, settings),
        frame_sizes=sizes,
        sources=sources,
        config_changes=changes,
    )


def _refuse_unrunnable(folder: Path, config: dict[str, Any], kind: PolicyType) -> None:
    if kind.refusal:
        raise CheckpointError(
            f"{folder} holds a {config['type']} policy, which {kind.refusal}. Only a policy that "
            "gives a chunk from its observations alone can be run."
        )
    # A data set's other features are declared too, but a known type reads at most one of them.
    inputs = config["input_features"]
    others = [key for key, spec in inputs.items() if spec["type"] != "VISUAL"]
    if kind is not OTHER_TYPE:
        others = [key for key in others if key == config.get("domain_feature_key")]
    if others := [key for key in others if key not in (STATE, ENVIRONMENT)]:
        raise CheckpointError(
            f"{folder} also takes {listing(others)}. Only cameras, {STATE}, {ENVIRONMENT} and a "
            "task can be given."
        )
    if config["type"] == "xvla":
        mode, (width,) = (
            config.get("action_mode", "ee6d"),
            config["output_features"][ACTION]["shape"],
        )
        if (columns := _XVLA_WIDTHS.get(mode.lower(), width)) != width:
            raise CheckpointError(
                f"{folder} has the `action_mode` {mode}, which gives {columns} columns, but its "
                f"actions have {width}. Fine-tune it with --policy.action_mode=auto."
            )


def _groot_deltas(processors: Processors) -> tuple[bool, ...]:
    """Return the columns that GR00T's own last step adds the state to; empty without that step."""
    step = processors.after.config("groot_n1_7_action_decode_v1")
    if not step.get("use_relative_action"):
        return ()
    action, statistics = step["modality_config"]["action"], step["raw_stats"]["action"]
    groups = zip(action["modality_keys"], action["action_configs"], strict=True)
    return tuple(
        group["rep"].upper() == "RELATIVE" for key, group in groups for _ in statistics[key]["min"]
    )


def _refuse_code(name: str, kind: PolicyType, processors: Processors) -> None:
    """Refuse a checkpoint that would make the library import or download code of its choosing."""
    causes = [f"{name} runs code from the hub"] if kind.remote_code else []
    for pipeline in (processors.before, processors.after):
        for step in pipeline.steps:
            if "registry_name" not in step:
                causes.append(f"{pipeline.path} imports the class {step['class']}")
                continue
            by_default = step["registry_name"] == "action_tokenizer_processor"
            if (step.get("config") or {}).get("trust_remote_code", by_default):
                causes.append(f"the step {step['registry_name']} runs code from the hub")
    if causes:
        raise UnsetParameterError(
            f"This checkpoint is not only data: {listing(causes)}. If you trust its authors, set "
            "`trust_remote_code: true`.",
            {"trust_remote_code": True},  # reading a checkpoint runs none of that code
        )


def _config_changes(
    config: dict[str, Any], kind: PolicyType, settings: PolicySettings
) -> dict[str, Any]:
    # Both would download a backbone, only for the checkpoint to overwrite it.
    changes: dict[str, Any] = {"pretrained_backbone_weights": None, "load_vlm_weights": False}
    if kind.rows == "horizon":  # it computes these rows anyway, and they help to hide latency
        changes["n_action_steps"] = config["horizon"] - config["n_obs_steps"] + 1
    if settings.num_steps:
        if not config.keys() & STEP_COUNT_KEYS:
            raise SettingsError(f"`num_steps` does not apply to {config['type']}. Remove it.")
        changes |= dict.fromkeys(config.keys() & STEP_COUNT_KEYS, settings.num_steps)
    return changes


def _chunk_fields(config: dict[str, Any], kind: PolicyType, joints: int) -> dict[str, Any]:
    """Return the fields of `PolicyInfo` for the history, the chunk and its noise."""
    history = positive_int(config, "n_obs_steps", 1)
    widths = {"none": 0, "seed": 1, "joints": joints, "padded": config.get("max_action_dim", 32)}
    steps = next((config[key] for key in STEP_COUNT_KEYS if key in config), 10)
    return {
        "history": history,
        "state_history": history if config["input_features"].keys() & {STATE, ENVIRONMENT} else 1,
        "history_gap": int(history > 1),
        "horizon": positive_int(
            config, "n_action_steps" if kind.rows == "horizon" else kind.rows, 0
        ),
        "noise_width": widths[kind.noise],
        "noise_rows": config["horizon"] if kind.rows == "horizon" else 0,
        "flow_steps": steps if kind.flow else 0,
    }


def _replacement_statistics(
    processors: Processors, is_old: bool, has_others: bool, settings: PolicySettings
) -> Mapping[str, Statistics]:
    """`has_others` says whether more than the state and the actions is normalized."""
    if not settings.stats:
        return processors.before.statistics() if is_old else {}
    given = StatisticsFile.read(user_path(settings.stats), settings.stats_key)
    if given.from_openpi:
        raise SettingsError("Only the native engine takes openpi's statistics as `stats`.")
    others = processors.before.statistics() if has_others else {}
    return {**others, STATE: given.state, ACTION: given.action}


def _warnings(
    folder: Path,
    config: dict[str, Any],
    kind: PolicyType,
    tensors: TensorFiles,
    settings: PolicySettings,
) -> Iterator[str]:
    if not kind.has_been_run:
        yield (
            f"{config['type']} has not been tested through the `lerobot` engine. Score it with "
            "`vla-ros eval` before it moves a robot."
        )
    if looks_like_v04(folder, config, tensors):
        yield (
            "LeRobot 0.4 seems to have saved this checkpoint, and later versions prepare other "
            "inputs than it was trained on. The native engine prepares the old ones."
        )
    # Without `python`, the worker will have this interpreter. `inspect` and `check` can say so.
    if not settings.python and not importlib.util.find_spec("lerobot"):
        yield NO_LIBRARY
