"""The verdict on whether at most 1% of a model's accepted poses are wrong, from its held-out counts."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from scipy.stats import binomtest

from ..budget import Budget
from ..confidence.thresholds import MAX_WRONG_FRACTION
from ..runs.config import TrainingConfig
from ..validation import AccuracyCounts

CONFIDENCE_LEVEL = 0.95
MIN_RECALL = 0.8
"""Below this fraction of the targets, the advice is to train longer. A miss is safe, so the status is unaffected."""
MIN_ADVISED_MINUTES = 20
MIN_ADVISED_STEPS = 1200
"""The advised budget is twice the run's, and at least these."""

VerdictStatus = Literal["passed", "inconclusive", "failed"]


class QualityVerdict(msgspec.Struct, frozen=True):
    """Whether at most 1% of the accepted poses are wrong, judged on the held-out frames.

    Attributes:
        status: "passed" if `wrong_fraction_interval` is below 1%, "failed" if it is above, and "inconclusive" if it
            contains 1%. `export` refuses a run that failed.
        wrong_fraction_interval: The exact (Clopper-Pearson) 95% confidence interval of the fraction of wrong poses.
        message: The verdict with its counts.
        advice: What to do next, by descending importance.
    """

    status: VerdictStatus
    wrong_fraction_interval: tuple[float, float]
    message: str
    advice: tuple[str, ...]


def judge_quality(
    counts: AccuracyCounts, config: TrainingConfig, symmetry_advice: Sequence[str] = (), is_pruned: bool = False
) -> QualityVerdict:
    """Judge a run by its held-out `counts`. A model that meets the limit fails with a probability of at most 2.5%.

    Args:
        counts: The results at the run's threshold.
        config: How the run was trained.
        symmetry_advice: A sentence for each object whose near-symmetry must be merged.
        is_pruned: Whether the run was pruned from another one.
    """
    verdict = judge_wrong_fraction(counts.false_poses, counts.accepted)
    advice = (*symmetry_advice, *_list_advice(verdict.status, counts, config, is_pruned))
    return msgspec.structs.replace(verdict, advice=advice)


def judge_wrong_fraction(wrong_count: int, accepted_count: int) -> QualityVerdict:
    """Judge `wrong_count` wrong poses among `accepted_count` accepted ones. The verdict has no advice."""
    lower, upper = _compute_wrong_fraction_interval(wrong_count, accepted_count)
    limit = f"{MAX_WRONG_FRACTION:.0%}"
    evidence = (
        f"{wrong_count} of {accepted_count} accepted poses were wrong on held-out frames "
        f"({CONFIDENCE_LEVEL:.0%} confidence interval: {lower:.1%} to {upper:.1%})."
    )
    if not accepted_count:
        evidence = "No pose was accepted on held-out frames."
    status: VerdictStatus
    if lower > MAX_WRONG_FRACTION:
        status = "failed"
        message = f"Failed: the model is wrong more than {limit} of the time. {evidence}"
    elif upper <= MAX_WRONG_FRACTION:
        status = "passed"
        message = f"Passed: the model is wrong at most {limit} of the time. {evidence}"
    else:
        status = "inconclusive"
        message = f"Inconclusive: too few poses to tell whether at most {limit} are wrong. {evidence}"
    return QualityVerdict(status, (lower, upper), message, advice=())


def _compute_wrong_fraction_interval(wrong_count: int, accepted_count: int) -> tuple[float, float]:
    if not accepted_count:
        return 0.0, 1.0
    interval = binomtest(wrong_count, accepted_count).proportion_ci(CONFIDENCE_LEVEL, method="exact")
    return float(interval.low), float(interval.high)


def _list_advice(status: VerdictStatus, counts: AccuracyCounts, config: TrainingConfig, is_pruned: bool) -> list[str]:
    advice = []
    has_low_recall = counts.correct < MIN_RECALL * counts.targets
    if status == "failed" or has_low_recall:
        action = "Lower `rscs6d prune --ratio`, or prune" if is_pruned else "Train again"
        cause = f"Only {counts.correct} of {counts.targets} visible instances were found. " if has_low_recall else ""
        advice.append(f"{cause}{action} with {_format_larger_budget(config.budget)} or more.")
        if config.tolerance:
            advice.append(
                "Compare the tolerance with the errors in report.html. If it is not well above them, train with a "
                "larger --tolerance, or with a nearer --distance."
            )
    if status == "failed":
        advice.append(
            "See the worst cases in report.html. If the wrong poses are rotations that do not matter, train with "
            "their axes as --symmetry."
        )
    elif status == "inconclusive" and not has_low_recall:
        advice.append(
            "To measure more poses, export the run, create frames with `rscs6d render --frames 1000`, and pass them "
            "to `rscs6d evaluate`."
        )
    return advice


def _format_larger_budget(budget: Budget) -> str:
    if budget.steps:
        return f"--steps {max(2 * budget.steps, MIN_ADVISED_STEPS)}"
    return f"--minutes {max(2 * (budget.minutes or 0), MIN_ADVISED_MINUTES):g}"
