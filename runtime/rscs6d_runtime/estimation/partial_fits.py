"""Competitors of a pose that may fit only a part of its object, such as a barrel whose handle is rotated out of view.

Such a pose is a local optimum with a moderate logit. The correct pose keeps the fitted surface where it is, so it is
near a rotation about one of that surface's principal axes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..geometry.symmetry import build_axial_rotations
from ..geometry.transforms import compute_squared_distances
from ..pose import Pose, get_pose_context
from .hypotheses import RefinedHypothesis

MIN_LOGIT = -1.5
MAX_LOGIT = 5
"""A pose with a logit in this range fits much of the surface, but may be a partial fit."""
MIN_INLIER_COUNT = 8
ANGLES_BY_AXIS = (np.radians([180]), np.radians([180]), np.radians(np.arange(45, 360, 45)))
"""From the shortest principal axis to the longest. Refinement converges from half of the smallest step."""


def generate_partial_fit_poses(hypothesis: RefinedHypothesis) -> Iterator[Pose]:
    """Yield the pose under rotations about the principal axes of its inliers, unless its logit is decisive."""
    pose = hypothesis.pose
    points = hypothesis.inlier_points.T
    # A bundle without a polish stage must reproduce the poses that it stores.
    has_polish = get_pose_context(pose).rgbd_offset is not None
    if not (has_polish and MIN_LOGIT < hypothesis.logit < MAX_LOGIT and len(points) >= MIN_INLIER_COUNT):
        return
    # The axes pass through the material behind the inliers, as a cylinder's own axis does.
    sphere_centers = hypothesis.inscribed_spheres[:3].T
    pivot = sphere_centers[compute_squared_distances(points, sphere_centers).argmin(axis=1)].mean(axis=0)
    _, axes = np.linalg.eigh(np.cov(points.T))
    for axis, angles in zip(axes.T, ANGLES_BY_AXIS, strict=True):
        for T in build_axial_rotations(axis, angles, pivot) @ pose.T_camera_object:
            yield replace(pose, T_camera_object=T)
