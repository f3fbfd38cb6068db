"""The depth residuals and sub-pixel color edges that the polish stage fits.

The images are sampled once, at the refined pose, whose error is small enough for the residuals to be linear in the
unknowns. Lengths are in diameters, and vectors are in the camera frame.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..geometry.camera_tensor import get_focal_lengths, get_image_size
from ..geometry.image_sampling import FrameBatch, gather_flat, unpack_color
from ..geometry.object_geometry import ObjectGeometry
from ..solvers.rigid import compute_cross_product
from .base import MIN_OBJECT_DEPTH, compute_camera_position

UNKNOWN_COUNT = 9
"""Translation (3), rotation (3), the remaining RGB-D offset (2), and the dilation of the contour in color."""
NEAREST_VIEW_COUNT = 8
"""The number of views whose templates are combined."""

MAX_DEPTH_DIFFERENCE = 0.1
"""A surface point's weight falls to 0 at this distance from the measured depth."""
LATERAL_NOISE_RATIO = 0.15
"""The ratio of a depth measurement's error across its ray to its error along the ray."""
GRAZING_COSINE = 0.05
"""The cosine between a surface normal and its ray at which the point's weight is halved."""

LINE_RADIUS = 6
"""The number of samples on each side of a search line's center. The outer two only provide contrasts."""
LINE_SPACING = 0.008
"""The distance between a line's samples, before it is rounded to whole pixels."""
OCCLUSION_PROBE_DISTANCE = 0.025
"""The distance outside the contour at which the depth is tested for an occluder."""
OCCLUSION_MARGIN = 0.07
"""A line's weight decreases if the probed depth is nearer by this much, and is 0 at twice as much."""
MAX_CONTOUR_TILT = 0.15
"""The cosine between a contour normal of a neighboring view and its ray at which the line's weight is halved."""

# Contrasts are distances between RGB colors in 0..1, two samples apart.
NOISE_CONTRAST = 0.02
"""A lower contrast is never an edge."""
HALF_STRENGTH_CONTRAST = 0.045
PEAK_TRANSITION_CONTRAST = 0.002
"""The range over which a peak passes from one sample to the next, so that its weight is continuous in the colors."""


class TemplatePoints(NamedTuple):
    """The posed points of several views' templates. Each field is (b, 3, n)."""

    positions: Tensor
    lever_arms: Tensor
    """The positions relative to the object's center."""
    normals: Tensor


class DepthMeasurements(NamedTuple):
    """The point-to-plane residuals of n surface points, scaled to equal noise."""

    jacobian: Tensor
    """(b, UNKNOWN_COUNT, n)."""
    residuals: Tensor
    """(b, 1, n)."""
    weights: Tensor
    """(b, 1, n) in 0..1."""


class EdgeMeasurements(NamedTuple):
    """Up to k color edges on each of m search lines that cross the contour."""

    jacobian: Tensor
    """(b, UNKNOWN_COUNT, m)."""
    positions: Tensor
    """(b, k, m) distances from the contour along its outward normal."""
    strengths: Tensor
    """(b, k, m) in 0..1; 0 where there is no edge."""
    weights: Tensor
    """(b, 1, m) in 0..1."""


def measure_residuals(
    geometry: ObjectGeometry,
    frames: FrameBatch,
    object_indices: Tensor,
    R: Tensor,
    t: Tensor,
    diameter: Tensor,
    rgbd_offset: Tensor,
) -> tuple[DepthMeasurements, EdgeMeasurements]:
    """Compare the templates of the views nearest to each pose with the frames.

    Args:
        geometry: The objects' lookup tables.
        frames: The RGB-D frames.
        object_indices: (b,).
        R: (b, 3, 3).
        t: (b, 3, 1), with respect to the color image.
        diameter: (b, 1, 1) meters.
        rgbd_offset: (b, 2) offset from depth to color in radians.
    """
    view_indices = geometry.find_nearest_views(object_indices, compute_camera_position(R, t), NEAREST_VIEW_COUNT)
    surface = _pose_templates(geometry.surface_templates, view_indices, R, t)
    contour = _pose_templates(geometry.contour_templates, view_indices, R, t)
    rays = F.normalize(contour.positions, dim=1)
    tilt = (contour.normals * rays).sum(1, keepdim=True)
    contour = contour._replace(normals=contour.normals - tilt * rays)

    probe_positions = contour.positions + OCCLUSION_PROBE_DISTANCE * contour.normals
    depth_positions = torch.cat([surface.positions, probe_positions], 2)
    pixels, _ = frames.project_points(torch.cat([depth_positions, contour.positions], 2))
    depth_pixels, contour_pixels = pixels.split(depth_positions.shape[2], 2)
    focal_lengths = get_focal_lengths(frames.camera)[..., None]
    depth = _sample_depth(frames, depth_pixels - rgbd_offset[..., None] * focal_lengths)
    valid = depth.sign()
    differences = (depth / diameter - depth_positions[:, 2:]) * valid
    surface_count = surface.positions.shape[2]
    surface_differences, probe_differences = differences.split(surface_count, 2)

    spacing = (LINE_SPACING * focal_lengths / t[:, 2:].clamp(min=MIN_OBJECT_DEPTH)).round().clamp(min=1)
    distance_gradient = contour.normals[:, :2] * contour.positions[:, 2:] / focal_lengths
    positions, strengths, in_image = _find_edges(frames, contour_pixels, distance_gradient, spacing)
    visibility = (2 + probe_differences / OCCLUSION_MARGIN).clamp(0, 1)
    zeros = torch.zeros_like(tilt)
    edges = EdgeMeasurements(
        jacobian=torch.cat([_compute_pose_jacobian(contour), zeros, zeros, zeros + 1], 1),
        positions=positions,
        strengths=strengths,
        weights=in_image * visibility / (1 + (tilt / MAX_CONTOUR_TILT).square()),
    )
    return _convert_depth_differences(surface, surface_differences, valid[..., :surface_count]), edges


