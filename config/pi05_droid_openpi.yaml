# openpi's released pi0.5 on a DROID set-up: a Franka FR3 with a Robotiq 2F-85. Each driver has a
# controller manager of its own, so the arm's goes in a namespace:
#   ros2 launch franka_bringup franka.launch.py robot_type:=fr3 robot_ip:=IP namespace:=arm \
#     controllers_yaml:=$(ros2 pkg prefix --share franka_fr3_moveit_config)/config/fr3_ros_controllers.yaml
#   ros2 run controller_manager spawner -c /arm/controller_manager fr3_arm_controller
#   ros2 launch robotiq_description robotiq_control.launch.py
# docs/columns.md explains the state and the actions, and docs/parameters.md every parameter.
/**:
  ros__parameters:
    checkpoint: ~/.cache/openpi/openpi-assets/checkpoints/pi05_droid    # as openpi downloads it
    openpi_config: pi05_droid       # the folder does not record it
    # For openpi's server instead, replace those two by `placement: ws://localhost:8000` and
    # `remote_keys: droid`, and name the cameras exterior_image_1_left and wrist_image_left.
    autostart: true

    control_rate: 15.0
    units: radians

    cameras: [base_0_rgb, left_wrist_0_rgb]
    camera:
      base_0_rgb: {topic: /exterior/image_raw}              # either outside camera's left lens
      left_wrist_0_rgb: {topic: /wrist/image_raw}

    joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6,
             fr3_joint7, gripper]
    # The second is the gripper's. Not /arm/joint_states: there, joint_state_publisher goes on
    # repeating a driver that has stopped.
    joint_topics: [/arm/franka/joint_states, /joint_states]
    grippers: [gripper]
    joint:
      # DROID's gripper runs from 0 (open) to 1 (closed), and the knuckle from 0 to 0.7929 rad.
      gripper: {ros_name: robotiq_85_left_knuckle_joint, scale: 1.261, type: revolute}

    # The actions are joint velocities from -1 to 1, and not in rad/s. DROID's controller aims
    # 0.2 rad ahead per unit, and its compliant arm lags behind that. In three DROID episodes, one
    # unit moved a joint at 0.61 to 0.83 rad/s (least squares, one step later), so 1 rad/s is
    # about 1.4 units. openpi's `jointpos` policies give positions: for those, set
    # `action_space: joint_position` and remove `action`.
    action_space: joint_velocity
    action:
      fr3_joint1: {scale: 1.4}
      fr3_joint2: {scale: 1.4}
      fr3_joint3: {scale: 1.4}
      fr3_joint4: {scale: 1.4}
      fr3_joint5: {scale: 1.4}
      fr3_joint6: {scale: 1.4}
      fr3_joint7: {scale: 1.4}

    # The executor. /robot_description has only the gripper, so save /arm/robot_description to a file.
    urdf: ~/fr3.urdf
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      arm:
        type: trajectory            # it integrates the velocities
        topic: /arm/fr3_arm_controller/joint_trajectory
        joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5,
                 fr3_joint6, fr3_joint7]
      hand:
        type: gripper_action
        topic: /robotiq_gripper_controller/gripper_cmd
        joints: [gripper]
        threshold: 0.4              # rad; openpi's client switches at half the travel
        hysteresis: 0.08
        low: 0.0
        high: 0.79
        max_effort: 50.0            # N
