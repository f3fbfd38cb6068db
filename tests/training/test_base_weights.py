"""The shipped weights on a part that they were not trained on."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from rscs6d_models.architectures.config import ModelConfig
from rscs6d_models.architectures.factory import build_model
from rscs6d_models.geometry.image_sampling import FrameBatch
from rscs6d_models.refinement.depth_refiner import DepthRefiner
from rscs6d_models.scoring.feature_layout import HYPOTHESIS_FEATURE_COUNT
from rscs6d_runtime.bundle.graph_inputs import build_frame_inputs
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_training.base_weights import BASE_WEIGHTS_PATH, load_base_pose_networks, load_base_weights
from rscs6d_training.pretraining import contour_training, pose_samples
from rscs6d_training.pretraining.parts import LazyGeometry
from rscs6d_training.pretraining.pretrain import PretrainingSize, pretrain_base_weights

pytestmark = pytest.mark.slow

TARGET = TargetObject.from_mesh(create_demo_mesh(), 1, "bracket", Symmetry(), distance_range=(0.3, 0.6))
MIN_SCORE = 0.7


@pytest.fixture(scope="module")
def views():
    source = SyntheticViewSource([TARGET])
    views = [source.sample_object_crop(np.random.default_rng(seed), 0, 128, "target") for seed in range(60)]
    return [view for view in views if view.visible_fractions[0] > 0.9]


def compute_accepted_fraction(views, R_unit_turned=None):
    """Refine each view's true pose, optionally rotated, and count those that the verifier accepts."""
    refiner = DepthRefiner(1, has_verifier=True).eval()
    load_base_weights(refiner)
    geometry = LazyGeometry([TARGET])
    logits = []
    for view in views:
        arrays = build_frame_inputs(view.rgb, view.depth, view.intrinsics).values()
        frames = FrameBatch(*(torch.from_numpy(array)[None] for array in arrays))
        pose = torch.tensor(view.T_camera_unit[:1, :3], dtype=torch.float)
        pose[..., :3] @= torch.eye(3) if R_unit_turned is None else R_unit_turned
        pose[..., :3] /= TARGET.info.diameter
        with torch.no_grad():
            features = torch.zeros(1, HYPOTHESIS_FEATURE_COUNT)
            output = refiner(geometry, frames, pose, torch.zeros(1, dtype=torch.long), features, torch.zeros(1, 2))
        logits.append(output.base_scores[0, 0])
    return float((torch.stack(logits).sigmoid() > MIN_SCORE).float().mean())


def flatten_subject(view):
    is_subject = view.instance_map == 0
    coordinates = np.dstack([*np.indices(is_subject.shape), np.ones(is_subject.shape)])
    plane = np.linalg.lstsq(coordinates[is_subject], view.ground_truth_depth[is_subject])[0]
    return replace(view, depth=np.where(is_subject, coordinates @ plane, view.depth).astype(np.float32))


def test_verifier_accepts_true_poses(views):
    assert compute_accepted_fraction(views) > 0.85


def test_verifier_rejects_flipped_poses(views):
    assert compute_accepted_fraction(views, torch.diag(torch.tensor([1.0, -1, -1]))) < 0.05


def test_verifier_rejects_flat_pictures(views):
    assert compute_accepted_fraction(list(map(flatten_subject, views))) < 0.15


@torch.no_grad()
def test_wider_model_of_several_objects_starts_with_the_outputs_of_one_object():
    single, wide = (build_model(ModelConfig("fast", count, 240)).eval() for count in (1, 3))
    load_base_pose_networks(single)
    load_base_pose_networks(wide)
    image = torch.randn(1, 8, 64, 64, generator=torch.Generator().manual_seed(0))
    expected_output = single.detector.net(image).output
    assert wide.detector.width > single.detector.width
    torch.testing.assert_close(
        wide.detector.net(image).output, expected_output[:, [0, 1, 1, *range(1, 9)]], atol=1e-3, rtol=1e-3
    )
    expected_mask = single.locator.net(image, torch.tensor([0])).mask
    torch.testing.assert_close(wide.locator.net(image, torch.tensor([2])).mask, expected_mask, atol=1e-3, rtol=1e-3)


def test_pretraining_writes_the_tensors_of_the_shipped_file(tmp_path, monkeypatch):
    monkeypatch.setattr(contour_training, "STEPS_PER_PART", 1)
    monkeypatch.setattr(pose_samples, "VIEWS_PER_PART", 4)
    size = PretrainingSize(2, group_count=1, parts_per_group=3, pose_network_part_count=2, steps_per_part=1)
    pretrain_base_weights(tmp_path / "base.safetensors", size)
    tensors = safetensors.torch.load_file(tmp_path / "base.safetensors")
    shipped_tensors = safetensors.torch.load_file(BASE_WEIGHTS_PATH)
    assert {key: tensor.shape for key, tensor in tensors.items()} == {
        key: tensor.shape for key, tensor in shipped_tensors.items()
    }
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert tensors["verifier.head.0.num_batches_tracked"] > 0
