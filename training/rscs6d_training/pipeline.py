"""The phases that take an unfinished run to a finished one: train, fit the score, select thresholds, test, report."""

import logging
from collections.abc import Sequence
from contextlib import closing

import msgspec

from rscs6d_runtime.image_io import encode_jpeg
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_scenes.evaluation.tolerance import Tolerance
from rscs6d_scenes.rendering.view import ViewSource
from rscs6d_scenes.symmetry.merge_advice import format_merge_advice

from . import distributed
from .budget import TESTING_END, THRESHOLD_SELECTION_END, BudgetTimer
from .confidence.calibration import fit_score, select_thresholds
from .crop_validation import render_validation_crops
from .devices import open_thread_pool
from .reporting.html_report import render_html_report
from .reporting.previews import create_preview_grid
from .reporting.summary import SUMMARY_FILENAME, TrainingSummary
from .reporting.verdict import QualityVerdict, judge_quality
from .rng_streams import RngStream
from .runs.checkpoint import Checkpoint, TrainingState
from .runs.run import Run
from .runs.storage import lock_run, save_file, save_weights
from .trainer import Trainer
from .training_loop import train_networks
from .validation import ValidationResult, create_match_references, remove_depth, render_labeled_frames

PREVIEWS_FILENAME = "previews.jpg"
REPORT_FILENAME = "report.html"

PREVIEW_COUNT = 24
TEST_FRAMES_PER_STEP = 0.1
MIN_TEST_FRAME_COUNT = 8

_logger = logging.getLogger(__name__)


def run_training_pipeline(
    run: Run,
    timer: BudgetTimer,
    report_progress: ProgressCallback | None = None,
    *,
    checkpoint: Checkpoint | None = None,
    source_run: Run | None = None,
) -> TrainingSummary:
    """Run all phases, and write the finished run.

    Args:
        run: An unfinished run, with its model on the device to train on.
        timer: The budget of all phases.
        report_progress: Receives a description of the current phase and the completed fraction.
        checkpoint: The state to resume from. By default training starts at step 0.
        source_run: The run that `run` was pruned or fine-tuned from, which is tested on the same frames.

    Returns:
        The contents of `summary.json`, on every rank.
    """
    report_progress = report_progress or ignore_progress
    state, trainer_tensors = checkpoint or Checkpoint(TrainingState(elapsed_seconds=timer.elapsed_seconds), {})
    with distributed.join_process_group(), lock_run(run.directory), open_thread_pool(run.model.device) as thread_pool:
        symmetry_advice = _log_symmetry_advice(run) if distributed.get_rank() == 0 else []
        training_source, held_out_source = run.create_view_sources()
        validation_crops = render_validation_crops(held_out_source, run.config.training.seed)
        preview_grid = create_preview_grid([view for view, _ in validation_crops[:PREVIEW_COUNT]])
        save_file(run, PREVIEWS_FILENAME, encode_jpeg(preview_grid))

        with closing(Trainer(run.model, training_source, thread_pool, run.config.training, state.step)) as trainer:
            if trainer_tensors:
                trainer.load_state_dict(trainer_tensors)
            train_networks(run, trainer, state, validation_crops, timer, report_progress)
        if distributed.get_rank() != 0:
            return msgspec.json.decode(distributed.broadcast_value(b""), type=TrainingSummary)

        fit_score(run, held_out_source, thread_pool, timer, report_progress)
        select_thresholds(run, held_out_source, timer, report_progress)
        results = _test_runs([run, source_run] if source_run else [run], held_out_source, timer, report_progress)

        parameter_count = run.model.count_network_parameters()
        is_pruned = source_run is not None and parameter_count < source_run.model.count_network_parameters()
        verdict = judge_quality(results[0].count_accuracy(), run.config.training, symmetry_advice, is_pruned)
        summary = _create_summary(run, state, timer, verdict, *results)
        save_file(run, REPORT_FILENAME, render_html_report(run, summary, results[0], preview_grid).encode())
        summary_json = msgspec.json.format(msgspec.json.encode(summary))
        save_file(run, SUMMARY_FILENAME, summary_json)
        save_weights(run)
        distributed.broadcast_value(summary_json)
    return summary


def _log_symmetry_advice(run: Run) -> list[str]:
    """Log and return the advice for each object whose near-symmetry must be merged."""
    messages = [message for message in map(format_merge_advice, run.target_objects) if message]
    for message in messages:
        _logger.warning("%s", message)
    return messages


def _test_runs(
    runs: Sequence[Run], source: ViewSource, timer: BudgetTimer, report_progress: ProgressCallback
) -> list[ValidationResult]:
    """Test all runs on the same frames, which have depth only if the first run's model requires it."""
    report_progress("Testing on held-out frames", THRESHOLD_SELECTION_END)
    config = runs[0].config.training
    iterations = timer.iterate_phase(
        end_fraction=TESTING_END, iterations_per_step=TEST_FRAMES_PER_STEP, min_iterations=MIN_TEST_FRAME_COUNT
    )
    frames = render_labeled_frames(source, ((config.seed, index, RngStream.TESTING) for index, _ in iterations))
    if not runs[0].model.requires_depth:
        frames = map(remove_depth, frames)

    references = create_match_references(runs[0].target_objects)
    estimators = [run.create_estimator() for run in runs]
    results = [ValidationResult() for _ in runs]
    for labeled_frame in frames:
        for estimator, result in zip(estimators, results, strict=True):
            result.add_frame(estimator, labeled_frame, references, config.tolerance)
    return results


def _create_summary(
    run: Run,
    state: TrainingState,
    timer: BudgetTimer,
    verdict: QualityVerdict,
    result: ValidationResult,
    source_result: ValidationResult | None = None,
) -> TrainingSummary:
    return TrainingSummary(
        run=str(run.directory),
        steps=state.step,
        minutes=timer.elapsed_seconds / 60,
        parameters=run.model.count_network_parameters(),
        min_score=run.settings.min_score,
        min_color_score=run.create_estimator().min_color_score,
        held_out=result.count_accuracy(),
        before=source_result.count_accuracy() if source_result else None,
        tolerance=Tolerance.from_add(run.config.training.tolerance),
        errors=result.summarize_errors(),
        verdict=verdict,
        history=state.history,
    )
