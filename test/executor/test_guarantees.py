"""Random histories of chunks, commands and faults, against an independent checker."""

import math

import numpy as np
import pytest

from support.chunks import ACCELERATION, HAND, LOWER, UPPER, VELOCITY
from support.drives import DRIVES
from support.guarantees import Checker, GripperChecker
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode
from vla_ros.executor.feedback import GripperResult

pytestmark = pytest.mark.slow
EVENTS = {
    "chunk": 10,
    "far_chunk": 2,
    "infinite_chunk": 1,
    "queued_chunk": 1,
    "old_goals_chunk": 1,
    "cancel": 1,
    "enable": 6,
    "disable": 1,
    "dry_run": 1,
    "speed": 1,
    "wrong_reading": 2,
    "clock_step": 2,
    "stall": 1,
    "controller": 2,
    "block": 1,
    "take_over": 1,
    "gripper_by_hand": 1,
    "stuck_encoder": 1,
    "unknown_reference": 1,
}
GRIPPERS = ("gripper", "gripper_action")


class World:
    """An arm of three joints, and a gripper. Each event is a method.

    Between events, the checkers see every tick.
    """

    def __init__(self, seed, kind, plain):
        self.random = random = np.random.default_rng(seed)
        first = [random.choice([0.3, UPPER + 0.1, LOWER - 0.1]), *random.uniform(LOWER, UPPER, 2)]
        self.gripper = GRIPPERS[(seed + plain) % 2]
        hand = HAND | {"output.hand.type": self.gripper}
        self.kind, self.rig = kind, DRIVES[kind](first, plain=plain, **hand)
        rig = self.rig
        rig.controller_offset = round(random.choice([-0.03, 0, 0.03]) * 1e9)
        rig.run(0.3)
        limits = (-math.inf, math.inf) if kind in ("base", "twist") else (LOWER, UPPER)
        limits += (VELOCITY, ACCELERATION)
        self.checker = Checker(first, limits, is_stream=rig.is_stream)
        self.hand, self.measures_finger = GripperChecker(), seed == 0
        self.move_finger(0.01)
        self.sequence, self.clock_offset, self.is_dry, self.played = 0, 0, False, 0

    def live(self, events):
        """Every event happens once, and `events` more are drawn by their weights."""
        weights = np.array(list(EVENTS.values()))
        drawn = self.random.choice(list(EVENTS), events, p=weights / sum(weights))
        for event in ["enable", *self.random.permutation([*EVENTS, *drawn])]:
            print(f"{self.rig.steady:.2f} {event}")  # pytest shows the history of a failure
            getattr(self, event)()
            self.run(self.random.uniform(0.02, 0.5))

    def run(self, seconds, alive=True):
        rig, checker = self.rig, self.checker
        for _ in range(round(seconds * 100)):
            rig.sent.clear()
            rig.run(0.01, alive=alive)
            report = rig.report
            is_playing = report.mode == Mode.PLAYING
            checker.enabled &= report.mode != Mode.FAULT
            if not is_playing and "stand still" not in report.reason:
                checker.revoked(rig.steady)
            self.played += is_playing
            checker.sample(
                rig.steady,
                rig.commanded,
                rig.position,
                rig.blocked,
                faulted=report.mode == Mode.FAULT,
                playing=report.sequence if is_playing else None,
            )
            if alive:
                sent = bool(rig.sent)
                checker.sending(rig.steady, sent=sent, taken_over=rig.feedback.taken_over)
            if alive and hasattr(rig, "latched") and not rig.feedback.taken_over:
                checker.velocity_latched(
                    rig.steady,
                    rig.latched,
                    is_heard=rig.controller.is_active,
                    is_guarded="arm" in rig.executor.owed_zeros(),
                )
            self.obey_hand(is_playing)

    def move_finger(self, position):
        self.finger = position
        if self.measures_finger:
            self.rig.feedback.positions["grip"] = position

    def obey_hand(self, is_playing):
        feedback, moved_to = self.rig.feedback, None
        for _, name, command in self.rig.sent:
            if name == "hand":
                moved_to = command.values[0] if self.gripper == "gripper" else command.position
                self.move_finger(moved_to)
                result = GripperResult("succeeded", self.rig.steady, position=moved_to)
                feedback.controllers["hand"].result = result
        asked = self.rig.report.command.get("grip") if moved_to is not None else None
        self.hand.sample(moved_to, asked, is_playing=is_playing)

    def offer(self, rows, **changes):
        """The same rows for the arm, with a column for the gripper."""
        self.sequence += 1
        rows, fields = self.rig.columns(np.reshape(rows, (-1, 3)))
        names = fields.get("names", self.rig.names)
        spaces = fields.get("spaces", (Space.JOINT_POSITION,) * 3)
        fields |= {"names": (*names, "grip"), "spaces": (*spaces, Space.GRIPPER)}
        rows = np.c_[rows, np.full(len(rows), self.random.choice([0.1, 0.5, 0.9]))]
        self.rig.offer_columns(rows, sequence=self.sequence, **fields | changes)

    def offer_plausible(self, rows):
        if not self.is_dry:
            targets = None if self.rig.takes_velocities else rows.astype(np.float32)
            self.checker.offered(self.sequence + 1, targets, self.rig.misreading(self.rig.position))
        self.offer(rows)

    def nearby_rows(self):
        return np.full((50, 3), 0.2) + (0 if self.rig.takes_velocities else self.rig.position)

    def chunk(self, distance=0.0):
        random, reading = self.random, self.rig.misreading(self.rig.position)
        steps = random.normal(size=3) + random.normal(size=(50, 3))
        rows = reading + distance + random.choice([0, 0.2]) * random.normal(size=3)
        rows = rows + random.choice([0, 0.02, 0.1]) * steps.cumsum(0)
        if self.rig.takes_velocities:
            rows = np.diff(rows, axis=0) * 30 + distance
        self.offer_plausible(rows)

    def far_chunk(self):
        self.chunk(self.random.choice([-50, -2, 2, 50]))

    def infinite_chunk(self):
        self.enable()
        self.run(0.4)
        rows = self.nearby_rows()
        rows[self.random.integers(1, 50), self.random.integers(3)] = self.random.choice(
            [np.inf, -np.inf, np.nan]
        )
        self.checker.implausible.add(self.sequence + 1)
        self.offer(rows)

    def old_goals_chunk(self):
        self.enable()
        self.run(0.4)
        self.checker.implausible.add(self.sequence + 1)
        self.offer(self.nearby_rows(), extras={"goal": "of an executor that was killed"})

    def queued_chunk(self):
        """It is near the arm when it comes, but far when the executor can take command."""
        if self.rig.takes_velocities:
            return
        self.come_to_rest()
        self.rig.status.pending = True
        self.enable()
        first = self.rig.position
        inward = np.array([1 if first[0] < 0.25 else -1, 0, 0])
        self.checker.implausible.add(self.sequence + 1)
        self.offer(np.tile(first - 0.9 * inward, (50, 1)))
        for position in np.linspace(first, first + 0.25 * inward, 15):  # by another node
            self.rig.controller.activate(position)
            self.rig.run(0.01)
        self.checker.controller_restarted(self.rig.commanded)
        self.rig.status.pending = False

    def cancel(self):
        self.offer([])
        self.checker.revoked(self.rig.steady)

    def set_going(self):
        self.enable()
        self.run(0.4)
        self.offer_plausible(self.nearby_rows())
        self.run(0.2)

    def come_to_rest(self):
        self.disable()
        self.run(0.8)

    def move_by_hand(self, goal, seconds):
        """A person switches the controller off, moves the arm, and switches it on again."""
        self.rig.switch_controller(active=False)
        self.rig.move_by_hand(np.clip(goal, LOWER, UPPER), seconds)
        self.rig.switch_controller(active=True)
        self.checker.controller_restarted(self.rig.commanded)

    def take_over(self):
        """Neither chunks, enabling nor a new activation may end it."""
        self.set_going()
        self.rig.feedback.taken_over = True
        self.checker.revoked(self.rig.steady)
        self.run(0.8)
        if self.random.random() < 0.5:
            self.disable()
            self.rig.activate()
            self.checker.speed_scale_set(self.rig.steady, 1)
        self.enable()
        self.checker.implausible.add(self.sequence + 1)
        self.offer(self.nearby_rows())
        self.run(0.3)
        self.move_by_hand(self.rig.position + self.random.uniform(-0.3, 0.3, 3), 0.3)
        self.rig.feedback.taken_over = False

    def gripper_by_hand(self):
        self.set_going()
        self.cancel()
        self.run(0.5)
        self.move_finger(0.05 - self.finger)
        self.hand.moved_by_someone()

    def stuck_encoder(self):
        """Short chunks lead a joint that reads the same toward the middle of its range."""
        if self.kind not in ("velocity", "twist"):
            return
        self.come_to_rest()
        self.enable()
        stuck = self.rig.position
        self.rig.misreading = lambda true: stuck
        for _ in range(5):
            self.offer_plausible(np.tile([0.6 if stuck[0] < 0.25 else -0.6, 0, 0], (10, 1)))
            self.run(0.9)
        assert abs(self.rig.position[0] - stuck[0]) < 0.5 + 0.1, "a following error was forgotten"
        self.come_to_rest()
        self.rig.misreading = lambda true: true
        self.run(0.4)
        self.rig.activate()
        self.checker.speed_scale_set(self.rig.steady, 1)

    def unknown_reference(self):
        self.rig.unknown_references = ["c"]
        self.run(self.random.uniform(0.1, 0.6))
        self.rig.unknown_references = []

    def enable(self):
        self.checker.enabled = not self.rig.executor.enable()

    def disable(self):
        self.rig.executor.disable()
        self.checker.enabled = False
        self.checker.revoked(self.rig.steady)

    def dry_run(self):
        self.rig.executor.set_dry_run(True)
        self.checker.revoked(self.rig.steady)
        self.is_dry = True
        self.run(self.random.uniform(0.02, 0.8))
        self.chunk()
        self.run(self.random.uniform(0.02, 0.5))
        self.rig.executor.set_dry_run(False)
        self.is_dry = False

    def speed(self):
        self.rig.executor.set_speed(scale := self.random.choice([0.1, 0.5, 1]))
        self.checker.speed_scale_set(self.rig.steady, scale)

    def wrong_reading(self):
        size = self.random.choice([-math.tau, -1.2, -0.7, 0.7, 1.2, math.tau])
        error = size * self.random.choice(np.eye(3))
        self.rig.misreading = lambda true: true + error
        self.run(self.random.choice([0.03, 0.5, 1.5]))
        if self.random.random() < 0.5:
            self.enable()
            self.run(0.5)
        self.rig.misreading = lambda true: true

    def clock_step(self):
        step = round(self.random.choice([-5, -0.1, -0.004, 0.004, 0.1, 0.6, 5]) * 1e9)
        self.clock_offset += step
        self.rig.clock = lambda now: now + self.clock_offset
        self.rig.controller_offset += step
        self.rig.controller.shift_clock(step)

    def stall(self):
        self.run(self.random.choice([0.05, 0.3, 1.5]), alive=False)

    def controller(self):
        """It is switched off and on, and perhaps the arm is moved meanwhile."""
        rig = self.rig
        self.set_going()
        rig.switch_controller(active=False)
        self.checker.controller_restarted(rig.commanded)
        self.run(self.random.choice([0, 0.05, 0.6]))
        if self.random.random() < 0.5:
            self.run(0.01)
            rig.move_by_hand(self.random.uniform(LOWER, UPPER, 3), seconds=1)
        if self.random.random() < 0.5:
            self.enable()
        rig.switch_controller(active=True)
        self.checker.controller_restarted(rig.commanded)

    def block(self):
        self.rig.blocked = np.array([True, False, False])
        self.chunk()
        self.run(self.random.uniform(0.5, 3))
        self.come_to_rest()
        self.rig.blocked = False
        self.rig.move_by_hand(self.rig.commanded)  # once it is free, it reaches its command
        self.checker.controller_restarted(self.rig.commanded)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("plain", [False, True], ids=["ros2_control", "plain"])
@pytest.mark.parametrize("kind", DRIVES)
def test_no_history_breaks_a_guarantee(kind, plain, seed):
    world = World(seed, kind, plain)
    world.live(events=10)
    assert world.played > 20, "the history must also make the arm move"
