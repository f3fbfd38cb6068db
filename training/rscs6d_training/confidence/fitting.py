"""Fitting of the hypothesis scorer, and of each refiner's ranker and scorer, to labeled samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from rscs6d_models.architectures.base import Model
from rscs6d_models.scoring.confidence import Ranker, Scorer
from rscs6d_models.scoring.feature_layout import (
    SCORER_FEATURE_COUNT,
    TEXTURE_FEATURES,
    get_hypothesis_features,
    get_refinement_features,
)
from rscs6d_runtime.bundle.tensor_names import REFINE_STAGE
from rscs6d_runtime.estimation.search_thresholds import SearchThresholds

from .samples import ScoreSamples

ITERATION_COUNT = 700
LEARNING_RATE = 0.08
FINAL_LEARNING_RATE_FACTOR = 0.05

RANKING_MARGIN = 1.5
"""In a ranking pair, the wrong pose's error is at least this many tolerances."""
TEXTURE_FADE_PROBABILITY = 0.5
LOST_TRACK_STRIDE = 2
"""Every n-th candidate that is on no object also becomes a lost-track sample."""


class CandidateSamples(NamedTuple):
    """Score samples with one row for each of c candidates, and one column for each of up to h hypotheses.

    Attributes:
        object_indices: (c,).
        features: (c, h, SCORER_FEATURE_COUNT), padded with zeros.
        base_scores: (c, h, 2), padded with zeros.
        errors: (c, h), padded with NaN, which also marks the hypotheses that have no label.
    """

    object_indices: Tensor
    features: Tensor
    base_scores: Tensor
    errors: Tensor


def fit_scorers(model: Model, frames: Sequence[Mapping[str, ScoreSamples]], tolerances: Tensor) -> None:
    """Refit all of the model's scorers and rankers from their initial values.

    Args:
        model: The model to modify.
        frames: The results of `collect_score_samples`.
        tolerances: For each object, the ADD in meters below which a pose is correct.
    """
    device = model.device
    model.cpu()
    hypothesis_scorer = cast(Scorer, model.locator.scorer)
    _fit_hypothesis_scorer(hypothesis_scorer, [frame[REFINE_STAGE] for frame in frames], tolerances)
    for stage, refiner in model.get_refiners().items():
        # Without depth, a rescaled copy is indistinguishable from the object at another distance.
        samples = [frame[stage] for frame in frames if stage == REFINE_STAGE or frame[stage].subject != "rescaled"]
        candidates = group_by_candidate(samples)
        passes_gate = _apply_hypothesis_gate(hypothesis_scorer, candidates)
        _fit_ranker(refiner.ranker, candidates, passes_gate, tolerances)
        _fit_pose_scorer(refiner.scorer, refiner.ranker, candidates, passes_gate, tolerances)
    model.to(device)


def group_by_candidate(frames: Sequence[ScoreSamples]) -> CandidateSamples:
    """Put each consecutive sequence of hypotheses of one candidate in one row.

    A candidate that is located again later therefore gets a second row. The estimator applies the scorer after every
    pass, and merging the passes would hide the errors of a first pass that the second corrects.
    """
    groups = []
    for samples in frames:
        group_indices = samples.candidate_indices.unique_consecutive(return_inverse=True)[1]
        groups += [(samples, group_indices == index) for index in group_indices.unique()]
    if not groups:
        no_indices = torch.zeros(0, dtype=torch.long)
        no_features = torch.zeros(0, 1, SCORER_FEATURE_COUNT)
        return CandidateSamples(no_indices, no_features, torch.zeros(0, 1, 2), torch.zeros(0, 1))
    features = [samples.features[mask] for samples, mask in groups]
    base_scores = [samples.base_scores[mask] for samples, mask in groups]
    errors = [samples.errors[mask] for samples, mask in groups]
    return CandidateSamples(
        object_indices=torch.stack([samples.object_indices[mask][0] for samples, mask in groups]),
        features=pad_sequence(features, batch_first=True),
        base_scores=pad_sequence(base_scores, batch_first=True),
        errors=pad_sequence(errors, batch_first=True, padding_value=torch.nan),
    )


def _fit_hypothesis_scorer(scorer: Scorer, frames: Sequence[ScoreSamples], tolerances: Tensor) -> None:
    """Fit the probability that a hypothesis is correct after refinement, given its features before refinement."""
    object_indices = torch.cat([samples.object_indices for samples in frames])
    features = get_hypothesis_features(torch.cat([samples.features for samples in frames]))
    errors = torch.cat([samples.errors for samples in frames])
    is_correct = errors < tolerances[object_indices]
    has_label = ~errors.isnan() & ~torch.cat([samples.inherits_features for samples in frames])
    _fit_classifier(scorer, features[has_label], object_indices[has_label], is_correct[has_label])


