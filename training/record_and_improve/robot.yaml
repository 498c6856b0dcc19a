# The one file that records, exports, simulates and drives. It names no checkpoint.
/**:
  ros__parameters:
    autostart: true
    use_sim_time: true
    placement: cpu
    precision: float32
    threads: 1

    control_rate: 10.0
    action_space: joint_position
    joints: ["x", "y"]
    joint:
      x: {type: prismatic, min_position: 0.0, max_position: 0.5, max_velocity: 0.35, max_acceleration: 4.0}
      y: {type: prismatic, min_position: 0.0, max_position: 0.5, max_velocity: 0.35, max_acceleration: 4.0}
    environment_state_topic: /objects

    max_age: 2.0                    # these four let it run on a busy machine
    joint_tolerance: 1.0
    joint_timeout: 5.0
    heartbeat_timeout: 5.0

    max_following_error: 1.5        # 0.3 m, since the simulator shows a command two steps later
    takeover_topic: /teacher/active
    pose:
      home: {position: [0.05, 0.25]}
    output:
      point:
        type: trajectory
        topic: /point_controller/joint_trajectory
        joints: ["x", "y"]
        controller: none

vla_simulator:
  ros__parameters:
    environment: detour:Detour-v0
    task: Go around the obstacle to the goal
