from dataclasses import replace

import numpy as np
import pytest

from rscs6d_runtime.estimation.partial_fits import generate_partial_fit_poses
from rscs6d_runtime.geometry.symmetry import build_axial_rotations
from rscs6d_runtime.pose import get_pose_context
from tests.support.box_poses import make_box_hypothesis

AXIS = np.array([0.6, 0.8, 0])
AXIS_POINT = np.array([0.01, 0.02, 0.5])


def make_barrel_hypothesis(logit, rgbd_offset=(0, 0)):
    """Make a hypothesis whose inliers are the camera-facing half of a cylinder about AXIS."""
    centers = AXIS_POINT + np.linspace(-0.05, 0.05, 9)[:, None] * AXIS
    rotations = build_axial_rotations(AXIS, np.linspace(-1.2, 1.2, 7), np.zeros(3))[:, :3, :3]
    points = centers[:, None] + rotations @ (0, 0, -0.015)
    spheres = np.vstack([centers.T, np.full(9, 0.015)])
    hypothesis = make_box_hypothesis(logit=logit, inlier_points=points.reshape(-1, 3).T, inscribed_spheres=spheres)
    context = replace(get_pose_context(hypothesis.pose), rgbd_offset=rgbd_offset)
    return replace(hypothesis, pose=replace(hypothesis.pose, _context=context))


@pytest.mark.parametrize("degrees", [45, 90, 180, 315])
def test_competitors_include_the_rotations_about_a_fitted_cylinder(degrees):
    hypothesis = make_barrel_hypothesis(logit=2.5)
    (expected,) = build_axial_rotations(AXIS, np.radians([degrees]), AXIS_POINT) @ hypothesis.pose.T_camera_object
    assert any(
        np.allclose(pose.T_camera_object, expected, atol=1e-6) for pose in generate_partial_fit_poses(hypothesis)
    )


@pytest.mark.parametrize(("logit", "rgbd_offset"), [(6, (0, 0)), (-2, (0, 0)), (2.5, None)])
def test_decisive_poses_and_bundles_without_polish_get_no_competitors(logit, rgbd_offset):
    assert not list(generate_partial_fit_poses(make_barrel_hypothesis(logit, rgbd_offset)))
