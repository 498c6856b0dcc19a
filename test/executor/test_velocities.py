"""Joint velocities, integrated or passed on, and a mobile base's."""

import numpy as np
import pytest
from geometry_msgs.msg import Twist, TwistStamped

from support.chunks import ACCELERATION, ARM, CARTESIAN, SERVO, UPPER
from support.drives import BASE, DRIVES, BaseRig, IntegratingRig, VelocityRig
from support.executor_rig import SLACK, Rig
from vla_ros import VlaError
from vla_ros.core.chunk import Space
from vla_ros.core.report import Mode

INTEGRATED = ["velocities_as_trajectory", "velocities_as_position"]


@pytest.mark.parametrize("kind", [*INTEGRATED, "velocity", "base"])
@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_the_path_is_the_integral_at_any_speed_scale(kind, scale):
    rig = DRIVES[kind]((0, 0), speed_scale=scale).enable()
    rig.offer([[0.4, -0.2]] * 60)
    rig.run(2 / scale + 0.3)
    assert rig.position == pytest.approx([0.8, -0.4], abs=0.02)
    assert (rig.report.mode, rig.report.moving) == (Mode.WAITING, False)


@pytest.mark.parametrize("kind", [*INTEGRATED, "velocity"])
def test_it_stops_at_a_position_limit_and_turns_back_at_once(kind):
    rig = DRIVES[kind]((1, 0)).enable()
    rig.offer([[1.4, 0]] * 60 + [[-0.5, 0]] * 15)
    rig.run(2)
    assert max(position[0] for _, position, _, _ in rig.trace) <= UPPER + SLACK
    assert rig.position[0] == pytest.approx(UPPER, abs=0.01)
    assert rig.report.extras["position_clamps"] > 0
    rig.run(1.5)
    assert rig.position[0] == pytest.approx(UPPER - 0.25, abs=0.04)


@pytest.mark.parametrize("kind", INTEGRATED)
def test_the_command_does_not_wind_up_against_a_blocked_joint(kind):
    rig = DRIVES[kind]((0, 0)).enable()
    rig.blocked = [True, False]
    rig.offer([[0.3, 0.3]] * 120)
    rig.run(4.2)
    assert rig.commanded == pytest.approx([0.2, 1.2], abs=0.03)
    assert rig.report.mode == Mode.WAITING


def test_a_velocity_controller_that_moves_nothing_is_a_fault():
    rig = VelocityRig().enable()
    rig.blocked = [True, False]
    rig.offer([[0.3, 0.3]] * 120)
    rig.run(2.5)
    assert "a is at 0.000 but is commanded to 0.50" in rig.report.reason
    assert not rig.sent[-1][2].values.any()


def test_a_gripper_keeps_its_position_column_beside_velocities():
    rig = IntegratingRig((0, 0), grippers=["b"]).enable()
    # Not due at once, since what falls within `command_delay` is past.
    rig.offer(
        [[0.5, 0.3]] * 30, start=rig.now + 10**8, spaces=(Space.JOINT_VELOCITY, Space.GRIPPER)
    )
    rig.run(2.5)
    braking = 0.5**2 / ACCELERATION / 2  # after the last row
    assert rig.position == pytest.approx([0.5 + braking, 0.3], abs=0.01)
    rig.check_limits()


def test_a_velocity_column_may_be_named_after_its_joint():
    class Named(IntegratingRig):
        def readings(self, position):
            return dict(zip(["a.vel", "b.vel"], position, strict=True))

    rig = Named((0, 0), **{"output.arm.joints": ["a.vel", "b.vel"]})
    rig.enable().offer([[0.5, 0]] * 30, names=("a.vel", "b.vel"), start=rig.now + 10**8)
    rig.run(1.5)
    assert (rig.position[0], rig.executor.warnings) == (pytest.approx(0.5, abs=0.02), [])


@pytest.mark.parametrize(
    "stop",
    [
        lambda rig: rig.executor.disable(),
        lambda rig: rig.offer([]),
        lambda rig: rig.executor.set_dry_run(True),
        lambda rig: setattr(rig, "heartbeat", "blind"),
        lambda rig: rig.switch_controller(active=False),
        lambda rig: setattr(rig, "clock", lambda now: now - 10**10),
    ],
)
def test_a_base_is_limited_and_is_sent_zero_on_every_stop(stop):
    rig = BaseRig().enable()
    rig.offer([[9, -9]] * 90)
    rig.run(1)
    rig.sent[-1][2].fill(twist := Twist())
    assert (twist.linear.x, twist.linear.y, twist.angular.z) == pytest.approx((0.3, 0, -1.5))
    stop(rig)
    rig.run(0.5)
    rig.sent[-1][2].fill(stamped := TwistStamped())
    assert (stamped.twist, stamped.header.frame_id) == (Twist(), "base_link")


