"""The policy node's pipeline, the executor and a simulator, on one simulated clock.

Nothing here reads a real clock, so a seed gives the same episode on any machine that computes the
same actions. The simulator is a controller that runs at `control_rate`: at each step it takes what
the executor commands at that moment.
"""

from collections.abc import Callable
from concurrent import futures
from dataclasses import replace
from typing import Any

import numpy as np

from vla_ros.core.chunk import DELTAS, VELOCITIES
from vla_ros.core.errors import VlaError
from vla_ros.core.observation import Array, Guidance, Observation
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.report import Mode
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.executor.clock import ClockReading
from vla_ros.executor.executor import Executor
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.heartbeat import Heartbeat, HeartbeatMonitor
from vla_ros.executor.named_poses import pose_chunk
from vla_ros.executor.state import State
from vla_ros.executor.validation import in_action_frame, watched_columns
from vla_ros.pipeline.pipeline import Pipeline
from vla_ros.recordings.message_types import empty_message
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs.image import IMAGES, fill_image
from vla_ros.runtime.supervisor import Result, Supervisor
from vla_ros.sensing.state import StateReader
from vla_ros.sensing.state_source import Sampling
from vla_ros.sim.episode import Episode, Stepper
from vla_ros.sim.episode_bag import EpisodeBag
from vla_ros.sim.scene import Scene

_REPORT_PERIOD = to_ns(0.05)  # as the executor node's
_SETTLING = 1.0  # s before an episode, in which the executor sees the robot stand still
_PATIENCE = to_ns(10.0)  # without a row to play, beyond the latency


class ChargedSupervisor(Supervisor):
    """Runs the real worker, and hands over each result `latency` simulated seconds later."""

    latency = 0.0
    now: Callable[[], int]
    """Reads the simulated clock (ns)."""
    _due = 0

    def submit(self, observation: Observation, guidance: Guidance | None = None) -> None:
        super().submit(observation, guidance)
        self._due = self.now() + to_ns(self.latency)

    def poll(self) -> Result | None:
        """A failed inference or a lost worker is raised, since the episode would not be true."""
        if not self._inference or self.now() < self._due:
            return None
        if not isinstance(result := self.collect(), Result):
            raise result or VlaError(self.fault)
        timings = {"total": self.latency}
        return replace(result, prediction=replace(result.prediction, timings=timings))

    def collect(self) -> Result | VlaError | None:
        """Wait for the inference that is under way, if any."""
        if self._inference:
            futures.wait([self._inference[1]])
        return super().poll()


def start_policy(scene: Scene) -> ChargedSupervisor:
    """Load and warm up the scene's policy, after checking that it fits. The caller closes it."""
    settings = scene.settings.policy_node
    supervisor = ChargedSupervisor(settings.policy, scene.robot.camera_names, settings.task)
    try:
        supervisor.start(scene.check_policy, lambda: False)
    except BaseException:
        supervisor.close()
        raise
    return supervisor


def run_lock_step(
    scene: Scene,
    supervisor: ChargedSupervisor,
    seed: int,
    latency: float,
    bag: EpisodeBag | None = None,
) -> Episode:
    """Run one episode, in which each inference takes `latency` seconds."""
    supervisor.latency = latency
    try:
        return _LockStep(scene, supervisor, seed, bag).run()
    finally:
        supervisor.collect()


def resting_action(scene: Scene, info: PolicyInfo, last: Array | None) -> Array:
    """Return the action [width] that keeps the robot where the `last` one, or its reset, put it."""
    columns = ChunkLayout(scene.robot, info).actions
    state = zip(scene.robot.state, scene.simulator.state(), strict=False)
    measured = {column.source: column.to_ros(value) for column, value in state}
    if last is None:
        last = np.array([each.to_policy(measured.get(each.source, 0.0)) for each in columns])
    still = np.array([each.to_policy(0.0) for each in columns])
    return np.where([each.space in (*DELTAS, *VELOCITIES) for each in columns], still, last)


