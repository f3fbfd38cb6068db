"""Candidates from the image boxes of a user's detector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..geometry.intrinsics import Intrinsics
from ..object_info import ObjectInfo
from ..pose import FrameContext
from .hypotheses import Detections

MIN_BOX_SIZE_PIXELS = 4
"""A smaller box is probably in normalized coordinates."""
SURFACE_TO_CENTER_RATIO = 0.4
"""The typical distance from the visible surface to the center, divided by the object's smallest extent."""
BOX_TO_DIAMETER_RATIO = 0.85
"""The typical longer side of an object's box, divided by its diameter at the same distance."""

_BOX_FORMAT = "Pass (left, top, right, bottom) in pixels of frame.rgb, or (object, that box)."


class ObjectBox(NamedTuple):
    """A box in which to search for one object."""

    object_index: int
    corners: np.ndarray
    """(2, 2): (left, top) and (right, bottom) in pixels."""


def parse_box(box: ArrayLike, intrinsics: Intrinsics) -> np.ndarray:
    """Validate (left, top, right, bottom), and return the (2, 2) corners of its intersection with the image."""
    try:
        corners = np.array(box, float).reshape(2, 2)
    except (TypeError, ValueError) as error:
        raise InputError(f"boxes contains {box!r}, which is not 4 numbers. {_BOX_FORMAT}") from error
    if not (np.isfinite(corners).all() and (corners[1] - corners[0] >= MIN_BOX_SIZE_PIXELS).all()):
        raise InputError(
            f"boxes contains {corners.ravel().tolist()}, which is not a finite box of at least {MIN_BOX_SIZE_PIXELS} "
            f"pixels a side. {_BOX_FORMAT} Convert normalized coordinates and (x, y, width, height)."
        )
    clipped = corners.clip(0, (intrinsics.width, intrinsics.height))
    if (clipped[1] <= clipped[0]).any():
        raise InputError(
            f"boxes contains {corners.ravel().tolist()}, which is outside the {intrinsics.width}×{intrinsics.height} "
            f"image. {_BOX_FORMAT}"
        )
    return clipped


def create_box_candidates(
    detections: Detections,
    boxes: Sequence[ObjectBox],
    objects: Sequence[ObjectInfo],
    frame: FrameContext,
    min_score: float,
) -> Detections:
    """Replace the candidates of `detections` by one for each of `boxes`, with a score of at least `min_score`.

    A box takes the center of a detection above `min_score` in its central region, which is more accurate than the
    estimate from the box.
    """
    pixels = frame.intrinsics.project(detections.centers)
    centers = np.zeros((len(boxes), 3), np.float32)
    scores = np.full(len(boxes), min_score, np.float32)
    for row, (object_index, corners) in enumerate(boxes):
        central_region = (corners + corners.mean(axis=0)) / 2
        is_inside = ((central_region[0] <= pixels) & (pixels <= central_region[1])).all(axis=1)
        matching_scores = detections.scores * (is_inside & (detections.object_indices == object_index))
        if matching_scores.max(initial=0) > min_score:
            centers[row] = detections.centers[matching_scores.argmax()]
            scores[row] = matching_scores.max()
        else:
            centers[row] = _estimate_center(corners, central_region, objects[object_index], frame)
    object_indices = np.array([box.object_index for box in boxes], np.int32)
    return Detections(centers, object_indices, scores, detections.feature_maps)


def _estimate_center(
    corners: np.ndarray, central_region: np.ndarray, info: ObjectInfo, frame: FrameContext
) -> np.ndarray:
    """Estimate the (3,) center from the depth in `central_region` or, if it has none, from the size of the box."""
    corner_rays = frame.intrinsics.rays(corners - 0.5)
    z = BOX_TO_DIAMETER_RATIO * info.diameter / np.ptp(corner_rays, axis=0).max()
    if frame.depth is not None:
        (left, top), (right, bottom) = (central_region / frame.depth_stride).astype(int)
        depth = frame.depth[top : bottom + 1, left : right + 1]
        if depth.any():
            z = np.median(depth[depth > 0]) + SURFACE_TO_CENTER_RATIO * min(info.size)
    return corner_rays.mean(axis=0) * z
