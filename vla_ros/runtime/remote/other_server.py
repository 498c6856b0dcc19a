"""openpi's own server and vLLM-Omni's, which say little or nothing about their model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vla_ros.checkpoints.checkpoint import UNRECORDED_BY_JOINT_POLICIES
from vla_ros.checkpoints.formats.openpi.configs import CLIENT_ROWS
from vla_ros.core.errors import MessageError, SettingsError, listing
from vla_ros.core.input_limits import MAX_IMAGE_SIDE
from vla_ros.core.observation import Array, Prediction, Request
from vla_ros.core.policy_info import OTHER_SERVER_FAMILY, PolicyInfo
from vla_ros.core.request import make_request, synthetic_observations
from vla_ros.runtime.remote.dialect import Dialect, checked_array, checked_seconds
from vla_ros.runtime.remote.wire import printable
from vla_ros.sensing.resize import shrink
from vla_ros.settings.policy import OPENPI_CAMERAS, PolicySettings

VLLM_OMNI_PATH = "/v1/realtime/robot/openpi"
_PADDED_WIDTH = 32
_ASSUMED_CAMERAS = (
    "The server does not name its cameras, so those of pi0's base model are assumed. It ignores a "
    "camera that it does not know, and gives no error. Set `remote_cameras` to the image keys in "
    "its checkpoint's config.json."
)
_KEYS = {
    "aloha": (("cam_high", "cam_left_wrist", "cam_right_wrist", "cam_low"), 14),
    "libero": (("image", "wrist_image"), 8),
    "droid": (("exterior_image_1_left", "wrist_image_left"), 8),
    "plain": (tuple(f"observation.images.{name}" for name in OPENPI_CAMERAS), 0),
}
"""The default cameras and state width (0 if unknown) for each value of `remote_keys`."""


class OtherServer(Dialect):
    """The dialect of other projects' servers, whose inputs the `remote_*` parameters describe."""

    advice = "Check its log, `remote_keys`, `remote_cameras` and `remote_state_width`."

    def __init__(self, greeting: dict[Any, Any], settings: PolicySettings) -> None:
        self._greeting, self._settings = greeting, settings
        is_vllm_omni = settings.placement.strip().rstrip("/").endswith(VLLM_OMNI_PATH)
        self._keys = settings.remote_keys or ("plain" if is_vllm_omni else "")
        if not self._keys:
            raise SettingsError(
                f"{settings.placement} does not say which observation keys it takes. Set "
                f"`remote_keys` to one of: {listing(_KEYS)}."
            )
        self._antialias = not is_vllm_omni
        # openpi's server always unnormalizes. vLLM-Omni's does only for some of its models.
        self._has_units = not is_vllm_omni or settings.remote_robot_units
        self._shape: tuple[int | None, ...] = (None, None)

    def describe(self, ask: Callable[[dict[str, Any]], Any]) -> PolicyInfo:
        """Send a synthetic observation, since only a reply shows the shape of the chunks."""
        settings = self._settings
        default_cameras, default_width = _KEYS[self._keys]
        state_width = settings.remote_state_width or default_width
        assumes_cameras = self._keys == "plain" and not settings.remote_cameras
        self._info = info = PolicyInfo(
            family=OTHER_SERVER_FAMILY,
            cameras=settings.remote_cameras or default_cameras,
            state_width=state_width or _PADDED_WIDTH,
            state_width_known=bool(state_width),
            action_width=0,
            horizon=0,
            rows_to_play=0,
            delta_mask=(),
            robot_units=self._has_units,
            statistics="the server's" if self._has_units else "unknown",
            tokenizer="the server's",
            untold=UNRECORDED_BY_JOINT_POLICIES,
            image_size=self._image_size(),
            warnings=(_ASSUMED_CAMERAS,) if assumes_cameras else (),
        )
        if settings.checkpoint_sha256:
            raise MessageError("It cannot verify `checkpoint_sha256`. Remove that parameter.")
        if not state_width:
            self.advice = (
                f"It was sent a state of {_PADDED_WIDTH} values. If it takes another number, set "
                "`remote_state_width`. Also check its log, `remote_keys` and `remote_cameras`."
            )
        probe = make_request(info, next(synthetic_observations(info, (), "wait")))
        actions = self._joined(ask(self.encode(probe)))
        self.advice = OtherServer.advice
        horizon, width = len(actions), actions.shape[1]
        self._shape = actions.shape
        if (kept := settings.remote_action_width or width) > width:
            raise SettingsError(
                f"`remote_action_width` is {kept}, but the server's actions have {width} columns."
            )
        rows = min(horizon, CLIENT_ROWS.get(self._keys, horizon))
        sizes: dict[str, Any] = {"horizon": horizon, "rows_to_play": rows, "action_width": kept}
        self._info = replace(info, **sizes, delta_mask=(False,) * kept)
        return self._info

    def encode(self, request: Request) -> dict[str, Any]:
        images = {camera: self._fit(frames[-1]) for camera, frames in request.images.items()}
        state, prompt = request.state, {"prompt": request.task}
        if self._keys == "aloha":
            images = {camera: image.transpose(2, 0, 1) for camera, image in images.items()}
        if self._keys in ("aloha", "plain"):
            return {"images": images, "state": state, **prompt}
        parts = {"state": state}
        if self._keys == "droid":
            parts = {"joint_position": state[:-1], "gripper_position": state[-1:]}
        return {f"observation/{key}": value for key, value in (images | parts).items()} | prompt

    def decode(self, reply: Any) -> Prediction:
        joined = checked_array("actions", self._joined(reply), self._shape)
        timing = reply.get("server_timing") if isinstance(reply, dict) else None
        seconds = checked_seconds(timing, 1e-3).get("infer_ms")
        actions = joined[:, : self._info.action_width].copy()
        return Prediction(actions, joined, {} if seconds is None else {"total": seconds})

    def _fit(self, frame: Array) -> Array:
        if not self._settings.shrink_images:
            return frame
        return shrink(frame, self._info, antialias=self._antialias)

    def _image_size(self) -> tuple[int, ...]:
        size = self._greeting.get("image_resolution")
        sides = size if isinstance(size, list) else []
        valid = [type(side) is int and 0 < side <= MAX_IMAGE_SIDE // 4 for side in sides]
        return tuple(sides) if valid == [True, True] else PolicyInfo.image_size

    def _joined(self, reply: Any) -> Array:
        """Concatenate the reply's `remote_actions` arrays to [rows, columns]."""
        named = reply if isinstance(reply, dict) else {"actions": reply}
        if isinstance(named.get("actions"), dict):
            named = named["actions"]
        parts: list[Array] = []
        for name in self._settings.remote_actions or ("actions",):
            if name not in named:
                raise MessageError(
                    f"The reply has no `{name}`, only: {printable(listing(named))}. List the "
                    "arrays to use, in the order of the columns, in `remote_actions`."
                )
            part = named[name]
            if isinstance(part, np.ndarray):  # without a batch of one; a single action as a row
                part = part[0] if part.ndim == 3 and len(part) == 1 else np.atleast_2d(part)
            parts.append(checked_array(name, part, (len(parts[0]) if parts else None, None)))
        return np.concatenate(parts, axis=1)
