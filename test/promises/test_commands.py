"""Exit statuses and the keys of `--json`, from real processes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import yaml
from promises.surface import hold, keys
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from support.commands import run_command
from support.robots import JOINTS, picture, robot_parameters
from vla_ros.demo import reach


def report(result, *named_freely):
    assert result.stdout, result.stderr
    return (f"--json {key}" for key in keys(json.loads(result.stdout), named_freely=named_freely))


def status(case, result):
    assert "Traceback" not in result.stderr
    return f"exits with {result.returncode} {case}"


@pytest.fixture(scope="module")
def robot(packs, tmp_path_factory):
    """The options that name a parameter file for the tiny pi0.5."""
    file = tmp_path_factory.mktemp("robot") / "robot.yaml"
    parameters = robot_parameters(packs)
    file.write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    return ["--params-file", file]


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """Three seconds of that robot, with one frame that cannot be used. Writing it needs no ROS."""
    store, path = get_typestore(Stores.ROS2_HUMBLE), tmp_path_factory.mktemp("bags") / "bag"
    time, header = store.types["builtin_interfaces/msg/Time"], store.types["std_msgs/msg/Header"]
    topics = {"/joint_states": "JointState", "/wrist/image_raw": "Image"}
    with Writer(path, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        connections = [
            writer.add_connection(topic, f"sensor_msgs/msg/{kind}", typestore=store)
            for topic, kind in topics.items()
        ]
        for step in range(30):
            stamp = 10**18 + step * 10**8
            positions = np.radians([14, -14, 44, 65, -3, 12] + 10 * np.sin(step + np.arange(6)))
            pixels = picture(step).ravel()[: 1 if step == 5 else None]
            fields = [(JOINTS, positions, *np.zeros((2, 0))), (48, 64, "rgb8", 0, 192, pixels)]
            for connection, values in zip(connections, fields, strict=True):
                kind = connection.msgtype
                message = store.types[kind](header(time(*divmod(stamp, 10**9)), ""), *values)
                writer.write(connection, stamp + 10**6, store.serialize_cdr(message, kind))
    return path


def test_any_command(tmp_path):
    os.mkfifo(pipe := tmp_path / "robot.yaml")
    words = ["eval", tmp_path, "--out", tmp_path / "out", "--params-file", pipe]
    process = subprocess.Popen([sys.executable, "-m", "vla_ros", *words])
    with pipe.open("w"):  # which returns once the command has opened the file
        process.send_signal(signal.SIGINT)
    # After closing it: Python handles a signal that came just before a read only once that ends.
    interrupted = process.wait(60)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        words = [sys.executable, "-m", "vla_ros", "inspect", reach.CHECKPOINT]
        unread = subprocess.run(words, stdout=closed).returncode
    facts = [
        f"exits with {interrupted} when interrupted",
        f"exits with {unread} if its output is closed",
        status("after --help", run_command("--help")),
        status("for an unknown option", run_command("eval", "--no-such-option")),
        status("for an invalid parameter", run_command("bench", "-p", "threads:=many")),
    ]
    hold("run any command", facts)


def test_inspect(robot, tmp_path):
    result = run_command("inspect", *robot, "--json", "--sha256")
    missing = run_command("inspect", tmp_path)
    facts = [*report(result), status("on success", result), status("without a checkpoint", missing)]
    hold("run inspect", facts)


def test_bench(robot):
    result = run_command("bench", *robot, "--json", "--runs", 1)
    hold("run bench", [*report(result, "stages"), status("on success", result)])


def test_doctor(tmp_path):
    result = run_command("doctor", "--json")
    unusable = run_command("doctor", "-p", f"python:={tmp_path / 'python'}")
    facts = [status("with a placement", result), status("without any placement", unusable)]
    hold("run doctor", [*report(result), *facts])


def test_init(robot, bag):
    result = run_command("init", *robot, "--bag", bag)
    refused = run_command("init", *robot, "--bag", bag, "--out", robot[1])
    hold("run init", [status("on success", result), status("if --out exists", refused)])


def test_check(robot, bag, tmp_path):
    words = ["check", *robot, "--bag", bag, "--picture", tmp_path / "seen.png", "--force"]
    result, wrong = run_command(*words, "--json"), run_command(*words, "-p", "units:=radians")
    facts = [status("without an error", result), status("with an error", wrong)]
    hold("run check", [*report(result), *facts])


def test_eval(robot, bag, tmp_path):
    (broken := tmp_path / "broken.mcap").write_text("not a bag")
    words = ["eval", *robot, "--out", tmp_path / "out", "--compare", "seed:=1", "--stride", 5]
    failed = run_command(*words, bag, broken, "--json", "--fail-above", 100)
    written = (path.relative_to(tmp_path / "out") for path in (tmp_path / "out").rglob("*.*"))
    files = [re.sub("/.*/", "/NAME/", f"writes {path}") for path in written]
    files = [file for file in files if not file.startswith("writes trials/")]  # working files
    passed, gated = (
        run_command(*words, bag, "--resume", "--fail-above", limit) for limit in (100, 1e-9)
    )
    facts = [
        status("if a bag cannot be scored", failed),
        status("within every limit", passed),
        status("above a limit", gated),
    ]
    hold("run eval", [*report(failed, "by_joint", "rejected_messages"), *files, *facts])


def test_the_default_address_of_the_server():
    """The test takes that address first, so the server has to name it in its refusal."""
    try:
        taken = socket.create_server(("127.0.0.1", 8000))
    except OSError:
        pytest.skip("port 8000 belongs to another program")
    with taken:
        result = run_command("serve")
    named = [f"is at {each}" for each in ("127.0.0.1", "8000") if each in result.stderr]
    hold("run default server", [*named, status("if its port is taken", result)])


def test_play(request, bag, tmp_path):
    pytest.importorskip("rclpy")
    graph = request.getfixturevalue("graph")
    played = graph.vla_ros("play", bag, "--rate", 10, "--delay", 0.1).popen.wait(60)
    refused = graph.vla_ros("play", tmp_path / "absent").popen.wait(60)
    hold("run play", [f"exits with {played} on success", f"exits with {refused} without a bag"])


@pytest.mark.slow
def test_switching_demo():
    pytest.importorskip("rclpy")
    result = run_command("demo", "--switching", "--json", "-p", "num_steps:=1", "-p", "threads:=1")
    hold("run switching demo", [*report(result), status("on success", result)])
