"""`vla-ros simulate` on a small registered environment, with a scripted server as its policy."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

pytest.importorskip("gymnasium")

from support.installing import install_plugin
from support.servers import OtherServer
from support.slider import Slider, scripted, write_parameters
from vla_ros import Observation
from vla_ros.core.plugins import registered
from vla_ros.sim.runner import Runner

SHIPPED = "package://vla_ros/sim/policies/pusht"


@pytest.fixture
def server():
    with OtherServer(scripted(speed=1.5)) as server:
        yield server


@pytest.fixture
def simulate(cli, server, tmp_path):
    def run(*words, code=0, **changes):
        file = write_parameters(tmp_path, server.address, **changes)
        outcome = cli("simulate", "--params-file", file, "--episodes", 2, *words)
        assert outcome.code == code, outcome
        return json.loads(outcome.out) if "--json" in words else outcome

    return run


@pytest.fixture
def jobs(monkeypatch):
    """The loop, latency and seed of each job that has been run."""
    done, evaluate = [], Runner.evaluate

    def noting(self, job, folder):
        done.append((job.loop.value, job.latency, job.seed))
        return evaluate(self, job, folder)

    monkeypatch.setattr(Runner, "evaluate", noting)
    return done


def test_set_ups_and_latencies_are_compared_on_equal_seeds(simulate, cli, jobs):
    words = ("--latency", 0, 0.2, "--compare", "joint.a.min_position:=-1.0", "--seed", 5)
    report = simulate(*words, "--baseline", "--out", "out", "--json")
    assert report == json.loads(Path("out/summary.json").read_text())
    assert (report["episodes"], report["success_rate"], report["latency_s"]) == (2, 1, 0)
    assert report["baseline"].keys() == {"episodes", "success_rate", "mean_reward"}
    runs = {each["label"]: each for each in report["conditions"]}
    ours = [f"joint.a.min_position={x} at {ms} ms" for x in (-2.0, -1.0) for ms in (0, 200)]
    assert list(runs) == [*ours, "own loop", "waiting loop"]
    assert len(jobs) == 2 * len(runs)  # the set-ups share their baselines
    for each in runs.values():
        assert [one["seed"] for one in each["attempts"]] == [5, 6]
        assert each["mean_reward"] == sum(one["reward"] for one in each["attempts"]) / 2
    assert runs["waiting loop"]["time_to_finish_s"] > runs["own loop"]["time_to_finish_s"]
    assert {each["paired"] for each in report["differences"]} == {True}
    pairs = [{each["first"], each["second"]} for each in report["differences"]]
    assert {ours[1], "waiting loop"} in pairs
    assert {ours[0], "waiting loop"} not in pairs

    page, bag = Path("out/report.html").read_text(), runs[ours[1]]["attempts"][0]["bag"]
    assert all(text in page for text in (bag, "The best: seed", "The worst: seed", "latency, in"))
    assert Image.open("out/best.gif").n_frames > 1
    assert cli("explain", f"out/{bag}", "--out", "explained.html").code == 0


def test_resume_keeps_the_measured_latency_and_adds_only_what_is_missing(simulate, jobs):
    first = simulate("--out", "out", "--episodes", 1, "--json")
    latency = first["latency_s"]
    assert 0 < latency < 5
    assert jobs == [("measure", 0, 0), ("vla_ros", latency, 0)]
    assert "holds an earlier simulation" in simulate("--out", "out", code=1).err
    more = simulate("--out", "out", "--resume", "--json")
    assert jobs[2:] == [("vla_ros", latency, 1)]
    assert more["conditions"][0]["attempts"][:1] == first["conditions"][0]["attempts"]

    for change, said in (
        ("max_acceleration:=9.0", "`max_acceleration` was at its default and is now 9.0"),
        ("options:=[tolerance=0.5]", "`options`"),
        ("task:=Wave", '`task` was "Reach" and is now "Wave"'),
    ):
        assert said in simulate("--out", "out", "--resume", "-p", change, code=1).err


def test_an_interrupted_run_keeps_its_episodes(simulate, jobs, monkeypatch):
    reset = Slider.reset

    def interrupt(self, *, seed=None, options=None):
        if seed == 1:
            raise KeyboardInterrupt
        return reset(self, seed=seed)

    with monkeypatch.context() as patch:
        patch.setattr(Slider, "reset", interrupt)
        simulate("--latency", 0.1, "--out", "out", "--fail-below", 0.5, code=130)
    partial = json.loads(Path("out/summary.json").read_text())
    assert (partial["episodes"], partial["gates"]) == (1, [])
    assert "stopped early" in partial["warnings"][0]
    assert not list(Path("out").rglob("*.unfinished"))
    assert simulate("--latency", 0.1, "--out", "out", "--resume", "--json")["episodes"] == 2
    assert [seed for _, _, seed in jobs] == [0, 1, 1]


def test_a_gate_judges_the_worst_set_up(simulate):
    # With this limit, the first joint never reaches its goal.
    words = ("--episodes", 1, "--latency", 0.1, "--compare", "joint.a.max_position:=0.95")
    gates = [word for gate in ("0", "success_gain=-0.05") for word in ("--fail-below", gate)]
    report = simulate(*words, *gates, "--baseline", "--json", code=3)
    assert report["success_rate"] == 1
    assert [(each["value"], each["passed"]) for each in report["gates"]] == [(0, True), (-1, False)]
    assert report["gates"][1]["worst"] == "joint.a.max_position=0.95"


def test_an_environment_that_its_seed_does_not_decide_is_pointed_out(simulate, monkeypatch):
    reset, seeds = Slider.reset, iter(range(100))
    monkeypatch.setattr(Slider, "reset", lambda self, **_: reset(self, seed=next(seeds)))
    outcome = simulate("--episodes", 1, "--latency", 0.1, "--out", "out")
    assert "went differently" in outcome.err
    assert not list(Path("out").glob("*.gif"))


def test_another_package_adds_an_adapter(simulate, tmp_path, monkeypatch, request):
    registered.cache_clear()
    request.addfinalizer(registered.cache_clear)
    for folder in install_plugin(tmp_path, "vla_ros.simulators", toy="toy_simulator:ToySimulator"):
        monkeypatch.syspath_prepend(folder)
    words = ("--episodes", 1, "--latency", 0.1, "--json", "-p", "environment:=toy/Slider-v0")
    # Only the adapter has limits, and at its 1 rad/s the goal is over a second away.
    (episode,) = simulate(*words, joint={})["conditions"][0]["attempts"]
    assert episode["success"]
    assert episode["seconds"] > 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["-p", "environment:=nobody/Nothing-v0"], "Cannot start the environment nobody/Nothing"),
        (["-p", "options:=[colour=red]"], "unexpected keyword argument 'colour'"),
        (["-p", "placement:=cpu", "-p", f"checkpoint:={SHIPPED}"], "16 values of the objects"),
        (["-p", "control_rate:=30.0"], "runs at 20 Hz"),
        (["--latency", 100], "For 100 ms, give 0.1"),
        (["--latency", "nan"], "--latency is in seconds"),
        (["--seed", -1], "--seed must be"),
        (["--episodes", 10**30], "--episodes may be at most"),
        (["--compare", "control_rate:=20.0"], "--compare changes nothing"),
        (["--fail-below", 70], "For 70%, give 0.7"),
        (["--fail-below", "speed=1"], "one of: success, reward"),
        (["--fail-below", "reward_gain=0"], "Add --baseline"),
        (["--resume"], "Give it as --out"),
        (["--out", "."], "holds no simulation"),
        (["--workers", 2], "Add --ray"),
    ],
)
def test_a_mistake_is_refused_before_any_episode(simulate, jobs, words, said):
    assert said in simulate(*words, code=1).err
    assert not jobs


def test_a_missing_extra_is_named(simulate, monkeypatch):
    monkeypatch.setitem(sys.modules, "gym_pusht", None)
    outcome = simulate("-p", "environment:=gym_pusht/PushT-v0", code=1)
    assert "Install the `sim` extra" in outcome.err


@pytest.mark.slow
def test_ray_gives_the_same_episodes(simulate, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    words = ("--latency", 0.1, "--json", "--out")
    assert simulate(*words, "ray", "--ray", "local") == simulate(*words, "here")
    assert len(list(Path("ray").rglob("episode.mcap"))) == 2


def test_a_policy_that_is_lost_as_an_episode_ends_is_an_error(simulate, server, monkeypatch):
    evaluate = Runner.evaluate

    def and_lose_it(runner, job, folder):
        result, supervisor = evaluate(runner, job, folder), runner.load(job.policy)
        server.answer = lambda request: time.sleep(3)
        supervisor.submit(Observation({}, [0.0, 0.0], "Reach"))
        supervisor.collect()
        return result

    monkeypatch.setattr(Runner, "evaluate", and_lose_it)
    outcome = simulate("--latency", 0, "-p", "inference_timeout:=2.0", code=1)
    assert "gave no reply" in outcome.err.splitlines()[-1]
