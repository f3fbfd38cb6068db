from dataclasses import dataclass

import numpy as np
import pytest

from rscs6d_runtime.bundle import tensor_names
from rscs6d_runtime.geometry.rotations import compute_rotation_angles
from tests.support.scripted_backend import FRAME, ScriptedBackend, create_estimator, make_pose


@dataclass
class SlowlyConvergingBackend(ScriptedBackend):
    """Refinement leaves a quarter of the rotation about z. `later_logit` is the logit of every call after the first."""

    rgbd_offset: float | None = 0
    later_logit: float = 6

    def run_stage(self, stage, inputs):
        if stage == tensor_names.POLISH_STAGE:
            poses = inputs[tensor_names.PRIOR_POSES]
            return {tensor_names.POSES: poses, tensor_names.INFORMATION_MATRICES: np.ones((len(poses), 9, 9))}
        outputs = super().run_stage(stage, inputs)
        if stage == tensor_names.REFINE_STAGE and self.rgbd_offset is not None:
            row_count = len(outputs[tensor_names.POSES])
            outputs[tensor_names.APPLIED_RGBD_OFFSET] = np.full((row_count, 2), self.rgbd_offset)
        return outputs

    def refine_pose(self, prior, object_index):
        is_first_call = [stage for stage, _ in self.calls].count(tensor_names.REFINE_STAGE) == 1
        pose = make_pose(prior[0, 3], (0, 0, compute_rotation_angles(prior) / 4))
        return pose[:3], self.true_logit if is_first_call else self.later_logit


def estimate_poses(initial_degrees, **options):
    """Return the poses from left to right, and their remaining rotations in degrees."""
    true_poses = [make_pose(0.2 * index) for index in range(len(initial_degrees))]
    located = [[make_pose(0.2 * index, (0, 0, np.radians(angle)))] for index, angle in enumerate(initial_degrees)]
    poses = create_estimator(SlowlyConvergingBackend(true_poses, located, **options))(FRAME)
    poses = sorted(poses, key=lambda pose: pose.T_camera_object[0, 3])
    return poses, [np.degrees(compute_rotation_angles(pose.T_camera_object)) for pose in poses]


def test_only_a_pose_that_rotated_far_is_refined_again_and_keeps_its_score():
    poses, degrees = estimate_poses([8, 16])
    assert degrees == pytest.approx([2, 1], abs=0.01)
    assert poses[0].score == poses[1].score


@pytest.mark.parametrize("options", [{"later_logit": 0}, {"rgbd_offset": None}, {"rgbd_offset": 0.01}])
def test_first_result_is_kept_after_a_low_score_without_polish_or_with_an_offset(options):
    assert estimate_poses([16], **options)[1] == pytest.approx([4], abs=0.01)


@pytest.mark.parametrize(("initial_degrees", "expected"), [(16, True), (8, False)])
def test_uncertain_pose_that_rotated_far_is_refined_again_within_its_pass(initial_degrees, expected):
    located = [[make_pose(0, (0, 0, np.radians(initial_degrees)))]]
    backend = SlowlyConvergingBackend([make_pose(0)], located, true_logit=-2)
    create_estimator(backend)(FRAME)
    stages = [stage for stage, _ in backend.calls]
    first_pass_stages = stages[stages.index(tensor_names.LOCATE_STAGE) + 1 :]
    assert (first_pass_stages[:2] == [tensor_names.REFINE_STAGE] * 2) == expected
