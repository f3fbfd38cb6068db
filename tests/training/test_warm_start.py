import json

import pytest
import torch
import trimesh

from rscs6d import InputError, train
from rscs6d.cli import main
from rscs6d_export.network_slimming import prune_channels
from rscs6d_models.channel_widths import get_channel_widths
from rscs6d_models.detection.center_voting import VOTING_CHANNEL_COUNT
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_training.data.object_sampling import compute_object_probabilities
from rscs6d_training.runs.storage import load_run, load_unfinished_run
from rscs6d_training.warm_start import create_warm_model


def create_box_object(object_id, extents, distance_range=(0.3, 0.6)):
    box = trimesh.creation.box(extents)
    return TargetObject.from_mesh(
        Mesh(box.vertices, box.faces), object_id, f"box{object_id}", Symmetry(), None, distance_range
    )


def run_detector_network(model):
    """Run the segmentation network on a fronto-parallel plane, on which only the log-depth input depends on objects."""
    color = torch.randint(1 << 24, (1, 64, 64), generator=torch.Generator().manual_seed(0)).float()
    features = model.detector.compute_input_features(model.object_geometry, color, torch.full((1, 64, 64), 0.4))
    return model.eval().detector.net(features).output


@pytest.mark.slow
@torch.no_grad()
def test_added_objects_widen_a_pruned_model_without_changing_its_outputs(trained_run):
    run = load_run(trained_run)
    with torch.enable_grad():
        prune_channels(run.model, 0.3)
    added_objects = [create_box_object(2, (0.3, 0.2, 0.1), (0.6, 1)), create_box_object(3, (0.15, 0.02, 0.02))]
    model = create_warm_model(run.model, [*run.target_objects, *added_objects], seed=0)
    assert model.detector.width == 2 * run.model.detector.width
    assert model.focal_length == run.model.focal_length
    layer_name = "locator.net.down8.0.0"
    assert get_channel_widths(model)[layer_name] == get_channel_widths(run.model)[layer_name]

    output = run_detector_network(model)
    initial_channels = torch.cat([output[:, :2], output[:, -VOTING_CHANNEL_COUNT:]], 1)
    torch.testing.assert_close(initial_channels, run_detector_network(run.model), atol=1e-3, rtol=1e-3)

    crop = torch.randn(1, 8, 64, 64)
    points = torch.rand(1, 3, 5)
    object_indices = torch.zeros(1, dtype=torch.long)
    log_probabilities = []
    for net in (model.locator.net, run.model.locator.net):
        keypoints = net.predict_keypoints(net(crop, object_indices), torch.arange(5)[None], points)
        log_probabilities.append(net.compute_log_probabilities(keypoints.embeddings, object_indices))
    torch.testing.assert_close(*log_probabilities, atol=1e-3, rtol=1e-3)
    assert torch.equal(model.object_geometry.anchors[:1], run.model.object_geometry.anchors)
    assert model.locator.net.anchor_embeddings[1:].abs().mean() > 0.1


@pytest.mark.slow
@torch.no_grad()
def test_color_model_keeps_its_per_object_outputs(deep6dpose_run):
    run = load_run(deep6dpose_run)
    model = create_warm_model(run.model, [*run.target_objects, create_box_object(2, (0.3, 0.2, 0.1))], seed=0)
    features = torch.randn(1, model.detector.width, 8, 8)
    boxes = torch.tensor([[[30.0], [30.0], [20.0]]])
    class_logits, box_deltas = model.detector.classify_boxes(features, boxes)
    expected_logits, expected_deltas = run.model.detector.classify_boxes(features, boxes)
    torch.testing.assert_close(class_logits[:, :2], expected_logits)
    torch.testing.assert_close(box_deltas[..., :1], expected_deltas)
    pose_bias = model.roi_heads.pose_head[-1].bias.unflatten(0, (6, -1))
    assert torch.equal(pose_bias[:, 0], run.model.roi_heads.pose_head[-1].bias)


def test_added_object_is_sampled_most_and_no_object_is_dropped():
    *initial_probabilities, added_probability = compute_object_probabilities(4, initial_object_count=3)
    assert added_probability + sum(initial_probabilities) == pytest.approx(1)
    assert added_probability > 0.5 > 3 * min(initial_probabilities) > 0.4
    assert compute_object_probabilities(4, initial_object_count=0) is None


@pytest.mark.slow
def test_part_is_added_to_version_1_run(trained_run, tmp_path, capsys):
    trimesh.creation.box((80, 50, 20)).export(tmp_path / "block.stl")
    arguments = ["train", str(tmp_path / "block.stl"), "--units", "mm", "--initial-run", str(trained_run)]
    assert main([*arguments, "--steps", "2", "--json", "-o", str(tmp_path / "run")]) == 0
    initial_run = load_run(trained_run)
    run = load_run(tmp_path / "run")
    initial_info = initial_run.config.objects[0]
    expected_objects = [(initial_info.id, initial_info.name), (initial_info.id + 1, "block")]
    assert [(info.id, info.name) for info in run.config.objects] == expected_objects
    assert json.loads(capsys.readouterr().out)["history"][-1]["accuracy"] > 0.25  # Untrained networks reach about 0.


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"model": "paper"}, "--model paper conflicts with --initial-run"),
        ({"color": "#fff"}, "only to added objects"),
        ({"split": "train"}, "either mesh files"),
    ],
)
def test_conflicting_option_is_refused(trained_run, tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        train(output=tmp_path / "run", initial_run=trained_run, **options)
    assert not (tmp_path / "run").exists()


def test_mesh_with_name_of_existing_object_is_refused(trained_run, tmp_path):
    mesh_path = tmp_path / f"{load_run(trained_run).config.objects[0].name}.stl"
    with pytest.raises(InputError, match="pass only the new ones"):
        train(mesh_path, units="mm", output=tmp_path / "run", initial_run=trained_run)


@pytest.mark.slow
def test_continued_run_is_resumable_from_the_initial_weights(paper_run, tmp_path):
    def interrupt_training(description, fraction):
        if description.startswith("Training"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(output=tmp_path / "run", initial_run=paper_run, steps=2, progress=interrupt_training)
    initial_run = load_run(paper_run)
    run, _ = load_unfinished_run(tmp_path / "run")
    assert run.config.objects == initial_run.config.objects
    assert run.config.training.seed != initial_run.config.training.seed
    for name in ("detector", "locator.net"):
        torch.testing.assert_close(*(each.model.get_submodule(name).state_dict() for each in (run, initial_run)))
