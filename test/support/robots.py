"""A small robot's parameters and pictures, for tests with or without ROS."""

import numpy as np

from vla_ros import PolicyInfo
from vla_ros.robot.robot import Robot
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
# Fits the tiny pi0.5 pack.
PARAMETERS = {
    "task": "lift the cup",
    "control_rate": 10.0,
    "action_space": "joint_position",
    "units": "degrees",
    "camera.wrist.topic": "/wrist/image_raw",
    "joints": JOINTS,
    "grippers": ["gripper"],
    "joint.gripper.scale": 100.0,
}
# An arm that turns about z at a height of 0.3 m, and reaches 0.5 m plus `slide`; and a mast.
PLANAR_URDF = """\
<robot name="planar">
  <joint name="turn" type="continuous">
    <parent link="base"/><child link="arm"/><origin xyz="0 0 0.3"/><axis xyz="0 0 2"/>
  </joint>
  <joint name="slide" type="prismatic">
    <parent link="arm"/><child link="wrist"/><origin xyz="0.4 0 0"/>
    <limit lower="0" upper="0.3" velocity="1"/>
  </joint>
  <joint name="flange" type="fixed">
    <parent link="wrist"/><child link="tip"/><origin xyz="0.1 0 0"/><axis xyz="0 0 0"/>
  </joint>
  <joint name="rise" type="prismatic">
    <parent link="base"/><child link="mast"/><origin xyz="1 0 0" rpy="1.5707963267948966 0 0"/>
    <axis xyz="0 1 0"/><mimic joint="slide" multiplier="2" offset="0.1"/>
  </joint>
</robot>
"""


def robot_parameters(packs, **changes):
    return {**PARAMETERS, **packs.settings("pi05/tiny"), "num_steps": 1, **changes}


def small_robot(**changes):
    return Robot.from_parameters({**PARAMETERS, **changes})


def robot_settings(**changes):
    return build_settings(PolicyNodeSettings, {**PARAMETERS, **changes})


def policy_info(**changes):
    """The description of a checkpoint with one camera, `wrist`, whose actions fit its state."""
    width = changes.get("action_width", changes.get("state_width", len(JOINTS)))
    usual = {
        "family": "pi05",
        "cameras": ("wrist",),
        "history": 1,
        "history_gap": 0,
        "state_width": width,
        "state_width_known": True,
        "action_width": width,
        "horizon": 10,
        "rows_to_play": 10,
        "noise_width": 0,
        "delta_mask": (False,) * width,
        "robot_units": True,
        "statistics": "",
        "tokenizer": "",
        "float32_bytes": 0,
        "bfloat16_bytes": 0,
    }
    return PolicyInfo(**{**usual, **changes})


def picture(seed, height=48, width=64):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
