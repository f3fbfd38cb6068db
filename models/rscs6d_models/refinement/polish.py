"""The final refinement of accepted poses: a robust linear fit to depth and sub-pixel color edges. It has no weights.

Lengths are in diameters.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import ObjectGeometry, gather_per_object
from ..solvers.rigid import POSE_DOF, RigidSolver
from .base import split_poses
from .polish_measurements import UNKNOWN_COUNT, DepthMeasurements, EdgeMeasurements, measure_residuals

ITERATION_COUNT = 4
SQUARING_COUNT = 13
"""The solver performs 2 ** SQUARING_COUNT Jacobi iterations."""
MAX_STEP = 0.035
"""The limit on the norm of the translation and half the rotation, so that no point moves by more than about 0.05."""

# The standard deviations of the priors on the unknowns.
TRANSLATION_STD = 0.02
ROTATION_STD = 0.04
RGBD_OFFSET_STD = 0.02
COLOR_DILATION_STD = 0.0012

# Neighboring residuals have correlated errors, so all of them together count as this many independent ones.
EFFECTIVE_DEPTH_COUNT = 60
EFFECTIVE_EDGE_COUNT = 100

# A radius is the residual at which the robust weight is 1/4. A factor is its ratio to the measured noise.
INITIAL_DEPTH_RADIUS = 0.025
INITIAL_EDGE_RADIUS = 0.01
DEPTH_RADIUS_FACTOR = 3
EDGE_RADIUS_FACTOR = 1.25
MIN_DEPTH_NOISE = 0.0005
MIN_EDGE_NOISE = 0.0005
OUTLIER_LIKELIHOOD = 0.1
"""The likelihood that none of a line's edges is the contour, relative to a strong edge with a residual of 0."""

# The references of `_estimate_variance_factor`, which `benchmarks/precision.py` checks by the covariance's coverage.
REFERENCE_DEPTH_NOISE = 0.01
REFERENCE_EDGE_NOISE = 0.003
REFERENCE_EDGE_INLIER_RATIO = 0.6
REFERENCE_RGBD_OFFSET = 0.003
INLIER_RATIO_SMOOTHING = 0.02
"""A mean weight that counts as inliers, so that a hidden contour has an inlier ratio of 1."""
MAX_VARIANCE_FACTOR = 50


class PolishOutput(NamedTuple):
    """Polished poses and their uncertainty."""

    poses: Tensor
    """(b, 3, 4) [R | t] from the center of the object's bounding box to the camera frame, in meters."""
    information: Tensor
    """(b, UNKNOWN_COUNT, UNKNOWN_COUNT) inverse covariance of the unknowns, without a prior on the pose."""


class _WeightedResiduals(NamedTuple):
    residuals: Tensor
    """(b, 1, n)."""
    weights: Tensor
    """(b, 1, n) inverse variances."""
    variance: Tensor
    """(b, 1, 1) measured noise."""
    mean_robust_weight: Tensor
    """(b, 1, 1) in 0..1."""


