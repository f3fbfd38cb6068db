"""The uncertainty of a tool pose that follows from the covariance of its part's pose."""

import math
from typing import NamedTuple

import numpy as np

from ..covariance import DEPTH_SCALE_STD
from ..object_info import CORRECT_ADD_THRESHOLD, ObjectInfo
from ..pose import Pose, compute_camera_center, compute_center_covariance
from .gripper import Gripper

STD_COUNT = 3
"""An uncertainty is this many standard deviations, along the least certain direction."""
MIN_DEFAULT_TOLERANCE = 0.01
"""In meters. A depth camera alone is less certain than a tenth of a small part's diameter."""


class GraspUncertainty(NamedTuple):
    """The uncertainty of a tool pose."""

    position: float
    """In meters."""
    rotation_degrees: float

    def is_within_tolerance(self, gripper: Gripper, info: ObjectInfo) -> bool:
        """Return whether `gripper` tolerates this uncertainty on the object `info`."""
        max_position = gripper.position_tolerance or max(CORRECT_ADD_THRESHOLD * info.diameter, MIN_DEFAULT_TOLERANCE)
        max_degrees = gripper.rotation_tolerance_degrees or math.inf
        return self.position <= max_position and self.rotation_degrees <= max_degrees


def compute_fit_covariance(pose: Pose) -> np.ndarray:
    """Compute the 6×6 covariance of the bounding box's center and the rotation, along the object frame's axes.

    It excludes the depth scale error, which no other part or frame would reduce, and the rotation about a continuous
    symmetry axis, which maps each grasp to another valid one.
    """
    center = compute_camera_center(pose)
    covariance = compute_center_covariance(pose)
    covariance[:3, :3] -= DEPTH_SCALE_STD**2 * np.outer(center, center)
    jacobian = np.zeros((6, 6))
    jacobian[:3, :3] = jacobian[3:, 3:] = pose.T_camera_object[:3, :3].T
    if axes := pose.object.symmetry.axes:
        directions = np.eye(3) if len(axes) > 1 else np.array([axes[0].direction]).T
        free_rotation = directions @ directions.T @ jacobian[3:]
        jacobian[:3] -= _build_lever_matrix(np.subtract(pose.object.center, axes[0].point)) @ free_rotation
        jacobian[3:] -= free_rotation
    return jacobian @ covariance @ jacobian.T


def compute_grasp_uncertainty(fit_covariance: np.ndarray, offset: np.ndarray) -> GraspUncertainty:
    """Compute the uncertainty at the (3,) `offset` from the bounding box's center, in the object frame."""
    jacobian = np.hstack([np.eye(3), _build_lever_matrix(offset)])
    variances = np.linalg.eigvalsh([jacobian @ fit_covariance @ jacobian.T, fit_covariance[3:, 3:]])[:, -1]
    position, rotation = (STD_COUNT * math.sqrt(max(variance, 0)) for variance in variances.tolist())
    return GraspUncertainty(position, math.degrees(rotation))


def _build_lever_matrix(offset: np.ndarray) -> np.ndarray:
    """Build the 3×3 map from a small rotation vector to the displacement of the point at the (3,) `offset`."""
    x, y, z = offset.tolist()
    return np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])
