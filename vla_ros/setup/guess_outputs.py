"""Draft the executor's outputs from the controllers in the live graph."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vla_ros.core.errors import listing
from vla_ros.core.user_files import installed_file
from vla_ros.executor.feedback import ControllerStatus
from vla_ros.recordings.stream import MessageStream, topics_of
from vla_ros.robot.codecs.trajectory import JOINT_TRAJECTORY
from vla_ros.robot.columns import JOINT, Source, is_gripper_name
from vla_ros.robot.recorded_names import RecordedName
from vla_ros.setup.draft_file import Entry
from vla_ros.setup.executor_check import LiveStream
from vla_ros.setup.guess_units import JointRanges

_GRIP_FORCE, _GRIP_TORQUE = 20.0, 1.0  # N and N m; a gentle grip, for the user to confirm


@dataclass(frozen=True)
class Controller:
    """A receiver of commands, with the ROS type that it takes."""

    interface: str
    status: ControllerStatus


def find_controllers(stream: MessageStream) -> list[Controller]:
    """List the active ones first, and among those the trajectory controllers."""
    if not isinstance(stream, LiveStream):
        return list(_commanded_in(stream))
    topics = stream.command_topics()
    statuses = stream.probe({topic: (topic, kind, "") for topic, kind in topics.items()})
    found = [Controller(topics[topic], status) for topic, status in sorted(statuses.items())]
    return sorted(found, key=lambda c: (c.status.inactive, "JointTrajectory" not in c.interface))


def _commanded_in(recording: MessageStream) -> Iterator[Controller]:
    """A recording shows the trajectory controllers that were sent something, with their joints."""
    for topic in topics_of(recording, [JOINT_TRAJECTORY]):
        if topic.endswith("/joint_trajectory"):
            named = (each.message.joint_names for each in recording.messages([topic]))
            if joints := next(filter(None, named), None):
                yield Controller(JOINT_TRAJECTORY, ControllerStatus(topic, joints=tuple(joints)))


def output_entry(
    controllers: Sequence[Controller],
    actions: Mapping[str, tuple[str, str]],
    grippers: list[str],
    robot: JointRanges,
) -> Entry:
    """`actions` has each column's own JointState topic, if any, and its joint's ROS name."""
    left, outputs = dict(actions), {}
    # A receiver that does not name its joints gets what the others leave.
    ordered = sorted(controllers, key=lambda each: (each.status.inactive, _is_unnamed(each)))
    unnamed = [each.status.topic for each in ordered if _is_unnamed(each)]
    for controller in ordered:
        topic = controller.status.topic
        namespace = topic.rsplit("/", 2)[0]
        # Twin arms share their joints' names, and each has its controllers beside its states.
        nearby = {
            ros_name: column
            for column, (states, ros_name) in left.items()
            if not states or states.startswith(f"{namespace}/")
        }
        if "/action/" in controller.interface:
            keys = _gripper_action([c for c in nearby.values() if c in grippers], robot)
        elif topic in unnamed:
            keys = _unnamed_output(topic, unnamed, nearby)
        else:
            keys = _joint_output(controller, nearby)
        if keys:
            name = re.sub(r"\W+", "_", topic.rpartition("/")[0]).strip("_") or "arm"
            outputs[name] = {"type": keys.pop("type"), "topic": topic, **keys}
            left = {column: each for column, each in left.items() if column not in keys["joints"]}
    if not outputs:
        found = listing(each.status.topic for each in controllers)
        example = installed_file("config/controllers.yaml")
        note = (
            f"The controllers that play the actions; see {example}. Without it, this "
            f"file is for evaluation only. Command topics found: {found}."
        )
        return Entry("output", None, note, guessed=True)
    note = "From the controllers and their joints."
    if guessed := [keys["topic"] for keys in outputs.values() if keys["topic"] in unnamed]:
        note += f" The receiver of {listing(guessed)} does not say which joints it takes."
    if any("max_effort" in keys for keys in outputs.values()):
        note += " Set `max_effort` (N or N m) to what your objects can bear."
    if left:
        note += f" None was found for {listing(left)}: add an output for them."
    return Entry("output", outputs, note, guessed=True)


def _is_unnamed(controller: Controller) -> bool:
    """Only a trajectory's receiver can do without, since its messages carry the names."""
    return controller.interface == JOINT_TRAJECTORY and not controller.status.joints


def _unnamed_output(topic: str, rivals: list[str], columns: Mapping[str, str]) -> dict[str, Any]:
    """Give a receiver each column whose name has more words in common with it than with another."""

    def likeness(column: str, rival: str) -> tuple[int, bool]:
        shared = {*RecordedName.parse(column).words} & {*RecordedName.parse(rival).words}
        return len(shared), is_gripper_name(column) == is_gripper_name(rival)

    joints = [
        column
        for column in columns.values()
        if Source.named(column).kind == JOINT
        and max(rivals[rivals.index(topic) :], key=lambda rival: likeness(column, rival)) == topic
    ]
    return {"type": "trajectory", "joints": joints} if joints else {}


def _joint_output(controller: Controller, columns: Mapping[str, str]) -> dict[str, Any]:
    joints, topic = controller.status.joints or (), controller.status.topic
    if not joints or not {*joints} <= columns.keys() or "effort" in topic:
        return {}
    kind = "velocity" if "velocity" in topic else "position"
    kind = "trajectory" if "JointTrajectory" in controller.interface else kind
    return {"type": kind, "joints": [columns[joint] for joint in joints]}


def _gripper_action(grippers: list[str], robot: JointRanges) -> dict[str, Any]:
    """Its controller does not list its joint, so this takes the only gripper that is left."""
    if len(grippers) != 1 or not (limits := robot.limits(grippers[0])):
        return {}
    low, high = limits
    band = {"threshold": round((low + high) / 2, 4), "hysteresis": round((high - low) / 10, 4)}
    keys = {"type": "gripper_action", "joints": grippers, **band, "low": low, "high": high}
    if robot.urdf[grippers[0]].kind != "prismatic":
        return {**keys, "max_effort": _GRIP_TORQUE}
    # A Franka Hand refuses a width beyond the one it found in homing, which may be under its limit.
    return {**keys, "high": round(high - (high - low) / 40, 4), "max_effort": _GRIP_FORCE}
