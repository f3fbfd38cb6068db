import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from rscs6d_runtime.covariance import compute_pose_error
from rscs6d_runtime.geometry.symmetry import Symmetry, SymmetryAxis
from tests.support.box_poses import BOX_DIAMETER, make_box_pose, make_transform, rotation_vectors

T_CAMERA_BOX = make_transform((0.4, -1, 0.2), (0, 0, 0.5))
INFORMATION = np.eye(9) * 1e6


@given(rotation_vectors)
def test_pose_error_is_along_the_camera_axes(rotation_vector):
    T_estimate = make_transform(rotation_vector, (0.1, 0.2, 0.5))
    T_reference = make_transform((0.01, -0.02, 0.03)) @ T_estimate
    T_reference[:3, 3] = (0.101, 0.202, 0.497)
    assert compute_pose_error(T_estimate, T_reference) == pytest.approx((0.001, 0.002, -0.003, 0.01, -0.02, 0.03))


def test_polished_covariance_marginalizes_sensor_errors_and_adds_the_depth_bias():
    information = INFORMATION.copy()
    information[0, 6] = information[6, 0] = 0.8e6
    stds = np.sqrt(make_box_pose(T_CAMERA_BOX, information=information).covariance.diagonal())
    unit = BOX_DIAMETER / 1000
    assert stds == pytest.approx((unit / 0.6, unit, np.hypot(unit, 0.0015), 0.001, 0.001, 0.001))


@given(rotation_vectors)
def test_distance_of_an_error_does_not_depend_on_the_cad_origin(rotation_vector):
    T_estimate = make_transform(rotation_vector, (0.1, 0, 0.5))
    T_reference = T_estimate @ make_transform((2e-4, -1e-4, 3e-4), (1e-5, 2e-5, 0))
    distances = []
    for center in [(0, 0, 0), (0.5, -0.3, 0.2)]:
        T_center_object = make_transform(translation=np.negative(center))
        pose = make_box_pose(T_estimate @ T_center_object, center, information=INFORMATION)
        error = compute_pose_error(pose.T_camera_object, T_reference @ T_center_object)
        distances.append(error @ np.linalg.solve(pose.covariance, error))
    assert distances[1] == pytest.approx(distances[0], rel=0.01)


def test_only_the_rotation_about_a_continuous_axis_is_free():
    symmetry = Symmetry(axes=(SymmetryAxis((0, 0, 1), (0.2, 0, 0)),))
    pose = make_box_pose(T_CAMERA_BOX, (0.2, 0, 0), symmetry, information=INFORMATION)
    variances, directions = np.linalg.eigh(pose.covariance)
    free_motion = compute_pose_error(T_CAMERA_BOX, T_CAMERA_BOX @ symmetry.as_matrices(10_000)[1])
    assert variances[-1] > 3 and variances[-2] < 1e-5
    assert abs(directions[:, -1] @ free_motion) == pytest.approx(np.linalg.norm(free_motion))


def test_every_rotation_of_a_sphere_is_free():
    symmetry = Symmetry(axes=(SymmetryAxis((0, 0, 1), (0, 0, 0)), SymmetryAxis((1, 0, 0), (0, 0, 0))))
    assert np.linalg.eigvalsh(make_box_pose(T_CAMERA_BOX, symmetry=symmetry).covariance[3:, 3:]).min() > 3


def test_indefinite_information_gives_a_positive_definite_covariance():
    pose = make_box_pose(T_CAMERA_BOX, information=np.diag([-0.1, 0, *[1e6] * 7]))
    assert np.linalg.eigvalsh(pose.covariance).min() > 0
    assert pose.covariance[0, 0] == pose.covariance[1, 1] == pytest.approx((BOX_DIAMETER / 2) ** 2)


def test_nominal_covariance_grows_with_distance_and_occlusion_and_without_depth():
    pose = make_box_pose(T_CAMERA_BOX)
    distant = make_box_pose(make_transform(translation=(0, 0, 1)))
    for other in (distant, replace(pose, visible_share=0.5), replace(pose, verified=False, visible_share=0.0)):
        assert (other.covariance.diagonal() > pose.covariance.diagonal()).all()


def test_covariance_is_read_only_and_serialized_as_standard_deviations():
    pose = make_box_pose(T_CAMERA_BOX)
    assert not pose.covariance.flags.writeable
    assert json.loads(json.dumps(pose.as_dict()))["std"] == pytest.approx(pose.covariance.diagonal() ** 0.5, abs=1e-6)
