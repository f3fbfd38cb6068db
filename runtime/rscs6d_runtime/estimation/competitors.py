"""Pure functions that derive the competitors of a pose: its near-symmetric poses, and similar objects at its center."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..pose import Pose
from .hypotheses import RefinedHypothesis
from .nms import compute_relative_add

EQUIVALENT_ADD = 0.06
"""A hypothesis within this ADD of another, in diameters, refines to the same pose."""
SAME_CROP_DISTANCE = 0.25
"""Two crops whose centers are within this distance, in diameters, show the same instance."""


def generate_near_symmetric_poses(pose: Pose) -> Iterator[Pose]:
    """Yield `pose` under each of its object's near-symmetries."""
    for matrix in pose.object.near_symmetries:
        yield replace(pose, T_camera_object=pose.T_camera_object @ np.reshape(matrix, (4, 4)))


def contains_equivalent_pose(poses: Iterable[Pose], pose: Pose) -> bool:
    """Return whether one of `poses` is within `EQUIVALENT_ADD` of `pose`, under the object's exact symmetry."""
    return any(compute_relative_add(pose, other) < EQUIVALENT_ADD for other in poses)


def list_untested_similar_objects(
    hypothesis: RefinedHypothesis, crops: Sequence[tuple[int, Sequence[float]]]
) -> list[int]:
    """List the ids of similar objects that none of `crops`, pairs of an object id and a center, tested there."""
    info = hypothesis.pose.object
    max_distance = SAME_CROP_DISTANCE * info.diameter
    return [
        similar_id
        for similar_id in info.similar_object_ids
        if not any(
            object_id == similar_id and math.dist(center, hypothesis.center) < max_distance
            for object_id, center in crops
        )
    ]
