"""GR00T's description of a robot (an embodiment): named groups of values, and when they are taken.

Checkpoints and NVIDIA's server give it in the same form. Malformed content raises ValueError,
KeyError or TypeError, which the caller reports with its origin.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vla_ros.core.chunk import Space
from vla_ros.robot.codecs.pose import ROTATION_ROWS, TOOL_QUANTITIES

POSE_SPACES = {"XYZ_ROT6D": Space.TOOL_ROTATION_6D, "XYZ_ROTVEC": Space.TOOL_AXIS_ANGLE}
"""How the orientation follows the position in each of GR00T's formats of a pose."""

_MAX_HISTORY = 16
_LIBERO_ROWS = 8  # of each chunk, as NVIDIA's and LeRobot's LIBERO loops play


@dataclass(frozen=True)
class Timing:
    """The fields of `PolicyInfo` that follow from an embodiment's `delta_indices`."""

    history: int
    state_history: int
    history_gap: int
    horizon: int

    @classmethod
    def read(cls, modalities: Mapping[str, Any]) -> "Timing":
        video, state, action = (
            list(modalities[name]["delta_indices"]) for name in ("video", "state", "action")
        )
        longest = max(video, state, key=len)
        gap = -int(longest[-2]) if len(longest) > 1 else 0
        for name, steps in (("video", video), ("state", state)):
            even = [gap * back for back in range(1 - len(steps), 1)]
            if not 0 < len(steps) <= _MAX_HISTORY or steps != even or gap < min(1, len(steps) - 1):
                raise ValueError(
                    f"the {name}'s delta_indices are {steps}, but only up to {_MAX_HISTORY} steps "
                    "that end at 0, with one gap for frames and state, are supported"
                )
        if not action or action not in (list(range(n, n + len(action))) for n in (0, 1)):
            raise ValueError(
                f"the action's delta_indices are {action}, but only the next steps in a row are "
                "supported"
            )
        return cls(len(video), len(state), gap, len(action))


def group_names(modalities: Mapping[str, Any], modality: str) -> tuple[str, ...]:
    """Return the cameras, or the groups of the state or the action, in the model's order."""
    names = modalities[modality]["modality_keys"]
    if not isinstance(names, list) or not names or not all(isinstance(n, str) for n in names):
        raise ValueError(f"the {modality}'s modality_keys are no list of names")
    return tuple(names)


def action_configs(modalities: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return each action group's `rep`, `type`, `format` and `state_key`, where they are given."""
    names = group_names(modalities, "action")
    configs = modalities["action"].get("action_configs") or [{}] * len(names)
    return dict(zip(names, configs, strict=True))


def word(config: Mapping[str, Any], key: str) -> str:
    """Return an action option as the name of its enumeration's member, whichever was saved."""
    return str(config.get(key)).upper().replace("+", "_")


def is_relative(config: Mapping[str, Any]) -> bool:
    """Whether an action group is an offset from the state. A DELTA group is given as recorded."""
    return word(config, "rep") == "RELATIVE"


def pose_space(config: Mapping[str, Any]) -> Space | None:
    """Return the orientation's space if this action group is a pose in a known format."""
    return POSE_SPACES.get(word(config, "format")) if word(config, "type") == "EEF" else None


def pose_quantities(space: Space) -> tuple[str, ...]:
    """Return a pose's values in GR00T's order. Its 6D rotation is two rows of the matrix."""
    orientation = ROTATION_ROWS if space == Space.TOOL_ROTATION_6D else TOOL_QUANTITIES[space]
    return (*TOOL_QUANTITIES[Space.TOOL_POSITION], *orientation)


def column_names(
    widths: Mapping[str, int], configs: Mapping[str, Mapping[str, Any]]
) -> tuple[str, ...]:
    """Name the columns of the action groups in `widths`, as `gripper`, `arm[0]` or `eef.x`."""
    names = []
    for group, width in widths.items():
        space = pose_space(configs[group])
        if space and len(quantities := pose_quantities(space)) == width:
            names += [f"{group}.{quantity}" for quantity in quantities]
        else:
            names += [group] if width == 1 else [f"{group}[{index}]" for index in range(width)]
    return tuple(names)


def rows_to_play(embodiment: str, horizon: int) -> int:
    return min(horizon, _LIBERO_ROWS) if embodiment == "libero_sim" else horizon
