"""The page of `vla-ros explain`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2

from vla_ros.core.chunk import Space
from vla_ros.core.errors import ObservationError
from vla_ros.core.status import Level
from vla_ros.evaluation.explain.events import Event
from vla_ros.evaluation.explain.run_log import CLAMPS, EVENT_LANES, EXECUTOR, SENSORS, TASK, RunLog
from vla_ros.evaluation.explain.story import describe_event, overview, story, without_echoes
from vla_ros.evaluation.metrics import Json
from vla_ros.pages.charts import Chart, Line, axis, line_chart
from vla_ros.pages.rendering import inline_jpeg, render_page
from vla_ros.recordings.stream import Arrival
from vla_ros.robot.codecs.image import decode_image

_MAX_SCENES, _MAX_ROWS = 8, 1000
_OFFSETS = (-1.0, -0.3, 0.0, 0.3, 1.0)  # s from a fault, of the frames shown
_LEAD_UP = 3.0  # s before a fault in which an event may be its cause
_FRAME_WIDTH = 320
_LEFT, _RIGHT = 90, 1090
_CLASSES = {Level.OK: "still", Level.WARN: "c1", Level.ERROR: "bad"}
_MODE_CLASSES = {"DISABLED": "still", "WAITING": "c0", "PLAYING": "c2"}
_UNITS: dict[int | None, str] = {
    Space.JOINT_POSITION: "rad or m",
    Space.JOINT_VELOCITY: "rad/s or m/s",
    Space.TRANSLATION_DELTA: "m/s",
    Space.ROTATION_DELTA: "rad/s",
    Space.BASE_LINEAR_VELOCITY: "m/s",
    Space.BASE_ANGULAR_VELOCITY: "rad/s",
    Space.TOOL_POSITION: "m",
}


def render_explanation(log: RunLog) -> str:
    events = log.events.in_order()
    scenes = list(_scenes(log, without_echoes(events)))
    return render_page(
        Path(__file__).with_name("explain.html"),
        name=log.bag.path.name,
        overview=list(overview(log)),
        story=list(story(log)),
        notes=log.warnings,
        timeline=_timeline(log, events),
        scenes=scenes,
        latency=_latency_chart(log) if log.chunks else None,
        joints=list(_joint_charts(log)),
        modes=log.modes[:_MAX_ROWS],
        events=events[:_MAX_ROWS],
        omitted=len(events[_MAX_ROWS:]) + log.events.omitted,
        classes=_CLASSES,
        describe=describe_event,
    )


def _timeline(log: RunLog, events: Sequence[Event]) -> Json:
    to_x, ticks = axis([0.0, log.bag.duration], _LEFT, _RIGHT)

    def bar(start: float, end: float, kind: str, tip: str, label: str = "") -> Json:
        width = max(to_x(end) - to_x(start), 3)
        place = {"x": round(to_x(start), 1), "width": round(width, 1)}
        return {**place, "kind": kind, "tip": f"{start:.2f} s: {tip}", "label": label}

    lanes = {
        TASK: [
            bar(span.start, span.end, ("c3", "c5")[index % 2], span.label, span.label)
            for index, span in enumerate(log.tasks)
            if span.label
        ],
        EXECUTOR: [
            bar(
                s.start, s.end, _MODE_CLASSES.get(s.label, "bad"), f"{s.label}. {s.detail}", s.label
            )
            for s in log.modes
        ],
    }
    for lane in EVENT_LANES:
        lanes[lane] = [
            bar(event.start, event.end, _CLASSES[event.level], describe_event(event))
            for event in events
            if event.lane == lane and event.level != Level.OK
        ]
    return {"lanes": lanes, "ticks": ticks, "left": _LEFT, "right": _RIGHT}


def _time_chart(log: RunLog, title: str, lines: Sequence[Line], *, from_zero: bool) -> Chart:
    faults = [("bad", span.start, span.end) for span in log.modes if span.label == "FAULT"]
    whole = (0.0, log.bag.duration)
    return line_chart(title, "seconds", lines, from_zero=from_zero, x_range=whole, bands=faults)


def _latency_chart(log: RunLog) -> Chart:
    gap = 2 + 2 * (log.latencies.percentile(100) or 0)
    lines = [log.age.line("c1", gap), log.inference.line("c0", gap)]
    return _time_chart(log, "Latency, in ms", lines, from_zero=True)


def _joint_charts(log: RunLog) -> Iterator[Chart]:
    for name, commanded in log.commands.items():
        measured = [curve.line("recorded", 0.25)] if (curve := log.measured(name)) else []
        title = f"{name}, in {unit}" if (unit := _UNITS.get(log.spaces.get(name))) else name
        yield _time_chart(log, title, [*measured, commanded.line("c0", 0.25)], from_zero=False)


def _scenes(log: RunLog, events: Sequence[Event]) -> Iterator[Json]:
    """Yield the faults with their frames, and the first of each other problem far from those."""
    chosen = [event for event in events if event.level == Level.ERROR][:_MAX_SCENES]
    for event in sorted(events, key=lambda event: (event.lane != SENSORS, event.start)):
        is_new = all(
            event.subject != other.subject and abs(event.start - other.start) > _OFFSETS[-1]
            for other in chosen
        )
        if is_new and event.level and event.lane != CLAMPS and len(chosen) < _MAX_SCENES:
            chosen.append(event)
    chosen.sort(key=lambda event: (-event.level, event.start))
    frames = _nearest_frames(log, [event.start + each for event in chosen for each in _OFFSETS])
    for event in chosen:
        cameras = {}
        for topic in log.cameras:
            found = filter(None, (frames.get((topic, event.start + each)) for each in _OFFSETS))
            distinct = {frame.elapsed - event.start: frame.message for frame in found}
            cameras[topic] = {offset: _picture(message) for offset, message in distinct.items()}
        before = [
            other
            for other in events
            if other is not event and other.start <= event.start <= other.end + _LEAD_UP
        ]
        yield {"event": event, "before": before[-8:], "cameras": cameras}


def _nearest_frames(log: RunLog, times: Sequence[float]) -> dict[tuple[str, float], Arrival]:
    """Read the bag again, since a fault is known only after the frames before it have gone by."""
    nearest: dict[tuple[str, float], Arrival] = {}
    for arrival in log.bag.messages(log.cameras) if times and log.cameras else ():
        if arrival.elapsed > max(times) + 1:
            break
        for time in times:
            best = nearest.get((arrival.topic, time))
            if abs(arrival.elapsed - time) < (abs(best.elapsed - time) if best else 1):
                nearest[arrival.topic, time] = arrival
    return nearest


def _picture(message: Any) -> Json:
    try:
        frame = decode_image(message)
    except ObservationError as error:
        return {"jpeg": None, "fault": str(error)}
    height, width, _ = frame.shape
    if width > _FRAME_WIDTH:
        size = _FRAME_WIDTH, max(1, height * _FRAME_WIDTH // width)
        frame = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
    return {"jpeg": inline_jpeg(frame), "fault": None}
