import numpy as np
import pytest
import trimesh
from trimesh.creation import annulus, box

from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_runtime.object_info import compute_add_distance
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.symmetry.detection import parse_symmetry
from rscs6d_scenes.symmetry.merge_advice import format_merge_advice
from rscs6d_scenes.symmetry.near_symmetries import find_near_symmetry_transforms
from tests.support.box_poses import make_transform

pytestmark = pytest.mark.slow

T_OBJECT_DESIGN = make_transform((0.4, -0.9, 0.3), (1.5, -0.2, 0.7))


def create_mesh(bodies_mm, T=T_OBJECT_DESIGN):
    geometry = trimesh.util.concatenate(bodies_mm).apply_scale(0.001).apply_transform(T)
    return Mesh(np.array(geometry.vertices), np.array(geometry.faces))


def create_cup(handle_length_mm):
    handle = box(bounds=[(39, -3, -10), (39 + handle_length_mm, 3, 10)])
    base = box(bounds=[(-26, -26, -45), (26, 26, -42)]).apply_scale((0.05, 0.05, 1))
    return create_mesh([annulus(37, 40, 90, sections=48), handle, base], np.eye(4))


def test_flips_of_a_plate_with_a_boss_are_found_in_any_cad_frame():
    mesh = create_mesh([box((100, 60, 10)), box(bounds=[(20, 5, 5), (35, 20, 13)])])
    transforms = np.reshape(find_near_symmetry_transforms(mesh, Symmetry()), (-1, 4, 4))
    assert 3 <= len(transforms) <= 4
    for rotation_vector in np.pi * np.eye(3):
        expected = T_OBJECT_DESIGN @ make_transform(rotation_vector) @ np.linalg.inv(T_OBJECT_DESIGN)
        distances = [compute_add_distance(T, expected, mesh.vertices, Symmetry()) for T in transforms[:3]]
        assert min(distances) < 0.02 * mesh.diameter


def test_transforms_that_the_symmetry_makes_equivalent_are_listed_once():
    bosses = [box(bounds=[(20, 5, 5), (35, 20, 13)]), box(bounds=[(-35, -20, 5), (-20, -5, 13)])]
    mesh = create_mesh([box((120, 30, 10)), *bosses], np.eye(4))
    (flip,) = np.reshape(find_near_symmetry_transforms(mesh, parse_symmetry("z:2", mesh).symmetry), (-1, 4, 4))
    assert flip[2, 2] == pytest.approx(-1, abs=0.01)


def test_asymmetric_bracket_has_no_near_symmetry():
    assert find_near_symmetry_transforms(create_demo_mesh(), Symmetry()) == ()


def create_target(mesh, symmetry):
    return TargetObject.from_mesh(
        mesh, 1, "cup", symmetry, near_symmetries=find_near_symmetry_transforms(mesh, symmetry)
    )


def test_merge_advice_names_a_symmetry_value_that_resolves_it():
    mesh = create_cup(handle_length_mm=8)
    advice = format_merge_advice(create_target(mesh, Symmetry()))
    value = advice.rpartition("--symmetry ")[2].rstrip(".")
    symmetry = parse_symmetry(value, mesh).symmetry
    assert len(symmetry.axes) == 1
    assert format_merge_advice(create_target(mesh, symmetry)) is None
