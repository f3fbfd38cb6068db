import numpy as np
import pytest
import torch

from rscs6d_models.networks.g2l_net import G2LPredictions
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_training.data.batch_rendering import render_object_crops
from rscs6d_training.losses.g2l_net import compute_corner_losses
from rscs6d_training.losses.reduction import sum_losses
from rscs6d_training.model_init import ModelOptions, create_model
from rscs6d_training.optimizers import MuonOptimizer


@pytest.fixture(scope="module")
def target_objects():
    return [TargetObject.from_mesh(create_demo_mesh(), 1, "bracket", Symmetry())]


@pytest.mark.slow
def test_augmentation_rotates_keypoints_and_targets_together(target_objects):
    """The loss of a rotation-equivariant predictor is then unchanged."""
    model = create_model(target_objects, 0, ModelOptions("paper", size="reduced"))
    batch = render_object_crops(SyntheticViewSource(target_objects), np.random.default_rng(0), 4)
    keypoints = []

    def predict_from_keypoints(_network, inputs, _output):
        points = inputs[0][..., 0]
        keypoints.append(points)
        corners = points[..., :8]
        return G2LPredictions(points.mean(2, keepdim=True), points[:, None].expand(-1, 8, -1, -1), corners, corners)

    model.locator.net.register_forward_hook(predict_from_keypoints)
    original, augmented = (
        compute_corner_losses(model.locator, model.object_geometry, batch, np.random.default_rng(1), degrees)["pose"]
        for degrees in (0, 40)
    )
    assert not torch.allclose(*keypoints, atol=0.01)
    assert augmented.item() == pytest.approx(original.item(), rel=1e-3)


@pytest.mark.slow
def test_pose_network_overfits_a_small_batch(target_objects):
    model = create_model(target_objects, 0, ModelOptions("paper", size="reduced"))
    rng = np.random.default_rng(0)
    batch = render_object_crops(SyntheticViewSource(target_objects), rng, 6)
    optimizer = MuonOptimizer(model.locator.net, 0.008)
    losses = []
    for step in range(60):
        loss = sum_losses(compute_corner_losses(model.locator, model.object_geometry, batch, rng))
        optimizer.minimize_loss(loss, step, step / 60)
        losses.append(loss.item())
    assert np.mean(losses[-5:]) < 0.4 * np.mean(losses[:5])
