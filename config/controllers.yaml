# ros2_control settings for mock hardware (mock_components/GenericSystem), on which the examples can
# be tried. They go to the controller manager, not to vla_ros. A real arm takes its driver's own
# settings. Spawn joint_state_broadcaster and the controllers of your example, such as:
#   ros2 run controller_manager spawner joint_state_broadcaster forward_position_controller
controller_manager:
  ros__parameters:
    update_rate: 500
    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster
    fr3_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    gripper_controller:
      type: forward_command_controller/ForwardCommandController
    forward_position_controller:
      type: forward_command_controller/ForwardCommandController
    left_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    right_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController

# An FR3, for droid_franka.yaml. Mock hardware has no franka_gripper node, so make that file's hand a
# `gripper` output on /gripper_controller/commands, and read /joint_states.
fr3_arm_controller:
  ros__parameters:
    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    interpolate_from_desired_state: true   # on Humble: open_loop_control
gripper_controller:
  ros__parameters:
    joints: [fr3_finger_joint1]
    interface_name: position

# An SO-101, for the *_so101.yaml files.
forward_position_controller:
  ros__parameters:
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
    interface_name: position

# Two arms in one URDF, for aloha.yaml and pi0_aloha.yaml.
left_arm_controller:
  ros__parameters:
    joints: [left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle,
             left_wrist_rotate, left_gripper]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolate_from_desired_state: true
right_arm_controller:
  ros__parameters:
    joints: [right_waist, right_shoulder, right_elbow, right_forearm_roll, right_wrist_angle,
             right_wrist_rotate, right_gripper]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolate_from_desired_state: true
