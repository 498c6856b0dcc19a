# OpenVLA on a WidowX set up as in BridgeData V2. It takes one camera and no joints, and each
# chunk is one row: dx, dy, dz, droll, dpitch, dyaw, and an absolute gripper (1 is open).
/**:
  ros__parameters:
    checkpoint: openvla/openvla-7b
    stats_key: bridge_orig          # which data set's action range to use
    center_crop: false              # true for fine-tunes trained with image augmentation
    autostart: true

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 5.0
    units: radians                  # of the rotations; translations are taken as metres
    action_frame: wx250s/base_link  # Interbotix puts the robot's name before each link

    cameras: [image]
    camera:
      image: {topic: /over_shoulder/image_raw}

    # The executor. docs/controllers.md says how to prepare MoveIt Servo.
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      arm:
        type: twist
        topic: /servo_node/delta_twist_cmds
        joints: [dx, dy, dz, droll, dpitch, dyaw]
        max_linear_speed: 0.15
        max_angular_speed: 0.5
      hand:
        type: gripper
        topic: /finger_controller/commands
        joints: [gripper]
        threshold: 0.5
        hysteresis: 0.2
        low: 0.015                  # closed, in the controller's units
        high: 0.037
