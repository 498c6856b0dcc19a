"""Start the vla_policy and vla_executor nodes. Nothing moves until ~/enable is called.

ros2 launch vla_ros robot.launch.py params_file:=robot.yaml speed_scale:=0.25
"""

from launch import LaunchDescription
from vla_ros.ros.launching import describe_launch


def generate_launch_description() -> LaunchDescription:
    return describe_launch("policy_node", "executor_node")
