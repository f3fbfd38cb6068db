"""Pure functions that select the candidates to locate and the hypotheses to refine."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .hypotheses import Detections, RefinedHypothesis
from .search_thresholds import SearchThresholds

# Two hypotheses within the ellipsoid that these radii span refine to the same pose.
_DUPLICATE_ROTATION_DISTANCE = 0.3
"""The Frobenius distance between rotation matrices that are about 12° apart."""
_DUPLICATE_TRANSLATION_DIAMETERS = 0.07
_NEIGHBOR_DISTANCE_DIAMETERS = 0.5
"""Candidates within this distance may be competing explanations of one surface."""


class RankedCandidates(NamedTuple):
    """Candidate indices, each array by descending detection score."""

    indices: np.ndarray
    """The primary and the secondary candidates."""
    primary: np.ndarray
    secondary: np.ndarray
    truncated: bool
    """Whether the limit on the candidate count excluded a candidate with a high detection score."""


def rank_candidates(detections: Detections, max_candidate_count: int, thresholds: SearchThresholds) -> RankedCandidates:
    """Keep the `max_candidate_count` best candidates, and split them into primary and secondary ones.

    Candidates of similar objects at one center count as one.
    """
    scores = detections.scores
    object_indices = detections.object_indices
    order = np.argsort(-scores, kind="stable")
    is_new_center = np.diff(detections.centers[order], axis=0, prepend=np.nan).any(axis=1)
    is_within_limit = np.cumsum(is_new_center) <= max_candidate_count
    truncated = bool((scores[order[~is_within_limit]] >= thresholds.primary_detection_score).any())
    indices = order[is_within_limit & (scores[order] >= thresholds.min_detection_score)]

    min_primary_scores = np.full(object_indices.max(initial=0) + 1, thresholds.primary_detection_score, float)
    np.maximum.at(min_primary_scores, object_indices, thresholds.primary_score_ratio * scores)
    is_primary = scores[indices] >= min_primary_scores[object_indices[indices]]
    return RankedCandidates(indices, indices[is_primary], indices[~is_primary], truncated)


def group_neighboring_candidates(
    detections: Detections, candidate_indices: np.ndarray, diameters: np.ndarray
) -> Iterator[np.ndarray]:
    """Partition `candidate_indices` by repeatedly yielding the best remaining candidate with its neighbors.

    `diameters` has one element for each of the model's objects.
    """
    remaining = candidate_indices[np.argsort(-detections.scores[candidate_indices], kind="stable")]
    while len(remaining):
        distances = np.linalg.norm(detections.centers[remaining] - detections.centers[remaining[0]], axis=1)
        is_far = distances > _NEIGHBOR_DISTANCE_DIAMETERS * diameters[detections.object_indices[remaining]]
        yield remaining[~is_far]
        remaining = remaining[is_far]


def select_color_only_candidates(detections: Detections, ranked: RankedCandidates) -> np.ndarray:
    """Select, in index order, the primary candidates and each object's best one, for a frame without depth."""
    _, first_occurrences = np.unique(detections.object_indices[ranked.indices], return_index=True)
    return np.union1d(ranked.primary, ranked.indices[first_occurrences])


