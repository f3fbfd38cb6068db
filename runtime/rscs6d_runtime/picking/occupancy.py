"""The status of a frame without poses: whether the bin is empty, holds something unrecognized, or is not measured."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..estimation.search_region import measure_workspace_margin
from ..estimation.workspace import WorkspaceBox
from ..geometry.intrinsics import Intrinsics
from ..geometry.transforms import transform_points
from ..object_info import ObjectInfo
from ..pose import Poses, Rejection
from .picks import Picks, PickStatus

MIN_VALID_DEPTH_FRACTION = 0.1
"""The camera is blind if a smaller fraction of the workspace's floor, or without one of the image, has depth."""
MIN_VETO_SCORE = 0.5
"""A rejected candidate in the workspace with at least this score prevents the status `EMPTY`."""

# Lengths are meters.
_DEFAULT_PART_SIZE = (0.01, 0.01, 0.01)
_MAX_WALL_MARGIN = 0.008
_MAX_GRID_SIZE = 640
_MIN_HEIGHT_THRESHOLD = 0.0015
_HEIGHT_THRESHOLD_STDS = 4
_MEDIAN_TO_STD = 1.4826
_MIN_FLOOR_TOLERANCE = 0.005
_PLANE_FIT_ITERATION_COUNT = 3
_PLANE_FIT_POINT_COUNT = 2000
# The smallest region that counts, as a fraction of the smallest face of a part's bounding box.
_MIN_OCCUPIED_AREA_FRACTION = 0.1
_MIN_UNKNOWN_AREA_FRACTION = 0.5
_MAX_IGNORED_OCCUPIED_AREA = 1e-4
_MIN_REGION_CELL_COUNT = 4


class _FloorGrid(NamedTuple):
    """The measurement along the ray to each cell of a grid on the workspace's floor."""

    cell_size: float
    heights: np.ndarray
    """(row_count, column_count) heights of the measured points above the floor; NaN outside the workspace."""
    has_depth: np.ndarray
    """(row_count, column_count) bool."""


def diagnose_missing_poses(
    poses: Poses, depth: np.ndarray, intrinsics: Intrinsics, T_camera_box: np.ndarray | None
) -> Picks:
    """Determine the status of a frame in which no pose was accepted.

    Args:
        poses: The estimator's empty result.
        depth: (height, width) z in meters, and 0 where unmeasured.
        intrinsics: The camera.
        T_camera_box: The 4×4 pose of `poses.workspace`; None without one.
    """
    if poses.workspace is None or T_camera_box is None:
        return _diagnose_without_workspace(poses, depth)
    part_size = _get_min_part_size(poses.objects)
    grid = _sample_floor(depth, intrinsics, poses.workspace, T_camera_box, min(part_size[0] / 2, _MAX_WALL_MARGIN))
    is_unknown = np.isnan(grid.heights)
    if 1 - is_unknown.mean() < MIN_VALID_DEPTH_FRACTION:
        return _report_unmeasured_floor(grid)
    is_occupied = _find_occupied_cells(grid.heights, part_size[0])
    min_area = min(_MIN_OCCUPIED_AREA_FRACTION * part_size[0] * part_size[1], _MAX_IGNORED_OCCUPIED_AREA)
    if _count_largest_region(is_occupied) >= max(min_area / grid.cell_size**2, _MIN_REGION_CELL_COUNT):
        message = (
            f"Something covers {is_occupied.mean():.1%} of the workspace's floor, but no part was recognized. "
            f"{_describe_best_rejection(poses)}If the bin is empty, align the workspace with its floor and walls."
        )
        return Picks(status=PickStatus.NOT_RECOGNIZED, message=message)
    if _can_hide_part(is_unknown, grid.has_depth, part_size / grid.cell_size):
        return _report_unmeasured_floor(grid)
    floor_height = float(np.median(grid.heights[~is_unknown]))
    if floor_height < -max(part_size[0] / 2, _MIN_FLOOR_TOLERANCE):
        message = (
            f"The measured floor is {-1000 * floor_height:.0f} mm below the workspace. "
            "Check that the bin is present, and that the workspace's bottom face is on its floor."
        )
        return Picks(status=PickStatus.BLIND, message=message)
    if any(rejection.pose.score >= MIN_VETO_SCORE for rejection in _list_rejections_in_workspace(poses)):
        message = f"The floor looks flat, but it may hold a part. {_describe_best_rejection(poses)}"
        return Picks(status=PickStatus.NOT_RECOGNIZED, message=message.strip())
    return Picks(status=PickStatus.EMPTY, message="The bin is empty.")


def _diagnose_without_workspace(poses: Poses, depth: np.ndarray) -> Picks:
    valid_fraction = np.count_nonzero(depth) / depth.size
    if valid_fraction < MIN_VALID_DEPTH_FRACTION:
        message = f"Only {valid_fraction:.0%} of the pixels have depth. Check the lens and the camera's distance."
        return Picks(status=PickStatus.BLIND, message=message)
    message = f"No part was recognized. {_describe_best_rejection(poses)}Detecting an empty bin needs a workspace."
    return Picks(status=PickStatus.NOT_RECOGNIZED, message=message)


def _report_unmeasured_floor(grid: _FloorGrid) -> Picks:
    occluded_fraction = (grid.has_depth & np.isnan(grid.heights)).mean()
    message = (
        f"The workspace's floor could hide a part: {1 - grid.has_depth.mean():.1%} of it has no depth or is out of "
        f"view, and {occluded_fraction:.1%} is occluded. Check the lens, the exposure and the camera's view of the bin."
    )
    return Picks(status=PickStatus.BLIND, message=message)


