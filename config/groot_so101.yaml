# A GR00T N1.7 fine-tune on an SO-101, from Isaac-GR00T or LeRobot. `vla-ros inspect` lists its
# cameras and the groups of its state.
# The topics are those of mock hardware with controllers.yaml. The SO-101's makers have no ROS
# driver, so `vla-ros init` must tell you the topics and joint names of the one that you use.
/**:
  ros__parameters:
    checkpoint: ~/outputs/train/groot_so101 # a training run, a checkpoint's folder or a hub id
    stats_key: new_embodiment       # the embodiment tag of training
    autostart: true

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 30.0
    action_space: joint_position
    # Only for data recorded in degrees. If its values stop at exactly -100 and 100, they are
    # percent of the calibrated range: give each joint a scale and offset, as the gripper has.
    units: degrees

    cameras: [front, wrist]         # every one that it was trained with
    camera:
      front: {topic: /front/image_raw}
      wrist: {topic: /wrist/image_raw}

    # The groups single_arm and gripper, in the order of `modality_keys`.
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
    joint_topics: [/joint_states]
    grippers: [gripper]
    joint:
      gripper: {scale: 52.08, offset: 9.09}   # from -0.1745..1.7453 rad to LeRobot's 0..100

    # The executor. Limits come from robot_description, or from `urdf`. See controllers.yaml.
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      arm:
        type: position
        topic: /forward_position_controller/commands
        # In the controller's order: its message carries no names.
        joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
