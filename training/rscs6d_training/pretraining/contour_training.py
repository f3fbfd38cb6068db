"""Pretraining of the depth refiner's contour and registration networks."""

import numpy as np

from rscs6d_models.refinement.depth_refiner import DepthRefiner
from rscs6d_runtime.progress import ProgressCallback
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource

from ..data.batch_rendering import render_object_crops
from ..data.sample_buffer import SampleBuffer
from ..losses.reduction import sum_losses
from ..losses.refinement import compute_contour_losses, compute_registration_losses
from ..optimizers import MuonOptimizer
from .parts import LazyGeometry, generate_target_objects

STEPS_PER_PART = 12
BATCH_SIZE = 32
NEW_CROPS_PER_STEP = 4
BUFFER_CAPACITY = 8000
LEARNING_RATE = 0.008


def train_contour_networks(
    refiner: DepthRefiner, part_count: int, rng: np.random.Generator, report_progress: ProgressCallback
) -> None:
    """Train `refiner.contour_net` and `refiner.registration` on `part_count` procedural parts."""
    objects = generate_target_objects(rng, part_count)
    source = SyntheticViewSource(objects)
    geometry = LazyGeometry(objects)
    step_count = STEPS_PER_PART * part_count
    buffer = SampleBuffer(render_object_crops(source, rng, BATCH_SIZE), BUFFER_CAPACITY)
    tasks = (
        (MuonOptimizer(refiner.contour_net, LEARNING_RATE), compute_contour_losses),
        (MuonOptimizer(refiner.registration, LEARNING_RATE), compute_registration_losses),
    )
    for step in range(step_count):
        report_progress("Training the contour networks", step / step_count)
        buffer.add_batch(render_object_crops(source, rng, NEW_CROPS_PER_STEP))
        batch = buffer.sample_batch(rng, BATCH_SIZE)
        for optimizer, compute_losses in tasks:
            optimizer.minimize_loss(sum_losses(compute_losses(refiner, geometry, batch, rng)), step, step / step_count)
