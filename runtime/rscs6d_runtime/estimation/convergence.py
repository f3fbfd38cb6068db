"""A second refinement of the accepted poses that the first one rotated far, and so may have left unconverged.

Where such a pose stops depends on its initial hypothesis, which sensor noise or a reduced precision changes.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..geometry.rotations import compute_rotation_angles
from ..pose import Pose, get_pose_context
from .acceptance import MIN_VISIBLE_FRACTION
from .hypotheses import InitialHypothesis
from .stage_runner import DeadlineError, StageRunner

MAX_CONVERGED_ROTATION = math.radians(7)
"""After a larger rotation, a pose is often over 2° from convergence. About one in eight real poses has one."""


def refine_unconverged_poses(runner: StageRunner, poses: Sequence[Pose], min_score: float) -> list[Pose]:
    """Return `poses` in the same order and with the same scores, some of them refined again.

    A result replaces its pose only if it is acceptable too. After the deadline, nothing is refined.
    """
    hypotheses = [
        InitialHypothesis.from_pose(pose, index, runner.get_object_index(pose.object_id))
        for index, pose in enumerate(poses)
        if may_be_unconverged(pose)
    ]
    refined_poses = list(poses)
    with suppress(DeadlineError):
        for result in runner.refine_hypotheses(hypotheses):
            if result.pose.score >= min_score and result.pose.visible_share >= MIN_VISIBLE_FRACTION:
                index = result.candidate_index
                refined_poses[index] = replace(result.pose, score=poses[index].score)
    return refined_poses


def may_be_unconverged(pose: Pose) -> bool:
    """Return whether `pose` rotated far in its refinement, and can be refined again."""
    context = get_pose_context(pose)
    # A bundle without the polish stage must reproduce the poses that it stores. A pose with an RGB-D offset refers to
    # the color image, so it is no initial pose for the depth image.
    if context.rgbd_offset is None or context.initial_pose is None or context.rgbd_offset.any():
        return False
    R_change = context.initial_pose[:, :3].T @ pose.T_camera_object[:3, :3]
    return bool(compute_rotation_angles(R_change) > MAX_CONVERGED_ROTATION)
