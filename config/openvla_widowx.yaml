# OpenVLA on a WidowX set up as in BridgeData V2. It takes one camera and no joints, and each
# chunk is one row: dx, dy, dz, droll, dpitch, dyaw, and an absolute gripper (1 is open).
# Start interbotix_xsarm_control with `robot_model:=wx250s`, and with `mode_configs:=` the modes.yaml
# of interbotix_xsarm_ros_control: in the default modes, each move takes 2 s and the gripper takes
# PWM. Then start the controllers in /wx250s as interbotix_controllers.yaml says, and MoveIt Servo
# with /wx250s/arm_controller/joint_trajectory as its `command_out_topic`.
/**:
  ros__parameters:
    checkpoint: openvla/openvla-7b
    stats_key: bridge_orig          # which data set's action range to use
    autostart: true

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 5.0
    units: radians                  # of the rotations; translations are taken as metres
    action_frame: wx250s/base_link  # Interbotix puts the robot's name before each link

    cameras: [image]
    camera:
      image: {topic: /over_shoulder/image_raw}

    # The executor. docs/controllers.md says how to prepare MoveIt Servo.
    joint_topics: [/wx250s/joint_states]      # they show whether Servo follows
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
        topic: /wx250s/finger_controller/commands
        joints: [gripper]
        threshold: 0.5
        hysteresis: 0.2
        low: 0.015                  # closed, as the left finger's position in metres
        high: 0.037
