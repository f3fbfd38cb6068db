"""The diagnosis of candidates that were rejected because the sensor measured too little of them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..object_info import DisplayMesh
from ..pose import Rejection, RejectionReason, get_pose_context

MIN_DEPTH_COVERAGE = 0.5
"""A rejected candidate with depth on a smaller fraction of its silhouette is reported as `MISSING_DEPTH`."""

_SAMPLE_COUNT = 128


def diagnose_missing_depth(rejections: Sequence[Rejection]) -> list[Rejection]:
    """Replace each of one frame's `rejections` by a `MISSING_DEPTH` rejection if most of its candidate has no depth.

    It projects surface samples of all candidates at once, because rendering each would cost milliseconds.
    """
    frame = get_pose_context(rejections[0].pose).frame if rejections else None
    if frame is None or frame.depth is None:
        return list(rejections)
    transforms = np.array([rejection.pose.T_camera_object[:3] for rejection in rejections])
    samples = transforms @ np.array([_sample_surface(get_pose_context(each.pose).mesh) for each in rejections])
    points = samples[..., :_SAMPLE_COUNT]
    pixels = (frame.intrinsics.project(points.transpose(0, 2, 1)) + 0.5) / frame.depth_stride
    height, width = frame.depth.shape
    columns = pixels[..., 0]
    rows = pixels[..., 1]
    in_image = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    projected_areas = np.abs(np.einsum("nij,nij->nj", samples[..., _SAMPLE_COUNT:], points)) * in_image
    has_depth = frame.depth[np.where(in_image, rows, 0).astype(int), np.where(in_image, columns, 0).astype(int)] > 0
    measured_areas = (projected_areas * has_depth).sum(axis=1).tolist()
    total_areas = projected_areas.sum(axis=1).tolist()
    return [
        Rejection(rejection.pose, RejectionReason.MISSING_DEPTH, measured_area / total_area, MIN_DEPTH_COVERAGE)
        if measured_area < MIN_DEPTH_COVERAGE * total_area
        else rejection
        for rejection, measured_area, total_area in zip(rejections, measured_areas, total_areas, strict=True)
    ]


@lru_cache(maxsize=64)
def _sample_surface(mesh: DisplayMesh) -> np.ndarray:
    """Sample n points uniformly and deterministically on `mesh`.

    Returns:
        (4, 2 × n) homogeneous coordinates of the points, followed by those of their unit normals.
    """
    triangles = mesh.vertices[mesh.faces].astype(float)
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    if not areas.any():
        return np.zeros((4, 2 * _SAMPLE_COUNT))
    face_indices = np.searchsorted(areas.cumsum(), (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT * areas.sum())
    weights = np.random.default_rng(0).dirichlet(np.ones(3), _SAMPLE_COUNT)
    points = np.einsum("ni,nij->nj", weights, triangles[face_indices])
    vectors = np.vstack([points, normals[face_indices] / areas[face_indices, None]])
    return np.vstack([vectors.T, np.repeat([1, 0], _SAMPLE_COUNT)])
