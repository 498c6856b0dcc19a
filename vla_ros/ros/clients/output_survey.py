"""Finds out how the commands on a robot's topics are decoded, without an executor."""

from collections.abc import Sequence
from dataclasses import replace

from rcl_interfaces.srv import GetParameters
from rclpy.node import Node

from vla_ros.robot.codecs.array import FLOAT_ARRAY
from vla_ros.robot.codecs.executor_state import encode_output
from vla_ros.robot.robot import Robot
from vla_ros.ros.executor.controllers import controller_node
from vla_ros.ros.service_call import ServiceCall
from vla_ros.settings.executor import OutputSettings

_ASKING_PERIOD = 1.0  # s


class OutputSurvey:
    """An array names no joints, so the controller that receives it is asked for their order."""

    def __init__(self, node: Node, robot: Robot, topics: Sequence[str]) -> None:
        """`topics` are the resolved names of all command topics, also those of no output."""
        self._node, self._robot = node, robot
        self._outputs = {
            name: replace(output, topic=node.resolve_topic_name(output.topic))
            for name, output in robot.outputs.items()
            if output.topic
        }
        known = {output.topic for output in self._outputs.values()}
        self._outputs |= {x: OutputSettings(topic=x) for x in topics if x not in known}
        self._questions: dict[str, ServiceCall] = {}
        self._orders: dict[str, Sequence[str]] = {}

    @property
    def is_pending(self) -> bool:
        """Whether a controller is there that has yet to answer."""
        unanswered = (each for name, each in self._questions.items() if name not in self._orders)
        return any(each.client.service_is_ready() for each in unanswered)

    def extras(self) -> dict[str, str]:
        """Ask on, and return the same entries as the `extras` of ExecutorState have."""
        extras: dict[str, str] = {}
        for name, output in self._outputs.items():
            if name not in self._orders:
                self._ask(name, output)
            order = self._orders.get(name, ())
            joints = self._robot.in_controller_order(output.joints, order) or self._columns(order)
            if joints:
                extras |= encode_output(name, replace(output, joints=joints))
        return extras

    def _ask(self, name: str, output: OutputSettings) -> None:
        if question := self._questions.get(name):
            if answer := question.ask():
                self._orders[name] = answer.values[0].string_array_value if answer.values else ()
        elif controller := controller_node(output.controller, output.topic):
            receivers = self._node.get_subscriptions_info_by_topic(output.topic)
            if any(each.topic_type == FLOAT_ARRAY for each in receivers):
                self._questions[name] = ServiceCall(
                    self._node,
                    GetParameters,
                    f"{controller}/get_parameters",
                    _ASKING_PERIOD,
                    names=["joints"],
                )

    def _columns(self, joints: Sequence[str]) -> tuple[str, ...]:
        """Name a controller's joints as columns. Twin arms' shared names cannot be told apart."""
        names = self._robot.action_names or self._robot.state_names
        found = [
            [x for x in names if self._robot.ros_name(x) == joint] or [joint] for joint in joints
        ]
        return tuple(each[0] for each in found) if all(len(x) == 1 for x in found) else ()
