"""The interface between the executor and one controller, and the record of a kind of output."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.errors import listing
from vla_ros.core.observation import Array
from vla_ros.executor.clock import Tick
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.joint_group import JointGroup
from vla_ros.executor.playback import Playback
from vla_ros.executor.retiming import Demand
from vla_ros.robot.codecs.array import ArrayCommand
from vla_ros.robot.columns import Source
from vla_ros.robot.joints import ARM_ACCELERATION, ARM_LINEAR_ACCELERATION, Joint
from vla_ros.robot.robot import Robot
from vla_ros.settings.executor import ExecutorSettings, OutputSettings


class Command(Protocol):
    """What an output sends. robot/codecs has one for each type of message."""

    def fill(self, message: Any) -> None:
        """Write it into an empty message of the output's `OutputKind.interface`."""


@dataclass(frozen=True)
class OutputContext:
    """All that an output is built from."""

    name: str
    executor: ExecutorSettings
    robot: Robot
    feedback: Feedback
    arm_is_behind: Callable[[Tick], bool]
    """Whether any output's command lags behind the row that is due."""

    @property
    def settings(self) -> OutputSettings:
        return self.robot.outputs[self.name]

    def joints(self) -> list[Joint]:
        """The output's columns, taken as joints."""
        return [self.robot.joint(name) for name in self.settings.joints]

    def cartesian_limits(
        self, default_acceleration: float = ARM_LINEAR_ACCELERATION
    ) -> tuple[list[float], list[float]]:
        """The speeds and the accelerations: linear in m, then angular in rad. Unset is 0."""
        output, executor = self.settings, self.executor
        speeds = [output.max_linear_speed or 0.0, output.max_angular_speed or 0.0]
        linear = executor.max_linear_acceleration or default_acceleration
        return speeds, [linear, executor.max_acceleration or ARM_ACCELERATION]


@dataclass(frozen=True)
class OutputKind:
    """One value of `output.NAME.type`."""

    name: str
    build: Callable[[OutputContext], "Output"]
    interface: Callable[[OutputSettings], str] | str | None
    """The ROS type that it sends, such as std_msgs/msg/Float64MultiArray; None sends nothing."""
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """The `output.NAME.*` keys that it uses beside `type`, `topic`, `joints` and `controller`."""
    widths: tuple[int, ...] = ()
    """The numbers of columns that it takes. Empty: any."""
    measures: Callable[[tuple[str, ...]], Mapping[str, Source]] = lambda columns: {}
    """Returns, for its columns, what it needs in `Feedback.positions` and under which names."""
    uses_joint_limits: bool = False
    watches_all_joints: bool = False
    """Whether it needs `Feedback.all_joints`."""
    keeps_moving: bool = False
    """Whether its last command goes on moving the robot, so that it needs the watchdog."""

    def interface_for(self, settings: OutputSettings) -> str | None:
        return self.interface(settings) if callable(self.interface) else self.interface


