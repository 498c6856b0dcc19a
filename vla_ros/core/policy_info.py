"""A policy's inputs and outputs, and the helpers that interpret them."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from vla_ros.core.errors import ObservationError, listing
from vla_ros.core.training_record import TrainingRecord

OTHER_SERVER_FAMILY = "remote"
REPLACED_STATISTICS = "statistics that `stats` replaces"
"""The part in `part_hashes` that a checkpoint has if its own statistics are not the ones in use."""
UNRECORDED_VELOCITY_UNITS = "the unit of joint velocities (`action.NAME.scale`)"
"""With this in `PolicyInfo.untold`, velocities are not taken for rad/s. DROID's are not."""


@dataclass(frozen=True, kw_only=True)
class PolicyInfo:
    """A policy's inputs and outputs: all that a caller needs, without having the checkpoint."""

    family: str
    """The architecture, such as pi0; `remote` for another project's server."""
    cameras: tuple[str, ...]
    """The checkpoint's image keys, in the model's order."""
    history: int = 1
    """The number of frames per camera."""
    history_gap: int = 0
    """The number of control steps between those frames."""
    state_width: int
    """The length of the state vector; 0 for a policy that takes no state."""
    state_width_known: bool = True
    """Whether `state_width` is exact. Without statistics it is only an upper limit."""
    action_width: int
    horizon: int
    """The rows (time steps) of a chunk, whose shape is [horizon, action_width]."""
    rows_to_play: int
    """How many rows the checkpoint suggests playing before the next chunk."""
    noise_width: int = 0
    """The noise is [noise_rows or horizon, noise_width]; 0 for a policy that takes none."""
    delta_mask: tuple[bool, ...]
    """Whether the state has been added to the model's output, for each action column."""
    robot_units: bool
    """Whether actions are in a robot's units, which takes statistics and their conventions."""
    statistics: str
    """Where the normalization statistics come from, as text for display."""
    tokenizer: str = ""
    """The tokenizer's folder or hub id; empty for a policy that needs none."""
    float32_bytes: int = 0
    """The memory that the weights need at `precision: float32`."""
    bfloat16_bytes: int = 0
    flow_steps: int = 0
    """The number of flow-matching steps per chunk; 0 for a policy of another kind."""
    action_names: tuple[str, ...] = ()
    action_space: str = ""
    """The `action_space` parameter's value, if the family has only one."""
    untold: tuple[str, ...] = ()
    """What the checkpoint does not record, so that the user must set it."""
    warnings: tuple[str, ...] = ()
    image_size: tuple[int, ...] = (224, 224)
    """The height and width (pixels) of the model's input images."""
    image_fit: str = "letterbox"
    """How a frame gets that size: letterbox, stretch or stretch_and_crop. `own` means in a way
    that only the worker knows, so frames must reach it whole."""
    state_centre: tuple[float, ...] = ()
    """Each state value's mean in training, or else the middle of its range; empty if unknown."""
    state_deviation: tuple[float, ...] = ()
    """Each state value's standard deviation in training, or else a quarter of its range."""
    fingerprint: str = ""
    """A hash of the weights, statistics and configuration; empty for another project's server."""
    files: tuple[str, ...] = ()
    """The path, size and modification time of each weight file; empty for a server."""
    image_rounding: str = "down"
    """How the sides of a letterboxed frame are rounded to pixels: down or nearest."""
    state_history: int = 1
    """The rows of the state and of the environment's, `history_gap` control steps apart."""
    image_border: str = "centred"
    """Where a letterboxed frame is padded: centred (on both sides) or top_left."""
    engine: str = "native"
    """What runs the model: native, or lerobot for that library."""
    needs_all_cameras: bool = False
    """Whether every camera must be given. Otherwise one is enough."""
    noise_rows: int = 0
    """The rows of the noise, if they are not `horizon`; else 0."""
    environment_width: int = 0
    """The length of `observation.environment_state`; 0 for a policy that takes none."""
    image_crop: tuple[float, ...] = (1.0, 1.0)
    """The shares of a frame's height and width, about its centre, that the model looks at."""
    ensemble_coefficient: float | None = None
    """ACT's temporal ensembling, if the checkpoint asks for it: each step's action is the mean of
    the chunks that cover it, with the weight exp(-coefficient * i) for the i-th oldest."""
    _training: TrainingRecord = field(default_factory=TrainingRecord, compare=False, repr=False)
    """This field is not public. `training_record` reads it."""
    _hashes: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """This field is not public. `part_hashes` reads it."""

    @property
    def action_mode(self) -> str:
        """`delta` if the model predicts any column relative to the state, else `absolute`."""
        return "delta" if any(self.delta_mask) else "absolute"


