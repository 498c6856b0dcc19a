"""Pair a checkpoint's cameras with other names: topics, a data set's keys or a client's.

Swapped cameras give plausible but wrong actions, so each caller chooses which rules it trusts.
"""

import re
from collections.abc import Callable, Collection, Sequence

from vla_ros.core.policy_info import matching_cameras

Rule = Callable[[str, str, Sequence[str], Sequence[str]], int]
"""Scores a camera against a name, given all cameras and all names. 0 is no match."""

_STOP_WORDS = {"observation", "images", "image", "raw", "compressed", "color", "cam", "camera"}
_SYNONYMS = {"wrist": "wrist|hand|gripper|arm", "top": "top|high|head|base|exterior"}
_NUMBERED = re.compile(r"(image|camera|cam)_?[0-9]*")
_SLOTS = ("top", "wrist left", "wrist right")
"""What numbered cameras show, by the convention of openpi and InternVLA-A1."""


def match_cameras(
    cameras: Sequence[str], names: Sequence[str], *rules: Rule, skip: Collection[str] = ()
) -> dict[str, str]:
    """Give each camera at most one name. Earlier rules win, then higher scores, then the order.

    `cameras` are in the checkpoint's order, which says what a numbered one shows. Those to `skip`
    get no name. A depth map is never paired with a colour picture.
    """
    matched: dict[str, str] = {}
    for rule in rules:
        scores = {(c, name): rule(c, name, cameras, names) for c in cameras for name in names}
        for (camera, name), score in sorted(scores.items(), key=lambda each: -each[1]):
            is_free = camera not in (*matched, *skip) and name not in matched.values()
            if score and is_free and is_depth(camera) == is_depth(name):
                matched[camera] = name
    return {camera: matched[camera] for camera in cameras if camera in matched}


def find_key(name: str, keys: Collection[str]) -> str | None:
    """Return the one key that a name or its last part spells, in any letter case."""
    alike = matching_cameras(name, keys) or matching_cameras(last_part(name), keys)
    return alike[0] if len(alike) == 1 else None


def is_depth(name: str) -> bool:
    """Whether a name is a depth map's. `/depth_camera/color/image_raw` is not."""
    return bool(re.search(r"depth(?!_?cam)(?!.*[./](color|rgb))", name.lower()))


def last_part(name: str) -> str:
    return re.split("[./]", name)[-1]


def same_name(camera: str, name: str, cameras: Sequence[str], names: Sequence[str]) -> int:
    return find_key(name, cameras) == camera and find_key(camera, names) == name


def same_view(camera: str, name: str, cameras: Sequence[str], names: Sequence[str]) -> int:
    """Match the only camera and the only name that show the scene, or the same wrist."""
    view = _view(_camera_words(camera, cameras))
    alike = [each for each in cameras if _view(_camera_words(each, cameras)) == view]
    named = [each for each in names if _states_view(each) and _view(_words(each)) == view]
    is_slot = _slot(camera, cameras) and alike[0] == camera
    return (alike == [camera] or bool(is_slot)) and named == [name]


def shared_words(camera: str, name: str, cameras: Sequence[str], names: Sequence[str]) -> int:
    return len(_camera_words(camera, cameras) & _words(name))


def in_order(camera: str, name: str, cameras: Sequence[str], names: Sequence[str]) -> int:
    return 1


def _words(name: str) -> set[str]:
    words = set(re.findall(r"[a-z]+|[0-9]+", name.lower())) - _STOP_WORDS
    return words | {word for word, alike in _SYNONYMS.items() if re.search(alike, name.lower())}


def _slot(camera: str, cameras: Sequence[str]) -> str:
    is_numbered = all(_NUMBERED.fullmatch(last_part(each)) for each in cameras)
    return _SLOTS[cameras.index(camera)] if is_numbered and camera in cameras[:3] else ""


def _camera_words(camera: str, cameras: Sequence[str]) -> set[str]:
    return _words(f"{camera} {_slot(camera, cameras)}")


def _view(words: set[str]) -> str:
    if "wrist" not in words:
        return "scene"
    return "right wrist" if "right" in words else "wrist"


def _states_view(name: str) -> bool:
    """A plain `image` shows the scene. A second camera of a kind may show anything."""
    words = _words(name)
    return not words or bool(words & _SYNONYMS.keys() and not words & {*"23456789"})
