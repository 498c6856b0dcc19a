"""The policy node's parameters, and the building of settings from dotted names."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from vla_ros.core.declaration import Declaration, declarations, parameter
from vla_ros.core.errors import SettingsError, closest, listing
from vla_ros.core.executor_settings import ExecutorSettings, OutputSettings
from vla_ros.core.placement import Placement
from vla_ros.core.robot_settings import JointSettings, RobotSettings

MAX_TASK_BYTES = 4096


def check_task(task: str) -> None:
    try:
        size = len(task.encode())
    except UnicodeEncodeError:
        raise SettingsError("the task is not valid UTF-8. Check its encoding.") from None
    if size > MAX_TASK_BYTES:
        raise SettingsError(f"the task has {size} bytes; the limit is {MAX_TASK_BYTES}.")


def _check_sha256(digest: str) -> None:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
        raise SettingsError("expected the 64 hexadecimal digits of `vla-ros inspect --sha256`.")


@dataclass(frozen=True)
class PolicySettings:
    """What it takes to load a policy. These are also the keywords of `load_policy`."""

    checkpoint: str = parameter("", "Folder or hub id of the policy. Its family is detected.")
    tokenizer: str = parameter(
        "", "Folder or hub id of the tokenizer. Unset: the one the checkpoint holds or names."
    )
    stats: str = parameter("", "Statistics file to use in place of the checkpoint's.")
    stats_key: str = parameter("", "Which robot or data set to take, where there are several.")
    delta_mask: tuple[bool, ...] = parameter(
        (), "Per action column, whether the state is added to it. Unset: the checkpoint's."
    )
    checkpoint_sha256: str = parameter(
        "", "Refuse weights with another digest (`vla-ros inspect --sha256`).", check=_check_sha256
    )
    placement: str = parameter(
        "auto",
        "Where it runs: auto, cpu, cuda or cuda:N, then optionally +cpu, +cuda[:N] or "
        "+directml[:ADAPTER] for the Cosmos encoder. Or a server, as ws://HOST:PORT or wss://.",
        live=True,
        check=Placement.parse,
    )
    fallback_placement: str = parameter(
        "", "Where to run when `placement` fails. Unset: nowhere.", check=Placement.parse
    )
    precision: str = parameter(
        "auto",
        "Arithmetic. auto is bfloat16 where the device has instructions for it.",
        choices=("auto", "float32", "bfloat16", "int8"),
        live=True,
    )
    threads: int = parameter(0, "CPU threads of the policy. 0: one per core.", limits=(0, 1024))
    compile: bool = parameter(False, "On CUDA, fuse kernels with torch.compile (cached on disk).")
    python: str = parameter("", "Interpreter that has torch. Unset: this one.")
    seed: int = parameter(0, "With an observation's stamp, decides its noise.", limits=(0, 2**32))
    num_steps: int = parameter(0, "Flow steps per chunk. 0: the checkpoint's.", limits=(0, 1000))
    load_timeout: float = parameter(
        900.0, "Seconds that loading, or warming up, may take.", limits=(0.1, 86400.0)
    )
    inference_timeout: float = parameter(
        0.0,
        "Seconds after which a silent worker or server counts as hung. 0: ten times the "
        "warm-up's latency, and at least 10.",
        limits=(0.0, 86400.0),
    )
    cosmos: str = parameter(
        "", "InternVLA-A1: folder or hub id of Cosmos, for a checkpoint that does not hold it."
    )
    cosmos_python: str = parameter(
        "", "InternVLA-A1: interpreter of the Cosmos worker. Unset: the policy's."
    )
    foresight: bool = parameter(False, "InternVLA-A1: also predict what each camera will see.")
    lerobot_inputs: str = parameter(
        "auto",
        "pi0, pi0.5: v0.4 prepares inputs as LeRobot 0.4 did in training. auto is current, with "
        "a warning for a checkpoint that looks like 0.4's.",
        choices=("auto", "current", "v0.4"),
    )
    center_crop: bool = parameter(
        False, "OpenVLA: keep the middle 90% of the image, for models trained with augmentation."
    )
    api_key_file: str = parameter(
        "", "Remote, and `vla-ros serve`: file that holds the API key. Unset: VLA_ROS_API_KEY."
    )
    connect_timeout: float = parameter(
        5.0, "Remote: seconds to wait for the server at the start.", limits=(0.1, 86400.0)
    )
    shrink_images: bool = parameter(
        True, "Remote: scale frames to the model's size before sending them."
    )
    remote_keys: str = parameter(
        "",
        "Another project's server: the observation keys that it takes. Unset: plain for "
        "vLLM-Omni's.",
        choices=("aloha", "libero", "droid", "plain"),
    )
    remote_cameras: tuple[str, ...] = parameter(
        (), "Another project's server: its camera names. Unset: those of `remote_keys`."
    )
    remote_state_width: int = parameter(
        0,
        "Another project's server: values in its state. 0: as `remote_keys` has.",
        limits=(0, 1024),
    )
    remote_actions: tuple[str, ...] = parameter(
        (), "Another project's server: the reply's arrays to join as columns. Unset: `actions`."
    )
    remote_action_width: int = parameter(
        0,
        "Another project's server: the columns to keep, where it pads them. 0: all.",
        limits=(0, 1024),
    )


@dataclass(frozen=True)
class CameraSettings:
    """camera.NAME.*"""

    topic: str = parameter("", "Image or CompressedImage topic. Unset: NAME/image_raw.")
    reliability: str = parameter(
        "auto",
        "QoS of the subscription. auto follows the publisher.",
        choices=("auto", "reliable", "best_effort"),
    )


@dataclass(frozen=True)
class Settings(RobotSettings, PolicySettings):
    """A policy on a robot."""

    task: str = parameter("", "The instruction.", live=True, check=check_task)
    task_topic: str = parameter("~/task", "std_msgs/String topic that sets `task`.")
    allow_empty_task: bool = parameter(False, "Run on an empty task, which otherwise pauses.")
    control_rate: float = parameter(
        0.0,
        "Hz of the training data: the step of a chunk, and the history gap. 0: unknown, so 30 "
        "is assumed and no chunk is control_ready.",
        limits=(0.0, 2000.0),
    )
    inference_period: float = parameter(
        0.0,
        "Least seconds between observations. 0: as fast as the policy runs, in step with the "
        "history gap.",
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
        "Draw each chunk toward the rest of the one that is playing. auto: when an executor "
        "reports what it plays. always: by the clock when none does.",
        choices=("auto", "always", "never"),
    )
    executor_node: str = parameter("vla_executor", "The node whose state to go by, if it runs.")
    cameras: tuple[str, ...] = parameter(
        (), "The checkpoint's cameras that this robot has. Unset: those under `camera`."
    )
    action_names: tuple[str, ...] = parameter((), "Names of the action columns. Unset: `joints`.")
    action_space: str = parameter(
        "",
        "What the columns other than grippers hold. End-effector deltas are x, y, z and then "
        "three rotations.",
        choices=("joint_position", "joint_velocity", "end_effector_delta"),
    )
    units: str = parameter("", "Angles in the training data.", choices=("radians", "degrees"))
    stamp_source: str = parameter(
        "header",
        "When a message counts as captured. receive is for drivers with zero or wrong stamps.",
        choices=("header", "receive"),
    )
    max_age: float = parameter(
        0.5, "Seconds after which sensor data is stale.", limits=(0.001, 600.0)
    )
    camera_tolerance: float = parameter(
        0.05, "Largest spread of one observation's frames, in seconds.", limits=(0.0, 10.0)
    )
    joint_tolerance: float = parameter(
        0.1, "Most seconds between the frames and a joint's sample.", limits=(0.0, 10.0)
    )
    camera: Mapping[str, CameraSettings] = field(default_factory=dict)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> "Settings":
        settings = build_settings(cls, parameters)
        return dataclasses.replace(settings, cameras=settings.cameras or tuple(settings.camera))

    @property
    def policy(self) -> PolicySettings:
        return PolicySettings(**{key: getattr(self, key) for key in declarations(PolicySettings)})

    @property
    def step(self) -> float:
        """Seconds between two rows of a chunk."""
        return 1 / (self.control_rate or 30.0)

    def camera_settings(self, name: str) -> CameraSettings:
        short = name.split(".")[-1]
        spellings = [name, *(key for key in self.camera if short in (key, key.split(".")[-1]))]
        given = next(
            (self.camera[key] for key in spellings if key in self.camera), CameraSettings()
        )
        return dataclasses.replace(given, topic=given.topic or f"{short}/image_raw")

    def conversion(self, name: str, *, is_angle: bool) -> tuple[float, float]:
        """Scale and offset from a ROS value to the policy's."""
        given = self.joint.get(name, JointSettings())
        in_degrees = is_angle and self.units == "degrees" and name not in self.grippers
        return given.scale or (180 / math.pi if in_degrees else 1.0), given.offset


