"""Correction of a frame's depth scale error, by the known distance of the workspace's floor."""

import cv2
import numpy as np

from ..estimation.workspace import WorkspaceBox
from ..geometry.intrinsics import Intrinsics
from ..geometry.transforms import transform_points
from ..pose import Poses

MAX_SCALE_ERROR = 0.02
"""A larger deviation is not a sensor's drift, but another surface or a displaced bin."""
MIN_VISIBLE_FLOOR_FRACTION = 0.1

_GRID_COORDINATES = np.linspace(-0.45, 0.45, 24)
_UNIT_FLOOR_POINTS = np.array([(x, y, -0.5) for x in _GRID_COORDINATES for y in _GRID_COORDINATES])
_PART_MARGIN = 0.005
"""In meters. Stereo matching blurs a part into the floor around it."""
_FLOOR_SCALE_RADIUS = 0.006
"""The samples of the floor are within this difference of their median scale."""
_ITERATION_COUNT = 3


def measure_depth_correction(
    poses: Poses, depth: np.ndarray, intrinsics: Intrinsics, workspace: WorkspaceBox, T_camera_box: np.ndarray
) -> float | None:
    """Measure the factor that puts the measured floor on the workspace's bottom face.

    Args:
        poses: At least one pose. Depth on their parts is not used.
        depth: (height, width) z in meters, and 0 where unmeasured.
        intrinsics: The camera.
        workspace: The bin.
        T_camera_box: The 4×4 pose of `workspace`.

    Returns:
        None if too little of the floor is visible, or if the deepest surface could be a layer of parts.
    """
    floor_points = transform_points(T_camera_box, _UNIT_FLOOR_POINTS * workspace.size)
    pixels = np.nan_to_num(intrinsics.project(floor_points), nan=-1).astype(np.float32)
    scales = cv2.remap(depth, pixels[None], None, cv2.INTER_NEAREST)[0] / floor_points[:, 2]
    scales = np.sort(scales[(scales > 0) & ~_are_on_parts(floor_points * scales[:, None], poses)])
    min_count = round(MIN_VISIBLE_FLOOR_FRACTION * len(floor_points))
    if len(scales) < min_count:
        return None
    # The floor is the deepest surface, and not necessarily the largest.
    scale = scales[-(min_count // 2)]
    for _ in range(_ITERATION_COUNT):
        start, stop = scales.searchsorted([scale - _FLOOR_SCALE_RADIUS, scale + _FLOOR_SCALE_RADIUS])
        scale = scales[(start + stop) // 2]
    min_thickness = min(min(pose.object.size) for pose in poses)
    max_error = min(MAX_SCALE_ERROR, min_thickness / 2 / floor_points[:, 2].max())
    return float(1 / scale) if stop - start >= min_count and abs(scale - 1) <= max_error else None


def _are_on_parts(points: np.ndarray, poses: Poses) -> np.ndarray:
    """Return whether each of the (n, 3) camera-frame points is in the bounding box of one of `poses`."""
    T_object_camera = np.linalg.inv([pose.T_camera_object for pose in poses])
    origins = T_object_camera[:, :3, 3] - [pose.object.center for pose in poses]
    half_sizes = np.array([pose.object.size for pose in poses]) / 2 + _PART_MARGIN
    coordinates = (T_object_camera[:, :3, :3].reshape(-1, 3) @ points.T).reshape(len(poses), 3, -1) + origins[..., None]
    return (np.abs(coordinates) <= half_sizes[..., None]).all(axis=1).any(axis=0)
