# ros2_control settings for a six-joint Interbotix arm: an ALOHA's follower, a ViperX or a WidowX.
# The driver takes only Interbotix's own messages, and the hardware plugin that comes with
# interbotix_xsarm_ros_control translates to those. Do not use that package's launch file: it starts
# a second driver, has no settings for aloha_vx300s, and runs at 10 Hz.
#
# The plugin sends the arm to its sleep pose when it starts, on an ALOHA at full speed. So put the
# arm there first, as ALOHA's scripts/sleep.py does. Then, beside the driver and for each arm:
#   ros2 run controller_manager ros2_control_node --ros-args -r __ns:=/follower_left \
#     -r '~/robot_description:=robot_description' --params-file interbotix_controllers.yaml
#   ros2 run controller_manager spawner -c /follower_left/controller_manager \
#     arm_controller gripper_controller
# For openvla_widowx.yaml, spawn finger_controller in place of gripper_controller.
# The driver publishes the joint states, so spawn no joint_state_broadcaster.
#
# The gripper must be in `linear_position` mode, as aloha_bringup starts it. ALOHA's scripts leave
# it in `current_based_position`, so restart the bringup after them. Unlike theirs, this mode has no
# current limit: closing fully on a hard object can overload the motor.
/**/controller_manager:
  ros__parameters:
    update_rate: 100
    arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    gripper_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    finger_controller:
      type: forward_command_controller/ForwardCommandController

/**/arm_controller:
  ros__parameters:
    joints: [waist, shoulder, elbow, forearm_roll, wrist_angle, wrist_rotate]
    command_interfaces: [position]
    state_interfaces: [position]
    interpolate_from_desired_state: true   # on Humble: open_loop_control

# The plugin never reads the finger's position, so this controller's state is NaN at first. The
# executor then starts from the driver's joint states.
/**/gripper_controller:
  ros__parameters:
    joints: [left_finger]
    command_interfaces: [position]
    state_interfaces: [position]
    interpolate_from_desired_state: true

/**/finger_controller:
  ros__parameters:
    joints: [left_finger]
    interface_name: position
