"""Map the camera names of openpi's clients to a checkpoint's."""

import logging
from collections.abc import Mapping, Sequence

from vla_ros.core.errors import ObservationError, SettingsError, listing
from vla_ros.core.policy_info import PolicyInfo, camera_keys
from vla_ros.core.throttle import Throttle
from vla_ros.robot.camera_names import find_key, last_part, match_cameras, same_view
from vla_ros.runtime.remote.wire import printable

logger = logging.getLogger(__name__)


class CameraNames:
    """Matches cameras by --camera, by name, and then by their view (scene, wrist, right wrist).

    Swapped cameras give plausible but wrong actions, so an ambiguous match is refused.
    """

    def __init__(self, info: PolicyInfo, renames: Mapping[str, str]) -> None:
        self._info, self._throttle, self._logged = info, Throttle(), ""
        try:
            self._renames = {
                name: target and camera_keys(info, [target])[0] for name, target in renames.items()
            }
        except ObservationError as error:
            raise SettingsError(f"--camera: {error}") from None

    def match(self, names: Sequence[str]) -> dict[str, str]:
        """Map each client name that is used to the checkpoint's camera key."""
        cameras = self._info.cameras
        own = {name: key for name in names if (key := self._by_name(name))}
        others = [name for name in names if name not in own and self._rename(name) != ""]
        by_view = match_cameras(cameras, others, same_view, skip=own.values())
        matched = own | {name: key for key, name in by_view.items()}
        left = [name for name in others if name not in matched]
        free = [key for key in cameras if key not in matched.values()]
        if left and free:
            raise ObservationError(
                f"It is not clear whether camera '{printable(left[0], 60)}' is one of: "
                f"{listing(free)}. Send it under that name, or start the server with --camera "
                "NAME=CAMERA, or with --camera NAME= to leave it out."
            )
        camera_keys(self._info, matched.values())  # none, or one twice
        if others:
            self._log(listing(f"{name} as {matched.get(name, 'nothing')}" for name in others))
        return matched

    def _rename(self, name: str) -> str | None:
        return self._renames.get(name, self._renames.get(last_part(name)))

    def _by_name(self, name: str) -> str | None:
        if (renamed := self._rename(name)) is not None:
            return renamed
        return find_key(name, self._info.cameras)

    def _log(self, uses: str) -> None:
        if uses != self._logged and self._throttle.allows("cameras"):
            self._logged = uses
            logger.warning(f"Using a client's {printable(uses, 600)}. --camera changes that.")
