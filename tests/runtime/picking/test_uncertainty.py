"""The uncertainty of a grasp, and its effect on the picks."""

from dataclasses import replace

import numpy as np
import pytest
from box_piles import PART, SUCTION_GRASPS, SUCTION_GRIPPER, make_solid, render_bin
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from rscs6d_runtime.covariance import DEPTH_SCALE_STD
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.geometry.symmetry import Symmetry, SymmetryAxis
from rscs6d_runtime.picking.gripper import read_gripper
from rscs6d_runtime.picking.planner import plan_picks
from rscs6d_runtime.picking.uncertainty import compute_fit_covariance, compute_grasp_uncertainty
from rscs6d_runtime.pose import compute_camera_center

PRECISE_STDS = (0.002,) * 6
"""In diameters, then in radians."""
TOLERANT_GRIPPER = structs.replace(SUCTION_GRIPPER, position_tolerance=0.002, rotation_tolerance_degrees=2)


def set_covariance(pose, covariance):
    return replace(pose, _context=replace(pose._context, information=np.linalg.inv(covariance)))


def set_stds(pose, stds):
    return set_covariance(pose, np.diag(np.square(stds)))


@pytest.fixture(scope="module")
def scene():
    """A high part and a low one."""
    return render_bin([make_solid((0.06, 0, 0.04)), make_solid((-0.06, 0, 0.01))])


def plan_with_stds(scene, gripper, *stds):
    poses, frame = scene
    return plan_picks(replace(poses, accepted=tuple(map(set_stds, poses, stds))), frame, SUCTION_GRASPS, gripper)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000))
def test_uncertainty_agrees_with_the_public_covariance(scene, seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(0, 0.01, (6, 12))
    T = make_solid((0.1, -0.05, 0.5), rotation_vector=rng.normal(size=3)).T_base_solid
    info = structs.replace(PART, center=(0.3, 0.1, -0.2))
    pose = set_covariance(replace(scene[0][0], T_camera_object=T, object=info), factor @ factor.T)
    offset = rng.normal(0, 0.03, 3)
    jacobian = np.hstack([np.eye(3), -np.cross(np.eye(3), T[:3, :3] @ (offset + info.center))])
    center = compute_camera_center(pose)
    covariance = jacobian @ pose.covariance @ jacobian.T - DEPTH_SCALE_STD**2 * np.outer(center, center)
    position_std, rotation_std = (np.linalg.eigvalsh(each)[-1] ** 0.5 for each in (covariance, pose.covariance[3:, 3:]))
    uncertainty = compute_grasp_uncertainty(compute_fit_covariance(pose), offset)
    assert uncertainty == pytest.approx((3 * position_std, 3 * np.degrees(rotation_std)))


def test_rotation_about_a_symmetry_axis_is_no_uncertainty(scene):
    pose = scene[0][0]
    axis = SymmetryAxis(direction=(0, 0, 1), point=(0.01, 0, 0))
    motion = np.array([np.cross(axis.direction, np.negative(axis.point)) / PART.diameter, axis.direction])
    camera_motion = (motion @ pose.T_camera_object[:3, :3].T).ravel()
    pose = set_covariance(pose, np.diag(np.square(PRECISE_STDS)) + 0.1 * np.outer(camera_motion, camera_motion))
    symmetric_pose = replace(pose, object=structs.replace(PART, symmetry=Symmetry(axes=(axis,))))
    for each, expected in [(pose, False), (symmetric_pose, True)]:
        uncertainty = compute_grasp_uncertainty(compute_fit_covariance(each), np.array([0.03, 0, 0]))
        assert uncertainty.is_within_tolerance(TOLERANT_GRIPPER, PART) is expected


@pytest.mark.parametrize("stds", [(0.02, *PRECISE_STDS[1:]), (*PRECISE_STDS[1:], 0.02)], ids=["position", "rotation"])
def test_uncertain_part_is_not_offered(scene, stds):
    assert len(plan_with_stds(scene, SUCTION_GRIPPER, stds, PRECISE_STDS)) == 2
    picks = plan_with_stds(scene, TOLERANT_GRIPPER, stds, PRECISE_STDS)
    assert [pick.T_base_tool[0, 3] for pick in picks] == pytest.approx([-0.06])
    assert picks[0].rotation_uncertainty_degrees == pytest.approx(np.degrees(3 * 0.002))
    assert [part.reason for part in picks.blocked] == ["uncertain_pose"]
    picks = plan_with_stds(scene, TOLERANT_GRIPPER, stds, stds)
    assert (picks.status, len(picks)) == ("uncertain", 0)
    assert "position_tolerance" in picks.message


def test_unconstrained_position_is_not_offered_by_default(scene):
    assert plan_with_stds(scene, SUCTION_GRIPPER, *[(0.5, *PRECISE_STDS[1:])] * 2).status == "uncertain"


def test_position_tolerance_is_read_in_the_unit_of_the_file(tmp_path):
    path = tmp_path / "tool.toml"
    text = "[gripper]\nposition_tolerance = 2\ncylinders = [{ radius = 1, length = 1, center = [0, 0, -1] }]"
    path.write_text(f'units = "mm"\n{text}')
    assert read_gripper(path).position_tolerance == pytest.approx(0.002)
    path.write_text(f'units = "m"\n{text}')
    with pytest.raises(InputError, match=r"position_tolerance .* Check the unit"):
        read_gripper(path)
