import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rscs6d_models.solvers.rigid import RigidSolver, compute_cross_product
from tests.support.model_inputs import random_generators, to_tensor


@given(random_generators, st.integers(3, 40), st.floats(0, 0.1))
def test_kabsch_residual_matches_svd_solution(rng, point_count, noise_std):
    source = rng.normal(size=(point_count, 3))
    weights = rng.uniform(0.2, 1, point_count)
    rotated = Rotation.from_quat(rng.normal(size=4)).apply(source)
    target = rotated + rng.normal(size=3) + rng.normal(0, noise_std, source.shape)
    solution = RigidSolver().solve_kabsch(to_tensor(source.T), to_tensor(target.T), to_tensor(weights[None]))
    R, t = (tensor.numpy() for tensor in solution)
    centered = (points - np.average(points, 0, weights) for points in (target, source))
    _, optimal_residual = Rotation.align_vectors(*centered, weights)
    assert np.sqrt(weights @ np.square(source @ R.T + t.T - target).sum(1)) < optimal_residual + 2e-3
    np.testing.assert_allclose(R @ R.T, np.eye(3), atol=1e-5)


@pytest.mark.parametrize(
    "target",
    [np.zeros((3, 4)), np.outer((1, 2, 3), range(4)), np.diag([-1, 1, 1]) @ np.eye(3, 4)],
    ids=["coincident", "collinear", "mirrored"],
)
def test_kabsch_returns_a_rotation_for_degenerate_points(target):
    R, _ = RigidSolver().solve_kabsch(torch.eye(3, 4), to_tensor(target), torch.ones(1, 4))
    assert torch.det(R) == pytest.approx(1, abs=1e-5)


def test_kabsch_gradient_is_correct_for_repeated_singular_values():
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0], dtype=torch.double)] * 3).T
    target = (torch.tensor(Rotation.from_rotvec((0.3, -1, 0.5)).as_matrix()) @ corners).requires_grad_()
    weights = torch.ones(1, 8, dtype=torch.double)
    solver = RigidSolver().double()
    assert torch.autograd.gradcheck(lambda points: solver.solve_kabsch(corners, points, weights), target)


@given(random_generators, st.sampled_from([1, 1e3, 1e6]))
def test_gauss_jordan_matches_numpy_solve_for_any_residual_weight(rng, weight):
    jacobian = rng.normal(size=(20, 7))
    A = weight * jacobian.T @ jacobian
    b = weight * rng.normal(size=7)
    reduced = RigidSolver().solve_gauss_jordan(to_tensor(np.column_stack([A, b])))
    np.testing.assert_allclose(reduced[:6, 7], np.linalg.solve(A[:6, :6], b[:6]), atol=1e-4)
    assert reduced[6, 7] / reduced[6, 6] == pytest.approx(np.linalg.solve(A, b)[6], abs=1e-4)


@given(random_generators)
def test_cross_product_matches_numpy(rng):
    a, b = rng.normal(size=(2, 20, 3))
    actual = compute_cross_product(to_tensor([a.T]), to_tensor([b.T]))[0].T
    np.testing.assert_allclose(actual, np.cross(a, b), atol=1e-5)


@given(random_generators)
def test_quaternion_conversion_matches_scipy(rng):
    quaternion = rng.normal(size=4)
    expected = Rotation.from_quat(np.roll(quaternion, -1)).as_matrix()
    np.testing.assert_allclose(RigidSolver().convert_quaternion(to_tensor(quaternion[:, None])), expected, atol=1e-5)


@given(random_generators)
def test_rotation_vector_conversion_matches_scipy(rng):
    vector = rng.normal(size=3) * 10.0 ** rng.uniform(-9, 0.5)
    actual = RigidSolver().double().convert_rotation_vector(torch.tensor(vector[:, None]))
    np.testing.assert_allclose(actual, Rotation.from_rotvec(vector).as_matrix(), atol=1e-9)
