"""The test of whether a track that was only refined still agrees with its last search."""

from ..estimation.nms import compute_relative_add
from ..pose import Pose

MAX_SCORE_DROP = 0.04
SCORE_NOISE = 0.01
"""A smaller drop is tolerated even if it more than doubles the probability of an error."""
MAX_VISIBILITY_DROP = 0.15
MAX_RESIDUAL_RATIO = 1.5
RESIDUAL_NOISE = 0.002
"""In diameters. Added to the limit on the residual."""
MAX_PREDICTION_ADD = 0.25
"""In diameters. A pose farther from its prediction is a competitor, or may have slid onto another surface."""


def compute_max_residual(reference: Pose) -> float:
    """Compute the largest residual in meters at which a track still fits about as well as it did at `reference`."""
    return MAX_RESIDUAL_RATIO * reference.residual + RESIDUAL_NOISE * reference.object.diameter


def is_track_degraded(pose: Pose, prediction: Pose, reference: Pose) -> bool:
    """Return whether the pose network's evidence for `reference` may no longer apply to `pose`.

    Args:
        pose: The track's accepted pose in the current frame.
        prediction: The pose from which it was refined.
        reference: The track's pose in the last frame that was searched. The previous frame's would let a gradual
            decline pass.
    """
    max_score_drop = min(MAX_SCORE_DROP, 1 - reference.score + SCORE_NOISE)
    return (
        pose.score < reference.score - max_score_drop
        or pose.visible_share < reference.visible_share - MAX_VISIBILITY_DROP
        or pose.residual > compute_max_residual(reference)
        or compute_relative_add(pose, prediction) > MAX_PREDICTION_ADD
    )
