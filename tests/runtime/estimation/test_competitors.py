"""Competitors, priors, boxes and the time budget, on a backend whose outputs are functions of a known scene."""

import numpy as np
import pytest

from rscs6d_runtime.errors import InputError
from rscs6d_runtime.estimation import estimator as estimator_module
from rscs6d_runtime.pose import RejectionReason
from tests.support.box_poses import make_transform
from tests.support.scripted_backend import FLIP, FRAME, ScriptedBackend, create_estimator, make_pose

TRUE_POSE = make_pose(0)


def test_object_without_near_symmetries_takes_one_refine_call():
    backend = ScriptedBackend([TRUE_POSE])
    assert len(create_estimator(backend)(FRAME)) == 1
    assert backend.calls == [("detect", 1), ("locate", 1), ("refine", 1)]


def test_competitor_replaces_a_flipped_hypothesis():
    backend = ScriptedBackend([TRUE_POSE], located=[[TRUE_POSE @ FLIP]], flipped_logit=4, true_logit=12)
    (wrong,) = create_estimator(backend)(FRAME)
    assert wrong.T_camera_object == pytest.approx(TRUE_POSE @ FLIP, abs=1e-6)
    trace = create_estimator(backend, near_symmetries=[FLIP]).trace_frame(FRAME)
    assert trace.poses[0].T_camera_object == pytest.approx(TRUE_POSE, abs=1e-6)
    assert [hypothesis.inherits_features for hypothesis in trace.hypotheses] == [False, True]


def test_competitor_that_fits_equally_well_makes_the_pose_ambiguous():
    poses = create_estimator(ScriptedBackend([TRUE_POSE], flipped_logit=8), near_symmetries=[FLIP])(FRAME)
    assert not poses
    assert [rejection.reason for rejection in poses.rejected] == [RejectionReason.AMBIGUOUS_POSE]


def test_competitor_that_was_already_refined_is_not_refined_again():
    backend = ScriptedBackend([TRUE_POSE], located=[[TRUE_POSE, TRUE_POSE @ FLIP]])
    assert len(create_estimator(backend, near_symmetries=[FLIP])(FRAME)) == 1
    assert backend.calls[2:] == [("refine", 2)]


def test_competitors_follow_their_sources_in_the_trace():
    backend = ScriptedBackend([make_pose(-0.15), make_pose(0.15)])
    trace = create_estimator(backend, near_symmetries=[FLIP]).trace_frame(FRAME)
    assert [hypothesis.candidate_index for hypothesis in trace.hypotheses] == [0, 0, 1, 1]


def test_similar_object_is_tested_when_the_detector_does_not_offer_it():
    backend = ScriptedBackend([TRUE_POSE], true_object_index=1, other_object_logit=4, true_logit=12)
    assert [pose.object_id for pose in create_estimator(backend, object_count=2)(FRAME)] == [1]
    estimator = create_estimator(backend, object_count=2, are_similar=True)
    assert [pose.object_id for pose in estimator(FRAME)] == [2]
    assert not estimator(FRAME, objects=[1])


def test_prior_is_refined_where_the_detector_proposes_nothing():
    backend = ScriptedBackend([TRUE_POSE], detection_score=0, located=[[make_pose(0, (1, 0, 0))]])
    estimator = create_estimator(backend)
    assert not estimator(FRAME)
    (pose,) = estimator.refine_poses(FRAME, [("box1", make_pose(0.005).tolist())])
    assert pose.T_camera_object == pytest.approx(TRUE_POSE, abs=1e-6)


def test_flipped_prior_loses_to_the_hypothesis_of_the_network():
    backend = ScriptedBackend([TRUE_POSE], flipped_logit=4, true_logit=12)
    (pose,) = create_estimator(backend).refine_poses(FRAME, [(1, TRUE_POSE @ FLIP)])
    assert pose.T_camera_object == pytest.approx(TRUE_POSE, abs=1e-6)


