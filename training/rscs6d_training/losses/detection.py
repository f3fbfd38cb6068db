"""Losses of the PIDNet detectors: segmentation, center voting and proposal classification."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rscs6d_models.detection.blob_detector import BlobDetector
from rscs6d_models.detection.center_voting import CellPredictions, compute_votes, soften_class_probabilities
from rscs6d_models.detection.proposal_classifier import THUMBNAIL_SIZE
from rscs6d_models.detection.segmentation_detector import SegmentationDetector
from rscs6d_models.geometry.crop import CropFrame
from rscs6d_models.geometry.image_sampling import FrameBatch
from rscs6d_models.geometry.object_geometry import ObjectGeometry
from rscs6d_models.mixed_precision import to_training_layout
from rscs6d_models.networks.pidnet import TrainingHeads
from rscs6d_models.tensor_ops import gather_columns, gather_pixels
from rscs6d_runtime.bundle.graph_inputs import CELL_SIZE

from ..data.augmentation import jitter_crop_roll
from ..data.batches import IGNORED_LABEL, DetectorTileBatch
from .reduction import compute_weighted_mean, sum_losses


@dataclass(frozen=True)
class LossWeights:
    """The weights of the detection loss terms. A term that is not listed has weight 1."""

    detail: float = 0.4
    boundary: float = 20
    center_offset: float = 3
    proposal_class: float = 2
    proposal_offset: float = 2


LOSS_WEIGHTS = LossWeights()

SMOOTH_L1_BETA = 0.03
OHEM_MIN_KEPT_DIVISOR = 12
"""Online hard example mining keeps at least one pixel in this many."""
OHEM_PROBABILITY_THRESHOLD = 0.9
"""It also keeps every pixel whose true class has a lower probability."""
BOUNDARY_PROBABILITY_THRESHOLD = 0.8
MAX_DEPTH_OFFSET = 0.8
"""A cell whose depth is farther than this from the object's center, in diameters, gets no offset loss."""
QUADRANT_TARGET_OFFSET = 0.2
QUADRANT_TARGET_WIDTH = 0.4
"""The best depth to vote from is `QUADRANT_TARGET_OFFSET` in front of the center, within this. Both in diameters."""

PROPOSALS_PER_TILE = 10
BACKGROUND_SAMPLING_WEIGHT = 0.02
"""Added to each cell's foreground probability, so that background cells are sampled too."""
MIN_VOTE_DEPTH = 0.05
"""In meters."""
VOTE_NOISE_STD = 0.03
"""In diameters."""
WRONG_OBJECT_PENALTY = 9
"""Added to the distance, in diameters, from a proposal to an instance of another object."""
MIN_VISIBLE_FRACTION = 0.1
VISIBLE_FRACTION_RAMP = 0.6
"""A proposal's target rises from 0 to 1 over this range of visible fractions above `MIN_VISIBLE_FRACTION`."""
MAX_CENTER_ERROR = 0.45
CENTER_ERROR_RAMP = 0.15
"""A proposal's target falls from 1 to 0 over this range of errors below `MAX_CENTER_ERROR`. Both in diameters."""


