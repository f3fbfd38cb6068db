"""Pruning and fine-tuning of a finished run."""

import logging
from collections.abc import Iterable

import msgspec

from rscs6d_runtime.atomic_io import PathLike, require_new_path
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.progress import ProgressCallback
from rscs6d_training.budget import Budget, BudgetTimer
from rscs6d_training.devices import DeviceName, select_device
from rscs6d_training.distributed import get_output_directory
from rscs6d_training.pipeline import run_training_pipeline
from rscs6d_training.reporting.summary import TrainingSummary
from rscs6d_training.runs.storage import create_run, load_run

from .network_slimming import prune_channels

logger = logging.getLogger(__name__)

DEFAULT_MINUTES = 5
FINE_TUNING_LEARNING_RATE = 0.004
MAX_RATIO = 0.9


def prune(
    run: PathLike,
    *,
    output: PathLike,
    ratio: float = 0.3,
    minutes: float | None = None,
    steps: int | None = None,
    device: DeviceName = "auto",
    progress: ProgressCallback | None = None,
) -> TrainingSummary:
    """Remove the least important channels from a run's networks, fine-tune, recalibrate the score and write a new run.

    Args:
        run: A finished run, which is not modified.
        output: The new run's directory, which must not exist. After an interruption, `train --resume` completes it.
        ratio: The fraction of the prunable channels to remove.
        minutes: The total wall-clock budget. Default: 5.
        steps: A budget in training steps instead.
        device: The device that trains the networks.
        progress: Called with a description of the current step and the completed fraction.
    """
    timer = BudgetTimer(Budget.from_options(minutes, steps, DEFAULT_MINUTES))
    validate_ratios([ratio])
    output_directory = require_new_path(get_output_directory(output))
    torch_device = select_device(device)
    source_run = load_run(run)
    prune_channels(source_run.model, ratio)
    training_config = msgspec.structs.replace(
        source_run.config.training,
        budget=timer.budget,
        learning_rate=FINE_TUNING_LEARNING_RATE,
        seed=source_run.config.training.seed + 1,
        initial_object_count=0,
    )
    pruned_run = create_run(
        output_directory,
        source_run.target_objects,
        source_run.reject_meshes,
        source_run.model.to(torch_device),
        training_config,
        timer.elapsed_seconds,
    )
    source_run.copy_recording(pruned_run)
    unpruned_run = load_run(run)  # The model of `source_run` was pruned in place.
    summary = run_training_pipeline(pruned_run, timer, progress, source_run=unpruned_run)
    regressions = summary.held_out.list_regressions(summary.before) if summary.before else []
    if regressions:
        logger.warning(
            "The pruned model is %s. Increase --minutes, or prune at a lower ratio.", " and ".join(regressions)
        )
    return summary


def validate_ratios(ratios: Iterable[float]) -> list[float]:
    """Check the range of each pruning ratio, and return the distinct ratios in ascending order."""
    distinct_ratios = sorted(set(ratios))
    for ratio in distinct_ratios:
        if not 0 < ratio <= MAX_RATIO:
            raise InputError(
                f"ratio is the fraction of channels to remove, and must be > 0 and <= {MAX_RATIO}, got {ratio:g}."
            )
    return distinct_ratios
