"""The manual's walk-throughs, with their commands taken from the pages as they are written."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import psutil
import pytest

pytest.importorskip("gym_aloha")
pytest.importorskip("foxglove")

from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from support.dependencies import ROOT
from support.viewer import viewing
from support.waiting import wait_until
from vla_ros.msg import ExecutorState
from vla_ros.recordings.dataset_meta import read_meta
from vla_ros.ros.messages import duration_message
from vla_ros.sim.aloha import JOINT_NAMES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

OWN_TERMINAL = "# in its own terminal"
# The only additions, since the machine may be busy with much else, and the usual port taken.
ADDED = {
    "vla-ros robot": "-p threads:=1 -p joint_timeout:=9 -p heartbeat_timeout:=9 -p max_age:=5",
    "robot.yaml -p dry_run:=true": "-p command_rate:=20.0",  # late commands leave no preview
    "vla-ros export": "--max-gap 5",
    "--view": "0",
}


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [
        line.strip() for line in "".join(blocks).replace("\\\n", " ").splitlines() if line.strip()
    ]


class Reader:
    """Types the commands into a shell, in an empty folder."""

    def __init__(self, graph):
        self.graph, self.terminals = graph, {}
        graph.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        graph.environment["LP_NUM_THREADS"] = "0"  # Mesa's threads only add cost on a busy machine
        os.mkfifo(keyboard := graph.folder / "keyboard")
        self.keyboard = keyboard.open("r+b", buffering=0)

    def start(self, line):
        name = shlex.split(line)[1]
        if earlier := self.terminals.pop(name, None):
            assert earlier.stop() == 0, earlier.log
        for words, more in ADDED.items():
            line = line.replace(words, f"{words} {more}")
        script = f"cd {shlex.quote(str(self.graph.folder))} && exec <keyboard {line}"
        process = self.graph.start("bash", "-c", script)
        if line.endswith(OWN_TERMINAL):
            self.terminals[name] = process
        return process

    def run(self, line):
        """Return its output. Only a dry run may end with another status than 0."""
        process = self.start(line)
        if not line.endswith(OWN_TERMINAL):
            code = process.popen.wait(300)
            is_dry = "vla-ros run" in line and "This is a dry run" in process.log
            assert code == (3 if is_dry else 0), f"{line}\n{process.log}"
        return process.log


@pytest.fixture
def reader(graph):
    with (reader := Reader(graph)).keyboard:
        yield reader


def test_simulate(reader):
    measure, _ = commands_of("simulate.md")
    reader.run(measure)
    summary = json.loads((reader.graph.folder / "results/summary.json").read_text())
    assert summary["success_rate"] == summary["baseline"]["success_rate"] == 1
    assert (reader.graph.folder / "results/report.html").exists()


def test_first_motion_find_a_fault_and_record_and_improve(reader):
    graph = reader.graph
    states = graph.listen(ExecutorState, "/vla_executor/state")
    simulator = reader.start(commands_of("simulate.md")[-1])
    simulator.wait_for_log("is running")

    *_, trial = steps = commands_of("first_motion.md")
    status, view, explain = commands_of("find_a_fault.md")
    dry_run = next(index for index, line in enumerate(steps) if line.startswith("vla-ros run"))
    said = "".join(map(reader.run, steps[:dry_run]))
    assert "Fill in: none." in said
    assert "This is a dry run" in said
    asking = reader.start(status)
    watch(reader, view, steps[dry_run])
    assert asking.popen.wait(60) == 0
    assert re.search(r"executor +/vla_executor: \w+, speed_scale 1, DRY RUN", asking.log)
    assert re.search(r"sensor +/top/image_raw: [1-9]", asking.log)
    assert re.search(r"blocked by +This is a dry run", asking.log)

    said = "".join(map(reader.run, steps[dry_run + 1 :]))
    assert "This is a dry run" not in said
    for count in (2, 3):  # as the page says, since the policy fails about one scene in fifteen
        if ": success" not in simulator.log:
            said += reader.run(trial.replace("--count 1", f"--count {count}"))
    assert re.search(r"Transfer the cube +1 of \d", said), simulator.log

    disable, record, export, train = commands_of("record_and_improve.md")
    reader.run(disable)
    assert reader.terminals["robot"].stop() == 0  # what follows needs no node of ours
    demonstrate(reader, record)
    assert simulator.stop() == 0
    assert re.search(r"exported +2 episodes", reader.run(export))
    assert read_meta(graph.folder / re.search(r"--dataset.root=(\S+)", train)[1]).rate == 50
    assert "PLAYING" in reader.run(explain)

    assert ExecutorState.FAULT not in {state.mode for state in states}


def watch(reader, view, run):
    """Look at the live view during the dry run, in which the elbow stays at home."""
    process = reader.start(view)
    address = wait_until(lambda: re.search(r"(ws://\S+)\n", process.log), "the address")[1]
    with viewing(address) as messages:

        def planned():
            reader.run(run)  # a busy executor may have had no time for its preview
            joints = map(json.loads, messages["/joints/right_elbow"])
            tasks = {json.loads(each)["task"] for each in messages["/status"]}
            is_seen = "Transfer the cube" in tasks and messages["/pictures/top"]
            return is_seen and [each for each in joints if "planned" in each]

        joints = wait_until(planned, "pictures and plans")
        sockets = psutil.Process(process.popen.pid).net_connections("tcp")
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert [each["measured"] for each in joints] == pytest.approx([1.16] * len(joints), abs=0.01)
    assert all(0 < each["planned"] < 1.3 for each in joints)
    assert any(each["measured"] != each["planned"] for each in joints)
    assert len(messages["/pictures/top"][0]) == pytest.approx(96 * 128 * 3, abs=100)
    heard = reader.graph.node.get_subscriber_names_and_types_by_node("vla_status", "/")
    assert not [topic for topic, _ in heard if "_controller" in topic]
    assert process.stop() == 0


def demonstrate(reader, record):
    """Be the person at the keyboard, who holds both arms at home by teleoperation."""
    graph, home = reader.graph, [0.0, -0.96, 1.16, 0.0, -0.3, 0.0, 0.1]
    joint_states = graph.listen(JointState, "/joint_states")
    arms = {
        side: graph.node.create_publisher(
            JointTrajectory, f"/{side}_controller/joint_trajectory", 1
        )
        for side in ("left", "right")
    }

    def teleoperate():
        point = JointTrajectoryPoint(positions=home, time_from_start=duration_message(10**7))
        for side, arm in arms.items():
            names = [name for name in JOINT_NAMES if name.startswith(side)]
            arm.publish(JointTrajectory(joint_names=names, points=[point]))

    graph.node.create_timer(0.05, teleoperate)
    process = reader.start(record)
    process.wait_for_log("press Enter")
    reader.keyboard.write(b"\n")
    wait_until(lambda: list(graph.folder.glob("demos/*.mcap")), "the bag")
    joint_states.clear()
    wait_until(lambda: len(joint_states) > 50, "a second of the simulator's time")
    reader.keyboard.write(b"y")
    assert process.popen.wait(120) == 0, process.log
