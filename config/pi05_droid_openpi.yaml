# openpi's released pi0.5 on a DROID set-up: a Franka Panda with a Robotiq 2F-85. In openpi, run
#   uv run scripts/serve_policy.py --env DROID
# docs/columns.md explains the state and the actions, and docs/parameters.md every parameter.
/**:
  ros__parameters:
    placement: ws://localhost:8000
    remote_keys: droid
    autostart: true

    control_rate: 15.0
    units: radians
    rows_to_play: 8                 # of 15, as openpi's own client does

    cameras: [exterior_image_1_left, wrist_image_left]
    camera:
      exterior_image_1_left: {topic: /exterior/image_raw}   # either outside camera's left lens
      wrist_image_left: {topic: /wrist/image_raw}

    joints: [panda_joint1, panda_joint2, panda_joint3, panda_joint4, panda_joint5, panda_joint6,
             panda_joint7, gripper]
    # Not /joint_states: there, joint_state_publisher goes on repeating a driver that has stopped.
    # The second topic is that of your Robotiq driver's joint_state_broadcaster.
    joint_topics: [/franka/joint_states, /robotiq/joint_states]
    grippers: [gripper]
    joint:
      # DROID's gripper runs from 0 (open) to 1 (closed), and the knuckle from 0 to 0.8 rad.
      gripper: {ros_name: robotiq_85_left_knuckle_joint, scale: 1.25}

    # The actions are joint velocities from -1 to 1, and not in rad/s. DROID's controller aims
    # 0.2 rad ahead per unit, and its compliant arm lags behind that. In three DROID episodes, one
    # unit moved a joint at 0.61 to 0.83 rad/s (least squares, one step later), so 1 rad/s is
    # about 1.4 units. openpi's `jointpos` policies give positions: for those, set
    # `action_space: joint_position` and remove `action`.
    action_space: joint_velocity
    action:
      panda_joint1: {scale: 1.4}
      panda_joint2: {scale: 1.4}
      panda_joint3: {scale: 1.4}
      panda_joint4: {scale: 1.4}
      panda_joint5: {scale: 1.4}
      panda_joint6: {scale: 1.4}
      panda_joint7: {scale: 1.4}

    # The executor. Limits come from robot_description, or from `urdf`. See controllers.yaml.
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      arm:
        type: trajectory            # it integrates the velocities
        topic: /arm_controller/joint_trajectory
        joints: [panda_joint1, panda_joint2, panda_joint3, panda_joint4, panda_joint5,
                 panda_joint6, panda_joint7]
      hand:
        type: gripper               # or gripper_action with `max_effort`, for a GripperCommand server
        topic: /gripper_controller/commands
        joints: [gripper]
        threshold: 0.4              # rad; openpi's client switches at half the travel
        hysteresis: 0.08
        low: 0.0
        high: 0.79
