"""Guess which image topic belongs to each of a checkpoint's cameras."""

import re
from collections.abc import Sequence

from vla_ros.recordings.bag_files import natural_order
from vla_ros.setup.survey import Survey

_STOP_WORDS = {"observation", "images", "image", "raw", "compressed", "color", "cam", "camera"}
_SYNONYMS = {
    **dict.fromkeys(["hand", "gripper", "eye"], "wrist"),
    **dict.fromkeys(["high", "head", "overhead", "base", "exterior"], "top"),
}
# InternVLA-A1's slots are the head's camera and then the left and right wrists'.
_SLOTS = {"image0": "top", "image1": "wrist left", "image2": "wrist right"}


def colour_topics(survey: Survey) -> list[str]:
    """Choose one topic for each camera, and put the grey ones last."""
    usable = {name: topic.frame for name, topic in survey.topics.items() if topic.frame}
    single = [n for n in usable if not (n.endswith("/compressed") and n[:-11] in usable)]
    return sorted(single, key=lambda name: (" mono" in usable[name], natural_order(name)))


def match_cameras(cameras: Sequence[str], topics: Sequence[str]) -> dict[str, str]:
    """Map cameras to topics: first those whose names share the most words, then in order."""
    pairs = [(camera, topic) for camera in cameras for topic in topics]
    pairs.sort(key=lambda pair: -len(_words(_SLOTS.get(pair[0], pair[0])) & _words(pair[1])))
    matched: dict[str, str] = {}
    for camera, topic in pairs:
        if camera not in matched and topic not in matched.values():
            matched[camera] = topic
    return {camera: matched[camera] for camera in cameras if camera in matched}


def _words(name: str) -> set[str]:
    words = set(re.findall(r"[a-z]+|[0-9]+", name.lower())) - _STOP_WORDS
    return words | {_SYNONYMS[word] for word in words if word in _SYNONYMS}