def test_prior_without_network_evidence_is_rejected():
    backend = ScriptedBackend([TRUE_POSE], hypothesis_logit=-6)
    poses = create_estimator(backend).refine_poses(FRAME, [(1, TRUE_POSE)])
    assert not poses
    assert [rejection.reason for rejection in poses.rejected] == [RejectionReason.LOW_HYPOTHESIS_SCORE]


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([TRUE_POSE], "not a pair"),
        ([("nut", TRUE_POSE)], "no object 'nut'"),
        ([(1, TRUE_POSE.T)], "Transpose"),
        ([(1, make_transform(translation=(0, 0, 500)))], "not mm"),
        ([(1, np.linalg.inv(TRUE_POSE))], "not its inverse"),
        ([(1, TRUE_POSE)] * 101, "more than 100"),
    ],
)
def test_invalid_priors_name_the_fix(priors, message):
    with pytest.raises(InputError, match=message):
        create_estimator(ScriptedBackend([TRUE_POSE])).refine_poses(FRAME, priors)


@pytest.mark.parametrize("detection_score", [0, 0.9])
@pytest.mark.parametrize(
    "boxes", [[(220, 100, 280, 140)], np.array([[220.0, 100, 280, 140]]), [(1, [220, 100, 280, 140])]]
)
def test_boxes_replace_the_candidates_of_the_detector(boxes, detection_score):
    backend = ScriptedBackend([make_pose(-0.15), make_pose(0.15)], detection_score=detection_score)
    (pose,) = create_estimator(backend)(FRAME, boxes=boxes)
    assert pose.T_camera_object == pytest.approx(make_pose(0.15), abs=1e-6)


def test_no_boxes_and_no_priors_give_no_poses():
    estimator = create_estimator(ScriptedBackend([TRUE_POSE]))
    assert not estimator(FRAME, boxes=[])
    assert not estimator.refine_poses(FRAME, [])


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([10, 10, 50, 50], "not 4 numbers"),
        ([(10, 10, 50, 50, 0.9)], "not 4 numbers"),
        ([(0.1, 0.2, 0.5, 0.6)], "normalized"),
        ([(200, 100, 50, 50)], "width, height"),
        ([(10, 10, np.nan, 50)], "finite"),
        ([(400, 10, 450, 50)], "outside the 320×240 image"),
    ],
)
def test_invalid_boxes_name_the_fix(boxes, message):
    with pytest.raises(InputError, match=message):
        create_estimator(ScriptedBackend([TRUE_POSE]))(FRAME, boxes=boxes)


@pytest.mark.parametrize(
    ("max_latency_ms", "pose_count"), [(0.5, 0), (2.5, 0), (3.5, 0), (4.5, 1), (6.5, 1), (7.5, 2), (100, 2)]
)
def test_time_budget_returns_only_poses_whose_competitors_were_refined(max_latency_ms, pose_count, monkeypatch):
    true_poses = [make_pose(-0.15), make_pose(0.15)]
    backend = ScriptedBackend(true_poses, located=[[T @ FLIP] for T in true_poses], flipped_logit=4, true_logit=12)
    monkeypatch.setattr(estimator_module.time, "perf_counter", lambda: len(backend.calls) / 1000)  # 1 ms a stage.
    poses = create_estimator(backend, near_symmetries=[FLIP])(FRAME, max_latency_ms=max_latency_ms)
    assert (len(poses), poses.truncated) == (pose_count, pose_count < 2)
    assert all(pose.T_camera_object[0, 0] > 0.99 for pose in poses)
    assert len(backend.calls) <= max(max_latency_ms, 3)


@pytest.mark.parametrize("max_latency_ms", [0, -1, np.nan])
def test_time_budget_must_be_positive(max_latency_ms):
    with pytest.raises(InputError, match="max_latency_ms"):
        create_estimator(ScriptedBackend([TRUE_POSE]))(FRAME, max_latency_ms=max_latency_ms)