def _pose_templates(templates: Tensor, view_indices: Tensor, R: Tensor, t: Tensor) -> TemplatePoints:
    """Concatenate the `templates` at (b, k) `view_indices`, and transform them to the camera frame."""
    rows = F.embedding(view_indices, templates.flatten(1)).unflatten(2, templates.shape[1:])
    points, normals = rows[:, :, :6].float().transpose(1, 2).flatten(2).split(3, dim=1)
    lever_arms = R @ points
    return TemplatePoints(lever_arms + t, lever_arms, R @ normals)


def _compute_pose_jacobian(points: TemplatePoints) -> Tensor:
    """Compute the (b, 6, n) derivative of the displacement along each normal by the translation and the rotation."""
    return torch.cat([points.normals, compute_cross_product(points.lever_arms, points.normals)], 1)


def _test_in_image(frames: FrameBatch, pixels: Tensor, margins: Tensor | int) -> Tensor:
    """Return (b, 1, n); 1 where whole `pixels` are more than `margins` from the image's outermost pixels, else 0.

    The outermost pixels are excluded because `project_points` clamps points outside the image to them.
    """
    distances = torch.minimum(pixels, get_image_size(frames.camera)[..., None] - 1 - pixels) - margins
    return torch.minimum(*distances.split(1, dim=1)).clamp(0, 1)


def _sample_depth(frames: FrameBatch, pixels: Tensor) -> Tensor:
    """Return the (b, 1, n) depth in meters nearest to (b, 2, n) `pixels`; 0 outside the image."""
    pixels = pixels.round()
    in_image = _test_in_image(frames, pixels, 0)
    return gather_flat(frames.depth, frames.compute_flat_indices(pixels) * in_image) * in_image


def _convert_depth_differences(surface: TemplatePoints, differences: Tensor, valid: Tensor) -> DepthMeasurements:
    """Convert (b, 1, n) `differences` between the measured and the points' depth to point-to-plane residuals."""
    plane_offsets = (surface.normals * surface.positions).sum(1, keepdim=True)
    cosine = plane_offsets / surface.positions[:, 2:].clamp(min=MIN_OBJECT_DEPTH)
    lateral_normals = surface.normals[:, :2]
    squared_sine = lateral_normals.square().sum(1, keepdim=True)
    squared_cosine = cosine.clamp(max=0).square()
    noise = (squared_cosine + LATERAL_NOISE_RATIO**2 * squared_sine + 1e-3).sqrt()
    jacobian = [_compute_pose_jacobian(surface), lateral_normals, torch.zeros_like(cosine)]
    proximity = (valid - (differences / MAX_DEPTH_DIFFERENCE).square()).clamp(min=0)
    return DepthMeasurements(
        jacobian=torch.cat(jacobian, 1) / noise,
        residuals=differences * cosine / noise,
        weights=proximity * squared_cosine / (squared_cosine + GRAZING_COSINE**2),
    )


def _find_edges(
    frames: FrameBatch, pixels: Tensor, distance_gradient: Tensor, spacing: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Find the peaks of color contrast along the image row or column that best crosses the contour at each pixel.

    A line along a row or a column reads whole pixels, so it needs no interpolation.

    Args:
        frames: The RGB-D frames.
        pixels: (b, 2, m) projections of the contour points.
        distance_gradient: (b, 2, m) change of the distance from the contour per pixel along x and y.
        spacing: (b, 2, 1) whole pixels between samples along x and y.

    Returns:
        positions: As in `EdgeMeasurements`.
        strengths: As in `EdgeMeasurements`.
        in_image: (b, 1, m); 1 for the lines that are entirely inside the image, else 0.
    """
    is_horizontal = torch.gt(*distance_gradient.abs().split(1, dim=1)).float()
    steps = torch.cat([is_horizontal, 1 - is_horizontal], 1) * spacing
    centers = pixels.round()
    in_image = _test_in_image(frames, centers, steps * LINE_RADIUS)
    sample_offsets = torch.arange(-LINE_RADIUS, LINE_RADIUS + 1, dtype=pixels.dtype, device=pixels.device)[:, None]
    indices = frames.compute_flat_indices(centers) + frames.compute_flat_indices(steps) * sample_offsets
    color = unpack_color(gather_flat(frames.color, indices * in_image).flatten(1)[:, None])
    color = color.unflatten(2, (2 * LINE_RADIUS + 1, -1))

    contrasts = (color[:, :, 2:] - color[:, :, :-2]).square().sum(1).sqrt()
    peaks = contrasts[:, 1:-1]
    rises = peaks - contrasts[:, :-2]
    falls = peaks - contrasts[:, 2:]
    is_peak = (torch.minimum(rises, falls) / PEAK_TRANSITION_CONTRAST + 0.5).clamp(0, 1)
    signal = (peaks - NOISE_CONTRAST).clamp(min=0).square()
    strengths = is_peak * signal / (signal + HALF_STRENGTH_CONTRAST**2)
    # The vertex of the parabola through three contrasts, in samples from the middle one.
    vertices = ((rises - falls) / (rises + falls).clamp(min=PEAK_TRANSITION_CONTRAST)).clamp(-1, 1) / 2
    step_lengths = (distance_gradient * steps).sum(1, keepdim=True)
    center_positions = (distance_gradient * (centers - pixels)).sum(1, keepdim=True)
    return center_positions + (sample_offsets[2:-2] + vertices) * step_lengths, strengths, in_image
