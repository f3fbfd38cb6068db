"""One training step: all tasks and the renderer, run concurrently on a thread pool."""

from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from rscs6d_models.architectures.base import Model
from rscs6d_scenes.rendering.view import ViewSource

from . import distributed
from .data.batches import DetectorTileBatch, move_batch
from .data.render_workers import RenderSpec, prefetch_batches
from .data.sample_buffer import SampleBuffer
from .devices import get_process_core_count
from .rng_streams import RngStream
from .runs.config import TrainingConfig
from .tasks.base import TrainingBatch
from .tasks.factory import create_training_plan

CROP_BUFFER_CAPACITY = 2000
TILE_BUFFER_CAPACITY = 1500
# The batches that each buffer holds before the first step.
INITIAL_CROP_BATCH_COUNT = 3
INITIAL_TILE_BATCH_COUNT = 5

AUXILIARY_HEADS_GROUP = "auxiliary_heads"


class Trainer:
    """Trains a model from `start_step` on. The result depends on the seed, and not on thread scheduling.

    Call `close` to stop the rendering workers.
    """

    def __init__(
        self, model: Model, source: ViewSource, thread_pool: Executor, config: TrainingConfig, start_step: int
    ) -> None:
        self._model = model
        self._thread_pool = thread_pool
        self._seed = config.seed + (distributed.get_rank() << 32)
        self._plan = create_training_plan(model, config)
        distributed.broadcast_parameters(model, self._plan.auxiliary_heads)
        self._process_groups = {name: distributed.create_process_group() for name in self._plan.tasks}

        spec = RenderSpec(source, self._seed, model.focal_length, self._plan.crop_size, self._plan.tile_size)
        spec = spec._replace(tile_log_zoom_std=self._plan.tile_log_zoom_std)
        rng = np.random.default_rng((self._seed, start_step, RngStream.INITIAL_BUFFERS))
        tile_count = INITIAL_TILE_BATCH_COUNT * self._plan.tile_batch_size
        initial_tiles = thread_pool.submit(spec.render_tiles, rng.spawn(1)[0], tile_count)
        initial_crops = spec.render_crops(rng, INITIAL_CROP_BATCH_COUNT * self._plan.crop_batch_size)
        self._crop_buffer = SampleBuffer(initial_crops, CROP_BUFFER_CAPACITY)
        self._tile_buffer = SampleBuffer(initial_tiles.result(), TILE_BUFFER_CAPACITY)

        self._exit_stack = ExitStack()
        self._step_renders = self._exit_stack.enter_context(
            prefetch_batches(spec, start_step, thread_pool, get_process_core_count())
        )

    def close(self) -> None:
        """Stop the rendering workers."""
        self._exit_stack.close()

    def run_step(self, step: int, progress: float) -> dict[str, float]:
        """Update every network once, and add new renders to the buffers.

        Args:
            step: The step index. Calls must be consecutive.
            progress: The completed fraction of training.

        Returns:
            Each task's loss.
        """
        self._model.train()
        rng = np.random.default_rng((self._seed, step, RngStream.TRAINING_STEP))
        batch = self._sample_batch(rng, progress)
        with torch.random.fork_rng(devices=[]):
            # Dropout uses the global generator. That is deterministic because at most one task has dropout.
            torch.manual_seed(int(rng.integers(1 << 62)))
            loss_futures = {
                name: self._thread_pool.submit(self._train_task, name, batch, step, rng.spawn(1)[0])
                for name in self._plan.tasks
            }
            self._store_new_renders()
            return {name: future.result() for name, future in loss_futures.items()}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimizers' state and the auxiliary heads' weights, keyed by `{group}/{name}`."""
        groups = {name: task.optimizer.state_dict() for name, task in self._plan.tasks.items()}
        groups[AUXILIARY_HEADS_GROUP] = self._plan.auxiliary_heads.state_dict()
        return {f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`."""
        self._plan.auxiliary_heads.load_state_dict(_select_group(tensors, AUXILIARY_HEADS_GROUP))
        for name, task in self._plan.tasks.items():
            task.optimizer.load_state_dict(_select_group(tensors, name))

    def _sample_batch(self, rng: np.random.Generator, progress: float) -> TrainingBatch:
        crops = self._crop_buffer.sample_batch(rng, self._plan.crop_batch_size)
        tiles = self._tile_buffer.sample_batch(rng, self._plan.tile_batch_size)
        return TrainingBatch(move_batch(crops, self._model.device), move_batch(tiles, self._model.device), progress)

    def _train_task(self, name: str, batch: TrainingBatch, step: int, rng: np.random.Generator) -> float:
        task = self._plan.tasks[name]
        loss = task.compute_total_loss(batch, rng)
        gradients = task.optimizer.compute_gradients(loss)
        distributed.all_reduce_gradients(gradients, self._process_groups[name])
        task.optimizer.apply_gradients(step, batch.progress)
        return loss.item()

    def _store_new_renders(self) -> None:
        for future in next(self._step_renders):
            chunk = future.result()
            if isinstance(chunk, DetectorTileBatch):
                self._tile_buffer.add_batch(chunk)
            else:
                self._crop_buffer.add_batch(chunk)


def _select_group(tensors: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    prefix = f"{group}/"
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
