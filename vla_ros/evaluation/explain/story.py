"""A run in a few lines."""

from collections.abc import Iterator, Sequence

from vla_ros.core.errors import listing
from vla_ros.core.status import Level
from vla_ros.evaluation.explain.events import Event
from vla_ros.evaluation.explain.run_log import REPORTS, SENSORS, TASK, RunLog
from vla_ros.pages.rendering import figure

_MAX_LINES = 16


def describe_event(event: Event) -> str:
    facts = [f"{event.count} times"] if event.count > 1 else []
    if event.count != 1 and event.end - event.start > 0.1:
        facts.append(f"until {event.end:.1f} s")
    return f"{event.text.rstrip('.')} ({', '.join(facts)})." if facts else event.text


def overview(log: RunLog) -> Iterator[tuple[str, str]]:
    """Yield the run's totals, each with its label."""
    faults = sum(event.level == Level.ERROR for event in log.events.in_order())
    counted = "1 fault" if faults == 1 else f"{faults or 'no'} faults"
    yield "run", f"{log.bag.duration:.1f} s, with {counted}"
    if log.modes:
        seconds: dict[str, float] = {}
        for span in log.modes:
            seconds[span.label] = seconds.get(span.label, 0) + span.end - span.start
        shares = ", ".join(f"{mode} {total:.1f} s" for mode, total in seconds.items())
        yield "executor", f"{shares}; at the end {log.modes[-1].label}"
    if log.chunks:
        p50, most = (figure(log.latencies.percentile(each), 1000) for each in (50, 100))
        yield "policy", f"{log.chunks} chunks, in {p50} ms each and at most {most} ms"


def terminal_rows(log: RunLog) -> Iterator[tuple[str, str]]:
    """A recorded task or reason must not move the terminal's cursor."""
    for label, text in [*overview(log), *story(log)]:
        yield label, "".join(each if each.isprintable() else " " for each in text)


def without_echoes(events: Sequence[Event]) -> list[Event]:
    """Leave out the diagnostics that only repeat a fault, or a dropout at the same time."""
    faults = {event.subject for event in events if event.level == Level.ERROR}
    dropouts = [event for event in events if event.lane == SENSORS]

    def is_echo(event: Event) -> bool:
        if event.lane != REPORTS or event.level == Level.ERROR:
            return False
        during = (each for each in dropouts if each.start <= event.start <= each.end + 1)
        said = event.subject.rpartition(" logs: ")[2]
        return any(said in fault for fault in faults) or any(
            each.subject in event.text for each in during
        )

    return [event for event in events if not is_echo(event)]


def story(log: RunLog) -> Iterator[tuple[str, str]]:
    """Yield every fault, and a line for each other subject. The least important may be left out."""
    alike: dict[object, list[Event]] = {}
    for index, event in enumerate(without_echoes(log.events.in_order())):
        alike.setdefault(index if event.level == Level.ERROR else event.subject, []).append(event)
    for events in alike.values():
        if events[0].lane == SENSORS:  # the longest dropout, but otherwise the first event
            events.sort(key=lambda event: event.start - event.end)
    told = sorted(alike.values(), key=lambda events: _importance(events[0]))
    for event, *others in sorted(told[:_MAX_LINES], key=lambda events: events[0].start):
        times = listing((f"{other.start:.1f} s" for other in others), 3)
        repeats = f" Also at {times}." if others else ""
        yield f"{event.start:.2f} s", describe_event(event) + repeats
    if more := len(told[_MAX_LINES:]):
        yield "", f"The page's list of events has {more} more."


def _importance(event: Event) -> tuple[int, bool, float]:
    """Return a sorting key. A task counts as much as a warning, since it says what was tried.

    Diagnostics come last among warnings, and of those the briefest.
    """
    is_report = event.lane == REPORTS
    order = event.start - event.end if is_report else event.start
    level = Level.WARN if event.lane == TASK else event.level
    return -level, is_report, order
