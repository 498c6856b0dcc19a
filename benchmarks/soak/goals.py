"""Random goals that time out, arrive, are cancelled or are preempted."""

import random
import time
from collections import Counter
from typing import Any

from rclpy.action import ActionClient
from rig import Rig

from support.waiting import wait_until
from vla_ros.action import GoToPose, RunTask
from vla_ros.core.units import to_ns
from vla_ros.ros.messages import duration_message


def goals(rig: Rig, count: int, chance: random.Random) -> dict[str, Any]:
    tasks = ActionClient(rig.graph.node, RunTask, "/vla_executor/run_task")
    poses = ActionClient(rig.graph.node, GoToPose, "/vla_executor/go_to_pose")
    assert tasks.wait_for_server(30), "The actions never appeared."
    outcomes: Counter[str] = Counter()
    waiting = []
    for number in range(count):
        if chance.random() < 0.3:
            handle = rig.graph.send_goal(poses, GoToPose.Goal(name="home"), timeout=30)
        else:
            duration = duration_message(to_ns(chance.uniform(0.05, 2)))
            goal = RunTask.Goal(task=f"Task {number}", max_duration=duration)
            handle = rig.graph.send_goal(tasks, goal, timeout=30)
        waiting.append(handle.get_result_async())
        fate = chance.choice(["end", "cancel", "preempt"] if number < count - 1 else ["end"])
        if fate != "end":
            time.sleep(chance.uniform(0, 1))
        if fate == "cancel":
            handle.cancel_goal_async()
        if fate != "preempt":
            wait_until(lambda: all(result.done() for result in waiting), "the results", 30)
            outcomes.update(result.result().result.outcome for result in waiting)
            waiting.clear()
            _expect_rest(rig)
        rig.note_usage()
    assert not outcomes.keys() - {"timeout", "reached", "cancelled"}, f"Outcomes: {outcomes}"
    assert rig.policy.set("task", rig.parameters["task"]).successful
    return {f"goals {outcome}": number for outcome, number in sorted(outcomes.items())}


def _expect_rest(rig: Rig) -> None:
    time.sleep(0.1)
    rest, commands = rig.robot.positions, rig.witness.counts["commands"]
    time.sleep(0.3)
    is_at_rest = (rig.robot.positions, rig.witness.counts["commands"]) == (rest, commands)
    assert is_at_rest, "The arm was moved after a goal's result."
