# A fine-tune on an AgileX Piper, whose driver in piper_ros takes commands as JointState:
#   ros2 run piper piper_single_ctrl --ros-args -p auto_enable:=true --log-level warn
# It ignores commands until it is enabled, which closes the gripper. At its default log level, it
# prints every joint of every command. Its `gripper_val_mutiple` must stay 1, though many launch
# files set 2: it multiplies the gripper's command but not its state.
# Older versions name the joints joint0 to joint6.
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

    # The executor. The driver publishes no robot_description, so name piper_description's URDF.
    urdf: ~/piper_description.urdf
    speed_scale: 0.25               # raise it once the motion looks right
    output:
      arm:
        type: joint_state
        # start_single_piper.launch.py remaps this to /joint_states. Remove that remapping, or any
        # joint_state_publisher will command the arm.
        topic: /joint_ctrl_single
        # List them all, the gripper last. Without that the driver closes it, and without another
        # joint it ignores the command or, in older versions, sends the joint to 0.
        joints: [joint1, joint2, joint3, joint4, joint5, joint6, gripper]
