"""A pretrained network that judges a refined pose from the frame's measurements at the posed template's points.

Its inputs are residuals, never the object's identity or its appearance alone, so one set of weights serves every
object. `rscs6d_training.pretraining` trains it on procedural parts.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..scoring.feature_layout import REFINEMENT_FEATURE_COUNT
from ..tensor_ops import apply_to_rows
from .base import MIN_OBJECT_DEPTH
from .contour_net import COARSE_DEPTH_GAIN, FINE_DEPTH_GAIN, LINE_FEATURE_COUNT, LINE_SAMPLE_COUNT
from .inner_edges import EDGE_FEATURE_COUNT
from .verification import Observation, Template, compute_weighted_mean

SURFACE_FEATURE_COUNT = 12
POINT_WIDTH = 32
HEAD_WIDTH = 96
DROPOUT_PROBABILITY = 0.1
NOISE_RESIDUAL_GAIN = 0.4
"""The network reads tanh(gain × residual / depth noise)."""
RELIEF_GAIN = 8
RELIEF_ERROR_GAIN = 1 / 3
RELIEF_VARIANCE_FLOOR = 1e-4
RELIEF_WEIGHT_GAIN = 10
"""A point's weight in the relief's statistics halves at a residual of 1 / RELIEF_WEIGHT_GAIN diameters."""
COLOR_GAIN = 3


class VerifierInputs(NamedTuple):
    """Feature vectors for each point of a template, and for the whole pose."""

    surface: Tensor
    """(b, surface_point_count, SURFACE_FEATURE_COUNT) from `compute_surface_features`."""
    contour: Tensor
    """(b, contour_point_count, LINE_FEATURE_COUNT + LINE_SAMPLE_COUNT) from `compute_contour_features`."""
    edges: Tensor
    """(b, 2 × edge_point_count, EDGE_FEATURE_COUNT) from `observe_inner_edges`."""
    summary: Tensor
    """(b, REFINEMENT_FEATURE_COUNT); see `feature_layout`."""


class Verifier(nn.Module):
    """Encodes each point, averages the codes of each type of point, and classifies the averages."""

    def __init__(self) -> None:
        super().__init__()
        feature_counts = (SURFACE_FEATURE_COUNT, LINE_FEATURE_COUNT + LINE_SAMPLE_COUNT, EDGE_FEATURE_COUNT)
        self.encoders = nn.ModuleList(
            nn.Sequential(nn.Linear(count, POINT_WIDTH), nn.ReLU(), nn.Linear(POINT_WIDTH, POINT_WIDTH), nn.ReLU())
            for count in feature_counts
        )
        pooled_width = len(feature_counts) * POINT_WIDTH + REFINEMENT_FEATURE_COUNT
        self.head = nn.Sequential(
            nn.BatchNorm1d(pooled_width, eps=1e-3, affine=False),
            nn.Dropout(DROPOUT_PROBABILITY),
            nn.Linear(pooled_width, HEAD_WIDTH),
            nn.ReLU(),
            nn.Linear(HEAD_WIDTH, HEAD_WIDTH),
            nn.ReLU(),
            nn.Linear(HEAD_WIDTH, 2),
        )

    def forward(self, inputs: VerifierInputs) -> Tensor:
        """Compute (b, 2) outputs: the logit that a pose is correct up to a near-symmetry, and its ranking score."""
        *point_sets, summary = inputs
        codes = [
            apply_to_rows(encoder, points).mean(1) for encoder, points in zip(self.encoders, point_sets, strict=True)
        ]
        return self.head(torch.cat([*codes, summary], 1))


def compute_surface_features(
    template: Template, observation: Observation, depth_noise: Tensor, has_color: Tensor
) -> Tensor:
    """Compute (b, n, SURFACE_FEATURE_COUNT) features of the depth and color at the template's surface points."""
    residual = observation.depth_residual
    mean_normal = F.normalize(template.normals.mean(2, keepdim=True), dim=1, eps=1e-6).mT
    weights = observation.valid / (1 + (residual * RELIEF_WEIGHT_GAIN).square().square())
    relief = _compute_relief(observation.surface_points, weights)
    # The mean of this is -1 for a flat picture, which has none of the relief, and above it where a sensor smooths it.
    relief_error = (
        relief * residual * weights / (compute_weighted_mean(relief.square(), weights) + RELIEF_VARIANCE_FLOOR)
    )
    scaled_residuals = torch.cat([residual, observation.point_to_plane_residual], 1) / depth_noise

    color_deviation = observation.colors.sqrt() - observation.object_color.sqrt()
    expected_colors = template.colors.sqrt()
    expected_deviation = (expected_colors - expected_colors.mean(2, keepdim=True)) * has_color
    color_distances = torch.stack([color_deviation, expected_deviation, color_deviation - expected_deviation], 1)
    unbounded_features = [
        scaled_residuals * NOISE_RESIDUAL_GAIN,
        residual * FINE_DEPTH_GAIN,
        residual * COARSE_DEPTH_GAIN,
        relief * RELIEF_GAIN,
        relief_error * RELIEF_ERROR_GAIN,
        color_distances.abs().sum(2) * COLOR_GAIN,
    ]
    bounded_features = [observation.valid, observation.in_image, mean_normal @ template.normals]
    return torch.cat([torch.cat(unbounded_features, 1).tanh(), *bounded_features], 1).mT


def _compute_relief(points: Tensor, weights: Tensor) -> Tensor:
    """Compute the (b, 1, n) depth of camera-frame `points` relative to their weighted least-squares plane."""
    rays = points[:, :2] / points[:, 2:].clamp(min=MIN_OBJECT_DEPTH)
    values = torch.cat([rays, points[:, 2:]], 1)
    values = values - compute_weighted_mean(values, weights)
    for _ in range(2):  # Gram-Schmidt: remove x, then y.
        basis, values = values[:, :1], values[:, 1:]
        products = compute_weighted_mean(torch.cat([basis, values], 1) * basis, weights)
        values = values - basis * products[:, 1:] / products[:, :1].clamp(min=1e-8)
    return values


def compute_contour_features(observation: Observation) -> Tensor:
    """Concatenate each search line's inputs to `ContourNet` and its output probabilities."""
    return torch.cat([observation.line_features, observation.contour_probabilities], 2)
