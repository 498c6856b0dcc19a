"""The whole stack in a closed loop, judged by the simulator."""

import itertools
import json
import signal
import subprocess
import sys

import psutil
import pytest
from PIL import Image
from promises.surface import hold, keys

from support.commands import run_command
from support.waiting import wait_until
from vla_ros.demo import reach
from vla_ros.recordings.dataset_meta import read_meta


def report_of(out, *arguments):
    result = run_command("demo", "--json", "--out", out, *arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    return json.loads(result.stdout)


def test_an_edited_parameter_file_is_kept_and_follows_the_installation(tmp_path):
    file = tmp_path / "demo.yaml"
    assert reach.write_parameters(file)
    own = file.read_text()
    moved = own.replace(str(reach.CHECKPOINT), "/old/vla_ros/demo/reach_policy")
    for given, kept in ((moved, own), (moved + "    seed: 3\n", own + "    seed: 3\n")):
        file.write_text(given)
        assert (reach.write_parameters(file), file.read_text()) == (kept == own, kept)


def test_demos_at_one_time_never_share_a_domain():
    script = "from vla_ros.cli.commands.demo import _enter_own_domain as enter\n"
    script += "print(*(enter() for _ in range(15)))"
    assert len(set(subprocess.check_output([sys.executable, "-c", script]).split())) == 15


def test_the_arm_does_what_it_is_told_and_leaves_a_bag_to_score(tmp_path):
    report = report_of(tmp_path / "é b", "--episodes", 5)
    hold("run demo", [*(f"--json {key}" for key in keys(report)), "exits with 0 on success"])
    assert (report["episodes"], report["success_rate"]) == (5, 1)
    assert len({result["reached"] for result in report["results"]}) >= 3
    assert report["latency_ms"]["median"] > 0
    assert report["seam_rad"]["median"] > 0
    files = report["files"]
    assert Image.open(files["gif"]).n_frames > 10

    options = ["--params-file", files["parameters"], "--out", tmp_path / "scores", "--json"]
    scored = run_command("eval", files["bag"], *options)
    assert scored.returncode == 0, scored.stderr
    scores = json.loads(scored.stdout)["scores"]
    assert scores["policy"]["ratio_to_hold_still"] < 1
    explained = run_command("explain", files["bag"], "--out", tmp_path / "story.html")
    assert "PLAYING" in explained.stdout, explained.stderr

    options[3] = tmp_path / "dataset"
    exported = run_command("export", files["bag"], *options, "--max-gap", 5)  # for a busy machine
    assert exported.returncode == 0, exported.stderr
    tasks = [each["task"] for each in json.loads(exported.stdout)["episodes"]]
    # If a chunk comes late, the arm brakes in the wait, and a second episode of the task begins.
    asked = [result["task"] for result in report["results"]]
    assert [task for task, _ in itertools.groupby(tasks)] == asked, exported.stderr
    meta = read_meta(tmp_path / "dataset")
    assert (meta.rate, meta.state.names) == (15, ("shoulder", "elbow"))
    for feature in (meta.state, meta.action):  # each starts at home, which is at 2.1 rad
        assert feature.statistics["min"][1] - 3 < 120.3 < feature.statistics["max"][1] + 3


@pytest.mark.parametrize("fault", [["--swap-red-blue"], ["-p", "units:=radians"]])
@pytest.mark.slow
def test_a_wrong_set_up_misses(tmp_path, fault):
    (result,) = report_of(tmp_path, "--episodes", 1, "-p", "threads:=1", *fault)["results"]
    assert result["task"] == "touch the blue disc"
    assert result["reached"] != "blue"


@pytest.mark.slow
def test_serving_goes_to_whichever_disc_is_typed(tmp_path):
    log = tmp_path / "log"
    with log.open("w") as file:
        words = [sys.executable, "-m", "vla_ros", "demo", "--serve", "--out", tmp_path]
        demo = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=file, text=True)
    try:
        wait_until(lambda: "Type a task" in log.read_text(), "the prompt")
        for task, colour in (("Go to GREEN, please", "green"), ("now the red one", "red")):
            print(task, file=demo.stdin, flush=True)
            wait_until(lambda c=colour: log.read_text().endswith(f"the {c} disc.\n"), colour)
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0
        assert not psutil.wait_procs(children, 10)[1]
    finally:
        demo.kill()
        demo.stdin.close()


def test_a_node_that_cannot_start_ends_the_demo_with_its_reason(tmp_path):
    result = run_command("demo", "--out", tmp_path, "-p", "cameras:=[side]")
    assert result.returncode == 1
    assert "vla_policy did not start" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_the_switching_demo_shows_chunks_and_says_that_its_weights_are_seeded():
    result = run_command("demo", "--switching", "-p", "num_steps:=1", "-p", "threads:=1")
    assert result.returncode == 0, result.stderr
    assert "SEEDED" in result.stdout
    assert "50 x 14  on cpu " in result.stdout
    assert "50 x 14  on cpu+cpu" in result.stdout
