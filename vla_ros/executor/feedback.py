"""What the executor is told about the robot and the policy node.

The ROS layer writes these records and the executor reads them. They outlive a deactivation.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vla_ros.core.units import to_seconds
from vla_ros.executor.heartbeat import HeartbeatMonitor
from vla_ros.executor.joint_history import JointHistory
from vla_ros.sensing.state import StateReader


@dataclass(frozen=True)
class ControllerReference:
    """One message of joint_trajectory_controller's `~/controller_state`."""

    stamp: int
    """The controller's ROS time (ns)."""
    received_at: float
    """The steady time (s)."""
    positions: Mapping[str, float]
    outputs: Mapping[str, float]
    """The positions that the hardware has been given, one cycle ahead. It may be empty."""
    speed_scaling: float = 1.0

    def __post_init__(self) -> None:
        """Leave out what is not finite, as for a joint that its hardware does not read."""
        for name in ("positions", "outputs"):
            known = {joint: x for joint, x in getattr(self, name).items() if math.isfinite(x)}
            object.__setattr__(self, name, known)


@dataclass(frozen=True)
class GripperResult:
    """The end of a gripper action's goal."""

    status: str
    """succeeded, aborted or canceled; lost if the server has rejected or forgotten the goal."""
    received_at: float
    """The steady time (s)."""
    stalled: bool = False
    position: float = math.nan


@dataclass
class ControllerStatus:
    """The controller behind one output. A plain driver leaves all but `listening` as it is."""

    topic: str = ""
    listening: bool = True
    """Whether anything other than a recorder receives the commands."""
    pending: bool = False
    """Whether answers about it are still expected."""
    inactive: bool = False
    """Whether it is known not to be active."""
    unreadable: bool = False
    """Whether it publishes a state that we lack the message type for."""
    is_servo: bool = False
    """Whether it publishes `~/status`, as MoveIt Servo does, which needs joint states to run."""
    guarded: bool = True
    """Whether the watchdog can reach it, where its output needs that."""
    restarts: int = 0
    """How often it has changed its lifecycle state or subscribed anew, and so lost our command."""
    joints: tuple[str, ...] | None = None
    """The names of its joints, in the order of its arrays."""
    reference: ControllerReference | None = None
    other_publishers: tuple[str, ...] = ()
    """The other nodes that publish on its command topic."""
    result: GripperResult | None = None
    """The result of the newest goal, until its output has taken it."""

    @property
    def is_ready(self) -> bool:
        """Whether a command that is sent now takes effect, as far as is known."""
        return self.listening and not (self.pending or self.inactive)


@dataclass
class Feedback:
    """All that one configuration of the executor is told."""

    heartbeat: HeartbeatMonitor
    positions: Mapping[str, float] = field(default_factory=dict)
    """The newest measured position of each joint."""
    measured_at: float = math.inf
    """When the oldest of `positions` arrived, on the steady clock (s)."""
    all_joints: dict[str, float] = field(default_factory=dict)
    """Every position on the joint topics, by ROS name, if an output's kind asks for them."""
    problem: str | None = None
    """Why the measurements cannot be trusted."""
    deadman_released: bool = False
    taken_over: bool = False
    """Whether a person is moving the robot."""
    controllers: dict[str, ControllerStatus] = field(
        default_factory=lambda: defaultdict(ControllerStatus)
    )
    """The controller of each output, by the output's name."""
    histories: dict[str, JointHistory] = field(default_factory=lambda: defaultdict(JointHistory))
    """The history of each joint, by its name. The executor keeps these itself."""

    def note_state(self, state: StateReader, now: int, other_problems: Sequence[str] = ()) -> None:
        """Take the newest positions unless they have a problem. `now` is the steady clock (ns)."""
        problems = state.problems(now)
        self.problem = " | ".join([*map(str, problems), *other_problems]) or None
        if (sources := state.sources) and not problems:
            self.positions = {n: x for source in sources for n, x in source.newest().items()}
            self.measured_at = to_seconds(min(source.newest_complete for source in sources))
