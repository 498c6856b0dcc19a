# InternVLA-A1 on a two-armed ALOHA. Every parameter is described in docs/parameters.md.
# The joints and topics are those of mock hardware with both arms in one URDF, as controllers.yaml
# has it. For Interbotix's driver, take them from aloha_interbotix.yaml.
/**:
  ros__parameters:
    checkpoint: ~/models/internvla_a1_aloha   # a folder or a hub id
    # tokenizer: ~/models/Qwen3-VL-2B-Instruct  # otherwise downloaded once
    placement: auto
    precision: auto
    autostart: true

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 30.0              # Hz; the older frame is 15 steps back, so 0.5 s
    action_space: joint_position
    units: radians

    cameras: [image0, image1, image2]
    camera:
      image0: {topic: /cam_high/color/image_raw}          # head
      image1: {topic: /cam_left_wrist/color/image_raw}
      image2: {topic: /cam_right_wrist/color/image_raw}

    # The state, in the policy's order. Names must differ between the arms.
    joints: [left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle,
             left_wrist_rotate, left_gripper, right_waist, right_shoulder, right_elbow,
             right_forearm_roll, right_wrist_angle, right_wrist_rotate, right_gripper]
    joint_topics: [/joint_states]
    grippers: [left_gripper, right_gripper]
    # If the driver's gripper runs from 0.02 to 0.06 m and the data's from 0 to 1:
    # joint:
    #   left_gripper: {scale: 25.0, offset: -0.5}
    #   right_gripper: {scale: 25.0, offset: -0.5}

    # The executor. Limits come from robot_description, or from `urdf`. See controllers.yaml.
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      left:                         # a gripper in such a group follows its column smoothly
        type: trajectory
        topic: /left_arm_controller/joint_trajectory
        joints: [left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle,
                 left_wrist_rotate, left_gripper]
      right:
        type: trajectory
        topic: /right_arm_controller/joint_trajectory
        joints: [right_waist, right_shoulder, right_elbow, right_forearm_roll, right_wrist_angle,
                 right_wrist_rotate, right_gripper]
