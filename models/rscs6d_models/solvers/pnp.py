"""Perspective-n-point solvers, for keypoints without depth.

All coordinates are in the crop frame: the camera is at z = -`distance` diameters on the z axis, and a ray is
represented by its intersection with the plane z = 0.
"""

import torch
from torch import Tensor

from ..geometry.object_geometry import ANCHOR_COUNT, ObjectGeometry, gather_per_object
from ..tensor_ops import compute_squared_distances
from .dsac import compute_pairwise_soft_inliers
from .ransac import Correspondences, Ransac, compute_expected_coordinates
from .rigid import POSE_DOF, RigidSolver, compute_cross_product

PNP_MINIMAL_SET_COUNT = 80
RAY_INLIER_THRESHOLD = 0.8
"""The distance of an inlier from its projected anchor, in anchor spacings."""
REFIT_STDS = (1.2, 0.8, 0.7)
"""Of the distance between a keypoint and its projected anchor in each refit step, in anchor spacings."""
RANDOM_INLIER_PROBABILITY = 0.05
"""The fraction of all anchors, visible or not, within RAY_INLIER_THRESHOLD of one ray."""
MIN_APPARENT_SCALE = 0.6
MAX_APPARENT_SCALE = 1.6
"""The limits of a minimal set's size in the image, relative to its size at `distance`."""
MIN_ANCHOR_DISTANCE_RATIO = 0.8
"""Sampling penalizes two anchors whose distance is below this fraction of the distance between their keypoints."""
DAMPING = 1e-6
"""Affects a Gauss-Newton step only where the points do not constrain the pose."""
MAX_ROTATION_STEP = 0.5
"""Per axis, in radians."""
MIN_TRANSLATION_STEP = -0.2
"""Per axis, as a fraction of `distance`."""


def project_to_rays(points: Tensor, distance: Tensor) -> Tensor:
    """Project (..., 3, n) `points` to (..., 2, n) rays."""
    return points[..., :2, :] * _compute_magnification(points, distance)


def lift_minimal_sets(source: Tensor, rays: Tensor, distance: Tensor, sign: Tensor) -> Tensor:
    """Find three points on `rays` that form approximately the same triangle as `source` (Alter, 1992).

    The solution assumes weak perspective: the triangle is small relative to its distance.

    Args:
        source: (..., 3, 3) points.
        rays: (..., 2, 3).
        distance: From the camera to the origin.
        sign: ±1, which selects one of the two mirror-image solutions.

    Returns:
        (..., 3, 3) points.
    """
    G11, G12, _, G22 = _compute_edge_gram_entries(source)
    g11, g12, _, g22 = _compute_edge_gram_entries(rays)
    # At the true scale, `squared_scale * G - g` is the outer product of the two edges' depth differences, so its
    # determinant is 0. That is a quadratic equation in `squared_scale`.
    a = (G11 * G22 - G12 * G12).clamp(min=1e-7)
    b = (G11 * g22 + G22 * g11) / 2 - G12 * g12
    c = g11 * g22 - g12 * g12
    squared_scale = ((b + _compute_safe_sqrt(b * b - a * c)) / a).clamp(MIN_APPARENT_SCALE**2, MAX_APPARENT_SCALE**2)

    last_offset = _compute_safe_sqrt(squared_scale * G22 - g22) * (2 * (squared_scale * G12 > g12).to(rays.dtype) - 1)
    middle_offset = _compute_safe_sqrt(squared_scale * G11 - g11)
    depth_offsets = torch.cat([torch.zeros_like(last_offset), middle_offset, last_offset], -1) * sign
    depths = (distance + depth_offsets - depth_offsets.mean(-1, keepdim=True)) / squared_scale.sqrt()
    return torch.cat([rays * (depths / distance), depths - distance], -2)


def apply_gauss_newton_step(
    solver: RigidSolver, source: Tensor, rays: Tensor, weights: Tensor, R: Tensor, t: Tensor, distance: Tensor
) -> tuple[Tensor, Tensor]:
    """Update `R` and `t` by one Gauss-Newton step on the weighted squared reprojection error.

    Each of the (..., 3, n) `source` points contributes two signed residuals to its ray in the (..., 2, n) `rays`.
    `weights` is (..., 1, n).
    """
    rotated = R @ source
    points = rotated + t
    scale = _compute_magnification(points, distance)
    projected = points[..., :2, :] * scale

    zeros = torch.zeros_like(scale)
    z_gradients = (projected * (-scale / distance)).flatten(-2)[..., None, :]
    gradients = torch.cat([torch.cat([scale, zeros], -1), torch.cat([zeros, scale], -1), z_gradients], -2)
    jacobian = torch.cat([compute_cross_product(torch.cat([rotated, rotated], -1), gradients), gradients], -2)
    augmented_jacobian = torch.cat([jacobian, (rays - projected).flatten(-2)[..., None, :]], -2)
    weights = torch.cat([weights, weights], -1) / weights.sum(-1, keepdim=True).clamp(min=1e-30)
    normal_equations = (jacobian * weights) @ augmented_jacobian.mT + DAMPING * solver.identity[:POSE_DOF]

    rotation, translation = solver.solve_gauss_jordan(normal_equations)[..., POSE_DOF:].split(3, dim=-2)
    R = solver.convert_rotation_vector(rotation.clamp(-MAX_ROTATION_STEP, MAX_ROTATION_STEP)) @ R
    return R, t + torch.maximum(translation, MIN_TRANSLATION_STEP * distance)


