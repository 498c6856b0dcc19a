"""When goals end, named poses, and a person's override, on the rig's clock."""

import numpy as np
import pytest

from support.chunks import ARM, HAND, JOINTS, SERVO, ramp
from support.drives import BaseRig
from support.executor_rig import BRAKING, SLACK, STREAM, Rig
from support.messages import SECOND
from vla_ros import VlaError
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode
from vla_ros.executor.goals import PoseGoal, TaskGoal

HOME = {"joints": list(JOINTS), "pose.home.position": [1.2, -0.9]}


def pursue(rig, goal, seconds, each_tick=lambda: None):
    for _ in range(round(seconds * 100)):
        each_tick()
        rig.run(0.01)
        if ending := goal.update():
            return ending
    return None


def task(rig, seconds=30):
    return TaskGoal(rig.executor, "reach", seconds * SECOND, until_settled=True)


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_a_task_settles_only_after_motion_and_only_while_chunks_play(scale):
    rig = Rig(position=(0, 0), speed_scale=scale).enable()
    goal = task(rig)
    rig.offer([[0, 0]] * 60)
    assert not pursue(rig, goal, 2.1 / scale)
    rig.offer(ramp((0, 0), rows=16))
    assert not pursue(rig, goal, 5)  # a slow policy is thinking
    rig.offer([[0.25, 0.25]] * 90)
    assert not pursue(rig, goal, 0.6 / scale)
    assert pursue(rig, goal, 0.5 / scale) == ("settled", "The arm has come to rest.", True)


def test_a_base_that_drives_steadily_has_not_settled():
    rig = BaseRig().enable()
    goal = task(rig, 3)
    rig.offer([[0.1, 0]] * 120)
    assert pursue(rig, goal, 3.1) == ("timeout", "3 s have passed.", False)


def test_a_timeout_says_why_nothing_was_played():
    rig = Rig().enable()
    goal = TaskGoal(rig.executor, "reach", SECOND, until_settled=False)
    rig.offer([[0, 0]], control_ready=False)
    ending = pursue(rig, goal, 1.1)
    assert ("not control_ready" in ending.reason, ending.succeeded) == (True, False)


def test_an_interrupted_stream_is_not_played_again():
    rig = Rig(position=(0, 0)).enable()
    rig.offer(ramp((0, 0)))
    rig.executor.interrupt("Over.")
    rig.offer(ramp((0, 0)))
    rig.executor.accept_chunks()
    rig.offer(ramp((0, 0)))
    assert (rig.report.mode, rig.executor.last_refusal) == (Mode.WAITING, None)
    rig.offer(ramp((0, 0)), stream_id=2)
    assert rig.report.mode == Mode.PLAYING


@pytest.mark.parametrize("scale", [1.0, 0.3])
@pytest.mark.parametrize("first", [(-0.9, 1.4), (1.6, 0)])
def test_a_pose_is_reached_on_a_straight_line_within_the_limits(scale, first):
    rig = Rig(position=first, heartbeat=None, speed_scale=scale, **HOME).enable()
    assert pursue(rig, PoseGoal(rig.executor, "home"), 10).outcome == "reached"
    assert rig.position == pytest.approx([1.2, -0.9], abs=2e-4)
    _, positions, velocities, accelerations = map(np.array, zip(*rig.trace, strict=True))
    fractions = (positions - first) / (rig.position - first)
    assert np.abs(fractions[:, 0] - fractions[:, 1]).max() < 0.01
    assert np.abs(velocities).max() <= 1.5 * scale + SLACK
    assert np.abs(accelerations).max() <= 4 + SLACK


def test_a_gripper_opens_only_at_the_pose_and_other_outputs_stay():
    changes = {"joints": [*JOINTS, "grip"], "pose.home.position": [1.2, -0.9, 0.9]}
    rig = Rig(base=ARM | HAND | SERVO, **changes).enable()
    assert pursue(rig, PoseGoal(rig.executor, "home"), 10).outcome == "reached"
    opened = next(time for time, name, _ in rig.sent if name == "hand")
    assert next(p[0] for time, p, _, _ in rig.trace if time == opened) > 1.09
    assert not any(command.linear.any() for _, name, command in rig.sent if name == "servo")


def test_a_gripper_stays_closed_while_a_preempting_move_waits_for_its_controller():
    changes = {"joints": [*JOINTS, "grip"], "pose.home.position": [1.2, -0.9, 0.04]}
    rig = Rig(base=ARM | HAND, **changes).enable()
    spaces = (Space.JOINT_POSITION, Space.JOINT_POSITION, Space.GRIPPER)
    rig.offer([[*row, 0.0] for row in ramp(rig.position)], names=(*JOINTS, "grip"), spaces=spaces)
    rig.run(0.3)
    rig.executor.interrupt("A goal is starting.")
    goal = PoseGoal(rig.executor, "home")
    assert not pursue(rig, goal, 0.01)
    rig.plain = True  # the controller's next state is late
    assert not pursue(rig, goal, 0.05)
    assert {command.values[0] for _, name, command in rig.sent if name == "hand"} == {0.01}
    rig.plain = False
    assert pursue(rig, goal, 10).outcome == "reached"


def test_a_pose_that_the_arm_stays_short_of_is_a_fault():
    rig = Rig(position=(0.9, -0.9), **HOME).enable()
    rig.blocked = True
    ending = pursue(rig, PoseGoal(rig.executor, "home"), 10)
    assert ending[:2] == ("fault", "home was not reached. a stays at 0.900, instead of 1.200.")


