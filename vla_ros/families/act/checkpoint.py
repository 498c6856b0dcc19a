"""Read an ACT checkpoint, as LeRobot saves it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.files import positive_int
from vla_ros.checkpoints.formats.lerobot.interface import ensemble_coefficient
from vla_ros.checkpoints.formats.lerobot.steps import needs_library
from vla_ros.core.errors import CheckpointError
from vla_ros.families.resnet_checkpoint import ResNetCheckpoint, choice, read_resnet_checkpoint
from vla_ros.settings.policy import PolicySettings

_OPTIONS = (
    *("chunk_size", "pre_norm", "dim_model", "n_heads", "feedforward_activation"),
    *("n_encoder_layers", "n_decoder_layers", "temporal_ensemble_coeff"),
    # The tensors' shapes give the first two, and the others concern only training.
    *("dim_feedforward", "latent_dim", "use_vae", "n_vae_encoder_layers", "dropout", "kl_weight"),
)


@dataclass(frozen=True, eq=False)
class ActCheckpoint(ResNetCheckpoint):
    """An ACT checkpoint."""

    width: int
    heads: int
    encoder_depth: int
    decoder_depth: int
    activation: str
    pre_norm: bool
    """Whether each norm comes before its sublayer, instead of after the residual sum."""


def read(folder: Path, config: dict[str, Any], settings: PolicySettings) -> ActCheckpoint:
    """The `Family.reader` of ACT."""
    if (history := config.get("n_obs_steps", 1)) != 1:
        raise needs_library(f"{folder} has the n_obs_steps {history}")
    width, heads = positive_int(config, "dim_model", 512), positive_int(config, "n_heads", 8)
    if width % heads:
        raise CheckpointError(f"`n_heads` in {folder} does not divide `dim_model`. Restore them.")
    common = read_resnet_checkpoint(
        folder,
        config,
        settings,
        _OPTIONS,
        horizon=positive_int(config, "chunk_size", 100),
        rows_to_play=positive_int(config, "n_action_steps", 100),
        ensemble_coefficient=ensemble_coefficient(config),
    )
    if common.environment.width:
        common.tensors.require("model.encoder_env_state_input_proj.weight")
    return ActCheckpoint(
        **vars(common),
        width=width,
        heads=heads,
        encoder_depth=positive_int(config, "n_encoder_layers", 4),
        decoder_depth=positive_int(config, "n_decoder_layers", 1),
        activation=choice(config, "feedforward_activation", ("relu", "gelu")),
        pre_norm=bool(config.get("pre_norm")),
    )
