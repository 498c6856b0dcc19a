"""Drives all of a robot's outputs as one."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.gripper_monitor import GripperMonitor
from vla_ros.executor.named_poses import NamedPose
from vla_ros.executor.outputs.output import Command, Output, OutputContext
from vla_ros.executor.playback import Playback
from vla_ros.executor.preview import Previewer
from vla_ros.executor.validation import check_settings, output_kind, unused_settings
from vla_ros.robot.robot import Robot
from vla_ros.settings.executor import ExecutorSettings


class OutputGroup:
    """Building one validates the settings against the URDF, and raises SettingsError."""

    def __init__(self, settings: ExecutorSettings, robot: Robot, feedback: Feedback) -> None:
        check_settings(settings, robot)
        self.robot, self._feedback, self._blend_time = robot, feedback, settings.blend_time
        built = {}
        for name in robot.outputs:
            context = OutputContext(name, settings, robot, feedback, self._is_behind)
            built[name] = output_kind(name, robot).build(context)
        # Grippers come last, since they ask where the arm has got to.
        self._named = sorted(built.items(), key=lambda each: not each[1].needs_listener)
        self.outputs = [output for _, output in self._named]
        self.poses = {
            name: NamedPose(name, pose.position, robot, self.outputs)
            for name, pose in settings.pose.items()
        }
        self._unused = [each.message for each in unused_settings(robot)]
        self._grippers = _gripper_monitors(robot)
        self.previewer = Previewer(robot, feedback)

    def __iter__(self) -> Iterator[Output]:
        return iter(self.outputs)

    @property
    def clamps(self) -> Counter[str]:
        return sum((output.clamps for output in self), Counter())

    def first(self, ask: Callable[[Output], str | None]) -> str | None:
        """The first answer that any output gives."""
        return next(filter(None, map(ask, self)), None)

    def play(self, playback: Playback, tick: Tick) -> None:
        """Fit the chunk's clock to all limits. A named pose's chunk may leave some outputs out."""
        outputs = [output for output in self if output.names[0] in playback.chunk.names]
        demands = [each for output in outputs for each in output.demands(playback, tick)]
        playback.fit(demands, tick.now, max(output.lead for output in outputs), self._blend_time)
        for output in outputs:
            output.play(playback)
        playback.scale(self.pace(tick), tick.now)

    def pace(self, tick: Tick) -> float:
        return min(output.pace(tick) for output in self)

    def progress(self, tick: Tick) -> Array:
        return np.concatenate([output.progress(tick) for output in self])

    def update(self, tick: Tick, *, live: bool) -> dict[str, Command]:
        """Return what to send, by output. In a dry run that is nothing."""
        commands = {name: c for name, output in self._named if (c := output.update(tick))}
        if live and self._grippers:
            commanded, measured = self.command(tick), self._feedback.positions
            for name in self._grippers.keys() & commanded.keys() & measured.keys():
                self._grippers[name].note(commanded[name], measured[name], tick.steady)
        return commands if live else {}

    def owed_zeros(self, tick: Tick) -> dict[str, Command]:
        return {name: zero for name, output in self._named if (zero := output.owed_zero(tick))}

    def command(self, tick: Tick) -> dict[str, float]:
        return {name: value for output in self for name, value in output.command(tick).items()}

    def is_moving(self, tick: Tick) -> bool:
        return any(output.is_moving(tick) for output in self)

    def warnings(self) -> list[str]:
        stuck = [monitor.warning for monitor in self._grippers.values() if monitor.warning]
        return [*self._unused, *(each for output in self for each in output.warnings()), *stuck]

    def _is_behind(self, tick: Tick) -> bool:
        return any(output.is_behind(tick) for output in self)


def _gripper_monitors(robot: Robot) -> dict[str, GripperMonitor]:
    monitors = {}
    for output in robot.outputs.values():
        for name in output.joints:
            travel = robot.joint(name).travel
            if output.low is not None and output.high is not None:
                travel = abs(output.high - output.low)
            elif not robot.is_gripper(name):
                continue
            if 0 < travel < math.inf:
                monitors[name] = GripperMonitor(name, travel)
    return monitors
