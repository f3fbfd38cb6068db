"""Classification of each missed target by the stage of the pipeline that lost it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rscs6d_runtime.geometry.transforms import transform_points

from ..datasets.bop import GroundTruthInstance
from .matching import ReferenceObject, ScoredPose, match_poses
from .tolerance import DEFAULT_TOLERANCE, Tolerance

SUPPRESSED_REASON = "suppressed"
"""Non-maximum suppression preferred an overlapping hypothesis."""
TRUNCATED_REASON = "truncated"
"""The pose passed every test, but `max_instances` excluded it."""
PROPOSAL_RADIUS = 0.5
"""In diameters: a wrong pose belongs to the nearest instance only if their centers are this close."""


@dataclass(frozen=True, kw_only=True)
class MissBreakdown:
    """The missed targets by cause. The three counts add up to `targets - correct`.

    Attributes:
        not_proposed: Targets at which there is no pose of their object, accepted or not.
        wrong_pose: Targets at which there are poses of their object, of which none is correct.
        rejected: Targets with a correct pose that was not returned.
        rejection_reasons: `rejected` by reason: a `RejectionReason`, "suppressed" or "truncated".
    """

    not_proposed: int = 0
    wrong_pose: int = 0
    rejected: int = 0
    rejection_reasons: dict[str, int] = field(default_factory=dict, hash=False)

    def __add__(self, other: "MissBreakdown") -> "MissBreakdown":
        reason_counts = Counter(self.rejection_reasons) + Counter(other.rejection_reasons)
        return MissBreakdown(
            not_proposed=self.not_proposed + other.not_proposed,
            wrong_pose=self.wrong_pose + other.wrong_pose,
            rejected=self.rejected + other.rejected,
            rejection_reasons=dict(reason_counts.most_common()),
        )


class DiscardedPose(NamedTuple):
    """A pose that a method computed but did not return, and the reason."""

    pose: ScoredPose
    reason: str


def classify_misses(
    missed_targets: Sequence[GroundTruthInstance],
    poses: Sequence[ScoredPose],
    discarded_poses: Sequence[DiscardedPose],
    ground_truth: Sequence[GroundTruthInstance],
    references: Mapping[int, ReferenceObject],
    tolerance: Tolerance = DEFAULT_TOLERANCE,
) -> dict[GroundTruthInstance, MissBreakdown]:
    """Classify the missed targets of one image.

    Args:
        missed_targets: The targets that none of `poses` matches.
        poses: The returned poses.
        discarded_poses: The other poses. If several are correct for a target, the first gives the reason.
        ground_truth: All instances of the image.
        references: By object id.
        tolerance: The errors under which a pose is correct.

    Returns:
        For each of `missed_targets`, a breakdown that counts only that target.
    """
    if not missed_targets:
        return {}
    reasons: dict[GroundTruthInstance | None, str] = {}
    for pose, reason in discarded_poses:
        (target,) = match_poses([pose], missed_targets, references, tolerance)
        reasons.setdefault(target, reason)
    all_poses = [*poses, *(discarded.pose for discarded in discarded_poses)]
    proposed_instances = {find_nearest_instance(pose, ground_truth, references) for pose in all_poses}
    breakdowns = {}
    for target in missed_targets:
        if target in reasons:
            breakdowns[target] = MissBreakdown(rejected=1, rejection_reasons={reasons[target]: 1})
        elif target in proposed_instances:
            breakdowns[target] = MissBreakdown(wrong_pose=1)
        else:
            breakdowns[target] = MissBreakdown(not_proposed=1)
    return breakdowns


def find_nearest_instance(
    pose: ScoredPose, ground_truth: Sequence[GroundTruthInstance], references: Mapping[int, ReferenceObject]
) -> GroundTruthInstance | None:
    """Find the instance of the same object whose center is nearest to that of `pose`, within `PROPOSAL_RADIUS`."""
    reference = references.get(pose.object_id)
    instances = [instance for instance in ground_truth if instance.object_id == pose.object_id]
    if reference is None or not instances:
        return None
    center = reference.mesh.center[None]
    offsets = [transform_points(instance.T_camera_object - pose.T_camera_object, center) for instance in instances]
    distances = np.linalg.norm(np.concatenate(offsets), axis=1)
    return instances[distances.argmin()] if distances.min() < PROPOSAL_RADIUS * reference.diameter else None
