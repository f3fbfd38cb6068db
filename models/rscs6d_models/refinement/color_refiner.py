"""Refiners for poses that were estimated from color only, whose distance is the least accurate component."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import ObjectGeometry, gather_per_object
from ..scoring.feature_layout import concatenate_color_features
from .base import (
    MIN_OBJECT_DEPTH,
    BaseRefiner,
    RefinementOutput,
    compute_camera_position,
    compute_depth_noise,
    split_poses,
)
from .depth_refiner import DepthRefiner
from .verification import compute_verification_features

CONTOUR_SEARCH_RADII = (0.1, 0.07, 0.05, 0.035, 0.025)
"""One for each Gauss-Newton step of `ContourRefiner`, in diameters."""
TEMPLATE_UPDATE_STEP = 2
"""The index of the step after which the nearest view is selected again."""
ROTATION_DAMPING = 200
TRANSLATION_DAMPING = 50

RAY_SEARCH_RADII = (0.4, 0.2, 0.1, 0.05)
"""One for each reweighting iteration of `RayDepthRefiner`, in diameters."""
RAY_PRIOR_WEIGHT = 0.01
MIN_DISTANCE_FACTOR = 0.7
MAX_DISTANCE_FACTOR = 1.4


class ContourRefiner(BaseRefiner):
    """The refiner for frames without depth. It fits the contour in the color image, whose size gives the distance."""

    def __init__(self, object_count: int) -> None:
        super().__init__(object_count, rotation_damping=ROTATION_DAMPING, translation_damping=TRANSLATION_DAMPING)

    def forward(
        self,
        geometry: ObjectGeometry,
        frames: FrameBatch,
        initial_poses: Tensor,
        object_indices: Tensor,
        hypothesis_features: Tensor,
        expected_rgbd_offset: Tensor,
    ) -> RefinementOutput:
        """Refine, verify and score poses. The arguments are those of `DepthRefiner.forward`.

        `frames.depth` must be all zeros. A single image has no RGB-D offset, so `rgbd_offset_logits` is 0.
        """
        diameter = gather_per_object(geometry.diameter, object_indices)
        initial_R, initial_t = split_poses(initial_poses, diameter)
        depth_noise = compute_depth_noise(initial_t, diameter)

        R, t = initial_R, initial_t
        template = self.build_template(geometry, object_indices, R, t)
        for step_index, search_radius in enumerate(CONTOUR_SEARCH_RADII):
            observation = self.observe_template(frames, template, R, t, diameter)
            R, t, _ = self.apply_gauss_newton_step(template, observation, R, t, depth_noise, search_radius)
            if step_index == TEMPLATE_UPDATE_STEP:
                template = self.build_template(geometry, object_indices, R, t)

        observation = self.observe_template(frames, template, R, t, diameter)
        # Occlusion is unknown without depth, so every point in the image counts as visible.
        observation = observation._replace(valid=observation.in_image)
        has_color = gather_per_object(geometry.has_color, object_indices)
        verification = compute_verification_features(template, observation, depth_noise, has_color)
        scorer_features = concatenate_color_features(
            hypothesis=hypothesis_features,
            pose_change=_compute_pose_change_features(initial_R, initial_t, R, t),
            verification=verification.features,
        )
        return RefinementOutput(
            poses=torch.cat([R, t * diameter], 2),
            logit=self.scorer(scorer_features, object_indices),
            ranking_score=self.ranker(scorer_features),
            residual=verification.residual[:, 0, 0],
            visible_fraction=verification.visible_fraction[:, 0, 0],
            surface_points=torch.cat([observation.surface_points * diameter, verification.inlier_weights], 1),
            inscribed_spheres=geometry.transform_inscribed_spheres(object_indices, R, t) * diameter,
            rgbd_offset_logits=expected_rgbd_offset * 0,
            rgbd_offset=expected_rgbd_offset * 0,
            log_scale=torch.zeros_like(diameter[:, 0, 0]),
            scorer_features=scorer_features,
            base_scores=expected_rgbd_offset * 0,
        )

    def adjust_contour_normals(self, points: Tensor, normals: Tensor, camera_position: Tensor) -> Tensor:
        """Make each normal perpendicular to its point's viewing ray, so that a step observes a change of distance."""
        rays = F.normalize(points - camera_position, dim=1, eps=1e-6)
        return normals - rays * (normals * rays).sum(1, keepdim=True)


class RayDepthRefiner(DepthRefiner):
    """A `DepthRefiner` that first translates each pose along its viewing ray to the measured depth.

    The initial distance error may be far larger than the search radius of a Gauss-Newton step.
    """

    def forward(
        self,
        geometry: ObjectGeometry,
        frames: FrameBatch,
        initial_poses: Tensor,
        object_indices: Tensor,
        hypothesis_features: Tensor,
        expected_rgbd_offset: Tensor,
    ) -> RefinementOutput:
        """Correct the distance of `initial_poses`, then apply `DepthRefiner.forward`."""
        poses = _translate_to_measured_depth(geometry, frames, initial_poses, object_indices)
        return super().forward(geometry, frames, poses, object_indices, hypothesis_features, expected_rgbd_offset)


def _compute_pose_change_features(initial_R: Tensor, initial_t: Tensor, R: Tensor, t: Tensor) -> Tensor:
    """Compute the (b, 4) negated norms of the rotation change, the lateral change, the depth change and the depth.

    A pose on which the network and the contour agree is more probably correct.
    """
    rotation_change = (R - initial_R).flatten(1)
    lateral_change = (t - initial_t)[:, :2, 0]
    depth_change = (t - initial_t)[:, 2]
    vectors = rotation_change, lateral_change, depth_change, t[:, 2]
    return -torch.stack([vector.square().sum(1) for vector in vectors], 1).clamp(min=1e-6).sqrt()


def _translate_to_measured_depth(
    geometry: ObjectGeometry, frames: FrameBatch, poses: Tensor, object_indices: Tensor
) -> Tensor:
    """Scale the translation of (b, 3, 4) `poses` to cancel a robust mean of their depth residuals."""
    diameter = gather_per_object(geometry.diameter, object_indices)
    R, t = split_poses(poses, diameter)
    surface, _ = geometry.get_nearest_view(object_indices, compute_camera_position(R, t))
    surface_points = R @ surface[:, :3] + t
    _, depth, valid, _ = frames.sample_bilinear(surface_points)
    depth_residual = depth / diameter - surface_points[:, 2:]

    depth_offset = torch.zeros_like(diameter)
    for search_radius in RAY_SEARCH_RADII:
        weights = valid / (1 + ((depth_residual - depth_offset) / search_radius).square()).square()
        weighted_sum = (weights * depth_residual).sum(2, keepdim=True)
        depth_offset = weighted_sum / (weights.sum(2, keepdim=True) + RAY_PRIOR_WEIGHT)
    distance_factor = 1 + depth_offset / t[:, 2:].clamp(min=MIN_OBJECT_DEPTH)
    return torch.cat([R, poses[..., 3:] * distance_factor.clamp(MIN_DISTANCE_FACTOR, MAX_DISTANCE_FACTOR)], 2)
