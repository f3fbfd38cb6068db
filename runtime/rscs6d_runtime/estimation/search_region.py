"""The restriction of a search to an image mask and a workspace."""

from collections.abc import Iterable

import cv2
import numpy as np

from ..geometry.intrinsics import Intrinsics
from ..geometry.transforms import transform_points
from ..gpu_frame import AnyFrame
from ..pose import Pose, Rejection, RejectionReason, compute_camera_center, get_pose_context, get_pose_patch
from .workspace import UNIT_BOX_EDGES, WorkspaceBox, compute_box_pose

MIN_MASK_OVERLAP = 0.5
"""A pose is inside a mask if more than this fraction of its visible pixels is."""
FLOOR_TOLERANCE = 0.005
"""The distance in meters by which the estimated center of a thin part may be below the workspace's floor."""

_MIN_EDGE_DEPTH = 0.01
_POINTS_PER_EDGE = 8
"""Lens distortion bends the edges."""


class SearchRegion:
    """The `mask` and `workspace` arguments of one frame. Either may be None."""

    def __init__(self, frame: AnyFrame, mask: np.ndarray | None, workspace: WorkspaceBox | None) -> None:
        self.workspace = workspace
        self._mask = None if mask is None else np.asarray(mask)
        self._intrinsics = frame.intrinsics
        self._T_camera_box = np.eye(4) if workspace is None else compute_box_pose(workspace, frame.T_base_camera)

    def build_detection_mask(self, max_diameter: float) -> np.ndarray | None:
        """Build the (height, width) mask of the pixels that can show an object of the region; None for all pixels."""
        if self.workspace is None:
            return self._mask
        edges = transform_points(self._T_camera_box, UNIT_BOX_EDGES * np.add(self.workspace.size, max_diameter))
        box_mask = _render_convex_mask(edges, self._intrinsics)
        return box_mask if self._mask is None else np.logical_and(box_mask, self._mask)

    def partition_poses(self, poses: Iterable[Pose]) -> tuple[list[Pose], list[Rejection]]:
        """Return the `poses` that are inside the region, and a rejection for each of the others."""
        rejections = {pose: self._test_workspace(pose) or self._test_mask(pose) for pose in poses}
        inside = [pose for pose, rejection in rejections.items() if rejection is None]
        return inside, [rejection for rejection in rejections.values() if rejection is not None]

    def _test_workspace(self, pose: Pose) -> Rejection | None:
        if self.workspace is None:
            return None
        margin = measure_workspace_margin(pose, self.workspace)
        return None if margin >= 0 else Rejection(pose, RejectionReason.OUTSIDE_WORKSPACE, margin, 0.0)

    def _test_mask(self, pose: Pose) -> Rejection | None:
        if self._mask is None:
            return None
        region, _, visible = get_pose_patch(pose)
        overlap = np.count_nonzero(self._mask[region][visible]) / max(int(visible.sum()), 1)
        if overlap > MIN_MASK_OVERLAP:
            return None
        return Rejection(pose, RejectionReason.OUTSIDE_MASK, overlap, MIN_MASK_OVERLAP)


def measure_workspace_margin(pose: Pose, workspace: WorkspaceBox) -> float:
    """Measure the distance in meters from the object's center to the nearest face of `workspace`; negative outside."""
    T_camera_box = compute_box_pose(workspace, get_pose_context(pose).frame.T_base_camera)
    center = transform_points(np.linalg.inv(T_camera_box), compute_camera_center(pose))
    half_size = np.array(workspace.size) / 2
    return float(np.minimum(half_size - center, center + half_size + (0, 0, FLOOR_TOLERANCE)).min())


def _render_convex_mask(edges: np.ndarray, intrinsics: Intrinsics) -> np.ndarray:
    """Render the convex hull of (n, 2, 3) camera-frame `edges`. A hull that reaches the camera covers every pixel."""
    shape = (intrinsics.height, intrinsics.width)
    if edges[..., 2].min() < _MIN_EDGE_DEPTH:
        return np.ones(shape, np.uint8)
    pixels = intrinsics.project(np.linspace(edges[:, 0], edges[:, 1], _POINTS_PER_EDGE)).reshape(-1, 2)
    return cv2.fillConvexPoly(np.zeros(shape, np.uint8), cv2.convexHull(pixels.round().astype(np.int32)), (1,))
