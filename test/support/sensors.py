"""A robot's cameras and joints on real topics."""

from pathlib import Path

from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState

from support import messages
from support.packs import LIGHT
from support.robots import picture
from vla_ros import Observation
from vla_ros.robot.robot import Robot
from vla_ros.settings.parameter_file import read_parameter_file

CONFIG = Path(__file__).parents[2] / "config"
EXAMPLES = {
    "internvla_a1/tiny": "aloha",
    LIGHT: "aloha",
    "pi0/tiny": "pi0_aloha",
    "pi05/tiny": "pi05_so101",
    "smolvla/tiny": "smolvla_so101",
    "act/tiny": "act_so101",
    "diffusion/tiny": "diffusion_so101",
    "openvla/tiny": "openvla_widowx",
    "groot/tiny": "groot_so101",
}


def example_parameters(packs, pack, **changes):
    """The shipped example for a family, pointed at its tiny pack and given a task."""
    parameters = read_parameter_file(CONFIG / f"{EXAMPLES[pack]}.yaml")
    # Patient, since a test machine may be busy with much else.
    return {
        **parameters,
        **packs.settings(pack),
        "task": "pick up the red cube",
        "max_age": 2.0,
        "pacing": "continuous",
        "inference_timeout": 60.0,
        **changes,
    }


class Sensors:
    """Publishes one scene at 15 Hz. `faults` maps a topic to what is sent in its place.

    Beside an arm that moves, the pictures must be `changing`, or the cameras count as frozen.
    """

    def __init__(
        self, graph, parameters, *, namespace="", reliable=True, make=messages.image, changing=False
    ):
        self._graph, self._make, self.faults, self.changing = graph, make, {}, changing
        robot = Robot.from_parameters(parameters)
        self.pictures = {name: picture(index) for index, name in enumerate(robot.cameras)}
        self.positions = {name: 0.1 * index for index, name in enumerate(robot.state_names)}
        self.topics = {name: camera.topic for name, camera in robot.cameras.items()}
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        qos, kind = QoSProfile(depth=5, reliability=reliability), type(make(picture(0)))
        types = dict.fromkeys(self.topics.values(), kind)
        if robot.state_names:
            types[robot.joint_topics[0]] = JointState
        self._publishers = {
            topic: graph.node.create_publisher(kind, f"{namespace}/{topic.lstrip('/')}", qos)
            for topic, kind in types.items()
        }
        graph.node.create_timer(1 / 15, self._publish)

    def observation(self, task, stamp):
        return Observation(self.pictures, list(self.positions.values()), task, stamp)

    def _publish(self):
        now = self._graph.now()
        if self.changing:
            for pixels in self.pictures.values():
                pixels[0, 0] += 1
        sent = {
            self.topics[name]: self._make(pixels, now) for name, pixels in self.pictures.items()
        }
        for topic, publisher in self._publishers.items():
            message = sent.get(topic) or messages.joint_state(self.positions, now)
            if message := self.faults.get(topic, lambda sound: sound)(message):
                publisher.publish(message)
