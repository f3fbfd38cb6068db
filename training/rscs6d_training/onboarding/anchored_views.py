"""Renders of a mesh, each resampled in polar coordinates around an anchor. Lengths are in diameters."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.rendering.rasterizer import PackedMeshes, back_project
from rscs6d_scenes.rendering.templates import (
    CAMERA_DISTANCE,
    PIXEL_SIZE,
    TEMPLATE_INTRINSICS,
    rasterize_from_direction,
)

SUFFICIENT_CLEARANCE = 0.12
"""An anchor gains nothing from a larger distance to the contour."""
ECCENTRICITY_COST = 0.25
SLOPE_COST = 0.04
"""The clearance that an anchor gives up per diameter from the silhouette's centroid, and per unit of depth slope."""
MAX_SLOPE = 2
SLOPE_BLUR_PIXELS = 4


class AnchoredViews(NamedTuple):
    """The v views of a mesh, at sample points around each view's anchor."""

    poses: np.ndarray
    """(v, 3, 4) from the unit frame to the camera's axes, with the origin at the anchor."""
    depths: np.ndarray
    """(v, angle_count, ring_count) relative to the anchor. Outside the silhouette, that of the nearest contour."""
    contour_distances: np.ndarray
    """(v, angle_count, ring_count), negative inside the silhouette."""


def render_anchored_views(mesh: Mesh, directions: np.ndarray, sample_points: np.ndarray) -> AnchoredViews:
    """Render a unit-frame `mesh` from (v, 3) `directions`, and sample it at (3, angle_count, ring_count) offsets."""
    meshes = PackedMeshes.from_meshes([mesh])
    views = [_render_view(meshes, direction, sample_points[:2] / PIXEL_SIZE) for direction in directions]
    return AnchoredViews(*(np.array(values, np.float32) for values in zip(*views, strict=True)))


def _render_view(
    meshes: PackedMeshes, direction: np.ndarray, pixel_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    R_camera_unit, buffers = rasterize_from_direction(meshes, direction)
    mask = buffers.depth > 0
    if not mask.any():  # A planar mesh viewed edge-on has no point inside or near its contour.
        return np.eye(3, 4), np.zeros_like(pixel_offsets[0]), np.ones_like(pixel_offsets[0])
    outer_distances, nearest_pixels = distance_transform_edt(~mask, return_indices=True)
    inner_distances = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)
    contour_distances = ((outer_distances - inner_distances) * PIXEL_SIZE).astype(np.float32)
    depths = buffers.depth[tuple(nearest_pixels)]

    row, column = _select_anchor(depths, contour_distances)
    anchor = back_project(buffers.depth, TEMPLATE_INTRINSICS)[row, column] - (0, 0, CAMERA_DISTANCE)
    x, y = (pixel_offsets + np.reshape((column, row), (2, 1, 1))).astype(np.float32)
    depth_samples, distance_samples = (
        cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for image in (depths - depths[row, column], contour_distances)
    )
    return np.column_stack([R_camera_unit, -anchor]), depth_samples, distance_samples


def _select_anchor(depths: np.ndarray, contour_distances: np.ndarray) -> tuple[int, int]:
    """Select the row and column of a central pixel, at which a seed that is slightly off has nearly the same depth."""
    pixels = np.argwhere(contour_distances < 0)
    rows, columns = pixels.T
    slopes = cv2.GaussianBlur(np.hypot(*np.gradient(depths)) / PIXEL_SIZE, (0, 0), SLOPE_BLUR_PIXELS)
    costs = (
        np.maximum(contour_distances[rows, columns], -SUFFICIENT_CLEARANCE)
        + ECCENTRICITY_COST * PIXEL_SIZE * np.linalg.norm(pixels - pixels.mean(axis=0), axis=1)
        + SLOPE_COST * np.minimum(slopes[rows, columns], MAX_SLOPE)
    )
    return rows[costs.argmin()], columns[costs.argmin()]
