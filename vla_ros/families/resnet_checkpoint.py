"""What the checkpoints of ACT and Diffusion Policy have in common, as LeRobot saves them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.adapters import read_tensors
from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.checkpoints.formats.lerobot.frames import frame_sizes, image_normalizers, size_fields
from vla_ros.checkpoints.formats.lerobot.interface import UNRECORDED_PERIOD, read_interface
from vla_ros.checkpoints.formats.lerobot.processors import BUFFERS, Processors
from vla_ros.checkpoints.formats.lerobot.steps import needs_library, refuse_foreign_steps
from vla_ros.checkpoints.normalization import Normalizer, RobotScaling
from vla_ros.core.errors import CheckpointError, SettingsError, listing
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.settings.policy import PolicySettings

_BACKBONES = tuple(f"resnet{depth}" for depth in (18, 34, 50, 101, 152))
_COMMON_OPTIONS = {
    *("type", "input_features", "output_features", "normalization_mapping", "use_peft"),
    *("n_obs_steps", "n_action_steps", "vision_backbone"),
    # These concern only training, the hub or the device.
    *("device", "use_amp", "push_to_hub", "repo_id", "private", "tags", "license"),
    *("pretrained_path", "pretrained_revision", "pretrained_backbone_weights"),
}
_TRAINING_PREFIXES = ("optimizer_", "scheduler_")


@dataclass(frozen=True, eq=False)
class ResNetCheckpoint(Checkpoint):
    """A policy that takes no task, and whose frames go through a ResNet."""

    scaling: RobotScaling
    environment: Normalizer
    """Normalizes `observation.environment_state`. Its width is 0 if the policy takes none."""
    images: Mapping[str, Normalizer]
    """Each camera's normalization of RGB values in 0..1."""
    sizes: Mapping[str, tuple[int, int]]
    """Each camera's (height, width) in training."""

    @property
    def normalizers(self) -> list[Normalizer]:
        environment = [self.environment] if self.environment.width else []
        return [self.scaling.state, self.scaling.action, *environment]


def read_resnet_checkpoint(
    folder: Path,
    config: dict[str, Any],
    settings: PolicySettings,
    options: Collection[str],
    **info_fields: Any,
) -> ResNetCheckpoint:
    """Read all but the family's own `options`, and refuse any other that is set.

    `info_fields` are the fields of `PolicyInfo` that describe the history and the chunk.
    """
    if settings.tokenizer:
        raise SettingsError(f"`tokenizer` does not apply to {config['type']}. Remove it.")
    unknown = [
        name
        for name, value in config.items()
        if value and name not in {*_COMMON_OPTIONS, *options}
        if not name.startswith(_TRAINING_PREFIXES)
    ]
    if unknown:
        raise needs_library(f"{folder} has the option {listing(unknown)}")
    tensors = read_tensors(folder, settings, lambda name: name)
    is_old = any(name.startswith(BUFFERS) for name in tensors)
    processors = Processors.read_old(folder, config) if is_old else Processors.read(folder)
    tensors = tensors.without(BUFFERS)
    refuse_foreign_steps(processors)
    robot = read_interface(config, processors, settings, default_tokenizer="")
    if robot.cameras:
        choice(config, "vision_backbone", _BACKBONES)
    sizes, values = frame_sizes(config, robot.cameras), tensors.count_values()
    history = info_fields.get("history", 1)
    fields = robot.info_fields | size_fields(config, sizes, stretched=True) | info_fields
    if history > 1:
        fields["untold"] += (UNRECORDED_PERIOD,)
    info = PolicyInfo(
        **fields, needs_all_cameras=True, float32_bytes=4 * values, bfloat16_bytes=2 * values
    )
    if info.rows_to_play > info.horizon:
        raise CheckpointError(
            f"`n_action_steps` in {folder} is {info.rows_to_play}, but a chunk has only "
            f"{info.horizon} rows. Restore config.json."
        )
    images = image_normalizers(processors.before, robot.cameras)
    return ResNetCheckpoint(info, tensors, robot.scaling, robot.environment, images, sizes)


def choice(config: dict[str, Any], option: str, supported: tuple[str, ...]) -> str:
    """Return an option's value, whose default is the first that is `supported`."""
    if (value := config.get(option, supported[0])) not in supported:
        raise needs_library(f"The checkpoint has the {option} {value}")
    return value
