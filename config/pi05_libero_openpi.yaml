# openpi's pi0.5 for LIBERO, on a Franka FR3 whose state is its tool's pose. In openpi, run
#   uv run scripts/serve_policy.py --env LIBERO
# Start franka_ros2 as droid_franka.yaml says, and MoveIt Servo with
# /fr3_arm_controller/joint_trajectory as its `command_out_topic`. The policy was trained in a
# simulator, so `world` and the cameras must be placed as they are there.
# docs/columns.md explains the state and the actions, and docs/parameters.md every parameter.
/**:
  ros__parameters:
    placement: ws://localhost:8000
    remote_keys: libero
    autostart: true

    control_rate: 20.0
    units: radians

    # The policy saw the simulator's frames turned by 180 degrees. Those frames are upside down
    # and not mirrored, so for a camera that is upright, use `flip: horizontal` instead.
    cameras: [image, wrist_image]
    camera:
      image: {topic: /agentview/image_raw, rotation: 180}
      wrist_image: {topic: /eye_in_hand/image_raw, rotation: 180}

    # The state: a position and an axis-angle in the simulator's world frame, and both fingers.
    joints: [tool.x, tool.y, tool.z, tool.rx, tool.ry, tool.rz, fr3_finger_joint1,
             fr3_finger_joint2]
    tool_pose_topic: /tool_pose     # or compute it: set `urdf` and `tool_link` instead
    base_link: world
    # Not /joint_states: there, joint_state_publisher goes on repeating a driver that has stopped.
    joint_topics: [/franka/joint_states, /franka_gripper/joint_states]
    grippers: [fr3_finger_joint1, fr3_finger_joint2]
    joint:
      # The hand points down, which is about a half turn. The data has that as +pi, never -pi,
      # and the server does not share its statistics.
      tool.rx: {center: 2.9}
      fr3_finger_joint2: {scale: -1.0}    # in the data it runs from 0 to -0.04 m

    # The actions are inputs from -1 to 1 of robosuite's OSC_POSE controller, which aims 0.05 m
    # or 0.5 rad ahead per unit. With its gains (kp 150, critically damped), the arm covers about
    # 27% of that in one step, which gives these scales. They are computed, not measured: check
    # them on your arm. For a bridge that hands each step to that controller, use 20 and 2.
    action_space: end_effector_delta
    action_frame: world
    action_names: [dx, dy, dz, drx, dry, drz, fr3_finger_joint1]
    action:
      dx: {scale: 75.0}
      dy: {scale: 75.0}
      dz: {scale: 75.0}
      drx: {scale: 7.5}
      dry: {scale: 7.5}
      drz: {scale: 7.5}
      fr3_finger_joint1: {scale: -50.0, offset: 1.0}      # -1 is open (0.04 m), 1 is closed

    # The executor. docs/controllers.md says how to prepare MoveIt Servo.
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      arm:
        type: twist
        topic: /servo_node/delta_twist_cmds
        joints: [dx, dy, dz, drx, dry, drz]
        # Jazzy's Servo silently cuts a twist to its `scale.linear` and `scale.rotational`. Keep
        # those at or above these two. Their defaults are, but its Panda example has only 0.2 m/s.
        max_linear_speed: 0.3
        max_angular_speed: 0.8
      hand:
        # Set `default_grasp_epsilon.inner` and `.outer` to 0.08 on the franka_gripper node, or the
        # hand lets go of anything thicker than 5 mm.
        type: gripper_action
        topic: /franka_gripper/gripper_action
        joints: [fr3_finger_joint1]
        threshold: 0.02
        hysteresis: 0.008
        low: 0.0
        high: 0.039                 # the hand refuses a width beyond the one it found in homing
        max_effort: 20.0            # N