def select_distinct_hypotheses(
    poses: np.ndarray, object_indices: np.ndarray, diameters: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    """Select the hypotheses that have no near-duplicate with a higher logit.

    Args:
        poses: (n, 3, 4) transforms from the object's center to the camera.
        object_indices: (n,).
        diameters: (n,) object diameters in meters.
        logits: (n,).

    Returns:
        (n,) bool, true for the hypotheses to refine.
    """
    rotations = poses[..., :3].reshape(-1, 9) / _DUPLICATE_ROTATION_DISTANCE
    translations = poses[..., 3] / (_DUPLICATE_TRANSLATION_DIAMETERS * diameters[:, None])
    vectors = np.column_stack([rotations, translations])
    is_near = np.square(vectors[:, None] - vectors).sum(axis=2) < 1
    is_duplicate = is_near & (object_indices[:, None] == object_indices)
    return ~(is_duplicate & (logits > logits[:, None])).any(axis=1)


def select_uncertain_hypotheses(
    detections: Detections,
    best_hypotheses: Sequence[RefinedHypothesis],
    unrefined_hypotheses: Iterable[RefinedHypothesis],
    eligible_candidates: Collection[int],
    thresholds: SearchThresholds,
) -> list[RefinedHypothesis]:
    """Select the hypotheses whose candidates are to be located again, from the hypothesis's center.

    Most uncertain poses come from an off-center crop, and the pose itself gives a better center. For an object without
    a confident pose, implausible poses qualify too, and so does its best unrefined hypothesis.

    Args:
        detections: The frame's candidates.
        best_hypotheses: The survivors of non-maximum suppression so far.
        unrefined_hypotheses: The best hypothesis of each candidate that had none worth refining.
        eligible_candidates: The indices of the candidates that may be located again.
        thresholds: The search policy.
    """
    confident = _filter_confident(best_hypotheses, thresholds)
    is_object_missing = _count_instances(detections, confident) == 0
    best_unrefined_by_object = {
        detections.object_indices[hypothesis.candidate_index]: hypothesis
        for hypothesis in sorted(unrefined_hypotheses, key=lambda hypothesis: hypothesis.logit)
        if is_object_missing[hypothesis.candidate_index]
    }
    return [
        hypothesis
        for hypothesis in (*best_hypotheses, *best_unrefined_by_object.values())
        if hypothesis.candidate_index in eligible_candidates
        and (hypothesis.logit > thresholds.plausible_logit or is_object_missing[hypothesis.candidate_index])
        and (hypothesis.logit < thresholds.confident_logit or hypothesis.margin < thresholds.min_margin)
    ]


def select_secondary_candidates(
    detections: Detections,
    best_hypotheses: Sequence[RefinedHypothesis],
    secondary_candidates: np.ndarray,
    thresholds: SearchThresholds,
) -> np.ndarray:
    """Select the `secondary_candidates` that may be a further instance.

    A candidate is skipped if it lies within `thresholds.exclusion_radius` of a confident pose. It is also skipped if
    the frame's only probable pose is a confident pose of its object, and its detection score is low: in absolute terms,
    or below that of a candidate that proved to be clutter.
    """
    if not len(secondary_candidates):
        return secondary_candidates
    confident = _filter_confident(best_hypotheses, thresholds)
    probable = [hypothesis for hypothesis in best_hypotheses if hypothesis.logit > 0]
    is_clutter = _find_clutter_candidates(detections, best_hypotheses, thresholds)
    is_clutter[secondary_candidates] = False  # They have not been located.
    is_weak = (detections.scores < thresholds.primary_detection_score) | is_clutter.any()
    is_single_instance = (_count_instances(detections, confident) == 1) & (len(probable) == 1) & is_weak
    selected = secondary_candidates[~is_single_instance[secondary_candidates]]
    for hypothesis in confident:
        distances = np.linalg.norm(detections.centers[selected] - hypothesis.center, axis=1)
        selected = selected[distances > thresholds.exclusion_radius * hypothesis.pose.object.diameter]
    return selected


def may_have_missed_instances(
    detections: Detections, best_hypotheses: Sequence[RefinedHypothesis], thresholds: SearchThresholds
) -> bool:
    """Return whether the frame has several poses, as a pile does, or a strong candidate that nothing explains."""
    explaining = [hypothesis for hypothesis in best_hypotheses if hypothesis.logit >= thresholds.explaining_logit]
    if len(explaining) > 1:
        return True
    is_clutter = _find_clutter_candidates(detections, best_hypotheses, thresholds)
    return bool((_find_unexplained_candidates(detections, explaining, thresholds) & ~is_clutter).any())


def _find_unexplained_candidates(
    detections: Detections, hypotheses: Sequence[RefinedHypothesis], thresholds: SearchThresholds
) -> np.ndarray:
    """Return the mask of the candidates that have a high detection score and are far from all `hypotheses`."""
    is_unexplained = detections.scores >= thresholds.primary_detection_score
    for hypothesis in hypotheses:
        squared_distances = np.square(detections.centers - hypothesis.center).sum(axis=1)
        is_unexplained &= squared_distances > (_NEIGHBOR_DISTANCE_DIAMETERS * hypothesis.pose.object.diameter) ** 2
    return is_unexplained


def _find_clutter_candidates(
    detections: Detections, best_hypotheses: Sequence[RefinedHypothesis], thresholds: SearchThresholds
) -> np.ndarray:
    """Return the mask of an object's other strong candidates, if its confident pose is the only plausible one.

    A second instance would have given a plausible pose. That holds only with the verifier's logits, which every model
    that has `cell_votes` uses.
    """
    plausible = [hypothesis for hypothesis in best_hypotheses if hypothesis.logit > thresholds.plausible_logit]
    if detections.cell_votes is None or len(plausible) != 1 or plausible[0].logit < thresholds.confident_logit:
        return np.zeros(len(detections.scores), bool)
    is_same_object = detections.object_indices == detections.object_indices[plausible[0].candidate_index]
    return is_same_object & _find_unexplained_candidates(detections, plausible, thresholds)


def _filter_confident(hypotheses: Sequence[RefinedHypothesis], thresholds: SearchThresholds) -> list[RefinedHypothesis]:
    return [hypothesis for hypothesis in hypotheses if hypothesis.logit >= thresholds.confident_logit]


def _count_instances(detections: Detections, hypotheses: Sequence[RefinedHypothesis]) -> np.ndarray:
    """Count, for each candidate, the `hypotheses` of that candidate's object."""
    hypothesis_objects = detections.object_indices[[hypothesis.candidate_index for hypothesis in hypotheses]]
    return (detections.object_indices[:, None] == hypothesis_objects).sum(axis=1)
