"""Detection of an object's contour along short search lines that cross the contour predicted by a pose."""

import torch
from torch import Tensor, nn

from ..tensor_ops import apply_to_rows

LINE_SAMPLE_COUNT = 14
LINE_SAMPLE_SPACING = 0.016
"""In diameters."""
LINE_FEATURE_COUNT = 6 * LINE_SAMPLE_COUNT - 2
"""Six for each sample, of which the two gradients have one fewer."""
FINE_DEPTH_GAIN = 15
COARSE_DEPTH_GAIN = 2.5
"""The network reads tanh(gain × depth residual) at both gains."""
COLOR_DISTANCE_GAIN = 3
COLOR_GRADIENT_GAIN = 4
COLOR_GRADIENT_FLOOR = 0.01


class ContourNet(nn.Module):
    """Locates the contour on each search line from depth and color.

    Depth cameras dilate and blur edges, and color images have texture edges, so the network is trained to combine both.
    """

    sample_positions: Tensor
    """(LINE_SAMPLE_COUNT,) position of each sample on its line, from inside to outside, in diameters."""
    edge_positions: Tensor
    """(LINE_SAMPLE_COUNT - 1,) midpoints between the samples, which are the possible positions of the contour."""

    def __init__(self) -> None:
        super().__init__()
        sample_positions = compute_sample_positions(LINE_SAMPLE_COUNT, LINE_SAMPLE_SPACING)
        self.register_buffer("sample_positions", sample_positions, persistent=False)
        self.register_buffer("edge_positions", sample_positions[1:] - LINE_SAMPLE_SPACING / 2, persistent=False)
        self.layers = nn.Sequential(
            nn.Linear(LINE_FEATURE_COUNT, 96),
            nn.ReLU(),
            nn.Linear(96, 48),
            nn.ReLU(),
            nn.Linear(48, LINE_SAMPLE_COUNT),
        )

    def compute_line_points(self, contour_points: Tensor, contour_normals: Tensor) -> Tensor:
        """Compute the (b, 3, LINE_SAMPLE_COUNT × m) sample points of the lines through (b, 3, m) `contour_points`."""
        return (contour_points[:, :, None] + contour_normals[:, :, None] * self.sample_positions[:, None]).flatten(2)

    def forward(self, line_features: Tensor) -> Tensor:
        """Classify the position of the contour on each of m lines, from the result of `compute_line_features`.

        Returns:
            (b, m, LINE_SAMPLE_COUNT) logits: one for each of `edge_positions`, and a last one for no contour.
        """
        return apply_to_rows(self.layers, line_features)


def compute_line_features(color: Tensor, depth_residual: Tensor, valid: Tensor, object_color: Tensor) -> Tensor:
    """Compute the (b, m, LINE_FEATURE_COUNT) features of m search lines.

    Args:
        color: (b, 3, LINE_SAMPLE_COUNT × m) at the sample points.
        depth_residual: (b, 1, LINE_SAMPLE_COUNT × m) measured depth minus the sample's depth, in diameters.
        valid: (b, 1, LINE_SAMPLE_COUNT × m) validity of the depth.
        object_color: (b, 3, 1) mean color of the object in this frame.
    """
    fine_residual = (depth_residual * FINE_DEPTH_GAIN).tanh()
    coarse_residual = (depth_residual * COARSE_DEPTH_GAIN).tanh()
    depth_features = torch.cat([fine_residual, coarse_residual, valid], 1).unflatten(2, (LINE_SAMPLE_COUNT, -1))
    color_features = compute_color_features(color, object_color, LINE_SAMPLE_COUNT)
    return torch.cat([*color_features, depth_features.flatten(1, 2)], 1).mT


def compute_sample_positions(sample_count: int, spacing: float) -> Tensor:
    """Compute `sample_count` positions on a search line, `spacing` apart and centered on 0."""
    return (torch.arange(sample_count) - (sample_count - 1) / 2) * spacing


def compute_color_features(color: Tensor, object_color: Tensor, sample_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Compute edge features from the (b, 3, sample_count × m) `color` of m search lines.

    Returns:
        relative_gradient: (b, sample_count - 1, m) color change between samples, relative to the line's mean change.
        absolute_gradient: (b, sample_count - 1, m) the same change, not normalized.
        color_distance: (b, sample_count, m) distance of each sample from the (b, 3, 1) `object_color`.
    """
    lines = color.sqrt().unflatten(2, (sample_count, -1))
    gradient = (lines[:, :, 1:] - lines[:, :, :-1]).abs().sum(1)
    color_distance = ((lines - object_color.sqrt()[..., None]).abs().sum(1) * COLOR_DISTANCE_GAIN).tanh()
    relative_gradient = gradient / (gradient.mean(1, keepdim=True) + COLOR_GRADIENT_FLOOR) / 2
    return relative_gradient, (gradient * COLOR_GRADIENT_GAIN).tanh(), color_distance
