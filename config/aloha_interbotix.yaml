# A fine-tune on a stationary ALOHA, with the topics of Interbotix's aloha_bringup.launch.py.
# Start the controllers for each follower as interbotix_controllers.yaml says, and heed its warnings.
# docs/columns.md explains the state and the actions, and docs/parameters.md every parameter.
/**:
  ros__parameters:
    checkpoint: ~/outputs/train/pi0_aloha
    autostart: true

    control_rate: 50.0
    action_space: joint_position
    units: radians

    cameras: [cam_high, cam_left_wrist, cam_right_wrist]    # add cam_low if training had it
    camera:
      cam_high: {topic: /cam_high/camera/color/image_rect_raw}
      cam_left_wrist: {topic: /cam_left_wrist/camera/color/image_rect_raw}
      cam_right_wrist: {topic: /cam_right_wrist/camera/color/image_rect_raw}

    joints: [left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle,
             left_wrist_rotate, left_gripper, right_waist, right_shoulder, right_elbow,
             right_forearm_roll, right_wrist_angle, right_wrist_rotate, right_gripper]
    grippers: [left_gripper, right_gripper]
    # Both arms publish the same joint names, so each joint has its topic and its name there.
    # Interbotix records a gripper as its left finger's position: 0 at 0.0440 m (closed) and 1 at
    # 0.0579 m (open). Use the values in your aloha/constants.py. Its recorded actions are linear
    # in the motor's angle instead, which has the same ends and differs by up to 4 mm between.
    joint:
      left_waist: {topic: /follower_left/joint_states, ros_name: waist}
      left_shoulder: {topic: /follower_left/joint_states, ros_name: shoulder}
      left_elbow: {topic: /follower_left/joint_states, ros_name: elbow}
      left_forearm_roll: {topic: /follower_left/joint_states, ros_name: forearm_roll}
      left_wrist_angle: {topic: /follower_left/joint_states, ros_name: wrist_angle}
      left_wrist_rotate: {topic: /follower_left/joint_states, ros_name: wrist_rotate}
      left_gripper: {topic: /follower_left/joint_states, ros_name: left_finger,
                     scale: 71.94, offset: -3.165}
      right_waist: {topic: /follower_right/joint_states, ros_name: waist}
      right_shoulder: {topic: /follower_right/joint_states, ros_name: shoulder}
      right_elbow: {topic: /follower_right/joint_states, ros_name: elbow}
      right_forearm_roll: {topic: /follower_right/joint_states, ros_name: forearm_roll}
      right_wrist_angle: {topic: /follower_right/joint_states, ros_name: wrist_angle}
      right_wrist_rotate: {topic: /follower_right/joint_states, ros_name: wrist_rotate}
      right_gripper: {topic: /follower_right/joint_states, ros_name: left_finger,
                      scale: 71.94, offset: -3.165}

    # The executor. Each arm has its own robot_description, so expand one arm's xacro into a file.
    urdf: ~/aloha_vx300s.urdf
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      left_arm:
        type: trajectory
        topic: /follower_left/arm_controller/joint_trajectory
        joints: [left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle,
                 left_wrist_rotate]
      left_hand:
        type: trajectory
        topic: /follower_left/gripper_controller/joint_trajectory
        joints: [left_gripper]
      right_arm:
        type: trajectory
        topic: /follower_right/arm_controller/joint_trajectory
        joints: [right_waist, right_shoulder, right_elbow, right_forearm_roll, right_wrist_angle,
                 right_wrist_rotate]
      right_hand:
        type: trajectory
        topic: /follower_right/gripper_controller/joint_trajectory
        joints: [right_gripper]
