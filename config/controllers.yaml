# ros2_control settings that suit the executor. They go to the controller manager, not to vla_ros.
controller_manager:
  ros__parameters:
    update_rate: 500
    arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    gripper_controller:
      type: forward_command_controller/ForwardCommandController
    forward_position_controller:
      type: forward_command_controller/ForwardCommandController

# For a `trajectory` output, as in droid_franka.yaml. Its joints must be exactly the output's.
arm_controller:
  ros__parameters:
    joints: [panda_joint1, panda_joint2, panda_joint3, panda_joint4, panda_joint5, panda_joint6,
             panda_joint7]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    interpolate_from_desired_state: true   # on Humble: open_loop_control

# For a `gripper` output.
gripper_controller:
  ros__parameters:
    joints: [gripper]
    interface_name: position

# For a `position` output, as in pi05_so101.yaml. Its joints must be in the output's order.
forward_position_controller:
  ros__parameters:
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
    interface_name: position
