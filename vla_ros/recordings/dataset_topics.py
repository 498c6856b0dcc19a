"""A data set's episodes as the messages that the robot would have published."""

from collections.abc import Callable, Collection, Container, Generator, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from vla_ros.checks.dataset_fit import DatasetFit
from vla_ros.core.chunk import Space
from vla_ros.core.errors import BagError, listing
from vla_ros.core.observation import Array
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.recordings.dataset import Dataset, Episode
from vla_ros.recordings.dataset_meta import EPISODE_SPACING, DatasetMeta
from vla_ros.recordings.message_types import (
    IMAGES,
    JOINT_STATE,
    ODOMETRY,
    POSE,
    STRING,
    new_header,
    new_message,
    serialize,
)
from vla_ros.recordings.source import Arrival, resolve_topic
from vla_ros.recordings.storage.base import BagTopic, Record
from vla_ros.robot.column_builder import RobotColumns
from vla_ros.robot.columns import BASE, BASE_QUANTITIES, JOINT, TOOL_QUANTITIES, Column
from vla_ros.robot.rotations import from_matrix, to_matrix
from vla_ros.settings.node import CameraSettings, PolicyNodeSettings

ACTION_TOPIC = "/vla_dataset/action"

_Values = dict[Column, float]


class DatasetTopics:
    """Episodes end to end, with the interface of a `Bag`.

    Topics, names and units are those of `settings`, whose conversions are undone here. A node with
    the same settings therefore gives its policy the data set's own values.
    """

    def __init__(
        self, dataset: Dataset, settings: PolicyNodeSettings, episodes: Container[int] | None
    ) -> None:
        self._dataset, self.path = dataset, dataset.path
        info = _policy_like(dataset.meta, settings)
        self._fit = DatasetFit(dataset.meta, settings, info)
        self._settings = settings = self._fit.settings
        cameras, self.warnings = self._fit.cameras.values(), list(self._fit.warnings)
        if episodes is None:
            self._episodes = [dataset.first_available(cameras).index]
        else:
            self._episodes, warnings = dataset.available(episodes, cameras)
            self.warnings += warnings
        self.start_ns = (self._episodes[0] + 1) * EPISODE_SPACING
        frames = sum(dataset.episodes[index].length for index in self._episodes)
        self.duration = frames * settings.step
        columns = RobotColumns(settings, info)
        self._state, self._actions = columns.state(), columns.actions(settings.action_names)
        self._task_topic = resolve_topic(settings.task_topic)
        self._cameras = {
            resolve_topic(settings.camera_settings(name).topic): name for name in settings.cameras
        }
        self._sensors: dict[tuple[str, str], list[Column]] = {}
        for column in self._state:
            self._sensors.setdefault(self._topic_of(column), []).append(column)
        if unpublished := self._sensors.pop(("", POSE), None):
            self.warnings.append(
                f"{listing(column.name for column in unpublished)} cannot be published. Set "
                "`tool_pose_topic`."
            )
        kinds = {**dict(self._sensors.keys()), **dict.fromkeys(self._cameras, IMAGES[0])}
        self.topics = {topic: BagTopic(kind) for topic, kind in kinds.items()}
        self.topics[ACTION_TOPIC] = BagTopic(JOINT_STATE)
        self.topics[self._task_topic] = BagTopic(STRING, latched=True)

    def messages(self, topics: Collection[str]) -> Generator[Arrival, None, None]:
        frames = 0
        for index in self._episodes:
            try:
                episode = self._dataset.episode(index)
                for row in range(len(episode)):
                    stamp = self.start_ns + to_ns(frames * self._settings.step)
                    for topic, message in self._row(episode, row, stamp, topics):
                        yield Arrival(topic, message, stamp, to_seconds(stamp - self.start_ns))
                    frames += 1
            except BagError as error:
                self.warnings.append(f"Episode {index} is read as far as it goes. {error}")

    def serialized(self, topics: Collection[str]) -> Iterator[Record]:
        return (
            Record(each.topic, each.now, serialize(each.message)) for each in self.messages(topics)
        )

    def close(self) -> None:
        self._dataset.close()

    def __enter__(self) -> "DatasetTopics":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _row(
        self, episode: Episode, row: int, stamp: int, topics: Collection[str]
    ) -> Iterator[tuple[str, Any]]:
        settings, fit, task = self._settings, self._fit, episode.tasks[row]
        if self._task_topic in topics and task and (not row or task != episode.tasks[row - 1]):
            yield self._task_topic, new_message(STRING, task)
        state = _in_ros_units(self._state, episode.states[row, fit.state_columns])
        builders: dict[str, Callable[[int, _Values], Any]] = {
            JOINT_STATE: self._joint_state,
            POSE: self._pose,
            ODOMETRY: _odometry,
        }
        for (topic, kind), columns in self._sensors.items():
            if topic in topics:
                yield topic, builders[kind](stamp, {column: state[column] for column in columns})
        if ACTION_TOPIC in topics:
            actions = _in_ros_units(self._actions, episode.actions[row, fit.action_columns])
            fields = np.array([*actions.values()]), np.zeros(0), np.zeros(0)
            names = list(settings.action_names)
            yield ACTION_TOPIC, new_message(JOINT_STATE, new_header(stamp), names, *fields)
        for topic, name in self._cameras.items():
            if topic in topics:
                frame = episode.frame(fit.cameras[name], row)
                yield topic, _image(stamp, _uncorrected(frame, settings.camera_settings(name)))

    def _topic_of(self, column: Column) -> tuple[str, str]:
        """The topic and its type. The topic is empty for a tool that has none."""
        settings, source = self._settings, column.source
        assert source
        if source.kind == JOINT:
            topics = (settings.joint_source(column.name)[0], *settings.joint_topics, "joint_states")
            return resolve_topic(next(filter(None, topics))), JOINT_STATE
        if source.kind == BASE:
            return resolve_topic(settings.odometry_topic), ODOMETRY
        topic = settings.tool_source(source.part)[0]
        return topic and resolve_topic(topic), POSE

    def _joint_state(self, stamp: int, values: _Values) -> Any:
        fields: dict[str, dict[str, float]] = {"position": {}, "velocity": {}, "effort": {}}
        for column, value in values.items():
            assert column.source
            joint = self._settings.joint_settings(column.name).ros_name or column.source.part
            fields[column.source.quantity][joint] = value
        names = list(dict.fromkeys(name for field in fields.values() for name in field))
        arrays = (
            np.array([field.get(name, np.nan) for name in names if field])
            for field in fields.values()
        )
        return new_message(JOINT_STATE, new_header(stamp), names, *arrays)

    def _pose(self, stamp: int, values: _Values) -> Any:
        rotation = np.eye(3)
        for space in {column.space for column in values} - {Space.TOOL_POSITION}:
            try:
                rotation = to_matrix(space, _quantities(values, TOOL_QUANTITIES[space]))
            except ValueError as error:
                raise BagError(f"Its state has no tool pose: {error}.") from None
        position = _quantities(values, TOOL_QUANTITIES[Space.TOOL_POSITION])
        header = new_header(stamp, self._settings.base_link or self._settings.action_frame)
        return new_message(POSE, header, _pose(position, rotation))


