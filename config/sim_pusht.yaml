# PushT: push a T-shaped block onto its target, with the small ACT that vla_ros ships.
#   vla-ros simulate pusht --baseline
/**:
  ros__parameters:
    checkpoint: package://vla_ros/sim/policies/pusht
    placement: cpu
    precision: float32
    threads: 1                      # the model is too small to share out
    autostart: true                 # this and the next are for the nodes, with --robot-only
    use_sim_time: true

    control_rate: 10.0
    action_space: joint_position
    joints: ["x", "y"]              # unquoted, y would mean yes
    joint:                          # the policy works in pixels, of 1 mm each
      x: {type: prismatic, scale: 1000.0, min_position: 0.0, max_position: 0.512, max_velocity: 2.0}
      y: {type: prismatic, scale: 1000.0, min_position: 0.0, max_position: 0.512, max_velocity: 2.0}
    environment_state_topic: /keypoints   # the block's eight corners; the policy has no camera

    pose:
      home: {position: [0.256, 0.4]}
    joint_timeout: 1.0              # over ROS, the simulator shares the processor with the nodes
    heartbeat_timeout: 1.5
    output:
      pusher:
        type: trajectory
        topic: /pusher_controller/joint_trajectory
        joints: ["x", "y"]
        controller: none            # the simulator is no ros2_control controller

vla_simulator:
  ros__parameters:
    environment: gym_pusht/PushT-v0
    options: [obs_type=environment_state_agent_pos]
    task: Push the T onto the target
