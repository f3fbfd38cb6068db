"""The `template` model's detector: a coarse and a fine template match around measured surface points."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rscs6d_runtime.bundle.graph_inputs import CELL_SIZE

from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import ObjectGeometry
from ..matching.polar_crop import PolarGrid, Seeds
from ..matching.template_matcher import (
    EXCLUSION_PENALTY,
    MatcherResolution,
    TemplateMatcher,
    find_best_templates,
    penalize_duplicates,
)
from ..tensor_ops import compute_squared_distances, gather_rows
from .cell_grid import FAR_LIMIT_FACTOR, NEAR_LIMIT_FACTOR, compute_cell_rays
from .outputs import Candidates

COARSE_RESOLUTION = MatcherResolution(
    PolarGrid(first_radius=0.1, ring_spacing=0.14, ring_count=4, angle_count=10), view_count=48, harmonic_count=4
)
MIN_SEED_SPACING = 0.085
"""In diameters. Where the cells are closer, as they are on a near surface, only a fraction of them are seeds."""
DITHER_STEPS = (0.7548777, 0.5698403)
"""By column and by row, of the R2 low-discrepancy sequence that selects this fraction."""
TOTAL_FINE_SEED_COUNT = 1152
FINE_SEED_COUNT_RANGE = (384, 768)
"""The objects share TOTAL_FINE_SEED_COUNT, and each gets a number of seeds in this range."""
NMS_RADIUS = 0.3
"""In diameters."""
CANDIDATE_COUNT = 64
NEUTRAL_MATCH_SCORE = 1.2
MATCH_SCORE_GAIN = 2.5
"""The detection score is sigmoid(MATCH_SCORE_GAIN × (match score - NEUTRAL_MATCH_SCORE))."""


class TemplateDetector(nn.Module):
    """Matches coarse templates at every cell, and fine templates at the cells with the best coarse scores."""

    def __init__(self, object_count: int, focal_length: float) -> None:
        super().__init__()
        self.focal_length = focal_length
        self.coarse_matcher = TemplateMatcher(object_count, COARSE_RESOLUTION)
        min_seed_count, max_seed_count = FINE_SEED_COUNT_RANGE
        self.fine_seed_count = min(max(TOTAL_FINE_SEED_COUNT // object_count, min_seed_count), max_seed_count)

    def forward(
        self,
        geometry: ObjectGeometry,
        fine_matcher: TemplateMatcher,
        frames: FrameBatch,
        rows: Tensor,
        columns: Tensor,
        search_region: Tensor,
        object_mask: Tensor,
    ) -> Candidates:
        """Detect CANDIDATE_COUNT candidates in one frame. See `Model.detect_objects` for the arguments."""
        diameters = geometry.diameter[:, None, None]
        rays = F.pad(frames.undistort_rays(compute_cell_rays(frames, rows, columns)), (0, 0, 0, 1), value=1)
        seeds = Seeds(*(values.expand(len(diameters), -1, -1) for values in Seeds.from_rays(frames, rays)))
        is_allowed = self._compute_seed_mask(geometry, seeds, search_region) * object_mask[:, None]
        coarse_scores = self.coarse_matcher(frames, seeds, diameters, None).amax(1)
        seeds, is_allowed = self._select_fine_seeds(seeds, coarse_scores - EXCLUSION_PENALTY * (1 - is_allowed))

        centers, scores = self._match_seeds(fine_matcher, frames, seeds, diameters, is_allowed)
        is_near = compute_squared_distances(centers.mT, centers.mT) < (NMS_RADIUS * diameters).square()
        scores, indices = penalize_duplicates(scores, is_near).flatten().topk(CANDIDATE_COUNT)
        object_indices = torch.arange(len(diameters), device=indices.device).repeat_interleave(self.fine_seed_count)
        return Candidates(
            centers=centers.flatten(0, 1).index_select(0, indices),
            object_indices=object_indices.index_select(0, indices).int(),
            detection_scores=(MATCH_SCORE_GAIN * (scores - NEUTRAL_MATCH_SCORE)).sigmoid() * (scores > 0).float(),
            feature_map=coarse_scores.reshape(1, -1, *search_region.shape),
        )

    def _match_seeds(
        self, matcher: TemplateMatcher, frames: FrameBatch, seeds: Seeds, diameters: Tensor, is_allowed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (object_count, n, 3) centers and the scores of each seed's best template, by descending score."""
        template_scores = matcher(frames, seeds, diameters, None)
        scores, template_indices = find_best_templates(template_scores, matcher.resolution.view_count)
        object_indices = torch.arange(len(diameters), device=diameters.device)
        centers = matcher.compute_poses(seeds, diameters, object_indices, template_indices)[..., 3]
        scores, order = (scores - EXCLUSION_PENALTY * (1 - is_allowed)).topk(self.fine_seed_count)
        return gather_rows(centers, order), scores

    def _compute_seed_mask(self, geometry: ObjectGeometry, seeds: Seeds, search_region: Tensor) -> Tensor:
        """Compute (object_count, cell_count) values, 1 for the cells that are seeds for each object."""
        depths = seeds.points[:, 2]
        near, far = geometry.distance_range.split(1, dim=1)
        is_in_range = (depths > NEAR_LIMIT_FACTOR * near) & (depths < FAR_LIMIT_FACTOR * far)
        ones = torch.ones_like(search_region)
        phases = ones.cumsum(1) * DITHER_STEPS[0] + ones.cumsum(0) * DITHER_STEPS[1]
        cell_spacings = depths * (CELL_SIZE / self.focal_length) / geometry.diameter[:, None]
        is_selected = (phases - phases.floor()).flatten() < (cell_spacings / MIN_SEED_SPACING).square()
        return (is_in_range & is_selected).float() * search_region.flatten()

    def _select_fine_seeds(self, seeds: Seeds, coarse_scores: Tensor) -> tuple[Seeds, Tensor]:
        """Select each object's best seeds, with a mask of the allowed ones. The frame may have fewer cells."""
        padding = (0, self.fine_seed_count)
        scores, indices = F.pad(coarse_scores, padding, value=-EXCLUSION_PENALTY).topk(self.fine_seed_count)
        padded_seeds = Seeds(*(F.pad(values, padding, value=1) for values in seeds))
        return padded_seeds.gather(indices), (scores > -EXCLUSION_PENALTY / 2).float()
