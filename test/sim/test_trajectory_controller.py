"""The simulated controller against a trace of the real one."""

import json
from pathlib import Path

import pytest
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from vla_ros.ros.messages import duration_message, time_message
from vla_ros.sim.trajectory_controller import TrajectoryController

TRACE = json.loads((Path(__file__).parent / "data" / "jtc_trace.json").read_text())


def message_of(command):
    message = JointTrajectory(joint_names=command["joint_names"])
    message.header.stamp = time_message(command["stamp_ns"])
    given = command.keys() & {"positions", "velocities", "accelerations"}
    for index, time in enumerate(command["time_from_start_ns"]):
        values = {key: list(map(float, command[key][index])) for key in given}
        message.points.append(
            JointTrajectoryPoint(time_from_start=duration_message(time), **values)
        )
    return message


@pytest.mark.parametrize("case", TRACE["cases"], ids=lambda case: case["name"])
def test_it_does_what_the_real_controller_did(case):
    controller = TrajectoryController(TRACE["joints"], case["start_positions"])
    commands = list(case["commands"])
    for index, time in enumerate(case["time_ns"]):
        while commands and commands[0]["received_ns"] < time:
            controller.receive(message_of(commands[0]), commands.pop(0)["received_ns"])
        state = controller.state(time, 0.0)
        assert list(state.positions.values()) == pytest.approx(case["positions"][index], abs=1e-8)
        assert controller.sample(time)[1] == pytest.approx(case["velocities"][index], abs=1e-7)
    assert len(controller.rejections) == sum(bool(each["rejected"]) for each in case["commands"])
