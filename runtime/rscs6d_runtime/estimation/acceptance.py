"""The final score of each pose, and the decision to accept or reject it."""

from collections.abc import Sequence
from dataclasses import replace

from ..pose import Pose, Rejection, RejectionReason
from .flat_faces import is_rotation_hidden
from .hypotheses import RefinedHypothesis, logit_to_probability
from .scale_check import find_scale_mismatch

MIN_VISIBLE_FRACTION = 0.25
"""The minimum `visible_share` of a verified pose."""

_MAX_HIDDEN_ROTATION_SCORE = 0.5


def accept_hypotheses(
    best_hypotheses: Sequence[RefinedHypothesis], min_score: float
) -> tuple[list[Pose], list[Rejection]]:
    """Score each survivor of non-maximum suppression, and accept or reject it.

    The score is the probability that the object is present times the probability that this pose is correct rather
    than its best competitor.

    Returns:
        accepted: The accepted poses, by descending score.
        rejected: The other poses, in the order of `best_hypotheses`.
    """
    poses = {hypothesis: _score_pose(hypothesis) for hypothesis in best_hypotheses}
    rejections = {hypothesis: _test_pose(pose, hypothesis.logit, min_score) for hypothesis, pose in poses.items()}
    # The depth scale is common to the frame. If it is far off, it also explains the low score of the best pose.
    measured = [hypothesis for hypothesis, rejection in rejections.items() if rejection is None]
    measured = measured or sorted(best_hypotheses, key=lambda hypothesis: hypothesis.logit)[-1:]
    mismatch = find_scale_mismatch(measured)
    if mismatch is not None:
        rejections |= {each: Rejection(poses[each], RejectionReason.SCALE_MISMATCH, *mismatch) for each in measured}
    accepted = [poses[hypothesis] for hypothesis, rejection in rejections.items() if rejection is None]
    return sorted(accepted, key=lambda pose: -pose.score), list(filter(None, rejections.values()))


def _score_pose(hypothesis: RefinedHypothesis) -> Pose:
    score = logit_to_probability(hypothesis.logit) * logit_to_probability(hypothesis.margin)
    if score > _MAX_HIDDEN_ROTATION_SCORE and hypothesis.pose.track_id is None and is_rotation_hidden(hypothesis.pose):
        score = _MAX_HIDDEN_ROTATION_SCORE
    return replace(hypothesis.pose, score=score)


def _test_pose(pose: Pose, presence_logit: float, min_score: float) -> Rejection | None:
    if pose.verified and pose.visible_share < MIN_VISIBLE_FRACTION:
        return Rejection(pose, RejectionReason.LOW_VISIBILITY, pose.visible_share, MIN_VISIBLE_FRACTION)
    if pose.score >= min_score:
        return None
    is_present = logit_to_probability(presence_logit) >= min_score
    reason = RejectionReason.AMBIGUOUS_POSE if is_present else RejectionReason.LOW_SCORE
    return Rejection(pose, reason, pose.score, min_score)
