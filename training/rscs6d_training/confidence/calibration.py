"""The two phases after training: fitting the score, and selecting its thresholds, both on held-out frames."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from rscs6d_runtime.bundle.tensor_names import REFINE_STAGE
from rscs6d_runtime.estimation.search_thresholds import SearchThresholds
from rscs6d_runtime.progress import ProgressCallback
from rscs6d_scenes.datasets.bop import LabeledFrame
from rscs6d_scenes.rendering.scene import Subject
from rscs6d_scenes.rendering.view import SMALL_INTRINSICS, ViewSource

from ..budget import SCORE_FITTING_END, THRESHOLD_SELECTION_END, TRAINING_END, BudgetTimer
from ..rng_streams import RngStream
from ..runs.run import Run
from ..validation import remove_depth, render_labeled_frames, validate_estimator
from .fitting import fit_scorers
from .samples import ScoreSamples, collect_score_samples
from .thresholds import SCORE_THRESHOLDS, select_hard_negative_threshold, select_precision_threshold

BATCH_SUBJECTS: tuple[Subject, ...] = (
    "target",
    "rescaled",
    "target",
    "distractor",
    "target",
    "mirrored",
    "target",
    "target",
)
"""The subjects of one batch of frames."""
REJECT_SUBJECTS: tuple[Subject, ...] = ("reject", "reject")
"""Added to each batch if the run has reject meshes."""
BATCHES_PER_STEP = 0.03
CORRECTION_WEIGHT = 0.5
"""Of the fitted correction to the verifier's logit. The pose network's features are weaker on real frames than on the
renders, so the whole correction rejects correct poses. It is kept whole if the user has changed what is correct."""

THRESHOLD_FRAMES_PER_STEP = 0.2
MIN_THRESHOLD_FRAME_COUNT = 8


@dataclass(frozen=True)
class _FittingRound:
    """The search policy of a round, and the fraction of the phase and minimum batch count at which it ends."""

    search_thresholds: SearchThresholds
    end_fraction: float
    min_batch_count: int


_FITTING_ROUNDS = (
    _FittingRound(SearchThresholds(min_hypothesis_logit=-math.inf, min_recentering_logit=-math.inf), 1 / 3, 2),
    _FittingRound(SearchThresholds(), 1, 5),
)


def fit_score(
    run: Run, source: ViewSource, thread_pool: Executor, timer: BudgetTimer, report_progress: ProgressCallback
) -> None:
    """Fit the model's scorers, and set its `min_score` high enough to reject hard negatives.

    Which hypotheses the estimator refines depends on the scorers that are being fitted. The first round therefore
    refines all hypotheses, and the second runs the default search with the first round's scorers. The final fit uses
    the samples of both, so that it also has labels for the hypotheses that the default search skips.
    """
    model = run.model.eval()
    subjects = BATCH_SUBJECTS + REJECT_SUBJECTS if source.reject_meshes else BATCH_SUBJECTS
    frames: list[dict[str, ScoreSamples]] = []
    start_fraction = TRAINING_END
    for fitting_round in _FITTING_ROUNDS:
        end_fraction = TRAINING_END + fitting_round.end_fraction * (SCORE_FITTING_END - TRAINING_END)
        batches = timer.iterate_phase(
            end_fraction=end_fraction,
            iterations_per_step=fitting_round.end_fraction * BATCHES_PER_STEP,
            min_iterations=fitting_round.min_batch_count,
            start_index=len(frames) // len(subjects),
        )
        collect_samples = partial(collect_score_samples, run, source, fitting_round.search_thresholds)
        # The backend sets and restores these global flags in each call, which is racy unless they are already set.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for index, progress in batches:
                report_progress("Fitting the score", max(progress * end_fraction, start_fraction))
                rng = np.random.default_rng((run.config.training.seed, index, RngStream.SCORE_FITTING))
                frames += thread_pool.map(collect_samples, subjects, rng.spawn(len(subjects)))
        fit_scorers(model, frames, run.tolerances)
        start_fraction = end_fraction
    if model.config.has_verifier and not (run.config.training.tolerance or source.reject_meshes):
        model.depth_refiner.scorer.scale_logits(CORRECTION_WEIGHT)
    model.min_score.fill_(select_hard_negative_threshold(model, [frame[REFINE_STAGE] for frame in frames]))


def select_thresholds(run: Run, source: ViewSource, timer: BudgetTimer, report_progress: ProgressCallback) -> None:
    """Raise the model's `min_score` until few accepted poses are wrong, and set `min_color_score` if it has one."""
    report_progress("Selecting the threshold", SCORE_FITTING_END)
    tolerance = run.config.training.tolerance
    if run.model.min_color_score is not None:
        frames = map(remove_depth, _render_threshold_frames(run, source, timer, phase_fraction=0.5))
        estimator = run.create_estimator(min_score=SCORE_THRESHOLDS[0])
        result = validate_estimator(estimator, run.target_objects, frames, tolerance)
        run.model.min_color_score.fill_(select_precision_threshold(result.predictions))
    depth_frames = _render_threshold_frames(run, source, timer, phase_fraction=1)
    result = validate_estimator(run.create_estimator(), run.target_objects, depth_frames, tolerance)
    run.model.min_score.clamp_(min=select_precision_threshold(result.predictions))


def _render_threshold_frames(
    run: Run, source: ViewSource, timer: BudgetTimer, phase_fraction: float
) -> Iterator[LabeledFrame]:
    """Render frames until `phase_fraction` of the threshold selection phase has been used."""
    iterations = timer.iterate_phase(
        end_fraction=SCORE_FITTING_END + phase_fraction * (THRESHOLD_SELECTION_END - SCORE_FITTING_END),
        iterations_per_step=phase_fraction * THRESHOLD_FRAMES_PER_STEP,
        min_iterations=MIN_THRESHOLD_FRAME_COUNT,
    )
    seeds = ((run.config.training.seed, index, RngStream.THRESHOLD_SELECTION) for index, _ in iterations)
    return render_labeled_frames(source, seeds, SMALL_INTRINSICS)
