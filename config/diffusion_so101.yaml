# A Diffusion Policy on an SO-101. `vla-ros inspect` lists its cameras.
# It ignores the words of a task, but the arm starts only when it gets one: `vla-ros run go`.
# The topics are those of mock hardware with controllers.yaml. The SO-101's makers have no ROS
# driver, so `vla-ros init` must tell you the topics and joint names of the one that you use.
/**:
  ros__parameters:
    checkpoint: ~/outputs/train/diffusion_so101   # a training run, a checkpoint's folder or a hub id
    autostart: true
    # num_steps: 10                 # LeRobot's default of 100 denoising steps is slow on a CPU

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 30.0              # its two observations are one period apart
    action_space: joint_position
    # Only for data recorded in degrees. If its values stop at exactly -100 and 100, they are
    # percent of the calibrated range: give each joint a scale and offset, as the gripper has.
    units: degrees

    cameras: [wrist, front]         # it needs every camera that it was trained with
    camera:
      wrist: {topic: /wrist/image_raw}
      front: {topic: /front/image_raw}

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
