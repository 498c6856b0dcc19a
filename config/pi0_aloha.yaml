# A LeRobot pi0 fine-tune on a two-armed ALOHA. `vla-ros inspect` lists its cameras and joints.
# The joints and topics are those of mock hardware with both arms in one URDF, as controllers.yaml
# has it. For Interbotix's driver, take them from aloha_interbotix.yaml.
/**:
  ros__parameters:
    checkpoint: ~/outputs/train/pi0_aloha     # a training run, a checkpoint's folder or a hub id
    # The tokenizer, google/paligemma-3b-pt-224, is gated: run `hf auth login`, or name a copy.
    # tokenizer: ~/models/paligemma_tokenizer
    # lerobot_inputs: v0.4                    # if LeRobot 0.4 trained it
    autostart: true

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 50.0
    action_space: joint_position
    units: radians

    cameras: [top, left_wrist, right_wrist]   # the data set's names
    camera:
      top: {topic: /cam_high/color/image_raw}
      left_wrist: {topic: /cam_left_wrist/color/image_raw}
      right_wrist: {topic: /cam_right_wrist/color/image_raw}

    joints: [left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle,
             left_wrist_rotate, left_gripper, right_waist, right_shoulder, right_elbow,
             right_forearm_roll, right_wrist_angle, right_wrist_rotate, right_gripper]
    joint_topics: [/joint_states]
    grippers: [left_gripper, right_gripper]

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
