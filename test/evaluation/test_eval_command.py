"""`vla-ros eval` with real policy workers."""

import fcntl
import json
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from safetensors.numpy import load_file, save_file
from std_msgs.msg import Float64MultiArray

from support.commands import overrides
from support.pages import Page
from support.recordings import cut, episode, write_ros2
from support.robots import JOINTS, robot_parameters
from support.saving import STORED
from support.waiting import wait_until, wait_until_gone

TASK = '<script>alert("x")</script> & </q><img src=x> {{ 7 * 7 }} 杯子'


def command(*words):
    return [sys.executable, "-m", "vla_ros", "eval", *map(str, words)]


def summary_of(out):
    return json.loads((out / "summary.json").read_text())


def repeatable(summary):
    """All but the latencies."""
    if isinstance(summary, dict):
        return {key: repeatable(value) for key, value in summary.items() if key != "latency_s"}
    return list(map(repeatable, summary)) if isinstance(summary, list) else summary


def tables(out):
    return {file.parent.name: file.read_bytes() for file in out.glob("bags/*/steps.csv")}


def workers(process):
    def is_worker(child):
        try:
            return "vla_ros.worker.policy_service" in child.cmdline()
        except psutil.Error:
            return False

    return list(filter(is_worker, psutil.Process(process.pid).children(recursive=True)))


def unfinished(out, name):
    return any(out.glob(f"trials/*/{name}-*.unfinished/moments.msgpack"))


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    write_ros2(folder / "a <b>", episode(9, task=TASK))
    cut(write_ros2(folder / "b_broken", episode(3)) / "b_broken.mcap", 0.001)
    write_ros2(folder / "c_long", episode(100), "SQLITE3")
    write_ros2(folder / "d_blind", episode(3)[::2])
    return folder


@pytest.fixture(scope="module")
def arguments(bags, packs):
    return [bags, *overrides(robot_parameters(packs)), "--stride", 4]


@pytest.fixture(scope="module")
def reference(arguments, tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    done = subprocess.run(command(*arguments, "--out", out), capture_output=True, text=True)
    return out, done


def test_bad_bags_do_not_end_a_batch(reference):
    out, done = reference
    assert done.returncode == 1
    assert "2 of 4 scored" in done.stdout
    *warnings, broken, blind = done.stderr.splitlines()
    assert all("also trained with the camera front" in each for each in warnings)
    assert "b_broken.mcap is cut off or damaged" in broken
    assert "no message on /wrist/image_raw" in blind
    assert "Those with messages: /joint_states (JointState)" in blind
    summary = summary_of(out)
    assert [bag["status"] for bag in summary["bags"]] == ["scored", "failed"] * 2
    assert summary["observations"] == 3 + 25
    files = {file.name for file in (out / summary["bags"][0]["folder"]).iterdir()}
    assert files == {"steps.csv", "predictions.mcap", "result.json"}
    assert len(list((out / "bags").iterdir())) == 2


def key_paths(tree, path=""):
    if isinstance(tree, dict):
        return {each for key in tree for each in key_paths(tree[key], f"{path}.{key}")}
    if isinstance(tree, list):
        return {each for item in tree for each in key_paths(item, f"{path}[]")}
    return {path}


def test_summary_keeps_every_key_of_version_1(reference):
    stored = json.loads((STORED / "summary_version_1.json").read_text())
    summary = summary_of(reference[0])
    assert (summary["format"], summary["version"]) == ("vla_ros.evaluation", 1)
    assert key_paths(stored) - key_paths(summary) == set()


def test_the_report_is_self_contained_and_text_stays_text(reference):
    page = Page(reference[0] / "report.html")
    assert TASK in page.text
    assert "a <b>" in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "b"}
    links = [
        value for _, each in page.tags for key, value in each.items() if key in ("src", "href")
    ]
    assert sum(link.startswith("data:image/jpeg") for link in links) == 5
    assert all(link.startswith(("data:", "#")) for link in links)
    assert sum(tag == "svg" for tag, _ in page.tags) == 2 + 2 * 6


