# Copy this file and edit it. Lengths are in meters. ROS requires a decimal point in every real number.
/**:
  ros__parameters:
    bundle: /etc/rscs6d/part.rscs6d
    backend: auto

    # Only pick_node reads the remaining parameters.
    hand_eye: /etc/rscs6d/hand_eye.json
    grasps: /etc/rscs6d/grasps.toml
    gripper: /etc/rscs6d/gripper.toml
    # The TF frames of the robot poses in the hand-eye calibration. A fixed camera needs no hand_frame.
    base_frame: base
    hand_frame: tool0
    workspace:
      position: [0.6, 0.0, 0.1]  # The center of the bin's interior, in base_frame.
      quaternion_xyzw: [0.0, 0.0, 0.0, 1.0]
      size: [0.4, 0.3, 0.2]
      has_walls: true
      has_exact_floor: false
    timeout_seconds: 5.0
