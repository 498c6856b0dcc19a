"""`vla-ros run --dataset` on a real executor, first alone and then beside a policy's stream."""

import json

import numpy as np
import pytest

from support.arm import Arm
from support.chunk_source import PATIENT, Source
from support.chunks import ARM, JOINTS
from support.datasets import write_v2
from support.waiting import wait_until


@pytest.mark.slow
def test_an_episode_is_replayed_and_stops_with_its_command(graph):
    rows = [1.2, -0.8] + (1 - np.cos(np.arange(900)[:, None] / 15)) * [-0.3, 0.2]
    states = np.vstack([rows[[0, 0, 0]], rows[:-3]])
    episodes = [np.degrees([states[:90], rows[:90]]), np.degrees([states, rows])]
    folder = write_v2(graph.folder / "data", episodes, list(JOINTS), cameras=(), fps=30)
    parameters = {**ARM, **PATIENT, "joints": list(JOINTS), "units": "degrees"}
    executor, arm = graph.executor_node(parameters), Arm(graph, JOINTS, [-0.5, 0.7])
    words = ["run", "--dataset", folder, "--params-file", graph.parameter_file(parameters)]
    executor.enable_when_ready()

    command = graph.vla_ros(*words, "--episode", 0, "--json")
    assert command.popen.wait(120) == 0, command.log
    report = json.loads(command.log[command.log.index("{") :])
    assert (report["outcome"], report["training_lag_s"]) == ("reached", pytest.approx(0.1))
    assert report["lag_s"] == pytest.approx(0, abs=0.03)
    assert report["state_error"]["a"]["max"] == pytest.approx(0.6 * 0.1, abs=0.03)
    assert arm.position == pytest.approx(rows[89], abs=1e-3)

    source, seen = Source(graph), len(executor.states)
    command = graph.vla_ros(*words, "--episode", 1)
    wait_until(lambda: any(state.stream_id for state in executor.states[seen:]), "the episode")
    graph.node.create_timer(0.1, lambda: source.publisher.publish(source.message([arm.position])))
    wait_until(lambda: executor.states[-1].received_stream_id == 1, "a policy's chunk")
    command.popen.kill()
    wait_until(lambda: "ended as cancelled" in executor.states[-1].reason, "the end")
    arm.wait_until_still()
    assert not any(state.stream_id == 1 for state in executor.states)
    assert "Traceback" not in executor.process.log