class Polisher(nn.Module):
    """Fits the pose together with the sensor's systematic errors, by iteratively reweighted least squares.

    The depth image may be shifted against the color image, so the color edges determine the lateral position.
    """

    sensor_prior: Tensor
    pose_prior: Tensor
    """Both are diagonal information matrices with a last row and column of zeros, like the augmented system."""
    identity: Tensor
    relaxation: Tensor
    """(UNKNOWN_COUNT + 1, 1) Jacobi step sizes. The last is 0, which keeps the homogeneous coordinate at 1."""
    step_metric: Tensor
    """(POSE_DOF, 1) factors from the pose's unknowns to multiples of MAX_STEP."""

    def __init__(self) -> None:
        super().__init__()
        self.solver = RigidSolver()
        pose_stds = [TRANSLATION_STD] * 3 + [ROTATION_STD] * 3
        sensor_stds = [RGBD_OFFSET_STD, RGBD_OFFSET_STD, COLOR_DILATION_STD]
        prior = torch.diag(torch.tensor([*pose_stds, *sensor_stds, torch.inf]) ** -2)
        is_pose = torch.arange(UNKNOWN_COUNT + 1) < POSE_DOF
        constants = {
            "pose_prior": prior * is_pose,
            "sensor_prior": prior * ~is_pose,
            "identity": torch.eye(UNKNOWN_COUNT + 1),
            # The eigenvalues of a matrix with a unit diagonal are below its size, so this step size converges.
            "relaxation": torch.tensor([[2 / UNKNOWN_COUNT]] * UNKNOWN_COUNT + [[0]]),
            "step_metric": torch.tensor([[1.0]] * 3 + [[0.5]] * 3) / MAX_STEP,
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(
        self, geometry: ObjectGeometry, frames: FrameBatch, poses: Tensor, object_indices: Tensor, rgbd_offset: Tensor
    ) -> PolishOutput:
        """Polish refined poses.

        Args:
            geometry: The objects' lookup tables.
            frames: The RGB-D frames.
            poses: (b, 3, 4) from the depth refiner.
            object_indices: (b,).
            rgbd_offset: (b, 2) offset from depth to color that `poses` compensate, in radians.
        """
        diameter = gather_per_object(geometry.diameter, object_indices)
        R, t = split_poses(poses, diameter)
        depth, edges = measure_residuals(geometry, frames, object_indices, R, t, diameter, rgbd_offset)
        unknowns, information = self._fit_unknowns(depth, edges)
        step = unknowns[:, :POSE_DOF]
        step = step / (step * self.step_metric).square().sum(1, keepdim=True).clamp(min=1).sqrt()
        translation, rotation = step.split(3, dim=1)
        polished_poses = torch.cat([self.solver.convert_rotation_vector(rotation) @ R, (t + translation) * diameter], 2)
        return PolishOutput(polished_poses, information)

    def _fit_unknowns(self, depth: DepthMeasurements, edges: EdgeMeasurements) -> tuple[Tensor, Tensor]:
        """Return the (b, UNKNOWN_COUNT, 1) unknowns and their information matrix."""
        jacobian = torch.cat([depth.jacobian, edges.jacobian], 2)
        predictions: tuple[Tensor | float, ...] = (0, 0)
        squared_radii: tuple[Tensor | float, ...] = (INITIAL_DEPTH_RADIUS**2, INITIAL_EDGE_RADIUS**2)
        for _ in range(ITERATION_COUNT):
            depth_term = _weigh_depth_residuals(depth, predictions[0], squared_radii[0])
            edge_term = _weigh_edge_residuals(edges, predictions[1], squared_radii[1])
            rows = torch.cat([jacobian, -torch.cat([depth_term.residuals, edge_term.residuals], 2)], 1)
            system = (rows * torch.cat([depth_term.weights, edge_term.weights], 2)) @ rows.mT + self.sensor_prior
            unknowns = self._solve_system(system + self.pose_prior)
            predictions = (unknowns.mT @ jacobian).split(depth.residuals.shape[2], 2)
            squared_radii = (depth_term.variance * DEPTH_RADIUS_FACTOR**2, edge_term.variance * EDGE_RADIUS_FACTOR**2)
        variance_factor = _estimate_variance_factor(depth_term, edge_term, edges, unknowns[:, POSE_DOF : POSE_DOF + 2])
        return unknowns, system[:, :UNKNOWN_COUNT, :UNKNOWN_COUNT] / variance_factor

    def _solve_system(self, system: Tensor) -> Tensor:
        """Solve A x = b, given the augmented `system` whose first rows are [A | -b].

        A damped Jacobi iteration is a linear map of (x, 1), so squaring it doubles the iteration count. That takes a
        quarter of the graph nodes of an elimination.
        """
        diagonal = (system * self.identity).sum(2, keepdim=True).clamp(min=1)
        iteration = self.identity - system * (self.relaxation / diagonal)
        for _ in range(SQUARING_COUNT):
            iteration = iteration @ iteration
        return iteration[:, :UNKNOWN_COUNT, UNKNOWN_COUNT:]


def _weigh_depth_residuals(
    depth: DepthMeasurements, predictions: Tensor | float, squared_radius: Tensor | float
) -> _WeightedResiduals:
    squared_errors = (depth.residuals - predictions).square()
    weights = depth.weights / (1 + squared_errors / squared_radius).square()
    return _scale_by_noise(depth.residuals, squared_errors, weights, EFFECTIVE_DEPTH_COUNT, MIN_DEPTH_NOISE)


def _weigh_edge_residuals(
    edges: EdgeMeasurements, predictions: Tensor | float, squared_radius: Tensor | float
) -> _WeightedResiduals:
    """Average each line's edges by the probability that they are the contour, which is continuous in the colors."""
    likelihoods = edges.strengths / (1 + (edges.positions - predictions).square() / squared_radius).square()
    total = likelihoods.sum(1, keepdim=True)
    residuals = (likelihoods * edges.positions).sum(1, keepdim=True) / total.clamp(min=1e-9)
    weights = edges.weights * total / (total + OUTLIER_LIKELIHOOD)
    return _scale_by_noise(residuals, (residuals - predictions).square(), weights, EFFECTIVE_EDGE_COUNT, MIN_EDGE_NOISE)


def _scale_by_noise(
    residuals: Tensor, squared_errors: Tensor, weights: Tensor, effective_count: float, min_noise: float
) -> _WeightedResiduals:
    """Measure the noise as the weighted mean of `squared_errors`, and convert `weights` to inverse variances."""
    mean_weight = weights.mean(2, keepdim=True)
    variance = (weights * squared_errors).mean(2, keepdim=True) / mean_weight.clamp(min=1e-9) + min_noise**2
    inverse_variances = weights * (effective_count / weights.shape[2] / variance)
    return _WeightedResiduals(residuals, inverse_variances, variance, mean_weight)


def _estimate_variance_factor(
    depth_term: _WeightedResiduals, edge_term: _WeightedResiduals, edges: EdgeMeasurements, rgbd_offset: Tensor
) -> Tensor:
    """Estimate the (b, 1, 1) factor by which systematic errors increase the fit's variance.

    Wrong edges and deformed depth bias many residuals alike. High noise, lines without a matching edge, and a large
    remaining (b, 2, 1) `rgbd_offset` indicate them. The exponents are rounded from a quantile regression on renders.
    """
    mean_line_weight = edges.weights.mean(2, keepdim=True)
    inlier_ratio = (edge_term.mean_robust_weight + INLIER_RATIO_SMOOTHING) / (mean_line_weight + INLIER_RATIO_SMOOTHING)
    excess = (
        (depth_term.variance.sqrt() / REFERENCE_DEPTH_NOISE)
        * (edge_term.variance / REFERENCE_EDGE_NOISE**2)
        * (REFERENCE_EDGE_INLIER_RATIO / inlier_ratio).square()
        * (1 + rgbd_offset.square().sum(1, keepdim=True) / REFERENCE_RGBD_OFFSET**2)
    )
    return (1 + excess).clamp(max=MAX_VARIANCE_FACTOR)
