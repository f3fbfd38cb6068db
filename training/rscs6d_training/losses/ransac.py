"""The DSAC and NG-RANSAC losses on the pose that RANSAC returns, for the end-to-end phase of training."""

import numpy as np
import torch
from torch import Tensor

from rscs6d_models.geometry.object_geometry import ObjectGeometry
from rscs6d_models.solvers.dsac import compute_expected_loss, compute_guided_loss
from rscs6d_models.solvers.ransac import (
    SCORED_KEYPOINT_COUNT,
    Correspondences,
    CorrespondenceSample,
    Ransac,
    generate_sampling_noise,
)

from .symmetry import find_nearest_equivalent_poses

POOL_COUNT = 4
HYPOTHESES_PER_POOL = 16
REFITTED_HYPOTHESES_PER_POOL = 2
"""The expectation covers this many of a pool's best hypotheses. The others have a negligible selection probability."""
INVERSE_TEMPERATURE = 8
"""Converts a hypothesis's score to its selection logit."""
ROBUST_ERROR_THRESHOLD = 0.1
"""In diameters. Above it, the loss grows with the square root of the error, since all wrong poses are equally bad."""


def compute_ransac_loss(
    ransac: Ransac,
    geometry: ObjectGeometry,
    correspondences: Correspondences,
    true_R: Tensor,
    true_t: Tensor,
    rng: np.random.Generator,
) -> Tensor:
    """Compute the expected ADD over sampled pools of hypotheses.

    Args:
        ransac: The solver to differentiate.
        geometry: Gives the anchors and the symmetries.
        correspondences: Of b crops.
        true_R: (b, 3, 3) from the unit frame to the crop frame.
        true_t: (b, 3, 1) in diameters.
        rng: Seeds the sampling noise.

    Returns:
        (b,) losses.
    """
    generator = torch.Generator().manual_seed(int(rng.integers(1 << 62)))
    keypoint_noise, anchor_noise = generate_sampling_noise(POOL_COUNT * HYPOTHESES_PER_POOL, generator)
    hypotheses = ransac.sample_hypotheses(geometry, correspondences, keypoint_noise.to(true_R), anchor_noise.to(true_R))
    pool_losses = compute_pool_losses(ransac, geometry, correspondences, hypotheses.R, hypotheses.t, true_R, true_t)
    log_probabilities = torch.stack([compute_keypoint_log_probability(sample) for sample in hypotheses.samples]).sum(0)
    return compute_guided_loss(pool_losses, log_probabilities.unflatten(1, (POOL_COUNT, -1)).sum(2))


def compute_keypoint_log_probability(sample: CorrespondenceSample) -> Tensor:
    """Compute the (b, h) log-probability of each sampled keypoint, which is the term that NG-RANSAC differentiates.

    The sampled anchor's term is omitted. Its noise is several times the size of the other gradients, and the anchor
    distributions already receive exact gradients from the score and from the refit.
    """
    probabilities = sample.sampling_weights / sample.sampling_weights.sum(2, keepdim=True)
    return probabilities.take_along_dim(sample.keypoint_indices[..., None], 2).squeeze(2).log()


def compute_pool_losses(
    ransac: Ransac,
    geometry: ObjectGeometry,
    correspondences: Correspondences,
    R: Tensor,
    t: Tensor,
    true_R: Tensor,
    true_t: Tensor,
) -> Tensor:
    """Compute DSAC's (b, POOL_COUNT) expected losses of (b, h, ...) hypotheses, which form consecutive pools.

    As in inference, hypotheses are scored as sampled. Their errors are measured after refitting, and in 3D even without
    depth, because a reprojection error hardly depends on the distance.
    """
    scored_correspondences = correspondences.truncate_keypoints(SCORED_KEYPOINT_COUNT)
    with torch.no_grad():
        scores, _ = ransac.score_hypotheses(geometry, scored_correspondences, R, t)
    best_indices = scores.unflatten(1, (POOL_COUNT, -1)).topk(REFITTED_HYPOTHESES_PER_POOL).indices[..., None, None]
    R, t = (values.unflatten(1, (POOL_COUNT, -1)).take_along_dim(best_indices, 2).flatten(1, 2) for values in (R, t))
    scores, _ = ransac.score_hypotheses(geometry, scored_correspondences, R, t)

    R, t = ransac.refit_hypotheses(geometry, correspondences, R, t)
    estimated_points, true_points = transform_anchors(geometry, correspondences.object_indices, R, t, true_R, true_t)
    errors = (estimated_points - true_points).norm(dim=2).mean(2)
    losses = torch.minimum(errors, (errors * ROBUST_ERROR_THRESHOLD).sqrt())
    selection_logits = INVERSE_TEMPERATURE * scores.unflatten(1, (POOL_COUNT, -1))
    return compute_expected_loss(selection_logits, losses.unflatten(1, (POOL_COUNT, -1)))


def transform_anchors(
    geometry: ObjectGeometry, object_indices: Tensor, R: Tensor, t: Tensor, true_R: Tensor, true_t: Tensor
) -> tuple[Tensor, Tensor]:
    """Transform the anchors by (b, h, ...) estimated poses and by (b, ...) ground-truth poses.

    Returns:
        The (b, h, 3, ANCHOR_COUNT) anchors under each estimate, and under its nearest equivalent ground-truth pose.
    """
    true_R, true_t = find_nearest_equivalent_poses(geometry, object_indices, R, true_R, true_t)
    anchors = geometry.anchors[object_indices][:, None]
    return R @ anchors + t, true_R @ anchors + true_t