def compute_pidnet_losses(
    main_logits: Tensor, detail_logits: Tensor, boundary_logits: Tensor, class_labels: Tensor, boundary_labels: Tensor
) -> dict[str, Tensor]:
    """Compute PIDNet's four loss terms from its three heads' logits and (b, h, w) labels of any resolution."""
    main_logits, detail_logits, boundary_logits = (
        F.interpolate(logits, class_labels.shape[1:], mode="bilinear")
        for logits in (main_logits, detail_logits, boundary_logits)
    )
    is_labeled = class_labels != IGNORED_LABEL
    errors = F.cross_entropy(main_logits, class_labels, ignore_index=IGNORED_LABEL, reduction="none")
    min_kept_error = errors.detach().flatten().topk(errors.numel() // OHEM_MIN_KEPT_DIVISOR, sorted=False).values.min()
    is_hard = errors.detach() >= min_kept_error.clamp(max=-np.log(OHEM_PROBABILITY_THRESHOLD))
    is_boundary = boundary_logits[:, 0].detach().sigmoid() > BOUNDARY_PROBABILITY_THRESHOLD
    balance_weights = torch.where(boundary_labels > 0, 1 - boundary_labels.mean(), boundary_labels.mean()) * is_labeled
    detail_loss = F.cross_entropy(detail_logits, class_labels, ignore_index=IGNORED_LABEL)
    boundary_loss = F.binary_cross_entropy_with_logits(boundary_logits[:, 0], boundary_labels, balance_weights)
    return {
        "detail": LOSS_WEIGHTS.detail * detail_loss,
        "boundary": LOSS_WEIGHTS.boundary * boundary_loss,
        "hard_pixels": compute_weighted_mean(errors, is_hard & is_labeled),
        "boundary_pixels": compute_weighted_mean(errors, is_boundary & is_labeled),
    }


def compute_segmentation_losses(
    detector: BlobDetector, auxiliary_heads: TrainingHeads, batch: DetectorTileBatch
) -> dict[str, Tensor]:
    """Compute the losses of a detector that only segments."""
    branches = detector.net(to_training_layout(detector.compute_input_features(batch.color)))
    # The authors' auxiliary heads read rectified features, because the ReLU before the next stage is in place.
    branches = branches._replace(detail=branches.detail.relu(), boundary=branches.boundary.relu())
    detail_logits, boundary_logits = auxiliary_heads(branches)
    return compute_pidnet_losses(
        branches.output, detail_logits, boundary_logits, batch.class_labels.long(), batch.boundary.float()
    )


def compute_detector_losses(
    detector: SegmentationDetector,
    geometry: ObjectGeometry,
    auxiliary_heads: TrainingHeads,
    batch: DetectorTileBatch,
    rng: np.random.Generator,
) -> dict[str, Tensor]:
    """Compute the losses of a detector that segments, votes for centers and classifies its proposals."""
    batch = batch.relabel_objects(detector.families.representatives)
    input_features = detector.compute_input_features(geometry, batch.color, batch.depth)
    branches = detector.net(to_training_layout(input_features))
    detail_logits, boundary_logits = auxiliary_heads(branches)
    cells = CellPredictions.from_output(branches.output, batch.depth)
    segmentation_losses = compute_pidnet_losses(
        cells.class_logits, detail_logits, boundary_logits, batch.class_labels.long(), batch.boundary.float()
    )
    voting_losses = _compute_voting_losses(cells, batch)
    detached_cells = CellPredictions(*(field.detach() for field in cells))
    proposal_losses = _compute_proposal_losses(detector, geometry, detached_cells, batch, rng)
    return {
        "segmentation": sum_losses(segmentation_losses),
        "voting": sum_losses(voting_losses),
        "proposals": sum_losses(proposal_losses),
    }


def _compute_voting_losses(cells: CellPredictions, batch: DetectorTileBatch) -> dict[str, Tensor]:
    z = cells.select_depth()
    ray_offsets, center_z, diameter, coverage = batch.center_targets.split([2, 1, 1, 1], dim=1)
    true_offsets = torch.cat([ray_offsets * z, center_z - z], 1) / diameter
    offset_errors = F.smooth_l1_loss(cells.offsets, true_offsets, beta=SMOOTH_L1_BETA, reduction="none")
    offset_errors = offset_errors.sum(1, keepdim=True)

    quadrant_deviations = (cells.quadrant_depths - center_z) / diameter + QUADRANT_TARGET_OFFSET
    quadrant_targets = (-(quadrant_deviations / QUADRANT_TARGET_WIDTH).pow(4).clamp(max=20)).exp()
    quadrant_errors = F.binary_cross_entropy_with_logits(cells.quadrant_logits, quadrant_targets, reduction="none")
    quadrant_errors = quadrant_errors.mean(1, keepdim=True)

    # A distant object covers few cells, so the weight of a cell grows with the distance.
    weights = coverage.sqrt() * z.sign() * center_z / diameter
    offset_weights = weights * (true_offsets[:, 2:].abs() < MAX_DEPTH_OFFSET)
    return {
        "center_offset": LOSS_WEIGHTS.center_offset * compute_weighted_mean(offset_errors, offset_weights),
        "quadrant": compute_weighted_mean(quadrant_errors, weights),
    }


def _compute_proposal_losses(
    detector: SegmentationDetector,
    geometry: ObjectGeometry,
    cells: CellPredictions,
    batch: DetectorTileBatch,
    rng: np.random.Generator,
) -> dict[str, Tensor]:
    """Train the classifier on the segmentation network's own votes, so that it rejects that network's errors."""
    frames = FrameBatch(batch.color, batch.depth, batch.camera)
    votes, object_indices, diameter = _sample_proposals(geometry, cells, frames, rng)
    targets, true_centers = _match_proposals(votes, object_indices, diameter, batch)
    vote_pixels, _ = frames.project_points(votes)
    class_weights = ((targets > 0) | ~batch.find_ignored_pixels(vote_pixels).flatten()).float()

    crop_frame = jitter_crop_roll(rng, CropFrame.from_centers(votes.mT.reshape(-1, 3, 1), diameter.reshape(-1, 1, 1)))
    frames = frames._replace(camera=batch.camera.repeat_interleave(PROPOSALS_PER_TILE, 0))
    thumbnails = crop_frame.sample_crop(frames, THUMBNAIL_SIZE).compute_features()
    logits, offsets = detector.proposal_classifier(to_training_layout(thumbnails), object_indices.flatten())
    true_offsets = crop_frame.R_camera_crop.mT @ (true_centers - crop_frame.centers) / crop_frame.diameter
    errors = F.smooth_l1_loss(offsets, true_offsets.clamp(-1, 1), beta=SMOOTH_L1_BETA, reduction="none").sum((1, 2))
    class_loss = F.binary_cross_entropy_with_logits(logits, targets, class_weights)
    return {
        "proposal_class": LOSS_WEIGHTS.proposal_class * class_loss,
        "proposal_offset": LOSS_WEIGHTS.proposal_offset * compute_weighted_mean(errors, targets),
    }


def _sample_proposals(
    geometry: ObjectGeometry, cells: CellPredictions, frames: FrameBatch, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample k cells per tile by foreground probability and depth.

    Returns:
        The cells' (b, 3, k) votes with added noise, their (b, k) object indices and their (b, 1, k) diameters.
    """
    z = cells.select_depth()
    probabilities = cells.class_logits.softmax(1)[:, 1:].flatten(2)
    class_noise = probabilities.new_tensor(rng.exponential(size=probabilities.shape))
    cell_object_indices = (soften_class_probabilities(probabilities) / class_noise).argmax(1)
    clamped_z = z.flatten(1).clamp(max=geometry.distance_range.max())
    sampling_weights = (probabilities.sum(1) + BACKGROUND_SAMPLING_WEIGHT) * clamped_z
    cell_noise = sampling_weights.new_tensor(rng.exponential(size=sampling_weights.shape))
    cell_indices = (sampling_weights / cell_noise).topk(PROPOSALS_PER_TILE).indices

    object_indices = cell_object_indices.gather(1, cell_indices)
    diameter = geometry.diameter[object_indices][:, None]
    column_count = z.shape[-1]
    cell_coordinates = torch.stack([cell_indices % column_count, cell_indices // column_count], 1)
    rays = frames.unproject_pixels(cell_coordinates * CELL_SIZE + (CELL_SIZE - 1) / 2)
    vote_z = gather_pixels(z, cell_indices).clamp(min=MIN_VOTE_DEPTH)
    votes = compute_votes(gather_pixels(cells.offsets, cell_indices), rays, vote_z, diameter)
    return votes + votes.new_tensor(rng.normal(0, VOTE_NOISE_STD, votes.shape)) * diameter, object_indices, diameter


def _match_proposals(
    votes: Tensor, object_indices: Tensor, diameter: Tensor, batch: DetectorTileBatch
) -> tuple[Tensor, Tensor]:
    """Match each proposal to the nearest instance of its object.

    Returns:
        (b × k,) soft classification targets, and the instances' (b × k, 3, 1) centers.
    """
    centers, true_object_indices, visible_fractions = batch.instance_table.split([3, 1, 1], dim=1)
    penalties = WRONG_OBJECT_PENALTY * (true_object_indices != object_indices[..., None])
    center_errors, instance_indices = (torch.cdist(votes.mT, centers.mT) / diameter.mT + penalties).min(2)
    visible_fractions = visible_fractions[:, 0].gather(1, instance_indices)
    visibility = ((visible_fractions - MIN_VISIBLE_FRACTION) / VISIBLE_FRACTION_RAMP).clamp(0, 1)
    proximity = ((MAX_CENTER_ERROR - center_errors) / CENTER_ERROR_RAMP).clamp(0, 1)
    return (visibility * proximity).flatten(), gather_columns(centers, instance_indices).mT.reshape(-1, 3, 1)
