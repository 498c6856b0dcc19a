"""The robot types that InternVLA-A1's training code knows.

A checkpoint records only the type. The order of the state's parts and the delta columns follow
from it.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Layout(NamedTuple):
    """The data set features that are concatenated, in this order, to the state and the action."""

    state: tuple[str, ...]
    action: tuple[str, ...]

    @classmethod
    def of(cls, state: str, action: str, parts: Sequence[str]) -> "Layout":
        return cls(tuple(map(state.format, parts)), tuple(map(action.format, parts)))


class Robot(NamedTuple):
    """A robot type's features, and per action column whether delta training subtracts the state."""

    layout: Layout
    delta_mask: tuple[bool, ...] = ()


def _positions(*parts: str) -> Layout:
    return Layout.of("states.{}.position", "actions.{}.position", parts)


_JOINED = Layout(("observation.state",), ("action",))
_ONE_ARM = _positions("joint", "gripper")
_ARM_BY_ARM = _positions("left_joint", "left_gripper", "right_joint", "right_gripper")
_GRIPPERS_LAST = _positions("left_joint", "right_joint", "left_gripper", "right_gripper")
_AGIBOT = Layout.of("observation.states.{}.position", "actions.{}.position", ("joint", "effector"))
_R1_LITE = Layout.of(
    "observation.state.{}", "action.{}", ("left_arm", "right_arm", "left_gripper", "right_gripper")
)
_TWO_ARMS_OF_6 = ((True,) * 6 + (False,)) * 2
_TWO_ARMS_OF_7 = (True,) * 14 + (False,) * 2
_ONE_ARM_OF_7 = (True,) * 7 + (False,)

ROBOTS = {
    **dict.fromkeys(
        ["piper", "arx_lift2", "arx lift-2", "arx ac one", "agilex split aloha", "split_aloha"],
        Robot(_ARM_BY_ARM, _TWO_ARMS_OF_6),
    ),
    **dict.fromkeys(["genie1", "genie-1"], Robot(_GRIPPERS_LAST, _TWO_ARMS_OF_7)),
    **dict.fromkeys(["franka", "frankarobotiq"], Robot(_ONE_ARM, _ONE_ARM_OF_7)),
    "a2d": Robot(_AGIBOT, _TWO_ARMS_OF_7),
    "aloha": Robot(_JOINED, _TWO_ARMS_OF_6),
    "panda": Robot(_JOINED, (True,) * 7),
    "r1lite": Robot(_R1_LITE),
}
"""The known robots, by their type in lower case."""

UNAMBIGUOUS_LAYOUTS = (_JOINED, _AGIBOT, _ONE_ARM, _R1_LITE)
"""The layouts that their features' names identify. The other two differ only in their order."""
FEATURES = {name for robot in ROBOTS.values() for names in robot.layout for name in names}


def find_robot(name: str) -> Robot:
    """Return the robot type of this name, or training's default for an unknown one."""
    return ROBOTS.get(name.lower(), Robot(_JOINED))
