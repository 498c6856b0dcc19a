"""The base of both lifecycle nodes: transitions that report errors, and an orderly shutdown."""

import contextlib
import functools
import gc
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn

from vla_ros.core.errors import SettingsError, VlaError
from vla_ros.core.garbage_collection import lasting_objects
from vla_ros.ros.command_line import CommandLine
from vla_ros.ros.process import log_through, rclpy_internal, ros_context
from vla_ros.ros.subscription import take_message

_LINGER = 0.3  # seconds; DDS drops the undelivered messages of a publisher that is destroyed

logger = logging.getLogger(__name__)


class ManagedNode(LifecycleNode):
    """A lifecycle node that logs why a transition failed.

    Subclasses implement `configure`, `activate`, `deactivate` and `release`, which may raise. The
    last two must be safe in any state. Everything runs on one thread.
    """

    def __init__(
        self, name: str, command_line: CommandLine, interrupted: Callable[[], bool]
    ) -> None:
        # Undeclared ones are those such as camera.NAME.*; NodeParameters rejects the rest.
        super().__init__(
            name, allow_undeclared_parameters=True, parameter_overrides=command_line.overrides
        )
        log_through(self)
        self.interrupted = interrupted
        self.given = command_line.values(rclpy_internal(self, "_parameter_overrides"))
        """The parameters that it was started with."""
        self.failure = ""
        """Why the last transition failed."""
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = functools.partial(_answer_transition, service.callback)

    def autostart(self) -> None:
        """Configure and activate, if the `autostart` parameter is set."""
        wanted = self.get_parameter("autostart").value
        # Anything but false goes on to configure, which says what is wrong with it.
        if wanted is not False and self.trigger_configure() == TransitionCallbackReturn.SUCCESS:
            self.trigger_activate()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("configure", self.configure)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("activate", self.activate)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("deactivate", self.deactivate)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("clean up", self.release)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("shut down", self.release)

    def on_error(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("recover", self.release)

    def now(self) -> int:
        """ROS time in nanoseconds."""
        return self.get_clock().now().nanoseconds

    def newest_time(self) -> int:
        """Like `now`, but first take a /clock message that is waiting for its callback."""
        if self.get_clock().ros_time_is_active:
            clock = rclpy_internal(rclpy_internal(self, "_time_source"), "_clock_sub")
            if clock and (taken := take_message(clock)):
                clock.callback(taken.message)
        return self.now()

    def create_steady_timer(self, period: float, callback: Callable[[], None]) -> Any:
        """Create a timer (period in seconds) that also fires while simulated time is paused."""
        return self.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def resolve(self, topic: str) -> str:
        """Apply the namespace and remappings to a topic name."""
        try:
            return self.resolve_topic_name(topic)
        except Exception:  # the exception types differ between distributions
            raise SettingsError(
                f"'{topic}' is not a topic name. Use letters, _ and /, and digits after a letter."
            ) from None

    def _attempt(self, verb: str, action: Callable[[], object]) -> TransitionCallbackReturn:
        # rclpy silently discards an exception raised here.
        try:
            action()
        except Exception as error:
            self.failure = f"Cannot {verb}: {error}"
            logger.error(self.failure, exc_info=not isinstance(error, VlaError))
            return TransitionCallbackReturn.FAILURE
        self.failure = ""
        return TransitionCallbackReturn.SUCCESS


def run_node(
    make: Callable[[CommandLine, Callable[[], bool]], ManagedNode], arguments: Sequence[str]
) -> None:
    """Spin the node until a stop signal, then deactivate it and shut it down."""
    command_line = CommandLine(arguments)
    with ros_context(command_line.ros_args) as interrupted:
        with lasting_objects():
            node, executor = make(command_line, interrupted), SingleThreadedExecutor()
        executor.add_node(node)
        try:
            node.autostart()
            while not interrupted():
                executor.spin_once(timeout_sec=0.1)
            node.deactivate()
            deadline = time.monotonic() + _LINGER
            while time.monotonic() < deadline:  # which also sends the result of a goal
                executor.spin_once(timeout_sec=0.05)
            with contextlib.suppress(RuntimeError):  # it has been shut down already
                node.trigger_shutdown()
        finally:
            node.release()
            executor.shutdown()
            node.destroy_node()
            # rclpy's state machine holds DDS's shared memory until the node is collected.
            gc.unfreeze()


def _answer_transition(change: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """Refuse an invalid transition. Before Kilted, rclpy would crash and never reply."""
    try:
        return change(request, response)
    except RuntimeError as error:
        logger.error(f"Refused a lifecycle transition: {error}")
        response.success = False
        return response
