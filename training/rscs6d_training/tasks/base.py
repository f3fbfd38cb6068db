"""The types that describe how a model is trained."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from ..data.batches import DetectorTileBatch, ObjectCropBatch
from ..losses.reduction import sum_losses
from ..optimizers import NetworkOptimizer


class TrainingBatch(NamedTuple):
    """The input of one training step. `progress` is the completed fraction of the optimization phase."""

    object_crops: ObjectCropBatch
    detector_tiles: DetectorTileBatch
    progress: float


class TrainingTask(NamedTuple):
    """One network's optimizer and losses. Tasks have no parameters in common, so they can run concurrently."""

    optimizer: NetworkOptimizer
    compute_losses: Callable[[TrainingBatch, np.random.Generator], dict[str, Tensor]]

    def compute_total_loss(self, batch: TrainingBatch, rng: np.random.Generator) -> Tensor:
        """Compute the sum of the task's weighted loss terms."""
        return sum_losses(self.compute_losses(batch, rng))


@dataclass(frozen=True)
class TrainingPlan:
    """A model's training tasks and the batches that they need.

    Attributes:
        tasks: By name, the slowest first. Checkpoints and the loss history store the names.
        auxiliary_heads: The layers that only the losses use.
        crop_batch_size: Object crops per step.
        tile_batch_size: Detector tiles per step.
        crop_size: In pixels.
        tile_size: In pixels.
        tile_log_zoom_std: Of the logarithm of a tile's focal length over the detector's.
    """

    tasks: dict[str, TrainingTask]
    auxiliary_heads: nn.Module
    crop_batch_size: int = 32
    tile_batch_size: int = 12
    crop_size: int = 96
    tile_size: int = 96
    tile_log_zoom_std: float = 0
