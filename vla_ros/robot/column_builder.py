"""The columns of the state and of the actions, from the parameters and the checkpoint."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.robot.columns import JOINT, TOOL, Column, Source
from vla_ros.robot.urdf import UrdfJoint, read_urdf_file
from vla_ros.settings.node import ActionSettings, PolicyNodeSettings
from vla_ros.settings.robot import JointSettings

END_EFFECTOR_DELTA = "end_effector_delta"

_DELTAS = (Space.TRANSLATION_DELTA,) * 3 + (Space.ROTATION_DELTA,) * 3
_JOINT_SPACES = {"joint_position": Space.JOINT_POSITION, "joint_velocity": Space.JOINT_VELOCITY}
_UNITS = {
    Space.TRANSLATION_DELTA: "m",
    Space.ROTATION_DELTA: "rad",
    Space.BASE_LINEAR_VELOCITY: "m/s",
    Space.BASE_ANGULAR_VELOCITY: "rad/s",
    Space.TOOL_POSITION: "m",
    Space.TOOL_AXIS_ANGLE: "rad",
    Space.TOOL_ROLL_PITCH_YAW: "rad",
}
# Of a joint that turns, and of one that slides.
_JOINT_UNITS = {"position": ("rad", "m"), "velocity": ("rad/s", "m/s"), "effort": ("N m", "N")}
# A velocity or a delta has no origin for a position's offset to shift.
_WITHOUT_ORIGIN = (Space.JOINT_VELOCITY, *_DELTAS)


class RobotColumns:
    """Builds columns. Joint types come from `joint.NAME.type`, or else from the `urdf` file."""

    def __init__(self, settings: PolicyNodeSettings, info: PolicyInfo) -> None:
        self._settings, self._info = settings, info
        self.urdf: Mapping[str, UrdfJoint] = {}
        self.warnings: list[str] = []
        try:
            self.urdf = read_urdf_file(settings.urdf) if settings.urdf else {}
        except SettingsError as error:  # the file may be on the executor's machine only
            self.warnings.append(f"{error} Joints count as revolute, unless their `type` is set.")

    def state(self) -> tuple[Column, ...]:
        """Empty for a policy that takes no state."""
        names = self._settings.joints if self._info.state_width else ()
        return tuple(self._state_column(index, name) for index, name in enumerate(names))

    def actions(self, names: Sequence[str]) -> tuple[Column, ...]:
        """An action that the state measures too gets that column's `center` and `deviation`."""
        spaces, state = self._action_spaces(names), {each.source: each for each in self.state()}
        columns = [self._action_column(name, spaces[name]) for name in names]
        return tuple(
            replace(column, center=alike.center, deviation=alike.deviation)
            if (alike := state.get(column.source))
            else column
            for column in columns
        )

    def _state_column(self, index: int, name: str) -> Column:
        source, info = Source.named(name), self._info
        grips = source.quantity == "position" and self._settings.is_gripper(name)
        column = self._column(name, Space.GRIPPER if grips else source.space, source)
        center, deviation = self._conversion(name, source).center, 0.0
        if center is None and index < len(info.state_centre):
            center, deviation = info.state_centre[index], info.state_deviation[index]
        if center is None:
            return column
        deviation /= abs(column.scale)
        return replace(column, center=float(column.to_ros(center)), deviation=deviation)

    def _action_column(self, name: str, space: Space) -> Column:
        named = Source.named(name)
        source: Source | None = named if named.space == space else None
        if space == Space.JOINT_VELOCITY:
            source = Source(JOINT, named.part, "velocity")
        elif space in (Space.JOINT_POSITION, Space.GRIPPER, Space.UNKNOWN):
            source = Source(JOINT, named.part, "position")
        column = self._column(name, space, source)
        if space in _WITHOUT_ORIGIN:
            column = replace(column, offset=0.0)
        given = self._settings.action.get(name, ActionSettings())
        if given.scale:
            column = replace(column, scale=given.scale, offset=0.0, follows_units=False)
        return column if given.offset is None else replace(column, offset=given.offset)

    def _column(self, name: str, space: Space, source: Source | None) -> Column:
        settings, unit, kind = self._settings, _UNITS.get(space, ""), ""
        is_gripper = space == Space.GRIPPER or settings.is_gripper(name)
        if source and source.kind == JOINT:
            kind = self._joint_type(name, source)
            unit = _JOINT_UNITS[source.quantity][kind == "prismatic"] * bool(kind or not is_gripper)
        given = self._conversion(name, source)
        follows_units = unit.startswith("rad") and not is_gripper and not given.scale
        scale = 180 / math.pi if follows_units and settings.units == "degrees" else 1.0
        periodic = space == Space.TOOL_ROLL_PITCH_YAW or (
            space == Space.JOINT_POSITION and kind == "continuous"
        )
        return Column(
            name, space, source, given.scale or scale, given.offset, unit, follows_units, periodic
        )

    def _conversion(self, name: str, source: Source | None) -> JointSettings:
        """A column's own entry under `joint`, or else what applies of its joint's."""
        entries = self._settings.joint
        if name in entries or not source or source.kind != JOINT or source.quantity == "effort":
            return entries.get(name, JointSettings())
        of_joint = self._settings.joint_settings(name)
        return of_joint if source.quantity == "position" else JointSettings(scale=of_joint.scale)

    def _joint_type(self, name: str, source: Source) -> str:
        ros_name = self._settings.joint_source(name)[1]
        described = self.urdf.get(ros_name) or self.urdf.get(source.part)
        return self._settings.joint_settings(name).type or (described.kind if described else "")

    def _action_spaces(self, names: Sequence[str]) -> dict[str, Space]:
        """By `action.NAME.space`, then `grippers`, then the name, and then `action_space`."""
        settings, info = self._settings, self._info
        default = settings.action_space or info.action_space
        spaces = {}
        for index, name in enumerate(names):
            source = Source.named(name)
            after_the_arm = info.action_space == END_EFFECTOR_DELTA and index >= len(_DELTAS)
            is_delta = default == END_EFFECTOR_DELTA and source.kind == TOOL
            if given := settings.action.get(name, ActionSettings()).space:
                spaces[name] = Space[given.upper()]
            elif settings.is_gripper(name) or after_the_arm:
                spaces[name] = Space.GRIPPER
            elif source.kind != JOINT and not is_delta:
                spaces[name] = source.space
        rest = [name for name in names if name not in spaces]
        if default == END_EFFECTOR_DELTA and not len(rest) % len(_DELTAS):
            return spaces | dict(zip(rest, itertools.cycle(_DELTAS)))
        return spaces | dict.fromkeys(rest, _JOINT_SPACES.get(default, Space.UNKNOWN))
