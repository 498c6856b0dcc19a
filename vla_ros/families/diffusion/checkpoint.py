"""Read a Diffusion Policy checkpoint, as LeRobot saves it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.files import positive_int
from vla_ros.checkpoints.formats.lerobot.frames import resize_and_crop
from vla_ros.core.errors import CheckpointError, SettingsError
from vla_ros.families.resnet_checkpoint import ResNetCheckpoint, choice, read_resnet_checkpoint
from vla_ros.settings.policy import PolicySettings

LAST_GROUPS = 8
"""The U-Net's last norm has this many groups, whatever `n_groups` says."""

_OPTIONS = (
    *("horizon", "resize_shape", "crop_ratio", "crop_shape", "use_group_norm"),
    *("use_separate_rgb_encoder_per_camera", "down_dims", "kernel_size", "n_groups"),
    *("use_film_scale_modulation", "noise_scheduler_type", "num_train_timesteps"),
    *("num_inference_steps", "beta_schedule", "beta_start", "beta_end", "prediction_type"),
    *("clip_sample", "clip_sample_range"),
    # The tensors' shapes give the first two, and the others concern only training or speed.
    *("spatial_softmax_num_keypoints", "diffusion_step_embed_dim", "drop_n_last_frames"),
    *("crop_is_random", "gradient_checkpointing", "do_mask_loss_for_padding"),
    *("compile_model", "compile_mode"),
)
_BETA_SCHEDULES = ("squaredcos_cap_v2", "linear", "scaled_linear", "sigmoid")


@dataclass(frozen=True)
class Schedule:
    """How noise was added in training, and is removed."""

    is_ddpm: bool
    """DDPM adds new noise at each step. The other scheduler, DDIM, adds none."""
    predicts_noise: bool
    """Whether the model predicts the noise, as opposed to the clean sample."""
    training_steps: int
    steps: int
    betas: str
    beta_range: tuple[float, float]
    clip: float | None
    """The limit on the magnitude of each estimate of the clean sample."""


@dataclass(frozen=True, eq=False)
class DiffusionCheckpoint(ResNetCheckpoint):
    """A Diffusion Policy checkpoint."""

    schedule: Schedule
    resize: tuple[int, int] | None
    """The (height, width) that the model resizes frames to, before it takes the central `crop`."""
    crop: tuple[int, int] | None
    group_norm: bool
    """Whether the ResNet has group norms in place of batch norms."""
    encoder_per_camera: bool
    widths: tuple[int, ...]
    """The channels at each level of the U-Net."""
    kernel_size: int
    groups: int
    film_scales: bool
    """Whether the conditioning scales the U-Net's channels, besides shifting them."""


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> DiffusionCheckpoint:
    """The `Family.reader` of Diffusion Policy."""
    history, rows = positive_int(config, "n_obs_steps", 2), positive_int(config, "horizon", 64)
    common = read_resnet_checkpoint(
        folder,
        config,
        settings,
        _OPTIONS,
        history=history,
        state_history=history,
        history_gap=int(history > 1),
        # The model's rows start at the oldest observation, and a chunk at the newest.
        horizon=rows - history + 1,
        rows_to_play=min(positive_int(config, "n_action_steps", 32), rows - history + 1),
        noise_rows=rows,
    )
    widths = tuple(map(int, config.get("down_dims", (512, 1024, 2048))))
    size, groups = positive_int(config, "kernel_size", 5), positive_int(config, "n_groups", 8)
    fits = {
        "horizon": rows >= history and rows % 2 ** len(widths) == 0,
        "down_dims": bool(widths) and widths[0] % LAST_GROUPS == 0,
        "kernel_size": size % 2 == 1,
        "n_groups": all(width % groups == 0 for width in widths),
    }
    for option, is_valid in fits.items():
        if not is_valid:
            raise CheckpointError(f"`{option}` in {folder} fits no U-Net. Restore config.json.")
    resize, crop = resize_and_crop(config, common.sizes)
    info = replace(common.info, noise_width=common.info.action_width)
    return DiffusionCheckpoint(
        **{**vars(common), "info": info},
        schedule=_schedule(config, settings),
        resize=resize,
        crop=crop,
        group_norm=bool(config.get("use_group_norm")),
        encoder_per_camera=bool(config.get("use_separate_rgb_encoder_per_camera", True)),
        widths=widths,
        kernel_size=size,
        groups=groups,
        film_scales=bool(config.get("use_film_scale_modulation", True)),
    )


def _schedule(config: dict[str, Any], settings: PolicySettings) -> Schedule:
    trained = steps = positive_int(config, "num_train_timesteps", 100)
    if config.get("num_inference_steps") is not None:
        steps = positive_int(config, "num_inference_steps", trained)
    if (steps := settings.num_steps or steps) > trained:
        raise SettingsError(
            f"The policy was trained with {trained} denoising steps, and cannot take {steps}. Set "
            f"`num_steps` to at most {trained}."
        )
    clips = config.get("clip_sample", True)
    return Schedule(
        is_ddpm=choice(config, "noise_scheduler_type", ("DDPM", "DDIM")) == "DDPM",
        predicts_noise=choice(config, "prediction_type", ("epsilon", "sample")) == "epsilon",
        training_steps=trained,
        steps=steps,
        betas=choice(config, "beta_schedule", _BETA_SCHEDULES),
        beta_range=(float(config.get("beta_start", 1e-4)), float(config.get("beta_end", 0.02))),
        clip=float(config.get("clip_sample_range", 1.0)) if clips else None,
    )
