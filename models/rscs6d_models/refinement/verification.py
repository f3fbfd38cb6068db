"""Pose verification: features that compare a posed template with the frame. Lengths are in diameters."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..scoring.feature_layout import stack_verification_features
from .contour_net import LINE_SAMPLE_COUNT

# Soft thresholds on the depth residual, in units of the depth noise.
SURFACE_OCCLUSION_THRESHOLD = 3
CONTOUR_OCCLUSION_THRESHOLD = 4
FREE_SPACE_THRESHOLD = 4
THRESHOLD_SHARPNESS = 2
DEPTH_INLIER_STD = 1.5
PLANE_INLIER_INVERSE_STD = 2

# Indices on a search line.
INNER_SAMPLE_INDEX = LINE_SAMPLE_COUNT // 2 - 3
OUTER_SAMPLE_INDEX = LINE_SAMPLE_COUNT - 1
CENTER_EDGE_INDEX = LINE_SAMPLE_COUNT // 2 - 1

CONTOUR_PROBABILITY_FLOOR = 0.03
CONTOUR_LOG_PROBABILITY_OFFSET = 3.5
"""Approximately -log(CONTOUR_PROBABILITY_FLOOR), so that a missing contour scores 0."""
COLOR_FLOOR = 0.03
"""Added to colors before a logarithm or a ratio."""
NEUTRAL_CHROMATICITY_ERROR = 0.5
"""The mean L1 error at which `chromaticity_agreement` is 0, as it is for an object of unknown color."""

# Each floor shrinks a correlation toward 0 where the variance is comparable to it.
SHADING_VARIANCE_FLOOR = 0.003
NORMAL_VARIANCE_FLOOR = 0.01
BRIGHTNESS_VARIANCE_FLOOR = 0.01
CHROMATICITY_VARIANCE_FLOOR = 0.001
MEAN_PRIOR_WEIGHT = 0.5


class Template(NamedTuple):
    """The n surface points and m contour points of an object's nearest stored view, in the unit frame."""

    points: Tensor
    """(b, 3, n + LINE_SAMPLE_COUNT × m) surface points, followed by the sample points of the search lines."""
    normals: Tensor
    """(b, 3, n)."""
    colors: Tensor
    """(b, 3, n)."""
    jacobian: Tensor
    """(b, 7, n + m) derivative of each point's motion along its normal by rotation, translation and log-scale."""
    contour_points: Tensor
    """(b, 3, m)."""
    contour_normals: Tensor
    """(b, 3, m), pointing outward."""


class Observation(NamedTuple):
    """The frame's measurements at the points of a posed `Template`."""

    surface_points: Tensor
    """(b, 3, n) in the camera frame."""
    depth_residual: Tensor
    """(b, 1, n) measured depth minus the depth of each surface point."""
    point_to_plane_residual: Tensor
    """(b, 1, n) the same residual along the point's normal."""
    valid: Tensor
    """(b, 1, n) validity of the measured depth, in 0..1."""
    in_image: Tensor
    """(b, 1, n) in 0..1."""
    colors: Tensor
    """(b, 3, n)."""
    object_color: Tensor
    """(b, 3, 1) mean color of the points whose measured depth is on the object."""
    line_features: Tensor
    """(b, m, LINE_FEATURE_COUNT) input of `ContourNet`."""
    contour_logits: Tensor
    """(b, m, LINE_SAMPLE_COUNT) from `ContourNet`."""
    contour_probabilities: Tensor
    """The softmax of `contour_logits`."""
    line_depth_residual: Tensor
    """(b, LINE_SAMPLE_COUNT, m) depth residual on the search lines; 0 where there is no measurement."""

    def compute_contour_visibility(self, depth_noise: Tensor) -> Tensor:
        """Compute (b, 1, m) weights in 0..1, which are low where something occludes a contour point."""
        inner_residual = self.line_depth_residual[:, INNER_SAMPLE_INDEX : INNER_SAMPLE_INDEX + 1]
        outer_residual = self.line_depth_residual[:, OUTER_SAMPLE_INDEX : OUTER_SAMPLE_INDEX + 1]
        normalized_residual = torch.minimum(inner_residual, outer_residual) / depth_noise
        return torch.sigmoid(THRESHOLD_SHARPNESS * (normalized_residual + CONTOUR_OCCLUSION_THRESHOLD))


class VerificationResult(NamedTuple):
    """The agreement between a posed template and the frame."""

    features: Tensor
    """(b, 15) verification and context features; see `feature_layout`."""
    residual: Tensor
    """(b, 1, 1) mean absolute point-to-plane residual."""
    visible_fraction: Tensor
    """(b, 1, 1)."""
    inlier_weights: Tensor
    """(b, 1, n) agreement of each surface point with the measured depth, in 0..1."""


