"""A data set's episodes as the messages that the robot would have published."""

from collections.abc import Collection, Container, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from vla_ros.core.errors import BagError
from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.recordings.dataset import Dataset, Episode
from vla_ros.recordings.dataset_meta import EPISODE_SPACING
from vla_ros.recordings.message_types import STRING, empty_message, new_message, serialize
from vla_ros.recordings.stream import Arrival, BagTopic, Record, resolve_topic
from vla_ros.robot.cameras import uncorrect_frame
from vla_ros.robot.codecs.codec import MessageError
from vla_ros.robot.codecs.image import IMAGES, fill_image
from vla_ros.robot.codecs.joint_state import JOINT_STATE, JointValues
from vla_ros.robot.columns import Column
from vla_ros.robot.parts import topic_parameter
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors

ACTION_TOPIC = "/vla_dataset/action"


class Fit(Protocol):
    """Says where a robot's columns and cameras are in a data set. See `checks.dataset_fit`."""

    robot: Robot
    state_columns: list[int]
    action_columns: list[int]
    cameras: dict[str, str]
    warnings: list[str]


class DatasetTopics(AbstractContextManager["DatasetTopics"]):
    """Episodes end to end, with the interface of a `Bag`.

    Topics, names and units are the robot's, whose conversions are undone here. A node with the
    same parameters therefore gives its policy the data set's own values.
    """

    def __init__(self, dataset: Dataset, fit: Fit, episodes: Container[int] | None) -> None:
        self._dataset, self.path = dataset, dataset.path
        self._fit, robot = fit, fit.robot
        cameras, self.warnings = self._fit.cameras.values(), list(self._fit.warnings)
        if episodes is None:
            self._episodes = [dataset.first_available(cameras).index]
        else:
            self._episodes, warnings = dataset.available(episodes, cameras)
            self.warnings += warnings
        self.start_ns = (self._episodes[0] + 1) * EPISODE_SPACING
        frames = sum(dataset.episodes[index].length for index in self._episodes)
        self.duration = frames * robot.step
        self._task_topic = resolve_topic(robot.task_topic)
        self._cameras = {resolve_topic(each.topic): name for name, each in robot.cameras.items()}
        published = [c for c in robot.state if c.source and robot.topics_of(c.name, c.source)]
        for column in robot.state:
            if column.source and column not in published:
                fix = topic_parameter(column.source)
                self.warnings.append(f"{column.source.part} cannot be published. Set `{fix}`.")
        self.warnings = list(dict.fromkeys(self.warnings))
        width = dataset.meta.environment.width if robot.environment_state_topic else 0
        self._sensors = Sensors(robot, published, resolve_topic, width)
        kinds = self._sensors.published | dict.fromkeys(self._cameras, IMAGES[0])
        self.topics = {topic: BagTopic(kind) for topic, kind in kinds.items()}
        self.topics[ACTION_TOPIC] = BagTopic(JOINT_STATE)
        self.topics[self._task_topic] = BagTopic(STRING, latched=True)

    def messages(self, topics: Collection[str]) -> Generator[Arrival, None, None]:
        frames = 0
        for index in self._episodes:
            try:
                episode = self._dataset.episode(index)
                for row in range(len(episode)):
                    stamp = self.start_ns + to_ns(frames * self._fit.robot.step)
                    for topic, message in self._row(episode, row, stamp, topics):
                        yield Arrival(topic, message, stamp, to_seconds(stamp - self.start_ns))
                    frames += 1
            except (BagError, MessageError) as error:
                self.warnings.append(f"Episode {index} is read as far as it goes. {error}")

    def serialized(self, topics: Collection[str]) -> Iterator[Record]:
        return (
            Record(each.topic, each.now, serialize(each.message)) for each in self.messages(topics)
        )

    def __exit__(self, *exception: object) -> None:
        self._dataset.close()

    def _row(
        self, episode: Episode, row: int, stamp: int, topics: Collection[str]
    ) -> Iterator[tuple[str, Any]]:
        robot, fit, task = self._fit.robot, self._fit, episode.tasks[row]
        if self._task_topic in topics and task and (not row or task != episode.tasks[row - 1]):
            yield self._task_topic, new_message(STRING, task)
        state = _in_ros_units(robot.state, episode.states[row, fit.state_columns])
        if environment := self._sensors.environment:
            state |= zip(environment, episode.environment_states[row], strict=True)
        for topic, message in self._sensors.messages(stamp, state, empty_message):
            if topic in topics:
                yield topic, message
        if ACTION_TOPIC in topics:
            actions = _in_ros_units(robot.actions, episode.actions[row, fit.action_columns])
            command = JointValues(stamp, list(actions), {"position": list(actions.values())})
            command.fill(message := empty_message(JOINT_STATE))
            yield ACTION_TOPIC, message
        for topic, name in self._cameras.items():
            if topic in topics:
                frame = uncorrect_frame(episode.frame(fit.cameras[name], row), robot.cameras[name])
                fill_image(message := empty_message(IMAGES[0]), stamp, frame)
                yield topic, message


def _in_ros_units(columns: Sequence[Column], values: Array) -> dict[str, float]:
    return {c.name: float(c.to_ros(value)) for c, value in zip(columns, values, strict=True)}
