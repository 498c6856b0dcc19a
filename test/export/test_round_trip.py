"""What is exported is what the node saw, and what the robot was told."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from support import demonstrations as bags
from support.servers import OtherServer
from vla_ros.export.job import export
from vla_ros.export.plan import Plan
from vla_ros.export.statistics import QUANTILES, PictureStatistics, column_statistics
from vla_ros.pipeline.pipeline import Pipeline
from vla_ros.recordings.opening import open_dataset
from vla_ros.robot.robot import Robot
from vla_ros.runtime.supervisor import Supervisor
from vla_ros.settings.parameter_file import read_settings

SECONDS = 1.0


@pytest.fixture(scope="module")
def remote():
    with OtherServer(lambda _: {"actions": np.zeros((10, 3))}) as server:
        yield {
            "placement": server.address,
            "remote_keys": "plain",
            "remote_cameras": ["front", "wrist"],
            "remote_robot_units": True,
            "inference_timeout": 60.0,
            "task": "pick",
        }


def run_node(file, records):
    """Return what the node's pipeline gives a policy that takes no time, and its columns."""
    given, time = read_settings(str(file)), 0.0
    supervisor = Supervisor(given.policy, given.cameras, given.task)
    try:
        supervisor.start(lambda info: None, lambda: False)
        pipeline = Pipeline(given, Robot.from_settings(given), supervisor, steady=lambda: time)
        pipeline.activate()
        with mock.patch.object(supervisor, "submit") as submit:
            for topic, time, message in sorted(records, key=lambda each: each[1]):
                pipeline.feed(topic, message, bags.stamp(time))
                pipeline.step(bags.stamp(time))
        return [call.args[0] for call in submit.call_args_list], pipeline.layout
    finally:
        supervisor.close()


@pytest.mark.slow
@settings(max_examples=12, phases=[Phase.generate])
@given(
    rates=st.sampled_from([(10, 10), (15, 30), (20, 30), (30, 15), (12.5, 25)]),
    joints=st.permutations(bags.JOINTS),
    actions=st.permutations(bags.JOINTS),
    units=st.sampled_from(["degrees", "radians"]),
    conversion=st.tuples(st.sampled_from([-2.0, 0.5, 100.0]), st.floats(-5, 5)),
    corrections=st.fixed_dictionaries(
        {},
        optional={
            "crop": st.sampled_from([[3, 5, 41, 33], [0, 8, 64, 32]]),
            "rotation": st.sampled_from([90, 180, 270]),
            "flip": st.sampled_from(["horizontal", "vertical"]),
            "swap_red_blue": st.just(True),
        },
    ),
    seed=st.integers(0, 99),
)
def test_rows_are_the_nodes_observations_and_the_recorded_commands(
    remote, rates, joints, actions, units, conversion, corrections, seed
):
    (rate, camera_rate), random = rates, np.random.default_rng(seed)
    parameters = remote | {f"camera.wrist.{key}": value for key, value in corrections.items()}
    parameters |= {"control_rate": float(rate), "joints": joints, "action_names": actions}
    parameters |= {"units": units, "camera.wrist.topic": "/wrist", "joint_topics": [bags.STATE]}
    parameters |= dict(zip(("joint.lift.scale", "joint.lift.offset"), conversion, strict=True))
    sensed = bags.states(bags.times(0, SECONDS + 0.05, 100))
    for topic in (bags.CAMERA, "/wrist"):
        moments = np.array(bags.times(0.01, SECONDS + 0.01, camera_rate))
        moments += random.uniform(0, 0.004, len(moments))
        sensed += bags.frames(moments, topic, delay=random.uniform(0, 0.02))
    commanded = np.array(bags.times(0, SECONDS + 0.1, 50))
    with tempfile.TemporaryDirectory() as scratch:
        file = bags.write_parameters(Path(scratch, "robot.yaml"), **parameters)
        bag = bags.write_bag(Path(scratch, "run.mcap"), sensed + bags.commands(commanded))
        export([str(bag)], Plan.read(str(file), []), Path(scratch, "out"))
        seen, layout = run_node(file, sensed)
        with open_dataset(Path(scratch, "out")) as dataset:
            episode, stamps = dataset.episode(0), np.array([each.stamp_ns for each in seen])
            due = (stamps[0] - bags.START) / 1e9 + np.arange(len(episode)) / rate
            assert abs(len(episode) - SECONDS * rate) <= 1
            for row, time in enumerate(due):
                states = np.float32([each.state for each in seen])
                (index,) = np.flatnonzero((states == episode.states[row]).all(axis=1))
                assert abs(stamps[index] - bags.stamp(time)) < 0.6e9 / camera_rate
                for name in ("front", "wrist"):
                    frame = episode.frame(f"observation.images.{name}", row).astype(int)
                    errors = [abs(frame - each.images[name][-1]).mean() for each in seen]
                    assert errors[index] < min(3, min(errors) + 0.01)

    sent = np.array([bags.swaying(time) for time in commanded])
    expected = [np.interp(due, commanded, sent[:, bags.JOINTS.index(name)]) for name in actions]
    assert layout.control_ready
    np.testing.assert_allclose(layout.to_ros(episode.actions), np.transpose(expected), atol=1e-5)


@given(
    st.lists(
        st.lists(st.floats(-(2**100), 2**100, width=32) | st.just(1.0), min_size=2, max_size=2),
        min_size=1,
        max_size=40,
    ),
    st.integers(1, 10),
)
def test_statistics_are_exact_however_the_rows_are_batched(values, size):
    rows = np.float32(values)
    found = column_statistics(lambda: np.split(rows, range(size, len(rows), size)))
    exact = rows.astype(np.float64)
    expected = {name: np.quantile(exact, share, axis=0) for name, share in QUANTILES.items()}
    expected |= {name: getattr(exact, name)(axis=0) for name in ("min", "max", "mean", "std")}
    for name, each in expected.items():
        assert (abs(found[name] - each) <= 1e-12 * abs(exact).max(axis=0)).all(), name
    assert found["count"].tolist() == [len(rows)]


def test_statistics_of_pictures():
    frames = np.random.default_rng(0).integers(0, (50, 100, 256), (3, 20, 30, 3)).astype(np.uint8)
    statistics = PictureStatistics()
    for frame in frames:
        statistics.add(frame)
    found, pixels = statistics.result(), frames.reshape(-1, 3) / 255
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(found[name], getattr(pixels, name)(axis=0)[:, None, None])
    np.testing.assert_allclose(found["q90"].ravel(), np.quantile(pixels, 0.9, 0, method="lower"))
