# Every parameter of the first release, none at its default. Never edit this file.
/**:
  ros__parameters:
    checkpoint: /models/policy
    tokenizer: /models/tokenizer
    stats: /models/stats.json
    stats_key: aloha
    delta_mask: [true, true, false]
    checkpoint_sha256: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
    placement: cuda+directml:Radeon
    fallback_placement: ws://localhost:8000
    precision: bfloat16
    threads: 3
    compile: true
    python: /venvs/vla
    seed: 7
    num_steps: 5
    load_timeout: 600.0
    inference_timeout: 4.0
    cosmos: /models/cosmos
    cosmos_python: /venvs/directml
    foresight: true
    lerobot_inputs: v0.4
    center_crop: true
    api_key_file: /keys/vla
    connect_timeout: 9.0
    shrink_images: false
    remote_keys: droid
    remote_cameras: [left, wrist]
    remote_state_width: 8
    remote_actions: [arm, hand]
    remote_action_width: 7

    autostart: true
    joints: [shoulder, elbow.pos, gripper]
    joint_topics: [/joint_states, /hand/joint_states]
    grippers: [gripper]
    action_frame: base_link
    joint:
      elbow.pos: {scale: -57.3, offset: 90.0, min_position: -1.0, max_position: 2.0,
                  max_velocity: 1.5, max_acceleration: 3.0}

    task: Plie la serviette à carreaux
    task_topic: /instruction
    allow_empty_task: true
    control_rate: 15.0
    inference_period: 0.5
    pacing: stop_and_go
    real_time_chunking: never
    executor_node: /arm/executor
    cameras: [image0]
    camera:
      image0: {topic: /head/compressed, reliability: best_effort}
    action_names: [shoulder, elbow.pos, gripper]
    action_space: joint_position
    units: degrees
    stamp_source: receive
    max_age: 0.8
    camera_tolerance: 0.07
    joint_tolerance: 0.2

    policy_node: /arm/policy
    urdf: /robots/arm.urdf
    speed_scale: 0.25
    dry_run: true
    max_acceleration: 2.0
    max_linear_acceleration: 0.5
    stop_time: 0.4
    max_following_error: 0.3
    blend_time: 0.1
    command_rate: 50.0
    window: 0.3
    command_delay: 0.05
    joint_timeout: 0.2
    heartbeat_timeout: 0.6
    output:
      servo: {type: twist, topic: /servo/delta_twist_cmds, joints: [shoulder, elbow.pos],
              max_linear_speed: 0.1, max_angular_speed: 0.5}
      hand: {type: gripper_action, topic: /hand/gripper_cmd, joints: [gripper], threshold: 0.5,
             hysteresis: 0.2, low: 0.01, high: 0.04, max_effort: 20.0}
