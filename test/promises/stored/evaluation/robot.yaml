/**:
  ros__parameters:
    checkpoint: checkpoint
    placement: cpu
    precision: float32
    num_steps: 1
    task: lift the cup
    control_rate: 10.0
    action_space: joint_position
    units: degrees
    camera:
      wrist: {topic: /wrist/image_raw}
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
    grippers: [gripper]
    joint:
      gripper: {scale: 100.0}
    output:
      arm:
        type: position
        topic: /arm/commands
        joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
