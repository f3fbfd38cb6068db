import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.mesh_io import load_mesh
from rscs6d_scenes.meshes.surface_coverage import Tolerance, is_surface_covered

pytestmark = pytest.mark.slow  # The first test compiles the kernels.

MAX_ERROR = 0.003


def measure_error(original, simplified, point_count=400):
    """Measure the two-sided distance in diameters at vertices and surface samples, with trimesh's closest points."""
    rng = np.random.default_rng(0)
    scale = 1000 / original.diameter
    distances = []
    for source, target in ((original, simplified), (simplified, original)):
        points = np.concatenate([source.sample_surface(point_count), rng.permutation(source.vertices)[:point_count]])
        triangles = target.vertices[target.faces] * scale
        lower_bounds = triangles.min(axis=1) - 10
        upper_bounds = triangles.max(axis=1) + 10
        for point in points * scale:
            nearby = triangles[((lower_bounds < point) & (point < upper_bounds)).all(axis=1)]
            closest = trimesh.triangles.closest_point(nearby, np.tile(point, (len(nearby), 1)))
            distances.append(np.linalg.norm(closest - point, axis=1).min(initial=np.inf))
    return max(distances) / 1000


def create_plate_with_pin():
    plate = trimesh.creation.box((0.1, 0.06, 0.002)).subdivide().subdivide().subdivide()
    pin = trimesh.creation.cylinder(0.0004, 0.01, sections=64).apply_translation((0.02, 0, 0.005))
    return plate + pin


def create_open_shell():
    sphere = trimesh.creation.icosphere(4, 0.05)
    return trimesh.Trimesh(sphere.vertices, sphere.faces[sphere.triangles_center[:, 2] > 0.01])


def create_triangle_soup():
    """Create a tube with unshared vertices, mixed winding, and duplicate and degenerate faces."""
    triangles = trimesh.creation.annulus(0.019, 0.02, 0.08, sections=128).triangles.copy()
    triangles[::3] = triangles[::3, ::-1].copy()
    triangles = np.concatenate([triangles, triangles[:20], triangles[:20, [0, 0, 1]]])
    return trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), process=False)


@pytest.mark.parametrize(
    ("create_shape", "max_face_count"),
    [(create_plate_with_pin, 40), (create_open_shell, 400), (create_triangle_soup, 300)],
)
def test_simplified_mesh_has_few_faces_within_error_bound(create_shape, max_face_count):
    shape = create_shape()
    shape.remove_unreferenced_vertices()
    mesh = Mesh(np.array(shape.vertices) + 3, np.array(shape.faces))
    assert len(mesh.simplified.faces) <= max_face_count
    assert measure_error(mesh, mesh.simplified) <= MAX_ERROR


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.floats(0, 0.01), st.floats(0.01, 3))
def test_noisy_ellipsoid_stays_closed_and_within_error_bound(seed, noise, scale):
    rng = np.random.default_rng(seed)
    sphere = trimesh.creation.icosphere(3)
    vertices = sphere.vertices * rng.uniform(0.1, 1, 3) + rng.normal(0, noise, sphere.vertices.shape)
    mesh = Mesh(vertices * scale, np.array(sphere.faces))
    assert mesh.simplified.as_trimesh().is_watertight
    assert measure_error(mesh, mesh.simplified, 150) <= MAX_ERROR


def test_coverage_detects_hole_under_triangle_interior():
    ring = trimesh.creation.annulus(0.1, 2, 1e-6).triangles.view(np.ndarray).copy()
    triangle = np.array([[(1.0, 0, 0), (-0.5, 0.8, 0), (-0.6, -0.7, 0)]])
    assert not is_surface_covered(triangle, ring, Tolerance(0.09, 0.002, 0.088))
    assert is_surface_covered(triangle, ring, Tolerance(0.11, 0.002, 0.108))


def test_decimation_keeps_colors_and_shares_error_bound():
    sphere = trimesh.creation.icosphere(7, 0.02)
    mesh = Mesh(np.array(sphere.vertices) + 3, np.array(sphere.faces), np.float32(sphere.vertices / 0.04 + 0.5))
    decimated = mesh.decimate()
    assert len(decimated.faces) <= 50_000
    np.testing.assert_allclose(decimated.colors, (decimated.vertices - 3) / 0.04 + 0.5, atol=0.01)
    points = np.concatenate([decimated.simplified.vertices, decimated.simplified.sample_surface(20_000)])
    np.testing.assert_allclose(np.linalg.norm(points - 3, axis=1), 0.02, atol=MAX_ERROR * 0.04)


def test_decimation_is_refused_when_it_would_remove_detail():
    sphere = trimesh.creation.uv_sphere(1, (130, 130)).subdivide()
    noise = np.random.default_rng(0).normal(1, 0.01, (len(sphere.vertices), 1))
    mesh = Mesh(np.array(sphere.vertices) * noise, np.array(sphere.faces))
    assert len(mesh.faces) > 100_000
    assert mesh.decimate() is mesh


def test_step_file_keeps_shape_and_volume(shared_data):
    mesh = load_mesh(shared_data / "meshes/featuretype.STEP")
    assert measure_error(mesh, mesh.simplified) <= MAX_ERROR
    assert mesh.simplified.as_trimesh().volume == pytest.approx(mesh.as_trimesh().volume, rel=0.01)
