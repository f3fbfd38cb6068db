"""Conversions between 4×4 rigid transforms and the poses of robot controllers.

| Convention | Values | Rotation | Native unit |
|---|---|---|---|
| `ur` | x, y, z, rx, ry, rz | Rotation vector in radians | m |
| `kuka` | X, Y, Z, A, B, C | Rz(A) Ry(B) Rx(C) in degrees | mm |
| `fanuc` | X, Y, Z, W, P, R | Rz(R) Ry(P) Rx(W) in degrees | mm |
| `abb` | x, y, z, q1, q2, q3, q4 | Unit quaternion with the scalar first | mm |
"""

from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .rotations import (
    compute_roll_pitch_yaw,
    quaternions_to_transforms,
    roll_pitch_yaw_to_transforms,
    rotation_vectors_to_transforms,
)
from .transforms import Placement, require_rigid_transform
from .units import LENGTH_SCALES

RobotConvention = Literal["ur", "kuka", "fanuc", "abb"]
LengthUnit = Literal["m", "mm"]

METERS_PER_UNIT: dict[LengthUnit, float] = {unit: LENGTH_SCALES[unit] for unit in get_args(LengthUnit)}
MAX_ANGLE_RADIANS = 2 * np.pi + 0.01
"""A full revolution, with a margin for rounding. Controllers report angles above π too."""

_QUATERNION_NORM_TOLERANCE = 0.02


class PoseFormat(NamedTuple):
    """The names of a convention's values, in order, and the length unit that its controllers use."""

    value_names: tuple[str, ...]
    native_units: LengthUnit


POSE_FORMATS: dict[RobotConvention, PoseFormat] = {
    "ur": PoseFormat(("x", "y", "z", "rx", "ry", "rz"), "m"),
    "kuka": PoseFormat(("x", "y", "z", "a", "b", "c"), "mm"),
    "fanuc": PoseFormat(("x", "y", "z", "w", "p", "r"), "mm"),
    "abb": PoseFormat(("x", "y", "z", "q1", "q2", "q3", "q4"), "mm"),
}


def decode_robot_pose(values: ArrayLike, convention: RobotConvention, units: LengthUnit | None = None) -> np.ndarray:
    """Convert a robot controller's pose to a (4, 4) transform in meters.

    Args:
        values: The position, then the rotation: 7 numbers for "abb", and 6 for the other conventions.
        convention: "ur" (a rotation vector in radians), "kuka" (A, B, C in degrees), "fanuc" (W, P, R in degrees) or
            "abb" (a quaternion with the scalar first).
        units: The unit of the position. Default: "m" for "ur", and "mm" for the other conventions.

    Raises:
        InputError: `values` has the wrong length, is not finite, or is not a rotation in this convention.
    """
    meters_per_unit = _get_meters_per_unit(convention, units)
    pose = _require_pose_values(values, convention)
    position = pose[:3] * meters_per_unit
    rotation = pose[3:]
    if convention == "ur":
        require_rotation_vector(rotation)
        return rotation_vectors_to_transforms(rotation, position)
    if convention == "abb":
        require_unit_quaternion(rotation)
        return quaternions_to_transforms(np.roll(rotation, -1), position)
    roll_pitch_yaw = rotation[::-1] if convention == "kuka" else rotation
    return roll_pitch_yaw_to_transforms(np.radians(roll_pitch_yaw), position)


def encode_robot_pose(T: ArrayLike, convention: RobotConvention, units: LengthUnit | None = None) -> np.ndarray:
    """Convert a (4, 4) transform in meters to a robot controller's pose. This is the inverse of `decode_robot_pose`.

    A rotation vector has an angle of at most π, and a quaternion has q1 ≥ 0. The angle about y is within ±90°, and the
    other Euler angles are within ±180°. At gimbal lock, where the angle about y is ±90°, the angle about x is 0.

    Args:
        T: A rigid transform.
        convention: "ur", "kuka", "fanuc" or "abb".
        units: The unit of the returned position. Default: "m" for "ur", and "mm" for the other conventions.

    Returns:
        (7,) for "abb", and (6,) for the other conventions: the position, then the rotation.
    """
    return encode_robot_poses(require_rigid_transform(T, "T")[None], convention, units)[0]


def encode_robot_poses(T: np.ndarray, convention: RobotConvention, units: LengthUnit | None) -> np.ndarray:
    """Apply `encode_robot_pose` to (n, 4, 4) transforms, with n > 0, that are known to be rigid."""
    positions = T[:, :3, 3] / _get_meters_per_unit(convention, units)
    if convention == "ur":
        rotations = np.array([Placement(each).rotation_vector for each in T])
    elif convention == "abb":
        rotations = np.array([Placement(each).quaternion_wxyz for each in T])
    else:
        roll_pitch_yaw = np.degrees(compute_roll_pitch_yaw(T))
        rotations = roll_pitch_yaw[:, ::-1] if convention == "kuka" else roll_pitch_yaw
    return np.concatenate([positions, rotations], axis=1) + 0.0  # Adding 0 converts -0.0 to 0.0.


def require_unit_quaternion(quaternion: ArrayLike) -> None:
    """Raise `InputError` unless the (4,) `quaternion` has norm 1, up to the rounding of its components."""
    norm = np.hypot.reduce(np.asarray(quaternion))
    if not abs(norm - 1) <= _QUATERNION_NORM_TOLERANCE:
        raise InputError(f"The quaternion has norm {norm:.3g}, not 1. Check which values are its components.")


def require_rotation_vector(vector: ArrayLike) -> None:
    """Raise `InputError` if the (3,) `vector` has a norm above 2π, as angles in degrees do."""
    norm = np.hypot.reduce(np.asarray(vector))
    if not norm <= MAX_ANGLE_RADIANS:
        raise InputError(
            f"rx, ry, rz has norm {norm:.3g}, too large for a rotation vector in radians. "
            "Check whether these are Euler angles in degrees."
        )


def _get_meters_per_unit(convention: RobotConvention, units: LengthUnit | None) -> float:
    if convention not in get_args(RobotConvention):
        raise InputError(f"convention must be one of {', '.join(POSE_FORMATS)}, got {convention!r}.")
    if units not in (None, *METERS_PER_UNIT):
        raise InputError(f"units must be m or mm, got {units!r}.")
    return METERS_PER_UNIT[units or POSE_FORMATS[convention].native_units]


def _require_pose_values(values: ArrayLike, convention: RobotConvention) -> np.ndarray:
    names = POSE_FORMATS[convention].value_names
    message = f"A pose in the {convention} convention is {len(names)} finite numbers ({', '.join(names)}), got "
    try:
        pose = np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{message}{values!r}.") from error
    if pose.shape != (len(names),) or not np.isfinite(pose).all():
        raise InputError(f"{message}{pose.tolist()}.")
    return pose
