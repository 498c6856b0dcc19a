# ros2_control settings for the examples in this folder. They go to the controller manager, not to
# vla_ros. Spawn joint_state_broadcaster and the controllers of your example, such as:
#   ros2 run controller_manager spawner joint_state_broadcaster arm_controller gripper_controller
controller_manager:
  ros__parameters:
    update_rate: 500
    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster
    arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    gripper_controller:
      type: forward_command_controller/ForwardCommandController
    forward_position_controller:
      type: forward_command_controller/ForwardCommandController
    left_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    right_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    finger_controller:
      type: forward_command_controller/ForwardCommandController

# A Panda on mock hardware. A real Franka takes franka_ros2's own controller settings, and its hand
# is no controller but the franka_gripper node, which droid_franka.yaml commands.
arm_controller:
  ros__parameters:
    joints: [panda_joint1, panda_joint2, panda_joint3, panda_joint4, panda_joint5, panda_joint6,
             panda_joint7]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    interpolate_from_desired_state: true   # on Humble: open_loop_control
gripper_controller:
  ros__parameters:
    joints: [panda_finger_joint1]
    interface_name: position

# An SO-101, for pi05_so101.yaml.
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

# A WidowX's gripper, for openvla_widowx.yaml. MoveIt Servo moves its arm.
finger_controller:
  ros__parameters:
    joints: [left_finger]
    interface_name: position
