"""Both real nodes, with cameras that go dark and then freeze."""

import numpy as np
from std_srvs.srv import Trigger

from support.arm import Arm
from support.robots import picture
from support.sensors import Sensors
from support.servers import OtherServer

JOINTS = ["shoulder", "elbow"]
PARAMETERS = {
    "remote_keys": "plain",
    "remote_cameras": ["front"],
    "autostart": True,
    "task": "reach",
    "control_rate": 30.0,
    "action_space": "joint_position",
    "units": "radians",
    "cameras": ["front"],
    "joints": JOINTS,
    "joint": {n: {"min_position": -9, "max_position": 9, "max_velocity": 0.2} for n in JOINTS},
    "output.arm": {"type": "trajectory", "topic": "/arm/joint_trajectory", "joints": list(JOINTS)},
    "inference_period": 0.1,
    # Patient, since a test machine may be busy with much else.
    **dict.fromkeys(["max_age", "joint_tolerance", "heartbeat_timeout", "joint_timeout"], 10.0),
    "inference_timeout": 60.0,
}


def test_a_blind_policy_is_a_fault_until_its_pictures_are_back(graph):
    arm = Arm(graph, JOINTS, np.zeros(2))
    sensors = Sensors(graph, {"cameras": ["front"]}, changing=True)
    with OtherServer(lambda seen: {"actions": np.tile(seen["state"] + 0.2, (50, 1))}) as server:
        parameters = {**PARAMETERS, "placement": server.address}
        policy, executor = graph.policy_node(parameters), graph.executor_node(parameters)
        for cause, frame in (("one flat colour", picture(0) * 0), ("is frozen", picture(0))):
            executor.enable_when_ready()
            assert policy.set("task", cause).successful
            arm.wait_until_moving()
            sensors.changing, sensors.pictures["front"] = False, frame
            reason = executor.next_state("FAULT").reason
            assert ("The policy is blind" in reason, cause in reason) == (True, True)
            assert graph.call(Trigger, "/vla_policy/pause").success
            arm.wait_until_still()
            assert "blind" in executor.enable().message
            sensors.changing, sensors.pictures["front"] = True, picture(1)
        executor.enable_when_ready()
