"""The training plan of the `deep6dpose` model."""

import numpy as np
import torch
from torch import Tensor, nn

from rscs6d_models.architectures.deep6dpose import Deep6dPoseModel

from ..losses.mask_rcnn import LOSS_WEIGHTS, build_cell_head, compute_multi_task_losses
from ..losses.refinement import compute_contour_losses
from ..optimizers import MuonOptimizer, NetworkOptimizer, ScheduledOptimizer
from ..runs.config import TrainingConfig
from .base import TrainingBatch, TrainingPlan, TrainingTask
from .shared import create_coordinate_task, create_refiner_tasks, fit_batches_to_device, select_tile_zoom

DETECTOR_LEARNING_RATE_FACTOR = 0.5
COLOR_CONTOUR_BATCH_SIZE = 24
SGD_DECAY_PROGRESS = 150 / 350
"""The paper divides its learning rate by 10 after 150,000 of 350,000 steps."""


def create_deep6dpose_plan(model: Deep6dPoseModel, config: TrainingConfig) -> TrainingPlan:
    """Create the plan. The backbone is frozen, and the coordinate network trains only for the `pnp` head."""
    model.backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    geometry = model.object_geometry
    cell_head = build_cell_head(model.detector.width, model.object_count).to(model.device)
    weights = LOSS_WEIGHTS[model.config.head]

    def compute_detector_terms(batch: TrainingBatch, rng: np.random.Generator) -> dict[str, Tensor]:
        tiles = batch.detector_tiles
        return compute_multi_task_losses(model.detector, model.roi_heads, geometry, cell_head, tiles, weights, rng)

    def compute_contour_terms(batch: TrainingBatch, rng: np.random.Generator) -> dict[str, Tensor]:
        crops = batch.object_crops.take_first(COLOR_CONTOUR_BATCH_SIZE).remove_depth()
        return compute_contour_losses(model.contour_refiner, geometry, crops, rng)

    detector_networks = nn.ModuleList([model.detector, model.roi_heads, cell_head])
    is_full_size = model.config.size == "full"
    detector_optimizer = (
        _create_sgd_optimizer(detector_networks)
        if is_full_size
        else MuonOptimizer(detector_networks, config.learning_rate * DETECTOR_LEARNING_RATE_FACTOR)
    )
    contour_optimizer = MuonOptimizer(model.contour_refiner.contour_net, config.learning_rate)
    tasks = {"detector": TrainingTask(detector_optimizer, compute_detector_terms)}
    if model.config.head == "pnp":
        tasks["locator"] = create_coordinate_task(model.locator, geometry, config)
    tasks["color_contour"] = TrainingTask(contour_optimizer, compute_contour_terms)
    plan = TrainingPlan(
        tasks | create_refiner_tasks(model, config),
        cell_head,
        crop_batch_size=56,
        tile_batch_size=24,
        crop_size=128,
        tile_size=128,
        tile_log_zoom_std=select_tile_zoom(config),
    )
    return fit_batches_to_device(plan, model.device) if is_full_size else plan


def _create_sgd_optimizer(network: nn.Module) -> NetworkOptimizer:
    """Create the paper's optimizer. Muon would need 10¹³ operations per step for the full-size heads' matrices."""
    sgd = torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9, weight_decay=5e-4)
    return ScheduledOptimizer(network, sgd, lambda progress: 1 if progress < SGD_DECAY_PROGRESS else 0.1)