def test_a_base_gathers_speed_more_gently_than_a_tool_by_default():
    def unset(drive):
        items = (item for item in drive.items() if item[0] != "max_linear_acceleration")
        return {name.replace(".arm.", ".wheels."): value for name, value in items}

    base, tool = Rig(base=unset(BASE)).enable(), Rig(base=unset(SERVO)).enable()
    spaces = Space.BASE_LINEAR_VELOCITY, Space.BASE_ANGULAR_VELOCITY
    base.offer([[0.2, 0]] * 30, names=("base.vx", "base.wz"), spaces=spaces)
    tool.offer([[0.02, 0, 0, 0, 0, 0]], **CARTESIAN)
    base.run(0.02)
    tool.run(0.02)
    assert base.report.command["base.vx"] == pytest.approx(1 * 0.02)
    assert tool.report.command["dx"] == pytest.approx(4 * 0.02)


def test_a_base_drives_the_axes_that_are_chosen():
    rig = BaseRig(**{"output.arm.joints": ["turn", "side"], "output.arm.axes": ["wz", "vy"]})
    spaces = (Space.BASE_LINEAR_VELOCITY, Space.BASE_ANGULAR_VELOCITY)
    rig.enable().offer([[0.5, 0.2]] * 30, names=("side", "turn"), spaces=spaces)
    rig.run(0.5)
    command = rig.sent[-1][2]
    assert [*command.linear, *command.angular] == pytest.approx([0, 0.1, 0, 0, 0, 0.2])
    assert rig.report.command == pytest.approx({"turn": 0.2, "side": 0.1})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"output.arm.joints": ["forward", "turn"]}, "needs one of vx, vy and wz for each"),
        ({"output.arm.axes": ["wz", "vx"]}, "would send base.vx to wz"),
    ],
)
def test_a_base_will_not_start_on(changes, message):
    with pytest.raises(VlaError, match=message):
        Rig(base=BASE, **changes)


def test_ignored_columns_are_accepted_and_not_played():
    rig = Rig(base=ARM | {"output.rest.type": "ignore", "output.rest.joints": ["base.vx"]}).enable()
    spaces = (Space.JOINT_POSITION,) * 2 + (Space.BASE_LINEAR_VELOCITY,)
    rig.offer([[0.3, 0, 5]], names=("a", "b", "base.vx"), spaces=spaces)
    rig.run(1.5)
    assert rig.report.command == pytest.approx({"a": 0.3, "b": 0}, abs=2e-4)
    assert {name for _, name, _ in rig.sent} == {"arm"}


def test_joint_state_commands_have_the_drivers_names_and_a_topic_of_their_own():
    changes = {"output.arm.type": "joint_state", "joint.a.ros_name": "waist"}
    rig = Rig(plain=True, **changes).enable()
    rig.run(0.01)
    assert (rig.sent[-1][2].names, rig.sent[-1][2].fields["position"].tolist()) == (
        ("waist", "b"),
        [0.2, -0.3],
    )
    with pytest.raises(VlaError, match="would be taken for measurements"):
        Rig(**changes, **{"output.arm.topic": "/joint_states"})
    assert np.array_equal(rig.commanded, [0.2, -0.3])


def test_a_joint_that_goes_the_wrong_way_is_a_fault():
    rig = VelocityRig().enable()
    rig.position_after = lambda command: rig.commanded - 0.01 * command.values
    rig.offer([[1, 0]] * 120)
    rig.run(3)
    assert (rig.report.mode, rig.position[0] > -0.5) == (Mode.FAULT, True)


def test_old_joint_states_slow_it_before_a_limit():
    rig = VelocityRig().enable()
    rig.offer([[1.5, 0]] * 120)
    while rig.position[0] < 1.03:
        rig.run(0.01)
    rig.sensing = False
    rig.run(0.24)
    rig.sensing = True
    rig.run(1)
    assert (rig.report.mode, rig.position[0] <= UPPER) == (Mode.PLAYING, True)


def test_states_that_catch_up_in_a_burst_have_not_jumped():
    rig = VelocityRig((-0.9, 0)).enable()
    rig.offer([[1.2, 0]] * 120)
    rig.run(0.6)
    rig.sensing = False
    rig.run(0.14)
    rig.sensing, rig.misreading = True, lambda true: true - [0.16, 0]
    rig.run(0.01)
    rig.misreading = lambda true: true
    rig.run(0.1)
    assert rig.report.mode == Mode.PLAYING