class Output:
    """Plays some columns of each chunk on one controller.

    The executor calls `observe` on every tick. Between `start` and the end of a stop it also calls
    `update`. Each `*_problem` method returns a sentence for the user, or None if all is well.
    This class itself accepts its columns and sends nothing.
    """

    needs_listener = True
    """Whether it is unsafe to start before the controller receives our messages."""

    def __init__(
        self,
        context: OutputContext,
        spaces: Sequence[tuple[Space, ...]],
        joints: Sequence[Joint] = (),
    ) -> None:
        """`joints` are those whose readings it starts from, and which are checked."""
        self._settings, self._feedback = context.executor, context.feedback
        self._group = JointGroup(joints, context.executor, context.feedback)
        self._playback: Playback | None = None
        self.names, self._robot = context.settings.joints, context.robot
        self.spaces = spaces
        """The spaces that each column accepts."""
        self.positioned_joints: Sequence[Joint] = ()
        """The joints that it can take to a named pose: all of its columns, or none."""
        self.controller = context.feedback.controllers[context.name]
        self.clamps: Counter[str] = Counter()
        self.seam = 0.0
        """The largest gap between the last command and the chunk that followed it."""
        self._live, self._restarts = False, 0

    def start(self, tick: Tick, *, live: bool) -> None:
        """Take command from where the robot is, at rest. `live` is false in a dry run."""
        self._live, self._restarts, self._playback = live, self.controller.restarts, None

    def play(self, playback: Playback) -> None:
        """Go over to this chunk, or to its new speed."""
        self._playback = playback

    def demands(self, playback: Playback, tick: Tick) -> Sequence[Demand]:
        """What its limits ask of the clock of a chunk, which it is then given to `play`."""
        return ()

    @property
    def lead(self) -> int:
        """How long a new command needs to take effect (ns)."""
        return 0

    def pace(self, tick: Tick) -> float:
        """How fast its controller and robot can follow, from 0 to 1. The slowest sets the pace."""
        return 1.0

    def stop(self) -> None:
        """Brake, and then hold."""
        self._playback = None

    def update(self, tick: Tick) -> Command | None:
        """Advance by one tick. Returns what to send, if anything."""
        return None

    def command(self, tick: Tick) -> Mapping[str, float]:
        """What the controller is being asked for at this moment, by column."""
        return {}

    def owed_zero(self, tick: Tick) -> Command | None:
        """The command that stops the robot, for as long as ours may still be moving it."""
        return None

    def observe(self, tick: Tick) -> None:
        """Take note of the feedback. It is called in every state."""
        self._group.observe(tick)

    def release(self, tick: Tick) -> None:
        """Stop without relying on the controller, which is not where we have commanded it."""
        self.stop()

    def relieve(self, tick: Tick, speed_scale: float) -> None:
        """Begin to back off from an obstacle, where that is safe. It follows a fault, at rest."""
        return

    def progress(self, tick: Tick) -> Array:
        """Values that change as the robot moves, in radians or in multiples of `Joint.unit`."""
        return np.array(list(self.command(tick).values()))

    def is_moving(self, tick: Tick) -> bool:
        return False

    def has_arrived(self, tick: Tick) -> bool:
        """Whether nothing is left to do once the rows have run out."""
        return True

    def is_behind(self, tick: Tick) -> bool:
        """Whether limits keep the command well behind the row that is due."""
        return False

    def is_displaced(self, tick: Tick) -> bool:
        """Whether something else has moved the robot while this output was at rest and silent."""
        return False

    def format_problem(self, chunk: Chunk) -> str | None:
        """Why its columns of this chunk make no sense. It completes "A chunk was refused: "."""
        return None

    def target_problem(self, playback: Playback, tick: Tick) -> str | None:
        """Why this chunk starts too far from the robot. It completes the same sentence."""
        return None

    def start_problem(self, tick: Tick, *, live: bool) -> str | None:
        """Why it must not start."""
        if live and (problem := self.controller_problem(tick)):
            return problem
        # A simulator's reset makes true readings jump.
        needs_readings = live and not tick.simulated and self._starts_from_readings
        return self._group.start_problem(needs_readings=needs_readings)

    def wait_reason(self, tick: Tick) -> str | None:
        """What it must wait for before it starts to send."""
        if self.controller.pending:
            return f"The controller of {self.controller.topic} has not answered yet."
        if self.controller.listening and not self.controller.guarded:
            return f"The watchdog for {self.controller.topic} is starting."
        return self._unheard() or self._group.wait_reason(needs_readings=self._starts_from_readings)

    def controller_problem(self, tick: Tick) -> str | None:
        """Why the controller cannot take our commands."""
        if self.controller.inactive:
            return f"The controller of {self.controller.topic} is not active. Activate it."
        if self.controller.unreadable:
            return (
                f"Without control_msgs, it cannot be checked that the controller of "
                f"{self.controller.topic} is active, follows, and runs at full speed. Install "
                "ros-$ROS_DISTRO-control-msgs, or set `output.NAME.controller: none` to go without."
            )
        return None

    def control_problem(self, tick: Tick) -> str | None:
        """Why the controller can no longer be trusted to have our last command."""
        if problem := self.controller_problem(tick):
            return problem
        if self.controller.restarts != self._restarts:
            return f"The controller of {self.controller.topic} has been restarted."
        if not self.controller.guarded:
            return f"The watchdog for {self.controller.topic} has died."
        return self._unheard()

    def following_problem(self, tick: Tick) -> str | None:
        """Why the robot is not doing what it is commanded."""
        return None

    def warnings(self) -> Iterator[str]:
        """Sentences for the log and the diagnostics. Each keeps its text while its cause lasts."""
        if others := self.controller.other_publishers:
            yield (
                f"{listing(others)} can also publish on {self.controller.topic}. Only one node at "
                "a time may move the robot."
            )
        yield from self._group.warnings()

    @property
    def _starts_from_readings(self) -> bool:
        return bool(np.isnan(self._held_commands()).any())

    def _held_commands(self) -> Array:
        """The position that the controller holds each joint at; NaN where that is unknown."""
        return self._group.held_commands()

    def _unheard(self) -> str | None:
        if self.controller.listening or not self.needs_listener:
            return None
        return f"Nothing listens on {self.controller.topic}."

    def _joints_problem(self) -> str | None:
        theirs, ours = self.controller.joints, [joint.ros_name for joint in self._group.joints]
        if theirs is None or sorted(theirs) == sorted(ours):
            return None
        return (
            f"The controller of {self.controller.topic} has the joints {listing(theirs)}, but its "
            f"output has {listing(ours)}. Correct `output.NAME.joints` or `.topic`."
        )

    def _in_controller_order(self, values: Array) -> ArrayCommand:
        """Make a message without names from one value per column."""
        order = self._robot.in_controller_order(self.names, self.controller.joints)
        return ArrayCommand(values[[self.names.index(name) for name in order]])
