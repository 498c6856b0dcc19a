"""A simulator that runs on its own clock behind trajectory controllers, and judges trials."""

from dataclasses import replace

import numpy as np

from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError
from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns
from vla_ros.robot.columns import Column
from vla_ros.sim.episode import Episode, Stepper
from vla_ros.sim.scene import Scene
from vla_ros.sim.trajectory_controller import TrajectoryController

_POSITIONS = (Space.JOINT_POSITION, Space.GRIPPER, Space.UNKNOWN)
_CARRYING_SPEED = 1.0  # in `Joint.unit`s per second
_STANDING = 1.0  # s after a reset, in which the executor sees the robot stand still
_PATIENCE = 20.0  # s of a trial in which the robot may wait for a chunk without using up its steps


class RunningRobot:
    """Call `step` at `control_rate`. Times are in ns, and positions in ROS units.

    A reset would look like a failed encoder. So the joints are reported to glide to their new
    places, as if a person carried them there, and the physics waits meanwhile.
    """

    def __init__(self, scene: Scene, seed: int) -> None:
        self._scene, self._columns = scene, _action_columns(scene)
        self._stepper = Stepper(scene, seed)
        self._is_judging = self._is_commanded = False
        self._waited = 0.0
        self._glide: list[dict[str, float]] = []
        self._appearance: bytes | None = None
        self._pictures: dict[str, Array] = {}
        self._action = self._resting_positions()
        self._indices = {
            name: [index for index, each in enumerate(self._columns) if each.name in output.joints]
            for name, output in scene.driven.outputs.items()
        }
        self.controllers = {
            name: TrajectoryController(
                [scene.driven.ros_name(self._columns[index].name) for index in indices],
                self._action[indices],
            )
            for name, indices in self._indices.items()
        }
        """The controller of each output."""

    @property
    def is_resetting(self) -> bool:
        return bool(self._glide)

    def measurements(self) -> dict[str, float]:
        """Return the value of each column of the state."""
        return self._scene.measurements() | (self._glide[0] if self._glide else {})

    def picture(self, camera: str) -> Array:
        """Return a camera's frame. A scene that stands still is rendered only once."""
        simulator = self._scene.simulator
        if (appearance := simulator.appearance()) is None or appearance != self._appearance:
            self._appearance, self._pictures = appearance, {}
        if camera not in self._pictures:
            self._pictures[camera] = simulator.picture(camera)
        return self._pictures[camera]

    def command(self, output: str, trajectory: object, now: int) -> None:
        """Give a JointTrajectory to an output's controller. The first starts a trial's time."""
        if not self.is_resetting:
            self.controllers[output].receive(trajectory, now)
            self._is_commanded = True

    def begin_trial(self, seed: int) -> None:
        """Reset the scene. The trial may start when `is_resetting` is false again."""
        robot, before = self._scene.driven, self.measurements()
        self._stepper, self._is_judging = Stepper(self._scene, seed), True
        self._is_commanded, self._waited, self._action = False, 0.0, self._resting_positions()
        for name, indices in self._indices.items():
            self.controllers[name].activate(self._action[indices])

        after, step = self._scene.measurements(), self._scene.robot.step
        moves = {name: after[name] - before[name] for name in robot.state_joints}
        distance = max((abs(x) / robot.joint(name).unit for name, x in moves.items()), default=0)
        left = np.linspace(1, 0, 2 + int(distance / _CARRYING_SPEED / step)).tolist()
        self._glide = [{name: after[name] - part * x for name, x in moves.items()} for part in left]
        self._glide += [{}] * (to_ns(_STANDING) // to_ns(step))

    def step(self, now: int) -> Episode | None:
        """Apply what the controllers command at `now`. Return a trial once it has its verdict."""
        if self._glide:
            del self._glide[0]
            return None
        before = self._action.copy()
        for name, indices in self._indices.items():
            self._action[indices] = self.controllers[name].sample(now)[0]
        pairs = zip(self._columns, self._action.tolist(), strict=True)
        row = np.array([column.to_policy(position) for column, position in pairs], np.float32)
        if not self._is_judging:
            self._scene.simulator.step(row)
        elif self._is_commanded:
            waiting = self._waited < _PATIENCE and np.array_equal(before, self._action)
            if waiting:
                self._waited += self._scene.robot.step
            self._stepper.step(row, waiting=waiting)
            self._is_judging = not self._stepper.episode.outcome
            return None if self._is_judging else self._stepper.episode
        return None

    def _resting_positions(self) -> Array:
        values = self._scene.measurements()
        by_source = {column.source: values[column.name] for column in self._scene.robot.state}
        return np.array([by_source.get(column.source, 0.0) for column in self._columns])


def _action_columns(scene: Scene) -> tuple[Column, ...]:
    """Raise SettingsError unless trajectory controllers can give the simulator its actions."""
    robot, width = scene.robot, scene.simulator.action_width
    columns = replace(robot, action_names=robot.action_names or robot.state_names).actions
    if len(columns) != width or any(column.space not in _POSITIONS for column in columns):
        raise SettingsError(
            f"As a ROS robot, the simulator takes only joint positions. Name its {width} actions "
            "in `action_names`, with `action_space: joint_position`."
        )
    for name, output in scene.driven.outputs.items():
        if output.type != "trajectory":
            raise SettingsError(
                "As a ROS robot, the simulator has only trajectory controllers. Set "
                f"`output.{name}.type` to trajectory."
            )
    return columns
