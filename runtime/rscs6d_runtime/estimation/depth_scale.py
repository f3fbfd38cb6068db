"""Estimation of a camera's depth scale error from the objects in a few of its frames."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..frame import Frame
from .estimator import Estimator
from .hypotheses import RefinedHypothesis
from .scale_check import estimate_log_scale

MIN_REPORTED_SCALE_ERROR = 0.015
"""Half of the 3% that must be detected. The outline biases the logarithm of the correction by about 0.01."""

_MAX_ITERATION_COUNT = 4
_CONVERGED_LOG_SCALE = 0.005


def estimate_depth_correction(estimator: Estimator, frames: Sequence[Frame]) -> float | None:
    """Estimate the factor, from about 0.8 to 1.25, by which depth must be multiplied for objects to match their meshes.

    The measurement saturates for large errors, so it is repeated on the corrected depth. The uncorrected frames need
    not have any accepted pose.

    Returns:
        None if the bundle does not measure the scale, or if no object is probable even after the correction.
    """
    depth_frames = [frame for frame in frames if frame.depth is not None]
    correction = 1.0
    for _ in range(_MAX_ITERATION_COUNT):
        frame_hypotheses = [_list_hypotheses(estimator, frame, correction) for frame in depth_frames]
        probable = [each for hypotheses in frame_hypotheses for each in hypotheses if each.logit > 0]
        best = [max(hypotheses, key=lambda each: each.logit) for hypotheses in frame_hypotheses if hypotheses]
        log_scale = estimate_log_scale(probable or best)
        if log_scale is None:
            return None
        correction /= math.exp(log_scale)
        if abs(log_scale) < _CONVERGED_LOG_SCALE:
            break
    return correction if probable else None


def _list_hypotheses(estimator: Estimator, frame: Frame, correction: float) -> list[RefinedHypothesis]:
    aligned = frame.aligned()
    return estimator.trace_frame(replace(aligned, depth_scale=correction)).best_hypotheses
