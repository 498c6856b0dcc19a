"""Which checkpoints may replace the running one."""

import json
import shutil
from dataclasses import replace

import pytest

from support.packs import describe
from vla_ros import PolicyInfo, VlaError
from vla_ros.checks.same_robot import check_kept_statistics, check_same_robot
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


def test_the_former_statistics_do_not_replace_a_new_checkpoints_own(packs, tmp_path):
    settings = packs.settings("internvla_a1/tiny")
    first, step, other = (shutil.copytree(settings["checkpoint"], tmp_path / n) for n in "abc")
    statistics = json.loads((first / "stats.json").read_text())
    for file in (other / "stats.json", tmp_path / "mine.json"):
        statistics["aloha"]["action"]["std"][0] *= 2
        file.write_text(json.dumps(statistics))

    def switch(new, stats):
        infos = (describe({**settings, "checkpoint": c, "stats": stats}).info for c in (first, new))
        check_kept_statistics(next(infos), str(stats), next(infos))

    switch(step, tmp_path / "mine.json")
    switch(other, other / "stats.json")
    for stats in (tmp_path / "mine.json", first / "stats.json"):
        with pytest.raises(VlaError, match="has statistics of its own, but `stats` is still"):
            switch(other, stats)
