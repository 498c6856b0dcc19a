"""What both nodes are doing and what keeps the arm from moving, worked out from diagnostics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from vla_ros.core.report import DRY_RUN, RATE, SCALING, SLOWED, SLOWED_BY, Mode
from vla_ros.core.status import Level, Status

_AUTOSTART = "Start it with -p autostart:=true, or configure and activate it."


@dataclass(frozen=True)
class NodeView:
    """All that is known of one node."""

    name: str
    is_in_graph: bool = False
    statuses: Mapping[str, Status] = field(default_factory=dict)
    """Its recent diagnostics by part: `motion`, or `policy` and `sensors`."""
    others: tuple[str, ...] = ()
    """The other nodes of its kind that have been heard."""

    def values(self, part: str) -> Mapping[str, Any]:
        return self.statuses[part].values if part in self.statuses else {}


def overview(executor: NodeView, policy: NodeView) -> dict[str, Any]:
    """Return the report that `vla-ros status --json` prints. What is not known is None."""
    motion, model = executor.values("motion"), policy.values("policy")
    blocked_by = [*_executor_blocks(executor)]
    if motion.get("mode") != Mode.PLAYING.name:  # a pose or a replay needs no policy
        blocked_by += _policy_blocks(policy)
    if motion.get("mode") == Mode.WAITING.name and not blocked_by:
        blocked_by = ["The executor is waiting for the policy's next chunk."]
    levels = [each.level for node in (executor, policy) for each in node.statuses.values()]
    warnings = [*_warnings(executor, "motion"), *_warnings(policy, "policy")]
    warnings += _warnings(policy, "sensors")
    counts = {key: int(_number(motion, key) or 0) for key in motion}
    return {
        "healthy": bool(motion) and model.get("state") == "active" and Level.ERROR not in levels,
        "blocked_by": blocked_by,
        "warnings": [text for text in warnings if text not in (*blocked_by, motion.get(SLOWED_BY))],
        "task": model.get("task") or None,
        "executor": {
            "node": executor.name,
            "state": _state(executor, "motion"),
            "mode": motion.get("mode"),
            "reason": motion.get("reason"),
            "dry_run": motion["dry_run"] == "true" if "dry_run" in motion else None,
            **{key: _number(motion, key) for key in ("speed_scale", RATE, SLOWED)},
            SLOWED_BY: motion.get(SLOWED_BY) or None,
            "clamps": {k.removesuffix("_clamps"): n for k, n in counts.items() if "_clamps" in k},
            "refused": {
                k.removeprefix("refused_"): n for k, n in counts.items() if "refused_" in k
            },
        },
        "policy": {
            "node": policy.name,
            "state": _state(policy, "policy"),
            "family": model.get("policy"),
            **{key: model.get(key) or None for key in ("checkpoint", "placement", "precision")},
            "pacing": model.get("pacing"),
            "chunk_rate_hz": _number(model, "chunk_rate_hz"),
            "latency_ms": _number(model, "total_ms"),
        },
        "sensor_rates_hz": {
            key.removesuffix(" rate_hz"): _number(policy.values("sensors"), key)
            for key in policy.values("sensors")
            if key.endswith(" rate_hz")
        },
    }


def overview_rows(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line of the screen."""
    executor, policy = report["executor"], report["policy"]
    doing = executor["mode"] or executor["state"]
    if executor["speed_scale"]:
        doing += f", speed_scale {executor['speed_scale']:g}"
    if executor["dry_run"] is not None:
        doing += ", DRY RUN" if executor["dry_run"] else ", no dry run"
    yield "executor", f"{executor['node']}: {doing}"
    model = "{family} on {placement} in {precision}".format(**policy) if policy["precision"] else ""
    yield "policy", f"{policy['node']}: {', '.join(filter(None, [policy['state'], model]))}"
    if policy["checkpoint"]:
        yield "checkpoint", policy["checkpoint"]
    yield "task", f'"{report["task"]}"' if report["task"] else "none"
    if policy["latency_ms"] is not None:
        rate = f"{policy['chunk_rate_hz']:.1f} a second, " if report["task"] else ""
        yield "chunks", f"{rate}{policy['latency_ms']:.0f} ms of inference, {policy['pacing']}"
    for topic, hertz in report["sensor_rates_hz"].items():
        yield "sensor", f"{topic}: {hertz:.1f} Hz"
    if executor["mode"] == Mode.PLAYING.name:
        yield "playback", f"{executor[RATE]:.0%} of the speed of training"
    if executor[SLOWED_BY]:
        yield "limit", f"{executor[SLOWED_BY]} Limits have cost {executor[SLOWED]:.1f} s."
    for label in ("clamps", "refused"):
        if counts := [f"{kind} {count}" for kind, count in executor[label].items() if count]:
            yield label, ", ".join(counts)
    yield from (("warning", text) for text in report["warnings"])
    yield from (("blocked by", text) for text in report["blocked_by"] or ["nothing"])


def _number(values: Mapping[str, Any], key: str) -> float | None:
    try:
        return float(values[key])
    except (KeyError, ValueError):
        return None


def _state(node: NodeView, part: str) -> str:
    if not (status := node.statuses.get(part)):
        return "silent" if node.is_in_graph else "missing"
    if status.values:
        return str(status.values.get("state", "active"))
    return "failed" if status.level == Level.ERROR else "inactive"


def _absence(node: NodeView, part: str) -> str:
    """Say why a node does not work at all. It is empty for an active one."""
    state = _state(node, part)
    if state == "missing" and node.others:
        return f"{node.name} is not found, but {node.others[0]} is. Correct --executor."
    causes = {
        "missing": "is not found. Start `vla-ros robot`, and check ROS_DOMAIN_ID.",
        "silent": "does not report. It is loading, hangs or has been killed. See its log.",
        "inactive": f"is not active. {_AUTOSTART}",
    }
    if (status := node.statuses.get(part)) and status.level == Level.ERROR and state != "active":
        return f"{node.name} has failed. {status.message}"
    return f"{node.name} {causes[state]}" if state in causes else ""


def _executor_blocks(executor: NodeView) -> Iterator[str]:
    if absence := _absence(executor, "motion"):
        yield absence
        return
    motion = executor.values("motion")
    if (mode := motion.get("mode")) == Mode.DISABLED.name:
        yield "The executor is disabled. Run `vla-ros enable`."
    elif mode == Mode.FAULT.name:
        yield f"FAULT: {motion.get('reason')} Remove the cause, and run `vla-ros enable`."
    if motion.get("waiting_for"):
        yield motion["waiting_for"]
    if motion.get("refusal") and mode != Mode.PLAYING.name:
        yield motion["refusal"]
    if _number(motion, SCALING) == 0:
        yield "A controller is paused, or the arm does not follow its commands."
    if motion.get("dry_run") == "true":
        yield DRY_RUN


def _policy_blocks(policy: NodeView) -> Iterator[str]:
    if absence := _absence(policy, "policy"):
        yield absence
        return
    for status in policy.statuses.values():
        if status.level == Level.ERROR:
            yield from status.message.split(" | ")
    if policy.values("policy").get("has_task") == "false":
        yield "The policy has no task. Give it one with `vla-ros run`."


def _warnings(node: NodeView, part: str) -> list[str]:
    if not (status := node.statuses.get(part)):
        return []
    listed = status.message if part == "sensors" and status.level != Level.OK else ""
    return [text for text in str(status.values.get("warnings", listed)).split(" | ") if text]
