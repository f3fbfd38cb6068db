"""Hough voting: from the segmentation network's per-cell offsets to proposed object centers."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..geometry.object_geometry import ObjectGeometry, gather_per_object
from ..tensor_ops import compute_squared_distances, extract_neighborhoods
from .cell_grid import MIN_SEED_SCORE, compute_quadrant_depths, select_top_cells

BASE_PROPOSAL_COUNT = 40
PROPOSALS_PER_EXTRA_OBJECT = 8
MAX_PROPOSAL_COUNT = 128
VOTE_STD = 0.12
"""The width of the Gaussian kernel that averages the votes around a seed, in diameters."""
VOTE_CLUSTER_RADIUS = 0.22
"""Neighboring cells whose votes are closer than this, in diameters, vote for the same instance."""
VOTE_DEPTH_WEIGHT = 0.5
"""Scales z in the distance between two votes, since votes are less accurate in depth."""
CENTERNESS_DECAY = 4
"""Centerness is `exp(-CENTERNESS_DECAY * squared_lateral_offset)`."""
VALID_DEPTH_LOGIT = 50
"""Added to the logit of a quadrant that has depth, so that it outranks every quadrant that has none."""
OFFSET_CHANNEL_COUNT = 3
QUADRANT_COUNT = 4
VOTING_CHANNEL_COUNT = OFFSET_CHANNEL_COUNT + QUADRANT_COUNT
"""The network's output channels that follow the class logits."""


class CellPredictions(NamedTuple):
    """The segmentation network's output. Each field is (b, c, h/8, w/8).

    Attributes:
        class_logits: The background, then each object.
        offsets: To the object's center, in diameters: x and y at the cell's own depth, then z.
        quadrant_logits: For each quadrant of the cell, the logit that its depth belongs to the object.
        quadrant_depths: The four quadrants' depths in meters; 0 where there is none.
    """

    class_logits: Tensor
    offsets: Tensor
    quadrant_logits: Tensor
    quadrant_depths: Tensor

    @classmethod
    def from_output(cls, output: Tensor, depth: Tensor) -> "CellPredictions":
        """Split the network's `output` by channel, and pool the (b, h, w) `depth` of the detector input."""
        channel_counts = [output.shape[1] - VOTING_CHANNEL_COUNT, OFFSET_CHANNEL_COUNT, QUADRANT_COUNT]
        class_logits, offsets, quadrant_logits = output.split(channel_counts, dim=1)
        return cls(class_logits, offsets, quadrant_logits, compute_quadrant_depths(depth))

    def select_depth(self) -> Tensor:
        """Select the (b, 1, h/8, w/8) depth of each cell's most probable quadrant that has depth."""
        logits = self.quadrant_logits + VALID_DEPTH_LOGIT * self.quadrant_depths.sign()
        return self.quadrant_depths.gather(1, logits.argmax(1, keepdim=True))


def compute_votes(offsets: Tensor, rays: Tensor, z: Tensor, diameter: Tensor) -> Tensor:
    """Compute the (b, 3, n) centers that cells on (b, 2, n) `rays` at depths `z` vote for with their `offsets`."""
    center_z = z + offsets[:, 2:] * diameter
    center_rays = rays + offsets[:, :2] * diameter / z.clamp(min=1e-3)
    return torch.cat([center_rays * center_z, center_z], 1)


class Proposals(NamedTuple):
    """The k clusters of the cells' votes. Points are in meters, on distorted rays.

    Attributes:
        centers: (1, 3, k).
        object_indices: (k,).
        is_proposed: (k,), False for a padding row.
        cell_votes: (1, 3, cell_count) the center that each cell votes for, as its most probable object.
    """

    centers: Tensor
    object_indices: Tensor
    is_proposed: Tensor
    cell_votes: Tensor


def propose_centers(
    geometry: ObjectGeometry, probabilities: Tensor, offsets: Tensor, rays: Tensor, z: Tensor
) -> Proposals:
    """Cluster the cells' votes into a fixed number k of proposals.

    A seed is a cell whose probability times centerness is maximal among the neighbors that vote for the same center,
    so touching instances keep one seed each. A seed is proposed once for every plausible object, at the weighted
    mean of the votes near its own.

    Args:
        geometry: Gives the objects' diameters.
        probabilities: (1, object_count, h/8, w/8).
        offsets: (1, 3, h/8, w/8), as in `CellPredictions`.
        rays: (1, 2, cell_count) through the cell centers.
        z: (1, 1, h/8, w/8) depths in meters.
    """
    max_probabilities, cell_object_indices = probabilities.max(1, keepdim=True)
    cell_diameters = geometry.diameter.index_select(0, cell_object_indices.flatten())
    votes = compute_votes(offsets.flatten(2), rays, z.flatten(2), cell_diameters)
    scaled_votes = votes * torch.tensor([[1], [1], [VOTE_DEPTH_WEIGHT]], device=votes.device)
    centerness = (-CENTERNESS_DECAY * offsets[:, :2].square().sum(1, keepdim=True)).clamp(min=-20).exp()
    is_seed = _find_seeds(scaled_votes, max_probabilities * centerness, cell_diameters)

    probabilities = soften_class_probabilities(probabilities)
    heatmap = (probabilities * centerness).flatten(2) * is_seed
    seed_scores, object_indices, seed_indices = select_top_cells(heatmap, _count_proposals(len(geometry.diameter)))

    squared_distances = compute_squared_distances(scaled_votes.index_select(2, seed_indices), scaled_votes)
    kernel_std = VOTE_STD * gather_per_object(geometry.diameter, object_indices)[:, 0]
    kernel = (-0.5 * squared_distances / kernel_std.square()).clamp(min=-20).exp()
    weights = probabilities.flatten(2).index_select(1, object_indices).clamp(min=1e-10) * kernel
    centers = votes @ (weights / weights.sum(2, keepdim=True)).mT
    return Proposals(centers, object_indices, seed_scores > MIN_SEED_SCORE, votes)


def soften_class_probabilities(probabilities: Tensor) -> Tensor:
    """Raise each (b, object_count, ...) probability to its geometric mean with the maximum over the objects.

    On real frames, the network localizes an object more reliably than it classifies it.
    """
    return (probabilities * probabilities.amax(1, keepdim=True)).clamp(min=1e-20).sqrt()


def _find_seeds(votes: Tensor, heatmap: Tensor, diameters: Tensor) -> Tensor:
    """Mark the (1, 1, cell_count) maxima of a (1, 1, h/8, w/8) heatmap among the 3×3 neighbors with similar votes."""
    vote_map = votes.unflatten(2, heatmap.shape[2:])
    neighbor_votes, neighbor_scores = extract_neighborhoods(torch.cat([vote_map, heatmap], 1)).split([3, 1], dim=2)
    is_same_instance = (neighbor_votes - votes[:, None]).square().sum(2) < (VOTE_CLUSTER_RADIUS * diameters).square()
    return (neighbor_scores[:, :, 0] * is_same_instance).amax(1, keepdim=True) <= heatmap.flatten(2)


def _count_proposals(object_count: int) -> int:
    return min(BASE_PROPOSAL_COUNT + PROPOSALS_PER_EXTRA_OBJECT * (object_count - 1), MAX_PROPOSAL_COUNT)
