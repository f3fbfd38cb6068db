"""The covariance of a pose's error: a translation in meters, then a rotation vector in radians, along common axes."""

import numpy as np

from .geometry.transforms import Placement
from .object_info import ObjectInfo

_POSE_DOF = 6

# A polished pose.
DEPTH_SCALE_STD = 0.003
"""The relative error that all depths of a frame share, which the fit cannot observe."""
_UNCONSTRAINED_STD = 0.5
"""In diameters or radians, along a direction that the frame does not constrain."""

# Any other pose. Each pair is for a pose with depth, then for one without.
_NOMINAL_LATERAL_ANGLES = (0.0022, 0.003)
"""The standard deviation across the viewing ray, divided by the distance."""
_NOMINAL_DEPTH_SCALE_STDS = (0.004, 0.03)
_NOMINAL_ROTATION_FACTORS = (1.3, 4.0)
"""The standard deviation of the rotation, divided by that of the lateral position in diameters."""
_NOMINAL_MESH_ERROR = 0.005
"""In diameters."""
_MIN_VISIBLE_FRACTION = 0.25

_UNIFORM_ANGLE_VARIANCE = np.pi**2 / 3


def compute_pose_error(T_estimate: np.ndarray, T_reference: np.ndarray) -> np.ndarray:
    """Compute the (6,) error (dt, dr) for which the 4×4 `T_reference` is [exp(dr) @ R | t + dt] of `T_estimate`."""
    R_error = T_reference[:3, :3] @ T_estimate[:3, :3].T
    return np.concatenate([T_reference[:3, 3] - T_estimate[:3, 3], Placement(R_error).rotation_vector])


def compute_polished_covariance(center: np.ndarray, diameter: float, information: np.ndarray) -> np.ndarray:
    """Compute the 6×6 covariance at an object's (3,) `center` from the polish stage's (k, k) `information`."""
    # The lower limit also removes the negative eigenvalues that rounding to float32 can produce.
    eigenvalues, eigenvectors = np.linalg.eigh(information.astype(float))
    pose_rows = eigenvectors[:_POSE_DOF] * np.repeat([diameter, 1], 3)[:, None]
    covariance = pose_rows / np.maximum(eigenvalues, _UNCONSTRAINED_STD**-2) @ pose_rows.T
    covariance[:3, :3] += DEPTH_SCALE_STD**2 * np.outer(center, center)
    return covariance


def compute_nominal_covariance(
    center: np.ndarray, diameter: float, visible_fraction: float, verified: bool
) -> np.ndarray:
    """Compute a typical 6×6 covariance at an object's (3,) `center`, which does not depend on the object's shape."""
    index = 0 if verified else 1
    lateral_std = np.hypot(_NOMINAL_LATERAL_ANGLES[index] * np.linalg.norm(center), _NOMINAL_MESH_ERROR * diameter)
    rotation_std = _NOMINAL_ROTATION_FACTORS[index] * lateral_std / diameter
    covariance = np.diag(np.repeat([lateral_std, rotation_std], 3) ** 2)
    covariance[:3, :3] += _NOMINAL_DEPTH_SCALE_STDS[index] ** 2 * np.outer(center, center)
    return covariance / max(visible_fraction, _MIN_VISIBLE_FRACTION)


def convert_to_cad_covariance(center_covariance: np.ndarray, R: np.ndarray, info: ObjectInfo) -> np.ndarray:
    """Move a covariance from the object's center to its CAD origin, and add the freedom of its continuous symmetry.

    Args:
        center_covariance: 6×6, along the axes of some frame.
        R: The 3×3 rotation from the object frame to that frame.
        info: The object.
    """
    jacobian = _compute_origin_jacobian(R @ info.center)
    covariance = jacobian @ center_covariance @ jacobian.T
    if axes := info.symmetry.axes:
        directions = np.eye(3) if len(axes) > 1 else R @ np.array([axes[0].direction]).T
        free_motions = _compute_origin_jacobian(R @ axes[0].point)[:, 3:] @ directions
        covariance += _UNIFORM_ANGLE_VARIANCE * free_motions @ free_motions.T
    return (covariance + covariance.T) / 2


def _compute_origin_jacobian(pivot: np.ndarray) -> np.ndarray:
    """Compute the 6×6 map from a small motion about the (3,) `pivot` to the same motion about the origin."""
    jacobian = np.eye(_POSE_DOF)
    jacobian[:3, 3:] = np.cross(np.eye(3), pivot)
    return jacobian