GROUPS: dict[str, type] = {
    "camera": CameraSettings,
    "joint": JointSettings,
    "output": OutputSettings,
}
NodeSettings = TypeVar("NodeSettings", bound=RobotSettings)


def build_settings(node: type[NodeSettings], parameters: Mapping[str, Any]) -> NodeSettings:
    """From dotted names. Parameters of other nodes are passed over."""
    values: dict[str, Any] = {}
    members: dict[str, dict[str, dict[str, Any]]] = {}
    for name, value in parameters.items():
        if value is None or not (declaration := find_declaration(name)) or not owns(node, name):
            continue
        group, member, key = _split(name)
        if group in GROUPS:
            members.setdefault(group, {}).setdefault(member, {})[key] = declaration.coerce(value)
        else:
            values[name] = declaration.coerce(value)
    for group, found in members.items():
        values[group] = {member: GROUPS[group](**keys) for member, keys in found.items()}
    return node(**values)


def owns(node: type[RobotSettings], name: str) -> bool:
    return _split(name)[0] in {each.name for each in dataclasses.fields(node)}


def all_declarations() -> dict[str, Declaration]:
    return {**declarations(Settings), **declarations(ExecutorSettings)}


def policy_settings(keywords: Mapping[str, Any]) -> PolicySettings:
    declared = declarations(PolicySettings)
    for name in keywords.keys() - declared.keys():
        raise SettingsError(f"`{name}` is not a setting. Choose from: {listing(declared)}.")
    return PolicySettings(**{key: declared[key].coerce(value) for key, value in keywords.items()})


def find_declaration(name: str) -> Declaration | None:
    """None for a parameter that belongs to something else. A misspelt one is an error."""
    declared = all_declarations()
    group, member, key = _split(name)
    if group in GROUPS:
        keys = declarations(GROUPS[group])
        if member and key in keys:
            return dataclasses.replace(keys[key], name=name)
        expected = listing(f"{group}.NAME.{key}" for key in keys)
        raise SettingsError(f"`{name}` is not a parameter. Use one of: {expected}.")
    if name in declared:
        return declared[name]
    if meant := closest(group, GROUPS if member else declared):
        meant += name[len(group) :] if member else ""
        raise SettingsError(f"`{name}` is not a parameter. Did you mean `{meant}`?")
    return None


def _split(name: str) -> tuple[str, str, str]:
    """Group, member and key. A member may hold dots, as `shoulder_pan.pos` does."""
    group, _, rest = name.partition(".")
    member, _, key = rest.rpartition(".")
    return group, member, key
