"""Which checkpoints may replace the running one."""

from dataclasses import replace

import pytest

from vla_ros import PolicyInfo, VlaError
from vla_ros.checks.same_robot import check_same_robot
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.robot import Robot
from vla_ros.settings.node import PolicyNodeSettings

SETTINGS = PolicyNodeSettings(
    cameras=("top",),
    joints=("shoulder", "elbow"),
    control_rate=15.0,
    units="radians",
    action_space="joint_position",
)
INFO = PolicyInfo(
    family="pi0",
    cameras=("top",),
    state_width=2,
    action_width=2,
    horizon=16,
    rows_to_play=16,
    delta_mask=(False, False),
    robot_units=True,
    statistics="",
)


@pytest.mark.parametrize(
    ("settings", "info", "cause"),
    [
        ({}, {"robot_units": False}, "not be control_ready: the checkpoint has no statistics"),
        ({}, {"state_width": 0}, "state columns differ .* in shoulder, elbow"),
        ({}, {"state_width": 3}, "`joints` has 2 names"),
        ({}, {"cameras": ("side",)}, "Camera 'top' is unknown"),
        ({"placement": "ws://localhost:8000"}, {}, "chooses its own checkpoint"),
    ],
)
def test_another_horizon_and_statistics_fit_but_not(settings, info, cause):
    running = ChunkLayout(Robot.from_settings(SETTINGS), INFO)
    fitting = replace(INFO, horizon=4, state_centre=(1.0, 1.0), state_deviation=(2.0, 2.0))
    check_same_robot(running, SETTINGS.policy, (), fitting)
    with pytest.raises(VlaError, match=cause):
        check_same_robot(
            running, replace(SETTINGS, **settings).policy, (), replace(fitting, **info)
        )
