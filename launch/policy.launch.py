"""Start the vla_policy node.

ros2 launch vla_ros policy.launch.py params_file:=robot.yaml task:="Fold the towel"
"""

from launch import LaunchDescription
from vla_ros.ros.launching import describe_launch


def generate_launch_description() -> LaunchDescription:
    return describe_launch("policy_node")
