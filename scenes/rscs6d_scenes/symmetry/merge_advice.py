"""Advice on near-symmetries that a camera can rarely resolve."""

import numpy as np

from rscs6d_runtime.geometry.symmetry import Symmetry

from ..meshes.target_object import TargetObject
from .detection import NearSymmetry, find_symmetry
from .rotation_groups import ANGLE_TOLERANCE, RotationAxis

MAX_SHAPE_FRACTION = 0.04
"""A difference in shape over a smaller fraction of the surface is hidden or below the noise in most views."""
MAX_COLOR_FRACTION = 0.25
"""A difference in color over a larger fraction resolves the pose in most views."""

_TESTED_ROTATION_COUNT = 8


def format_merge_advice(target: TargetObject) -> str | None:
    """Name the `--symmetry` value that merges the poses of `target` that a camera can rarely distinguish.

    Returns:
        A few sentences, or None if there are no such poses or `target.info.symmetry` already merges them.
    """
    if not target.info.near_symmetries:
        return None
    unresolvable = [
        near
        for near in find_symmetry(target.mesh).near
        if near.shape_fraction < MAX_SHAPE_FRACTION and near.color_fraction < MAX_COLOR_FRACTION
    ]
    unmerged = [near for near in unresolvable if not _is_merged(near, target.info.symmetry)]
    if not unmerged:
        return None
    axes = ",".join(near.as_text() for near in unresolvable)
    return (
        f"{target.info.name} is {unmerged[0]}. A depth camera can rarely distinguish these poses, so most views will "
        f"be rejected as ambiguous. To merge them, train with --symmetry auto,{axes}."
    )


def _is_merged(near: NearSymmetry, symmetry: Symmetry) -> bool:
    """Return whether `symmetry` contains the rotations of `near`."""
    axis = RotationAxis(near.order or np.inf, np.array(near.direction), np.zeros(3))
    remainders = [symmetry.find_nearest_pose(T, np.eye(4)) for T in axis.sample_transforms(_TESTED_ROTATION_COUNT)]
    # An error in the direction of a 2-fold axis doubles in the rotation. The trace is 1 + 2 cos(angle).
    return all(np.trace(T[:3, :3]) > 1 + 2 * np.cos(2 * ANGLE_TOLERANCE) for T in remainders)
