"""The policy node's parameters."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError
from vla_ros.core.input_limits import MAX_IMAGE_SIDE, check_task
from vla_ros.core.policy_info import matching_cameras, short_camera_name
from vla_ros.settings.declaration import declarations, parameter
from vla_ros.settings.policy import PolicySettings
from vla_ros.settings.robot import RobotSettings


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
    swap_red_blue: bool = parameter(False, "Exchange the red and blue channels.")

    def __post_init__(self) -> None:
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
class PolicyNodeSettings(RobotSettings, PolicySettings):
    """All parameters of the policy node: the robot's, the policy's and its own."""

    task: str = parameter("", "The language instruction.", live=True, check=check_task)
    task_topic: str = parameter("~/task", "std_msgs/String topic that sets `task`.")
    allow_empty_task: bool = parameter(False, "Run on an empty task, which otherwise pauses.")
    control_rate: float = parameter(
        0.0,
        "Control rate of the training data (Hz). 0: unknown, so 30 is assumed and no chunk is "
        "control_ready.",
        limits=(0.0, 2000.0),
    )
    inference_period: float = parameter(
        0.0,
        "Minimum time between observations (s). 0: as fast as the policy runs, rounded to a "
        "divisor of the history gap.",
        limits=(0.0, 3600.0),
    )
    pacing: str = parameter(
        "auto",
        "continuous infers while the arm moves; stop_and_go waits until it stands still. auto "
        "chooses by latency.",
        choices=("auto", "continuous", "stop_and_go"),
    )
    real_time_chunking: str = parameter(
        "auto",
        "Guide each chunk toward the unplayed rows of the one before. auto: when an executor "
        "reports what it plays. always: also without one, timed by the clock.",
        choices=("auto", "always", "never"),
    )
    executor_node: str = parameter(
        "vla_executor", "Name of the executor, whose state paces inference."
    )
    cameras: tuple[str, ...] = parameter(
        (), "The checkpoint's cameras that this robot has. Unset: those under `camera`."
    )
    action_names: tuple[str, ...] = parameter((), "Names of the action columns. Unset: `joints`.")
    action_space: str = parameter(
        "",
        "What the action columns hold, other than those of grippers, tool poses and a base. "
        "End-effector deltas are x, y, z and then three rotations.",
        choices=("joint_position", "joint_velocity", "end_effector_delta"),
    )
    rows_to_play: int = parameter(
        0,
        "Maximum number of a chunk's rows to publish. 0: all, or with stop-and-go pacing as many "
        "as the checkpoint suggests.",
        limits=(0, 100000),
    )
    units: str = parameter(
        "", "Unit of angles in the training data.", choices=("radians", "degrees")
    )
    ignore_checks: tuple[str, ...] = parameter(
        (),
        "Comparisons with the training data whose result is to be accepted. See setup.md.",
        choices=("names", "actions", "units", "limits", "state", "cameras", "rate"),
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

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> "PolicyNodeSettings":
        from vla_ros.settings.building import build_settings  # which imports this class

        return build_settings(cls, parameters)

    @property
    def policy(self) -> PolicySettings:
        values = {key: getattr(self, key) for key in declarations(PolicySettings)}
        if self.remote_keys in ("", "plain") and any(each.is_remote for each in self.placements):
            # Such a server does not tell its state's width, and may refuse any other.
            values["remote_state_width"] = self.remote_state_width or len(self.joints)
        return PolicySettings(**values)

    @property
    def step(self) -> float:
        """The time between two rows of a chunk (s)."""
        return 1 / (self.control_rate or 30.0)

    def camera_settings(self, name: str) -> CameraSettings:
        """Find a camera by the checkpoint's key or its last part, and fill in its default topic."""
        short = short_camera_name(name)
        alike = matching_cameras(name, self.camera) or matching_cameras(short, self.camera)
        given = self.camera[alike[0]] if alike else CameraSettings()
        return dataclasses.replace(given, topic=given.topic or f"{short}/image_raw")
