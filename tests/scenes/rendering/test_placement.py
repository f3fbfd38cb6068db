import numpy as np
import trimesh

from rscs6d_scenes.rendering.placement import drop_instances, sample_resting_rotations, sample_settling_steps
from tests.support.meshes import convert_to_mesh

BOX_MESH = convert_to_mesh(trimesh.creation.box((0.8, 0.5, 0.2)))


def test_box_rests_on_faces_of_all_three_axes():
    rotations, _ = sample_resting_rotations(BOX_MESH, 100, np.random.default_rng(0))
    np.testing.assert_allclose(np.linalg.det(rotations), 1)
    up_components = np.abs(rotations[:, 2])
    assert set(up_components.argmax(axis=1)) == {0, 1, 2}
    assert up_components.max(axis=1).min() > 0.999


def test_dropped_box_usually_rests_on_its_largest_face():
    _, rotations = sample_resting_rotations(BOX_MESH, 100, np.random.default_rng(0))
    assert (np.abs(rotations[:, 2, 2]) > 0.999).mean() > 0.8


def test_box_that_overhangs_another_tilts_and_ends_lower():
    T_world_box = np.tile(np.eye(4), (2, 1, 1))
    surface_points = np.array([BOX_MESH.sample_surface(400)])
    positions = np.array([[[0, 0]], [[0.7, 0]]])
    settling_steps = sample_settling_steps(np.random.default_rng(0), 2)
    drop_instances(surface_points, np.zeros(2, int), T_world_box, positions, settling_steps, 6.0)
    assert T_world_box[0, 2, 2] == 1
    assert T_world_box[1, 2, 2] < 0.995
    assert 0.1 < T_world_box[1, 2, 3] < 0.27


def test_boxes_dropped_at_same_position_stack():
    T_world_box = np.tile(np.eye(4), (2, 1, 1))
    surface_points = np.array([BOX_MESH.sample_surface(400)])
    drop_instances(surface_points, np.zeros(2, int), T_world_box, np.zeros((2, 1, 2)), np.zeros((2, 0, 3, 3)), 6.0)
    np.testing.assert_allclose(T_world_box[:, 2, 3], (0.1, 0.3))
