"""openpi's training configurations, which hold all that its checkpoint folders leave out."""

from dataclasses import dataclass, replace
from pathlib import Path

from vla_ros.core.errors import SettingsError, UnsetParameterError, closest, listing
from vla_ros.settings.policy import OPENPI_CAMERAS, PolicySettings

CLIENT_ROWS = {"droid": 8, "libero": 5, "aloha": 25}
"""How many rows of a chunk openpi's own client for each robot plays."""


@dataclass(frozen=True)
class OpenpiConfig:
    """The parts of a `TrainConfig` that inference depends on. Zero or empty means unknown."""

    family: str
    horizon: int = 0
    max_tokens: int = 0
    """The limit of the prompt, if it is not the model's default."""
    delta_mask: tuple[bool, ...] = ()
    """There is one entry for each action column that the robot's transform keeps."""
    conventions: str = ""
    """The value of `openpi_conventions`."""
    cameras: tuple[str, ...] = ()
    """The slots that got frames in training. The others were masked."""
    needs_all_cameras: bool = False
    state_width: int = 0
    asset: str = ""
    """The folder of the statistics within assets/."""
    rows_to_play: int = 0
    default_task: str = ""
    action_space: str = ""
    """It is known only for released models, since a fine-tune's data may have any."""


def _robot(name: str, cameras: int, state_width: int, mask: tuple[bool, ...]) -> OpenpiConfig:
    return OpenpiConfig(
        "pi0",
        horizon=50,
        delta_mask=mask,
        conventions="aloha" if name == "aloha" else "plain",
        cameras=OPENPI_CAMERAS[:cameras],
        needs_all_cameras=name != "aloha",
        state_width=state_width,
        asset={"aloha": "trossen", "libero": "physical-intelligence/libero"}.get(name, name),
        rows_to_play=CLIENT_ROWS[name],
    )


_ALOHA = _robot("aloha", 3, 14, ((True,) * 6 + (False,)) * 2)
_LIBERO = _robot("libero", 2, 8, (True,) * 6 + (False,))
_DROID = _robot("droid", 2, 8, (False,) * 8)
_DROID_VELOCITIES = replace(_DROID, horizon=10, action_space="joint_velocity")
_DROID_POSITIONS = replace(_DROID, horizon=10, delta_mask=(True,) * 7 + (False,))

CONFIGS = {
    "pi0_aloha": _ALOHA,
    "pi05_aloha": replace(_ALOHA, family="pi05"),
    "pi0_aloha_towel": replace(_ALOHA, default_task="fold the towel"),
    "pi0_aloha_tupperware": replace(
        _ALOHA, default_task="open the tupperware and put the food on the plate"
    ),
    "pi0_aloha_pen_uncap": replace(_ALOHA, default_task="uncap the pen"),
    "pi05_aloha_pen_uncap": replace(_ALOHA, family="pi05", default_task="uncap the pen"),
    "pi0_aloha_sim": replace(
        _ALOHA,
        delta_mask=(False,) * 14,
        cameras=OPENPI_CAMERAS[:1],
        asset="lerobot/aloha_sim_transfer_cube_human",
        rows_to_play=10,  # the simulator has a client of its own
        default_task="Transfer cube",
    ),
    "pi0_libero": _LIBERO,
    "pi0_libero_low_mem_finetune": _LIBERO,
    "pi05_libero": replace(
        _LIBERO, family="pi05", horizon=10, delta_mask=(False,) * 7, conventions="no_state"
    ),
    "pi0_droid": _DROID_VELOCITIES,
    "pi05_droid": replace(_DROID_VELOCITIES, family="pi05", horizon=15),
    "paligemma_diffusion_droid": _DROID_VELOCITIES,
    "pi05_droid_finetune": replace(_DROID, family="pi05", horizon=16),
    "pi05_full_droid_finetune": replace(_DROID_POSITIONS, family="pi05", horizon=16),
    "pi05_droid_jointpos_polaris": replace(_DROID_POSITIONS, family="pi05", horizon=15),
    "pi0_droid_jointpos_polaris": replace(_DROID_POSITIONS, max_tokens=100),
    "pi0_droid_jointpos_100k_polaris": replace(_DROID_POSITIONS, max_tokens=100),
}
"""Every configuration of a pi0 or pi0.5 in openpi at commit 15a9616, except those for debugging."""

_PARAMETERS = {
    "horizon": "openpi_action_horizon",
    "delta_mask": "delta_mask",
    "conventions": "openpi_conventions",
    "max_tokens": "openpi_max_token_len",
    "cameras": "openpi_cameras",
}
_REQUIRED = ("horizon", "delta_mask", "conventions")


def training_config(
    folder: Path, family: str, recorded_horizon: int, settings: PolicySettings
) -> OpenpiConfig:
    """Return the configuration that `openpi_config` names, with the fields that are stated.

    `recorded_horizon` is the one that openpi's converter wrote down, or else 0.
    """
    config = OpenpiConfig(family, recorded_horizon)
    if settings.openpi_config:
        config = _named(settings.openpi_config, family)
    stated = {field: getattr(settings, name) for field, name in _PARAMETERS.items()}
    if recorded_horizon not in (0, config.horizon) and not stated["horizon"]:
        raise SettingsError(
            f"{folder} was converted with {recorded_horizon} rows, but {settings.openpi_config} "
            f"has {config.horizon}. Correct `openpi_config`, or set `openpi_action_horizon` to "
            "that of training."
        )
    config = replace(config, **{field: value for field, value in stated.items() if value})
    if unset := [f"`{_PARAMETERS[field]}`" for field in _REQUIRED if not getattr(config, field)]:
        names = _names(family)
        in_path = [part for part in folder.parts[-3:] if part in names]
        hint = f" Its path suggests {in_path[-1]}." if in_path else ""
        raise UnsetParameterError(
            f"{folder} is openpi's {family}, and does not record how it was trained. Set "
            f"`openpi_config` to one of: {listing(names)}.{hint} For a configuration of your own, "
            f"set {listing(unset)}."
        )
    client_rows = CLIENT_ROWS["aloha"] if "aloha" in config.conventions else config.horizon
    return replace(
        config,
        max_tokens=config.max_tokens or (200 if family == "pi05" else 48),
        needs_all_cameras=config.needs_all_cameras or bool(settings.openpi_cameras),
        rows_to_play=min(config.horizon, config.rows_to_play or client_rows),
    )


def _named(name: str, family: str) -> OpenpiConfig:
    name, names = name.strip().lower(), _names(family)
    if name in names:
        return CONFIGS[name]
    if name in CONFIGS:
        cause = f"is for {CONFIGS[name].family}, but the weights are those of {family}."
    else:
        meant = closest(name, names)
        cause = f"is unknown. Did you mean {meant}?" if meant else "is unknown."
    raise SettingsError(
        f"`openpi_config` {name} {cause} Choose from: {listing(names)}. For a configuration of "
        "your own, set `openpi_action_horizon`, `delta_mask` and `openpi_conventions` instead."
    )


def _names(family: str) -> list[str]:
    return [name for name, config in CONFIGS.items() if config.family == family]
