# InternVLA-A1, trained on DROID, on a Franka FR3 with its own hand. Start franka_ros2 with:
#   ros2 launch franka_bringup franka.launch.py robot_type:=fr3 robot_ip:=IP load_gripper:=true \
#     controllers_yaml:=$(ros2 pkg prefix --share franka_fr3_moveit_config)/config/fr3_ros_controllers.yaml
#   ros2 run controller_manager spawner fr3_arm_controller
# Every parameter is described in docs/parameters.md.
/**:
  ros__parameters:
    checkpoint: ~/models/internvla_a1_droid   # a folder or a hub id
    # stats: ~/models/droid_delta_stats.json  # if not the checkpoint's own stats.json
    placement: auto
    precision: auto
    autostart: true

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 15.0              # Hz; the older frame is 15 steps back, so 1 s
    action_space: joint_position
    units: radians

    cameras: [image0, image1, image2]         # leave out one that the training data lacked
    camera:
      image0: {topic: /exterior_1/image_raw/compressed}
      image1: {topic: /wrist/image_raw/compressed}
      image2: {topic: /exterior_2/image_raw/compressed}

    # The state, in the policy's order. Messages may have any order, and are merged by name.
    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6,
             fr3_joint7, gripper]
    # Not /joint_states: there, joint_state_publisher goes on repeating a driver that has stopped.
    joint_topics: [/franka/joint_states, /franka_gripper/joint_states]
    grippers: [gripper]
    joint:
      # In DROID, 0 is open and 1 is closed. The hand's finger goes from 0.04 m to 0.
      gripper: {ros_name: fr3_finger_joint1, scale: -25.0, offset: 1.0}

    # The executor. Limits come from robot_description, or from `urdf`.
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      arm:
        type: trajectory
        topic: /fr3_arm_controller/joint_trajectory
        joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5,
                 fr3_joint6, fr3_joint7]
      hand:
        # Set `default_grasp_epsilon.inner` and `.outer` to 0.08 on the franka_gripper node, or the
        # hand lets go of anything thicker than 5 mm.
        type: gripper_action
        topic: /franka_gripper/gripper_action
        joints: [gripper]
        threshold: 0.02             # all four in metres, as the finger is
        hysteresis: 0.008
        low: 0.0
        high: 0.039                 # the hand refuses a width beyond the one it found in homing
        max_effort: 20.0            # N
