# ALOHA: hand a cube from the right arm to the left, with the small pi0 that vla_ros ships.
#   vla-ros simulate aloha --baseline
/**:
  ros__parameters:
    checkpoint: package://vla_ros/sim/policies/aloha
    placement: cpu
    precision: float32
    threads: 1                      # the model is too small to share out
    autostart: true                 # this and the next are for the nodes, with --robot-only
    use_sim_time: true

    control_rate: 50.0
    action_space: joint_position
    units: radians                  # a gripper runs from 0 (closed) to 1 (open)
    cameras: [top]
    camera:
      top: {topic: /top/image_raw}
    joints: [left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle,
             left_wrist_rotate, left_gripper, right_waist, right_shoulder, right_elbow,
             right_forearm_roll, right_wrist_angle, right_wrist_rotate, right_gripper]
    grippers: [left_gripper, right_gripper]

    # The executor. Position and velocity limits come from the simulator's robot_description.
    pose:
      home: {position: [0.0, -0.96, 1.16, 0.0, -0.3, 0.0, 0.1,
                        0.0, -0.96, 1.16, 0.0, -0.3, 0.0, 0.1]}
    joint_timeout: 1.0              # over ROS, the simulator shares the processor with the nodes
    heartbeat_timeout: 1.5
    output:
      left:
        type: trajectory
        topic: /left_controller/joint_trajectory
        joints: [left_waist, left_shoulder, left_elbow, left_forearm_roll, left_wrist_angle,
                 left_wrist_rotate, left_gripper]
        controller: none            # the simulator is no ros2_control controller
      right:
        type: trajectory
        topic: /right_controller/joint_trajectory
        joints: [right_waist, right_shoulder, right_elbow, right_forearm_roll, right_wrist_angle,
                 right_wrist_rotate, right_gripper]
        controller: none

vla_simulator:
  ros__parameters:
    environment: gym_aloha/AlohaTransferCube-v0
    # As in training. Without them, the camera is gym-aloha's own, which renders far more slowly.
    options: [shadows=false, observation_width=256, observation_height=192]
    task: Transfer the cube
