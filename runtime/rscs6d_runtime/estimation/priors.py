"""Expected poses, from the user or from a track, that seed the search."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..geometry.transforms import require_rigid_transform, transform_points
from ..object_info import ObjectInfo
from .hypotheses import Detections

MAX_PRIOR_DISTANCE_METERS = 20
"""A prior that is farther from the camera is probably in millimeters."""
MAX_DETECTION_DISTANCE = 0.5
"""A detection within this distance of a prior, in diameters, is of the same instance."""


@dataclass(frozen=True, eq=False)
class PosePrior:
    """An expected pose, for which the frame has given no evidence yet."""

    object_index: int
    T_camera_center: np.ndarray
    """(3, 4) transform from the center of the object's bounding box to the camera."""
    max_residual: float = math.inf
    """A pose that only this prior leads to is discarded if its residual in meters is larger."""

    @property
    def center(self) -> np.ndarray:
        """The (3,) center of the object's bounding box in the camera frame."""
        return self.T_camera_center[:, 3]


def parse_prior(T_camera_object: ArrayLike, info: ObjectInfo, object_index: int) -> PosePrior:
    """Validate a user's 4×4 pose of the object `info`, and convert it."""
    name = f"The prior T_camera_object of {info.name}"
    T = require_rigid_transform(T_camera_object, name)
    center = transform_points(T, info.center)
    distance = np.linalg.norm(center)
    if distance > MAX_PRIOR_DISTANCE_METERS:
        raise InputError(
            f"{name} is {distance:g} m from the camera, and the limit is {MAX_PRIOR_DISTANCE_METERS} m. "
            "Pass meters, not mm."
        )
    if center[2] <= 0:
        raise InputError(
            f"{name} is not in front of the camera: its center has z = {center[2]:.3g} m. Pass the transform from the "
            "object to OpenCV's camera axes, not its inverse or a pose in the base frame."
        )
    return PosePrior(object_index, np.column_stack([T[:3, :3], center]))


def find_detection_score(detections: Detections, prior: PosePrior, diameter: float) -> float:
    """Return the highest score of a detection of the prior's object near the prior, or 0."""
    is_near = np.linalg.norm(detections.centers - prior.center, axis=1) < MAX_DETECTION_DISTANCE * diameter
    return float(detections.scores[is_near & (detections.object_indices == prior.object_index)].max(initial=0))
