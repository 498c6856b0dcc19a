# A fine-tune on an AgileX Piper, with the piper_single_ctrl node of piper_ros, which takes its
# commands as JointState. Older versions of that node name the joints joint0 to joint6.
# docs/columns.md explains the state and the actions, and docs/parameters.md every parameter.
/**:
  ros__parameters:
    checkpoint: ~/outputs/train/pi05_piper
    autostart: true

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 30.0
    action_space: joint_position
    units: radians

    cameras: [front, wrist]
    camera:
      front: {topic: /front/color/image_raw}
      wrist: {topic: /wrist/color/image_raw}

    joints: [joint1, joint2, joint3, joint4, joint5, joint6, gripper]
    joint_topics: [/joint_states_single]    # on a Piper, /joint_states often carries commands
    grippers: [gripper]
    joint:
      # The width of the opening, in metres. The URDF has two fingers instead, so give the limits
      # of your gripper here.
      gripper: {type: prismatic, min_position: 0.0, max_position: 0.07, max_velocity: 0.1}

    # The executor. The arm's limits come from robot_description, or from `urdf`.
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      arm:
        type: joint_state
        # start_single_piper.launch.py remaps this to /joint_states. Remove that remapping, or any
        # joint_state_publisher will command the arm.
        topic: /joint_ctrl_single
        # The driver sends a joint that is left out to 0. The seventh value is the gripper.
        joints: [joint1, joint2, joint3, joint4, joint5, joint6, gripper]
