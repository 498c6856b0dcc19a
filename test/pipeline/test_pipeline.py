"""A real Pipeline on a clock of the test's own, with a stand-in for openpi's server."""

import contextlib
import copy
import dataclasses
import json

import numpy as np
import pytest

from support import messages
from support.robots import picture
from support.servers import OtherServer
from support.waiting import wait_until
from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.checks import training_monitor
from vla_ros.checks.training import Distribution, Training
from vla_ros.core.report import ExecutorReport, Mode
from vla_ros.core.status import Level
from vla_ros.pipeline.pipeline import Pipeline
from vla_ros.robot.robot import Robot
from vla_ros.runtime.supervisor import Supervisor
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings

PARAMETERS = {
    "remote_keys": "plain",
    "remote_cameras": ["front", "wrist"],
    "task": "reach",
    "control_rate": 10.0,
    "action_space": "joint_position",
    "units": "radians",
    "cameras": ["front", "wrist"],
    "joints": ["shoulder", "elbow"],
    "inference_timeout": 60.0,
}
SOUND, FROZEN, FLAT = picture, lambda step: picture(0), lambda step: picture(0) * 0


class Rig:
    """Runs in lock-step at 10 Hz: no time passes while the policy infers."""

    def __init__(self, settings, supervisor):
        self.step, self.angle = 0, 0.0
        self.pipeline = Pipeline(
            settings, Robot.from_settings(settings), supervisor, steady=lambda: self.step / 10
        )
        self.pipeline.activate()

    @property
    def now(self):
        return messages.START + self.step * messages.SECOND // 10

    @property
    def sensors(self):
        return self.pipeline.sensor_status(self.now)

    def run(self, steps, front=SOUND, wrist=SOUND, speed=0.03):
        """Return the chunks that have rows. `speed` is in radians per step."""
        chunks, pipeline = [], self.pipeline

        def is_done():
            chunks.extend(pipeline.step(self.now))
            return pipeline.supervisor.idle

        for _ in range(steps):
            self.step, self.angle = self.step + 1, self.angle + speed
            state = messages.joint_state(dict.fromkeys(PARAMETERS["joints"], self.angle), self.now)
            pipeline.feed("joint_states", state, self.now)
            for name, make in (("front", front), ("wrist", wrist)):
                frame = messages.image(make(self.step), self.now)
                pipeline.feed(f"{name}/image_raw", frame, self.now)
            wait_until(is_done, "the inference")
        return [chunk for chunk in chunks if len(chunk.actions)]


@pytest.fixture
def start():
    def start(**changes):
        given = {**PARAMETERS, "placement": server.address, **changes}
        settings = build_settings(PolicyNodeSettings, given)
        supervisor = Supervisor(settings.policy, settings.cameras, settings.task)
        stack.callback(supervisor.close)
        supervisor.start(lambda info: None, lambda: False)
        return Rig(settings, supervisor)

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(OtherServer(lambda _: {"actions": np.zeros((10, 2))}))
        yield start


def test_the_clock_is_the_callers(start):
    rig = start()
    assert len(rig.run(11)) == 11
    assert rig.pipeline.policy_status().values["chunk_rate_hz"] == pytest.approx(10)


def test_it_publishes_what_it_really_runs(start):
    rig = start(seed=3)
    supervisor = rig.pipeline.supervisor
    identity = {"fingerprint": "0123", "_hashes": ("weights=45",)}
    supervisor.policy.info = dataclasses.replace(supervisor.info, **identity)
    assert rig.run(1)[0].extras["fingerprint"] == "0123"
    values = rig.pipeline.policy_status().values
    record = RunRecord.from_json(json.loads(values["record"]))
    assert (values["fingerprint"], record.contents) == ("0123", {"weights": "45"})
    assert (record.parameters["seed"], record.parameters["joints"]) == (3, PARAMETERS["joints"])
    assert "task" not in record.parameters


def test_a_contradiction_with_training_withholds_control_ready(start, monkeypatch):
    in_degrees = Distribution.of({"mean": [40, -60], "std": [20, 20]}, 2)  # no server tells these
    monkeypatch.setattr(training_monitor.Training, "gather", lambda info: Training(in_degrees))
    rig = start()
    assert [chunk.control_ready for chunk in rig.run(2)] == [False, False]
    assert "add `units` to `ignore_checks`" in rig.pipeline.policy_status().message
    assert [chunk.control_ready for chunk in start(ignore_checks=["units"]).run(2)] == [True, True]


@pytest.mark.parametrize("cameras", [(FLAT, FLAT), (FROZEN, FROZEN), (FLAT, FROZEN)])
def test_a_blind_policy_gives_no_chunk_until_a_picture_is_back(start, cameras):
    rig = start()
    assert rig.run(2)
    chunks = rig.run(12, *cameras)
    assert len(chunks) == (10 if FROZEN in cameras else 0)  # a freeze takes a second to show
    assert not rig.run(20, *cameras, speed=0)
    assert (rig.sensors.level.name, "is blind" in rig.sensors.message) == ("ERROR", True)
    rig.pipeline.pause(rig.now)
    assert not rig.run(3, cameras[0], SOUND, speed=0)
    assert rig.sensors.level.name == "WARN"
    rig.pipeline.paused = False
    assert len(rig.run(2, speed=0)) == 2
    assert rig.sensors.level.name == "OK"


def test_a_new_checkpoint_thaws_no_camera(start):
    rig = start()
    rig.run(13, FROZEN, FROZEN)
    supervisor = rig.pipeline.supervisor
    supervisor.info = copy.copy(supervisor.info)  # as a switch replaces it
    assert not rig.run(3, FROZEN, FROZEN, speed=0)
    assert rig.sensors.level.name == "ERROR"


@pytest.mark.parametrize(
    ("cameras", "speed", "ignored", "level"),
    [
        ((FLAT, SOUND), 0.03, [], "WARN"),
        ((FROZEN, FROZEN), 0.0, [], "OK"),  # a simulator at rest
        ((FLAT, FROZEN), 0.03, ["cameras"], "OK"),
    ],
)
def test_what_is_not_blind(start, cameras, speed, ignored, level):
    rig = start(ignore_checks=ignored)
    assert len(rig.run(14, *cameras, speed=speed)) == 14
    assert rig.sensors.level.name == level


def test_frozen_cameras_are_noticed_while_a_long_chunk_plays(start):
    rig = start()
    (chunk,) = rig.run(1)
    key = chunk.stream_id, chunk.sequence
    for _ in range(20):
        report = ExecutorReport(rig.now, Mode.PLAYING, "", *key, 0.0, key, True, rate=0.01)
        rig.pipeline.note_report(report)
        assert not rig.run(1, FROZEN, FROZEN)
    assert rig.sensors.level == Level.ERROR
