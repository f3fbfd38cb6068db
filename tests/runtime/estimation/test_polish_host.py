from dataclasses import replace

import numpy as np
import pytest

from rscs6d_runtime.estimation.polish import polish_poses
from rscs6d_runtime.pose import get_pose_context
from tests.support.box_poses import make_box_pose, make_transform


def make_refined_pose(object_id):
    pose = make_box_pose(make_transform((0, 1, 0), (0, 0, 0.5)), center=(0.2, 0, 0), object_id=object_id)
    return replace(pose, track_id=7, _context=replace(get_pose_context(pose), rgbd_offset=np.array([0.01, 0.02])))


def test_results_replace_the_transforms_unless_they_are_not_finite():
    poses = [make_refined_pose(5), make_refined_pose(3)]

    def run_stage(stage, inputs):
        assert (stage, inputs["objects"].tolist()) == ("polish", [1, 0])
        assert np.allclose(inputs["rgbd_offset"], (0.01, 0.02))
        graph_poses = inputs["priors"].copy()
        graph_poses[:, 0, 3] += (0.001, np.nan)
        return {"poses": graph_poses, "information": np.tile(np.eye(9) * 1e6, (2, 1, 1))}

    polished, unchanged = polish_poses(poses, [poses[1].object, poses[0].object], run_stage)
    assert polished.in_camera.position == pytest.approx((0.001, 0, 0.5), abs=1e-6)
    assert (polished.score, polished.track_id) == (0.9, 7)
    assert polished.covariance[3, 3] == pytest.approx(1e-6)
    assert unchanged is poses[1]


def test_stage_is_not_run_for_a_model_without_it_or_for_no_poses():
    pose = make_box_pose(np.eye(4))
    assert polish_poses([pose], [pose.object], pytest.fail) == [pose]
    assert polish_poses([], [pose.object], pytest.fail) == []
