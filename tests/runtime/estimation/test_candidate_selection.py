from dataclasses import replace

import numpy as np
import pytest

from rscs6d_runtime.estimation.candidate_selection import (
    may_have_missed_instances,
    rank_candidates,
    select_color_only_candidates,
    select_distinct_hypotheses,
    select_secondary_candidates,
    select_uncertain_hypotheses,
)
from rscs6d_runtime.estimation.hypotheses import Detections
from rscs6d_runtime.estimation.search_thresholds import SearchThresholds
from tests.support.box_poses import make_box_hypothesis, make_transform

THRESHOLDS = SearchThresholds()


def make_detections(scores, object_indices=None):
    """Make candidates 1 m apart: candidate i is at x = i."""
    return Detections(
        centers=np.array([(index, 0, 0.5) for index in range(len(scores))], np.float32).reshape(-1, 3),
        object_indices=np.array(object_indices or [0] * len(scores), np.int32),
        scores=np.array(scores, np.float32),
    )


def make_hypotheses(logits_by_candidate):
    return [
        make_box_hypothesis(index, candidate_index=index, logit=logit) for index, logit in logits_by_candidate.items()
    ]


def test_candidates_are_ranked_by_score_and_split_at_the_primary_threshold():
    ranked = rank_candidates(make_detections([0.3, 0.05, 0.6, 0.5, 0.1]), 10, THRESHOLDS)
    assert ranked.primary.tolist() == [2, 3]
    assert ranked.secondary.tolist() == [0, 4]
    assert not ranked.truncated


def test_primary_threshold_is_relative_to_the_best_score_of_the_same_object():
    ranked = rank_candidates(make_detections([1.0, 0.6, 0.6], [0, 0, 1]), 10, THRESHOLDS)
    assert ranked.primary.tolist() == [0, 2]
    assert ranked.secondary.tolist() == [1]


@pytest.mark.parametrize(("excluded_score", "truncated"), [(0.6, True), (0.4, False)])
def test_truncation_is_reported_only_for_a_high_score(excluded_score, truncated):
    ranked = rank_candidates(make_detections([0.9, excluded_score, 0.8]), 2, THRESHOLDS)
    assert ranked.indices.tolist() == [0, 2]
    assert ranked.truncated is truncated


@pytest.mark.parametrize("scores", [[], [0.01, 0.02]])
def test_frame_without_candidates_selects_none(scores):
    detections = make_detections(scores)
    ranked = rank_candidates(detections, 10, THRESHOLDS)
    assert not len(ranked.indices)
    assert not len(select_color_only_candidates(detections, ranked))
    assert not len(select_secondary_candidates(detections, [], ranked.secondary, THRESHOLDS))


def test_color_only_selection_adds_the_best_candidate_of_each_object():
    detections = make_detections([0.2, 0.3, 0.9, 0.8, 0.4, 0.05], [1, 1, 0, 0, 0, 2])
    ranked = rank_candidates(detections, 10, THRESHOLDS)
    assert select_color_only_candidates(detections, ranked).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("degrees", "x", "object_index", "is_distinct"),
    [(10, 0, 0, False), (14, 0, 0, True), (0, 0.006, 0, False), (0, 0.008, 0, True), (0, 0, 1, True)],
)
def test_near_duplicate_with_the_lower_logit_is_dropped(degrees, x, object_index, is_distinct):
    poses = np.array([make_transform((0, 0, np.radians(degrees)), (x, 0, 0))[:3], np.eye(4)[:3]])
    selected = select_distinct_hypotheses(poses, np.array([object_index, 0]), np.full(2, 0.1), np.array([1.0, 2.0]))
    assert selected.tolist() == [is_distinct, True]


def select_uncertain_indices(detections, best, unrefined=(), eligible=range(10)):
    selected = select_uncertain_hypotheses(detections, best, unrefined, eligible, THRESHOLDS)
    return [hypothesis.candidate_index for hypothesis in selected]