def compute_verification_features(
    template: Template, observation: Observation, depth_noise: Tensor, has_color: Tensor
) -> VerificationResult:
    """Compare depth, contour and color with their predicted values.

    A measurement in front of the surface may be an occluder. One behind it violates free space and contradicts the
    pose.

    Args:
        template: The object's view.
        observation: The frame's measurements at `template`.
        depth_noise: (b, 1, 1) from `compute_depth_noise`.
        has_color: (b, 1, 1); 0 disables the features that need the mesh's colors.
    """
    valid = observation.valid
    normalized_residual = observation.depth_residual / depth_noise
    unoccluded = torch.sigmoid(THRESHOLD_SHARPNESS * (normalized_residual + SURFACE_OCCLUSION_THRESHOLD))
    visible = unoccluded * valid
    plane_residual = PLANE_INLIER_INVERSE_STD * observation.point_to_plane_residual / depth_noise
    plane_inliers = (-0.5 * plane_residual.square()).exp()
    depth_inliers = (-0.5 * (normalized_residual / DEPTH_INLIER_STD).square()).exp()
    violates_free_space = torch.sigmoid(THRESHOLD_SHARPNESS * (normalized_residual - FREE_SPACE_THRESHOLD))

    chromaticity, brightness = _decompose_color(observation.colors)
    expected_chromaticity, expected_brightness = _decompose_color(template.colors)
    chromaticity_error = (chromaticity - expected_chromaticity).abs().sum(1, keepdim=True)
    chromaticities = _subtract_mean(chromaticity, visible), _subtract_mean(expected_chromaticity, visible)
    brightness = _subtract_mean(brightness, visible)
    expected_brightness = _subtract_mean(expected_brightness, visible)
    shading_correlation = _compute_shading_correlation(template.normals, brightness, visible)

    features = stack_verification_features(
        visible_plane_inlier_fraction=compute_weighted_mean(plane_inliers, visible),
        visible_depth_inlier_fraction=compute_weighted_mean(depth_inliers, visible),
        negated_free_space_fraction=-compute_weighted_mean(violates_free_space, visible),
        measured_depth_inlier_fraction=compute_weighted_mean(depth_inliers, valid),
        depth_inlier_fraction=(depth_inliers * valid).mean(2, keepdim=True),
        **_compute_contour_features(observation, depth_noise),
        shading_correlation=shading_correlation,
        chromaticity_agreement=has_color
        * (NEUTRAL_CHROMATICITY_ERROR - compute_weighted_mean(chromaticity_error, visible)),
        brightness_correlation=has_color
        * _compute_correlation(brightness, expected_brightness, visible, BRIGHTNESS_VARIANCE_FLOOR),
        chromaticity_correlation=has_color
        * _compute_correlation(*chromaticities, visible, CHROMATICITY_VARIANCE_FLOOR),
        log_depth_noise=depth_noise.log(),
        valid_depth_fraction=valid.mean(2, keepdim=True),
    )
    residual = compute_weighted_mean(observation.point_to_plane_residual.abs(), visible * (1 - violates_free_space))
    # A point without depth is assumed to be as visible as the others, unless it is outside the image.
    visible_fraction = compute_weighted_mean(unoccluded, valid) * observation.in_image.mean(2, keepdim=True)
    return VerificationResult(features, residual, visible_fraction, inlier_weights=depth_inliers * valid)


def _compute_contour_features(observation: Observation, depth_noise: Tensor) -> dict[str, Tensor]:
    """Measure the probability that the contour is at its predicted position, or within one sample of it."""
    probabilities = observation.contour_probabilities.mT
    exact_probability = probabilities[:, CENTER_EDGE_INDEX : CENTER_EDGE_INDEX + 1]
    near_probability = probabilities[:, CENTER_EDGE_INDEX - 1 : CENTER_EDGE_INDEX + 2].sum(1, keepdim=True)
    visible = observation.compute_contour_visibility(depth_noise)
    return {
        "contour_probability": near_probability.mean(2, keepdim=True),
        "visible_contour_probability": compute_weighted_mean(near_probability, visible),
        "visible_contour_log_probability": compute_weighted_mean(
            (near_probability + CONTOUR_PROBABILITY_FLOOR).log() + CONTOUR_LOG_PROBABILITY_OFFSET, visible
        ),
        "exact_contour_probability": compute_weighted_mean(exact_probability, visible),
    }


def _decompose_color(colors: Tensor) -> tuple[Tensor, Tensor]:
    """Decompose (b, 3, n) `colors` into (b, 3, n) chromaticity and (b, 1, n) log-brightness."""
    colors = colors + COLOR_FLOOR
    return colors / colors.sum(1, keepdim=True), colors.sum(1, keepdim=True).log()


def _compute_shading_correlation(normals: Tensor, brightness: Tensor, weights: Tensor) -> Tensor:
    """Correlate zero-mean `brightness` with `normals`, on which it depends for any light and any uniform color."""
    normals = _subtract_mean(normals, weights)
    brightness_variance = compute_weighted_mean(brightness.square(), weights) + SHADING_VARIANCE_FLOOR
    normal_variance = compute_weighted_mean(normals.square(), weights).sum(1, keepdim=True) + NORMAL_VARIANCE_FLOOR
    covariance = compute_weighted_mean(normals * brightness, weights)
    return (covariance.square().sum(1, keepdim=True) / (brightness_variance * normal_variance)).sqrt()


def _compute_correlation(a: Tensor, b: Tensor, weights: Tensor, variance_floor: float) -> Tensor:
    """Compute the weighted correlation of zero-mean (b, c, n) values, with `variance_floor` added to each variance."""
    products = torch.stack([a * b, a * a, b * b], 1).sum(2)
    covariance, variance_a, variance_b = compute_weighted_mean(products, weights).split(1, dim=1)
    return covariance / ((variance_a + variance_floor) * (variance_b + variance_floor)).sqrt()


def _subtract_mean(values: Tensor, weights: Tensor) -> Tensor:
    return values - compute_weighted_mean(values, weights)


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Average (b, c, n) `values` over n. The result shrinks toward 0 where the sum of `weights` is small."""
    return (values * weights).sum(2, keepdim=True) / (weights.sum(2, keepdim=True) + MEAN_PRIOR_WEIGHT)
