import pytest

from rscs6d_runtime.tracking.tracker import PoseTracker
from tests.support.scripted_backend import FLIP, FRAME, ScriptedBackend, create_estimator, make_pose

LEFT_POSE = make_pose(-0.15)
RIGHT_POSE = make_pose(0.15)


def start_tracker(true_poses, near_symmetries=(), detect_every=1000):
    backend = ScriptedBackend(true_poses)
    tracker = PoseTracker(create_estimator(backend, near_symmetries), detect_every)
    assert len(tracker(FRAME)) == len(true_poses)
    backend.calls.clear()
    return backend, tracker


def get_ids_by_x(poses):
    return {round(pose.T_camera_object[0, 3], 3): pose.track_id for pose in poses}


def test_steady_frame_is_one_refine_call_with_the_competitors():
    backend, tracker = start_tracker([LEFT_POSE, RIGHT_POSE], near_symmetries=[FLIP])
    assert get_ids_by_x(tracker(FRAME)) == {-0.15: 1, 0.15: 2}
    assert backend.calls == [("refine", 4)]


def test_track_is_rejected_when_its_competitor_fits_equally_well():
    backend, tracker = start_tracker([LEFT_POSE], near_symmetries=[FLIP])
    backend.flipped_logit = backend.true_logit
    assert not tracker(FRAME)


@pytest.mark.parametrize("change", [{"residual": 0.004}, {"true_logit": 3.5}])
def test_degraded_track_needs_new_network_evidence(change):
    backend, tracker = start_tracker([LEFT_POSE])
    vars(backend).update(change, hypothesis_logit=-6)
    assert [len(tracker(FRAME)) for _ in range(5)] == [0] * 5


def test_gradual_decline_of_the_score_triggers_a_search():
    backend, tracker = start_tracker([LEFT_POSE])
    backend.hypothesis_logit = -6
    for backend.true_logit in (5, 4.6, 4.3, 4, 3.8):
        poses = tracker(FRAME)
    assert not poses


def test_network_evidence_expires_after_detect_every_frames():
    backend, tracker = start_tracker([LEFT_POSE], detect_every=3)
    backend.hypothesis_logit = -6
    assert [len(tracker(FRAME)) for _ in range(4)] == [1, 1, 0, 0]


def test_track_survives_a_search_in_which_the_detector_misses_it():
    backend, tracker = start_tracker([LEFT_POSE], detect_every=1)
    backend.detection_score = 0
    assert get_ids_by_x(tracker(FRAME)) == {-0.15: 1}


def test_jump_is_recovered_in_the_same_frame():
    backend, tracker = start_tracker([LEFT_POSE])
    backend.true_poses = [RIGHT_POSE]
    assert get_ids_by_x(tracker(FRAME)) == {0.15: 2}


def test_search_corrects_a_flipped_track_without_a_score_margin():
    backend, tracker = start_tracker([LEFT_POSE], detect_every=2)
    vars(backend).update(true_poses=[LEFT_POSE @ FLIP], flipped_logit=8, true_logit=15)
    tracker(FRAME)
    (pose,) = tracker(FRAME)
    assert pose.track_id == 1
    assert pose.T_camera_object == pytest.approx(LEFT_POSE @ FLIP, abs=1e-6)


@pytest.mark.parametrize("missing_frame_count", [1, 6])
def test_lost_track_resumes_beside_a_steady_one_as_soon_as_it_reappears(missing_frame_count):
    backend, tracker = start_tracker([LEFT_POSE, RIGHT_POSE])
    backend.true_poses = [LEFT_POSE]
    for _ in range(missing_frame_count):
        assert get_ids_by_x(tracker(FRAME)) == {-0.15: 1}
    backend.true_poses = [LEFT_POSE, RIGHT_POSE]
    assert get_ids_by_x(tracker(FRAME)) == {-0.15: 1, 0.15: 2}


def test_existing_track_has_priority_under_max_instances():
    backend, tracker = start_tracker([RIGHT_POSE], detect_every=2)
    tracker.estimator.max_instances = 1
    backend.true_poses = [LEFT_POSE, RIGHT_POSE]
    results = [tracker(FRAME) for _ in range(3)]
    assert [get_ids_by_x(poses) for poses in results] == [{0.15: 1}] * 3
    assert [poses.truncated for poses in results] == [False, True, True]


def test_track_gets_no_second_attempt_where_the_search_rejected_its_pose():
    backend, tracker = start_tracker([LEFT_POSE], detect_every=1)
    backend.true_logit = 1
    assert not tracker.estimator(FRAME)
    estimator_calls = backend.calls.copy()
    assert not tracker(FRAME)
    assert backend.calls == estimator_calls * 2


@pytest.mark.parametrize("detect_every", [1, 1000])
def test_track_adds_no_pose_that_fits_the_depth_worse_than_before(detect_every):
    backend, tracker = start_tracker([LEFT_POSE], detect_every=detect_every)
    vars(backend).update(detection_score=0, residual=0.003)
    assert [len(tracker(FRAME)) for _ in range(5)] == [0] * 5
