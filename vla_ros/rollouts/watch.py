"""Tell from what the nodes report during a task whether the policy had its chance."""

import json
import re
from collections.abc import Callable

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.status import Level, Status
from vla_ros.rollouts.log import plain_task

# A server that hangs, or a node that something has paused, reports no error for a while.
_LONG_SILENCE, _TIMES_THE_USUAL = 5.0, 5


def record_in(status: Status) -> RunRecord | None:
    """Return the record of what a node runs. One that is not ours may publish none."""
    try:
        return RunRecord.from_json(json.loads(str(status.values["record"])))
    except (KeyError, ValueError):
        return None


class TaskWatch:
    """Collects one task's first outage or change, and the nodes' warnings."""

    def __init__(self, task: str, on_warning: Callable[[str], None] = lambda text: None) -> None:
        self._task, self._on_warning = task, on_warning
        self.trouble = ""
        self.has_played = False
        self._warnings: dict[str, str] = {}
        self._first: dict[str, Status] = {}
        self._elapsed = self._active_at = self._longest_silence = 0.0

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def conclusion(self) -> str:
        """Return why the task, which has ended, says nothing about the policy, if that is so."""
        silence = self._elapsed - self._active_at
        is_unusual = silence > max(_LONG_SILENCE, _TIMES_THE_USUAL * self._longest_silence)
        if not self.trouble and self.has_played and is_unusual:
            return f"The policy sent nothing in the last {silence:.0f} s. See `vla-ros status`."
        return self.trouble

    def note_status(self, part: str, status: Status) -> None:
        """`part` is the policy node's `policy` or `sensors`, or the executor's `motion`."""
        first = self._first.setdefault(part, status)
        outage = _outage(first, status) if part == "policy" else ""
        self.trouble = self.trouble or outage or _change(first, status)
        listed = status.message if part == "sensors" and status.level == Level.WARN else ""
        for warning in filter(None, str(status.values.get("warnings", listed)).split(" | ")):
            if (kind := re.sub(r"[-+]?[0-9.]+", "", warning)) not in self._warnings:
                self._warnings[kind] = warning
                self._on_warning(warning)

    def note_chunk(self, task: str) -> None:
        """Call for each chunk that has rows."""
        self._note_activity()
        if self.has_played and task and plain_task(task) != plain_task(self._task):
            self.trouble = self.trouble or f"The task was changed to {task!r} in the middle."

    def note_progress(self, elapsed: float, *, is_playing: bool) -> None:
        """Call with the goal's feedback. `elapsed` is in seconds of ROS time."""
        self._elapsed = elapsed
        if is_playing:
            self.has_played = True
            self._note_activity()

    def _note_activity(self) -> None:
        self._longest_silence = max(self._longest_silence, self._elapsed - self._active_at)
        self._active_at = self._elapsed


def _outage(first: Status, now: Status) -> str:
    if now.level == Level.ERROR or now.values.get("state") != "active":
        return f"The policy was down. {now.message}"
    if now.values.get("restarts") != first.values.get("restarts"):
        return "The policy was down, and has been restarted."
    if now.values.get("switching") == "true":
        return f"The policy was being changed in the middle. {now.message}"
    return ""


def _change(first: Status, now: Status) -> str:
    before, after = record_in(first), record_in(now)
    clauses = before.differences(after) if before and after else []
    return f"The set-up was changed in the middle: {'; '.join(clauses)}." if clauses else ""
