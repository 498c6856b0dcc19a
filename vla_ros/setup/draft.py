"""Draft a robot's parameters from a checkpoint, its topics, a URDF and the training data set."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vla_ros.checks import column_names
from vla_ros.checks.agreement import are_targets
from vla_ros.checks.training import Training
from vla_ros.core.errors import listing
from vla_ros.core.policy_info import (
    OTHER_SERVER_FAMILY,
    PolicyInfo,
    accepts_state_width,
    describe_state_width,
    short_camera_name,
)
from vla_ros.core.user_files import installed_file
from vla_ros.robot import columns
from vla_ros.robot.camera_names import find_key, in_order, is_depth, match_cameras, shared_words
from vla_ros.robot.robot import Robot
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.building import build_settings
from vla_ros.settings.robot import ObservedRobotSettings
from vla_ros.setup import guess_joints
from vla_ros.setup.calibration import CalibratedJoint
from vla_ros.setup.draft_file import Entry
from vla_ros.setup.guess_outputs import Controller, output_entry
from vla_ros.setup.guess_units import JointRanges, unit_entries
from vla_ros.setup.sections import has_outputs
from vla_ros.setup.survey import Survey, colour_topics

# In Hz. Joints that come faster have their driver's rate, and not the data's.
_USUAL_RATES = (5.0, 10.0, 15.0, 20.0, 25.0, 30.0, 50.0, 60.0)
_COLUMNS = installed_file("docs/columns.md")


class Draft:
    """Works out the entries of a parameter file. The user's `given` values take precedence."""

    def __init__(
        self,
        info: PolicyInfo,
        training: Training,
        survey: Survey,
        given: Mapping[str, Any],
        urdf: Mapping[str, UrdfJoint],
        calibration: Mapping[str, CalibratedJoint],
        controllers: Sequence[Controller],
    ) -> None:
        self._info, self._training = info, training
        self._survey, self._urdf, self._controllers = survey, urdf, controllers
        self._given = given
        self._robot = Robot.from_settings(build_settings(ObservedRobotSettings, given))
        self._measured = guess_joints.measured_joints(survey)
        self._twins = guess_joints.twin_arms(survey)
        self._renamed = {
            prefix + joint: {"topic": topic, "ros_name": joint}
            for prefix, topic in self._twins.items()
            for joint in survey.topics[topic].joints
        }
        """The entries under `joint` that tell the joints of twin arms apart."""
        self._ranges = self._joint_ranges(calibration)
        self._camera_topics: list[str] = []
        self._joint_topics: list[str] = []

    def entries(self) -> list[Entry]:
        sensors = [*self._cameras(), *self._environment_state(), *self._joints()]
        drafted = [
            Entry("autostart", True, "Configures and activates the node; it never enables motion."),
            *self._task_topic(),
            self._control_rate(),
            *sensors,
            *self._timing(),
        ]
        if self._info.family == OTHER_SERVER_FAMILY and not self._info.robot_units:
            page = installed_file("docs/serving.md")
            note = f"true, once this file's units are the server's. See {page}."
            drafted.append(Entry("remote_robot_units", None, note, guessed=True))
        if not has_outputs(self._given):
            drafted.append(self._output({each.name: each.value for each in drafted}))
        given = [Entry(name, value) for name, value in self._given.items() if value != ()]
        kept = (self._unstated(entry) for entry in drafted if entry.name not in self._given)
        return given + [entry for entry in kept if entry.value != {}]

    def _joint_ranges(self, calibration: Mapping[str, CalibratedJoint]) -> JointRanges:
        topics, urdf = self._survey.topics, dict(self._urdf)
        seen = {name: topics[topic].joints[name] for name, topic in self._measured.items()}
        for name, keys in self._renamed.items():
            seen.setdefault(name, topics[keys["topic"]].joints[keys["ros_name"]])
            if keys["ros_name"] in urdf:
                urdf.setdefault(name, urdf[keys["ros_name"]])
        return JointRanges(urdf, seen, calibration)

    def _output(self, drafted: Mapping[str, Any]) -> Entry:
        robot, actions = self._robot, {}
        names = robot.action_names or drafted.get("action_names")
        for name in names or robot.state_names or drafted.get("joints") or ():
            own = (drafted.get("joint") or {}).get(name, {})
            given = robot.entry(name)
            actions[name] = (
                given.topic or own.get("topic", ""),
                own.get("ros_name", given.ros_name or name),
            )
        grippers = list(robot.grippers or drafted.get("grippers") or ())
        return output_entry(self._controllers, actions, grippers, self._ranges)

    def _unstated(self, entry: Entry) -> Entry:
        if entry.name != "joint" or not entry.value:
            return entry
        stated = self._robot.joint_entries
        return entry._replace(value={n: keys for n, keys in entry.value.items() if n not in stated})

    def _task_topic(self) -> Iterator[Entry]:
        """A draft has no `task`, because the arm would start on it as soon as it is enabled."""
        if topics := [name for name, topic in self._survey.topics.items() if topic.has_text]:
            yield Entry("task_topic", topics[0], "A message on this topic sets the task.")

    def _control_rate(self) -> Entry:
        if self._training.rate:
            return Entry("control_rate", self._training.rate, "The data set's fps.")
        rates = [(t, self._survey.topics[t].rate) for t in self._joint_topics + self._camera_topics]
        note = "It must be the Hz of the training data, which a checkpoint does not record."
        for topic, rate in rates:
            for usual in _USUAL_RATES:
                if abs(rate / usual - 1) < 0.07:
                    return Entry("control_rate", usual, f"{topic} has {rate:.1f} Hz. {note}", True)
        return Entry("control_rate", None, note, guessed=True)

    def _environment_state(self) -> Iterator[Entry]:
        if width := self._info.environment_width:
            note = (
                f"The Float64MultiArray topic with observation.environment_state's {width} values."
            )
            yield Entry("environment_state_topic", None, note, guessed=True)

    def _cameras(self) -> Iterator[Entry]:
        if not self._info.cameras:
            return
        short = [short_camera_name(key) for key in self._info.cameras]
        names = short if len(set(short)) == len(short) else list(self._info.cameras)
        if trained := self._training.cameras:
            names = [n for n, key in zip(names, self._info.cameras, strict=True) if key in trained]
        names = list(self._robot.camera_names) if "cameras" in self._given else names
        stated = {
            name: each.topic for name, each in self._robot.camera_entries.items() if each.topic
        }
        topics = [topic for topic in colour_topics(self._survey) if topic not in stated.values()]
        every = [find_key(key, names) or key for key in self._info.cameras]
        skip = [name for name in every if name in stated or name not in names]
        matched = match_cameras(every, topics, shared_words, in_order, skip=skip)
        self._camera_topics = list(matched.values())
        if not matched and not stated:
            note = f"No colour image arrived. Give a topic for some of: {listing(names)}."
            yield Entry("camera", None, note, guessed=True)
            return
        unused = [name for name in names if name not in matched | stated]
        note = f"No topic is left for {listing(unused)}." if unused else ""
        if any(map(is_depth, unused)):
            note += " A depth slot needs a topic that draws depth as the recorder did."
        yield Entry("cameras", [name for name in names if name not in unused], note, bool(unused))
        if matched:
            seen = listing(f"{topic} ({self._survey.topics[topic].frame})" for topic in topics)
            note = (
                f"Paired by name, then by order. Each must be the view of training. Seen: {seen}."
            )
            yield Entry("camera", {name: {"topic": t} for name, t in matched.items()}, note, True)

    def _joints(self) -> Iterator[Entry]:
        info, joints = self._info, list(self._robot.state_names)
        if info.action_space:
            note = "The frame that the end-effector deltas are in, usually the arm's base."
            yield Entry("action_frame", None, note, guessed=True)
        else:
            yield self._action_space()
        if not info.state_width:
            yield Entry("units", "radians", "The training data's unit of rotation.", guessed=True)
            return
        if not joints:
            yield (entry := self._state())
            joints = entry.value or []
        parts = {name: columns.Source.named(name).part for name in joints}
        parts |= {name: name for name in joints if name in self._measured}
        measured = [part for part in parts.values() if part in self._measured]
        others = [part for part in parts.values() if part not in measured]
        renamed = {part: self._renamed[part] for part in others if part in self._renamed}
        shared = list(dict.fromkeys(self._measured[part] for part in measured))
        self._joint_topics = list(dict.fromkeys([*shared, *(k["topic"] for k in renamed.values())]))
        if shared:
            yield self._state_topics(shared, measured)
        if columns.BASE in others:
            yield from self._odometry_topic()
        positions = [name for name in joints if columns.Source.named(name).quantity == "position"]
        grippers = list(self._robot.grippers) or self._grippers(joints, positions)
        if grippers:
            yield Entry("grippers", grippers, "By their names, or because they are absolute.", True)
        if info.robot_units and info.action_width != info.state_width:
            yield self._action_names(positions)
        yield from self._conversions(joints, grippers, renamed)

    def _odometry_topic(self) -> Iterator[Entry]:
        if not (topics := self._survey.odometry_topics):
            yield Entry("odometry_topic", None, "The base's Odometry topic.", guessed=True)
        elif topics != ["/odom"]:
            note = f"The base's measured velocity. Seen: {listing(topics)}."
            yield Entry("odometry_topic", min(topics, key=len), note, guessed=len(topics) > 1)

    def _action_space(self) -> Entry:
        info, action = self._info, self._training.action
        if any(info.delta_mask):
            note = "The checkpoint adds the state to its actions."
            return Entry("action_space", "joint_position", note)
        meanings = column_names.meanings(self._training.action_names, list(self._measured))
        if meanings.count(column_names.VELOCITY) > len(meanings) / 2:
            return Entry("action_space", "joint_velocity", "By the names in training.", True)
        if {column_names.CARTESIAN, column_names.DELTA} & {*meanings}:
            doubt = f"Training called the actions {listing(self._training.action_names)}."
        elif self._actions_are_no_targets():
            doubt = "In training, the actions did not follow the state."
        elif info.family == OTHER_SERVER_FAMILY and not (action and self._training.state):
            doubt = "The server does not say. openpi's DROID policies give velocities."
        else:
            note = "Or joint_velocity, or end_effector_delta."
            return Entry("action_space", "joint_position", note, guessed=True)
        note = f"joint_position, joint_velocity or end_effector_delta. {doubt} See {_COLUMNS}."
        return Entry("action_space", None, note, guessed=True)

    def _actions_are_no_targets(self) -> bool:
        """Whether actions as wide as the state are clearly no targets for it."""
        state, action = self._training.state, self._training.action
        if not state or not action or len(state.mean) != len(action.mean):
            return False
        arm = slice(-1)  # the last column is usually a gripper's, which may have a unit of its own
        known = (state.mean, state.deviation, action.mean, action.deviation)
        return len(state.mean) > 1 and not are_targets(*(x[arm] for x in known))

    def _state_topics(self, chosen: list[str], joints: list[str]) -> Entry:
        others = [
            name
            for name, topic in self._survey.topics.items()
            if name not in chosen and not topic.joints.keys().isdisjoint(joints)
        ]
        note = (
            f"{listing(others)} has these joints too. Use the arm's measured state, and not a "
            "leader's or a command."
        )
        return Entry("joint_topics", chosen, note if others else "", guessed=bool(others))

    def _action_names(self, positions: list[str]) -> Entry:
        width = self._info.action_width
        if names := guess_joints.match_names(self._training.action_names, positions):
            return Entry("action_names", names, "In the order of training.")
        if len(positions) == width:
            return Entry("action_names", positions, "The state's positions, in its order.", True)
        note = (
            f"The actions have {width} columns, unlike the state. Name them. A mobile base's are "
            "base.vx and base.wz."
        )
        return Entry("action_names", None, note, guessed=True)

    def _conversions(
        self, joints: list[str], grippers: list[str], renamed: dict[str, dict[str, str]]
    ) -> Iterator[Entry]:
        """Yield `units`, and one `joint` entry with both the scales and the twin arms' sources."""
        scales = Entry("joint", None)
        for entry in unit_entries(joints, grippers, self._training, self._ranges):
            if entry.name == "joint" and renamed:
                scales = entry
            else:
                yield entry
        if renamed:
            note = f"The arms' joints have the same names, so each gets its topic. {scales.note}"
            scaled = scales.value or {}
            value = {
                name: renamed.get(name, {}) | scaled.get(name, {}) for name in renamed | scaled
            }
            yield Entry("joint", value, note.strip(), guessed=True)

    def _state(self) -> Entry:
        info, measured = self._info, list(self._measured)
        candidates = {
            "the data set": self._training.state_names,
            "the checkpoint": info.action_names,
        }
        hint = ""
        for origin, trained in candidates.items():
            if trained and accepts_state_width(info, len(trained)):
                # Twin arms' own names come first, since `right_elbow` also ends in `elbow`.
                names = guess_joints.match_names(trained, [*measured, *self._renamed], self._urdf)
                if names := names or guess_joints.match_names(trained, measured, self._urdf):
                    return Entry("joints", names, f"In the order of {origin}.")
                hint = hint or f" In {origin} they are: {listing(trained, 100)}."
        names = guess_joints.order_joints(measured, self._urdf, info.state_width)
        if self._twins and not accepts_state_width(info, len(names)):
            names = [
                prefix + joint
                for prefix, topic in self._twins.items()
                for joint in guess_joints.order_joints(
                    list(self._survey.topics[topic].joints),
                    self._urdf,
                    info.state_width // len(self._twins),
                )
            ]
        if accepts_state_width(info, len(names)):
            return Entry("joints", names, f"It must be the order of training.{hint}", guessed=True)
        note = (
            f"List the {describe_state_width(info)} joints of the state, in the order of training."
            f"{hint} The robot has: {listing(measured, 100)}. For velocities, a tool's pose or a "
            f"base, see {_COLUMNS}."
        )
        return Entry("joints", None, note, guessed=True)

    def _grippers(self, joints: list[str], positions: list[str]) -> list[str]:
        of_grippers = guess_joints.gripper_joints([*self._measured, *self._renamed, *positions])
        if named := [name for name in positions if name in of_grippers]:
            return named
        mask = self._info.delta_mask if any(self._info.delta_mask) else ()
        return [name for name, delta in zip(joints, mask, strict=False) if not delta]

    def _timing(self) -> Iterator[Entry]:
        topics = {t: self._survey.topics[t] for t in self._camera_topics + self._joint_topics}
        limit = ObservedRobotSettings.max_age
        if off := [t for t, s in topics.items() if not s.skew.count or abs(s.skew.mean) > limit]:
            note = (
                f"The stamps on {listing(off)} are 0 or on another clock. With a simulator, set "
                "`use_sim_time` instead."
            )
            yield Entry("stamp_source", "receive", note, guessed=True)
        slowest = max((topics[name].gaps.mean for name in self._camera_topics), default=0.0)
        if len(self._camera_topics) > 1 and slowest / 2 > ObservedRobotSettings.camera_tolerance:
            note = "Over half the slowest camera's period, in case the cameras run freely."
            yield Entry("camera_tolerance", min(10.0, round(0.55 * slowest, 3)), note)
        if 1.5 * slowest > limit:
            note = "Twice the slowest camera's period."
            yield Entry("max_age", min(600.0, math.ceil(20 * slowest) / 10), note)