def _apply_hypothesis_gate(hypothesis_scorer: Scorer, candidates: CandidateSamples) -> Tensor:
    """Compute a (c, h) mask of the labeled hypotheses that the estimator refines with this hypothesis scorer."""
    logits = hypothesis_scorer(get_hypothesis_features(candidates.features), candidates.object_indices[:, None])
    return ~candidates.errors.isnan() & (logits > SearchThresholds().min_hypothesis_logit)


def _fit_ranker(ranker: Ranker, candidates: CandidateSamples, passes_gate: Tensor, tolerances: Tensor) -> None:
    """Fit a pairwise logistic loss that ranks a candidate's correct hypotheses above its wrong ones."""
    object_indices, features, base_scores, errors = candidates
    is_correct = passes_gate & (errors < tolerances[object_indices, None])
    is_wrong = passes_gate & (errors > RANKING_MARGIN * tolerances[object_indices, None])
    rows, correct_columns, wrong_columns = (is_correct[:, :, None] & is_wrong[:, None]).nonzero(as_tuple=True)
    correct_features = features[rows, correct_columns]
    wrong_features = features[rows, wrong_columns]
    base_margins = base_scores[rows, correct_columns, 1] - base_scores[rows, wrong_columns, 1]
    ranker.reset_parameters(features[passes_gate])
    _minimize_losses(ranker, lambda: F.softplus(ranker(wrong_features) - ranker(correct_features) - base_margins))


def _fit_pose_scorer(
    scorer: Scorer, ranker: Ranker, candidates: CandidateSamples, passes_gate: Tensor, tolerances: Tensor
) -> None:
    """Fit the probability that any of a candidate's hypotheses is correct, given its top-ranked one.

    The estimator multiplies this by the ranker's probability that the top-ranked hypothesis is the correct one.
    """
    object_indices, features, base_scores, errors = candidates
    rows = passes_gate.any(1).nonzero()[:, 0]
    top_columns = (base_scores[..., 1] + ranker(features)).masked_fill(~passes_gate, -torch.inf).argmax(1)[rows]
    top_features = _fade_texture_features(features[rows, top_columns])
    labels = (passes_gate & (errors < tolerances[object_indices, None]))[rows].any(1)

    lost_features, lost_rows = _create_lost_track_samples(candidates, top_features[labels])
    _fit_classifier(
        scorer,
        torch.cat([top_features, lost_features]),
        object_indices[torch.cat([rows, lost_rows])],
        F.pad(labels, (0, len(lost_features))),
        base_logits=torch.cat([base_scores[rows, top_columns, 0], base_scores[lost_rows, 0, 0]]),
    )


def _fade_texture_features(features: Tensor) -> Tensor:
    """Attenuate the texture match of random rows: a render shows every mark of a scan, and a real part may not."""
    uniform = torch.rand(len(features), 1, generator=torch.Generator().manual_seed(0))
    faded_features = features.clone()
    faded_features[:, TEXTURE_FEATURES] *= (uniform / TEXTURE_FADE_PROBABILITY).clamp(max=1)
    return faded_features


def _create_lost_track_samples(candidates: CandidateSamples, positive_features: Tensor) -> tuple[Tensor, Tensor]:
    """Create negatives from a positive's hypothesis features and the refinement features of a pose on no object.

    A tracked pose keeps its hypothesis features after its object is removed, so refinement alone must reject it.

    Returns:
        The features, and the rows of `candidates` that they come from.
    """
    rows = candidates.errors[:, 0].isinf().nonzero()[::LOST_TRACK_STRIDE, 0][: len(positive_features)]
    hypothesis_features = get_hypothesis_features(positive_features[: len(rows)])
    refinement_features = get_refinement_features(candidates.features[rows, 0])
    return torch.cat([hypothesis_features, refinement_features], 1), rows


def _fit_classifier(
    scorer: Scorer, features: Tensor, object_indices: Tensor, labels: Tensor, base_logits: Tensor | float = 0
) -> None:
    signs = torch.where(labels, -1, 1)
    scorer.reset_parameters(features)
    _minimize_losses(scorer, lambda: F.softplus(signs * (base_logits + scorer(features, object_indices))))


def _minimize_losses(module: Scorer | Ranker, compute_losses: Callable[[], Tensor]) -> None:
    """Minimize the sum of per-sample losses and the module's penalty by full-batch Adam."""
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, FINAL_LEARNING_RATE_FACTOR, ITERATION_COUNT)
    for _ in range(ITERATION_COUNT):
        optimizer.zero_grad()
        (compute_losses().sum() + module.compute_penalty()).backward()
        optimizer.step()
        scheduler.step()
