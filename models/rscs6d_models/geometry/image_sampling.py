"""Projection of 3D points into RGB-D frames, and sampling of color and depth at their pixels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .camera_tensor import get_image_size, get_image_width, split_camera

UNDISTORTION_ITERATIONS = 3
MAX_RAY_SLOPE = 3
"""The limit of |x / z| and |y / z| to which rays are clamped before distortion."""
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class FrameBatch(NamedTuple):
    """RGB-D frames in the format of the runtime's graph inputs.

    A single frame serves any number of point sets. With several frames, the b point sets are divided into equal
    consecutive groups, one for each frame, and `camera` has one row for each point set.
    """

    color: Tensor
    """(frame_count, h, w) packed int32 color."""
    depth: Tensor
    """(frame_count, h, w) meters; 0 where there is no measurement."""
    camera: Tensor
    """(1 or b, 15); see `camera_tensor`."""
    rgbd_offset: Tensor | None = None
    """(b, 2, 1) integer pixel offset from depth to color, which compensates for misregistration of the two images."""

    def sample_nearest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Sample the pixels nearest to the projections of (b, 3, n) camera-frame `points`.

        Returns:
            color: (b, 3, n) in 0..1.
            depth: (b, 1, n) meters; 0 outside the image.
        """
        pixels, in_image = self.project_points(points)
        color, depth = self._gather_rgbd(pixels.round(), 0)
        return unpack_color(color), depth * in_image.round()

    def sample_bilinear(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Interpolate the frames at the projections of (b, 3, n) camera-frame `points`.

        All outputs are continuous in `points`. With nearest-pixel sampling, iterative refinement amplifies a rounding
        difference between two backends to 0.1°.

        Returns:
            color: (b, 3, n) in 0..1.
            depth: (b, 1, n) meters, interpolated over the pixels that have a measurement.
            valid: (b, 1, n) validity of `depth` in 0..1.
            in_image: (b, 1, n), as from `project_points`.
        """
        pixels, in_image = self.project_points(points)
        top_left = pixels.floor()
        corners = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1.0]], device=points.device)[..., None]
        corner_x, corner_y = corners.unbind(1)
        color, depth = self._gather_rgbd(top_left, corner_x + corner_y * get_image_width(self.camera)[..., None])

        fraction_x, fraction_y = (pixels - top_left).split(1, dim=1)
        # A corner's weight is the area of the rectangle between the point and the opposite corner.
        weights = ((fraction_x - (1 - corner_x)) * (fraction_y - (1 - corner_y))).abs()
        color = (unpack_color(color.flatten(1)[:, None]).unflatten(2, (4, -1)) * weights[:, None]).sum(2)
        valid = (depth.sign() * weights).sum(1, keepdim=True)
        depth = (depth * weights).sum(1, keepdim=True) / valid.clamp(min=1e-9)
        return color, depth, valid * in_image, in_image

    def sample_detector_input(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Sample a single frame's packed color and depth, each (1, h, w), on the grid of `rows` × `columns`."""
        indices = rows.reshape(1, -1, 1) * self.depth.shape[2] + columns.reshape(1, 1, -1)
        return gather_flat(self.color, indices), gather_flat(self.depth, indices)

    def distort_rays(self, rays: Tensor) -> Tensor:
        """Apply OpenCV's rational and tangential distortion to (b, 2, n) `rays` at z = 1."""
        distortion = split_camera(self.camera).distortion
        numerator_terms, tangential, denominator_terms, max_r2 = distortion.split([3, 2, 3, 1], dim=1)
        # The numerator and the denominator are two channels of one polynomial, which halves its ONNX nodes.
        linear, quadratic, cubic = torch.stack([numerator_terms, denominator_terms], 1).unbind(2)
        r2 = torch.minimum((rays * rays).sum(1, keepdim=True), max_r2)
        numerator, denominator = (1 + r2 * (linear + r2 * (quadratic + r2 * cubic))).split(1, dim=1)
        scale = numerator / denominator + (2 * tangential * rays).sum(1, keepdim=True)
        return rays * scale + tangential * r2

    def undistort_rays(self, rays: Tensor) -> Tensor:
        """Invert `distort_rays` by fixed-point iteration, accurately enough to center a crop."""
        estimate = rays
        for _ in range(UNDISTORTION_ITERATIONS):
            estimate = estimate + rays - self.distort_rays(estimate)
        return estimate

    def unproject_pixels(self, pixels: Tensor) -> Tensor:
        """Convert (b, 2, n) `pixels` to rays at z = 1, without removing the distortion."""
        intrinsics = split_camera(self.camera)
        return (pixels - intrinsics.principal_point) / intrinsics.focal_lengths

    def project_points(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Project (b, 3, n) camera-frame `points` into the image.

        Returns:
            pixels: (b, 2, n), clamped so that all four bilinear neighbors are inside the image.
            in_image: (b, 1, n); 1 inside the image, falling to 0 one pixel outside it.
        """
        intrinsics = split_camera(self.camera)
        lateral_positions, z = points.split(2, dim=1)
        rays = (lateral_positions / z.clamp(min=1e-3)).clamp(-MAX_RAY_SLOPE, MAX_RAY_SLOPE)
        pixels = self.distort_rays(rays) * intrinsics.focal_lengths + intrinsics.principal_point
        clamped = torch.minimum(pixels.clamp(min=0), intrinsics.image_size - 1.01)
        return clamped, (1 - (pixels - clamped).abs().sum(1, keepdim=True)).clamp(min=0)

    def compute_flat_indices(self, pixels: Tensor) -> Tensor:
        """Convert (b, 2, n) integer `pixels`, or differences of them, to (b, 1, n) indices into a flattened image."""
        strides = F.pad(get_image_width(self.camera), (1, 0), value=1)
        return (pixels * strides[..., None]).sum(1, keepdim=True)

    def _gather_rgbd(self, pixels: Tensor, index_offsets: Tensor | int) -> tuple[Tensor, Tensor]:
        """Gather packed color and depth at integer `pixels`, with `index_offsets` added to their flat indices."""
        indices = self.compute_flat_indices(pixels) + index_offsets
        return gather_flat(self.color, self._apply_rgbd_offset(indices)), gather_flat(self.depth, indices)

    def _apply_rgbd_offset(self, indices: Tensor) -> Tensor:
        """Convert flat `indices` of the depth image to those of the color image."""
        if self.rgbd_offset is None:
            return indices
        width, height = get_image_size(self.camera)[..., None].split(1, dim=1)
        color_indices = indices + self.compute_flat_indices(self.rgbd_offset)
        return torch.minimum(color_indices.clamp(min=0), width * height - 1)


def unpack_color(packed: Tensor) -> Tensor:
    """Unpack (b, 1, n) int32 color to (b, 3, n) in 0..1.

    Float32 represents the 24 bits exactly. Each channel is the fractional part that remains after the value is scaled
    so that the more significant bytes are its integer part.
    """
    scaled = packed.float() * torch.tensor([[2.0**-8], [2.0**-16], [2.0**-24]], device=packed.device)
    return scaled - scaled.floor()


def unpack_color_image(packed: Tensor) -> Tensor:
    """Unpack (b, h, w) int32 color to (b, 3, h, w) in 0..1."""
    return unpack_color(packed.flatten(1)[:, None]).unflatten(2, packed.shape[1:])


def normalize_imagenet(color: Tensor) -> Tensor:
    """Normalize (b, 3, h, w) `color` in 0..1 with the ImageNet statistics that pretrained networks expect."""
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=color.device)[..., None, None]
    return (color - mean) / std


def gather_flat(image: Tensor, indices: Tensor) -> Tensor:
    """Gather a (frame_count, h, w) `image` at flat `indices`, whose rows are divided equally among the frames."""
    return image.flatten(1).gather(1, indices.int().reshape(image.shape[0], -1)).reshape(indices.shape)
