"""Where each column is measured, and the conversion between those messages and the columns."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vla_ros.core.errors import SettingsError, listing
from vla_ros.robot.codecs import SENSORS
from vla_ros.robot.codecs.array import FLOAT_ARRAY, ArrayCommand
from vla_ros.robot.codecs.codec import MessageError, set_header
from vla_ros.robot.codecs.joint_state import JOINT_STATE, JointValues
from vla_ros.robot.codecs.pose import pose_quantities
from vla_ros.robot.columns import JOINT, TOOL, Column, Source
from vla_ros.robot.parts import topic_parameter
from vla_ros.robot.robot import Robot

Resolve = Callable[[str], str]


class Sensor:
    """Measures some signals with one type of message, and gives columns from them.

    The signals are the columns themselves, except where forward kinematics needs other joints.
    """

    message_type: str
    has_header = True

    def __init__(self, robot: Robot, signals: Mapping[str, Source], resolve: Resolve) -> None:
        self.signals = signals
        self.ros_names = {name: robot.ros_names(name) for name in signals}
        self.grippers = [name for name in signals if robot.is_gripper(name)]
        self.topic_parameter = topic_parameter(next(iter(signals.values())))
        self.topics: dict[str, list[str]] = {}
        """The signals that each topic may carry."""
        for name, source in signals.items():
            if not (topics := robot.topics_of(name, source)):
                raise SettingsError(
                    f"Nothing gives {listing(signals)}: `{self.topic_parameter}` is empty. Set it "
                    f"to the robot's {self.message_type} topic."
                )
            for topic in dict.fromkeys(map(resolve, topics)):
                self.topics.setdefault(topic, []).append(name)

    def read(self, topic: str, message: Any) -> dict[str, float]:
        """Return the signals in a message, which may be none. Raise MessageError."""
        raise NotImplementedError

    def fill(self, message: Any, stamp: int, values: Mapping[str, float]) -> None:
        """Write some of the signals into an empty message. Raise MessageError."""
        raise NotImplementedError

    def columns(self, signals: Mapping[str, float]) -> dict[str, float]:
        """Return the columns that follow from all the signals. NaN is an unknown value."""
        return dict(signals)


class PartSensor(Sensor):
    """Measures one part, such as a tool, with the codec of its kind."""

    def __init__(self, robot: Robot, signals: Mapping[str, Source], resolve: Resolve) -> None:
        source = next(iter(signals.values()))
        self._codec = codec = SENSORS[source.kind]
        self.message_type = codec.message_type
        super().__init__(robot, signals, resolve)
        self._quantities = {name: each.quantity for name, each in signals.items()}
        self._base_link = robot.base_link if codec.is_in_base_link else ""
        self._frame = (robot.base_link or robot.action_frame) if codec.is_in_base_link else ""

    def read(self, topic: str, message: Any) -> dict[str, float]:
        frame, wanted = message.header.frame_id, self._base_link
        if wanted and frame and frame.lstrip("/") != wanted.lstrip("/"):
            raise MessageError(
                f"its poses are in the frame '{frame}', but `base_link` is '{wanted}'. Publish "
                "them in the frame of the training data.",
                "wrong_frame",
            )
        values = self._codec.read(message, self._quantities.values())
        return {name: values[quantity] for name, quantity in self._quantities.items()}

    def fill(self, message: Any, stamp: int, values: Mapping[str, float]) -> None:
        set_header(message, stamp, self._frame)
        self._codec.fill(message, {self._quantities[name]: x for name, x in values.items()})


class JointSensor(Sensor):
    """Measures joints' positions, velocities and efforts, which may be spread over topics."""

    message_type = JOINT_STATE

    def read(self, topic: str, message: Any) -> dict[str, float]:
        given, values = JointValues.read(message), {}
        indices = {name: index for index, name in enumerate(given.names)}
        for name in self.topics[topic]:
            literal, joint = self.ros_names[name][0], self.ros_names[name][-1]
            field = self.signals[name].quantity
            if literal != joint and literal in indices:
                joint, field = literal, "position"
            if joint in indices and field in given.fields:
                if (count := len(given.fields[field])) != len(given.names):
                    plural = "velocities" if field == "velocity" else f"{field}s"
                    raise MessageError(
                        f"{len(given.names)} names for {count} {plural}. Fix its driver."
                    )
                values[name] = given.fields[field][indices[joint]]
        return values

    def fill(self, message: Any, stamp: int, values: Mapping[str, float]) -> None:
        by_field: dict[str, dict[str, float]] = {}
        for name, value in values.items():
            by_field.setdefault(self.signals[name].quantity, {})[self.ros_names[name][-1]] = value
        joints = list(dict.fromkeys(self.ros_names[name][-1] for name in values))
        fields = {
            field: [known.get(joint, math.nan) for joint in joints]
            for field, known in by_field.items()
        }
        JointValues(stamp, joints, fields).fill(message)


