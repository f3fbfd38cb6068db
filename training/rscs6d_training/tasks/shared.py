"""The training tasks and auxiliary heads that several models use."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rscs6d_models.architectures.base import Model
from rscs6d_models.geometry.object_geometry import ObjectGeometry
from rscs6d_models.locators.coordinate_locator import CoordinateLocator
from rscs6d_models.networks.pidnet import PIDNet, TrainingHeads

from ..losses.coordinates import compute_locator_losses, compute_symmetry_mixing
from ..losses.refinement import compute_contour_losses, compute_registration_losses
from ..optimizers import MuonOptimizer
from ..runs.config import TrainingConfig
from .base import TrainingBatch, TrainingPlan, TrainingTask

REFINER_BATCH_SIZE = 12
"""The depth refiner's small networks train on this many of a batch's object crops."""
REAL_TILE_LOG_ZOOM_STD = 0.15
FULL_SIZE_CPU_CROP_COUNT = 8
FULL_SIZE_CPU_TILE_COUNT = 4


def create_coordinate_task(
    locator: CoordinateLocator, geometry: ObjectGeometry, config: TrainingConfig
) -> TrainingTask:
    """Create the task of a coordinate network. The last `config.end_to_end` of the steps add the RANSAC loss."""
    symmetry_mixing = compute_symmetry_mixing(geometry)

    def compute_losses(batch: TrainingBatch, rng: np.random.Generator) -> dict[str, Tensor]:
        end_to_end = batch.progress >= 1 - config.end_to_end
        return compute_locator_losses(locator, geometry, symmetry_mixing, batch.object_crops, end_to_end, rng)

    return TrainingTask(MuonOptimizer(locator.net, config.learning_rate), compute_losses)


def create_refiner_tasks(model: Model, config: TrainingConfig) -> dict[str, TrainingTask]:
    """Create the tasks of the depth refiner's two networks, unless they are the fixed inputs of a verifier."""
    refiner = model.depth_refiner
    if refiner.verifier is not None:
        return {}
    geometry = model.object_geometry

    def compute_contour_terms(batch: TrainingBatch, rng: np.random.Generator) -> dict[str, Tensor]:
        return compute_contour_losses(refiner, geometry, batch.object_crops.take_first(REFINER_BATCH_SIZE), rng)

    def compute_registration_terms(batch: TrainingBatch, rng: np.random.Generator) -> dict[str, Tensor]:
        return compute_registration_losses(refiner, geometry, batch.object_crops.take_first(REFINER_BATCH_SIZE), rng)

    contour_optimizer = MuonOptimizer(refiner.contour_net, config.learning_rate)
    registration_optimizer = MuonOptimizer(refiner.registration, config.learning_rate)
    return {
        "contour": TrainingTask(contour_optimizer, compute_contour_terms),
        "rgbd_registration": TrainingTask(registration_optimizer, compute_registration_terms),
    }


def select_tile_zoom(config: TrainingConfig) -> float:
    """Select `tile_log_zoom_std` for a color detector. A real image shows its viewpoint at only one distance."""
    return REAL_TILE_LOG_ZOOM_STD if config.real_dataset else 0


def fit_batches_to_device(plan: TrainingPlan, device: torch.device) -> TrainingPlan:
    """Reduce the batch sizes of a full-size model's `plan` on a CPU, where a step would take gigabytes and a minute."""
    if device.type != "cpu":
        return plan
    return replace(plan, crop_batch_size=FULL_SIZE_CPU_CROP_COUNT, tile_batch_size=FULL_SIZE_CPU_TILE_COUNT)


def build_pidnet_heads(model: Model, net: PIDNet, width: int, head_width: int) -> TrainingHeads:
    """Build the auxiliary heads of `net`, whose unpruned widths are given, on the model's device."""
    heads = TrainingHeads(model.object_count + 1, width, head_width, net.detail_width)
    return heads.to(model.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
