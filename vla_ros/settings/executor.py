"""The executor's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vla_ros.settings.declaration import parameter
from vla_ros.settings.robot import RobotSettings


@dataclass(frozen=True)
class OutputSettings:
    """output.NAME.*: one controller, and the columns of a chunk that go to it."""

    type: str = parameter("", "The kind of output. See the table in controllers.md.")
    topic: str = parameter("", "The controller's command topic, or its action.")
    joints: tuple[str, ...] = parameter(
        (), "The columns that it plays. Give the controller's order if it has no `joints` to ask."
    )
    controller: str = parameter(
        "",
        "The ros2_control controller's node, whose state and joints are checked. Unset: the "
        "namespace of `topic`. none: check only that something listens.",
    )
    max_linear_speed: float | None = parameter(
        None, "Maximum linear speed (m/s).", limits=(1e-6, 100.0)
    )
    max_angular_speed: float | None = parameter(
        None, "Maximum angular speed (rad/s).", limits=(1e-6, 100.0)
    )
    workspace_min: tuple[float, ...] = parameter(
        (), "pose: the lowest x, y and z of the tool, in `action_frame` (m)."
    )
    workspace_max: tuple[float, ...] = parameter((), "pose: the highest x, y and z (m).")
    axes: tuple[str, ...] = parameter(
        (),
        "base: the axis that each column drives. Unset: by the names base.vx, base.vy and base.wz.",
        choices=("vx", "vy", "wz"),
    )
    stamped: bool = parameter(False, "base: send TwistStamped instead of Twist.")
    threshold: float | None = parameter(
        None, "Grippers: open/close threshold, in the joint's ROS units."
    )
    hysteresis: float | None = parameter(
        None,
        "Grippers: width of the band around the threshold in which nothing changes.",
        limits=(0.0, 1e6),
    )
    low: float | None = parameter(None, "Grippers: the position to send below the band.")
    high: float | None = parameter(None, "Grippers: the position to send above the band.")
    max_effort: float = parameter(
        0.0, "gripper_action: the goal's maximum effort (N or N m).", limits=(0.0, 1e6)
    )

    def __post_init__(self) -> None:
        # Other packages add types, so the parameter has no `choices` that would normalize it.
        object.__setattr__(self, "type", self.type.strip().lower())


@dataclass(frozen=True)
class PoseSettings:
    """pose.NAME.*: a pose that the GoToPose action moves to."""

    position: tuple[float, ...] = parameter(
        (), "One position per joint of `joints`, in that order (rad or m)."
    )


@dataclass(frozen=True)
class ExecutorSettings(RobotSettings):
    """A tolerance in radians stands for a fifth as many metres on a prismatic joint."""

    policy_node: str = parameter("vla_policy", "The node whose chunks and heartbeat are used.")
    speed_scale: float = parameter(
        1.0,
        "Scales the playback speed and the velocity limits. Braking is not slowed.",
        limits=(0.01, 1.0),
        live=True,
    )
    dry_run: bool = parameter(False, "Compute and report commands, but send none.", live=True)
    max_acceleration: float | None = parameter(
        None,
        "Maximum angular acceleration (rad/s²). Unset: 7.5 for a joint, a tool or a base, and 30 "
        "for a gripper.",
        limits=(0.001, 1e4),
    )
    max_linear_acceleration: float | None = parameter(
        None,
        "Maximum linear acceleration (m/s²). Unset: 4 for a joint or a tool, and 1 for a base.",
        limits=(0.001, 1e4),
    )
    stop_time: float = parameter(
        0.5,
        "Maximum braking time (s). Speeds stay below the acceleration times this.",
        limits=(0.01, 5.0),
    )
    max_following_error: float = parameter(
        0.5,
        "Distance between a joint's command and its state that is a FAULT (rad).",
        limits=(0.001, 1e4),
    )
    max_start_distance: float = parameter(
        1.0,
        "A chunk that starts further than this from the robot is refused (rad). 0: no limit.",
        limits=(0.0, 1e4),
    )
    max_limit_violation: float = parameter(
        0.2,
        "Enabling is refused while a joint is further than this outside its limits (rad).",
        limits=(0.0, 1e4),
    )
    max_state_jump: float = parameter(
        0.1,
        "Largest trusted jump of a joint state, beyond what 3 rad/s explains (rad). 0: trust all.",
        limits=(0.0, 1e4),
    )
    relief_speed: float = parameter(
        0.2,
        "Speed at which a blocked joint's command backs off (rad/s). 0: it stays.",
        limits=(0.0, 1.0),
    )
    blend_time: float = parameter(
        0.2, "Minimum time over which a chunk blends into the last (s).", limits=(0.01, 10.0)
    )
    command_rate: float = parameter(
        100.0, "Rate of streamed commands and of all checks (Hz).", limits=(20.0, 1000.0)
    )
    window: float = parameter(
        0.2, "How long each trajectory follows the chunk before it brakes (s).", limits=(0.08, 2.0)
    )
    command_delay: float = parameter(
        0.03,
        "Maximum time for a trajectory to reach its controller, and maximum clock offset (s).",
        limits=(0.0, 1.0),
    )
    joint_timeout: float = parameter(
        0.25,
        "Time without a joint's or a controller's state that is a FAULT (s).",
        limits=(0.01, 60.0),
    )
    heartbeat_timeout: float = parameter(
        0.5, "Time without the policy node's heartbeat that is a FAULT (s).", limits=(0.15, 60.0)
    )
    settle_time: float = parameter(
        1.0,
        "How long chunks must keep the arm in one place for a task to have settled (s at full "
        "speed).",
        limits=(0.01, 3600.0),
    )
    settle_tolerance: float = parameter(
        0.03,
        "Motion that still counts as settled (rad).",
        limits=(0.0, 1e4),
    )
    deadman_topic: str = parameter(
        "", "Bool or Joy topic that must keep saying true, or the arm brakes and waits."
    )
    deadman_button: int = parameter(
        -1, "The dead-man's index in Joy's buttons. -1: the topic is a Bool.", limits=(-1, 1000)
    )
    deadman_timeout: float = parameter(
        0.25,
        "Time without a message after which the dead-man is released (s).",
        limits=(0.01, 60.0),
    )
    takeover_topic: str = parameter(
        "", "Bool or Joy topic that is true while a person moves the robot."
    )
    takeover_button: int = parameter(
        -1, "The take-over's index in Joy's buttons. -1: the topic is a Bool.", limits=(-1, 1000)
    )
    pose: Mapping[str, PoseSettings] = field(default_factory=dict)
    output: Mapping[str, OutputSettings] = field(default_factory=dict)
