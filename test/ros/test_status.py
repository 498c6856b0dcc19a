"""`vla-ros status` on a robot that is not whole. The walk-throughs run it on one that is."""

import json
import socket

import pytest
from promises.surface import hold, keys


@pytest.mark.slow
def test_an_unconfigured_executor_and_a_missing_policy_node_are_named(graph):
    graph.vla_ros("executor")
    watching = graph.vla_ros("status", "--watch", "--json", "--timeout", 0.1)
    watching.wait_for_log("/vla_executor is not active")
    assert watching.stop() == 0
    report = json.loads(watching.log.splitlines()[-1])
    assert (report["executor"]["state"], report["policy"]["state"]) == ("inactive", "missing")
    assert "autostart" in report["blocked_by"][0]
    hold("run status", keys(report, "--json"))
    assert graph.vla_ros("status", "--timeout", 0.1).popen.wait(60) == 1


@pytest.mark.slow
def test_a_port_that_is_taken_is_an_error_with_its_fix(graph):
    pytest.importorskip("foxglove")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = graph.vla_ros("status", "--view", taken.getsockname()[1])
        assert command.popen.wait(60) == 1
    assert command.log.endswith("Give --view another.\n")