def _list_rejections_in_workspace(poses: Poses) -> list[Rejection]:
    workspace = poses.workspace
    return [
        rejection
        for rejection in poses.rejected
        if workspace is None or measure_workspace_margin(rejection.pose, workspace) >= 0
    ]


def _describe_best_rejection(poses: Poses) -> str:
    """Describe the best rejected candidate in sentences that end with a space; empty if there is none."""
    best = max(_list_rejections_in_workspace(poses), key=lambda rejection: rejection.pose.score, default=None)
    return "" if best is None else f"The best candidate was rejected as {best}. {best.advice} "


def _get_min_part_size(objects: Sequence[ObjectInfo]) -> np.ndarray:
    """Return the minimum over `objects` of the smallest, the middle and the largest extent."""
    return np.sort([info.size for info in objects] or [_DEFAULT_PART_SIZE]).min(axis=0)


def _sample_floor(
    depth: np.ndarray, intrinsics: Intrinsics, workspace: WorkspaceBox, T_camera_box: np.ndarray, wall_margin: float
) -> _FloorGrid:
    """Sample the floor at about the camera's resolution, excluding `wall_margin` meters along each wall."""
    half_size = np.array(workspace.size) / 2
    half_width, half_length = np.maximum(half_size[:2] - wall_margin, half_size[:2] / 2)
    camera_x, camera_y, camera_z = np.linalg.inv(T_camera_box)[:3, 3]
    camera_height = camera_z + half_size[2]
    cell_size = max(camera_height / max(intrinsics.fx, intrinsics.fy), 2 * half_size[:2].max() / _MAX_GRID_SIZE)
    x, y = np.meshgrid(np.arange(-half_width, half_width, cell_size), np.arange(-half_length, half_length, cell_size))
    points = transform_points(T_camera_box, np.dstack([x, y, np.full_like(x, -half_size[2])]))
    pixels = np.nan_to_num(intrinsics.project(points), nan=-1).astype(np.float32)
    measured = cv2.remap(depth, pixels[..., 0], pixels[..., 1], cv2.INTER_NEAREST)
    has_depth = measured > 0
    # The measured point is at this fraction of the segment from the camera to the cell.
    fractions = np.divide(measured, points[..., 2], out=np.zeros_like(x), where=has_depth)
    heights = (1 - fractions) * camera_height
    is_within_walls = (np.abs(camera_x + fractions * (x - camera_x)) <= half_width) & (
        np.abs(camera_y + fractions * (y - camera_y)) <= half_length
    )
    is_inside = has_depth & (heights <= workspace.size[2]) & (is_within_walls | (heights <= 0))
    return _FloorGrid(cell_size, np.where(is_inside, heights, np.nan), has_depth)


def _find_occupied_cells(heights: np.ndarray, part_thickness: float) -> np.ndarray:
    """Find the cells that exceed the noise about a fitted plane, or half of `part_thickness` above the nominal floor.

    The plane absorbs calibration error. The nominal floor exposes a level layer of parts, which the plane would fit.
    """
    rows, columns = np.nonzero(~np.isnan(heights))
    step = max(len(rows) // _PLANE_FIT_POINT_COUNT, 1)
    design = np.column_stack([rows[::step], columns[::step], np.ones_like(rows[::step])])
    sample = heights[rows[::step], columns[::step]]
    errors = np.abs(sample - np.median(sample))
    for _ in range(_PLANE_FIT_ITERATION_COUNT):
        is_inlier = errors <= _compute_height_threshold(errors)
        plane = np.linalg.lstsq(design[is_inlier], sample[is_inlier], rcond=None)[0]
        errors = np.abs(sample - design @ plane)
    floor = plane[0] * np.arange(heights.shape[0])[:, None] + plane[1] * np.arange(heights.shape[1]) + plane[2]
    return heights > np.minimum(floor + _compute_height_threshold(errors), part_thickness / 2)


def _compute_height_threshold(errors: np.ndarray) -> float:
    return max(_HEIGHT_THRESHOLD_STDS * _MEDIAN_TO_STD * float(np.median(errors)), _MIN_HEIGHT_THRESHOLD)


def _can_hide_part(is_unknown: np.ndarray, has_depth: np.ndarray, part_size: np.ndarray) -> bool:
    """Return whether the unknown cells could be, or conceal, a part whose ascending extents in cells are `part_size`.

    A region along a wall is usually its stereo shadow, so there the width counts rather than the area. An
    occluded region, which has depth, can also conceal a part that stands on its edge.
    """
    thickness, width = (max(round(extent / 2), 2) for extent in part_size[:2])
    if _contains_square(is_unknown, width) or _contains_square(is_unknown & has_depth, thickness):
        return True
    min_cell_count = max(_MIN_UNKNOWN_AREA_FRACTION * part_size[0] * part_size[1], _MIN_REGION_CELL_COUNT)
    return _count_largest_region(is_unknown[width:-width, width:-width]) >= min_cell_count


def _contains_square(mask: np.ndarray, size: int) -> bool:
    return bool(cv2.erode(mask.view(np.uint8), np.ones((size, size), np.uint8), borderValue=0).any())


def _count_largest_region(mask: np.ndarray) -> int:
    """Count the cells of the largest 4-connected region of `mask`."""
    if not mask.any():
        return 0
    statistics = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)[2]
    return int(statistics[1:, cv2.CC_STAT_AREA].max())