class Origin(enum.Enum):
    """Who described a policy, which decides how much of its `PolicyInfo` is known."""

    CHECKPOINT = enum.auto()
    """It was read from files on this machine, so every field is known."""
    OWN_SERVER = enum.auto()
    """`vla-ros serve`, which reports everything but `files`."""
    OTHER_SERVER = enum.auto()
    """Another project's server, of which little more than the shapes is known."""

    @classmethod
    def of(cls, info: PolicyInfo) -> "Origin":
        if info.files:
            return cls.CHECKPOINT
        return cls.OWN_SERVER if info.fingerprint else cls.OTHER_SERVER


def info_from_json(fields: Mapping[str, Any]) -> PolicyInfo:
    """Rebuild a `PolicyInfo` from JSON, in which its tuples have become lists."""
    values: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
    if "_training" in values:
        values["_training"] = TrainingRecord.from_json(values["_training"])
    return PolicyInfo(**values)


def training_record(info: PolicyInfo) -> TrainingRecord:
    """Return what the checkpoint records about its training data."""
    return info._training


def part_hashes(info: PolicyInfo) -> dict[str, str]:
    """Return a hash of each part of the checkpoint, such as `weights` or `statistics`."""
    return {name: digest for name, _, digest in (each.partition("=") for each in info._hashes)}


def with_training(info: PolicyInfo, **fields: Any) -> PolicyInfo:
    """Return `info` with these fields of its `TrainingRecord` replaced."""
    return replace(info, _training=replace(info._training, **fields))


def matching_cameras(name: str, keys: Iterable[str]) -> list[str]:
    """Return the keys that `name` may stand for; more than one means that it is ambiguous.

    The best kind of match wins: the whole key, then its last part, then either in any case.
    """
    aliases = {key: (key, short_camera_name(key)) for key in keys}
    if name in aliases:
        return [name]
    return [key for key, names in aliases.items() if name in names] or [
        key for key, names in aliases.items() if name.lower() in map(str.lower, names)
    ]


def camera_keys(info: PolicyInfo, names: Iterable[str]) -> list[str]:
    """Return the checkpoint's key for each name. Raise ObservationError unless each has its own."""
    keys = []
    for name in names:
        matches = matching_cameras(str(name), info.cameras)
        if len(matches) != 1:
            raise ObservationError(
                f"Camera '{name}' is {'ambiguous' if matches else 'unknown'} to this "
                f"{info.family} checkpoint. Use one of: {listing(info.cameras)} (or its last "
                "part)."
                if info.cameras
                else f"This {info.family} checkpoint takes no camera. Leave out '{name}'."
            )
        if matches[0] in keys:
            raise ObservationError(f"Camera '{matches[0]}' is given twice. Give it once.")
        keys.append(matches[0])
    if not keys and info.cameras:
        raise ObservationError(f"No camera is given. Use some of: {listing(info.cameras)}.")
    return keys


def observed_cameras(info: PolicyInfo, names: Iterable[str]) -> list[str]:
    """Return the keys of an observation's cameras. Raise ObservationError if one is lacking."""
    keys = camera_keys(info, names)
    if info.needs_all_cameras and (missing := [key for key in info.cameras if key not in keys]):
        raise ObservationError(
            f"{info.family} needs every camera that it was trained with. Add: {listing(missing)}."
        )
    return keys


def noise_shape(info: PolicyInfo) -> tuple[int, int]:
    return info.noise_rows or info.horizon, info.noise_width


def letterboxed_size(info: PolicyInfo, height: int, width: int) -> tuple[int, int]:
    """Return the (height, width) that a frame is scaled to before it is padded.

    Families round differently in training, and one pixel changes the actions.
    """
    size = info.image_size
    if info.image_rounding == "nearest":
        scale = min(size[0] / height, size[1] / width)
        height, width = round(height * scale), round(width * scale)
    else:
        ratio = max(width / size[1], height / size[0])
        height, width = int(height / ratio), int(width / ratio)
    return max(1, height), max(1, width)


def accepts_state_width(info: PolicyInfo, width: int) -> bool:
    if info.state_width_known:
        return width == info.state_width
    return 0 < width <= info.state_width


def describe_state_width(info: PolicyInfo) -> str:
    return f"{'' if info.state_width_known else 'at most '}{info.state_width}"


def short_camera_name(key: str) -> str:
    """Return the last part of a key: `top` for `observation.images.top`."""
    return key.rpartition(".")[2]