def _policy_like(meta: DatasetMeta, settings: PolicyNodeSettings) -> PolicyInfo:
    """A policy that takes just what the data set has, since playing needs no checkpoint."""
    return PolicyInfo(
        family="data set",
        cameras=meta.cameras,
        state_width=meta.state.width,
        action_width=len(settings.action_names) or meta.action.width,
        horizon=1,
        rows_to_play=1,
        delta_mask=(),
        robot_units=True,
        statistics="",
    )


def _in_ros_units(columns: Sequence[Column], values: Array) -> _Values:
    return {c: float(c.to_ros(value)) for c, value in zip(columns, values, strict=True)}


def _quantities(values: _Values, names: Sequence[str]) -> list[float]:
    known = {column.source.quantity: value for column, value in values.items() if column.source}
    return [known.get(name, 0.0) for name in names]


def _geometry(kind: str, *values: Any) -> Any:
    return new_message(f"geometry_msgs/msg/{kind}", *values)


def _pose(position: Sequence[float], rotation: Array) -> Any:
    quaternion = from_matrix(Space.TOOL_QUATERNION, rotation)
    return _geometry("Pose", _geometry("Point", *position), _geometry("Quaternion", *quaternion))


def _odometry(stamp: int, values: _Values) -> Any:
    vectors = (_geometry("Vector3", *_quantities(values, n)) for n in BASE_QUANTITIES.values())
    twist = _geometry("TwistWithCovariance", _geometry("Twist", *vectors), np.zeros(36))
    pose = _geometry("PoseWithCovariance", _pose([0.0] * 3, np.eye(3)), np.zeros(36))
    return new_message(ODOMETRY, new_header(stamp, "odom"), "base_link", pose, twist)


def _uncorrected(frame: Array, camera: CameraSettings) -> Array:
    """The frame that `correct_frame` turns into this one. What a crop cuts off is black."""
    flips = (camera.flip == "vertical", camera.flip == "horizontal", camera.swap_red_blue)
    frame = np.flip(frame, tuple(axis for axis in range(3) if flips[axis]))
    frame = np.rot90(frame, camera.rotation // 90)
    if not camera.crop:
        return frame
    left, top, width, height = camera.crop
    resized = np.asarray(Image.fromarray(frame).resize((width, height)))
    return np.pad(resized, [(top, 0), (left, 0), (0, 0)])


def _image(stamp: int, frame: Array) -> Any:
    height, width, _ = frame.shape
    pixels = np.ascontiguousarray(frame).ravel()
    return new_message(IMAGES[0], new_header(stamp), height, width, "rgb8", 0, 3 * width, pixels)
