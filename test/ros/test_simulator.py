import json
import re

import pytest

pytest.importorskip("gymnasium")

from support.dependencies import ROOT
from support.ros import ExecutorNode, PolicyNode
from support.servers import OtherServer
from support.slider import scripted, write_parameters

PATIENT = {"joint_timeout": 5.0, "heartbeat_timeout": 5.0, "max_age": 5.0}


@pytest.mark.slow
def test_trials_run_on_the_simulator_with_a_seed_each(graph):
    graph.environment["PYTHONPATH"] = str(ROOT / "test")
    with OtherServer(scripted(speed=1.5)) as server:
        file = write_parameters(
            graph.folder,
            server.address,
            autostart=True,
            use_sim_time=True,
            camera={"top": {"topic": "/top/image_raw"}},
            pose={"home": {"position": [0.7, 0.7]}},  # far from where a reset puts the joints
            **PATIENT,
        )
        robot = graph.vla_ros("simulate", "--robot-only", "--seed", 5, "--params-file", file)
        nodes = graph.vla_ros("robot", "--params-file", file)
        PolicyNode(graph, "/vla_policy", nodes).wait_for_diagnostic("policy", "Waiting for a task")
        ExecutorNode(graph, "/vla_executor", nodes).enable_when_ready()
        options = ("--task", "Reach", "--count", 2, "--verdict-topic", "verdict")
        trials = graph.vla_ros("trials", "--params-file", file, *options, "--out", graph.folder)
        assert trials.popen.wait(200) == 0

    log = json.loads((graph.folder / "trials.json").read_text())
    assert [trial["success"] for trial in log["trials"]] == [True, True]
    assert re.findall(r"Seed (\d+): success", robot.log) == ["5", "6"]
    assert not any((request["state"] == pytest.approx([0.7, 0.7])) for request in server.requests)
