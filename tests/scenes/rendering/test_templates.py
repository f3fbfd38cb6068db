import numpy as np
import pytest
import trimesh

from rscs6d_scenes.rendering.templates import find_inscribed_spheres, render_templates
from tests.support.meshes import convert_to_mesh


def test_inscribed_spheres_lie_inside_ring_and_not_in_its_hole():
    directions = trimesh.creation.icosphere(1).vertices
    ring = convert_to_mesh(trimesh.creation.annulus(0.2, 0.45, 0.3))
    spheres = find_inscribed_spheres(ring, directions, ring.sample_surface(20000), 8)
    axis_distances = np.linalg.norm(spheres[:2], axis=0)
    radii = spheres[3]
    assert radii.min() > 0.08
    assert (axis_distances - radii > 0.19).all()
    assert (axis_distances + radii < 0.46).all()


def test_sphere_template_has_front_surface_and_contour():
    direction = np.array([0.6, 0, 0.8])
    sphere = convert_to_mesh(trimesh.creation.icosphere(4, 0.5))
    (surface,), (contour,), (edges,), (area,) = render_templates(sphere, direction[None], 50, 20, 8)
    assert (direction @ surface[:3] > 0).all()
    np.testing.assert_allclose(surface[3:], 2 * surface[:3], atol=0.06)
    np.testing.assert_allclose(np.linalg.norm(np.cross(contour[:3].T, direction), axis=1), 0.5, atol=0.02)
    assert ((contour[:3] * contour[3:]).sum(axis=0) > 0.45).all()
    assert area == pytest.approx(np.pi / 4, rel=0.03)
    assert not edges[:, :8].any()


def test_edge_template_follows_the_rim_of_a_boss_and_smooth_points_avoid_it():
    plate = trimesh.creation.box((0.7, 0.7, 0.1))
    boss = trimesh.creation.cylinder(0.2, 0.3)
    mesh = convert_to_mesh(trimesh.util.concatenate([plate, boss]))
    (edges,) = render_templates(mesh, np.array([[0, 0, 1.0]]), 50, 20, 16).edges
    radii = np.linalg.norm(edges[:2], axis=0)
    np.testing.assert_allclose(radii[:16], 0.2, atol=0.035)
    assert (np.abs((edges[:2] * edges[3:5]).sum(axis=0) / radii)[:16] > 0.9).all()
    assert (np.abs(radii[16:] - 0.2) > 0.025).all()