class _LockStep:
    def __init__(
        self, scene: Scene, supervisor: ChargedSupervisor, seed: int, bag: EpisodeBag | None
    ) -> None:
        self._scene, self._supervisor, self._bag = scene, supervisor, bag
        self._stepper = Stepper(scene, seed)
        self._now = self._stepper.stamp - to_ns(_SETTLING)
        supervisor.now = lambda: self._now
        settings, robot = scene.settings.executor, scene.robot
        self._pipeline = Pipeline(
            scene.settings.policy_node, robot, supervisor, steady=lambda: to_seconds(self._now)
        )
        self._feedback = Feedback(HeartbeatMonitor(settings.heartbeat_timeout))
        self._executor = Executor(
            settings, scene.driven, self._feedback, lambda: ClockReading(self._now, self._now, True)
        )
        self._watched = StateReader(
            watched_columns(scene.driven),
            in_action_frame(scene.driven),
            str,
            Sampling(settings.joint_timeout, age_parameter="joint_timeout"),
        )
        self._tick = to_ns(1 / settings.command_rate)
        self._action = resting_action(scene, supervisor.info, None)
        self._rendered = 0
        self._reported: tuple[object, int] = (None, 0)

    def run(self) -> Episode:
        stepper, executor, episode = self._stepper, self._executor, self._stepper.episode
        self._enable()
        self._pipeline.activate()
        if self._bag:
            self._bag.add_task(self._scene.settings.policy_node.task, self._now)
        played_at = self._now
        while not episode.outcome:
            self._now = frame = stepper.stamp
            self._sense()
            self._work(frame)
            action, waiting = self._commanded_action(), executor.state is not State.PLAYING
            end = frame + self._pipeline.layout.step - self._tick // 10
            for now in range(frame + self._tick, end, self._tick):
                self._now = now
                self._work(frame)
            stepper.step(action, waiting=waiting)
            if not waiting:
                played_at = frame
            if executor.state.mode == Mode.FAULT and not episode.success:
                episode.outcome, episode.reason = "fault", executor.reason
            elif frame - played_at > _PATIENCE + to_ns(self._supervisor.latency):
                raise VlaError(f"No chunk was played. {self._cause_of_silence()}")
        episode.reason = episode.reason or executor.slowdown.summary
        return episode

    def _enable(self) -> None:
        """Leave the executor as a move home does, with the controllers holding its commands."""
        executor, has_held = self._executor, False
        for now in range(self._now, self._stepper.stamp, to_ns(_SETTLING / 20)):
            self._now = now
            self._sense()
            if not executor.state.is_enabled and (refusal := executor.enable()):
                raise VlaError(f"The executor cannot be enabled. {refusal}")
            if executor.state is State.HOLDING and not has_held:
                has_held, positioned = True, [o for o in executor.outputs if o.positioned_joints]
                if positioned:
                    executor.play_own(pose_chunk(positioned, {}, executor.tick), "")
            executor.update()
        self._now = self._stepper.stamp

    def _sense(self) -> None:
        """Publish the simulator's state to both nodes."""
        values = self._scene.measurements()
        for topic, message in self._scene.sensors.messages(self._now, values, empty_message):
            self._publish(topic, message)
            self._watched.feed(topic, message, self._now)
        self._feedback.note_state(self._watched, self._now)

    def _work(self, frame: int) -> None:
        """Run both nodes once. The simulator's state is that of the time `frame`."""
        pipeline, executor = self._pipeline, self._executor
        if self._rendered != frame and pipeline.may_use_frame(frame):
            self._render(frame)
        was_idle = self._supervisor.idle
        chunks = pipeline.step(self._now)
        if was_idle and not self._supervisor.idle:  # with no latency, its result is due at once
            chunks += pipeline.step(self._now)
        self._feedback.heartbeat.note_heartbeat(Heartbeat(), to_seconds(self._now))
        for chunk in chunks:
            executor.offer(chunk)
            if self._bag:
                self._bag.add_chunk(chunk, self._now)
        executor.update()
        key, reported_at = self._reported
        if executor.state_key() != key or self._now - reported_at >= _REPORT_PERIOD:
            self._reported = executor.state_key(), self._now
            pipeline.note_report(report := executor.report())
            if self._bag:
                self._bag.add_report(report)

    def _render(self, frame: int) -> None:
        self._rendered = frame
        for name, camera in self._scene.cameras.items():
            picture = self._scene.simulator.picture(camera)
            fill_image(message := empty_message(IMAGES[0]), frame, picture)
            self._publish(self._scene.robot.cameras[name].topic, message)

    def _publish(self, topic: str, message: Any) -> None:
        if topic in self._pipeline.topics and self._now >= self._stepper.stamp:
            self._pipeline.feed(topic, message, self._now)
        if self._bag:
            self._bag.add(topic, message, self._now)

    def _commanded_action(self) -> Array:
        """Return the executor's commands in the policy's units. A delta is commanded as a speed."""
        executor, step = self._executor, self._scene.robot.step
        commands = executor.outputs.command(executor.tick) if executor.state.is_commanding else {}
        for index, column in enumerate(self._pipeline.layout.actions):
            if (value := commands.get(column.name)) is not None:
                self._action[index] = column.to_policy(
                    value * step if column.space in DELTAS else value
                )
        return self._action

    def _cause_of_silence(self) -> str:
        executor, pipeline = self._executor, self._pipeline
        statuses = pipeline.policy_status(), pipeline.sensor_status(self._now)
        causes = [executor.last_refusal, executor.waiting_for, *(each.message for each in statuses)]
        return " ".join(cause for cause in causes if cause and cause != "OK")
