"""Correction of the depth scale by the workspace's floor."""

from dataclasses import replace

import numpy as np
import pytest
from box_piles import FLOOR, SUCTION_GRASPS, SUCTION_GRIPPER, WALLS, WORKSPACE, add_depth_noise, make_solid, render_bin

from rscs6d_runtime.picking.planner import plan_picks

EXACT_WORKSPACE = replace(WORKSPACE, has_exact_floor=True)


def plan_with_scale_error(scale, obstacles=(), workspace=EXACT_WORKSPACE, floor=FLOOR):
    """Plan for a part whose top face is 30 mm above the floor, with its pose and the depth both scaled."""
    poses, frame = render_bin([make_solid((0.08, 0.03, 0.02))], (floor, *WALLS, *obstacles))
    T_camera_object = poses[0].T_camera_object.copy()
    T_camera_object[:3, 3] *= scale
    pose = replace(poses[0], T_camera_object=T_camera_object, residual=0.001)
    frame = replace(frame, depth=add_depth_noise(np.random.default_rng(0), frame.depth * scale, 0.0005))
    return plan_picks(replace(poses, accepted=(pose,), workspace=workspace), frame, SUCTION_GRASPS, SUCTION_GRIPPER)


@pytest.mark.parametrize("scale", [0.988, 1, 1.012])
@pytest.mark.parametrize("obstacles", [(), (make_solid((0.04, 0, 0.004), (0.22, 0.22, 0.008)),)], ids=["bare", "plate"])
def test_exact_floor_removes_the_scale_error_from_the_grasp(scale, obstacles):
    picks = plan_with_scale_error(scale, obstacles)
    assert picks.depth_correction == pytest.approx(1 / scale, abs=3e-4)
    assert picks[0].T_base_tool[:3, 3] == pytest.approx((0.08, 0.03, 0.03), abs=2e-4)


def test_depth_is_not_corrected_by_default():
    picks = plan_with_scale_error(1.012, workspace=WORKSPACE)
    assert picks.depth_correction is None
    assert picks[0].T_base_tool[2, 3] < 0.025


@pytest.mark.parametrize("height", [0.012, -0.03], ids=["layer_of_parts", "absent_bin"])
def test_another_surface_is_not_taken_for_the_floor(height):
    picks = plan_with_scale_error(1, floor=make_solid((0, 0, height - 0.01), FLOOR.size))
    assert picks.depth_correction is None
    assert "not corrected" in picks.message
    assert picks[0].T_base_tool[2, 3] == pytest.approx(0.03)
