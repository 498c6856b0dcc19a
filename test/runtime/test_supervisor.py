"""Switching and faults, with real workers."""

import dataclasses
import json
import logging
import resource
import subprocess
import sys

import numpy as np
import psutil
import pytest

from support.interpreters import with_directml, with_memory_for_one
from support.packs import LIGHT, first_case
from support.waiting import wait_until, wait_until_gone
from vla_ros.runtime.supervisor import Result, Supervisor
from vla_ros.settings.policy import policy_settings

PACK = "internvla_a1/tiny"
CASE = first_case(PACK)
CAMERA = "observation.images.image0"


@pytest.fixture
def start(packs, caplog):
    caplog.set_level(logging.INFO)
    before, started = psutil.Process().children(recursive=True), []

    def start(settings=None, **changes):
        chosen = policy_settings({**(settings or packs.settings(LIGHT)), "num_steps": 2, **changes})
        started.append(Supervisor(chosen, [CAMERA], ""))
        started[-1].start(lambda info: None, lambda: False)
        return started[-1]

    yield start
    for supervisor in started:
        supervisor.close()
    assert psutil.Process().children(recursive=True) == before


def observation(size=32):
    frame = np.random.default_rng().integers(0, 256, (size, size, 3), np.uint8)
    return dataclasses.replace(CASE.observation, images={CAMERA: frame})


def run_until(supervisor, condition):
    """Keeps it busy, as a node does. Returns the results that came meanwhile."""
    results = []

    def step():
        if isinstance(outcome := supervisor.poll(), Result):
            results.append(outcome)
        if condition(results):
            return True
        if supervisor.idle:
            supervisor.submit(observation())
        return False

    wait_until(step, "the supervisor")
    return results


def next_result(supervisor):
    return run_until(supervisor, bool)[0]


def switch(supervisor, **changes):
    supervisor.switch(dataclasses.replace(supervisor.wanted, **changes))


def settle(supervisor):
    return run_until(supervisor, lambda _: supervisor.policy and not supervisor.switching)


def test_the_last_of_quick_requests_wins(start):
    supervisor = start()
    first = psutil.Process(supervisor.policy.pid)
    switch(supervisor, placement="cpu+cpu")
    switch(supervisor, placement="cpu")
    assert not supervisor.switching
    for changes in (
        {"placement": "cuda:99"},
        {"placement": "cpu+cpu"},
        {"placement": "cpu", "precision": "bfloat16"},
    ):
        switch(supervisor, **changes)
    meanwhile = settle(supervisor)
    assert {(result.placement, result.precision) for result in meanwhile} == {("cpu", "float32")}
    result = next_result(supervisor)
    assert (result.placement, result.precision, supervisor.fault) == ("cpu", "bfloat16", "")
    wait_until_gone([first])


@pytest.mark.slow
def test_without_room_for_two_the_old_one_stops_first_and_comes_back_on_failure(
    start, tmp_path, caplog
):
    supervisor = start(
        python=with_memory_for_one(tmp_path), cosmos_python=with_directml(tmp_path, "fallback")
    )
    switch(supervisor, placement="cpu+directml")
    settle(supervisor)
    assert "do not fit in memory, so the running one stops first" in caplog.text
    assert "comes back" in supervisor.fault
    assert "leaves part of the work to the CPU" in supervisor.fault
    assert supervisor.wanted.placement == next_result(supervisor).placement == "cpu"
    switch(supervisor, placement="cpu+cpu")
    settle(supervisor)
    assert (next_result(supervisor).placement, supervisor.fault) == ("cpu+cpu", "")


@pytest.mark.slow
def test_killed_hung_and_exhausted_workers_restart_with_back_off(start, caplog):
    supervisor = start(inference_timeout=8.0, placement="cpu+cpu")

    def restarted(count, words):
        run_until(supervisor, lambda _: supervisor.restarts == count)
        assert all(word in supervisor.fault for word in words), supervisor.fault
        wait_until_gone(workers)
        assert (next_result(supervisor).placement, supervisor.fault) == ("cpu+cpu", "")

    def current_workers():
        worker = psutil.Process(supervisor.policy.pid)
        return [worker, *worker.children()]

    workers = current_workers()
    workers[0].kill()
    restarted(1, ["policy worker was killed by SIGKILL", "in 0.5 s"])

    workers = current_workers()
    workers[1].kill()
    restarted(2, ["Cosmos worker was killed", "in 1 s"])

    workers = current_workers()
    workers[1].suspend()
    restarted(3, ["hung", "in 2 s"])

    workers = current_workers()
    workers[0].rlimit(resource.RLIMIT_AS, (workers[0].memory_info().vms + 2**27,) * 2)
    supervisor.submit(observation(size=8000))
    restarted(4, ["ran out of memory", "in 4 s"])


@pytest.mark.slow
def test_a_lost_device_gives_way_only_to_a_named_fallback(start, tmp_path, caplog):
    def lose_the_adapter(supervisor):
        (tmp_path / "fault").write_text("no_libraries")
        psutil.Process(supervisor.policy.pid).kill()
        run_until(supervisor, lambda _: "libd3d12" in supervisor.fault)

    alone = start(placement="cpu+directml", cosmos_python=with_directml(tmp_path))
    lose_the_adapter(alone)
    assert "Restarting on cpu+directml in 1 s" in alone.fault
    assert not alone.policy
    alone.close()

    backed = start(
        placement="cpu+directml", fallback_placement="cpu", cosmos_python=with_directml(tmp_path)
    )
    lose_the_adapter(backed)
    assert next_result(backed).placement == "cpu"
    assert "Falling back to cpu" in backed.fault
    (tmp_path / "fault").write_text("")
    switch(backed)  # setting the same placement again is how a user returns to it
    settle(backed)
    assert (next_result(backed).placement, backed.fault) == ("cpu+directml", "")


def test_fallback_at_the_start(start):
    supervisor = start(placement="cuda:99", fallback_placement="cpu")
    assert next_result(supervisor).placement == "cpu"
    assert "Falling back to cpu" in supervisor.fault


def test_a_restart_keeps_the_device_of_auto_and_the_checkpoint(start, variant):
    pack = variant(PACK)
    supervisor = start(pack.settings(placement="auto"))
    placement = supervisor.policy.placement
    pack.edit("config.json", lambda config: config.update(chunk_size=20))
    pack.settings()
    psutil.Process(supervisor.policy.pid).kill()
    run_until(supervisor, lambda _: "has changed on disk" in supervisor.fault)
    assert f"Restarting on {placement} " in supervisor.fault


_FIRST_SWITCH = """
import dataclasses, json, socket, sys
from vla_ros.settings.policy import policy_settings
from vla_ros.runtime.supervisor import Supervisor

supervisor = Supervisor(policy_settings(json.loads(sys.argv[1])), [], "")
supervisor.start(lambda info: None, lambda: False)
with socket.create_server(("127.0.0.1", 0)) as silent:
    address = f"ws://127.0.0.1:{silent.getsockname()[1]}"
    before = set(sys.modules)
    supervisor.switch(dataclasses.replace(supervisor.wanted, placement=address))
    print(json.dumps([name for name in set(sys.modules) - before if "aiohttp" in name]))
    supervisor.close()
"""


def test_the_first_switch_to_a_server_does_not_stop_to_import(packs):
    settings = json.dumps(packs.settings("openvla/tiny"), default=str)
    printed = subprocess.check_output([sys.executable, "-c", _FIRST_SWITCH, settings])
    assert json.loads(printed) == []