def test_only_eligible_poses_in_the_uncertain_range_are_located_again():
    detections = make_detections([0.9] * 4)
    best = make_hypotheses({0: 4, 1: 2, 2: -2, 3: -3})
    assert select_uncertain_indices(detections, best) == [1, 2]
    assert select_uncertain_indices(detections, best, eligible={0, 2}) == [2]


@pytest.mark.parametrize(("margin", "expected"), [(4, [0]), (6, [])])
def test_confident_pose_with_a_small_margin_is_located_again(margin, expected):
    assert select_uncertain_indices(make_detections([0.9]), [make_box_hypothesis(margin=margin)]) == expected


def test_missing_object_retries_implausible_poses_and_its_best_unrefined_candidate():
    detections = make_detections([0.9] * 6, [0, 0, 0, 1, 1, 1])
    best = make_hypotheses({0: 4, 1: -5, 3: -5})
    unrefined = make_hypotheses({2: -4, 4: -4, 5: -6})
    assert select_uncertain_indices(detections, best, unrefined) == [3, 4]


@pytest.mark.parametrize(
    ("logits_by_candidate", "expected"),
    [({}, [2, 3]), ({0: 4}, [3]), ({0: 4, 1: -1}, [3]), ({0: 4, 1: 1}, [2, 3]), ({0: 4, 1: 4}, [2, 3])],
)
def test_secondary_candidates_are_skipped_for_an_object_found_exactly_once(logits_by_candidate, expected):
    detections = make_detections([0.9, 0.9, 0.2, 0.2], [0, 0, 0, 1])
    best = make_hypotheses(logits_by_candidate)
    assert select_secondary_candidates(detections, best, np.array([2, 3]), THRESHOLDS).tolist() == expected


@pytest.mark.parametrize(("score", "logits_by_candidate"), [(0.6, {0: 4}), (0.2, {0: 4, 1: 4})])
def test_secondary_candidate_is_kept_if_it_is_strong_or_another_object_is_present(score, logits_by_candidate):
    detections = make_detections([0.9, 0.9, score], [0, 1, 0])
    best = make_hypotheses(logits_by_candidate)
    assert select_secondary_candidates(detections, best, np.array([2]), THRESHOLDS).tolist() == [2]


@pytest.mark.parametrize(("distance", "logit", "expected"), [(0.02, 4, []), (0.04, 4, [1]), (0.02, 1, [1])])
def test_secondary_candidate_near_a_confident_pose_is_skipped(distance, logit, expected):
    detections = make_detections([0.9, 0.2], [0, 1])
    best = [make_box_hypothesis(1 + distance, logit=logit)]
    assert select_secondary_candidates(detections, best, np.array([1]), THRESHOLDS).tolist() == expected


@pytest.mark.parametrize(
    ("scores", "object_indices", "logits_by_candidate", "expected"),
    [
        ([0.9, 0.9, 0.6], [0, 0, 0], {0: 4, 1: -6}, False),
        ([0.9, 0.9, 0.6], [0, 0, 0], {0: 4, 1: -1}, True),
        ([0.9, 0.9, 0.6], [0, 0, 0], {0: 2, 1: -6}, True),
        ([0.9, 0.9, 0.6], [0, 0, 1], {0: 4, 1: -6}, True),
    ],
)
def test_search_ends_at_a_single_confident_pose_in_clutter(scores, object_indices, logits_by_candidate, expected):
    detections = replace(make_detections(scores, object_indices), cell_votes=np.zeros((8, 0)))
    best = make_hypotheses(logits_by_candidate)
    assert bool(len(select_secondary_candidates(detections, best, np.array([2]), THRESHOLDS))) == expected
    assert may_have_missed_instances(detections, best, THRESHOLDS) == expected


def test_strong_secondary_candidate_is_kept_if_no_stronger_one_was_clutter():
    detections = replace(make_detections([0.9, 0.6]), cell_votes=np.zeros((8, 0)))
    assert select_secondary_candidates(detections, make_hypotheses({0: 4}), np.array([1]), THRESHOLDS).tolist() == [1]
