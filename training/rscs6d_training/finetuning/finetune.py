"""Fine-tuning of a finished run on an unlabeled recording."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch

from rscs6d_runtime.atomic_io import PathLike, create_atomically, replace_atomically, require_new_path
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_runtime.sources.factory import Source, SourceOptions

from .. import distributed
from ..budget import TRAINING_END, Budget, BudgetTimer
from ..crop_validation import render_validation_crops
from ..devices import DeviceName, open_thread_pool, select_device
from ..pipeline import run_training_pipeline
from ..reporting.summary import SUMMARY_FILENAME, TrainingSummary
from ..runs.checkpoint import Checkpoint
from ..runs.run import Run
from ..runs.storage import WEIGHTS_FILENAME, create_run, load_run, load_unfinished_run, lock_run
from ..trainer import Trainer
from ..training_loop import train_networks
from .comparison import count_held_out_results, list_regressions
from .frame_selection import select_frames
from .label_images import LABEL_IMAGE_DIRECTORY, write_label_images
from .labeling import Labeler
from .output_directory import (
    CANDIDATE_DIRECTORY,
    INITIAL_DIRECTORY,
    copy_run,
    is_unfinished_finetuning,
    promote_run,
    require_finished_finetuning,
)
from .recording import RECORDING_DIRECTORY, Recording
from .summary import FinetuneSummary

logger = logging.getLogger(__name__)

DEFAULT_MINUTES = 10
LEARNING_RATE = 0.003
FINETUNING_FILENAME = "finetuning.json"

MIN_FRAME_COUNT = 5
MAX_FRAME_COUNT = 96
MAX_EMPTY_FRAME_COUNT = 32
SEARCHED_FRAMES_PER_STEP = 0.05
MIN_SEARCHED_FRAME_COUNT = 5
"""In each round."""
PIPELINE_END = 0.96
"""The fraction of the minutes at which the candidate run is finished. The remainder is for the comparison."""


class _Round(NamedTuple):
    """The fractions of the candidate run's budget at which a round's labeling and its training end."""

    labeling_end: float
    training_end: float


_ROUNDS = (_Round(0.16, 0.42), _Round(0.54, TRAINING_END))


def finetune_run(
    run: PathLike | None = None,
    source: Source | None = None,
    options: SourceOptions | None = None,
    *,
    output: PathLike,
    empty: Source | None = None,
    frames: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    device: DeviceName = "auto",
    resume: bool = False,
    progress: ProgressCallback | None = None,
) -> FinetuneSummary:
    """Label a recording with a run's own model, train on the confirmed labels and on renders, and write a new run.

    The new run keeps the initial model if the fine-tuned one is worse, or if there is nothing to train on.

    Args:
        run: A finished run, which is not modified.
        source: RGB-D frames of the parts in their cell: a recording, a directory, or "realsense" for a live camera.
        options: The parameters of `source` and of `empty`.
        output: The new run's directory, which must not exist.
        empty: A recording of the same cell without any of the parts. All of it is trained on as background.
        frames: The maximum number of frames to read from each source; by default all, or 600 from a live camera.
        minutes: The wall-clock budget for all phases after the frames are read; by default 10.
        steps: A budget in training steps instead of minutes.
        device: The device that labels and trains.
        resume: Continue the interrupted fine-tuning in the output directory, with its stored frames and settings.
        progress: A callback that receives a description of the current phase and the completed fraction.

    Returns:
        The outcome, and the results before and after on held-out frames, as written to `finetuning.json`.
    """
    torch_device = select_device(device)
    report_progress = progress or ignore_progress
    directory = Path(output)
    if distributed.get_rank() > 0 or distributed.get_local_world_size() > 1:
        raise InputError("finetune runs in one process. Start it without torchrun.")
    if resume and not is_unfinished_finetuning(directory):
        raise InputError(f"{directory} holds no interrupted fine-tuning, so there is nothing to resume. Omit --resume.")
    if not resume:
        if run is None or source is None:
            raise InputError("Pass a run and --source, or --resume.")
        if frames is not None and frames < MIN_FRAME_COUNT:
            raise InputError(f"frames must be at least {MIN_FRAME_COUNT}, got {frames}.")
        budget = Budget.from_options(minutes, steps, DEFAULT_MINUTES)
        require_finished_finetuning(directory)
        require_new_path(directory)
        initial_run = load_run(run)
        report_progress("Reading the recording", 0)
        snapshots = _read_snapshots(source, options, frames, MAX_FRAME_COUNT)
        empty_snapshots = {} if empty is None else _read_snapshots(empty, options, frames, MAX_EMPTY_FRAME_COUNT)
        _create_output_directory(directory, initial_run, budget, snapshots, empty_snapshots)
    with lock_run(directory):
        return _finish_finetuning(directory, torch_device, report_progress)


def _read_snapshots(
    source: Source, options: SourceOptions | None, max_read_count: int | None, max_selected_count: int
) -> dict[int, bytes]:
    snapshots = select_frames(source, options, max_read_count, max_selected_count)
    if len(snapshots) < MIN_FRAME_COUNT:
        raise InputError(
            f"A recording has {len(snapshots)} frames, but needs at least {MIN_FRAME_COUNT}, "
            "because a fifth of them are held out. Record for longer."
        )
    return snapshots


def _create_output_directory(
    directory: Path, initial_run: Run, budget: Budget, snapshots: dict[int, bytes], empty_snapshots: dict[int, bytes]
) -> None:
    config = msgspec.structs.replace(
        initial_run.config.training,
        budget=Budget(budget.minutes and PIPELINE_END * budget.minutes, budget.steps),
        learning_rate=LEARNING_RATE,
        seed=initial_run.config.training.seed + 1,
        initial_object_count=0,
    )
    if config.real_dataset:
        config.real_dataset.read_labeled_images()  # Raises InputError if the dataset has moved.
    with create_atomically(directory) as temporary_directory:
        copy_run(initial_run.directory, temporary_directory / INITIAL_DIRECTORY)
        candidate_directory = temporary_directory / CANDIDATE_DIRECTORY
        create_run(
            candidate_directory, initial_run.target_objects, initial_run.reject_meshes, initial_run.model, config, 0
        )
        Recording.create(
            candidate_directory / RECORDING_DIRECTORY, initial_run.config.objects, snapshots, empty_snapshots
        )


def _finish_finetuning(directory: Path, device: torch.device, report_progress: ProgressCallback) -> FinetuneSummary:
    """Run the phases that have not been completed, and select the model that `directory` keeps."""
    initial_run = load_run(directory / INITIAL_DIRECTORY)
    initial_run.model.to(device)
    candidate_directory = directory / CANDIDATE_DIRECTORY
    recording = Recording.load(candidate_directory / RECORDING_DIRECTORY)
    _warn_about_poses_in_empty_cell(initial_run, recording)
    training_summary: TrainingSummary | None
    if (candidate_directory / WEIGHTS_FILENAME).is_file():
        summary_json = (candidate_directory / SUMMARY_FILENAME).read_bytes()
        training_summary = msgspec.json.decode(summary_json, type=TrainingSummary)
        timer = BudgetTimer(Budget(None, None), 60 * training_summary.minutes)
    else:
        candidate_run, checkpoint = load_unfinished_run(candidate_directory)
        candidate_run.model.to(device)
        timer = BudgetTimer(candidate_run.config.training.budget, checkpoint.state.elapsed_seconds)
        training_summary = _run_rounds(candidate_run, checkpoint, initial_run, recording, timer, report_progress)

    report_progress("Comparing the models", 1)
    write_label_images(directory / LABEL_IMAGE_DIRECTORY, recording, initial_run)
    summary = _compare_models(directory, initial_run, recording, training_summary, timer)
    _write_json(directory / FINETUNING_FILENAME, summary)
    if training_summary:
        final_summary = msgspec.structs.replace(training_summary, run=str(directory))
        _write_json(candidate_directory / SUMMARY_FILENAME, final_summary)
    promote_run(directory, CANDIDATE_DIRECTORY if summary.outcome == "updated" else INITIAL_DIRECTORY)
    if summary.outcome != "updated" or not any(summary.model_labels.values()):
        logger.warning("%s", summary.message)
    return summary


def _write_json(path: Path, value: msgspec.Struct) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(value)))


def _warn_about_poses_in_empty_cell(initial_run: Run, recording: Recording) -> None:
    record = next((record for record in recording.index.records if record.is_empty), None)
    for pose in initial_run.create_estimator()(recording.read_frame(record)) if record else ():
        logger.warning(
            "The model finds %s in the empty cell, in the box %s, and will learn that as background. "
            "If it is a real part, remove it and record again.",
            pose.name,
            pose.box,
        )


def _run_rounds(
    run: Run,
    checkpoint: Checkpoint,
    initial_run: Run,
    recording: Recording,
    timer: BudgetTimer,
    report_progress: ProgressCallback,
) -> TrainingSummary | None:
    """Alternate labeling and training, and finish `run`. Return None if there is nothing to train on."""
    for round_index, current_round in enumerate(_ROUNDS):
        if recording.index.round_count == round_index:
            with open_thread_pool(run.model.device) as thread_pool:
                iterations = _iterate_labeling(timer, current_round.labeling_end, report_progress)
                Labeler(recording, initial_run, thread_pool).run_round(run, iterations)
        if not recording.list_training_images(run.config.objects):
            return None
        if recording.index.round_count == round_index + 1 < len(_ROUNDS):
            checkpoint = _train_round(run, checkpoint, timer, current_round.training_end, report_progress)
    return run_training_pipeline(run, timer, report_progress, checkpoint=checkpoint, source_run=initial_run)


def _iterate_labeling(timer: BudgetTimer, end_fraction: float, report_progress: ProgressCallback) -> Iterator[int]:
    for index, progress in timer.iterate_phase(
        end_fraction=end_fraction, iterations_per_step=SEARCHED_FRAMES_PER_STEP, min_iterations=MIN_SEARCHED_FRAME_COUNT
    ):
        report_progress(f"Labeling, frame {index + 1}", progress * end_fraction)
        yield index


def _train_round(
    run: Run, checkpoint: Checkpoint, timer: BudgetTimer, end_fraction: float, report_progress: ProgressCallback
) -> Checkpoint:
    """Train the networks until `end_fraction` of the budget, with a learning rate that decays to 0 there."""
    scale = end_fraction / TRAINING_END
    minutes = timer.budget.minutes
    steps = timer.budget.steps
    round_budget = Budget(minutes and scale * minutes, steps and math.ceil(scale * steps))
    state = checkpoint.state
    training_source, held_out_source = run.create_view_sources()
    validation_crops = render_validation_crops(held_out_source, run.config.training.seed)
    with (
        open_thread_pool(run.model.device) as thread_pool,
        closing(Trainer(run.model, training_source, thread_pool, run.config.training, state.step)) as trainer,
    ):
        if checkpoint.trainer_tensors:
            trainer.load_state_dict(checkpoint.trainer_tensors)
        train_networks(
            run,
            trainer,
            state,
            validation_crops,
            BudgetTimer(round_budget, timer.elapsed_seconds),
            lambda description, fraction: report_progress(description, scale * fraction),
        )
        return Checkpoint(state, trainer.state_dict())


def _compare_models(
    directory: Path,
    initial_run: Run,
    recording: Recording,
    training_summary: TrainingSummary | None,
    timer: BudgetTimer,
) -> FinetuneSummary:
    records = recording.index.records
    label_counts = Counter(label.object_id for record in records for label in record.labels)
    before = count_held_out_results(initial_run, recording, initial_run)
    summary = FinetuneSummary(
        run=str(directory),
        outcome="no_labels",
        message=(
            "No pose was learned, because too few frames confirm one. The run keeps the initial model. If the part is "
            "in the recording, check it with `rscs6d doctor`. Pass a recording of the empty cell as --empty."
        ),
        minutes=timer.elapsed_seconds / 60,
        frames=sum(not record.is_empty for record in records),
        model_labels={info.name: label_counts[info.id] for info in initial_run.config.objects},
        before=before,
        after=None,
        rendered_before=None,
        rendered_after=None,
    )
    if training_summary is None or training_summary.before is None:
        return summary

    after = count_held_out_results(load_run(directory / CANDIDATE_DIRECTORY), recording, initial_run)
    regressions = list_regressions(before, after, training_summary.before, training_summary.held_out)
    has_more_wrong_poses = training_summary.held_out.false_poses > training_summary.before.false_poses
    if training_summary.verdict.status == "failed" and has_more_wrong_poses:
        regressions.append("fails the limit on wrong poses")
    message = "The run has the fine-tuned model."
    if regressions:
        message = f"The fine-tuned model {' and '.join(regressions)}, so the run keeps the initial model."
    unlabeled_names = [name for name, count in summary.model_labels.items() if not count]
    if unlabeled_names:
        message += f" No pose was learned for {', '.join(unlabeled_names)}, because too few frames confirm one."
    return msgspec.structs.replace(
        summary,
        outcome="worse" if regressions else "updated",
        message=message,
        minutes=timer.elapsed_seconds / 60,
        after=after,
        rendered_before=training_summary.before,
        rendered_after=training_summary.held_out,
    )
