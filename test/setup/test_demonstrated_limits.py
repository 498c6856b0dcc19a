"""What limits cost the demonstrations, in `check` and in `init`."""

import numpy as np
import pytest

from support.chunks import ARM, JOINTS
from support.datasets import write_v2
from support.robots import policy_info
from vla_ros.core.status import Level
from vla_ros.executor.feedback import Feedback
from vla_ros.executor.heartbeat import HeartbeatMonitor
from vla_ros.executor.output_group import OutputGroup
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.robot import Robot
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.setup.demonstrated_limits import sample_chunks, slowdown_findings, with_fitting_limits
from vla_ros.setup.draft_file import Entry
from vla_ros.setup.training_data import TrainingData

INFO = policy_info(state_width=2, action_width=2, cameras=(), delta_mask=(False, False))
ROBOT = {
    "joints": list(JOINTS),
    "units": "degrees",
    "control_rate": 30.0,
    "action_space": "joint_position",
}
TIMES = np.arange(121)[:, None] / 30


def data_of(folder, rows):
    write_v2(folder, [np.degrees([rows, rows])] * 2, list(JOINTS), cameras=(), fps=30)
    return TrainingData.find(INFO, str(folder))


def test_check_tells_the_time_the_joint_and_the_limit_that_it_needs(tmp_path):
    data = data_of(tmp_path, TIMES * [0.1, 0.3])
    chunks = sample_chunks(ChunkLayout(Robot.from_parameters(ROBOT), INFO), INFO, data)

    def finding(changes):
        settings = build_settings(ExecutorSettings, ARM | changes)
        outputs = OutputGroup(
            settings, Robot.from_settings(settings), Feedback(HeartbeatMonitor(1))
        )
        (found,) = slowdown_findings(chunks, outputs)
        return found

    assert finding({}).level == Level.OK
    slowed = finding({"joint.b.max_velocity": 0.2})
    assert slowed.level == Level.WARN
    assert "2 demonstrations take 50% longer" in slowed.message
    assert "velocity limit of b costs most: it is 0.2, and they need up to 0.3" in slowed.message


def test_a_partial_download_is_sampled_from_what_is_there(tmp_path):
    write_v2(tmp_path, [(TIMES[:3], TIMES[:3])] * 20, cameras=())
    for file in sorted(tmp_path.glob("data/*/*"))[2:]:
        file.unlink()
    assert len(TrainingData(str(tmp_path)).actions()) == 2


def test_init_drafts_only_the_limits_that_nothing_else_gives(tmp_path):
    data = data_of(tmp_path, np.cos(8 * TIMES) * [0.1, 0.25])  # b needs 2 rad/s and 16 rad/s²
    outputs = {name: value for name, value in ARM.items() if name.startswith("output")}

    def drafted(speeds, **given):
        urdf = {name: UrdfJoint("revolute", -1, 1, x, mimic=False) for name, x in speeds.items()}
        entries = [Entry(*each) for each in (ROBOT | outputs | given).items()]
        added = with_fitting_limits(entries, INFO, data, urdf)[len(entries) :]
        assert all(each.guessed for each in added)
        return {each.name: each.value for each in added}

    speed = {"b": {"max_velocity": pytest.approx(2.4)}}
    assert drafted({"a": 3}) == {"joint": speed, "max_acceleration": pytest.approx(17.5, abs=2.5)}
    assert drafted({"a": 3, "b": 3}, max_acceleration=5.0) == {}
    assert drafted({"a": 3, "b": 0.1}) == {}  # which no acceleration makes up for
