"""The tracker with a trained model on rendered video."""

from dataclasses import replace

import pytest

from rscs6d import PoseEstimator, PoseTracker
from tests.support.rendered_video import FRAME_RATE, VideoRenderer, is_correct, make_world_pose

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def estimator(trained_bundle):
    return PoseEstimator(trained_bundle)


@pytest.fixture(scope="module")
def renderer(estimator):
    return VideoRenderer(estimator.objects[0])


def get_track_ids(poses):
    return [pose.track_id for pose in poses]


def test_fast_motion_is_tracked_and_only_the_reversal_needs_a_search(estimator, renderer):
    tracker = PoseTracker(estimator, detect_every=1000)
    for frame_index, step in enumerate([*range(12), *range(10, 4, -1)]):
        T_world_center = make_world_pose(x=0.3 * step / FRAME_RATE, yaw_degrees=90 * step / FRAME_RATE)
        frame, (T_ground_truth,) = renderer.render_frame(frame_index, T_world_center)
        poses = tracker(frame)
        assert get_track_ids(poses) == [1]
        assert is_correct(poses[0], T_ground_truth)
        assert ("detect" in poses.timings_ms) == (frame_index in (0, 12))


def test_lost_track_is_dropped_immediately_and_reacquired(estimator, renderer):
    tracker = PoseTracker(estimator)
    one_object_frame, _ = renderer.render_frame(0, make_world_pose())
    empty_frame, _ = renderer.render_frame(1)
    assert get_track_ids(tracker(one_object_frame)) == [1]
    assert not tracker(empty_frame)
    assert get_track_ids(tracker(replace(one_object_frame, timestamp=2 / FRAME_RATE))) == [1]

    two_object_frame, ground_truth = renderer.render_frame(3, make_world_pose(), make_world_pose(x=-0.13))
    for frame_index in range(3, 8):
        poses = tracker(replace(two_object_frame, timestamp=frame_index / FRAME_RATE))
    poses = sorted(poses, key=lambda pose: pose.track_id)
    assert get_track_ids(poses) == [1, 2]
    assert [is_correct(pose, T) for pose, T in zip(poses, ground_truth, strict=True)] == [True, True]

    assert get_track_ids(tracker(replace(two_object_frame, timestamp=0.3), mask=poses[1].mask)) == [2]
    assert not tracker(replace(two_object_frame, timestamp=0.33), objects=[])
