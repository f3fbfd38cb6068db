"""Batched conversions between (..., 4, 4) rigid transforms and other rotation representations."""

import numpy as np

_GIMBAL_LOCK_COSINE = 1e-9
"""Below this cosine of the pitch, rounding errors determine the roll."""
_SKEW_BASIS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)
"""Maps a vector to its flattened cross product matrix, several times faster than `np.cross`."""


def quaternions_to_transforms(xyzw: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Build (..., 4, 4) transforms from (..., 4) quaternions of any norm and (..., 3) positions."""
    quaternions = xyzw / np.linalg.norm(xyzw, axis=-1, keepdims=True)
    skew = (quaternions[..., :3] @ _SKEW_BASIS).reshape(*quaternions.shape[:-1], 3, 3)
    T = np.full((*quaternions.shape[:-1], 4, 4), np.eye(4))
    T[..., :3, :3] += 2 * (quaternions[..., 3, None, None] * skew + skew @ skew)
    T[..., :3, 3] = positions
    return T


def rotation_vectors_to_transforms(vectors: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Build (..., 4, 4) transforms from (..., 3) rotation vectors in radians and (..., 3) positions."""
    half_angles = np.linalg.norm(vectors, axis=-1, keepdims=True) / 2
    xyzw = np.concatenate([vectors * np.sinc(half_angles / np.pi) / 2, np.cos(half_angles)], axis=-1)
    return quaternions_to_transforms(xyzw, positions)


def euler_angles_to_transforms(axes: str, angles: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Build (..., 4, 4) transforms from (..., 3) intrinsic Euler angles in radians and (..., 3) positions.

    Args:
        axes: The three moving axes in order. "zyx" gives R = Rz(angles[0]) Ry(angles[1]) Rx(angles[2]).
        angles: The angle about each of `axes`.
        positions: The translations.
    """
    axis_vectors = np.eye(3)[["xyz".index(axis) for axis in axes]]
    rotations = rotation_vectors_to_transforms(angles[..., None] * axis_vectors, np.zeros(3))
    T = rotations[..., 0, :, :] @ rotations[..., 1, :, :] @ rotations[..., 2, :, :]
    T[..., :3, 3] = positions
    return T


def roll_pitch_yaw_to_transforms(angles: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Build (..., 4, 4) transforms with R = Rz(yaw) Ry(pitch) Rx(roll) from (..., 3) radians and positions."""
    sin_roll, sin_pitch, sin_yaw = np.sin(angles.T)
    cos_roll, cos_pitch, cos_yaw = np.cos(angles.T)
    # The closed form is several times faster than `euler_angles_to_transforms`, and every pick request needs it.
    R_transposed = [
        [cos_yaw * cos_pitch, sin_yaw * cos_pitch, -sin_pitch],
        [
            cos_yaw * sin_pitch * sin_roll - sin_yaw * cos_roll,
            sin_yaw * sin_pitch * sin_roll + cos_yaw * cos_roll,
            cos_pitch * sin_roll,
        ],
        [
            cos_yaw * sin_pitch * cos_roll + sin_yaw * sin_roll,
            sin_yaw * sin_pitch * cos_roll - cos_yaw * sin_roll,
            cos_pitch * cos_roll,
        ],
    ]
    T = np.full((*angles.shape[:-1], 4, 4), np.eye(4))
    T[..., :3, :3] = np.array(R_transposed).T
    T[..., :3, 3] = positions
    return T


def compute_roll_pitch_yaw(T: np.ndarray) -> np.ndarray:
    """Compute the (..., 3) angles in radians with R = Rz(yaw) Ry(pitch) Rx(roll). At gimbal lock, the roll is 0."""
    pitch_cosine = np.hypot(T[..., 2, 1], T[..., 2, 2])
    pitch = np.arctan2(-T[..., 2, 0], pitch_cosine)
    roll = np.where(pitch_cosine < _GIMBAL_LOCK_COSINE, 0.0, np.arctan2(T[..., 2, 1], T[..., 2, 2]))
    # The y column of R Rx(-roll) is (-sin yaw, cos yaw, 0). A yaw taken from it compensates for the error of the roll,
    # which is ill-conditioned near gimbal lock.
    y_axis = T[..., :2, 1] * np.cos(roll)[..., None] - T[..., :2, 2] * np.sin(roll)[..., None]
    yaw = np.arctan2(-y_axis[..., 0], y_axis[..., 1])
    return np.stack([roll, pitch, yaw], axis=-1)


def compute_rotation_angles(T: np.ndarray) -> np.ndarray:
    """Compute the rotation angle, in radians, of each of the (..., 4, 4) transforms."""
    sines = np.linalg.norm(_compute_axis_times_sine(T), axis=-1)
    cosines = (np.einsum("...ii", T[..., :3, :3]) - 1) / 2
    return np.arctan2(sines, cosines)


def compute_rotation_vectors(T: np.ndarray) -> np.ndarray:
    """Compute the (..., 3) rotation vectors of (..., 4, 4) transforms.

    Use it for differences between poses: the axis is undefined at exactly 180°, which `Placement` handles.
    """
    return _compute_axis_times_sine(T) / np.sinc(compute_rotation_angles(T) / np.pi)[..., None]


def _compute_axis_times_sine(T: np.ndarray) -> np.ndarray:
    return (T[..., [2, 0, 1], [1, 2, 0]] - T[..., [1, 2, 0], [2, 0, 1]]) / 2
