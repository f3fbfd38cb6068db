"""Rendering of each training step's new samples, in threads or in worker processes.

`torch.utils.data.DataLoader` is not used for two reasons. On a host with few cores, rendering must run in the
training threads' pool to fill their idle time. And its workers either fork a process that already runs threads, or
re-import the user's script, which then needs a `__main__` guard; loky's workers do neither.
"""

import itertools
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import numpy as np
import torch
from joblib.externals.loky import ProcessPoolExecutor

from rscs6d_runtime.system import start_parent_watchdog
from rscs6d_scenes.rendering.view import ViewSource

from ..rng_streams import RngStream
from .batch_rendering import render_detector_tiles, render_object_crops
from .batches import DetectorTileBatch, ObjectCropBatch

# A step's renders are divided into chunks that are small enough to fill a core's idle time.
TILE_CHUNK_SIZES = (4, 4)
CROP_CHUNK_SIZES = (6, 4, 3, 3)
CHUNK_SIZES = TILE_CHUNK_SIZES + CROP_CHUNK_SIZES

TRAINING_CORE_COUNT = 4
"""The cores that are reserved for the networks."""
MIN_WORKER_COUNT = 2
MAX_WORKER_COUNT = 12

StepFutures = Iterator[list[Future[ObjectCropBatch | DetectorTileBatch]]]


class RenderSpec(NamedTuple):
    """What to render. With the step and chunk indices, it determines a chunk, whichever worker renders it."""

    source: ViewSource
    seed: int
    focal_length: float
    crop_size: int
    tile_size: int
    tile_log_zoom_std: float = 0

    def render_crops(self, rng: np.random.Generator, count: int) -> ObjectCropBatch:
        """Render `count` object crops."""
        return render_object_crops(self.source, rng, count, self.crop_size)

    def render_tiles(self, rng: np.random.Generator, count: int) -> DetectorTileBatch:
        """Render `count` detector tiles, all at one random zoom."""
        zoom = rng.lognormal(0, self.tile_log_zoom_std) if self.tile_log_zoom_std else 1
        return render_detector_tiles(self.source, rng, count, self.focal_length * zoom, self.tile_size)

    def render_chunk(self, step: int, chunk_index: int) -> ObjectCropBatch | DetectorTileBatch:
        """Render the chunk whose size is `CHUNK_SIZES[chunk_index]`."""
        rng = np.random.default_rng((self.seed, step, RngStream.STEP_RENDERS, chunk_index))
        render = self.render_tiles if chunk_index < len(TILE_CHUNK_SIZES) else self.render_crops
        return render(rng, CHUNK_SIZES[chunk_index])


@contextmanager
def prefetch_batches(
    spec: RenderSpec, start_step: int, thread_pool: Executor, core_count: int
) -> Iterator[StepFutures]:
    """Open an endless iterator over each step's rendered chunks.

    With spare cores, worker processes render several steps ahead, free of the interpreter lock. Otherwise a step's
    chunks are submitted to `thread_pool` when that step is requested.
    """
    steps = itertools.count(start_step)
    chunk_indices = range(len(CHUNK_SIZES))
    worker_count = min(core_count - TRAINING_CORE_COUNT, MAX_WORKER_COUNT)
    if worker_count < MIN_WORKER_COUNT:
        yield ([thread_pool.submit(spec.render_chunk, step, index) for index in chunk_indices] for step in steps)
        return
    process_pool = ProcessPoolExecutor(worker_count, initializer=_initialize_worker, initargs=(spec, os.getpid()))
    try:
        futures = ([process_pool.submit(_render_in_worker, step, index) for index in chunk_indices] for step in steps)
        yield _read_ahead(futures, worker_count // 2)
    finally:
        process_pool.shutdown()


def _read_ahead(step_futures: StepFutures, step_count: int) -> StepFutures:
    pending = deque(itertools.islice(step_futures, step_count))
    for futures in step_futures:
        pending.append(futures)
        yield pending.popleft()


_worker_spec: RenderSpec
"""Set once in each worker process, so that the meshes are not pickled for every chunk."""


def _initialize_worker(spec: RenderSpec, parent_process_id: int) -> None:
    global _worker_spec
    start_parent_watchdog(parent_process_id)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    _worker_spec = spec


def _render_in_worker(step: int, chunk_index: int) -> ObjectCropBatch | DetectorTileBatch:
    return _worker_spec.render_chunk(step, chunk_index)
