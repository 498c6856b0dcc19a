# OpenVLA on a WidowX set up as in BridgeData V2. It takes one camera and no joints, and each
# chunk is one row: x, y, z, roll, pitch, yaw as deltas, and an absolute gripper (1 is open).
/**:
  ros__parameters:
    checkpoint: openvla/openvla-7b
    stats_key: bridge_orig          # which data set's action range to use
    center_crop: false              # true for fine-tunes trained with image augmentation
    autostart: true
    task: put the eggplant in the pot

    # What the checkpoint does not record. All of it must be as in the training data.
    control_rate: 5.0
    units: radians                  # of the rotations; translations are taken as metres
    action_frame: base_link

    cameras: [image]
    camera:
      image: {topic: /over_shoulder/image_raw}
