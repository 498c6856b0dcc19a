import subprocess
import sys

import psutil
import pytest

from support.waiting import wait_until_gone
from vla_ros.core.errors import PlacementError
from vla_ros.evaluation.ray_cluster import ray_cluster
from vla_ros.evaluation.ray_runner import gpus_per_actor
from vla_ros.settings.policy import PolicySettings


def test_a_ray_whose_dashboard_cannot_be_disabled_is_not_started(monkeypatch):
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.setenv(name, "0")  # before the import, as `ray_cluster` does
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(PlacementError, match="is not supported"), ray_cluster("local", 1):
        pass


_ORPHAN = """
import os, subprocess, sys
from vla_ros.evaluation.ray_cluster import _reaping

with _reaping() as marks:
    os.environ.update(marks)
    subprocess.run("sleep 999 & echo $!", shell=True, start_new_session=True)
    sys.stdin.read()
"""


def test_an_orphan_in_another_session_ends_with_a_command_that_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _ORPHAN], **pipes) as command:
        orphan = psutil.Process(int(command.stdout.readline()))
        command.kill()
    wait_until_gone([orphan])


_BUSY_CLUSTER = """
import re
from vla_ros.evaluation.ray_cluster import ray_cluster

class Busy:
    def ready(self):
        return True
    def work(self):
        re.match("(a*)*b", "a" * 99)  # for ever, and without releasing the GIL

with ray_cluster("local", 1) as ray:
    actor = ray.remote(Busy).remote()
    ray.get(actor.ready.remote())
    call = actor.work.remote()
    print("running", flush=True)
    ray.get(call)
"""


@pytest.mark.slow
def test_a_private_cluster_ends_with_a_command_that_is_killed():
    pytest.importorskip("ray")
    with subprocess.Popen([sys.executable, "-c", _BUSY_CLUSTER], stdout=subprocess.PIPE) as command:
        try:
            assert b"running\n" in iter(command.stdout.readline, b"")
            cluster = psutil.Process(command.pid).children(recursive=True)
        finally:
            command.kill()
    assert len(cluster) > 3
    wait_until_gone(cluster)


@pytest.mark.parametrize(
    ("placement", "fallback", "available", "reserved"),
    [
        ("auto", "", 0, 0),
        ("auto", "", 4, 1),
        ("cpu+directml", "", 4, 0),
        ("cpu+cuda", "", 4, 1),
        ("cuda:1", "", 4, 2),
        ("cuda+cuda:1", "", 4, 2),
        ("ws://localhost:1", "cuda", 4, 1),
        ("cuda", "cpu", 0, 0),
    ],
)
def test_an_actor_reserves_the_gpus_of_its_placement(placement, fallback, available, reserved):
    policy = PolicySettings(placement=placement, fallback_placement=fallback)
    assert gpus_per_actor([PolicySettings(placement="cpu"), policy], available) == reserved


def test_a_placement_that_no_node_can_hold_is_refused():
    with pytest.raises(PlacementError, match="needs 2 GPUs"):
        gpus_per_actor([PolicySettings(placement="cuda:1")], 1)
