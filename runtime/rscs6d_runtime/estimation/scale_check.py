"""Detection of a wrong depth scale, from the size that an object's outline implies at its measured depth."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .hypotheses import RefinedHypothesis

REFINER_GAIN = 0.6
"""The refiner's robust weights shrink its estimate of the log-scale to this fraction of the true value."""
MAX_SCALE_ERROR = 0.045
"""The limit on the absolute log-scale of fully visible objects. A sound camera has a bias of up to 0.025, and one
measurement a standard deviation of 0.01."""


class ScaleMismatch(NamedTuple):
    """The objects' apparent size divided by that of their meshes, and the limit that this ratio violates."""

    size_ratio: float
    limit: float


def estimate_log_scale(hypotheses: Iterable[RefinedHypothesis]) -> float | None:
    """Estimate the logarithm of the objects' apparent size relative to their meshes; None without a measurement."""
    log_scales = [hypothesis.log_scale for hypothesis in hypotheses if hypothesis.log_scale is not None]
    return statistics.median(log_scales) / REFINER_GAIN if log_scales else None


def find_scale_mismatch(hypotheses: Sequence[RefinedHypothesis]) -> ScaleMismatch | None:
    """Test the scale that the `hypotheses` of one frame jointly measure, and return None if it passes.

    A partly hidden outline measures the scale less accurately, so the limit widens as the visibility falls.
    """
    log_scale = estimate_log_scale(hypotheses)
    if log_scale is None:
        return None
    reliability = statistics.median(hypothesis.pose.visible_share for hypothesis in hypotheses) ** 2
    if not abs(log_scale) * reliability > MAX_SCALE_ERROR:
        return None
    return ScaleMismatch(math.exp(log_scale), math.exp(math.copysign(MAX_SCALE_ERROR / reliability, log_scale)))
