from dataclasses import replace

import pytest

from rscs6d_runtime.bundle.manifest import ModelSettings
from rscs6d_runtime.estimation.acceptance import accept_hypotheses
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.pose import RejectionReason
from tests.support.box_poses import make_box_hypothesis
from tests.support.scripted_backend import ScriptedBackend


def make_occluded_hypothesis(verified):
    hypothesis = make_box_hypothesis()
    return replace(hypothesis, pose=replace(hypothesis.pose, visible_share=0.2, verified=verified))


@pytest.mark.parametrize(
    ("hypothesis", "reason", "value", "threshold"),
    [
        (make_box_hypothesis(logit=0), RejectionReason.LOW_SCORE, 0.5, 0.7),
        (make_box_hypothesis(logit=30, margin=0), RejectionReason.AMBIGUOUS_POSE, 0.5, 0.7),
        (make_occluded_hypothesis(verified=True), RejectionReason.LOW_VISIBILITY, 0.2, 0.25),
    ],
)
def test_rejection_reports_reason_value_and_threshold(hypothesis, reason, value, threshold):
    accepted, (rejection,) = accept_hypotheses([hypothesis], min_score=0.7)
    assert not accepted
    assert rejection.reason is reason
    assert (rejection.value, rejection.threshold) == pytest.approx((value, threshold))


def test_visibility_is_not_required_of_an_unverified_pose():
    accepted, _ = accept_hypotheses([make_occluded_hypothesis(verified=False)], min_score=0.7)
    assert len(accepted) == 1


def test_accepted_poses_are_sorted_by_descending_score():
    accepted, _ = accept_hypotheses([make_box_hypothesis(logit=logit) for logit in (2, 4, 3)], min_score=0.7)
    assert [round(pose.score, 2) for pose in accepted] == [0.98, 0.95, 0.88]


@pytest.mark.parametrize(
    ("stored_threshold", "min_score", "expected"),
    [(0.1, None, 0.8), (0.95, None, 0.95), (0.95, 0.3, 0.3), (None, 0.3, None)],
)
def test_default_threshold_without_depth_is_at_least_that_with_depth(stored_threshold, min_score, expected):
    settings = ModelSettings(focal_length=300, min_score=0.8, min_color_score=stored_threshold)
    assert Estimator(ScriptedBackend([]), [], {}, settings, min_score).min_color_score == expected
