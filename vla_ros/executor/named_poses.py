"""The poses of `pose.NAME.position`, as chunks of one row."""

from collections.abc import Mapping, Sequence

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.units import to_ns
from vla_ros.executor.clock import Tick
from vla_ros.executor.outputs.output import Output
from vla_ros.robot.columns import Source
from vla_ros.robot.joints import Joint
from vla_ros.robot.robot import Robot


class NamedPose:
    """Raises SettingsError unless the outputs can go there, within the joints' limits."""

    def __init__(
        self, name: str, values: Sequence[float], robot: Robot, outputs: list[Output]
    ) -> None:
        parameter = f"`pose.{name}.position`"
        sources = [Source.named(column) for column in robot.state_names]
        joints = [source.part for source in sources if source.space == Space.JOINT_POSITION]
        if len(values) != len(joints):
            raise SettingsError(
                f"{parameter} has {len(values)} values. Give one for each joint of `joints`, in "
                f"ROS units: {listing(joints)}."
            )
        given = dict(zip(joints, values, strict=True))
        self.targets: dict[Joint, float] = {
            joint: given[part]
            for output in outputs
            for joint in output.positioned_joints
            if (part := Source.named(joint.name).part) in given
        }
        self._outputs = [
            o for o in outputs if not self.targets.keys().isdisjoint(o.positioned_joints)
        ]
        if all(joint.is_gripper for joint in self.targets):
            raise SettingsError(
                f"{parameter} needs an output that commands the positions of {listing(joints)}, "
                "such as `trajectory`."
            )
        for joint, value in self.targets.items():
            if not joint.lower <= value <= joint.upper:
                raise SettingsError(
                    f"{parameter} has {value:g} for {joint.name}, whose limits are {joint.lower:g} "
                    f"to {joint.upper:g}. Give it in radians or metres, whatever `units` is."
                )

    def chunk(self, tick: Tick) -> Chunk:
        """Make a chunk for the outputs that have a joint of the pose. Their other joints stay."""
        targets = {joint.name: value for joint, value in self.targets.items()}
        return pose_chunk(self._outputs, targets, tick)


def pose_chunk(outputs: Sequence[Output], targets: Mapping[str, float], tick: Tick) -> Chunk:
    """Make a chunk of one row, in which the joints without a target stay where they are."""
    row = {name: value for output in outputs for name, value in output.command(tick).items()}
    row.update(targets)
    return Chunk(
        stamp=0,
        start=0,
        valid_until=tick.ros,
        step=to_ns(0.1),
        names=tuple(row),
        spaces=(Space.JOINT_POSITION,) * len(row),
        actions=np.array([list(row.values())]),
        control_ready=True,
        task="",
        policy="",
        placement="",
    )
