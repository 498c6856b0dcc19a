"""Serve the nodes' previews to a Foxglove viewer on this machine."""

import functools
from collections.abc import Mapping
from typing import Any

from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image, JointState
from trajectory_msgs.msg import JointTrajectory

from vla_ros.core.errors import VlaError
from vla_ros.ros.clients.status import StatusClient

try:
    import foxglove
    from foxglove.messages import RawImage, Timestamp
except ModuleNotFoundError:
    raise VlaError("--view needs the `view` extra. Run: pip install foxglove-sdk") from None

_HOST = "127.0.0.1"
_JOINT = {
    "type": "object",
    "title": "vla_ros.Joint",
    "properties": {key: {"type": "number"} for key in ("measured", "planned")},
}


class LiveView:
    """Gives the viewer `/pictures/CAMERA`, `/joints/NAME` and `/status`, and takes nothing back."""

    def __init__(self, client: StatusClient, port: int) -> None:
        try:
            self._server = foxglove.start_server(name="vla_ros", host=_HOST, port=port)
        except (RuntimeError, OverflowError) as error:
            raise VlaError(f"Cannot serve on port {port}: {error}. Give --view another.") from None
        self.address = f"ws://{_HOST}:{self._server.port}"
        self._client, self._node = client, client.spinner.node
        self._cameras: set[str] = set()
        self._joints: dict[str, foxglove.Channel] = {}
        self._planned: dict[str, float] = {}
        preview, qos = f"{client.executor}/preview", qos_profile_sensor_data
        self._node.create_subscription(JointTrajectory, f"{preview}/trajectory", self._on_plan, qos)
        self._node.create_subscription(JointState, f"{preview}/measured", self._on_measured, qos)

    def update(self, report: Mapping[str, Any]) -> None:
        """Pass on a status report, and look for cameras that are new."""
        foxglove.log("/status", dict(report))
        prefix = f"{self._client.policy_node}/preview/"
        for topic, _ in self._node.get_topic_names_and_types():
            if topic.startswith(prefix) and topic not in self._cameras:
                self._cameras.add(topic)
                show = functools.partial(_show_picture, topic.removeprefix(prefix))
                self._node.create_subscription(Image, topic, show, 1)

    def close(self) -> None:
        self._server.stop()

    def _on_plan(self, plan: JointTrajectory) -> None:
        """Its first point is the row that is due now."""
        positions = plan.points[0].positions if plan.points else ()
        self._planned = dict(zip(plan.joint_names, positions, strict=False))

    def _on_measured(self, state: JointState) -> None:
        for name, position in zip(state.name, state.position, strict=False):
            if name not in self._joints:
                self._joints[name] = foxglove.Channel(f"/joints/{name}", schema=_JOINT)
            planned = {"planned": self._planned[name]} if name in self._planned else {}
            self._joints[name].log({"measured": position, **planned})


def _show_picture(camera: str, image: Image) -> None:
    layout = {key: getattr(image, key) for key in ("width", "height", "encoding", "step")}
    stamp = Timestamp(image.header.stamp.sec, image.header.stamp.nanosec)
    foxglove.log(f"/pictures/{camera}", RawImage(timestamp=stamp, data=bytes(image.data), **layout))
