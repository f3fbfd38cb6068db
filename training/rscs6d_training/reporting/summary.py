"""The schema of a finished run's `summary.json`."""

from pathlib import Path

import msgspec

from rscs6d_runtime.errors import InputError
from rscs6d_scenes.evaluation.error_statistics import ErrorStatistics
from rscs6d_scenes.evaluation.tolerance import Tolerance

from ..runs.checkpoint import HistoryEntry
from ..validation import AccuracyCounts
from .verdict import QualityVerdict

SUMMARY_FILENAME = "summary.json"


class TrainingSummary(msgspec.Struct, frozen=True):
    """The result of training or pruning.

    Attributes:
        run: The run directory.
        steps: The number of training steps.
        minutes: The wall-clock duration of all phases.
        parameters: The parameter count of the networks that detect and locate.
        min_score: The default acceptance threshold.
        min_color_score: The threshold for frames without depth, or None if the model requires depth.
        held_out: The accuracy on held-out frames.
        before: After pruning or fine-tuning, the source run's accuracy on the same frames.
        tolerance: The errors below which a pose counts as correct.
        errors: The errors of the accepted poses, except gross ones, on the held-out frames. None if there are none.
        verdict: Whether at most 1% of the accepted poses are wrong, with advice.
        history: The metrics during training.
    """

    run: str
    steps: int
    minutes: float
    parameters: int
    min_score: float
    min_color_score: float | None
    held_out: AccuracyCounts
    before: AccuracyCounts | None
    tolerance: Tolerance
    errors: ErrorStatistics | None
    verdict: QualityVerdict
    history: list[HistoryEntry]


class _StoredVerdict(msgspec.Struct):
    verdict: QualityVerdict | None = None


def read_verdict(run_directory: Path) -> QualityVerdict | None:
    """Read a finished run's verdict. Returns None if it has no summary, or one from release 0.1.0."""
    path = run_directory / SUMMARY_FILENAME
    if not path.is_file():
        return None
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_StoredVerdict).verdict
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is corrupt ({error}). Copy the run again, or retrain.") from error
