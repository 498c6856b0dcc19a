"""The parameters that describe a robot, other than the executor's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import MAX_IMAGE_SIDE
from vla_ros.settings.declaration import parameter


@dataclass(frozen=True)
class JointSettings:
    """The parameters `joint.NAME.*`, for one joint, one tool or one column."""

    topic: str = parameter(
        "",
        "The joint's JointState topic, a tool's PoseStamped or a wrench's WrenchStamped. Unset: "
        "for a joint, any of `joint_topics`.",
    )
    ros_name: str = parameter(
        "", "The joint's name in ROS messages and the URDF, or a tool's link. Unset: NAME."
    )
    type: str = parameter(
        "",
        "The joint's type. Unset: from the URDF, or revolute.",
        choices=("revolute", "continuous", "prismatic"),
    )
    scale: float = parameter(0.0, "Policy value = scale * ROS value + offset. 0: from `units`.")
    offset: float = parameter(0.0, "Added after `scale`, in the policy's units.")
    center: float | None = parameter(
        None,
        "A typical training value, in the policy's units, to choose among whole turns and signs.",
    )
    min_position: float | None = parameter(None, "Lower limit (rad or m). The URDF's applies too.")
    max_position: float | None = parameter(None, "Upper limit (rad or m). The URDF's applies too.")
    max_velocity: float | None = parameter(
        None, "Velocity limit (rad/s or m/s). The URDF's applies too.", limits=(1e-6, 1e6)
    )
    max_acceleration: float | None = parameter(
        None, "Acceleration limit (rad/s² or m/s²), in place of the default.", limits=(1e-6, 1e6)
    )


@dataclass(frozen=True)
class RobotSettings:
    """The parameters of the robot that both nodes read, from one file."""

    autostart: bool = parameter(False, "Configure and activate at start. It never enables motion.")
    joints: tuple[str, ...] = parameter(
        (),
        "The state's columns in training order: joints, or names such as `elbow.vel`, `tool.x`, "
        "`base.vx` and `wrench.fz`.",
    )
    joint_topics: tuple[str, ...] = parameter(
        ("joint_states",), "JointState topics, merged by joint name."
    )
    grippers: tuple[str, ...] = parameter(
        (), "Gripper columns. They are absolute, and exempt from `units` and the following error."
    )
    action_frame: str = parameter("", "The frame_id of Cartesian actions.")
    urdf: str = parameter(
        "",
        "URDF file with the joints' types, limits and kinematics. Unset: the executor takes "
        "limits from the robot_description topic.",
        is_path=True,
    )
    tool_pose_topic: str = parameter("", "PoseStamped topic with the tool's measured pose.")
    tool_link: str = parameter(
        "", "The tool's link in the URDF, to compute its pose where there is no `tool_pose_topic`."
    )
    base_link: str = parameter(
        "", "The frame of the tool's measured pose. Unset: its topic's, or the URDF's root link."
    )
    odometry_topic: str = parameter("odom", "Odometry topic with a mobile base's velocity.")
    joint: Mapping[str, JointSettings] = field(default_factory=dict)


def _check_rotation(degrees: int) -> None:
    if degrees not in (90, 180, 270):
        raise SettingsError(f"it must be 0, 90, 180 or 270, not {degrees}.")


@dataclass(frozen=True)
class CameraSettings:
    """The parameters `camera.NAME.*`, for one camera."""

    topic: str = parameter("", "Image or CompressedImage topic. Unset: NAME/image_raw.")
    reliability: str = parameter(
        "auto",
        "QoS of the subscription. auto follows the publisher.",
        choices=("auto", "reliable", "best_effort"),
    )
    crop: tuple[int, ...] = parameter(
        (),
        "The part of the published frame to keep: [left, top, width, height] in pixels.",
        limits=(0, MAX_IMAGE_SIDE),
    )
    rotation: int = parameter(
        0, "Clockwise turn after the crop: 0, 90, 180 or 270 degrees.", check=_check_rotation
    )
    flip: str = parameter(
        "",
        "Mirror the frame after the rotation. horizontal swaps left and right.",
        choices=("horizontal", "vertical"),
    )
    resize: tuple[int, ...] = parameter(
        (),
        "Stretch the frame to [width, height] in pixels after the rotation, as its recorder did.",
        limits=(1, MAX_IMAGE_SIDE),
    )
    swap_red_blue: bool = parameter(False, "Exchange the red and blue channels.")

    def __post_init__(self) -> None:
        if len(self.resize) not in (0, 2):
            raise SettingsError(
                f"`camera.NAME.resize` is {list(self.resize)}. Give [width, height]."
            )
        if self.crop and (len(self.crop) != 4 or not all(self.crop[2:])):
            raise SettingsError(
                f"`camera.NAME.crop` is {list(self.crop)}. Give [left, top, width, height], with a "
                "width and a height above 0."
            )


@dataclass(frozen=True)
class ActionSettings:
    """The parameters `action.NAME.*`, for one action column."""

    space: str = parameter(
        "",
        "What this column holds. Unset: by `grippers`, its name, or `action_space`.",
        choices=tuple(space.name.lower() for space in Space if space != Space.UNKNOWN),
    )
    scale: float = parameter(
        0.0, "Policy value = scale * ROS value + offset. 0: as under `joint`, or from `units`."
    )
    offset: float | None = parameter(
        None,
        "Added after `scale`, in the policy's units. Unset: 0 if `scale` is set here. Otherwise a "
        "position takes its joint's `offset`.",
    )


@dataclass(frozen=True)
class ObservedRobotSettings(RobotSettings):
    """Adds what only the policy node needs: the cameras, the actions and the sensors' timing."""

    task_topic: str = parameter("~/task", "std_msgs/String topic that sets `task`.")
    control_rate: float = parameter(
        0.0,
        "Control rate of the training data (Hz). 0: unknown, so 30 is assumed and no chunk is "
        "control_ready.",
        limits=(0.0, 2000.0),
    )
    cameras: tuple[str, ...] = parameter(
        (), "The checkpoint's cameras that this robot has. Unset: those under `camera`."
    )
    environment_state_topic: str = parameter(
        "",
        "Float64MultiArray topic with `observation.environment_state`, timed by arrival.",
    )
    action_names: tuple[str, ...] = parameter((), "Names of the action columns. Unset: `joints`.")
    action_space: str = parameter(
        "",
        "What the action columns hold, other than those of grippers, tool poses and a base. "
        "End-effector deltas are x, y, z and then three rotations.",
        choices=("joint_position", "joint_velocity", "end_effector_delta"),
    )
    units: str = parameter(
        "", "Unit of angles in the training data.", choices=("radians", "degrees")
    )
    stamp_source: str = parameter(
        "header",
        "Source of a message's capture time. receive is for drivers with zero or wrong stamps.",
        choices=("header", "receive"),
    )
    max_age: float = parameter(0.5, "Age at which sensor data is stale (s).", limits=(0.001, 600.0))
    camera_tolerance: float = parameter(
        0.05, "Maximum time between the frames of one observation (s).", limits=(0.0, 10.0)
    )
    joint_tolerance: float = parameter(
        0.1, "Maximum time between the frames and a state sample (s).", limits=(0.0, 10.0)
    )
    max_buffer_mib: int = parameter(
        2048,
        "Memory for buffered frames (MiB), which the cameras share equally.",
        limits=(1, 2**20),
    )
    camera: Mapping[str, CameraSettings] = field(default_factory=dict)
    action: Mapping[str, ActionSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.cameras:
            object.__setattr__(self, "cameras", tuple(self.camera))
