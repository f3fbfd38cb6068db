"""Selection of the minimum score at which a pose is accepted."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from rscs6d_models.architectures.base import Model

from ..validation import PredictionRecord
from .samples import ScoreSamples

SCORE_THRESHOLDS = (0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97)

MAX_WRONG_FRACTION = 0.01
MAX_HARD_NEGATIVE_FRACTION = 0.05
HARD_NEGATIVE_SUBJECTS = ("rescaled", "mirrored", "reject")


def select_precision_threshold(predictions: Sequence[PredictionRecord]) -> float:
    """Select the lowest threshold at which at most MAX_WRONG_FRACTION of the accepted poses are wrong.

    One standard deviation of the count is allowed for sampling noise. An object that is often ambiguous, such as a
    nearly symmetric one, gets a higher threshold. If no threshold suffices, the last is returned.
    """
    for threshold in SCORE_THRESHOLDS:
        accepted = [prediction for prediction in predictions if prediction.accepted and prediction.score >= threshold]
        wrong_count = sum(not prediction.correct for prediction in accepted)
        allowed_count = MAX_WRONG_FRACTION * len(accepted)
        if wrong_count <= allowed_count + allowed_count**0.5:
            return threshold
    return SCORE_THRESHOLDS[-1]


def select_hard_negative_threshold(model: Model, frames: Sequence[ScoreSamples]) -> float:
    """Select the lowest threshold that each type of hard negative passes in few frames.

    The limit is MAX_HARD_NEGATIVE_FRACTION. `frames` are samples of the depth refiner.
    """
    scores_by_subject = defaultdict(list)
    for samples in frames:
        if samples.subject in HARD_NEGATIVE_SUBJECTS:
            scores_by_subject[samples.subject].append(_compute_max_false_score(model, samples))
    quantiles = [
        np.quantile(scores, 1 - MAX_HARD_NEGATIVE_FRACTION, method="lower") for scores in scores_by_subject.values()
    ]
    score_to_exceed = max(quantiles, default=0)
    return next((threshold for threshold in SCORE_THRESHOLDS if threshold > score_to_exceed), SCORE_THRESHOLDS[-1])


@torch.no_grad()
def _compute_max_false_score(model: Model, samples: ScoreSamples) -> float:
    """Compute the highest score of a pose on no object, or 0 if the view cannot distinguish the copy from an object."""
    is_false = samples.errors.isinf()
    if samples.errors.isnan().any() or not is_false.any():
        return 0
    features = samples.features[is_false].to(model.device)
    object_indices = samples.object_indices[is_false].to(model.device)
    logits = samples.base_scores[is_false, 0] + model.depth_refiner.scorer(features, object_indices).cpu()
    return float(logits.sigmoid().max())
