"""The rows that the commands print about a run's errors and verdict."""

from rscs6d_scenes.evaluation.error_statistics import ErrorStatistics
from rscs6d_training.reporting.verdict import QualityVerdict


def format_error_rows(errors: ErrorStatistics | None) -> list[tuple[str, object]]:
    """Format the 95th percentiles as a (label, value) row, or as no row if no pose was measured."""
    if errors is None:
        return []
    distance_mm = errors.translation_mm.total_p95
    angle_degrees = errors.rotation_degrees.total_p95
    return [("Error", f"{distance_mm:.1f} mm and {angle_degrees:.1f}° at the 95th percentile")]


def format_verdict_rows(verdict: QualityVerdict | None) -> list[tuple[str, object]]:
    """Format the verdict and each item of its advice as (label, value) rows."""
    if verdict is None:
        return []
    return [("Verdict", verdict.message), *(("Advice", advice) for advice in verdict.advice)]
