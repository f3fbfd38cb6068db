"""Pretraining of the `fast` model's detector and locator, on one procedural part after another.

Each part is learned as a user's would be, from the weights that the previous part left. The networks thereby acquire
what all parts share, such as instance boundaries and center votes, and features from which a new part is learned fast.
"""

from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from rscs6d_runtime.progress import ProgressCallback
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource

from ..base_weights import get_pose_network_tensors
from ..budget import Budget
from ..devices import open_thread_pool
from ..model_init import create_model
from ..rng_streams import RngStream
from ..runs.config import TrainingConfig
from ..train import LEARNING_RATE
from ..trainer import Trainer
from .parts import generate_target_objects

FINAL_PROGRESS = 0.75
"""The learning rate decays only this far along its schedule, so that the last parts are still learned."""


def train_pose_networks(
    part_count: int, steps_per_part: int, seed: int, report_progress: ProgressCallback
) -> dict[str, Tensor]:
    """Train from random weights on the CPU, and return the tensors in half precision."""
    step_count = part_count * steps_per_part
    config = TrainingConfig(budget=Budget(None, step_count), seed=seed, learning_rate=LEARNING_RATE)
    targets = generate_target_objects(np.random.default_rng((seed, 0, RngStream.PRETRAINING_PARTS)), part_count)
    network_tensors: dict[str, Tensor] = {}
    trainer_tensors: dict[str, Tensor] = {}
    with open_thread_pool(torch.device("cpu")) as thread_pool:
        for index, target in enumerate(targets):
            model = create_model([target], seed + index)
            model.load_state_dict(model.state_dict() | network_tensors)
            steps = range(index * steps_per_part, (index + 1) * steps_per_part)
            with closing(Trainer(model, SyntheticViewSource([target]), thread_pool, config, steps.start)) as trainer:
                if trainer_tensors:
                    trainer.load_state_dict(trainer_tensors)
                for step in steps:
                    report_progress("Training the detector and the locator", step / step_count)
                    trainer.run_step(step, FINAL_PROGRESS * step / step_count)
                trainer_tensors = trainer.state_dict()
            network_tensors = get_pose_network_tensors(model)
    return {
        key: (tensor.half() if tensor.is_floating_point() else tensor).contiguous()
        for key, tensor in network_tensors.items()
    }
