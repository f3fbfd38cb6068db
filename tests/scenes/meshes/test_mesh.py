import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from rscs6d_scenes.meshes.mesh import Mesh


@given(st.integers(0, 2**32 - 1), st.sampled_from([4, 100, 4500]))
def test_diameter_equals_max_pairwise_distance(seed, point_count):
    points = np.random.default_rng(seed).normal(size=(point_count, 3)) * (1, 0.5, 0.1)
    assert Mesh(points, np.zeros((1, 3), int)).diameter == pytest.approx(pdist(points).max())


@pytest.mark.slow
def test_arrays_round_trip_without_repeating_simplification(monkeypatch):
    sphere = trimesh.creation.icosphere(2, 0.02)
    mesh = Mesh(sphere.vertices, sphere.faces, np.float32(sphere.vertices / 0.04 + 0.5))
    arrays = mesh.as_arrays()
    monkeypatch.delattr("rscs6d_scenes.meshes.mesh.simplify_mesh")
    restored = Mesh.from_arrays(arrays)
    np.testing.assert_array_equal(restored.colors, mesh.colors)
    np.testing.assert_array_equal(restored.as_display_mesh().vertices, mesh.as_display_mesh().vertices)
    np.testing.assert_array_equal(restored.as_display_mesh().faces, mesh.as_display_mesh().faces)
    assert Mesh.from_arrays({"vertices": mesh.vertices, "faces": mesh.faces}).colors is None
