"""The `vla_policy` lifecycle node: a thin layer of ROS over the pipeline."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from std_msgs.msg import String

from vla_ros.checkpoints.info import check_placement
from vla_ros.core.declaration import Declaration
from vla_ros.core.errors import SettingsError, VlaError
from vla_ros.core.parameter_file import NODE_NAME, warn_of_unknown
from vla_ros.core.settings import Settings, check_task
from vla_ros.msg import ActionChunk
from vla_ros.ros.bridge import decode_with_cv_bridge
from vla_ros.ros.health import HealthPublisher
from vla_ros.ros.messages import chunk_message
from vla_ros.ros.parameters import NodeParameters
from vla_ros.ros.policy_topics import PolicyTopics, check_topics, resolve_topic
from vla_ros.ros.process import log_through, ros_context
from vla_ros.runtime.chunk_layout import ChunkLayout
from vla_ros.runtime.pipeline import Level, Pipeline, Status
from vla_ros.runtime.supervisor import Supervisor

_TICK = 0.1

logger = logging.getLogger(__name__)


class PolicyNode(LifecycleNode):
    """Everything runs on one thread; only the waiting for workers is elsewhere."""

    def __init__(self, interrupted: Callable[[], bool]) -> None:
        # Undeclared ones are camera.NAME.* and joint.NAME.*; NodeParameters rejects the rest.
        super().__init__(NODE_NAME, allow_undeclared_parameters=True)
        log_through(self)
        self._interrupted = interrupted
        self._supervisor: Supervisor | None = None
        self._pipeline: Pipeline | None = None
        self._topics: PolicyTopics | None = None
        self._failure = ""
        self._changed: set[str] = set()
        self._chunks = self.create_publisher(ActionChunk, "~/action_chunk", 10)
        self._health = HealthPublisher(self)
        self._values = NodeParameters(self, self._accept_parameters)
        self._wake = self.create_guard_condition(self._step)
        # Steady, so that health is reported while simulated time stands still.
        self.create_timer(_TICK, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def autostart(self) -> None:
        wanted = self.get_parameter("autostart").value
        # Anything but false goes on to configure, which says what is wrong with it.
        if wanted is not False and self.trigger_configure() == TransitionCallbackReturn.SUCCESS:
            self.trigger_activate()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("configure", self._apply_parameters)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        def activate() -> None:
            self._apply_parameters().activate()

        return self._attempt("activate", activate)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("deactivate", self._deactivate)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("clean up", self.release)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("shut down", self.release)

    def on_error(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt("recover", self.release)

    def release(self) -> None:
        """Cancel the stream and free everything. Safe in any state."""
        try:
            self._deactivate()
            self._close_topics()
        finally:
            self._close_supervisor()

    def flush(self) -> None:
        """Give the last cancellation time to leave, before the process ends."""
        self._chunks.wait_for_all_acked(Duration(seconds=1))

    def _attempt(self, verb: str, action: Callable[[], object]) -> TransitionCallbackReturn:
        # rclpy swallows an exception here without a word.
        try:
            action()
        except Exception as error:
            self._failure = f"Cannot {verb}: {error}"
            logger.error(self._failure, exc_info=not isinstance(error, VlaError))
            return TransitionCallbackReturn.FAILURE
        self._failure = ""
        return TransitionCallbackReturn.SUCCESS

    def _apply_parameters(self) -> Pipeline:
        """Validate everything again, and load only if the policy's own parameters changed."""
        self._changed.clear()
        values = self._values.values()
        settings = Settings.from_parameters(values)
        if self._pipeline and self._pipeline.supervisor.wanted == settings.policy:
            live = {key: getattr(settings, key) for key in ("task", "placement", "precision")}
            if dataclasses.replace(self._pipeline.settings, **live) == settings:
                self._pipeline.set_task(settings.task, self._now())
                return self._pipeline
        warn_of_unknown(values)
        check_topics(self, settings)
        self._close_topics()
        try:
            supervisor = self._load(settings)
            resolve = functools.partial(resolve_topic, self)
            self._pipeline = Pipeline(settings, supervisor, resolve, decode_with_cv_bridge)
            self._topics = PolicyTopics(
                self, settings, supervisor.info, self._on_sensor, self._on_task
            )
        except BaseException:
            self.release()
            raise
        return self._pipeline

    def _load(self, settings: Settings) -> Supervisor:
        if not self._supervisor or self._supervisor.wanted != settings.policy:
            self._close_supervisor()
            logger.info(f"Loading {settings.checkpoint or 'nothing'}.")
            self._supervisor = Supervisor(
                settings.policy, settings.cameras, settings.task, self._wake.trigger
            )
            self._supervisor.start(lambda info: ChunkLayout(settings, info), self._interrupted)
        return self._supervisor

    def _deactivate(self) -> None:
        if self._pipeline:
            self._pipeline.deactivate(self._now())
            self._step()

    def _close_topics(self) -> None:
        topics, self._topics, self._pipeline = self._topics, None, None
        if topics:
            topics.close()

    def _close_supervisor(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            supervisor.close()

    def _accept_parameters(self, changes: dict[Declaration, Any]) -> None:
        if not self._pipeline or not self._pipeline.active:
            return
        for declaration, value in changes.items():
            name = declaration.name
            if name == "placement":
                check_placement(value, self._pipeline.supervisor.info.family)
            if not declaration.live and value != declaration.coerce(
                self.get_parameter_or(name).value
            ):
                raise SettingsError(
                    f"`{name}` cannot change while the node is active. Deactivate it first."
                )
        # They are not applied yet, and may still be refused. `_step` reads what became of them.
        self._changed.update(declaration.name for declaration in changes if declaration.live)
        self._wake.trigger()

    def _on_task(self, message: String) -> None:
        task = message.data
        try:
            check_task(task)
        except SettingsError as error:
            logger.error(f"Stopping, since the new task cannot be used: {error}")
            task = ""  # going on with the old task is not what was asked either
        self._values.write(task=task)
        self._changed.add("task")
        self._step()

    def _on_sensor(self, topic: str, message: Any) -> None:
        if self._pipeline:
            self._pipeline.feed(topic, message, self._now())
            self._step()

    def _step(self) -> None:
        if not self._pipeline or not self._topics:
            return
        now, supervisor = self._now(), self._pipeline.supervisor
        changed, self._changed = self._changed, set()
        if changed and self._pipeline.active:
            settings = Settings.from_parameters(self._values.values())
            self._pipeline.set_task(settings.task, now)
            if changed - {"task"}:
                supervisor.switch(settings.policy)
        wanted = supervisor.wanted
        for chunk in self._pipeline.step(now):
            self._chunks.publish(chunk_message(chunk))
            self._topics.publish_foresight(chunk)
        if supervisor.wanted is not wanted:  # a switch has failed
            self._values.write(
                placement=supervisor.wanted.placement, precision=supervisor.wanted.precision
            )

    def _tick(self) -> None:
        if not self._pipeline or not self._topics:
            level = Level.ERROR if self._failure else Level.WARN
            self._health.diagnose({"policy": Status(level, self._failure or "Not configured.", {})})
            return
        self._topics.follow()
        self._step()
        sensors, policy = self._pipeline.sensor_status(self._now()), self._pipeline.policy_status()
        if mismatches := self._topics.mismatches:
            sensors = dataclasses.replace(
                sensors, message=" | ".join([*mismatches, sensors.message])
            )
        if self._failure:
            policy = dataclasses.replace(policy, level=Level.ERROR, message=self._failure)
        self._health.diagnose({"sensors": sensors, "policy": policy})
        if self._pipeline.active:
            self._health.beat(sensors, policy)

    def _now(self) -> int:
        return self.get_clock().now().nanoseconds


def run(ros_args: Sequence[str]) -> None:
    with ros_context(ros_args) as interrupted:
        node = PolicyNode(interrupted)
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        try:
            node.autostart()
            while not interrupted():
                _spin_once(executor)
            _shut_down(node)
        finally:
            node.release()
            node.flush()
            executor.shutdown()
            node.destroy_node()


def _spin_once(executor: SingleThreadedExecutor) -> None:
    try:
        executor.spin_once(timeout_sec=_TICK)
    except RuntimeError as error:
        # Before Kilted, a request for an invalid transition raises out of the executor.
        if "transition" not in str(error).lower():
            raise
        logger.error(f"Refused a lifecycle transition: {error}")


def _shut_down(node: PolicyNode) -> None:
    with contextlib.suppress(RuntimeError):  # it has been shut down already
        node.trigger_shutdown()
