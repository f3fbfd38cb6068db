"""Selection of a model's training plan."""

from collections.abc import Callable
from typing import Any

import torch

from rscs6d_models.architectures.base import Model
from rscs6d_models.architectures.config import ArchitectureName

from ..runs.config import TrainingConfig
from .base import TrainingPlan
from .deep6dpose import create_deep6dpose_plan
from .fast import create_fast_plan
from .paper import create_paper_plan

_PLAN_FACTORIES: dict[ArchitectureName, Callable[[Any, TrainingConfig], TrainingPlan]] = {
    "fast": create_fast_plan,
    "paper": create_paper_plan,
    "deep6dpose": create_deep6dpose_plan,
}


def create_training_plan(model: Model, training_config: TrainingConfig) -> TrainingPlan:
    """Create the model's tasks, with auxiliary heads that are initialized from `training_config.seed`.

    The model stays on its device. Its networks are converted to the channels-last layout, which trains fastest.
    """
    for network in (model.detector, model.locator):
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(training_config.seed)
        return _PLAN_FACTORIES[model.config.name](model, training_config)
