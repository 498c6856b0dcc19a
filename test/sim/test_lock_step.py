import time

import numpy as np
import pytest

pytest.importorskip("gymnasium")

from support.slider import RATE, scripted, slider
from vla_ros.core.errors import VlaError
from vla_ros.sim.episode_bag import open_bag
from vla_ros.sim.lock_step import run_lock_step
from vla_ros.sim.own_loop import run_own_loop


def test_the_own_loop_applies_the_rows_as_they_are_and_waits_for_each_inference(tmp_path):
    with slider(tmp_path, scripted()) as (scene, supervisor, server):
        plain = run_own_loop(scene, supervisor.policy, 3)
        chunks = len(server.requests)
        waiting = run_own_loop(scene, supervisor.policy, 3, latency=0.3)
    steps = np.abs(np.diff(plain.actions, axis=0)).max(axis=1)
    assert plain.success
    assert steps == pytest.approx(0.5 / RATE, abs=1e-6)
    assert waiting.success
    assert waiting.seconds == pytest.approx(plain.seconds + 0.3 * chunks)


def test_a_seed_gives_the_same_episode_however_long_the_policy_really_takes(tmp_path):
    delays = [0.0]

    def answer(request):
        time.sleep(delays[0])
        return scripted()(request)

    with slider(tmp_path, answer) as (scene, supervisor, _):
        first, other = (run_lock_step(scene, supervisor, seed, 0.1) for seed in (3, 4))
        delays[0] = 0.15
        again = run_lock_step(scene, supervisor, 3, 0.1)
    assert first.success
    assert np.array_equal(first.actions, again.actions)
    assert not np.array_equal(first.actions[-1], other.actions[-1])


def test_the_latency_is_charged_and_the_limits_apply(tmp_path):
    with slider(tmp_path, scripted(speed=5.0)) as (scene, supervisor, _):
        episode = run_lock_step(scene, supervisor, 3, 1.0)
    assert episode.success
    assert not np.any(episode.actions[:RATE])
    assert np.abs(np.diff(episode.actions, axis=0)).max() <= 2.0 / RATE + 1e-6


def test_only_the_observed_frames_are_rendered(tmp_path, monkeypatch):
    with slider(tmp_path, scripted()) as (scene, supervisor, server):
        picture, drawn = scene.simulator.picture, []
        monkeypatch.setattr(scene.simulator, "picture", lambda c: drawn.append(c) or picture(c))
        episode = run_lock_step(scene, supervisor, 3, 0.2)
    assert len(drawn) == len(server.requests) < len(episode.actions) / 3


def test_a_policy_whose_chunks_are_all_refused_is_an_error_and_no_failure(tmp_path):
    far = {"actions": np.full((20, 2), 1.9)}
    with (
        slider(tmp_path, lambda request: far) as (scene, supervisor, _),
        pytest.raises(VlaError, match=r"No chunk was played.*max_start_distance"),
    ):
        run_lock_step(scene, supervisor, 0, 0.5)


def test_explain_opens_an_episodes_bag(tmp_path, cli):
    with (
        slider(tmp_path, scripted()) as (scene, supervisor, _),
        open_bag(tmp_path / "episode.mcap", scene.robot) as bag,
    ):
        run_lock_step(scene, supervisor, 3, 0.1, bag)
    outcome = cli("explain", "episode.mcap", "--out", "page.html")
    assert outcome.code == 0
    assert "Reach" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("latency", [0.0, 0.1, 0.3])
@pytest.mark.parametrize("pause", [0, 17])
def test_a_policy_that_begins_with_a_pause_gets_going_at_any_latency(tmp_path, pause, latency):
    with slider(tmp_path, scripted(pause=pause)) as (scene, supervisor, _):
        waiting = run_own_loop(scene, supervisor.policy, 3, latency)
        episode = run_lock_step(scene, supervisor, 3, latency)
    assert episode.success
    assert episode.seconds <= waiting.seconds + 0.6  # for taking command and gathering speed
