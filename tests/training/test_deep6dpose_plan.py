import numpy as np
import pytest
import torch

from rscs6d import Symmetry
from rscs6d_models.geometry.camera_tensor import FOCAL_LENGTHS
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_training.budget import Budget
from rscs6d_training.data.real_dataset import RealDatasetConfig
from rscs6d_training.data.render_workers import RenderSpec
from rscs6d_training.model_init import ModelOptions, create_model
from rscs6d_training.runs.config import TrainingConfig
from rscs6d_training.tasks.base import TrainingBatch
from rscs6d_training.tasks.factory import create_training_plan

pytestmark = pytest.mark.slow

BRACKET = TargetObject.from_mesh(create_demo_mesh(), 1, "bracket", Symmetry())
CONFIG = TrainingConfig(
    budget=Budget(None, 1), seed=0, learning_rate=0.008, real_dataset=RealDatasetConfig("unused", "train", 1)
)


@pytest.fixture(scope="module")
def models():
    return {head: create_model([BRACKET], 0, ModelOptions("deep6dpose", head=head)) for head in ("lie", "pnp")}


def test_lie_head_gets_a_finer_detector_input_and_no_coordinate_task(models):
    assert models["lie"].focal_length > 1.5 * models["pnp"].focal_length
    assert "locator" in create_training_plan(models["pnp"], CONFIG).tasks
    assert "locator" not in create_training_plan(models["lie"], CONFIG).tasks


def test_detection_targets_of_zoomed_tiles_depend_only_on_the_apparent_size(models):
    model = models["lie"].eval()
    plan = create_training_plan(model, CONFIG)
    spec = RenderSpec(SyntheticViewSource([BRACKET]), 0, model.focal_length, 64, 96, plan.tile_log_zoom_std)
    tiles = spec.render_tiles(np.random.default_rng(3), 3)
    assert abs(tiles.camera[0, FOCAL_LENGTHS][0] / model.focal_length - 1) > 0.01

    # The same images, explained by twice the focal length and twice the distance.
    camera = tiles.camera.clone()
    camera[:, FOCAL_LENGTHS] *= 2
    farther_tiles = tiles._replace(
        camera=camera,
        instance_table=tiles.instance_table * torch.tensor([1, 1, 2, 1, 1])[:, None],
        center_targets=tiles.center_targets * torch.tensor([0.5, 0.5, 2, 1, 1])[:, None, None],
    )
    expected, actual = (
        plan.tasks["detector"].compute_losses(TrainingBatch(None, batch, 0), np.random.default_rng(0))
        for batch in (tiles, farther_tiles)
    )
    for name in ("proposals", "boxes", "cells"):
        assert actual[name].item() == pytest.approx(expected[name].item(), rel=1e-4)
