"""openpi's norm_stats.json, and the conversion between a robot's units and the model's."""

from pathlib import Path

from vla_ros.checkpoints.files import read_statistics_json
from vla_ros.checkpoints.formats.lerobot.processors import StatisticsFile
from vla_ros.checkpoints.formats.openpi.aloha import scaling_class
from vla_ros.checkpoints.formats.openpi.configs import OpenpiConfig
from vla_ros.checkpoints.formats.openpi.folder import STATISTICS
from vla_ros.checkpoints.normalization import (
    OPENPI_EPSILON,
    Normalizer,
    RobotScaling,
    choose_entry,
)
from vla_ros.core.errors import CheckpointError, SettingsError, listing
from vla_ros.core.user_files import user_path
from vla_ros.settings.policy import PolicySettings

MODES = {"pi0": "MEAN_STD", "pi05": "QUANTILES"}


def locate_statistics(folder: Path, config: OpenpiConfig, settings: PolicySettings) -> Path:
    """Return `stats`, or else the file in assets/ that `stats_key` or the configuration names.

    A trainer saves only the statistics that it used, so a single file needs no name.
    """
    if settings.stats:
        return user_path(settings.stats)
    assets = folder / "assets"
    files = {
        path.parent.relative_to(assets).as_posix(): path
        for path in sorted(assets.rglob(STATISTICS))
    }
    if not files:
        raise CheckpointError(
            f"{folder} has no assets/NAME/{STATISTICS}, which openpi's converter leaves behind. "
            "Set `stats` to that file in the trainer's folder."
        )
    key = settings.stats_key or (config.asset if config.asset in files else "")
    path = files[choose_entry(files, key, assets)]
    content = read_statistics_json(path)
    if others := content.get("norm_stats", content).keys() - {"state", "actions"}:
        raise CheckpointError(
            f"{path} also normalizes {listing(sorted(others))}, which openpi's {config.family} "
            "does not take. If your transforms do not use that, pass a copy without it as `stats`."
        )
    return path


def read_scaling(
    file: StatisticsFile, config: OpenpiConfig, padded_width: int
) -> tuple[RobotScaling, tuple[str, ...]]:
    """Return the scaling, and a warning for each vector that has more columns than the robot."""
    state, action = (
        Normalizer.from_statistics(
            each, MODES[config.family], OPENPI_EPSILON, always_add_epsilon=True
        )
        for each in (file.state, file.action)
    )
    kept = len(config.delta_mask)
    if action.width < kept:
        raise SettingsError(
            f"The statistics of {file.action.origin} have {action.width} columns, but the "
            f"configuration keeps {kept}. Correct `openpi_config`, or set `delta_mask` with one "
            "entry for each of your robot's actions."
        )
    warnings = []
    if (used := action.without_padding(padded_width).width) > kept:
        warnings.append(
            f"The statistics have {used} action columns, and only the first {kept} are kept. If "
            "your robot has more, set `delta_mask` with one entry for each."
        )
    unpadded = state.without_padding(padded_width)
    if config.state_width and unpadded.width > config.state_width and kept <= config.state_width:
        warnings.append(
            f"The statistics have {unpadded.width} state columns, and the configuration's robot "
            f"has only the first {config.state_width}. If yours has more, remove `openpi_config` "
            "and state its fields."
        )
        unpadded = state.first(config.state_width)
    scaling = scaling_class(config.conventions)(unpadded, action.first(kept), config.delta_mask)
    return scaling, tuple(warnings)
