"""The pixels of an unlabeled frame that cannot show a target object.

That the model detects nothing in a region is no evidence: its misses are what fine-tuning must correct. A region is
background only if it is free of edges over more than an object's width, since an object has an edge at its contour.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.symmetry import Vector3
from rscs6d_runtime.object_info import ObjectInfo

COLOR_BLUR_STD = 1.5
"""In pixels."""
CANNY_THRESHOLDS = (10, 20)
"""After the blur, the upper one is reached by a step of about 10 levels in any channel."""
DEPTH_WINDOW_SIZE = 5
MAX_DEPTH_STEP = 0.015
"""The relative depth range within a window above which it contains an edge."""
MAX_SPECKLE_ANGLE = 0.04
"""A depth edge with a smaller extent, in radians, is sensor noise. An object at 12 diameters spans twice as much."""
CANDIDATE_RADIUS = 0.8
"""The radius of the undecided region around a candidate, in diameters. It allows for the error of its center."""


def find_background(frame: Frame, objects: Sequence[ObjectInfo], undecided_centers: Sequence[Vector3]) -> np.ndarray:
    """Compute the (height, width) union of the edge-free discs that are too wide for any object's silhouette.

    Args:
        frame: A frame with depth.
        objects: The target objects.
        undecided_centers: Camera-frame points around which no pixel is background.
    """
    depth = cv2.medianBlur(np.asarray(frame.depth_metres()), DEPTH_WINDOW_SIZE)
    focal_length = max(frame.intrinsics.fx, frame.intrinsics.fy)
    is_free = np.zeros(depth.shape, np.uint8)
    is_free[1:-1, 1:-1] = ~_find_edges(frame.rgb, depth, focal_length)[1:-1, 1:-1]
    candidate_radius = CANDIDATE_RADIUS * max(info.diameter for info in objects)
    for center in undecided_centers:
        column, row = frame.intrinsics.project(np.array(center))
        radius = candidate_radius * focal_length / center[2]
        rows, columns = np.ogrid[: depth.shape[0], : depth.shape[1]]
        is_free[np.hypot(rows - row, columns - column) < radius] = 0

    free_radii = cv2.distanceTransform(is_free, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    is_disc_center = 2 * free_radii * depth / focal_length > max(map(_compute_max_width, objects))
    if not is_disc_center.any():
        return is_disc_center
    distances, nearest_centers = distance_transform_edt(~is_disc_center, return_indices=True)
    return distances < free_radii[tuple(nearest_centers)] - 1


def _find_edges(rgb: np.ndarray, depth: np.ndarray, focal_length: float) -> np.ndarray:
    color_edges = cv2.Canny(cv2.GaussianBlur(rgb, (0, 0), COLOR_BLUR_STD), *CANNY_THRESHOLDS)
    window = np.ones((DEPTH_WINDOW_SIZE, DEPTH_WINDOW_SIZE), np.uint8)
    depth_edges = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, window) > MAX_DEPTH_STEP * depth
    _, component_map, statistics, _ = cv2.connectedComponentsWithStats(depth_edges.astype(np.uint8))
    extents = statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
    return (color_edges > 0) | (depth_edges & (extents > MAX_SPECKLE_ANGLE * focal_length)[component_map])


def _compute_max_width(info: ObjectInfo) -> float:
    """Compute an upper bound on the diameter of a disc inside any silhouette: that of a cylinder around the object."""
    return min(math.hypot(*sorted(info.size)[:2]), info.diameter)
