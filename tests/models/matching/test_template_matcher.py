"""The polar features, and their correlation with templates in the Fourier domain."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from rscs6d_models.matching.polar_crop import (
    DEPTH_BIN_CENTERS,
    DEPTH_WARP_SCALE,
    POLAR_CHANNEL_COUNT,
    PolarGrid,
    Seeds,
    compute_polar_features,
    warp_depths,
)
from rscs6d_models.matching.template_matcher import (
    MatcherResolution,
    TemplateMatcher,
    find_best_templates,
    penalize_duplicates,
)
from tests.support.model_inputs import make_frame_batch, random_generators, to_tensor

GRID = PolarGrid(first_radius=0.2, ring_spacing=0.2, ring_count=3, angle_count=9)
DIAMETERS = torch.full((1, 1, 1), 0.1)
OPTICAL_AXIS = torch.tensor([[[0], [0], [1.0]]])


@settings(max_examples=5)
@given(random_generators)
def test_scores_equal_direct_correlation_at_every_rotation(rng):
    frames = make_frame_batch(rng.uniform(0.48, 0.53, (480, 640)), rng.integers(100, 140, (480, 640, 3), np.uint8))
    rays = to_tensor(np.concatenate([rng.uniform(-0.3, 0.3, (2, 2, 5)), np.ones((2, 1, 5))], 1))
    seeds = Seeds.from_rays(frames, rays)
    diameters = DIAMETERS.expand(2, 1, 1)
    filters = to_tensor(rng.normal(size=(2, 4, GRID.angle_count, POLAR_CHANNEL_COUNT, GRID.ring_count)))
    matcher = TemplateMatcher(2, MatcherResolution(GRID, view_count=4, harmonic_count=5))
    for object_index in range(2):
        matcher.set_templates(object_index, filters[object_index], torch.zeros(4, 3, 4))

    features = compute_polar_features(frames, seeds, diameters, GRID.compute_points())
    rotated_filters = torch.stack([filters.flip(0).roll(shift, 2) for shift in range(GRID.angle_count)], 1)
    expected = torch.einsum("bsvacr,bacrn->bsvn", rotated_filters, features).flatten(1, 2)
    torch.testing.assert_close(matcher(frames, seeds, diameters, torch.tensor([1, 0])), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("surrounding_depth", "expected_bin_center"),
    [(0.5, 0), (0.5 + 0.01 * np.sinh(1), 1), (3.0, DEPTH_BIN_CENTERS[-1]), (0.3, None), (0, None)],
)
def test_depth_bins_separate_surface_background_occluder_and_missing_depth(surrounding_depth, expected_bin_center):
    depth = np.full((480, 640), surrounding_depth, float)
    depth[230:240, 325:335] = 0.5
    frames = make_frame_batch(depth)
    features = compute_polar_features(frames, Seeds.from_rays(frames, OPTICAL_AXIS), DIAMETERS, GRID.compute_points())
    expected = [float(center == expected_bin_center) for center in DEPTH_BIN_CENTERS]
    np.testing.assert_allclose(features[0, :, :-1].mean((0, 2, 3)), expected, atol=1e-3)


def test_features_of_a_seed_without_depth_are_finite():
    frames = make_frame_batch(np.zeros((480, 640)))
    seeds = Seeds.from_rays(frames, OPTICAL_AXIS)
    assert compute_polar_features(frames, seeds, DIAMETERS, GRID.compute_points()).isfinite().all()


@given(random_generators)
def test_warp_depths_equals_asinh(rng):
    depths = to_tensor(rng.normal(size=20) * 10 ** rng.uniform(-2, 2))
    torch.testing.assert_close(warp_depths(depths), (depths / DEPTH_WARP_SCALE).asinh())


@given(random_generators)
def test_find_best_templates_equals_max(rng):
    scores = to_tensor(rng.normal(size=(2, 15, 7)))
    torch.testing.assert_close(find_best_templates(scores, view_count=5), tuple(scores.max(1)))


def test_penalize_duplicates_keeps_the_first_of_equal_scores():
    groups = torch.tensor([[0, 1, 0, 2, 1]])
    scores = penalize_duplicates(torch.tensor([[2, 2, 2, 1, 1.0]]), groups[:, :, None] == groups[:, None])
    assert (scores > 0).tolist() == [[True, True, False, True, False]]
