"""Polar crops around surface points, in which a rotation about the viewing ray is a cyclic shift.

A seed is a measured surface point. Its depth fixes the crop's scale, so a template needs no search over scales. Lengths
are in diameters.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..geometry.crop import CropFrame
from ..geometry.image_sampling import FrameBatch
from ..tensor_ops import gather_columns

DEPTH_WARP_SCALE = 0.1
"""Relative depth z is binned as asinh(z / DEPTH_WARP_SCALE), so that the bins widen with the distance from the seed."""
DEPTH_BIN_SPACING = 0.5
DEPTH_BIN_CENTERS = tuple(DEPTH_BIN_SPACING * index for index in range(-4, 6))
"""Warped depths. The last bin includes all farther depths. An occluder before the first bin activates none."""
POLAR_CHANNEL_COUNT = len(DEPTH_BIN_CENTERS) + 1
"""The depth bins, followed by the similarity to the seed's color."""

SEED_RAY_OFFSET = 0.003
"""In radians. A seed averages its pixel with four pixels at this diagonal offset."""
MIN_SEED_DEPTH = 1e-3
"""In meters. A seed without a measurement has this depth, so that its ray stays defined."""
LOG_COLOR_FLOOR = 0.04
BRIGHTNESS_DISCOUNT = 0.6
"""The fraction of the log-brightness that color distances ignore, because shading changes it."""
COLOR_DISTANCE_SCALE = 0.25
"""The log-color distance at which the similarity is 0.5."""


@dataclass(frozen=True)
class PolarGrid:
    """The sample positions of a polar crop: equally spaced rings and angles."""

    first_radius: float
    ring_spacing: float
    ring_count: int
    angle_count: int

    def compute_radii(self) -> Tensor:
        """Compute the (ring_count,) radii."""
        return self.first_radius + self.ring_spacing * torch.arange(self.ring_count)

    def compute_angles(self) -> Tensor:
        """Compute the (angle_count,) angles from the x axis toward the y axis, in radians."""
        return torch.arange(self.angle_count) * (2 * math.pi / self.angle_count)

    def compute_points(self) -> Tensor:
        """Compute the (3, angle_count, ring_count) points on the plane z = 0."""
        angles = self.compute_angles()
        return torch.stack([angles.cos(), angles.sin(), torch.zeros_like(angles)])[..., None] * self.compute_radii()


class Seeds(NamedTuple):
    """The centers of b × n polar crops."""

    points: Tensor
    """(b, 3, n) in the camera frame, in meters."""
    colors: Tensor
    """(b, 3, n) in 0..1."""

    @classmethod
    def from_rays(cls, frames: FrameBatch, rays: Tensor) -> "Seeds":
        """Measure the surface on (b, 3, n) `rays` at z = 1."""
        offsets = torch.tensor([[0, 1, -1, 1, -1], [0, 1, 1, -1, -1], [0, 0, 0, 0, 0.0]], device=rays.device)
        colors, depths = frames.sample_nearest((rays[:, :, None] + SEED_RAY_OFFSET * offsets[..., None]).flatten(2))
        colors, depths = (values.unflatten(2, (offsets.shape[1], -1)) for values in (colors, depths))
        mean_depths = depths.sum(2) / depths.sign().sum(2).clamp(min=1)
        return cls(rays * mean_depths.clamp(min=MIN_SEED_DEPTH), colors.mean(2))

    def gather(self, indices: Tensor) -> "Seeds":
        """Select the seeds at (b, m) `indices`."""
        return Seeds(gather_columns(self.points, indices), gather_columns(self.colors, indices))

    def create_crop_frames(self, diameters: Tensor) -> CropFrame:
        """Create the b × n crop frames, in row-major order, for (b, 1, 1) `diameters` in meters."""
        seed_diameters = diameters * torch.ones_like(self.points[:, :1])
        return CropFrame.from_centers(self.points.mT.reshape(-1, 3, 1), seed_diameters.reshape(-1, 1, 1))


def compute_polar_features(frames: FrameBatch, seeds: Seeds, diameters: Tensor, grid_points: Tensor) -> Tensor:
    """Sample a polar crop around each seed.

    A weighted sum of the depth bins is any piecewise linear function of the depth, so a linear filter on these features
    is a robust cost that treats occlusion, free space and missing depth differently.

    Args:
        frames: One frame.
        seeds: The crops' centers.
        diameters: (b, 1, 1) in meters.
        grid_points: (3, angle_count, ring_count) from `PolarGrid.compute_points`.

    Returns:
        (b, angle_count, POLAR_CHANNEL_COUNT, ring_count, n) features in 0..1.
    """
    row_count, _, seed_count = seeds.points.shape
    _, angle_count, ring_count = grid_points.shape
    targets = seeds.create_crop_frames(diameters).to_camera_points(grid_points.flatten(1))
    targets = targets.reshape(row_count, seed_count, -1).mT.reshape(row_count, 3, -1)
    colors, depths = frames.sample_nearest(targets)
    sample_shape = (row_count, angle_count, 1, ring_count, -1)

    # Missing depth is 0, which is far in front of the seed and so activates no bin.
    depth_ratios = (depths / targets[:, 2:].clamp(min=MIN_SEED_DEPTH)).reshape(sample_shape)
    distances = seeds.points.norm(dim=1, keepdim=True) / diameters
    depth_bins = _encode_depths((depth_ratios - 1) * distances[:, None, None])

    colors = colors.unflatten(2, (angle_count * ring_count, -1))
    differences = (colors + LOG_COLOR_FLOOR).log() - (seeds.colors[:, :, None] + LOG_COLOR_FLOOR).log()
    differences = differences - BRIGHTNESS_DISCOUNT * differences.mean(1, keepdim=True)
    similarities = COLOR_DISTANCE_SCALE**2 / (COLOR_DISTANCE_SCALE**2 + differences.square().sum(1))
    return torch.cat([depth_bins, similarities.reshape(sample_shape)], 2)


def warp_depths(relative_depths: Tensor) -> Tensor:
    """Compute asinh(`relative_depths` / DEPTH_WARP_SCALE), without cancellation for negative values."""
    scaled = relative_depths / DEPTH_WARP_SCALE
    return scaled.sign() * (scaled.abs() + (scaled.square() + 1).sqrt()).log()


def _encode_depths(relative_depths: Tensor) -> Tensor:
    """Expand the third-last axis to the depth bins, by linear interpolation between their centers."""
    positions = warp_depths(relative_depths).clamp(max=DEPTH_BIN_CENTERS[-1]) / DEPTH_BIN_SPACING
    centers = torch.tensor(DEPTH_BIN_CENTERS, device=positions.device)[:, None, None] / DEPTH_BIN_SPACING
    return (1 - (positions - centers).abs()).clamp(min=0)
