"""Reprojection of a depth image onto the color camera's pixels.

Only the translation between the two cameras causes occlusion. So the depth is first splatted, with a z-buffer, into an
intermediate view that has the color camera's position but the depth camera's axes and focal length. The remaining
rotation, scale and distortion form one fixed lookup table, which cannot leave holes.
"""

from functools import lru_cache

import cv2
import numpy as np

from .intrinsics import Intrinsics, compute_pixel_rays

_MIN_DEPTH = 1e-4
_MIN_CRACK_DEPTH_RATIO = 1.03
"""A pixel that is farther than its neighbors by this ratio is a crack in their surface."""


def align_depth(
    depth: np.ndarray, depth_intrinsics: Intrinsics, color_intrinsics: Intrinsics, T_color_depth: np.ndarray
) -> np.ndarray:
    """Reproject `depth` from the depth camera to the color camera.

    Args:
        depth: float32 z in meters in the depth camera, and 0 where unmeasured.
        depth_intrinsics: The depth camera's intrinsics.
        color_intrinsics: The color camera's intrinsics.
        T_color_depth: The 4×4 pose of the depth camera in the color camera's frame.

    Returns:
        float32 z in meters in the color camera, at the color image's size, and 0 where unmeasured.
    """
    return _get_aligner(depth_intrinsics, color_intrinsics, tuple(T_color_depth.flat)).align_depth(depth)


class _DepthAligner:
    """The precomputed tables of one camera pair."""

    def __init__(self, depth_intrinsics: Intrinsics, color_intrinsics: Intrinsics, T_color_depth: np.ndarray) -> None:
        R_color_depth = T_color_depth[:3, :3]
        focal_lengths = np.array([depth_intrinsics.fx, depth_intrinsics.fy])
        principal_point = np.array([depth_intrinsics.cx, depth_intrinsics.cy])
        image_size = np.array([depth_intrinsics.width, depth_intrinsics.height])

        # The lookup table from color pixels to the intermediate view.
        rays = compute_pixel_rays(color_intrinsics) @ R_color_depth
        ray_z = np.maximum(rays[..., 2:], 1e-6)
        lookup = np.clip(np.rint(rays[..., :2] / ray_z * focal_lengths + principal_point), -image_size, 2 * image_size)
        view_corner = lookup.min(axis=(0, 1)) - 2  # The border receives the points that miss the color image.
        self._view_width, self._view_height = map(int, lookup.max(axis=(0, 1)) - view_corner + 3)
        self._lookup = (lookup - view_corner).astype(np.int16)
        self._depth_gain = (1 / ray_z[..., 0]).astype(np.float32)

        # A point at depth z projects to (pixel * z + f * t_xy) / (z + t_z), which is pixel + parallax / (z + t_z).
        translation = R_color_depth.T @ T_color_depth[:3, 3]
        view_origin = principal_point - view_corner + 0.5
        pixels = compute_pixel_rays(depth_intrinsics)[..., :2] * focal_lengths
        parallax = translation[:2] * focal_lengths - pixels * translation[2]
        self._view_pixels = np.moveaxis(pixels + view_origin, -1, 0).astype(np.float32, order="C")
        self._parallax = np.moveaxis(parallax, -1, 0).astype(np.float32, order="C")
        self._translation_z = np.float32(translation[2])

    def align_depth(self, depth: np.ndarray) -> np.ndarray:
        inverse_depth = self._splat_inverse_depth(depth)
        _fill_cracks(inverse_depth)
        view_depth = np.divide(1, inverse_depth, out=inverse_depth, where=inverse_depth > 0)
        remapped = cv2.remap(view_depth, self._lookup, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
        return remapped * self._depth_gain

    def _splat_inverse_depth(self, depth: np.ndarray) -> np.ndarray:
        is_valid = depth > max(0, _MIN_DEPTH - self._translation_z)
        inverse_depth = is_valid / np.maximum(depth + self._translation_z, np.float32(_MIN_DEPTH))
        projected = self._parallax * inverse_depth
        projected += self._view_pixels
        columns = np.clip(projected[0], 0, self._view_width - 1, out=projected[0]).astype(np.int32)
        rows = np.clip(projected[1], 0, self._view_height - 1, out=projected[1]).astype(np.int32)
        view = np.zeros((self._view_height, self._view_width), np.float32)
        np.maximum.at(view.ravel(), (rows * self._view_width + columns).ravel(), inverse_depth.ravel())
        view[[0, -1]] = 0
        view[:, [0, -1]] = 0
        return view


@lru_cache(maxsize=4)
def _get_aligner(
    depth_intrinsics: Intrinsics, color_intrinsics: Intrinsics, T_color_depth: tuple[float, ...]
) -> _DepthAligner:
    return _DepthAligner(depth_intrinsics, color_intrinsics, np.reshape(T_color_depth, (4, 4)))


def _fill_cracks(inverse_depth: np.ndarray) -> None:
    """Fill, in place, the one-pixel cracks that splatting leaves in a stretched surface."""
    closed = cv2.morphologyEx(inverse_depth, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    np.copyto(inverse_depth, closed, where=closed > inverse_depth * np.float32(_MIN_CRACK_DEPTH_RATIO))
