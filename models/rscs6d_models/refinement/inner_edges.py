"""Verification of the edges inside an object's contour: holes, steps and creases.

A depth camera smooths them away, and they are all that distinguishes a flat part from its mirror image or its other
side. Lengths are in diameters.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..geometry.image_sampling import FrameBatch
from .contour_net import compute_sample_positions
from .verification import SURFACE_OCCLUSION_THRESHOLD, THRESHOLD_SHARPNESS, compute_weighted_mean

SAMPLE_COUNT = 4
SAMPLE_SPACING = 0.012
BRIGHTNESS_FLOOR = 0.1
"""Added to the sum of the color channels, so that noise in a black image has no contrast."""
CONTRAST_FLOOR = 0.015
"""About the contrast of a uniform surface's sensor noise."""
UNEXPLAINED_CONTRAST_GAIN = 6
SUPPORT_PRIOR_WEIGHT = 3
"""The edge contrast halves if only this many edge points, or this many smooth points, are visible."""
EDGE_FEATURE_COUNT = 3 * SAMPLE_COUNT + 1
POINT_RESIDUAL_GAIN = 0.3
"""Per unit of depth noise."""


class EdgeObservation(NamedTuple):
    """The frame's measurements across the lines of an edge template."""

    features: Tensor
    """(b, 2) the features of `feature_layout.INNER_EDGE_FEATURE_NAMES`."""
    line_features: Tensor
    """(b, n, EDGE_FEATURE_COUNT) each line's contrasts, depth residuals, depth validity, visibility and type."""


def observe_inner_edges(
    frames: FrameBatch, edge_template: Tensor, R: Tensor, t: Tensor, diameter: Tensor, depth_noise: Tensor
) -> EdgeObservation:
    """Compare the image's contrast across the predicted edges with that on the predicted smooth surfaces.

    Args:
        frames: The RGB-D frames.
        edge_template: (b, 6, n) from `ObjectGeometry.edge_templates`.
        R: (b, 3, 3).
        t: (b, 3, 1).
        diameter: (b, 1, 1) in meters.
        depth_noise: (b, 1, 1).
    """
    line_centers, directions = edge_template.split(3, dim=1)
    positions = compute_sample_positions(SAMPLE_COUNT, SAMPLE_SPACING).to(t.device)
    points = R @ (line_centers[:, :, None] + directions[:, :, None] * positions[:, None]).flatten(2) + t
    color, depth, valid, in_image = frames.sample_bilinear(points)

    residual = (depth / diameter - points[:, 2:]) * valid / depth_noise
    unoccluded = torch.sigmoid(THRESHOLD_SHARPNESS * (residual + SURFACE_OCCLUSION_THRESHOLD)) * in_image
    is_present = directions.square().sum(1, keepdim=True)
    weights = unoccluded.unflatten(2, (SAMPLE_COUNT, -1)).mean(2) * is_present
    lines = color.unflatten(2, (SAMPLE_COUNT, -1))
    variations = (lines[:, :, 1:] - lines[:, :, :-1]).abs().sum(1)
    sample_contrasts = variations / (lines.sum((1, 2)) / SAMPLE_COUNT + BRIGHTNESS_FLOOR)[:, None]
    contrast = sample_contrasts.sum(1, keepdim=True)

    edge_weights, smooth_weights = weights.chunk(2, dim=2)
    edge_levels, smooth_levels = (contrast / CONTRAST_FLOOR + 1).log().chunk(2, dim=2)
    smooth_contrast = contrast.chunk(2, dim=2)[1]
    min_weight = torch.minimum(edge_weights.sum(2, keepdim=True), smooth_weights.sum(2, keepdim=True))
    level_difference = compute_weighted_mean(edge_levels, edge_weights) - compute_weighted_mean(
        smooth_levels, smooth_weights
    )
    edge_contrast = level_difference * min_weight / (min_weight + SUPPORT_PRIOR_WEIGHT)
    unexplained_contrast = compute_weighted_mean((smooth_contrast * UNEXPLAINED_CONTRAST_GAIN).tanh(), smooth_weights)

    depth_features = torch.cat([(residual * POINT_RESIDUAL_GAIN).tanh(), valid], 1).unflatten(2, (SAMPLE_COUNT, -1))
    line_types = torch.tensor([1, -1.0], device=t.device).repeat_interleave(edge_weights.shape[2]) * is_present
    line_features = [(sample_contrasts / CONTRAST_FLOOR + 1).log(), depth_features.flatten(1, 2), weights, line_types]
    return EdgeObservation(
        features=torch.cat([edge_contrast, -unexplained_contrast], 1)[..., 0],
        line_features=(torch.cat(line_features, 1) * is_present).mT,
    )
