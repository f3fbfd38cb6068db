"""Gauss-Newton pose refinement on depth and contour residuals, common to the refiners with and without depth.

Inside a refiner, a pose is `R` (b, 3, 3) and `t` (b, 3, 1) from the unit frame to the camera frame, and lengths are in
diameters.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import CONTOUR_POINT_COUNT, SURFACE_POINT_COUNT, ObjectGeometry
from ..scoring.confidence import Ranker, Scorer
from ..scoring.feature_layout import CONTEXT_FEATURE_COUNT, MONOTONIC_FEATURE_COUNT
from ..solvers.rigid import POSE_DOF, RigidSolver, compute_cross_product
from .contour_net import LINE_SAMPLE_COUNT, LINE_SAMPLE_SPACING, ContourNet, compute_line_features
from .verification import Observation, Template

UNKNOWN_COUNT = POSE_DOF + 1
"""A step solves for rotation, translation and log-scale."""
MAX_DEPTH_RESIDUAL = 2
OBJECT_COLOR_RESIDUAL_GAIN = 15
"""A point's weight in the object's mean color halves at a depth residual of 1 / OBJECT_COLOR_RESIDUAL_GAIN."""
OBJECT_COLOR_WEIGHT_FLOOR = 0.01
MESH_ERROR = 0.01
"""In diameters."""
DEPTH_NOISE_COEFFICIENT = 0.0025
"""A depth camera's error in meters, divided by the square of the depth in meters."""
MIN_OBJECT_DEPTH = 0.1
"""In diameters. Guards divisions by the depth of an object's center."""


class RefinementOutput(NamedTuple):
    """Refined poses with their scores and verification data. Lengths are in meters."""

    poses: Tensor
    """(b, 3, 4) [R | t] from the center of the object's bounding box to the camera frame."""
    logit: Tensor
    """(b,) logit that this pose or another hypothesis of the same candidate is correct."""
    ranking_score: Tensor
    """(b,) score that ranks the hypotheses of one candidate."""
    residual: Tensor
    """(b,) mean absolute point-to-plane residual; 0 for a frame without depth."""
    visible_fraction: Tensor
    """(b,)."""
    surface_points: Tensor
    """(b, 4, n) surface points in the camera frame, each with its inlier weight in 0..1."""
    inscribed_spheres: Tensor
    """(b, 4, m) centers and radii of spheres that lie inside the object."""
    rgbd_offset_logits: Tensor
    """(b, k) contour evidence for each of the runtime's candidate RGB-D offsets, relative to the expected offset."""
    rgbd_offset: Tensor
    """(b, 2) offset from depth to color that `poses` compensates, in radians."""
    log_scale: Tensor
    """(b,) log of the size that depth and contour imply, relative to the mesh; 0 for a frame without depth."""
    scorer_features: Tensor
    """(b, SCORER_FEATURE_COUNT); see `feature_layout`."""
    base_scores: Tensor
    """(b, 2) the pretrained verifier's terms of `logit` and `ranking_score`; 0 for a refiner without one."""


