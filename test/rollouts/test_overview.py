"""What `vla-ros status` makes of the nodes' diagnostics."""

import pytest

from vla_ros.core.status import Level, Status
from vla_ros.rollouts.overview import NodeView, overview, overview_rows

MOTION = {"mode": "WAITING", "dry_run": "false", "speed_scale": "0.5", "controller_scaling": "1"}
POLICY = {"state": "active", "policy": "pi0", "task": "Fold", "has_task": "true"}
SILENT = "/top: no message for 2 s."
SOUND = Status(Level.OK, "OK", {"/top rate_hz": "30"})


def executor(level=Level.OK, **values):
    return NodeView("/e", True, {"motion": Status(level, "", MOTION | values)})


def policy(sensors=SOUND, **values):
    return NodeView(
        "/p", True, {"policy": Status(Level.OK, "", POLICY | values), "sensors": sensors}
    )


def without_values(name, part, level, message):
    return NodeView(name, True, {part: Status(level, message, {})})


@pytest.mark.parametrize(
    ("nodes", "cause", "healthy"),
    [
        ((NodeView("/e"), policy()), "/e is not found. Start", False),
        ((NodeView("/e", others=("/left/e",)), policy()), "but /left/e is", False),
        ((executor(), NodeView("/p", True)), "/p does not report. It is loading", False),
        ((executor(), policy(state="inactive")), "/p is not active", False),
        (
            (without_values("/e", "motion", Level.ERROR, "Cannot activate: No limits."), policy()),
            "/e has failed. Cannot activate: No limits.",
            False,
        ),
        ((executor(mode="DISABLED"), policy()), "vla-ros enable", True),
        ((executor(Level.ERROR, mode="FAULT", reason="Stuck."), policy()), "FAULT: Stuck.", False),
        ((executor(waiting_for="A person has taken over."), policy()), "taken over", True),
        ((executor(refusal="Too far.", warnings="Too far."), policy()), "Too far.", True),
        ((executor(mode="PLAYING", dry_run="true"), policy()), "dry run", True),
        ((executor(mode="PLAYING", controller_scaling="0"), policy()), "paused", True),
        ((executor(), policy()), "waiting for the policy's next chunk", True),
        ((executor(), policy(has_task="false")), "no task", True),
        ((executor(), policy(Status(Level.ERROR, SILENT, {}))), SILENT, False),
    ],
)
def test_each_cause_is_named_once(nodes, cause, healthy):
    report = overview(*nodes)
    (text,) = report["blocked_by"]
    assert (cause in text, report["healthy"], report["warnings"]) == (True, healthy, [])


def test_the_screen_of_a_moving_arm_has_its_rates_and_limits():
    slow = "The velocity limit of elbow slows the playback."
    limits = {"slowed_by": slow, "slowed_s": "1.5", "velocity_clamps": "3", "position_clamps": "0"}
    report = overview(
        executor(mode="PLAYING", playback_rate="0.4", warnings=f"{slow} | Hot.", **limits),
        policy(
            placement="cpu", precision="int8", chunk_rate_hz="2", total_ms="81", pacing="continuous"
        ),
    )
    assert dict(overview_rows(report)) == {
        "executor": "/e: PLAYING, speed_scale 0.5, no dry run",
        "policy": "/p: active, pi0 on cpu in int8",
        "task": '"Fold"',
        "chunks": "2.0 a second, 81 ms of inference, continuous",
        "sensor": "/top: 30.0 Hz",
        "playback": "40% of the speed of training",
        "limit": f"{slow} Limits have cost 1.5 s.",
        "clamps": "velocity 3",
        "warning": "Hot.",
        "blocked by": "nothing",
    }
