"""Collision tests of a gripper's swept volume against a depth image and a bin.

Space is free only if the camera saw through it: in front of the measured depth of its pixel. The one exception is the
space above the ceiling, which is the workspace's rim. There, only measured surfaces and their shadows are obstacles.
Without a workspace, the ceiling is the nearest measured depth, and applies only outside the image.
"""

import math
from functools import lru_cache

import numpy as np

from ..estimation.workspace import WorkspaceBox
from ..geometry.intrinsics import Intrinsics, compute_pixel_rays
from ..geometry.transforms import transform_points
from .depth_filtering import downsample_depth, fill_narrow_gaps
from .picks import BlockReason
from .swept_volume import Prism, SweptVolume

_CEILING_SAMPLE_STRIDE = 8
_PROBE_REASONS = np.array([None, BlockReason.UNKNOWN_SPACE, BlockReason.DEPTH_COLLISION, BlockReason.BIN_COLLISION])
"""By ascending precedence."""


class CollisionScene:
    """The obstacles of one frame, in the camera frame.

    Args:
        depth: (height, width) float32 z in meters, and 0 where unmeasured. It may be modified in place.
        intrinsics: The camera.
        part_distance: The z of the parts in meters, which determines the size of a pixel.
        workspace: The bin, if there is one.
        T_camera_box: The 4×4 pose of `workspace`.
        depth_correction: A factor for `depth`.

    Attributes:
        up: The (3,) unit vector from the floor toward the rim or, without a workspace, toward the camera.
    """

    def __init__(
        self,
        depth: np.ndarray,
        intrinsics: Intrinsics,
        part_distance: float,
        workspace: WorkspaceBox | None,
        T_camera_box: np.ndarray | None,
        depth_correction: float = 1,
    ) -> None:
        depth, intrinsics = downsample_depth(depth, intrinsics, part_distance)
        fill_narrow_gaps(depth, intrinsics, part_distance)
        if depth_correction != 1:
            depth *= np.float32(depth_correction)
        self._depth = depth
        self._intrinsics = intrinsics
        self._image_size = np.array([intrinsics.width, intrinsics.height])
        if workspace is None or T_camera_box is None:
            sample = depth[::_CEILING_SAMPLE_STRIDE, ::_CEILING_SAMPLE_STRIDE]
            self.up = np.array([0.0, 0.0, -1.0])
            self._ceiling_height = -float(sample.min(where=sample > 0, initial=part_distance))
            self._max_unknown_height = math.inf
            self._bin_planes = np.zeros((0, 4))
        else:
            self.up = T_camera_box[:3, 2]
            self._ceiling_height = float(self.up @ T_camera_box[:3, 3]) + workspace.size[2] / 2
            self._max_unknown_height = self._ceiling_height
            self._bin_planes = _build_bin_planes(workspace, T_camera_box)

    def test_probes(self, volume: SweptVolume, T_camera_tool: np.ndarray) -> list[BlockReason | None]:
        """Test the volume's probes at (n, 4, 4) tool poses at once. A pose that passes still needs `test_volume`."""
        probe_count = len(volume.probes)
        matrix_rows = T_camera_tool[:, :3].transpose(1, 0, 2).reshape(-1, 4)
        coordinates = matrix_rows @ np.vstack([volume.probes.T, np.ones(probe_count)])
        points = coordinates.reshape(3, -1).T
        heights = points @ self.up
        is_below_ceiling = heights < self._ceiling_height
        columns, rows = self._intrinsics.project(points).T + 0.5
        in_image = self._are_in_image(columns, rows)
        depth = self._depth[np.where(in_image, rows, 0).astype(int), np.where(in_image, columns, 0).astype(int)]
        is_unknown = np.where(in_image, (depth == 0) & (heights < self._max_unknown_height), is_below_ceiling)
        is_occluded = in_image & (depth > 0) & (points[:, 2] > depth)
        hits_bin = is_below_ceiling & self._are_outside_bin(points)
        reason_indices = np.where(hits_bin, 3, np.where(is_occluded, 2, is_unknown))
        return _PROBE_REASONS[reason_indices.reshape(-1, probe_count).max(axis=1)].tolist()

    def test_volume(self, volume: SweptVolume, T_camera_tool: np.ndarray) -> BlockReason | None:
        """Test the whole volume at one 4×4 tool pose, against every pixel. Return None if it is collision-free."""
        vertices = transform_points(T_camera_tool, volume.vertices)
        low_points = self._clip_to_ceiling(vertices, volume.edges)
        if self._are_outside_bin(low_points).any():
            return BlockReason.BIN_COLLISION
        pixels = self._intrinsics.project(np.concatenate([vertices, low_points])) + 0.5
        if not self._are_in_image(*pixels[len(vertices) :].T).all():
            return BlockReason.UNKNOWN_SPACE
        pixels = pixels[: len(vertices)]
        # A vertex behind the camera projects to NaN, for which fmax and fmin select the whole image.
        starts = np.fmax(np.minimum.reduceat(pixels, volume.vertex_offsets) - 1, 0)
        stops = np.fmin(np.maximum.reduceat(pixels, volume.vertex_offsets) + 2, self._image_size)
        rectangles = np.hstack([starts, stops]).clip(0, self._image_size.max()).astype(int).tolist()
        max_depths = np.maximum.reduceat(vertices[:, 2], volume.vertex_offsets).tolist()
        min_heights = np.minimum.reduceat(vertices @ self.up, volume.vertex_offsets).tolist()
        for prism, rectangle, max_depth, min_height in zip(
            volume.prisms, rectangles, max_depths, min_heights, strict=True
        ):
            reason = self._test_prism(prism, T_camera_tool, rectangle, max_depth, min_height)
            if reason is not None:
                return reason
        return None

    def _test_prism(
        self, prism: Prism, T_camera_tool: np.ndarray, rectangle: list[int], max_depth: float, min_height: float
    ) -> BlockReason | None:
        """Cast the rays of the pixels in `rectangle` whose free space ends before the prism's `max_depth`."""
        left, top, right, bottom = rectangle
        depth = self._depth[top:bottom, left:right]
        may_collide = depth < max_depth
        if min_height >= self._max_unknown_height:
            may_collide &= depth > 0
        rectangle_indices = np.flatnonzero(may_collide)
        if not len(rectangle_indices):
            return None
        width = self._intrinsics.width
        pixel_indices = rectangle_indices + rectangle_indices // depth.shape[1] * (width - depth.shape[1])
        pixel_indices += top * width + left
        rays = _compute_flat_pixel_rays(self._intrinsics).take(pixel_indices, axis=0).T
        measured = self._depth.take(pixel_indices)
        R_tool_camera = T_camera_tool[:3, :3].T
        origin = -R_tool_camera @ T_camera_tool[:3, 3]
        entries, exits = prism.intersect_rays(origin, R_tool_camera.astype(np.float32) @ rays)
        hits = np.flatnonzero(exits > np.maximum(entries, measured))
        if not len(hits):
            return None
        if measured[hits].any():
            return BlockReason.DEPTH_COLLISION
        slopes = self.up @ rays[:, hits]
        min_hit_height = np.minimum(slopes * entries[hits], slopes * exits[hits]).min()
        return BlockReason.UNKNOWN_SPACE if min_hit_height < self._max_unknown_height else None

    def _clip_to_ceiling(self, vertices: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Return the (n, 3) vertices of the part of the polytopes that is below the ceiling."""
        heights = vertices @ self.up - self._ceiling_height
        is_below = heights < 0
        starts, ends = edges[:, is_below[edges[0]] != is_below[edges[1]]]
        fractions = heights[starts] / (heights[starts] - heights[ends])
        crossings = vertices[starts] + fractions[:, None] * (vertices[ends] - vertices[starts])
        return np.concatenate([vertices[is_below], crossings])

    def _are_outside_bin(self, points: np.ndarray) -> np.ndarray:
        return (self._bin_planes[:, :3] @ points.T > self._bin_planes[:, 3:]).any(axis=0)

    def _are_in_image(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (columns >= 0) & (columns < self._intrinsics.width) & (rows >= 0) & (rows < self._intrinsics.height)


def _build_bin_planes(workspace: WorkspaceBox, T_camera_box: np.ndarray) -> np.ndarray:
    """Build (n, 4) outward normals and offsets of the floor and the walls, in the camera frame."""
    normals_box = np.array([(0, 0, -1), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)])
    if not workspace.has_walls:
        normals_box = normals_box[:1]
    normals = normals_box @ T_camera_box[:3, :3].T
    return np.column_stack([normals, normals @ T_camera_box[:3, 3] + np.abs(normals_box) @ workspace.size / 2])


@lru_cache(maxsize=4)
def _compute_flat_pixel_rays(intrinsics: Intrinsics) -> np.ndarray:
    """Compute the (height * width, 3) float32 point at z = 1 of every pixel."""
    return compute_pixel_rays(intrinsics).astype(np.float32).reshape(-1, 3)
