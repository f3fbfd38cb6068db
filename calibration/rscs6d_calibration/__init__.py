"""Camera intrinsics and hand-eye calibration."""
