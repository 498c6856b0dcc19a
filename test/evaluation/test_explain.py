"""`vla-ros explain` on a run of the real executor's logic, in which faults are planted."""

import re

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import String

from support import messages
from support.chunks import JOINTS, make_chunk, ramp
from support.datasets import LEROBOT_V3, picture
from support.executor_rig import Rig
from support.pages import Page
from support.recordings import episode, write_ros2
from vla_ros.core.status import Level, Status
from vla_ros.ros.messages import chunk_message, state_message, status_message

TASK = "<b>lift</b> the \x1b[2J cup"


class Recorder:
    """Joint states and the executor's state at 20 Hz, and frames at 10 Hz."""

    def __init__(self):
        self.rig, self.records, self.filming, self._chunks = Rig(), [], True, 0
        self._start = self.rig.now

    @property
    def time(self):
        return (self.rig.now - self._start) / 1e9

    def add(self, topic, message):
        self.records.append((topic, self.rig.now, message))

    def offer(self, speed=0.1, latency=0.1, **changes):
        self._chunks += 1
        fields = {"sequence": self._chunks, "task": TASK, "inference_time": int(latency * 1e9)}
        chunk = make_chunk(ramp(self.rig.position, speed), self.rig.now, **fields, **changes)
        self.rig.executor.offer(chunk)
        self.add("/vla_policy/action_chunk", chunk_message(chunk))

    def run(self, seconds):
        rig = self.rig
        for _ in range(round(seconds * 20)):
            self.add("/vla_executor/state", state_message(rig.report, {}))
            if rig.sensing:
                positions = dict(zip(JOINTS, rig.position, strict=True))
                self.add("/joint_states", messages.joint_state(positions, rig.now))
            if self.filming and (step := round(self.time * 20)) % 2 == 0:
                self.add("/front/image_raw", messages.image(picture(step), rig.now))
            rig.run(0.05)


def record_a_healthy_start():
    run = Recorder()
    run.run(0.5)
    run.rig.enable()
    for _ in range(3):
        run.offer()
        run.run(1)
    return run


def record_a_failed_run():
    """Returns the records, and the time of each planted fault by the words that name it."""
    run, planted = record_a_healthy_start(), {}
    planted["refused as not_ready"] = run.time
    run.offer(control_ready=False)
    run.run(0.5)
    planted["/front/image_raw is silent for 1.10 s"], run.filming = run.time - 0.1, False
    run.run(1)
    run.filming = True
    planted["Inference took 900 ms"] = run.time - 0.9
    run.offer(latency=0.9)
    run.run(1)
    planted["FAULT of the policy: The worker died"] = run.time
    status = status_message("vla_policy: policy", "", Status(Level.ERROR, "The worker died.", {}))
    run.add("/diagnostics", DiagnosticArray(status=[status]))
    planted["velocity limit of . slows the playback"] = run.time + 0.9  # once it adds up
    run.offer(speed=-3)
    run.run(2)
    run.rig.blocked = [True, False]
    planted["FAULT: a "] = run.time + 1.5  # the playback slows down as the error grows
    run.offer(speed=0.5)
    run.run(5)
    run.rig.blocked = False
    run.run(1)
    run.rig.enable()
    run.offer()
    run.run(1)
    planted["/joint_states is silent until the bag ends"] = run.time
    planted["FAULT: .*heartbeat"] = run.time + 0.5
    run.rig.sensing, run.rig.heartbeat = False, None
    run.run(1.5)
    return run.records, planted


def test_each_planted_fault_is_named_with_its_time(cli, tmp_path):
    records, planted = record_a_failed_run()
    outcome = cli("explain", write_ros2(tmp_path / "run", records))
    assert (outcome.code, outcome.err) == (0, "")
    assert "with 3 faults" in outcome.out
    assert len(outcome.out.splitlines()) < 20
    assert "\x1b" not in outcome.out
    page = Page(tmp_path / "run.html")
    told = [(float(time), text) for time, text in re.findall(r"(?m)^([\d.]+) s +(.*)", outcome.out)]
    for words, time in planted.items():
        assert any(re.search(words, text) and abs(at - time) < 0.3 for at, text in told), words
        assert re.search(words, page.text)
    assert TASK in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "b"}
    assert sum(tag == "img" for tag, _ in page.tags) >= 2 * 5
    assert sum(each.get("class") == "line recorded" for _, each in page.tags) == len(JOINTS)


def test_a_healthy_run_has_no_complaint(cli, tmp_path):
    records = record_a_healthy_start().records
    # Previews come only now and then, and are no sensors.
    records += [
        (f"/vla/preview{topic}", *rest) for topic, *rest in records[:20] if "vla" not in topic
    ]
    bag = write_ros2(tmp_path / "run", sorted(records, key=lambda record: record[1]))
    told = re.findall(r"(?m)^[\d.]+ s +(\w+)", (outcome := cli("explain", bag)).out)
    assert (sorted(told), "with no faults" in outcome.out) == (["Task", "The"], True)
    assert "--force" in cli("explain", bag).err


def test_a_failed_policy_and_a_late_chunk_outrank_many_warnings(cli, tmp_path):
    run = record_a_healthy_start()

    def beat(message, **values):
        status = Status(Level.ERROR, message, {"sensors_ok": True, "policy_ok": True, **values})
        run.add("/vla_policy/heartbeat", status_message("/vla_policy", "", status))

    beat("Loading.", policy_ok=False)
    for letter in "abcdefghijklmnopqrst":
        beat(f"Camera {letter} is dark.", sensors_ok=False)
    late = make_chunk(ramp(run.rig.position, 0), run.rig.now - 7 * 10**8, inference_time=10**8)
    run.add("/vla_policy/action_chunk", chunk_message(late))
    run.run(0.1)
    beat("The worker died.", policy_ok=False)
    told = cli("explain", write_ros2(tmp_path / "run", run.records)).out
    assert "with 1 fault\n" in told
    assert "FAULT of the policy: The worker died." in told
    assert "From capture to chunk took 700 ms" in told


def test_a_bag_of_sensors_alone_says_what_it_lacks(cli, tmp_path):
    outcome = cli("explain", write_ros2(tmp_path / "run", episode(5, task="wave")))
    assert (outcome.code, 'Task: "wave"' in outcome.out) == (0, True)
    assert "no ExecutorState topic" in outcome.err


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a", "nothing of a run"), ("", "several bags"), (LEROBOT_V3 / "dataset", "is a data set")],
)
def test_what_is_no_run(cli, tmp_path, name, cause):
    for each in "ab":
        write_ros2(tmp_path / each, [("/chatter", 1, String(data="hello"))])
    assert cause in cli("explain", tmp_path / name).err
