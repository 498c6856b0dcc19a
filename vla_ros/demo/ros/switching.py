"""InternVLA-A1 with seeded weights on synthetic sensors, and a live switch of its placement."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from rcl_interfaces.srv import SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image, JointState

from vla_ros.core.errors import VlaError
from vla_ros.core.units import message_ns, to_seconds
from vla_ros.demo.ros.nodes import START_TIMEOUT, DemoNodes
from vla_ros.demo.seeded_weights import materialize
from vla_ros.demo.switching_scene import CAMERAS, JOINTS, joint_positions, render
from vla_ros.msg import ActionChunk
from vla_ros.robot.codecs.joint_state import JointValues
from vla_ros.ros.messages import image_message
from vla_ros.ros.process import ros_context

TASK = "Put the red block in the blue bowl."
PLACEMENTS = ("cpu", "cpu+cpu")

_TEMPLATE = Path(__file__).parents[1] / "internvla_a1_tiny"
_RATE = 15.0
_CHUNKS_PER_PLACEMENT = 3
_INTRODUCTION = """\
Three synthetic cameras and 14 joints go over ROS 2 (domain {domain}, this machine only) to the
vla_policy node. Midway, its `placement` parameter is changed while it runs.

The weights are SEEDED RANDOM NUMBERS in a miniature of InternVLA-A1's layout. The pipeline is
real; the actions mean nothing. Do not send them to a robot.
"""
_NEXT = """
Next, with a checkpoint of your own:
  vla-ros inspect CHECKPOINT"""


class _Robot(Node):
    def __init__(self) -> None:
        super().__init__("vla_demo_robot")
        self.chunks: list[ActionChunk] = []
        self._cameras = [self.create_publisher(Image, f"{c}/image_raw", 5) for c in CAMERAS]
        self._joints = self.create_publisher(JointState, "joint_states", 10)
        self._setter = self.create_client(SetParameters, "vla_policy/set_parameters")
        self.create_subscription(ActionChunk, "vla_policy/action_chunk", self.chunks.append, 10)
        self.create_timer(1 / _RATE, self._sense)

    def set_placement(self, placement: str) -> None:
        parameter = Parameter("placement", value=placement).to_parameter_msg()
        self._setter.call_async(SetParameters.Request(parameters=[parameter]))

    def _sense(self) -> None:
        now = self.get_clock().now().nanoseconds
        for index, camera in enumerate(self._cameras):
            camera.publish(image_message(render(index, to_seconds(now)), now))
        positions = joint_positions(to_seconds(now))
        JointValues(now, JOINTS, {"position": positions}).fill(joints := JointState())
        self._joints.publish(joints)


def run(arguments: argparse.Namespace, domain: str, say: Callable[[str], None]) -> dict[str, Any]:
    """Print each chunk through `say`, and return the `--json` report."""
    say(_INTRODUCTION.format(domain=domain))
    chunks = []
    for chunk in _chunks(arguments.param):
        chunks.append(chunk)
        rows, columns = chunk["shape"]
        first = " ".join(f"{value:+.3f}" for value in chunk["first_row"][:4])
        say(
            f"chunk {chunk['sequence']:>2}  {rows} x {columns}  on {chunk['placement']:<7}  "
            f"{chunk['inference_ms']:5.0f} ms  first row: {first} ..."
        )
    say(_NEXT)
    return {"weights": "seeded", "chunks": chunks}


def _chunks(overrides: Sequence[str]) -> Iterator[dict[str, Any]]:
    with (
        tempfile.TemporaryDirectory(prefix="vla_ros_demo_") as folder,
        ros_context() as interrupted,
    ):
        parameters, robot = _prepare(Path(folder)), _Robot()
        with DemoNodes(robot, interrupted, ["node"], parameters, overrides) as nodes:
            for placement in PLACEMENTS:
                if placement != PLACEMENTS[0]:
                    robot.set_placement(placement)
                seen, deadline = 0, time.monotonic() + START_TIMEOUT
                while seen < _CHUNKS_PER_PLACEMENT:
                    nodes.spin_until(lambda: robot.chunks, "a chunk", START_TIMEOUT)
                    if (chunk := robot.chunks.pop(0)).horizon:
                        yield _summary(chunk)
                        if chunk.placement == placement:
                            seen += 1
                    if time.monotonic() > deadline:
                        raise VlaError(f"No chunk came from {placement}. The node's log is above.")


def _prepare(folder: Path) -> Path:
    materialize(_TEMPLATE, folder)
    parameters = {
        "checkpoint": str(folder / "checkpoint"),
        "tokenizer": str(folder / "processor"),
        "placement": PLACEMENTS[0],
        "autostart": True,
        "task": TASK,
        "control_rate": _RATE,
        "inference_period": 1.0,
        "cameras": list(CAMERAS),
        "joints": list(JOINTS),
        "grippers": [joint for joint in JOINTS if "gripper" in joint],
        "action_space": "joint_position",
        "units": "radians",
    }
    (path := folder / "demo.yaml").write_text(
        yaml.safe_dump({"/**": {"ros__parameters": parameters}})
    )
    return path


def _summary(chunk: ActionChunk) -> dict[str, Any]:
    return {
        "sequence": chunk.sequence,
        "placement": chunk.placement,
        "shape": [chunk.horizon, len(chunk.names)],
        "inference_ms": message_ns(chunk.inference_time) / 1e6,
        "first_row": list(chunk.actions[: len(chunk.names)]),
    }
