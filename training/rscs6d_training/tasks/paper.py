"""The training plan of the `paper` model."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from rscs6d_models.architectures.paper import LAYER_SIZES, PaperModel

from ..losses.detection import compute_segmentation_losses
from ..losses.g2l_net import MAX_AUGMENTATION_DEGREES, compute_corner_losses
from ..optimizers import MuonOptimizer, NetworkOptimizer, ScheduledOptimizer
from ..runs.config import TrainingConfig
from .base import TrainingBatch, TrainingPlan, TrainingTask
from .shared import build_pidnet_heads, create_refiner_tasks, fit_batches_to_device, select_tile_zoom


def create_paper_plan(model: PaperModel, config: TrainingConfig) -> TrainingPlan:
    """Create the plan.

    The full size uses the papers' own optimizers. They need more steps than a CPU can run, so the reduced size uses
    Muon.
    """
    sizes = LAYER_SIZES[model.config.size]
    auxiliary_heads = build_pidnet_heads(model, model.detector.net, sizes.pidnet_width, sizes.head_width)
    segmentation_net = nn.ModuleList([model.detector, auxiliary_heads])
    max_rotation_degrees = MAX_AUGMENTATION_DEGREES if config.real_dataset else 0
    create_plan = partial(TrainingPlan, auxiliary_heads=auxiliary_heads, tile_log_zoom_std=select_tile_zoom(config))

    def compute_locator_terms(batch: TrainingBatch, rng: np.random.Generator) -> dict[str, Tensor]:
        crops = batch.object_crops
        return compute_corner_losses(model.locator, model.object_geometry, crops, rng, max_rotation_degrees)

    def create_tasks(pose_optimizer: NetworkOptimizer, detector_optimizer: NetworkOptimizer) -> dict[str, TrainingTask]:
        return {
            "locator": TrainingTask(pose_optimizer, compute_locator_terms),
            "detector": TrainingTask(
                detector_optimizer,
                lambda batch, _: compute_segmentation_losses(model.detector, auxiliary_heads, batch.detector_tiles),
            ),
            **create_refiner_tasks(model, config),
        }

    if model.config.size == "reduced":
        tasks = create_tasks(
            MuonOptimizer(model.locator.net, config.learning_rate),
            MuonOptimizer(segmentation_net, config.learning_rate),
        )
        return create_plan(tasks, tile_size=128)
    tasks = create_tasks(_create_g2l_optimizer(model.locator.net), _create_pidnet_optimizer(segmentation_net))
    return fit_batches_to_device(create_plan(tasks, crop_batch_size=64, crop_size=144, tile_size=256), model.device)


def _create_g2l_optimizer(network: nn.Module) -> NetworkOptimizer:
    """Create Adam with a learning rate that halves after each quarter of training."""
    adam = torch.optim.Adam(network.parameters(), lr=0.001)
    return ScheduledOptimizer(network, adam, lambda progress: 0.5 ** int(4 * progress))


def _create_pidnet_optimizer(network: nn.Module) -> NetworkOptimizer:
    """Create SGD with polynomial learning-rate decay."""
    sgd = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    return ScheduledOptimizer(network, sgd, lambda progress: (1 - progress) ** 0.9)
