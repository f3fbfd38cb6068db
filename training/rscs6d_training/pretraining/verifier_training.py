"""Training of the verifier on labeled poses."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rscs6d_models.refinement.verifier import Verifier, VerifierInputs
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD
from rscs6d_runtime.progress import ProgressCallback

from ..losses.reduction import compute_weighted_mean
from ..optimizers import MuonOptimizer
from .pose_samples import PoseSamples

EPOCH_COUNT = 8
VIEWS_PER_BATCH = 32
LEARNING_RATE = 0.005
POINT_FRACTION = 2 / 3
"""Each step uses this fraction of the surface and contour points, against overfitting."""
MIN_RANKING_ERROR_DIFFERENCE = 0.04
"""In diameters."""


def train_verifier(
    verifier: Verifier, samples: PoseSamples, rng: np.random.Generator, report_progress: ProgressCallback
) -> None:
    """Train `verifier`, and leave it in evaluation mode."""
    view_count = len(samples.errors)
    step_count = EPOCH_COUNT * view_count // VIEWS_PER_BATCH
    optimizer = MuonOptimizer(verifier.train(), LEARNING_RATE)
    for step in range(step_count):
        report_progress("Training the verifier", step / step_count)
        indices = torch.from_numpy(rng.integers(view_count, size=VIEWS_PER_BATCH))
        inputs = VerifierInputs(*(tensor[indices].flatten(0, 1) for tensor in samples.inputs))
        inputs = inputs._replace(
            surface=_sample_points(rng, inputs.surface), contour=_sample_points(rng, inputs.contour)
        )
        outputs = verifier(VerifierInputs(*(tensor.float() for tensor in inputs))).unflatten(0, (VIEWS_PER_BATCH, -1))
        loss = _compute_loss(outputs, samples.errors[indices], samples.near_symmetry_errors[indices])
        optimizer.minimize_loss(loss, step, step / step_count)
    verifier.eval()


def _sample_points(rng: np.random.Generator, points: Tensor) -> Tensor:
    point_count = points.shape[1]
    return points[:, rng.permutation(point_count)[: round(POINT_FRACTION * point_count)]]


def _compute_loss(outputs: Tensor, errors: Tensor, near_symmetry_errors: Tensor) -> Tensor:
    """Sum the logistic losses of classifying each pose, and of ranking a view's correct poses above its worse ones.

    A pose that is wrong by a near-symmetry is only ranked. One view may fit both poses, and the estimator compares
    them.
    """
    logits, ranking_scores = outputs.unbind(2)
    is_correct = errors < CORRECT_ADD_THRESHOLD
    has_label = is_correct | (near_symmetry_errors >= CORRECT_ADD_THRESHOLD)
    classification_losses = F.binary_cross_entropy_with_logits(logits, is_correct.float(), reduction="none")

    is_better = is_correct[:, :, None] & (errors[:, :, None] + MIN_RANKING_ERROR_DIFFERENCE < errors[:, None])
    ranking_losses = F.softplus(ranking_scores[:, None] - ranking_scores[:, :, None])
    return compute_weighted_mean(classification_losses, has_label) + compute_weighted_mean(ranking_losses, is_better)