def test_another_publisher_may_move_the_joints_between_chunks():
    rig = VelocityRig().enable()
    rig.status.other_publishers = ("/teleop",)
    rig.move_by_hand([0.6, 0])
    rig.controller.activate(rig.position)
    rig.offer([[0.2, 0]] * 30)
    rig.run(0.5)
    assert rig.report.mode == Mode.PLAYING


def test_late_ticks_do_not_lengthen_the_braking():
    rig = BaseRig().enable()
    rig.offer([[1.5, 0]] * 90)
    rig.run(1)
    rig.executor.disable()
    rig.run(0.39, tick=3 * 10**7)
    assert not rig.sent[-1][2].linear.any()


@pytest.mark.parametrize("gain", [0, -1, 0.1], ids=["stuck", "inverted", "misscaled"])
@pytest.mark.parametrize("pause", ["chunk", "dead-man"])
def test_a_following_error_adds_up_over_short_chunks(gain, pause):
    rig = VelocityRig().enable()
    rig.misreading = lambda true: gain * true
    for _ in range(12):
        rig.offer([[0.4, 0]] * 10)
        rig.run(0.5)
        rig.feedback.deadman_released = pause == "dead-man"
        rig.run(0.4)
        rig.feedback.deadman_released = False
        rig.run(0.02)
    assert (rig.report.mode, rig.position[0] < 1) == (Mode.FAULT, True)


def test_many_tiny_motions_that_are_followed_add_up_to_no_error():
    rig = VelocityRig(max_following_error=0.1).enable()
    for _ in range(15):
        rig.offer([[0.1, 0]] * 3)
        rig.run(0.5)
    assert (rig.report.mode, rig.position[0] > 0.12) == (Mode.WAITING, True)


@pytest.mark.parametrize("kind", ["velocity", "base", "twist"])
def test_a_zero_that_an_inactive_controller_has_missed_is_repeated_in_fault(kind):
    rig = DRIVES[kind]((0, 0, 0)).enable()
    rig.offer([[1, 0, 0]] * 90)
    rig.run(0.5)
    rig.switch_controller(active=False)
    rig.run(2)
    assert (rig.report.mode, rig.latched[0]) == (Mode.FAULT, pytest.approx(1))
    rig.switch_controller(active=True)
    rig.run(0.02)
    assert not rig.latched.any()
    rig.run(0.5)
    seen = len(rig.sent)
    rig.run(0.5)
    assert len(rig.sent) == seen


def test_a_zero_is_repeated_while_the_joints_move_or_cannot_be_seen():
    rig = VelocityRig(plain=True).enable()
    rig.offer([[1, 0]] * 90)
    rig.run(0.5)
    rig.executor.disable()
    for position in np.linspace(0.6, 1.2, 200):
        rig.run(0.01)
        rig.position = np.array([position, 0])
    rig.feedback.problem = "stale"
    rig.run(1)
    assert (rig.sent[-1][0], rig.sent[-1][2].values.any()) == (rig.now, False)
    rig.feedback.problem = None
    rig.run(1)
    assert rig.sent[-1][0] < rig.now - 5 * 10**8


@pytest.mark.parametrize("kind", ["velocity", "twist"])
def test_the_zeros_give_way_to_another_node_that_goes_on_moving_the_arm(kind):
    rig = DRIVES[kind]((0, 0, 0)).enable()
    rig.status.other_publishers = ("/teleop",) if kind == "velocity" else ()
    rig.offer([[0.5, 0, 0]] * 15)
    rig.run(0.7)
    rig.move_by_hand([-0.9, 0, 0], seconds=3)
    assert rig.sent[-1][0] < rig.now - 2 * 10**9


def test_late_ticks_count_in_full_toward_a_following_error():
    rig = VelocityRig().enable()
    rig.blocked = True
    rig.offer([[0.4, 0]] * 120)
    rig.run(1.6, tick=4 * 10**7)
    assert rig.report.mode == Mode.FAULT


def test_chunks_of_one_row_add_up_although_a_trajectory_takes_effect_later():
    rig = IntegratingRig((0, 0)).enable()
    for _ in range(20):
        rig.offer([[0.3, 0]], rate=20, start=0)
        rig.run(0.05)
    rig.run(0.5)
    assert rig.position == pytest.approx([0.3, 0], abs=0.03)
