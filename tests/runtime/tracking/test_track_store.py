from dataclasses import replace

import numpy as np
import pytest

from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_runtime.tracking.track_store import CameraState, TrackStore
from tests.support.box_poses import make_box_pose, make_transform


@pytest.fixture
def store():
    return TrackStore(max_lost_seconds=0.5)


def make_camera(timestamp, T_world_camera=None):
    return CameraState(timestamp, np.eye(4) if T_world_camera is None else T_world_camera)


def make_pose(x, rotation_vector=(0, 0, 0), track_id=None, **fields):
    return replace(make_box_pose(make_transform(rotation_vector, (x, 0, 0.6)), **fields), track_id=track_id)


def get_ids_by_x(poses):
    return {round(pose.T_camera_object[0, 3], 3): pose.track_id for pose in poses}


def test_camera_motion_is_not_attributed_to_the_object(store):
    T_world_camera = make_transform((0, 0.3, 0), (0.1, 0, 0))
    (first,) = store.update_tracks([make_pose(0)], make_camera(0))
    (prior,) = store.predict_poses([1], make_camera(0.03, T_world_camera))
    assert np.allclose(T_world_camera @ prior.T_camera_object, first.T_camera_object)
    store.update_tracks([prior], make_camera(0.03, T_world_camera))
    assert np.allclose(store.predict_poses([1], make_camera(0.06))[0].T_camera_object, first.T_camera_object)


def test_pose_continues_its_track_and_new_instance_is_added(store):
    store.update_tracks([make_pose(0)], make_camera(0))
    poses = store.update_tracks([make_pose(0.2), make_pose(0.003)], make_camera(0.03))
    assert get_ids_by_x(poses) == {0.003: 1, 0.2: 2}
    assert store.active_ids == [1, 2]


def test_flipped_pose_with_a_lower_score_continues_the_track(store):
    store.update_tracks([make_pose(0, score=0.99)], make_camera(0))
    poses = store.update_tracks([make_pose(0.01, (0, 0, 3), score=0.8)], make_camera(0.03))
    assert get_ids_by_x(poses) == {0.01: 1}


def test_id_is_reassigned_only_to_a_recent_nearby_pose_of_the_same_object(store):
    store.update_tracks([make_pose(0), make_pose(0.2)], make_camera(0))
    assert store.update_tracks([], make_camera(0.1)) == []
    detected = [make_pose(0.03), make_pose(0.01), make_pose(0.2, object_id=2), make_pose(-0.2)]
    assert get_ids_by_x(store.update_tracks(detected, make_camera(0.2))) == {0.01: 1, 0.03: 3, 0.2: 4, -0.2: 5}
    store.update_tracks([], make_camera(0.3))
    assert get_ids_by_x(store.update_tracks([make_pose(0.01)], make_camera(0.8))) == {0.01: 6}
    store.clear()
    assert get_ids_by_x(store.update_tracks([make_pose(0.01)], make_camera(0.9))) == {0.01: 7}


def test_lost_track_cannot_replace_an_active_track(store):
    first, _ = store.update_tracks([make_pose(0), make_pose(0.012)], make_camera(0))
    store.update_tracks([first], make_camera(0.03))
    assert store.list_lost_ids(make_camera(0.06)) == [2]
    assert get_ids_by_x(store.update_tracks([make_pose(0.01)], make_camera(0.06))) == {0.01: 1}


def test_symmetric_object_keeps_the_same_equivalent_pose(store):
    flip = make_transform((0, 0, np.pi))
    (first,) = store.update_tracks([make_pose(0, symmetry=Symmetry((tuple(flip.flat),)))], make_camera(0))
    flipped = replace(first, T_camera_object=first.T_camera_object @ flip, track_id=None)
    (second,) = store.update_tracks([flipped], make_camera(1))
    assert second.track_id == 1
    assert np.allclose(second.T_camera_object, first.T_camera_object)
