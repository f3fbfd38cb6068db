from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rscs6d import Frame, Intrinsics
from rscs6d_runtime.snapshot import encode_snapshot
from rscs6d_training.finetuning.labeling import Labeler, restore_poses
from rscs6d_training.finetuning.recording import Recording
from rscs6d_training.finetuning.thorough_search import T_ROTATED_CAMERA, rotate_frame
from tests.support.rendered_video import is_correct


def label_frames(directory, run, frames, empty_frames=(), search_count=2):
    snapshots, empty_snapshots = (dict(enumerate(map(encode_snapshot, each))) for each in (frames, empty_frames))
    recording = Recording.create(directory / "recording", run.config.objects, snapshots, empty_snapshots)
    with ThreadPoolExecutor(1) as thread_pool:
        Labeler(recording, run, thread_pool).run_round(run, range(search_count))
    return Recording.load(recording.directory)


@given(st.integers(0, 39), st.integers(0, 29))
def test_point_projects_onto_the_same_pixel_value_in_rotated_frame(column, row):
    intrinsics = Intrinsics(50, 45, 21, 13, 40, 30, (0.1, -0.05, 0.02, -0.03, 0.01))
    depth = np.linspace(0.3, 1, 1200, dtype=np.float32).reshape(30, 40)
    rotated = rotate_frame(Frame(rgb=np.zeros((30, 40, 3), np.uint8), depth=depth, intrinsics=intrinsics))
    pixel = rotated.intrinsics.project(T_ROTATED_CAMERA[:3, :3] @ intrinsics.rays(np.array([column, row])))
    np.testing.assert_allclose(pixel, pixel.round(), atol=1e-3)
    assert rotated.depth[round(pixel[1]), round(pixel[0])] == depth[row, column]


@pytest.mark.slow
def test_labels_of_one_searched_frame_propagate_to_the_others(initial_run, labeled_video, tmp_path):
    recording = label_frames(tmp_path, initial_run, [frame for frame, _ in labeled_video], search_count=1)
    assert sum(record.search_count for record in recording.index.records) == 1
    for record, (_, (T_ground_truth,)) in zip(recording.index.records, labeled_video, strict=True):
        (pose,) = restore_poses(record.labels, recording.read_frame(record), initial_run)
        assert is_correct(pose, T_ground_truth)


@pytest.mark.slow
def test_pose_that_is_confirmed_in_only_one_frame_is_no_label(initial_run, labeled_video, empty_video, tmp_path):
    recording = label_frames(tmp_path, initial_run, [labeled_video[0][0], empty_video[0]])
    assert not any(record.labels for record in recording.index.records)


@pytest.mark.slow
def test_pose_that_the_empty_cell_also_has_is_no_label(initial_run, labeled_video, tmp_path):
    frames = [frame for frame, _ in labeled_video[:3]]
    recording = label_frames(tmp_path, initial_run, frames, empty_frames=frames[1:2], search_count=1)
    assert not any(record.labels for record in recording.index.records)