class KinematicsSensor(JointSensor):
    """Gives one tool's columns from its joints' positions and the URDF."""

    def __init__(self, robot: Robot, columns: Mapping[str, Source], resolve: Resolve) -> None:
        tool = next(iter(columns.values())).part
        self._chain = chain = robot.chain(tool)
        if not chain.joints:
            raise SettingsError(
                f"No joint of {robot.urdf_origin} moves {robot.link_of(tool)} against "
                f"{chain.base_link}. Correct `tool_link` or `base_link`."
            )
        self._quantities = {name: source.quantity for name, source in columns.items()}
        self._names = {joint: robot.joint_named(joint, tool) for joint in chain.joints}
        joints = {name: Source.named(name) for name in self._names.values()}
        super().__init__(robot, joints, resolve)

    def columns(self, signals: Mapping[str, float]) -> dict[str, float]:
        if not all(map(math.isfinite, signals.values())):
            return dict.fromkeys(self._quantities, math.nan)
        pose = self._chain.pose({joint: signals[name] for joint, name in self._names.items()})
        values = pose_quantities(pose[:3, 3], pose[:3, :3], self._quantities.values())
        return {name: values[quantity] for name, quantity in self._quantities.items()}


class EnvironmentSensor(Sensor):
    """Gives the `width` values of `observation.environment_state`, as they are published."""

    message_type, has_header = FLOAT_ARRAY, False

    def __init__(self, robot: Robot, width: int, resolve: Resolve = str) -> None:
        kind = "environment_state"
        self.signals = {f"{kind}[{index}]": Source(kind, kind, "value") for index in range(width)}
        self.ros_names, self.grippers, self.topic_parameter = {}, [], f"{kind}_topic"
        self.topics = {resolve(robot.environment_state_topic): list(self.signals)}

    def read(self, topic: str, message: Any) -> dict[str, float]:
        if len(values := ArrayCommand.read(message).values) != len(self.signals):
            raise MessageError(
                f"it has {len(values)} values, but the checkpoint takes {len(self.signals)}. "
                "Publish those of its data set's observation.environment_state."
            )
        return dict(zip(self.signals, values.tolist(), strict=True))

    def fill(self, message: Any, stamp: int, values: Mapping[str, float]) -> None:
        ArrayCommand(np.array([values[name] for name in self.signals])).fill(message)


class Sensors:
    """The sensors of those columns that have a source. Values are by column, in ROS units.

    `resolve` gives the name under which a topic's messages will be passed in.
    """

    def __init__(
        self,
        robot: Robot,
        columns: Iterable[Column],
        resolve: Resolve = str,
        environment_width: int = 0,
    ) -> None:
        groups: dict[tuple[type[Sensor], str], dict[str, Source]] = {}
        for column in columns:
            if not (source := column.source):
                continue
            group: tuple[type[Sensor], str] = (PartSensor, source.part)
            if source.kind == JOINT:
                group = (JointSensor, "")
            elif source.kind == TOOL and not robot.topics_of(column.name, source):
                group = (KinematicsSensor, source.part)
            groups.setdefault(group, {})[column.name] = source
        self.all = [build(robot, sources, resolve) for (build, _), sources in groups.items()]
        self.environment: list[str] = []
        """The name under which each value of the environment's state goes."""
        if environment_width:
            self.all.append(EnvironmentSensor(robot, environment_width, resolve))
            self.environment = list(self.all[-1].signals)
        self.topics: dict[str, str] = {}
        """The message type of each topic that the columns come from."""
        for sensor in self.all:
            for topic in sensor.topics:
                if self.topics.setdefault(topic, sensor.message_type) != sensor.message_type:
                    raise topic_named_twice(topic)
        self._last = {sensor: dict.fromkeys(sensor.signals, math.nan) for sensor in self.all}

    @property
    def published(self) -> dict[str, str]:
        """The message type of each topic on which `messages` publishes a column."""
        firsts = (
            next(topic for topic, names in sensor.topics.items() if name in names)
            for sensor in self.all
            for name in sensor.signals
        )
        return {topic: self.topics[topic] for topic in firsts}

    def messages(
        self, stamp: int, values: Mapping[str, float], empty: Callable[[str], Any]
    ) -> Iterator[tuple[str, Any]]:
        """Return each topic with the message that gives these values. `empty` makes one by type.

        A column is published on the first of its topics. Raise MessageError.
        """
        for sensor in self.all:
            left = {name: values[name] for name in sensor.signals if name in values}
            for topic, names in sensor.topics.items():
                if here := {name: left.pop(name) for name in names if name in left}:
                    sensor.fill(message := empty(sensor.message_type), stamp, here)
                    yield topic, message

    def values_in(self, topic: str, message: Any) -> dict[str, float]:
        """Return the columns that a message updates, whatever its stamp. Some may be NaN."""
        values: dict[str, float] = {}
        for sensor, signals in self._last.items():
            try:
                read = sensor.read(topic, message) if topic in sensor.topics else {}
            except MessageError:
                continue
            if read:
                signals.update(read)
                columns = sensor.columns(signals).items()
                values |= {name: x for name, x in columns if name in read or name not in signals}
        return values


def topic_named_twice(topic: str) -> SettingsError:
    return SettingsError(f"The topic {topic} is named twice. Give each sensor its own.")
