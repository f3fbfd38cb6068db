"""Views of a rectangular face that hides the rest of an object, and with it the rotation about the face's normal.

Such an object has no near-symmetry, but its network can only guess that rotation.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..geometry.symmetry import build_axial_rotations
from ..mask_rendering import render_depth_patch
from ..object_info import DisplayMesh
from ..pose import Pose, compute_camera_center, get_pose_context

MIN_FACE_COVERAGE = 0.75
"""A side of the bounding box is a rectangular face if the mesh covers this fraction of it."""
MIN_SQUARE_ASPECT_RATIO = 0.85
MIN_VIEW_COSINE = 0.8
"""Of the angle between a face's normal and the direction to the camera."""
MIN_DEPTH_EVIDENCE = 0.02
"""The fraction of the silhouette by which the pixels that favor a pose must outnumber those that favor its rotation."""

# As fractions of the bounding box's diagonal.
_FACE_PLANE_TOLERANCE = 0.01
_MAX_FACE_CENTROID_OFFSET = 0.002
_MIN_SURFACE_CENTROID_OFFSET = 0.03
"""An object whose surface is more evenly distributed about the face's normal is left to its near-symmetries."""

_DEPTH_TOLERANCE_DIAMETERS = 0.045
_MIN_DEPTH_TOLERANCE_METERS = 0.004
_BACKGROUND_DEPTH_METERS = 1000
_MIN_RENDER_SIZE = 40
"""The image is subsampled as long as the diameter spans this many pixels."""
_MAX_STRIDE = 4


class _FlatFace(NamedTuple):
    normal: np.ndarray
    """(3,), outward."""
    rotations: np.ndarray
    """(n, 4, 4) transforms that map the face's outline onto itself."""
    is_symmetric: bool
    """Whether its holes are balanced too, so that the color image cannot determine the rotation."""


def generate_face_symmetric_poses(pose: Pose) -> Iterator[Pose]:
    """Yield `pose` under the rotations of each rectangular face that the camera views nearly along its normal."""
    for face in _list_viewed_faces(pose):
        yield from (replace(pose, T_camera_object=T) for T in pose.T_camera_object @ face.rotations)


def is_rotation_hidden(pose: Pose) -> bool:
    """Return whether the camera views a symmetric face, and the depth around it does not favor `pose`."""
    return any(
        _measure_depth_evidence(pose, T) < MIN_DEPTH_EVIDENCE
        for face in _list_viewed_faces(pose)
        if face.is_symmetric
        for T in pose.T_camera_object @ face.rotations
    )


def _list_viewed_faces(pose: Pose) -> list[_FlatFace]:
    context = get_pose_context(pose)
    # A bundle without a polish stage must reproduce the poses that it stores.
    faces = [] if context.rgbd_offset is None or context.frame.depth is None else _find_flat_faces(context.mesh)
    if not faces:
        return []
    center = compute_camera_center(pose)
    view_direction = -center @ pose.T_camera_object[:3, :3] / np.linalg.norm(center)
    return [face for face in faces if view_direction @ face.normal > MIN_VIEW_COSINE]


@lru_cache(maxsize=64)
def _find_flat_faces(mesh: DisplayMesh) -> list[_FlatFace]:
    """List the sides of the bounding box that `mesh` covers, and about whose normal it is clearly asymmetric."""
    bounds = np.array([mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)], float)
    size = bounds[1] - bounds[0]
    diagonal = np.linalg.norm(size)
    triangles = mesh.vertices[mesh.faces]
    centroids = triangles.mean(axis=1) - bounds.mean(axis=0)
    area_vectors = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2
    faces = []
    for axis, (side, sign) in itertools.product(range(3), enumerate((-1, 1))):
        is_in_plane = np.abs(triangles[..., axis] - bounds[side, axis]).max(axis=1) <= _FACE_PLANE_TOLERANCE * diagonal
        face_areas = (sign * area_vectors[:, axis]).clip(min=0) * is_in_plane
        width, length = np.sort(np.delete(size, axis))
        if face_areas.sum() <= MIN_FACE_COVERAGE * width * length:
            continue
        surface_offset, face_offset = (
            np.linalg.norm(np.delete(np.average(centroids, axis=0, weights=areas), axis)) / diagonal
            for areas in (np.linalg.norm(area_vectors, axis=1), face_areas)
        )
        if surface_offset >= _MIN_SURFACE_CENTROID_OFFSET:
            normal = sign * np.eye(3)[axis]
            degrees = (90, 180, 270) if width >= MIN_SQUARE_ASPECT_RATIO * length else (180,)
            rotations = build_axial_rotations(normal, np.radians(degrees), bounds.mean(axis=0))
            faces.append(_FlatFace(normal, rotations, bool(face_offset <= _MAX_FACE_CENTROID_OFFSET)))
    return faces


def _measure_depth_evidence(pose: Pose, T_camera_rotated: np.ndarray) -> float:
    """Count the pixels whose depth favors `pose` less those that favor `T_camera_rotated`, per silhouette pixel."""
    context = get_pose_context(pose)
    frame = context.frame
    assert frame.depth is not None
    camera = frame.intrinsics
    diameter_pixels = camera.fx * pose.object.diameter / np.linalg.norm(compute_camera_center(pose))
    stride = int(np.clip(diameter_pixels / _MIN_RENDER_SIZE, 1, _MAX_STRIDE))
    scaled_fields = {name: getattr(camera, name) / stride for name in ("fx", "fy", "cx", "cy")}
    camera = replace(
        camera, **scaled_fields, width=max(camera.width // stride, 1), height=max(camera.height // stride, 1)
    )
    patches = [render_depth_patch(context.mesh, T, camera) for T in (pose.T_camera_object, T_camera_rotated)]
    top, left = np.min([[axis.start for axis in region] for region, _ in patches], axis=0)
    bottom, right = np.max([[axis.stop for axis in region] for region, _ in patches], axis=0)
    depths = np.full((2, bottom - top, right - left), _BACKGROUND_DEPTH_METERS, np.float32)
    for depth, ((rows, columns), patch) in zip(depths, patches, strict=True):
        window = depth[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
        np.copyto(window, patch, where=patch > 0)
    tolerance = max(_DEPTH_TOLERANCE_DIAMETERS * pose.object.diameter, _MIN_DEPTH_TOLERANCE_METERS)
    row_indices, column_indices = np.nonzero(np.abs(depths[0] - depths[1]) > 2 * tolerance)
    own_depth, rotated_depth = depths[:, row_indices, column_indices]
    pixels = np.array([row_indices + top, column_indices + left]) * stride // frame.depth_stride
    measured = frame.depth[pixels[0], pixels[1]]
    # A pixel favors the nearer of the two surfaces if it is measured, and the other pose if the camera sees through it.
    errors = (measured - np.minimum(own_depth, rotated_depth))[measured > 0]
    votes = np.select([errors > tolerance, errors > -tolerance], [-1, 1])
    signs = np.sign(rotated_depth - own_depth)[measured > 0]
    return float(votes @ signs) / max(int(np.count_nonzero(patches[0][1])), 1)
