import json

import numpy as np
import pytest
from hypothesis import given, settings

from rscs6d import InputError, fuse_poses
from rscs6d_runtime.covariance import compute_pose_error
from rscs6d_runtime.geometry.symmetry import Symmetry, SymmetryAxis
from tests.support.box_poses import make_box_pose, make_transform, rotation_vectors

T_BASE_BOX = make_transform((0.3, -0.5, 1), (0.6, 0.1, 0.05))
HALF_TURN = make_transform((0, 0, np.pi))
CHI_SQUARE_95 = 12.59


def make_camera(angle):
    """Return `T_base_camera` of a camera 0.5 m from the box that faces it."""
    return make_transform((0, angle, 0), T_BASE_BOX[:3, 3]) @ make_transform(translation=(0, 0, -0.5))


def observe_box(angle, T_base_box=T_BASE_BOX, **fields):
    T_base_camera = make_camera(angle)
    return make_box_pose(np.linalg.inv(T_base_camera) @ T_base_box, T_base_camera=T_base_camera, **fields)


def shift_box(*translation):
    return make_transform(translation=translation) @ T_BASE_BOX


def test_single_pose_is_converted_to_the_base_frame():
    pose = observe_box(0.7, center=(0.3, 0, 0.1))
    (fused,) = fuse_poses([[pose], []])
    rotation = np.kron(np.eye(2), make_camera(0.7)[:3, :3])
    assert np.allclose(fused.T_base_object, T_BASE_BOX)
    assert np.allclose(fused.covariance, rotation @ pose.covariance @ rotation.T, atol=1e-12)
    assert (fused.name, fused.score, fused.poses, fused.outliers) == ("box", 0.9, (pose,), ())
    assert json.loads(json.dumps(fused.as_dict()))["pose_count"] == 1
    assert fuse_poses([]) == fuse_poses([[], []]) == []


def test_each_camera_corrects_the_depth_error_of_the_other():
    information = np.eye(9) * 1e6
    front = observe_box(0, shift_box(0, 0, 0.002), information=information)
    side = observe_box(np.pi / 2, shift_box(0.002, 0, 0), information=information)
    (fused,) = fuse_poses([[front], [side]])
    assert np.abs(fused.in_base.position - T_BASE_BOX[:3, 3]).max() < 5e-5


def test_fused_covariance_covers_the_truth():
    rng = np.random.default_rng(0)
    distances = []
    for _ in range(100):
        results = []
        for angle in (0, 0.6, 1.5):
            exact = observe_box(angle)
            error = rng.multivariate_normal(np.zeros(6), exact.covariance)
            T = make_transform(error[3:]) @ exact.T_camera_object
            T[:3, 3] = exact.T_camera_object[:3, 3] + error[:3]
            results.append([make_box_pose(T, T_base_camera=make_camera(angle))])
        (fused,) = fuse_poses(results)
        error = compute_pose_error(fused.T_base_object, T_BASE_BOX)
        distances.append(error @ np.linalg.solve(fused.covariance, error))
    assert np.mean(np.less(distances, CHI_SQUARE_95)) > 0.9
    assert 4 < np.mean(distances) < 7


def test_repeated_frames_do_not_average_the_bias_away():
    (single,) = fuse_poses([[observe_box(0)]])
    (repeated,) = fuse_poses([observe_box(0)] for _ in range(30))
    assert 0.85 < repeated.covariance.trace() / single.covariance.trace() < 1


def test_disagreement_of_two_cameras_increases_the_covariance():
    information = np.eye(9) * 1e6
    first = observe_box(0, information=information)
    (fused,) = fuse_poses([[first], [observe_box(1, shift_box(0, 0.004, 0), information=information)]])
    assert fused.in_base.position == pytest.approx(shift_box(0, 0.002, 0)[:3, 3], abs=1e-4)
    assert fused.covariance[1, 1] ** 0.5 > 0.0007


@settings(max_examples=20)
@given(rotation_vectors)
def test_symmetric_poses_agree(rotation_vector):
    T_base_box = make_transform(rotation_vector, T_BASE_BOX[:3, 3])
    discrete = Symmetry(discrete=(tuple(HALF_TURN.ravel()),))
    continuous = Symmetry(axes=(SymmetryAxis((0, 0, 1), (0, 0, 0)),))
    for symmetry, S in [(discrete, HALF_TURN), (continuous, make_transform((0, 0, 2)))]:
        poses = [observe_box(0, T_base_box, symmetry=symmetry), observe_box(1, T_base_box @ S, symmetry=symmetry)]
        (fused,) = fuse_poses([pose] for pose in poses)
        assert fused.poses == tuple(poses)
        assert np.allclose(fused.T_base_object, T_base_box)
        assert (fused.covariance.trace() > 3) == (symmetry is continuous)


def test_instances_are_associated_in_any_order():
    offsets = [(0, 0, 0), (0, 0.005, 0), (0.2, 0, 0)]
    first = [observe_box(0, shift_box(*offset)) for offset in offsets]
    second = [observe_box(1, shift_box(*offset)) for offset in [(0, 0, 0.3), *offsets[::-1]]]
    groups = {fused.poses for fused in fuse_poses([first, second])}
    assert groups == {*zip(first, second[::-1], strict=False), (second[0],)}


@pytest.mark.parametrize(
    "outlier",
    [
        observe_box(2, shift_box(0, 0.01, 0), score=0.99),
        observe_box(2, shift_box(0.02, 0, 0), score=0.99),
        observe_box(2, T_BASE_BOX @ HALF_TURN, score=0.99),
        observe_box(2, object_id=2, score=0.99),
    ],
)
def test_outlier_is_neither_averaged_nor_returned(outlier):
    (fused,) = fuse_poses([[outlier], *([observe_box(angle)] for angle in (0, 0.4, 0.8, 1.2))])
    assert np.allclose(fused.T_base_object, T_BASE_BOX)
    assert fused.outliers == (outlier,)
    assert 0.85 < fused.score <= 0.9


def test_undecided_conflict_halves_the_score():
    (fused,) = fuse_poses([[observe_box(0)], [observe_box(1, T_BASE_BOX @ HALF_TURN)]])
    assert fused.score == pytest.approx(0.45)


def test_invalid_arguments_name_the_fix():
    with pytest.raises(InputError, match=r"results\[1\] has no T_base_camera.*eye"):
        fuse_poses([[observe_box(0)], [make_box_pose(T_BASE_BOX)]])
    with pytest.raises(InputError, match=r"results\[0\] is a Pose"):
        fuse_poses([observe_box(0), observe_box(1)])
