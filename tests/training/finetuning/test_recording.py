import msgspec
import numpy as np
import pytest
import torch

from rscs6d_runtime.snapshot import encode_snapshot
from rscs6d_scenes.datasets.real_views import RealViewSource
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.rasterizer import render_depth
from rscs6d_training.data.batches import IGNORED_LABEL, DetectorTileBatch
from rscs6d_training.finetuning.background import find_background
from rscs6d_training.finetuning.recording import ModelLabel, Recording
from rscs6d_training.finetuning.surface_colors import apply_measured_colors
from rscs6d_training.losses.detection import compute_pidnet_losses
from rscs6d_training.losses.reduction import sum_losses
from tests.support.rendered_video import DEFAULT_OBJECT_COLOR, make_world_pose


@pytest.fixture(scope="module")
def two_brackets(renderer):
    return renderer.render_frame(0, make_world_pose(-0.07), make_world_pose(0.07, 40))


@pytest.fixture
def recording(initial_run, two_brackets, tmp_path):
    """One frame of two brackets, of which only the first is labeled, and the same frame declared empty."""
    frame, (T_first, _) = two_brackets
    snapshots = {0: encode_snapshot(frame)}
    recording = Recording.create(tmp_path / "recording", initial_run.config.objects, snapshots, snapshots)
    recording.index.records[0].labels = [ModelLabel(initial_run.config.objects[0].id, T_first.tolist(), 1, 1)]
    return recording


def test_undetected_part_is_not_background_but_the_table_is(initial_run, two_brackets):
    frame, poses = two_brackets
    background = find_background(frame, initial_run.config.objects, [])
    assert background.mean() > 0.3
    for T_camera_object in poses:
        assert not background[
            render_depth(initial_run.target_objects[0].mesh, T_camera_object, frame.intrinsics) > 0
        ].any()


def test_surroundings_of_unconfirmed_candidate_are_not_background(initial_run, empty_video):
    assert find_background(empty_video[0], initial_run.config.objects, [])[240, 320]
    assert not find_background(empty_video[0], initial_run.config.objects, [(0, 0, 0.45)])[200:280, 280:360].any()


def test_unlabeled_instance_is_undecided_in_every_tile(initial_run, recording, two_brackets):
    _, (T_first, T_second) = two_brackets
    (target,) = initial_run.target_objects
    source = RealViewSource([target], recording.list_training_images([target.info])[:1])
    assert not source.has_views("distractor")
    pixel_count = 0
    for seed in range(6):
        view = source.sample_detector_tile(np.random.default_rng(seed), 200, 96, "target")
        T_view_camera = view.T_camera_unit[0] @ np.linalg.inv(T_first @ target.T_object_unit)
        is_second = render_depth(target.mesh, T_view_camera @ T_second, view.intrinsics) > 0
        assert view.undecided_mask[is_second].all()
        assert not view.undecided_mask[view.instance_map == 0].any()
        pixel_count += is_second.sum()
    assert pixel_count > 100


def test_ignored_pixels_have_no_gradient():
    class_labels = torch.zeros(1, 8, 8, dtype=torch.long)
    class_labels[:, 4:] = IGNORED_LABEL
    boundary_labels = torch.eye(8)[None]
    logits = [torch.full((1, channel_count, 8, 8), 2.0, requires_grad=True) for channel_count in (2, 2, 1)]
    sum_losses(compute_pidnet_losses(*logits, class_labels, boundary_labels)).backward()
    for head_logits in logits:
        assert head_logits.grad[:, :, :4].all()
        assert not head_logits.grad[:, :, 4:].any()


def test_empty_cell_gives_tiles_that_are_entirely_background(initial_run, recording):
    source = RealViewSource(initial_run.target_objects, recording.list_training_images(initial_run.config.objects)[1:])
    assert not source.has_views("target")
    view = source.sample_detector_tile(np.random.default_rng(0), 200, 96, "distractor")
    assert not DetectorTileBatch.from_view(view).class_labels.any()


def test_nothing_is_background_for_an_object_that_was_added_later(initial_run, recording):
    (info,) = initial_run.config.objects
    (image,) = recording.list_training_images([info, msgspec.structs.replace(info, id=info.id + 1)])
    assert not image.read_background_mask().any()


def test_colorless_mesh_takes_the_recorded_color(initial_run, recording):
    (target,) = initial_run.target_objects
    images = recording.list_training_images([target.info])
    colors = apply_measured_colors(TargetObject(target.info, target.mesh), images).mesh.colors
    expected_color = np.array(target.color or DEFAULT_OBJECT_COLOR)
    cosines = colors @ expected_color / np.linalg.norm(colors, axis=1) / np.linalg.norm(expected_color)
    assert np.quantile(cosines, 0.1) > 0.95
