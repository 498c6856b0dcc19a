"""A checkpoint as read from disk, ready for a policy to load."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from vla_ros.checkpoints.files import positive_int
from vla_ros.checkpoints.folders import locate_tokenizer
from vla_ros.checkpoints.normalization import Normalizer, RobotScaling
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.settings.policy import PolicySettings

UNRECORDED_BY_JOINT_POLICIES = (
    "joint names and their order (`joints`)",
    "the control rate (`control_rate`)",
    "the units of joints and grippers (`units`, `joint.NAME.scale`)",
    "whether actions are joint targets or end-effector deltas (`action_space`)",
    "which physical camera is which (`camera.NAME.topic`)",
)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A checkpoint's description and tensor index. The weights themselves are still on disk."""

    info: PolicyInfo
    tensors: TensorFiles
    read_by: str = field(default="", kw_only=True)
    """The name of the `Family` that read it and will load it. `read_checkpoint` sets this."""
    optional_tensors: ClassVar[tuple[str, ...]] = ()
    """Only some settings load tensors with these words in their names. Fingerprints omit them."""

    @property
    def normalizers(self) -> list[Normalizer]:
        """The normalization statistics, which the fingerprint covers together with the weights."""
        return []

    def optional_files(self) -> set[Path]:
        """Return the weight files that hold only optional tensors."""
        return self.tensors.paths() - self.tensors.without(self.optional_tensors).paths()

    def locate_companions(self) -> dict[str, Path]:
        """Return, by role, the other folders that loading needs. A hub id is downloaded."""
        return {"tokenizer": locate_tokenizer(self.info.tokenizer)} if self.info.tokenizer else {}


@dataclass(frozen=True)
class FlowConfig:
    """The sizes and schedule of a flow-matching policy."""

    horizon: int
    rows_to_play: int
    state_width: int
    """The model's input width, to which the state is zero-padded. So is `action_width`."""
    action_width: int
    num_steps: int
    min_period: float
    """The periods of the sinusoidal time embedding run from this to `max_period`."""
    max_period: float
    image_size: tuple[int, int]

    @classmethod
    def read(cls, config: dict[str, Any], settings: PolicySettings) -> "FlowConfig":
        """Read LeRobot's keys from a config.json, with pi0's defaults."""
        horizon = positive_int(config, "chunk_size", 50)
        height, width = config.get("image_resolution", (224, 224))
        return cls(
            horizon=horizon,
            rows_to_play=min(horizon, positive_int(config, "n_action_steps", horizon)),
            state_width=positive_int(config, "max_state_dim", 32),
            action_width=positive_int(config, "max_action_dim", 32),
            num_steps=settings.num_steps or positive_int(config, "num_inference_steps", 10),
            min_period=float(config.get("min_period", 0.004)),
            max_period=float(config.get("max_period", 4.0)),
            image_size=(int(height), int(width)),
        )


@dataclass(frozen=True, eq=False)
class FlowCheckpoint(Checkpoint):
    """A flow-matching policy's checkpoint."""

    flow: FlowConfig
    scaling: RobotScaling
    max_tokens: int
    """The length at which a prompt is truncated."""

    def __post_init__(self) -> None:
        for name, width, limit in (
            ("state", self.scaling.state.width, self.flow.state_width),
            ("action", self.scaling.action.width, self.flow.action_width),
        ):
            if width > limit:
                raise CheckpointError(
                    f"The {name} statistics have {width} columns, but the model has only {limit}. "
                    "They belong to another model: check `stats` and `stats_key`."
                )

    @property
    def normalizers(self) -> list[Normalizer]:
        return [self.scaling.state, self.scaling.action]


def flow_info(flow: FlowConfig, values: int, **fields: Any) -> PolicyInfo:
    """Describe a flow-matching policy that keeps `values` weights in memory.

    `fields` are those of `PolicyInfo` that do not follow from the sizes.
    """
    return PolicyInfo(
        horizon=flow.horizon,
        rows_to_play=flow.rows_to_play,
        noise_width=flow.action_width,
        flow_steps=flow.num_steps,
        float32_bytes=4 * values,
        bfloat16_bytes=2 * values,
        image_size=flow.image_size,
        **fields,
    )


def scaling_fields(scaling: RobotScaling, **training: Any) -> dict[str, Any]:
    """Return the `PolicyInfo` fields that the statistics give. `training` adds to their record."""
    record = replace(scaling.training_record(), **training)
    return {
        "state_width": scaling.state.width,
        "action_width": scaling.action.width,
        "delta_mask": scaling.delta_mask,
        "state_centre": record.state.get("mean", ()),
        "state_deviation": record.state.get("std", ()),
        "_training": record,
    }


def delta_mask_warnings(recorded: tuple[bool, ...], settings: PolicySettings) -> tuple[str, ...]:
    """Return a warning if the user's `delta_mask` differs from the recorded one."""
    if settings.delta_mask in ((), recorded):
        return ()
    columns = [column for column, delta in enumerate(recorded) if delta]
    return (f"`delta_mask` replaces the checkpoint's delta columns, {columns}.",)
