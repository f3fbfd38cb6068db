"""Pose hypotheses from the best template matches around a candidate's center."""

import math

import torch
from torch import Tensor, nn

from ..geometry.crop import CropFrame
from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import ObjectGeometry, gather_per_object
from ..matching.polar_crop import MIN_SEED_DEPTH, PolarGrid, Seeds
from ..matching.template_matcher import EXCLUSION_PENALTY, MatcherResolution, TemplateMatcher, penalize_duplicates
from ..scoring.feature_layout import pad_hypothesis_features
from ..tensor_ops import gather_rows
from .hypotheses import Hypotheses

FINE_RESOLUTION = MatcherResolution(
    PolarGrid(first_radius=0.05, ring_spacing=0.068, ring_count=10, angle_count=32), view_count=256, harmonic_count=12
)
SEED_COUNT = 40
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
ANCHOR_QUANTILE = 0.9
CENTER_ERROR = 0.07
"""In diameters. The seeds cover this much more than the ANCHOR_QUANTILE of the anchors' distances from the center."""
MAX_SEED_DEPTH_OFFSET = 0.7
"""From the candidate's center, in diameters."""
POSED_TEMPLATE_COUNT = 192
"""The best templates, whose rotations enter non-maximum suppression."""
NMS_ANGLE = 0.4
"""In radians."""
HYPOTHESIS_COUNT = 6
RELATIVE_SCORE_GAIN = 18
"""A hypothesis's logit is this multiple of its match score minus the best one's."""


class TemplateLocator(nn.Module):
    """Matches the fine templates at seeds on a disk around the center, and returns the best distinct rotations."""

    seed_radii: Tensor
    """(object_count,) radius of the disk, in diameters."""
    unit_disk_points: Tensor
    """(3, SEED_COUNT) on a Fibonacci spiral."""

    def __init__(self, object_count: int) -> None:
        super().__init__()
        self.matcher = TemplateMatcher(object_count, FINE_RESOLUTION)
        indices = torch.arange(SEED_COUNT)
        angles = indices * GOLDEN_ANGLE
        directions = torch.stack([angles.cos(), angles.sin(), torch.zeros_like(angles)])
        self.register_buffer("seed_radii", torch.ones(object_count))
        self.register_buffer("unit_disk_points", directions * ((indices + 0.5) / SEED_COUNT).sqrt(), persistent=False)

    def initialize_seed_radii(self) -> None:
        """Set the radii from the anchors of the matcher's templates."""
        anchor_radii = self.matcher.view_poses[:, :2, 3].norm(dim=1).view(len(self.seed_radii), -1)
        self.seed_radii.copy_(anchor_radii.quantile(ANCHOR_QUANTILE, dim=1) + CENTER_ERROR)

    def forward(
        self,
        geometry: ObjectGeometry,
        frames: FrameBatch,
        centers: Tensor,
        object_indices: Tensor,
        detection_scores: Tensor,
    ) -> Hypotheses:
        """Estimate HYPOTHESIS_COUNT poses per candidate. See `Model.locate_objects` for the arguments."""
        diameters = gather_per_object(geometry.diameter, object_indices)
        centers = centers[:, :, None]
        disk_points = self.unit_disk_points * gather_per_object(self.seed_radii, object_indices)
        targets = CropFrame.from_centers(centers, diameters).to_camera_points(disk_points)
        seeds = Seeds.from_rays(frames, targets / targets[:, 2:].clamp(min=MIN_SEED_DEPTH))
        is_far = ((seeds.points - centers)[:, 2:].abs() > MAX_SEED_DEPTH_OFFSET * diameters).float()

        template_scores = self.matcher(frames, seeds, diameters, object_indices) - EXCLUSION_PENALTY * is_far
        scores, template_indices = template_scores.amax(2).topk(POSED_TEMPLATE_COUNT)
        seed_indices = gather_rows(template_scores, template_indices).argmax(2)
        poses = self.matcher.compute_poses(seeds.gather(seed_indices), diameters, object_indices, template_indices)

        rotations = poses[..., :3].flatten(2)
        is_duplicate = rotations @ rotations.mT > 1 + 2 * math.cos(NMS_ANGLE)
        scores, indices = penalize_duplicates(scores, is_duplicate).topk(HYPOTHESIS_COUNT)
        relative_scores = scores - scores[:, :1].clamp(min=0)
        features = torch.stack([scores, relative_scores, detection_scores[:, None].expand_as(scores)], 2)
        return Hypotheses(
            poses=gather_rows(poses.flatten(2), indices).unflatten(2, (3, 4)),
            features=pad_hypothesis_features(features),
            logits=RELATIVE_SCORE_GAIN * relative_scores,
            mask_logits=(0.5 - is_far)[..., None],
            keypoint_indices=seed_indices,
        )