class PerspectiveRansac(Ransac):
    """RANSAC for keypoints that are rays: three-point hypotheses, scored and refitted by reprojection error."""

    def __init__(self) -> None:
        super().__init__(PNP_MINIMAL_SET_COUNT)

    def compute_distance_mismatch(self, anchor_distances: Tensor, keypoint_distances: Tensor) -> Tensor:
        """Penalize only anchors that are too close, since projection can shorten a length but not extend it."""
        return (MIN_ANCHOR_DISTANCE_RATIO * keypoint_distances - anchor_distances).relu().square()

    def lift_keypoints(self, anchors: Tensor, points: Tensor, distance: Tensor) -> Tensor:
        """Lift the rays of (b, h, 3, 3) minimal sets to 3D, alternating between the two mirror-image solutions."""
        signs = torch.tensor([1.0, -1.0] * (points.shape[1] // 2), device=points.device)[:, None, None]
        return lift_minimal_sets(anchors, points[..., :2, :], distance, signs)

    def compute_likelihoods(
        self, geometry: ObjectGeometry, correspondences: Correspondences, R: Tensor, t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Sum the probabilities of the anchors that project near each keypoint. The outputs are as in `Ransac`."""
        anchor_rays, keypoint_rays = _compute_scaled_rays(geometry, correspondences, R, t, RAY_INLIER_THRESHOLD)
        inliers = compute_pairwise_soft_inliers(keypoint_rays[:, 0], anchor_rays.transpose(1, 2).flatten(2))
        inliers = inliers.unflatten(2, (-1, ANCHOR_COUNT))
        relative_probabilities = correspondences.log_probabilities.exp() / RANDOM_INLIER_PROBABILITY
        likelihoods = (inliers @ relative_probabilities[..., None])[..., 0].mT
        return likelihoods, likelihoods / (likelihoods + 1)

    def refit_hypotheses(
        self, geometry: ObjectGeometry, correspondences: Correspondences, R: Tensor, t: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Alternate soft anchor assignment and a Gauss-Newton step, once for each of REFIT_STDS."""
        anchors = geometry.anchors.index_select(0, correspondences.object_indices)[:, None]
        rays = correspondences.points[:, None, :2]
        for std in REFIT_STDS:
            anchor_rays, keypoint_rays = _compute_scaled_rays(geometry, correspondences, R, t, std)
            squared_distances = compute_squared_distances(keypoint_rays, anchor_rays)
            coordinates, weights = compute_expected_coordinates(correspondences, anchors, squared_distances)
            distance = correspondences.distance[:, None]
            R, t = apply_gauss_newton_step(self.solver, coordinates, rays, weights, R, t, distance)
        return R, t


def _compute_scaled_rays(
    geometry: ObjectGeometry, correspondences: Correspondences, R: Tensor, t: Tensor, unit: float
) -> tuple[Tensor, Tensor]:
    """Compute the anchors' rays (b, h, 2, ANCHOR_COUNT) and the keypoints' (b, 1, 2, n), in `unit` anchor spacings."""
    scale = 1 / (unit * gather_per_object(geometry.anchor_spacing, correspondences.object_indices)[:, None])
    anchors = R @ geometry.anchors.index_select(0, correspondences.object_indices)[:, None] + t
    anchor_rays = project_to_rays(anchors, correspondences.distance[:, None])
    return anchor_rays * scale, correspondences.points[:, None, :2] * scale


def _compute_edge_gram_entries(triangle: Tensor) -> tuple[Tensor, ...]:
    """Compute the four (..., 1, 1) entries of the Gram matrix of the two edges at a triangle's first vertex."""
    edges = triangle[..., 1:] - triangle[..., :1]
    return (edges.mT @ edges).flatten(-2)[..., None].split(1, dim=-2)


def _compute_magnification(points: Tensor, distance: Tensor) -> Tensor:
    return distance / (distance + points[..., 2:, :]).clamp(min=0.1)


def _compute_safe_sqrt(values: Tensor) -> Tensor:
    return values.clamp(min=1e-10).sqrt()
