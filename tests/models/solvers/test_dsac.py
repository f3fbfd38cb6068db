import itertools
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from rscs6d_models.geometry.object_geometry import ObjectGeometry
from rscs6d_models.solvers.dsac import compute_guided_loss, compute_soft_inliers
from rscs6d_models.solvers.pnp import PerspectiveRansac, project_to_rays
from rscs6d_models.solvers.ransac import KEYPOINT_COUNT, Correspondences, Ransac, generate_sampling_noise
from rscs6d_training.losses.coordinates import compute_anchor_labels
from rscs6d_training.losses.ransac import (
    HYPOTHESES_PER_POOL,
    POOL_COUNT,
    ROBUST_ERROR_THRESHOLD,
    compute_keypoint_log_probability,
    compute_pool_losses,
    compute_ransac_loss,
)
from tests.support.model_inputs import get_bracket_geometry

OBJECT_INDICES = torch.zeros(1, dtype=torch.long)
DISTANCE = torch.full((1, 1, 1), 5.0)


class PoseProblem(NamedTuple):
    """The keypoints of one view and the ground-truth pose. Keypoints with an odd index are outliers."""

    geometry: ObjectGeometry
    points: torch.Tensor
    anchor_logits: torch.Tensor
    R: torch.Tensor
    t: torch.Tensor

    def make_correspondences(self, weights):
        return Correspondences(self.points, self.anchor_logits.log_softmax(2), weights, OBJECT_INDICES, DISTANCE)


@pytest.fixture(scope="module")
def problem():
    geometry = get_bracket_geometry()
    rng = np.random.default_rng(0)
    R = torch.tensor(Rotation.from_rotvec([(0.3, -1, 0.5)]).as_matrix()).float()
    t = torch.full((1, 3, 1), 0.05)
    coordinates = geometry.surface_templates[70, :3, :KEYPOINT_COUNT].float()
    is_inlier = torch.arange(KEYPOINT_COUNT) % 2 == 0
    predicted_coordinates = torch.where(is_inlier, coordinates, coordinates[:, rng.permutation(KEYPOINT_COUNT)])
    labels = compute_anchor_labels(geometry, OBJECT_INDICES, predicted_coordinates[None], 0.8)
    return PoseProblem(geometry, R @ coordinates + t, labels.log().clamp(min=-8), R, t)


def test_soft_inlier_is_one_half_at_the_threshold():
    assert compute_soft_inliers(torch.tensor([0, 0.06, 0.2]), 0.06).tolist() == pytest.approx([1, 0.5, 0], abs=0.01)


def observe_problem(problem, ransac):
    """Return `problem` with keypoints as `ransac` expects them: 3D points, or rays."""
    if not isinstance(ransac, PerspectiveRansac):
        return problem
    rays = project_to_rays(problem.points, DISTANCE)
    return problem._replace(points=torch.cat([rays, torch.zeros_like(rays[:, :1])], 1))


def sample_poses(problem, ransac):
    noise = generate_sampling_noise(POOL_COUNT * HYPOTHESES_PER_POOL, torch.Generator().manual_seed(0))
    correspondences = problem.make_correspondences(torch.ones(1, KEYPOINT_COUNT))
    return ransac.sample_hypotheses(problem.geometry, correspondences, *noise)[:2]


@pytest.mark.parametrize("ransac_class", [Ransac, PerspectiveRansac])
def test_pool_loss_gradient_matches_finite_differences(problem, ransac_class):
    ransac = ransac_class()
    problem = observe_problem(problem, ransac)
    R, t = sample_poses(problem, ransac)
    inputs = [problem.anchor_logits.clone().requires_grad_(), torch.zeros(1, KEYPOINT_COUNT, requires_grad=True)]

    def compute_loss(anchor_logits, sampling_logits):
        correspondences = problem._replace(anchor_logits=anchor_logits).make_correspondences(sampling_logits.sigmoid())
        return compute_pool_losses(ransac, problem.geometry, correspondences, R, t, problem.R, problem.t).sum()

    for input_index, gradient in enumerate(torch.autograd.grad(compute_loss(*inputs), inputs)):
        steps = [0.02 * gradient / gradient.norm() if index == input_index else 0 for index in (0, 1)]
        upper_loss = compute_loss(inputs[0] + steps[0], inputs[1] + steps[1])
        lower_loss = compute_loss(inputs[0] - steps[0], inputs[1] - steps[1])
        assert gradient.norm() > 1e-3
        assert (upper_loss - lower_loss).item() / 0.04 == pytest.approx(gradient.norm().item(), rel=0.02)


def test_pool_loss_without_depth_measures_a_distance_error(problem):
    ransac = PerspectiveRansac()
    problem = observe_problem(problem, ransac)
    correspondences = problem.make_correspondences(torch.ones(1, KEYPOINT_COUNT))
    R = problem.R.expand(1, POOL_COUNT * HYPOTHESES_PER_POOL, 3, 3)
    t = problem.t.expand(1, POOL_COUNT * HYPOTHESES_PER_POOL, 3, 1)
    distance_error = 2.5
    farther_t = problem.t + torch.tensor([[0], [0], [distance_error]])
    losses = compute_pool_losses(ransac, problem.geometry, correspondences, R, t, problem.R, farther_t)
    assert losses.mean().item() == pytest.approx((distance_error * ROBUST_ERROR_THRESHOLD) ** 0.5, rel=0.15)


def test_guided_loss_gradient_is_unbiased():
    costs = torch.tensor([3, 1, 0.2]).double()
    logits = torch.tensor([0.4, -0.3, 0.1]).double().requires_grad_()

    def compute_expectation(logits):
        return (logits.softmax(0) * (costs + logits.square())).sum().item()

    pools = torch.tensor(list(itertools.product(range(3), repeat=2)))
    surrogate_losses = compute_guided_loss((costs + logits.square())[pools], logits.log_softmax(0)[pools])
    pool_probabilities = logits.softmax(0)[pools].prod(1).detach()
    (mean_gradient,) = torch.autograd.grad((surrogate_losses * pool_probabilities).sum(), logits)
    expected_gradient = [
        (compute_expectation(logits + step) - compute_expectation(logits - step)) / 2e-6 for step in 1e-6 * torch.eye(3)
    ]
    assert mean_gradient.tolist() == pytest.approx(expected_gradient, abs=1e-5)


def test_keypoint_frequency_matches_its_log_probability(problem):
    weights = torch.where(torch.arange(KEYPOINT_COUNT) < 2, 1.0, 1e-6)[None] * torch.linspace(1, 99, KEYPOINT_COUNT)
    noise = generate_sampling_noise(4000, torch.Generator().manual_seed(0))
    sample = Ransac().sample_hypotheses(problem.geometry, problem.make_correspondences(weights), *noise).samples[0]
    is_first = sample.keypoint_indices[0] == 0
    expected_frequency = compute_keypoint_log_probability(sample)[0, is_first][0].exp().item()
    assert is_first.float().mean().item() == pytest.approx(expected_frequency, rel=0.1)


def test_pose_loss_alone_trains_higher_sampling_weights_for_inliers(problem):
    ransac = Ransac()
    rng = np.random.default_rng(0)
    sampling_logits = torch.zeros(1, KEYPOINT_COUNT, requires_grad=True)
    optimizer = torch.optim.Adam([sampling_logits], 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        correspondences = problem.make_correspondences(sampling_logits.sigmoid())
        compute_ransac_loss(ransac, problem.geometry, correspondences, problem.R, problem.t, rng).sum().backward()
        optimizer.step()
    assert sampling_logits[0, ::2].mean() > sampling_logits[0, 1::2].mean() + 0.3