@pytest.mark.parametrize(
    ("base", "position", "message"),
    [
        (ARM, [0.5], "has 1 values. Give one for each joint of `joints`"),
        (ARM, [0.5, 90], "has 90 for b, whose limits are -1 to 1.5"),
        (SERVO, [0, 0], "needs an output that commands the positions of a, b"),
    ],
)
def test_it_will_not_start_with_the_pose(base, position, message):
    with pytest.raises(VlaError, match=message):
        Rig(base=base, **HOME | {"pose.home.position": position})


def test_a_released_dead_man_brakes_and_a_pressed_one_goes_on(moving):
    moving.feedback.deadman_released = True
    assert moving.seconds_to_rest() <= BRAKING
    assert "dead-man" in PoseGoal(moving.executor, "home").update().reason
    rest, observed = moving.position, moving.now
    moving.offer(ramp(rest, -0.5))
    moving.run(0.1)
    moving.feedback.deadman_released = False
    moving.run(0.5)
    moving.offer(ramp(rest, -0.5), stamp=observed)
    assert (moving.report.mode, moving.position.tolist()) == (Mode.WAITING, rest.tolist())
    moving.offer(ramp(rest, -0.5))
    assert moving.report.mode == Mode.PLAYING


@pytest.mark.parametrize("kind", [{}, STREAM], ids=["trajectory", "position"])
def test_a_person_may_switch_controllers_and_move_the_arm(kind):
    rig = Rig(position=(0, 0), **kind).enable()
    rig.offer(ramp((0, 0), speed=1))
    rig.run(0.5)
    rig.feedback.taken_over = True
    rig.run(0.01)
    seen = len(rig.sent)
    rig.switch_controller(active=False)
    rig.move_by_hand([-0.9, 1.4], seconds=1)
    rig.offer(ramp(rig.position))
    rig.switch_controller(active=True)
    rig.run(0.4)
    assert (len(rig.sent), rig.report.reason) == (seen, "A person has taken over.")
    assert rig.report.extras["taken_over"] is True
    rig.feedback.taken_over = False
    rig.run(0.1)
    assert rig.report.extras["taken_over"] is False
    assert (rig.report.mode, rig.commanded.tolist()) == (Mode.WAITING, [-0.9, 1.4])
    rig.offer([[-0.8, 1.3]])
    assert rig.report.mode == Mode.PLAYING


@pytest.mark.parametrize("cause", ["blocked", "taken_over", "silence"])
def test_a_result_tells_a_collision_and_a_take_over_from_other_trouble(cause):
    rig = Rig(position=(0, 0)).enable()
    goal = task(rig, seconds=3)
    rig.offer(ramp((0, 0), speed=1))
    rig.blocked, rig.feedback.taken_over = cause == "blocked", cause == "taken_over"
    rig.heartbeat = None if cause == "silence" else ""
    assert pursue(rig, goal, 4).outcome == ("timeout" if cause == "taken_over" else "fault")
    assert {key for key, value in goal.extras.items() if value is True} == {cause} - {"silence"}


def test_a_base_is_left_at_zero_for_the_person():
    rig = BaseRig().enable()
    rig.offer([[1, 1]] * 60)
    rig.run(0.5)
    rig.feedback.taken_over, began = True, rig.now
    rig.run(1)
    time, _, command = rig.sent[-1]
    assert (time - began <= 2 * 10**7, command.linear.any()) == (True, False)


@pytest.mark.parametrize("levels", [(0.01, 0.04), (0.04, 0.01)])
@pytest.mark.parametrize("position", [0.04, 0.025, 0.01])
def test_a_poses_gripper_value_is_a_position(levels, position):
    changes = {"joints": [*JOINTS, "grip"], "pose.home.position": [0.3, -0.3, position]}
    changes |= dict(zip(("output.hand.low", "output.hand.high"), levels, strict=True))
    rig = Rig(base=ARM | HAND, **changes).enable()
    assert pursue(rig, PoseGoal(rig.executor, "home"), 10).outcome == "reached"
    assert {command.values[0] for _, name, command in rig.sent if name == "hand"} == {position}


def test_only_the_running_goals_chunks_are_played():
    rig = Rig(position=(0, 0)).enable()
    for running, owner, is_played in (
        ("", "old", False),
        ("new", "old", False),
        ("new", "new", True),
    ):
        rig.executor.accept_chunks(running)
        rig.offer(ramp((0, 0)), extras={"goal": owner})
        assert (rig.report.mode == Mode.PLAYING) == is_played


def test_a_dry_run_says_so_and_claims_no_arrival(caplog):
    rig = Rig(dry_run=True, **HOME).enable()
    goal = PoseGoal(rig.executor, "home")
    outcome, reason, succeeded = goal.reported(pursue(rig, goal, 10))
    assert (outcome, succeeded, rig.sent) == ("dry_run", False, [])
    assert all("dry run" in text for text in (reason, rig.report.reason, caplog.text))


def test_a_task_that_was_a_dry_run_in_part_says_so():
    rig = Rig().enable()
    goal = TaskGoal(rig.executor, "reach", SECOND, until_settled=False)
    for dry_run in (True, False):
        rig.executor.set_dry_run(dry_run)
        assert not pursue(rig, goal, 0.2)
    assert "dry run" in goal.reported(pursue(rig, goal, 1)).reason
