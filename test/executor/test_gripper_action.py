"""A gripper's goals, against servers that answer as real ones do."""

import pytest

from support.chunks import HAND
from support.executor_rig import Rig
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode
from vla_ros.executor.feedback import GripperResult

ACTION = HAND | {"output.hand.type": "gripper_action", "output.hand.low": 0.0}
CLOSE, OPEN = 0.1, 0.9


class Hand:
    """`answer` gives a goal's status, and may move the finger."""

    def __init__(self, finger, *, is_measured=True):
        self.rig, self.goals = Rig(base=ACTION).enable(), []
        self.finger, self.is_measured, self.stalled = finger, is_measured, False

    def ask(self, value, seconds=2):
        self.rig.offer([value], names=("grip",), spaces=(Space.GRIPPER,))
        self.run(seconds)

    def run(self, seconds):
        rig = self.rig
        for _ in range(round(seconds * 20)):
            if self.is_measured:
                rig.feedback.positions["grip"] = self.finger
            rig.sent.clear()
            rig.run(0.05, tick=5 * 10**7)
            for _, _, goal in rig.sent:
                self.goals.append(goal.position)
                status = self.answer(goal.position)
                result = status and GripperResult(status, rig.steady, self.stalled, self.finger)
                rig.feedback.controllers["hand"].result = result


class Flaky(Hand):
    """It gives the statuses in `first` without moving, and then works."""

    def __init__(self, first, **options):
        super().__init__(0.0, **options)
        self._first = list(first)

    def answer(self, position):
        if self._first:
            return self._first.pop(0)
        self.finger = position
        return "succeeded"


class Franka(Hand):
    """As franka_gripper's GripperCommand server, which never reports a stall."""

    def __init__(self, thickness, epsilon, widest=0.0797):
        super().__init__(widest / 2)
        self._thickness, self._epsilon, self._widest = thickness, epsilon, widest
        self.is_pressing = False

    def answer(self, position):
        if 2 * position > self._widest:
            return "aborted"
        is_grasp, self.finger = position < self.finger, max(position, self._thickness / 2)
        self.is_pressing = is_grasp and 2 * (self.finger - position) <= self._epsilon
        return "succeeded" if self.is_pressing or not is_grasp else "aborted"


@pytest.mark.parametrize("is_measured", [True, False])
@pytest.mark.parametrize("first", [[], ["lost"] * 4, ["succeeded"], [None], ["aborted"]])
def test_a_goal_is_sent_until_the_gripper_is_there(first, is_measured):
    hand = Flaky(first, is_measured=is_measured)
    hand.ask(OPEN, seconds=4)
    assert (hand.finger, len(hand.goals)) == (pytest.approx(0.04, abs=0.0011), len(first) + 1)
    assert hand.rig.report.mode == Mode.WAITING


class Coasting(Hand):
    """An earlier goal takes it from `finger` to `end`, where it calls the first goal a success."""

    def __init__(self, finger, end):
        super().__init__(finger)
        self._ends = [end]

    def answer(self, position):
        self.finger = self._ends.pop() if self._ends else position
        return "succeeded"


@pytest.mark.parametrize(
    ("value", "finger", "end", "target"),
    [(OPEN, 0.04, 0.0, 0.04), (OPEN, 0.03, 0.01, 0.04), (CLOSE, 0.01, 0.04, 0.0)],
)
def test_moving_away_from_the_target_is_no_success(value, finger, end, target):
    hand = Coasting(finger, end)
    hand.ask(value, seconds=4)
    assert (hand.goals, hand.finger) == ([target] * 2, target)


@pytest.mark.parametrize("first", [[None], [None, None]])
def test_an_overtaken_goal_that_still_moves_it_is_not_taken_for_another_node(first):
    """Once the newer goal has been carried out, only another node can have opened it."""
    hand = Flaky(first)
    hand.ask(OPEN, seconds=0.5)
    hand.ask(CLOSE, seconds=0.5)
    hand.finger = 0.04
    hand.run(4)
    expected = ([0.04, 0.0, 0.0], 0.0) if len(first) == 2 else ([0.04, 0.0], 0.04)
    assert (hand.goals, hand.finger) == expected


@pytest.mark.parametrize("is_measured", [True, False])
def test_it_opens_and_closes_again_and_again(is_measured):
    hand = Flaky([], is_measured=is_measured)
    for value in (OPEN, CLOSE) * 3:
        hand.ask(value, seconds=1)
    assert hand.goals == [0.04, 0.0] * 3


@pytest.mark.parametrize("is_measured", [True, False])
@pytest.mark.parametrize("status", ["aborted", "succeeded"])
def test_a_gripper_that_never_moves_is_a_fault(status, is_measured):
    hand = Flaky([status] * 9, is_measured=is_measured)
    hand.ask(OPEN)
    assert (len(hand.goals), hand.rig.report.mode) == (3, Mode.FAULT)
    assert "has failed 3 times to move grip" in hand.rig.report.reason


@pytest.mark.parametrize(("status", "stalled"), [("aborted", True), ("canceled", False)])
def test_a_stall_or_someone_elses_goal_ends_it(status, stalled):
    hand = Flaky([status])
    hand.stalled = stalled
    hand.ask(OPEN, seconds=4)
    assert (hand.goals, hand.rig.report.mode) == ([0.04], Mode.WAITING)


@pytest.mark.parametrize("epsilon", [0.005, 0.08])
@pytest.mark.parametrize("thickness", [0.003, 0.02, 0.04, 0.075])
def test_a_franka_hand_keeps_what_it_grasps_and_opens_again(thickness, epsilon):
    hand = Franka(thickness, epsilon)
    hand.ask(CLOSE)
    assert hand.is_pressing
    sent = len(hand.goals)
    hand.ask(CLOSE)
    assert len(hand.goals) == sent
    hand.rig.executor.disable()
    hand.rig.enable()
    hand.ask(CLOSE)
    assert hand.is_pressing
    assert all(2 * (hand.finger - goal) <= epsilon for goal in hand.goals[sent:]), "it let go"
    hand.ask(OPEN)
    assert (hand.finger, hand.rig.report.mode) == (pytest.approx(0.039), Mode.WAITING)
    hand.ask(CLOSE)
    assert hand.is_pressing