class BaseRefiner(nn.Module):
    """The networks, scorers and refinement step of a refiner.

    Args:
        object_count: The number of objects.
        rotation_damping: Added to the diagonal of the normal equations for the rotation.
        translation_damping: The same for the translation and the log-scale.
    """

    damping: Tensor

    def __init__(self, object_count: int, *, rotation_damping: float, translation_damping: float) -> None:
        super().__init__()
        self.contour_net = ContourNet()
        self.solver = RigidSolver()
        self.scorer = Scorer(MONOTONIC_FEATURE_COUNT, object_count, CONTEXT_FEATURE_COUNT)
        self.ranker = Ranker(MONOTONIC_FEATURE_COUNT)
        column_damping = torch.tensor([rotation_damping] * 3 + [translation_damping] * 5, dtype=torch.float)
        self.register_buffer("damping", torch.eye(UNKNOWN_COUNT, UNKNOWN_COUNT + 1) * column_damping, persistent=False)

    def build_template(self, geometry: ObjectGeometry, object_indices: Tensor, R: Tensor, t: Tensor) -> Template:
        """Build the template of the stored view that is nearest to each pose."""
        camera_position = compute_camera_position(R, t)
        surface, contour = geometry.get_nearest_view(object_indices, camera_position)
        surface_points, normals, colors = surface.split(3, dim=1)
        contour_points, contour_normals = contour.split(3, dim=1)
        contour_normals = self.adjust_contour_normals(contour_points, contour_normals, camera_position)

        directions = torch.cat([normals, contour_normals], 2)
        positions = torch.cat([surface_points, contour_points], 2)
        rotation_jacobian = compute_cross_product(positions, directions)
        scale_jacobian = (positions * directions).sum(1, keepdim=True)
        jacobian = torch.cat([rotation_jacobian, directions, scale_jacobian], 1)
        points = torch.cat([surface_points, self.contour_net.compute_line_points(contour_points, contour_normals)], 2)
        return Template(points, normals, colors, jacobian, contour_points, contour_normals)

    def adjust_contour_normals(self, points: Tensor, normals: Tensor, camera_position: Tensor) -> Tensor:
        """Return the (b, 3, m) directions in which contour residuals are measured: by default, the stored `normals`."""
        return normals

    def observe_template(
        self, frames: FrameBatch, template: Template, R: Tensor, t: Tensor, diameter: Tensor
    ) -> Observation:
        """Sample `frames` at the posed `template`, and locate the contour. `diameter` is (b, 1, 1), in meters."""
        points = R @ template.points + t
        color, depth, valid, in_image = frames.sample_bilinear(points)
        residual = (depth / diameter - points[:, 2:]).clamp(-MAX_DEPTH_RESIDUAL, MAX_DEPTH_RESIDUAL) * valid
        split_sizes = [SURFACE_POINT_COUNT, LINE_SAMPLE_COUNT * CONTOUR_POINT_COUNT]
        color, line_color = color.split(split_sizes, 2)
        residual, line_residual = residual.split(split_sizes, 2)
        valid, line_valid = valid.split(split_sizes, 2)

        surface_points = points[..., :SURFACE_POINT_COUNT]
        plane_offsets = ((R @ template.normals) * surface_points).sum(1, keepdim=True)
        depth_to_plane_ratio = plane_offsets / surface_points[:, 2:].clamp(min=1e-3)
        color_weights = valid / (1 + (residual * OBJECT_COLOR_RESIDUAL_GAIN).square()) + OBJECT_COLOR_WEIGHT_FLOOR
        object_color = (color * color_weights).sum(2, keepdim=True) / color_weights.sum(2, keepdim=True)
        line_features = compute_line_features(line_color, line_residual, line_valid, object_color)
        contour_logits = self.contour_net(line_features)
        return Observation(
            surface_points=surface_points,
            depth_residual=residual,
            point_to_plane_residual=residual * depth_to_plane_ratio,
            valid=valid,
            in_image=in_image[..., :SURFACE_POINT_COUNT],
            colors=color,
            object_color=object_color,
            line_features=line_features,
            contour_logits=contour_logits,
            contour_probabilities=contour_logits.softmax(2),
            line_depth_residual=line_residual[:, 0].unflatten(1, (LINE_SAMPLE_COUNT, -1)),
        )

    def apply_gauss_newton_step(
        self,
        template: Template,
        observation: Observation,
        R: Tensor,
        t: Tensor,
        depth_noise: Tensor,
        search_radius: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Apply one damped Gauss-Newton step on the point-to-plane and point-to-contour residuals.

        Residuals beyond `search_radius` diameters are down-weighted.

        Returns:
            R: The updated rotation.
            t: The updated translation.
            log_scale: (b, 1, 1) relative change of the object's size, if the size were a free parameter.
        """
        relative_residual = observation.depth_residual / (search_radius + depth_noise)
        depth_weights = observation.valid / (depth_noise * (1 + relative_residual.square())).square()
        contour_residual, contour_weights = self._estimate_contour_residuals(observation, search_radius)

        weighted_jacobian = template.jacobian * torch.cat([depth_weights, contour_weights], 2)
        residuals = torch.cat([observation.point_to_plane_residual, contour_residual], 2)
        augmented_jacobian = torch.cat([template.jacobian, residuals], 1)
        reduced = self.solver.solve_gauss_jordan(weighted_jacobian @ augmented_jacobian.mT + self.damping)
        rotation, translation, scale_numerator = reduced[..., UNKNOWN_COUNT:].split(3, dim=1)

        # For a small rotation vector r, the quaternion is proportional to (2, r).
        quaternion = torch.cat([torch.full_like(scale_numerator, 2), rotation], 1)
        log_scale = scale_numerator / reduced[:, POSE_DOF:, POSE_DOF:UNKNOWN_COUNT]
        return R @ self.solver.convert_quaternion(quaternion), t + R @ translation, log_scale

    def _estimate_contour_residuals(self, observation: Observation, search_radius: float) -> tuple[Tensor, Tensor]:
        """Estimate the contour's (b, 1, m) mean position on each line, and weights inverse to its variance."""
        positions = self.contour_net.edge_positions
        prior = (-0.5 * (positions / search_radius).square()).exp()
        # The last probability, that there is no contour, contributes to no moment.
        moment_weights = F.pad(torch.stack([positions**0, positions, positions**2]) * prior, (0, 1))
        mass, first_moment, second_moment = (moment_weights @ observation.contour_probabilities.mT).split(1, dim=1)
        safe_mass = mass + 1e-6
        mean = first_moment / safe_mass
        variance = second_moment / safe_mass - mean.square() + (LINE_SAMPLE_SPACING / 2) ** 2
        return mean, mass / variance


def split_poses(poses: Tensor, diameter: Tensor) -> tuple[Tensor, Tensor]:
    """Split (b, 3, 4) `poses` in meters into `R`, and `t` in diameters."""
    return poses[..., :3], poses[..., 3:] / diameter


def compute_camera_position(R: Tensor, t: Tensor) -> Tensor:
    """Compute the (b, 3, 1) position of the camera in the unit frame."""
    return -(R.mT @ t)


def compute_depth_noise(t: Tensor, diameter: Tensor) -> Tensor:
    """Compute the (b, 1, 1) sum of the mesh's error and a depth camera's error at the depth of `t`, in diameters."""
    return MESH_ERROR + DEPTH_NOISE_COEFFICIENT * t[:, 2:].square() * diameter
