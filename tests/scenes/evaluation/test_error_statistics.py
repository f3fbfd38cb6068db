import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rscs6d import Symmetry
from rscs6d_scenes.evaluation.error_statistics import compute_axis_errors, summarize_errors
from tests.support.cylinder_poses import CYLINDER, make_pose

rotation_vectors = st.tuples(*[st.floats(-1.5, 1.5)] * 3)


@given(rotation_vectors, rotation_vectors)
def test_rotation_about_the_center_is_measured_in_camera_axes_with_no_translation(reference_rotation, rotation):
    center = np.array([0.4, -0.2, 0.1])
    T_reference = make_pose(30, 500, reference_rotation)
    T = make_pose(0, 0, rotation) @ T_reference
    T[:3, 3] += (T_reference - T)[:3] @ (*center, 1) + (0.001, -0.002, 0.003)
    errors = compute_axis_errors(T, T_reference, center, Symmetry())
    np.testing.assert_allclose(errors, (0.001, -0.002, 0.003, *rotation), atol=1e-9)


@given(rotation_vectors, st.floats(-np.pi, np.pi))
def test_rotation_about_a_symmetry_axis_is_no_error(reference_rotation, spin):
    T_reference = make_pose(30, 500, reference_rotation)
    T = T_reference @ make_pose(0, 0, (0, 0, spin))
    np.testing.assert_allclose(CYLINDER.compute_axis_errors(T, T_reference), 0, atol=1e-9)


def test_half_turn_is_180_degrees():
    errors = compute_axis_errors(make_pose(rotation_vector=(np.pi, 0, 0)), make_pose(), (0, 0, 0), Symmetry())
    np.testing.assert_allclose(np.abs(errors), (0, 0, 0, np.pi, 0, 0), atol=1e-9)


def test_statistics_recover_a_normal_distribution():
    mean = np.array([0, 0, -0.006, np.radians(2), 0, 0])
    std = np.array([0.001, 0.002, 0, 0, 0, np.radians(0.5)])
    statistics = summarize_errors(np.random.default_rng(0).normal(mean, std, (20_000, 6)))
    assert statistics.translation_mm.bias == pytest.approx((0, 0, -6), abs=0.05)
    assert statistics.translation_mm.std == pytest.approx((1, 2, 0), abs=0.05)
    assert statistics.translation_mm.p95 == pytest.approx((1.96, 3.92, 6), abs=0.08)
    assert statistics.rotation_degrees.bias == pytest.approx((2, 0, 0), abs=0.02)
    assert statistics.rotation_degrees.total_p95 == pytest.approx(np.hypot(2, 0.98), abs=0.02)


def test_one_pose_has_no_standard_deviation_and_no_pose_has_no_statistics():
    statistics = summarize_errors([np.full(6, 0.001)])
    assert statistics.translation_mm.std is None
    assert [len(row) for row in statistics.format_rows()] == [9, 9, 9]
    assert summarize_errors([]) is None
