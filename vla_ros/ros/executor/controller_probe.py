"""Finds out what ros2_control says about the controller behind an output."""

import functools
import logging
import math
import time
from typing import Any

from lifecycle_msgs.msg import State, TransitionEvent
from rcl_interfaces.srv import GetParameters
from rclpy.node import Node

from vla_ros.core.units import message_ns
from vla_ros.executor.feedback import ControllerReference, ControllerStatus
from vla_ros.ros.messages import optional_interface
from vla_ros.ros.service_call import ServiceCall
from vla_ros.ros.subscription import FollowingSubscription

_DISCOVERY = 0.5  # s from the first sign of a node until the rest of it is discovered
_PATIENCE = 3.0  # s to wait for its answers
_ASKING_PERIOD = 1.0

logger = logging.getLogger(__name__)


def no_controller_warning(cause: str, topic: str) -> str:
    return (
        f"{cause}, so it cannot be checked that the receiver of {topic} is active, takes these "
        "joints and follows. Set `output.NAME.controller` to the controller's node, or to none."
    )


class ControllerProbe:
    """Keeps a ControllerStatus up to date, from whichever of these sources exist.

    Lifecycle events and the `joints` parameter need no package of ros2_control. The manager's
    list needs controller_manager_msgs, and `~/controller_state` needs control_msgs.
    """

    def __init__(self, node: Node, controller: str, status: ControllerStatus) -> None:
        """`controller` is the full name of its node."""
        self._node, self._controller, self._status = node, controller, status
        self._is_active: bool | None = None
        self._has_answered = self._manager_has_answered = self._has_told = False
        self._appeared_at = math.inf
        self._state_topic = f"{controller}/controller_state"
        self._events_topic = f"{controller}/transition_event"
        self._state_type = optional_interface("control_msgs/msg/JointTrajectoryControllerState")
        subscribe = functools.partial(FollowingSubscription, node, polled=True)
        self._events = subscribe(self._events_topic, [TransitionEvent], self._on_event, depth=10)
        self._subscriptions = [self._events]
        if self._state_type:
            # Best effort puts no load on the controller. It is read before the events, so that no
            # state from before an event is left to be read after it.
            options: dict[str, Any] = {"depth": 1, "reliability": "best_effort"}
            states = subscribe(self._state_topic, [self._state_type], self._on_state, **options)
            self._subscriptions.insert(0, states)
        self._joints = ServiceCall(
            node, GetParameters, f"{controller}/get_parameters", _ASKING_PERIOD, names=["joints"]
        )
        self._manager: ServiceCall | None = None
        if kind := optional_interface("controller_manager_msgs/srv/ListControllers"):
            namespace = controller.rpartition("/")[0]
            self._manager = ServiceCall(
                node, kind, f"{namespace}/controller_manager/list_controllers", _ASKING_PERIOD
            )

    def poll(self) -> None:
        """Take the messages that have come. Call it before each tick."""
        for subscription in self._subscriptions:
            subscription.poll()

    def refresh(self) -> None:
        """Look at the graph, and ask the services. Call it about ten times a second."""
        status, now = self._status, time.monotonic()
        self._events.follow()
        status.is_servo = bool(self._node.count_publishers(f"{self._controller}/status"))
        is_lifecycle_node = bool(self._node.count_publishers(self._events_topic))
        # A gripper's controller has no action server until it is first activated.
        if not status.listening and not is_lifecycle_node:
            self._forget()
            self._is_active, self._appeared_at = None, math.inf
            status.inactive = status.pending = status.unreadable = False
            return
        self._appeared_at = min(self._appeared_at, now)
        if is_lifecycle_node:
            self._ask()
        has_manager = bool(self._manager and self._manager.client.service_is_ready())
        lacks_answers = not self._has_answered or (has_manager and not self._manager_has_answered)
        lacks_state = bool(self._state_type) and not status.reference and self._publishes_state()
        is_expected = (lacks_state and self._is_active is not False) or (
            is_lifecycle_node and lacks_answers
        )
        waited = now - self._appeared_at
        status.pending = waited < _DISCOVERY or (is_expected and waited < _PATIENCE)
        # joint_trajectory_controller's state is silent exactly while it is inactive.
        is_silent = lacks_state and self._is_active is None and not status.pending
        status.inactive = self._is_active is False or is_silent
        status.unreadable = not self._state_type and self._publishes_state()
        if not (status.pending or status.inactive or status.unreadable or self._has_told):
            self._tell_what_is_unknown(is_lifecycle_node)

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()
        for question in filter(None, [self._joints, self._manager]):
            self._node.destroy_client(question.client)

    def _publishes_state(self) -> bool:
        publishers = self._node.get_publishers_info_by_topic(self._state_topic)
        return any(
            each.topic_type.endswith("/JointTrajectoryControllerState") for each in publishers
        )

    def _ask(self) -> None:
        if not self._has_answered and (answer := self._joints.ask()):
            names = tuple(answer.values[0].string_array_value) if answer.values else ()
            self._has_answered, self._status.joints = True, names or self._status.joints
        if self._manager and (answer := self._manager.ask()):
            self._manager_has_answered = True
            for controller in answer.controller:
                if controller.name == self._controller.rpartition("/")[2]:
                    self._is_active = controller.state == "active"

    def _on_event(self, event: TransitionEvent) -> None:
        self._forget()
        self._is_active = event.goal_state.id == State.PRIMARY_STATE_ACTIVE
        self._status.inactive, self._status.pending = not self._is_active, True
        self._status.restarts += 1
        self._appeared_at = time.monotonic() - _DISCOVERY

    def _on_state(self, message: Any) -> None:
        names, reference = message.joint_names, message.reference
        if self._is_active is False or len(reference.positions) != len(names):
            return
        self._status.joints = tuple(names)
        self._status.reference = ControllerReference(
            message_ns(message.header.stamp),
            time.monotonic(),
            dict(zip(names, reference.positions, strict=True)),
            dict(zip(names, message.output.positions, strict=False)),
            getattr(message, "speed_scaling_factor", 1.0),  # not on Humble
        )

    def _forget(self) -> None:
        """A controller that has been restarted may have other joints and another reference."""
        self._has_answered, self._status.reference, self._status.joints = False, None, None
        for question in filter(None, [self._joints, self._manager]):
            question.restart()

    def _tell_what_is_unknown(self, is_lifecycle_node: bool) -> None:
        self._has_told, status = True, self._status
        if status.reference:
            return
        if not is_lifecycle_node:
            cause = f"{self._controller} is not a ros2_control controller"
            logger.warning(no_controller_warning(cause, status.topic))
        elif self._is_active is None:
            fix = "" if self._manager else " Install ros-$ROS_DISTRO-controller-manager-msgs."
            logger.warning(
                f"No controller manager says whether {self._controller} is active, so that "
                f"cannot be checked. Only its later transitions are seen.{fix}"
            )
