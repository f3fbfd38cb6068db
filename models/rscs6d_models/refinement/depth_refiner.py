"""Pose refinement on depth and contour residuals, followed by verification and scoring."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..geometry.camera_tensor import get_focal_lengths
from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import ObjectGeometry, gather_per_object
from ..scoring.feature_layout import (
    AXIAL_FEATURE_COUNT,
    MAX_SIGNED_DEVIATION,
    concatenate_depth_features,
    get_refinement_features,
    split_signed_deviation,
)
from .axial_search import search_axial_rotation
from .base import (
    MIN_OBJECT_DEPTH,
    BaseRefiner,
    RefinementOutput,
    compute_camera_position,
    compute_depth_noise,
    split_poses,
)
from .inner_edges import observe_inner_edges
from .rgbd_registration import RegistrationNet
from .verification import Observation, Template, compute_verification_features
from .verifier import Verifier, VerifierInputs, compute_contour_features, compute_surface_features

# The search radii of the three Gauss-Newton steps, in diameters.
COARSE_RADIUS = 0.09
MEDIUM_RADIUS = 0.05
FINE_RADIUS = 0.03

ROTATION_DAMPING = 60
TRANSLATION_DAMPING = 600


class DepthRefiner(BaseRefiner):
    """The refiner for frames with depth.

    Args:
        object_count: The number of objects.
        has_verifier: Whether a `Verifier` computes the scores, which the scorer and the ranker then only correct.
    """

    def __init__(self, object_count: int, has_verifier: bool = False) -> None:
        super().__init__(object_count, rotation_damping=ROTATION_DAMPING, translation_damping=TRANSLATION_DAMPING)
        self.registration = RegistrationNet()
        self.verifier = Verifier() if has_verifier else None

    def forward(
        self,
        geometry: ObjectGeometry,
        frames: FrameBatch,
        initial_poses: Tensor,
        object_indices: Tensor,
        hypothesis_features: Tensor,
        expected_rgbd_offset: Tensor,
    ) -> RefinementOutput:
        """Refine, verify and score poses.

        Args:
            geometry: The objects' lookup tables.
            frames: The RGB-D frames.
            initial_poses: (b, 3, 4), as `RefinementOutput.poses`.
            object_indices: (b,).
            hypothesis_features: (b, HYPOTHESIS_FEATURE_COUNT) from the locator.
            expected_rgbd_offset: (b, 2) offset from depth to color in radians, estimated from the rest of the frame.
        """
        focal_lengths = get_focal_lengths(frames.camera)[..., None]
        expected_pixel_offset = (expected_rgbd_offset[..., None] * focal_lengths).round()
        frames = frames._replace(rgbd_offset=expected_pixel_offset)
        diameter = gather_per_object(geometry.diameter, object_indices)
        R, t = split_poses(initial_poses, diameter)
        depth_noise = compute_depth_noise(t, diameter)

        # Align the pose with the depth image.
        template = self.build_template(geometry, object_indices, R, t)
        observation = self.observe_template(frames, template, R, t, diameter)
        R, t, _ = self.apply_gauss_newton_step(template, observation, R, t, depth_noise, COARSE_RADIUS)
        observation = self.observe_template(frames, template, R, t, diameter)
        R, t, medium_log_scale = self.apply_gauss_newton_step(template, observation, R, t, depth_noise, MEDIUM_RADIUS)

        # Register the color image to the depth image. All later steps sample color at the selected offset.
        object_depth = t[:, 2:].clamp(min=MIN_OBJECT_DEPTH)
        offset_log_likelihoods = self.compute_offset_likelihoods(frames, template, observation, R, t, depth_noise)
        registration = self.registration.select_offset(offset_log_likelihoods, focal_lengths, object_depth)
        pixel_offset = registration.rgbd_offset + expected_pixel_offset
        frames = frames._replace(rgbd_offset=pixel_offset)

        axial_features = torch.zeros_like(hypothesis_features[:, :AXIAL_FEATURE_COUNT])
        if geometry.has_revolution_axis:
            axis = geometry.revolution_axis.index_select(0, object_indices)
            R, t, axial_features = search_axial_rotation(
                self.solver, axis, frames, template, torch.cat([R, t], 2), diameter, depth_noise
            )

        template = self.build_template(geometry, object_indices, R, t)
        observation = self.observe_template(frames, template, R, t, diameter)
        R, t, fine_log_scale = self.apply_gauss_newton_step(template, observation, R, t, depth_noise, FINE_RADIUS)

        observation = self.observe_template(frames, template, R, t, diameter)
        has_color = gather_per_object(geometry.has_color, object_indices)
        verification = compute_verification_features(template, observation, depth_noise, has_color)
        edge_template = geometry.get_nearest_edges(object_indices, compute_camera_position(R, t))
        edges = observe_inner_edges(frames, edge_template, R, t, diameter, depth_noise)
        log_scale = (medium_log_scale + fine_log_scale)[:, 0]
        scorer_features = concatenate_depth_features(
            hypothesis=hypothesis_features,
            registration=registration.features.squeeze(2),
            scale=split_signed_deviation(log_scale),
            axial=axial_features,
            inner_edges=edges.features,
            verification=verification.features,
        )
        base_scores = torch.zeros_like(expected_rgbd_offset)
        if self.verifier is not None:
            verifier_inputs = VerifierInputs(
                surface=compute_surface_features(template, observation, depth_noise, has_color),
                contour=compute_contour_features(observation),
                edges=edges.line_features,
                summary=get_refinement_features(scorer_features),
            )
            base_scores = self.verifier(verifier_inputs)
        # The output pose refers to the color image.
        color_t = t + F.pad(pixel_offset * object_depth / focal_lengths, (0, 0, 0, 1))
        return RefinementOutput(
            poses=torch.cat([R, color_t * diameter], 2),
            logit=base_scores[:, 0] + self.scorer(scorer_features, object_indices),
            ranking_score=base_scores[:, 1] + self.ranker(scorer_features),
            residual=(verification.residual * diameter)[:, 0, 0],
            visible_fraction=verification.visible_fraction[:, 0, 0],
            surface_points=torch.cat([observation.surface_points * diameter, verification.inlier_weights], 1),
            inscribed_spheres=geometry.transform_inscribed_spheres(object_indices, R, t) * diameter,
            rgbd_offset_logits=self.registration.compute_offset_logits(offset_log_likelihoods, object_depth),
            rgbd_offset=(pixel_offset / focal_lengths)[..., 0],
            log_scale=log_scale[:, 0].clamp(-MAX_SIGNED_DEVIATION, MAX_SIGNED_DEVIATION) / 2,
            scorer_features=scorer_features,
            base_scores=base_scores,
        )

    def compute_offset_likelihoods(
        self,
        frames: FrameBatch,
        template: Template,
        observation: Observation,
        R: Tensor,
        t: Tensor,
        depth_noise: Tensor,
    ) -> Tensor:
        """Compute the (b, offset_count) log-likelihoods of `RegistrationNet.offsets` for the posed `template`."""
        contour_points = R @ template.contour_points + t
        contour_normals = R @ template.contour_normals
        visibility = observation.compute_contour_visibility(depth_noise)
        return self.registration(frames, contour_points, contour_normals, observation.object_color, visibility)