def test_results_are_never_replaced_unasked(reference, arguments, cli, tmp_path):
    out, before = reference[0], (reference[0] / "summary.json").read_bytes()
    (tmp_path / "notes.txt").write_text("mine")
    for words, cause in [
        (["--out", out], "holds an earlier evaluation"),
        (
            ["--out", out, "--resume", "-p", "seed:=5"],
            "2 of its results are old: `seed` was at its default and is now 5",
        ),
        (["--out", tmp_path, "--resume"], "holds no evaluation"),
        (["--out", tmp_path / "notes.txt" / "below"], "Cannot write to"),
    ]:
        outcome = cli("eval", *arguments, *words)
        assert outcome.code == 1
        assert cause in outcome.err
    assert (out / "summary.json").read_bytes() == before
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_folder_in_use_is_refused(reference, arguments, cli):
    with (reference[0] / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        outcome = cli("eval", *arguments, "--out", reference[0], "--resume")
    assert "Another evaluation is writing" in outcome.err


def test_own_output_is_no_input_and_a_changed_bag_is_scored_again(arguments, cli, tmp_path):
    words = [
        tmp_path / "bags",
        *arguments[1:],
        "--out",
        tmp_path / "bags/out",
        "--resume",
        "--json",
    ]
    for steps, observations in ((3, 1), (6, 2)):
        shutil.rmtree(tmp_path / "bags/a", ignore_errors=True)
        write_ros2(tmp_path / "bags/a", episode(steps))
        summary = json.loads(cli("eval", *words).out)
        assert (len(summary["bags"]), summary["observations"]) == (1, observations)
    assert "evaluation's results" in cli("eval", tmp_path / "bags/out", "--out", "other").err


@pytest.mark.parametrize("rest_is_ignored", [False, True])
def test_a_gate_fails_on_unscored_columns(arguments, cli, tmp_path, rest_is_ignored):
    records = episode(4)
    records += [("/hand", time, Float64MultiArray(data=[0.5])) for _, time, _ in records[::2]]
    bag = write_ros2(tmp_path / "bag", sorted(records, key=lambda record: record[1]))
    output = {"output.arm.type": "ignore", "output.arm.joints": JOINTS[:5]}
    words = [*arguments[1:], *overrides(output if rest_is_ignored else {}), "--actions", "/hand"]
    outcome = cli("eval", bag, *words, "--out", "out", "--fail-above", 100)
    assert outcome.code == (0 if rest_is_ignored else 3)
    assert ("5 of 6 columns went unscored" in outcome.out) != rest_is_ignored
    coverage = summary_of(tmp_path / "out")["coverage"]
    assert list(coverage["by_joint"].values()) == [0] * 5 + [4 / 50]


def test_a_mistake_can_be_mended_with_the_same_out(arguments, cli):
    wrong = cli("eval", *arguments, "--out", "out", "-p", "joints:=[a]")
    assert (wrong.code, wrong.err.count("\n")) == (1, 1)
    assert "`joints` has 1 names" in wrong.err
    again = cli("eval", *arguments, "--out", "out", "--start", 60, "--fail-above", 1)
    assert "lasts 9.9 s. Give an earlier --start" in again.err
    assert "mae is n/a" in again.err


def test_an_interrupted_batch_keeps_its_bags_and_resumes(reference, arguments, cli, tmp_path):
    out = tmp_path / "out"
    with subprocess.Popen(command(*arguments, "--out", out), stderr=subprocess.PIPE) as process:
        wait_until(lambda: unfinished(out, "c_long"), "the long bag")
        (worker,) = workers(process)
        worker.suspend()  # so that the bag cannot finish first
        process.send_signal(signal.SIGTERM)
        assert b"Add --resume" in process.communicate()[1]
    assert process.returncode == 130
    wait_until_gone([worker])
    statuses = [bag["status"] for bag in summary_of(out)["bags"]]
    assert statuses == ["scored", "failed", "not_run", "not_run"]
    assert TASK in Page(out / "report.html").text
    (kept,) = out.glob("bags/*/steps.csv")
    written = kept.stat().st_mtime_ns

    assert cli("eval", *arguments, "--out", out, "--resume").code == 1
    assert kept.stat().st_mtime_ns == written
    assert repeatable(summary_of(out)) == repeatable(summary_of(reference[0]))
    assert tables(out) == tables(reference[0])


def test_a_killed_worker_costs_one_bag(reference, arguments, bags, tmp_path):
    words = command(bags / "c_long", bags / "a <b>", *arguments[1:], "--out", tmp_path)
    with subprocess.Popen(words) as process:
        wait_until(lambda: unfinished(tmp_path, "c_long"), "the long bag")
        workers(process)[0].kill()
    lost, scored = summary_of(tmp_path)["bags"]
    assert (process.returncode, lost["status"]) == (1, "failed")
    assert "killed by SIGKILL" in lost["error"]
    assert repeatable(scored) == repeatable(summary_of(reference[0])["bags"][0])


def test_compare_and_gates(reference, arguments, cli, bags, packs, tmp_path):
    # Not another precision: on some processors that changes nothing for seeded weights.
    nudged = shutil.copytree(packs.settings("pi05/tiny")["checkpoint"], tmp_path / "nudged")
    (file,) = nudged.glob("policy_postprocessor*.safetensors")
    save_file({name: 1.001 * values for name, values in load_file(file).items()}, file)
    words = [bags / "a <b>", *arguments[1:], "--compare", "checkpoint:=nudged"]
    words += ["--out", "out", "--json"]
    outcome = cli("eval", *words, "--fail-above", "difference=1e-9", "--fail-above", "100")
    summary = json.loads(outcome.out)
    assert outcome.code == 3
    assert [gate["passed"] for gate in summary["gates"]] == [False, True]
    assert summary["run"]["policies"][1]["checkpoint"].endswith("nudged")
    scores = summary["scores"]
    alone = summary_of(reference[0])["bags"][0]["scores"]
    assert repeatable(scores["policy"]) == repeatable(alone["policy"])
    # With other noise, they would differ by as much as one chunk does from the next.
    assert 0 < scores["difference"]["mae"] < scores["policy"]["seam_jump"]["mae"] / 20
    assert "checkpoint:=" in Page(tmp_path / "out" / "report.html").text
    assert cli("eval", *words, "--resume", "--fail-above", "difference=1").code == 0
    shutil.copy(packs.settings("pi05/tiny")["checkpoint"] + f"/{file.name}", file)
    assert "1 of its results is old: the statistics changed" in cli("eval", *words, "--resume").err


@pytest.mark.slow
def test_ray_survives_a_lost_actor_and_gives_the_same_numbers(reference, arguments, tmp_path):
    pytest.importorskip("ray")
    out = tmp_path / "out"
    words = command(*arguments, "--out", out, "--ray", "local", "--workers", 2)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:

        def actor_on_the_long_bag():
            actors = [worker.parent() for worker in workers(process)]
            paths = {each: " ".join(file.path for file in each.open_files()) for each in actors}
            return next((actor for actor in actors if "c_long.db3" in paths[actor]), None)

        try:
            actor = wait_until(actor_on_the_long_bag, "an actor to open the long bag")
            cluster = psutil.Process(process.pid).children(recursive=True)
            actor.kill()
            hosts, commands = set(), []
            for member in cluster:
                try:
                    commands.append(" ".join(member.cmdline()[:3]))
                    hosts |= {e.ip for c in member.net_connections() for e in c[3:5] if e}
                except psutil.NoSuchProcess:
                    continue
            errors = process.communicate()[1]
        finally:
            process.terminate()
    assert "A Ray actor was lost on" in errors
    assert process.returncode == 1
    assert repeatable(summary_of(out)) == repeatable(summary_of(reference[0]))
    assert tables(out) == tables(reference[0])
    assert {host.removeprefix("::ffff:") for host in hosts} - {"::1"} == {"127.0.0.1"}
    assert not any("dashboard.py" in each for each in commands)
    wait_until_gone(cluster)


def test_a_wrong_ray_address_is_one_line(arguments, cli):
    pytest.importorskip("ray")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        outcome = cli("eval", *arguments, "--out", "out", "--ray", address)
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert f"Cannot use Ray at '{address}'" in outcome.err
