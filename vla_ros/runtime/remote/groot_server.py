"""NVIDIA's GR00T server, which names its cameras and groups of values, but not their widths."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vla_ros.checkpoints.checkpoint import UNRECORDED_BY_JOINT_POLICIES
from vla_ros.core.errors import MessageError, ObservationError, RemoteError, SettingsError, listing
from vla_ros.core.observation import Array, Prediction, Request
from vla_ros.core.policy_info import OTHER_SERVER_FAMILY, PolicyInfo
from vla_ros.core.request import make_request, synthetic_observations
from vla_ros.families.groot import modalities
from vla_ros.runtime.remote.dialect import Dialect, checked_array
from vla_ros.runtime.remote.wire import printable
from vla_ros.settings.policy import PolicySettings

_OLDER_MARK = "__ModalityConfig_class__"  # such a server wants its arrays as .npy files
_UNUSED = ("checkpoint_sha256", "remote_keys", "remote_cameras", "remote_action_width")


def call(endpoint: str, key: str, **data: Any) -> dict[str, Any]:
    """Return the request for one of the server's endpoints. `key` is the API key, if any."""
    return {"endpoint": endpoint, "data": data, **({"api_token": key} if key else {})}


class GrootServer(Dialect):
    """The dialect of Isaac-GR00T's `PolicyServer`, with or without its wrapper for simulators."""

    device = "a GR00T server"
    advice = "Check its log, `remote_state_groups`, and the API key if it wants one."

    def __init__(self, greeting: dict[Any, Any], settings: PolicySettings, key: str) -> None:
        self._settings, self._key = settings, key
        if given := [name for name in _UNUSED if getattr(settings, name)]:
            raise SettingsError(f"`{given[0]}` does not apply to a GR00T server. Remove it.")
        if refusal := self.failure(greeting):
            raise MessageError(f"It reports: {printable(refusal).rstrip('.')}. {self.advice}")
        try:
            described = {name: greeting[name]["as_json"] for name in greeting}
            self._cameras, self._states, self._languages = (
                modalities.group_names(described, name) for name in ("video", "state", "language")
            )
            self._configs = modalities.action_configs(described)
            self._timing = modalities.Timing.read(described)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise MessageError(
                f"It does not describe its model as Isaac-GR00T N1.6 and N1.7 do "
                f"({type(error).__name__}: {printable(error)})."
            ) from None
        self._is_older, self._is_flat = _OLDER_MARK in greeting["video"], False
        self._actions = settings.remote_actions or tuple(self._configs)
        if unknown := [name for name in self._actions if name not in self._configs]:
            raise SettingsError(
                f"`remote_actions` names {listing(unknown)}. The server's action groups are: "
                f"{printable(listing(self._configs))}."
            )
        self._state_widths = self._read_state_widths()
        self._widths: dict[str, int] = {}

    def describe(self, ask: Callable[[dict[str, Any]], Any]) -> PolicyInfo:
        """Send a synthetic observation, since only a reply shows the widths of the actions."""
        info = PolicyInfo(
            family=OTHER_SERVER_FAMILY,
            cameras=self._cameras,
            needs_all_cameras=True,
            **vars(self._timing),
            rows_to_play=self._timing.horizon,
            state_width=sum(self._state_widths),
            action_width=0,
            delta_mask=(),
            robot_units=True,
            statistics="the server's",
            tokenizer="the server's",
            untold=UNRECORDED_BY_JOINT_POLICIES,
            image_size=(256, 256),
            image_fit="own",
        )
        probe = make_request(info, next(synthetic_observations(info, (), "wait")))
        try:
            reply = ask(self.encode(probe))
        except RemoteError as error:
            if f"'video.{self._cameras[0]}'" not in str(error):
                raise
            self._is_flat = True  # only the wrapper misses that key
            reply = ask(self.encode(probe))
        self._widths = {name: part.shape[1] for name, part in self._parts(reply).items()}
        names = modalities.column_names(self._widths, self._configs)
        return replace(
            info, action_width=len(names), action_names=names, delta_mask=(False,) * len(names)
        )

    def encode(self, request: Request) -> dict[str, Any]:
        video = {}
        for camera, frames in request.images.items():
            if len({frame.shape for frame in frames}) > 1:
                raise ObservationError(f"The frames of {camera} differ in size. Give them one.")
            video[camera] = self._packed(np.stack(frames))
        parts = np.split(np.atleast_2d(request.state), np.cumsum(self._state_widths)[:-1], axis=1)
        state = dict(zip(self._states, map(self._packed, parts), strict=True))
        observation: dict[str, Any]
        if self._is_flat:
            observation = {key: [request.task] for key in self._languages}
            observation |= {f"video.{key}": value for key, value in video.items()}
            observation |= {f"state.{key}": value for key, value in state.items()}
        else:
            language = {key: [[request.task]] for key in self._languages}
            observation = {"video": video, "state": state, "language": language}
        return call("get_action", self._key, observation=observation, options=None)

    def decode(self, reply: Any) -> Prediction:
        actions = np.concatenate(list(self._parts(reply).values()), axis=1)
        return Prediction(actions, actions.copy())

    def failure(self, reply: Any) -> str | None:
        return str(reply["error"]) if isinstance(reply, dict) and "error" in reply else None

    def _read_state_widths(self) -> tuple[int, ...]:
        widths = self._settings.remote_state_groups
        if not widths and len(self._states) == 1 and self._settings.remote_state_width:
            return (self._settings.remote_state_width,)
        if len(widths) != len(self._states):
            raise SettingsError(
                "The server does not tell the widths of its state's groups. Set "
                f"`remote_state_groups` to one for each of: {printable(listing(self._states))}."
            )
        return widths

    def _packed(self, array: Array) -> dict[Any, Any]:
        """Encode an array as a batch of one."""
        if self._is_older:
            np.save(file := io.BytesIO(), array[None], allow_pickle=False)
            return {"__ndarray_class__": True, "as_npy": file.getvalue()}
        described = {b"type": array.dtype.str, b"kind": b"", b"shape": (1, *array.shape)}
        return {b"nd": True, **described, b"data": array.tobytes()}

    def _parts(self, reply: Any) -> dict[str, Array]:
        """Return the reply's action groups, each [rows, width]."""
        if not isinstance(reply, list) or not reply or not isinstance(reply[0], dict):
            raise MessageError("The reply is not a list that starts with a map of actions.")
        parts = {}
        for name in self._actions:
            part = _unpacked(reply[0].get(f"action.{name}" if self._is_flat else name))
            shape = (1, self._timing.horizon, self._widths.get(name))
            parts[name] = checked_array(printable(name), part, shape)[0]
        return parts


def _unpacked(value: Any) -> Any:
    """Read an older server's array. `wire.unpack` has read a newer one's, and refused pickles."""
    if not isinstance(value, dict) or "as_npy" not in value:
        return value
    try:
        return np.lib.format.read_array(io.BytesIO(value["as_npy"]), allow_pickle=False)
    except Exception as error:  # NumPy's own, or those of parsing its header
        raise MessageError(f"An array is no plain .npy file ({printable(error)}).") from None
