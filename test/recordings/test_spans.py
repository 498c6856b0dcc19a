import pytest
from diagnostic_msgs.msg import KeyValue
from std_msgs.msg import String

from support.messages import START
from support.recordings import STEP, executor_states, write_ros2
from support.robots import robot_settings
from vla_ros.core.report import Mode
from vla_ros.msg import ActionChunk
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.spans import FOREVER, task_spans
from vla_ros.robot.robot import Robot

PLAYING, WAITING = {"mode": Mode.PLAYING, "stream_id": 7}, {"mode": Mode.WAITING}
HOME = {"mode": Mode.PLAYING, "reason": "Going to the pose home."}
PERSON = {"mode": Mode.WAITING, "extras": {"taken_over": True}}


def told(step, task):
    return "/vla_policy/task", START + step * STEP, String(data=task)


def chunk(step, task, horizon=1):
    message = ActionChunk(task=task, horizon=horizon, extras=[KeyValue(key="goal", value="1")])
    return "/vla_policy/action_chunk", START + step * STEP, message


@pytest.fixture
def spans(tmp_path):
    def step(time):
        return {0: "start", FOREVER: "end"}.get(time) or (time - START) // STEP

    def cut(records, task=""):
        with Bag(write_ros2(tmp_path / "bag", sorted(records, key=lambda each: each[1]))) as bag:
            found = task_spans(bag, Robot.from_settings(robot_settings()), task)
        return [
            (span.task, [(step(s.start), step(s.end), *["person"][: s.by_person]) for s in parts])
            for span in found
            for parts in [span.stretches]
        ]

    return cut


def test_waits_the_way_home_and_a_fault_are_left_out(spans):
    modes = {0: WAITING, 2: PLAYING, 4: WAITING, 5: PLAYING, 7: HOME, 9: PLAYING}
    states = executor_states({**modes, 11: {"mode": Mode.FAULT}})
    assert spans([told(1, "a"), *states]) == [("a", [(2, 4), (5, 7)]), ("a", [(9, 11)])]


def test_without_an_executor_a_task_lasts_until_the_next(spans):
    records = [told(2, "b"), told(4, ""), told(6, "b")]
    assert spans(records, "a") == [("a", [("start", 2)]), ("b", [(2, 4)]), ("b", [(6, "end")])]


def test_in_a_dry_run_someone_else_drives(spans):
    states = executor_states({0: WAITING, 2: {**PLAYING, "dry_run": True}, 4: WAITING})
    assert spans([told(1, "a"), *states]) == [("a", [(1, "end")])]


def test_a_goal_comes_before_an_old_task_and_a_person_finishes_it(spans):
    states = executor_states({0: WAITING, 2: PLAYING, 4: PERSON, 8: WAITING})
    records = [told(0, "old"), chunk(1, "a"), chunk(5, "a", horizon=0), *states]
    assert spans(records) == [("a", [(2, 4), (4, 8, "person")])]


def test_an_executor_that_falls_silent_drives_no_more(spans):
    states = executor_states({2: PLAYING, 3: PLAYING, 40: PLAYING, 42: WAITING})
    assert spans(states, "a") == [("a", [(2, 13), (40, 42)])]
