"""Goals, commands and trials on the demo's robot: real nodes, a trained policy and real topics."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from diagnostic_msgs.msg import KeyValue
from promises.surface import hold, keys
from rclpy.action import ActionClient
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Bool, String
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from support.commands import overrides, run_command
from support.ros import ExecutorNode, Graph, PolicyNode, private_domain
from support.waiting import wait_until, wait_until_gone
from vla_ros.action import GoToPose, RunTask
from vla_ros.demo import reach
from vla_ros.msg import ExecutorState
from vla_ros.recordings.bag import Bag
from vla_ros.ros.messages import duration_message

IN_DEMO = ["--ros-args", "-r", "__ns:=/vla_demo"]
HOME, BLUE, RED = [0.5, 2.1], "touch the blue disc", "touch the red disc"
# Patient, since a test machine may be busy with much else.
CHANGES = {
    "joint_timeout": 10.0,
    "heartbeat_timeout": 10.0,
    "max_age": 5.0,
    "command_delay": 0.1,
    "pose.far.position": [-0.8, 0.4],
    "takeover_topic": "/person",
    "takeover_button": 1,
}


class Demo:
    """The simulated arm and `vla-ros robot`."""

    def __init__(self, graph, **changes):
        self.graph, self.file = graph, graph.folder / "demo.yaml"
        reach.write_parameters(self.file)
        self.options = ["--params-file", self.file, *overrides(CHANGES | changes)]
        self.simulator = graph.vla_ros("demo", "--robot-only")
        self.nodes = graph.vla_ros("robot", *self.options, *IN_DEMO)
        self.executor = ExecutorNode(graph, "/vla_demo/vla_executor", self.nodes)
        self.policy = PolicyNode(graph, "/vla_demo/vla_policy", self.nodes)
        self.joints = graph.listen(JointState, "/vla_demo/joint_states")
        self._clients = {
            kind: ActionClient(graph.node, kind, f"{self.executor.name}/{name}")
            for kind, name in ((RunTask, "run_task"), (GoToPose, "go_to_pose"))
        }
        self.feedback = []
        self.policy.wait_for_diagnostic("policy", "Waiting for a task")
        self.executor.enable_when_ready()

    @property
    def position(self):
        return np.array(self.joints[-1].position)

    def send(self, kind, **fields):
        assert self._clients[kind].wait_for_server(60)
        return self.graph.send_goal(self._clients[kind], kind.Goal(**fields), self.feedback.append)

    def run(self, task=BLUE, seconds=60, **fields):
        duration = duration_message(seconds * 1e9)
        return self.send(RunTask, task=task, max_duration=duration, **fields)

    def result(self, handle):
        future = handle.get_result_async()
        wait_until(future.done, "the result")
        return future.result().result, future.result().status

    def go_to(self, name):
        return self.result(self.send(GoToPose, name=name))[0]

    def wait_until_moving(self):
        first = self.position
        wait_until(lambda: np.abs(self.position - first).max() > 0.05, "motion")

    def assert_stopped_and_paused(self):
        self.policy.wait_for_diagnostic("policy", "Paused")
        wait_until(lambda: not self.executor.states[-1].moving, "rest")
        chunks, joints = len(self.policy.chunks), len(self.joints)
        wait_until(lambda: len(self.joints) > joints + 25, "half a second")
        assert not any(chunk.horizon for chunk in self.policy.chunks[chunks:])
        assert self.joints[joints + 10].position == self.joints[-1].position

    def start(self, *words):
        return self.graph.vla_ros(*words, *IN_DEMO)

    def command(self, *words, **options):
        words = [sys.executable, "-m", "vla_ros", *map(str, words), *IN_DEMO]
        environment = self.graph.environment
        return subprocess.run(words, env=environment, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with private_domain() as domain:
        graph = Graph(domain, tmp_path_factory.mktemp("demo"))
        try:
            yield Demo(graph)
        finally:
            graph.close()


@pytest.fixture
def demo(running):
    running.executor.enable_when_ready()
    assert running.executor.set("speed_scale", 1.0).successful
    assert running.go_to("home").outcome == "reached"
    yield running
    assert "Traceback" not in running.nodes.log


def test_each_outcome_of_a_task_stops_the_arm_and_pauses_the_policy(demo):
    result, status = demo.result(demo.run(until_settled=True))
    assert (result.outcome, status) == (RunTask.Result.SETTLED, GoalStatus.STATUS_SUCCEEDED)
    assert ExecutorState.PLAYING in {each.feedback.mode for each in demo.feedback}
    demo.assert_stopped_and_paused()

    assert not demo.graph.call(Trigger, f"{demo.executor.name}/finish_task").success
    handle = demo.run(RED)
    demo.wait_until_moving()
    assert demo.graph.call(Trigger, f"{demo.executor.name}/finish_task").success
    result, status = demo.result(handle)
    assert (result.outcome, status) == ("finished", GoalStatus.STATUS_SUCCEEDED)
    demo.assert_stopped_and_paused()

    result, _ = demo.result(demo.run(seconds=2))
    assert (result.outcome, result.elapsed.sec) == ("timeout", 2)
    demo.assert_stopped_and_paused()

    handle = demo.run(RED)
    demo.wait_until_moving()
    handle.cancel_goal_async()
    result, status = demo.result(handle)
    assert (result.outcome, status) == ("cancelled", GoalStatus.STATUS_CANCELED)
    demo.assert_stopped_and_paused()

    handle = demo.run()
    demo.executor.next_state("PLAYING")
    broken = demo.graph.node.create_publisher(JointState, "/vla_demo/joint_states", 1)
    timer = demo.graph.node.create_timer(
        0.01, lambda: broken.publish(JointState(name=["elbow"], position=[np.nan]))
    )
    result, status = demo.result(handle)
    timer.cancel()
    assert (result.outcome, status) == ("fault", GoalStatus.STATUS_ABORTED)
    assert "elbow is nan" in result.reason
    demo.assert_stopped_and_paused()


def test_a_goal_is_rejected_with_its_reason_and_never_enables(demo):
    handle = demo.run()
    for wrong, words in (
        (demo.run(seconds=0), "`max_duration` must be above zero"),
        (demo.send(GoToPose, name="Home"), "The poses are: "),
    ):
        result, _ = demo.result(wrong)
        assert (result.outcome, words in result.reason) == ("rejected", True)
    demo.executor.next_state("PLAYING")
    assert demo.command("disable").returncode == 0
    assert demo.result(handle)[0].outcome == "cancelled"
    refused = demo.command("run", BLUE, "--json")
    assert (refused.returncode, json.loads(refused.stdout)["outcome"]) == (1, "rejected")
    assert "is in DISABLED" in refused.stderr
    hold("run run", keys(json.loads(refused.stdout), "--json"))
    assert demo.executor.states[-1].mode == ExecutorState.DISABLED
    assert demo.command("enable").stdout.startswith("Enabled.")


def test_a_new_goal_preempts_the_old_one(demo):
    first = demo.run()
    stream = demo.policy.next_chunk().stream_id
    second = demo.run()
    result, _ = demo.result(first)
    assert (result.outcome, result.reason) == ("cancelled", "A new goal has replaced it.")
    wait_until(lambda: demo.executor.states[-1].stream_id not in (0, stream), "a new stream")
    assert demo.go_to("home").outcome == "reached"
    assert demo.result(second)[0].outcome == "cancelled"
    demo.assert_stopped_and_paused()
    assert demo.position == pytest.approx(HOME, abs=1e-3)


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_ctrl_c_or_a_closed_terminal_cancels_a_move_home_and_the_arm_stops(demo, name):
    assert demo.command("go-to", "far").returncode == 0
    assert demo.executor.set("speed_scale", 0.05).successful
    command = demo.start("go-to", "home", "--json")
    demo.wait_until_moving()
    command.popen.send_signal(getattr(signal, name))
    assert (command.popen.wait(60), json.loads(command.log)["outcome"]) == (130, "cancelled")
    hold("run go-to", keys(json.loads(command.log), "--json"))
    demo.assert_stopped_and_paused()
    assert -0.8 < demo.position[0] < 0.3


def test_a_goal_ends_at_its_duration_although_its_client_has_died(demo):
    seen, command = len(demo.policy.chunks), demo.start("run", BLUE, "--duration", 3)
    wait_until(lambda: any(chunk.horizon for chunk in demo.policy.chunks[seen:]), "a chunk")
    command.popen.kill()
    wait_until(lambda: not demo.policy.chunks[-1].horizon, "the end of the stream")
    demo.assert_stopped_and_paused()


def test_nothing_is_sent_while_a_person_has_taken_over(demo):
    person = demo.graph.node.create_publisher(Joy, "/person", 1)
    commands = demo.graph.listen(JointTrajectory, "/vla_demo/arm_controller/joint_trajectory")
    wait_until(person.get_subscription_count, "the executor")
    handle = demo.run(until_settled=True)
    demo.wait_until_moving()
    person.publish(Joy(buttons=[0, 1]))
    demo.executor.wait_for_diagnostic("motion", "A person has taken over")
    wait_until(lambda: not demo.executor.states[-1].moving, "rest")
    seen = len(commands)
    for _ in range(3):
        demo.policy.next_chunk()
    assert len(commands) == seen
    person.publish(Joy(buttons=[1, 0]))
    demo.executor.next_state("PLAYING")
    handle.cancel_goal_async()
    assert demo.result(handle)[0].outcome in ("cancelled", "settled")


def test_the_manuals_client(demo):
    page = (Path(__file__).parents[2] / "docs" / "applications.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (script := demo.graph.folder / "client.py").write_text(code)
    client = demo.graph.start(sys.executable, script, *IN_DEMO)
    assert client.popen.wait(120) == 0, client.log
    assert [line.split(":")[0] for line in client.log.splitlines()] == ["settled", "reached"]
    assert demo.position == pytest.approx(HOME, abs=1e-3)


@pytest.mark.slow
def test_trials_count_as_the_simulator_does_and_go_on_after_an_interruption(demo, tmp_path):
    words = ["trials", *demo.options, "--out", tmp_path, "--verdict-topic", "verdict", "--count", 2]
    words += ["--task", BLUE, "--task", "do nothing useful", "--duration", 20]
    interrupted = demo.start(*words)
    wait_until(lambda: "referee counts" in demo.simulator.log, "the first verdict")
    wait_until(lambda: demo.policy.next_chunk().task != BLUE, "the second trial")
    assert interrupted.stop() == 130
    assert "1 of 1, 100%" in interrupted.log

    printed = json.loads(demo.command(*words, "--json").stdout)
    (report,) = printed["checkpoints"]
    successes, trials = re.findall(r"counts (\d+) of (\d+)", demo.simulator.log)[-1]
    assert (report["successes"], report["trials"]) == (int(successes), 4) == (2, 4)
    assert int(trials) in (4, 5)  # it may have judged the interrupted one
    assert [task["interval"] for task in report["tasks"]] == [
        pytest.approx([0.3424, 1], abs=1e-4),
        pytest.approx([0, 0.6576], abs=1e-4),
    ]
    saved = json.loads((tmp_path / "trials.json").read_text())["trials"]
    hold("run trials", [*keys(printed, "--json"), *keys(saved, "trials.json", ("dropped_frames",))])
    assert all((tmp_path / trial["bag"]).exists() for trial in saved)
    bag, out = tmp_path / saved[0]["bag"], tmp_path / "scores"
    scored = run_command("eval", bag, "--params-file", demo.file, "--out", out, "--json")
    assert json.loads(scored.stdout)["scores"]["policy"]["ratio_to_hold_still"] < 1, scored.stderr
    explained = run_command("explain", bag, "--out", tmp_path / "story.html")
    assert BLUE in explained.stdout, explained.stderr


def test_an_ended_task_is_not_resumed_by_activating_the_policy_again(demo):
    assert demo.result(demo.run(seconds=0.5))[0].outcome == "timeout"
    demo.policy.wait_for_diagnostic("policy", "Paused")
    assert demo.policy.change("deactivate")
    assert demo.policy.change("activate")
    assert demo.command("wait", "--timeout", 30).returncode == 0  # in the demo's namespace
    demo.assert_stopped_and_paused()


def test_the_task_of_an_executor_that_is_gone_is_not_played_and_ends(demo):
    former = demo.graph.node.create_publisher(KeyValue, f"{demo.policy.name}/goal", 1)
    seen = len(demo.executor.states)
    timer = demo.graph.node.create_timer(0.1, lambda: former.publish(KeyValue(key="1", value=RED)))
    for _ in range(3):
        assert demo.policy.next_chunk().task == RED
    timer.cancel()
    demo.nodes.wait_for_log("the executor whose goal set the task is silent")
    demo.assert_stopped_and_paused()
    assert ExecutorState.PLAYING not in {state.mode for state in demo.executor.states[seen:]}


def test_a_latched_task_from_before_a_goal_never_starts_after_it(demo):
    def listen_on(topic):
        assert demo.policy.change("deactivate")
        assert demo.policy.set("task_topic", topic).successful
        assert demo.policy.change("activate")

    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    (old := demo.graph.node.create_publisher(String, "/old", latched)).publish(String(data=RED))
    assert demo.go_to("home").outcome == "reached"
    usual = demo.policy.get("task_topic")
    listen_on("/old")  # a new subscription gets it, as when another publisher leaves
    demo.nodes.wait_for_log("Ignoring an outdated latched message")
    demo.assert_stopped_and_paused()
    old.publish(String(data=BLUE))
    assert demo.policy.next_chunk().task == BLUE
    listen_on(usual)


@pytest.mark.slow
def test_the_enable_command_starts_no_task_but_the_service_does(demo):
    def disable_with_a_task():
        assert demo.executor.enable(False).success
        assert demo.policy.set("task", BLUE).successful
        demo.policy.next_chunk()
        wait_until(lambda: not demo.executor.states[-1].moving, "rest")

    disable_with_a_task()
    seen = len(demo.executor.states)
    assert "Nothing moves until a goal is sent" in demo.command("enable").stdout
    demo.assert_stopped_and_paused()
    assert ExecutorState.PLAYING not in {state.mode for state in demo.executor.states[seen:]}
    disable_with_a_task()
    demo.executor.enable_when_ready()
    demo.wait_until_moving()


@pytest.mark.slow
def test_each_command_says_that_it_is_a_dry_run(demo):
    assert demo.executor.set("dry_run", True).successful
    try:
        moved = demo.command("go-to", "far", "--json")
        result = json.loads(moved.stdout)
        assert (moved.returncode, result["outcome"], result["dry_run"]) == (3, "dry_run", True)
        for words in (["run", BLUE, "--duration", 0.5], ["enable"]):
            assert "This is a dry run" in demo.command(*words).stdout
        assert demo.position == pytest.approx(HOME, abs=1e-3)
    finally:
        assert demo.executor.set("dry_run", False).successful


def test_an_error_in_trials_cancels_the_task(demo, tmp_path):
    words = ["trials", *demo.options, "--out", tmp_path, "--task", RED, "--duration", 600]
    result = demo.command(*words, input="\n")
    assert (result.returncode, "The input has ended" in result.stderr) == (1, True)
    demo.assert_stopped_and_paused()


def test_a_trial_in_which_the_policy_never_ran_takes_no_verdict(demo, tmp_path):
    words = ["trials", *demo.options, "--out", tmp_path, "--task", RED, "--duration", 0.001]
    result = demo.command(*words, "--json", input="\nn")
    assert (result.returncode, "No chunk was played" in result.stderr) == (1, True)
    report = json.loads(result.stdout)
    assert (report["checkpoints"], report["unjudged"]) == ([], 1)


@pytest.mark.slow
def test_run_passes_on_warnings_and_fails_after_a_change(demo):
    command = demo.start("run", BLUE + " now" * 200, "--duration", 600, "--json")
    command.wait_for_log("tokens")
    demo.wait_until_moving()
    assert demo.executor.set("speed_scale", 0.5).successful
    seen = len(demo.graph.diagnostics)
    wait_until(lambda: len(demo.graph.diagnostics) > seen + 3, "the diagnostics")
    demo.graph.call(Trigger, f"{demo.executor.name}/finish_task")
    assert command.popen.wait(60) == 3, command.log
    result = json.loads(command.log[command.log.index("{") :])
    assert (result["outcome"], result["succeeded"]) == ("finished", False)
    assert "`executor.speed_scale` was at its default and is now 0.5" in result["voided"]


@pytest.mark.slow
def test_a_trial_ends_without_a_verdict_when_its_worker_dies(demo, tmp_path):
    words = ["trials", *demo.options, "--out", tmp_path, "--task", RED, "--duration", 600]
    worker = int(demo.policy.diagnostic("policy")[2]["worker_pid"])
    command = demo.start(*words, "--verdict-topic", "nobody")
    command.wait_for_log("Trial 1 of 10")
    demo.wait_until_moving()
    os.kill(worker, signal.SIGKILL)
    assert command.popen.wait(60) == 1, command.log
    (trial,) = json.loads((tmp_path / "trials.json").read_text())["trials"]
    assert (trial["success"], "The policy was down" in trial["voided"]) == (None, True)
    assert "1 voided" in (tmp_path / "report.html").read_text()
    demo.nodes.wait_for_log("Restarting on")
    wait_until(
        lambda: int(demo.policy.diagnostic("policy")[2]["worker_pid"]) not in (0, worker), "it"
    )


@pytest.mark.slow
def test_a_trials_bag_has_the_correction_of_a_person(demo, tmp_path):
    topic, node = "/vla_demo/leader", demo.graph.node
    person, leader = (
        node.create_publisher(Joy, "/person", 1),
        node.create_publisher(JointState, topic, 1),
    )
    verdict = node.create_publisher(Bool, "/by_hand", 1)
    words = ["trials", *demo.options, "--out", tmp_path, "--task", RED, "--duration", 600]
    assert demo.executor.set("speed_scale", 0.2).successful
    command = demo.start(*words, "--count", 1, "--verdict-topic", "/by_hand", "--actions", topic)
    command.wait_for_log("Trial 1 of 1")
    demo.wait_until_moving()
    wait_until(lambda: person.get_subscription_count() == 2, "the executor and the recorder")
    person.publish(Joy(buttons=[0, 1]))
    driving = node.create_timer(
        0.05, lambda: leader.publish(JointState(name=["elbow"], position=[2.0]))
    )
    demo.executor.wait_for_diagnostic("motion", "A person has taken over")
    person.publish(Joy(buttons=[0, 0]))
    demo.executor.next_state("PLAYING")
    driving.cancel()
    verdict.publish(Bool(data=True))
    assert command.popen.wait(60) == 0, command.log
    assert "0 of 1, 0%" in command.log
    (trial,) = json.loads((tmp_path / "trials.json").read_text())["trials"]
    assert (trial["success"], trial["taken_over"]) == (True, True)
    with Bag(tmp_path / trial["bag"]) as bag:
        assert {topic, "/person", "/vla_demo/robot_description"} <= bag.topics.keys()
        assert [each.message.data for each in bag.messages(["/vla_demo/task"])] == [RED]
        states = bag.messages([f"{demo.executor.name}/state"])
        marks = (x.value for each in states for x in each.message.extras if x.key == "taken_over")
        assert [mark for mark, _ in itertools.groupby(marks)] == ["false", "true", "false"]


def test_trials_in_a_dry_run_say_so_and_store_no_verdict(demo, tmp_path):
    words = ["trials", *demo.options, "--out", tmp_path, "--task", RED, "--json"]
    assert demo.executor.set("dry_run", True).successful
    try:
        demo.executor.enable_when_ready()
        result = demo.command(*words, input="\ny")
    finally:
        assert demo.executor.set("dry_run", False).successful
    assert (result.returncode, "This is a dry run" in result.stderr) == (1, True), result.stderr
    assert json.loads(result.stdout)["checkpoints"] == []


@pytest.mark.slow
def test_trials_take_their_verdicts_from_keys(demo, tmp_path):
    words = ["trials", *demo.options, "--out", tmp_path, "--task", RED, "--count", 3]
    result = demo.command(*words, input="\nY\nxn")
    assert (result.returncode, "The input has ended" in result.stderr) == (1, True)
    assert re.search(f"{RED} +1 of 2, 50%", result.stdout)


@pytest.mark.slow
def test_trials_count_each_checkpoint_apart_and_never_one_that_did_not_load(demo, tmp_path):
    checkpoints = [str(reach.CHECKPOINT), str(shutil.copytree(reach.CHECKPOINT, tmp_path / "copy"))]
    words = ["trials", *demo.options, "--out", tmp_path / "trials", "--task", RED, "--count", 1]
    words += [f"--checkpoint={each}" for each in checkpoints]
    result = demo.command(*words, f"--checkpoint={tmp_path / 'absent'}", input="\ny")
    assert (result.returncode, "absent did not load" in result.stderr) == (1, True), result.stderr
    assert not list((tmp_path / "trials").iterdir())

    result = demo.command(*words, "--json", input="\nn\ny")
    assert result.returncode == 0, result.stderr
    first, second = json.loads((tmp_path / "trials/trials.json").read_text())["trials"]
    assert demo.policy.get("checkpoint") == second["checkpoint"] != first["checkpoint"]
    assert not any(checkpoint in result.stderr for checkpoint in checkpoints)
    counts = [(x["checkpoint"], x["successes"]) for x in json.loads(result.stdout)["checkpoints"]]
    assert counts == [(each, int(each == second["checkpoint"])) for each in checkpoints]


@pytest.mark.slow
def test_a_dead_man_and_the_end_of_vla_ros_robot(graph):
    demo = Demo(graph, deadman_topic="/deadman", deadman_timeout=2.0, speed_scale=0.05)
    assert "dead-man switch is released" in demo.go_to("far").reason
    switch = graph.node.create_publisher(Bool, "/deadman", 1)
    pressing = graph.node.create_timer(0.05, lambda: switch.publish(Bool(data=True)))
    wait_until(lambda: demo.executor.states[-1].reason == "Enabled.", "the dead-man")
    handle = demo.send(GoToPose, name="far")
    demo.wait_until_moving()
    pressing.cancel()
    assert demo.result(handle)[0].reason == "The dead-man switch is released."

    pressing.reset()
    wait_until(lambda: demo.executor.states[-1].reason == "Enabled.", "the dead-man")
    result = demo.send(GoToPose, name="far").get_result_async()
    demo.wait_until_moving()
    children = demo.nodes.descendants()
    demo.nodes.popen.kill()
    wait_until_gone(children)
    wait_until(result.done, "the result", 10)
    assert result.result().result.reason == "Deactivated."
