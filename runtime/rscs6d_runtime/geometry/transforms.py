"""Rigid transforms as 4×4 arrays, and the other representations that robots use."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError

_LAST_ROW_TOLERANCE = 1e-6
_ORTHONORMALITY_TOLERANCE = 5e-3
"""Admits a rotation matrix rounded to three decimals."""


def require_rigid_transform(T: ArrayLike, name: str, max_translation: float = np.inf) -> np.ndarray:
    """Validate a 4×4 rigid transform, and return a read-only float64 copy.

    Args:
        T: The matrix to validate.
        name: The parameter name that error messages use.
        max_translation: The largest allowed norm of the translation, in meters.
    """
    T = np.array(T, dtype=float)
    if T.shape != (4, 4):
        raise InputError(f"{name} has shape {T.shape}. Pass a 4×4 matrix [[R, t], [0, 0, 0, 1]].")
    if not np.isfinite(T).all():
        raise InputError(f"{name} contains NaN or infinity. Pass a 4×4 matrix [[R, t], [0, 0, 0, 1]].")
    if np.abs(T[3] - (0, 0, 0, 1)).max() > _LAST_ROW_TOLERANCE:
        raise InputError(
            f"The last row of {name} is {T[3].tolist()}, not [0, 0, 0, 1]. Transpose a column-major matrix."
        )
    R = T[:3, :3]
    if np.abs(R.T @ R - np.eye(3)).max() > _ORTHONORMALITY_TOLERANCE or np.linalg.det(R) < 0:
        raise InputError(
            f"{name} is not rigid: its 3×3 block scales, shears or mirrors (determinant {np.linalg.det(R):.4g}). "
            "Pass a rotation matrix with at least three decimals."
        )
    translation_norm = np.linalg.norm(T[:3, 3])
    if translation_norm > max_translation:
        raise InputError(
            f"{name} translates by {translation_norm:g} m, and the limit is {max_translation:g} m. Pass meters, not mm."
        )
    T.flags.writeable = False
    return T


def transform_points(T_a_b: np.ndarray, points_b: ArrayLike) -> np.ndarray:
    """Transform (..., 3) points from frame b to frame a."""
    return np.asarray(points_b) @ T_a_b[:3, :3].T + T_a_b[:3, 3]


def compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the (n, m) squared distances between (n, 3) and (m, 3) points, in double precision."""
    first = np.asarray(first, float)
    second = np.asarray(second, float)
    squared_distances = first @ (-2 * second.T)
    squared_distances += np.einsum("ij,ij->i", first, first)[:, None]
    squared_distances += np.einsum("ij,ij->i", second, second)
    return np.abs(squared_distances, out=squared_distances)  # Cancellation can leave a tiny negative value.


def generate_sphere_directions(count: int) -> np.ndarray:
    """Generate (count, 3) evenly distributed unit vectors, from +z to -z, on a Fibonacci lattice."""
    indices = np.arange(count) + 0.5
    z = 1 - 2 * indices / count
    azimuth = indices * np.pi * (3 - 5**0.5)
    radius = np.sqrt(1 - z * z)
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), z], axis=1)


@dataclass(frozen=True, eq=False)
class Placement:
    """A 4×4 rigid transform `T` in the representations that robot controllers accept. Each is a new array."""

    T: np.ndarray

    @property
    def position(self) -> np.ndarray:
        """(x, y, z) in meters."""
        return self.T[:3, 3].copy()

    @property
    def quaternion_xyzw(self) -> np.ndarray:
        """The unit quaternion in the order of ROS and SciPy, with w ≥ 0."""
        R = self.T[:3, :3]
        outer_product = np.empty((4, 4))  # 4 q qᵀ. Its largest row is the best-conditioned multiple of q.
        outer_product[:3, :3] = R + R.T + (1 - R.trace()) * np.eye(3)
        outer_product[3] = (R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1], 1 + R.trace())
        outer_product[:, 3] = outer_product[3]
        quaternion = outer_product[outer_product.diagonal().argmax()]
        return quaternion / np.copysign(np.linalg.norm(quaternion), quaternion[3])

    @property
    def quaternion_wxyz(self) -> np.ndarray:
        """The unit quaternion with its scalar first."""
        return np.roll(self.quaternion_xyzw, 1)

    @property
    def rotation_vector(self) -> np.ndarray:
        """The axis times the angle in radians, which is at most π."""
        quaternion = self.quaternion_xyzw
        half_angle = np.arctan2(np.linalg.norm(quaternion[:3]), quaternion[3])
        return 2 * quaternion[:3] / np.sinc(half_angle / np.pi)
