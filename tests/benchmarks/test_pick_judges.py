"""The picking benchmarks detect the faults that they count."""

from types import SimpleNamespace

import cell_simulation
import dataset_picks
import numpy as np
import pytest
from cell_scene import BinScene
from rendered_bin import create_transform

from rscs6d import Grasp, Symmetry
from rscs6d_scenes.datasets.bop import GroundTruthInstance
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.view import VGA_INTRINSICS

pytestmark = pytest.mark.slow


def test_simulation_measures_errors_and_collisions(trained_bundle):
    scene = BinScene(trained_bundle)
    grasp = Grasp(position=(0.028, 0.03, 0.01), approach=(0, 0, -1))
    T_world_tool = create_transform((0, 0, 0), (0, 0.003, 0)) @ grasp.T_object_tool
    scene.T_world_objects = [np.eye(4)]
    verdict = cell_simulation.judge_pick(scene, T_world_tool, grasp, dataset_picks.GRIPPER)
    assert (verdict.error_mm, verdict.collides) == (pytest.approx(3), False)
    scene.T_world_objects.append(create_transform((0, 0, 0), (0, 0, 0.06)))
    assert cell_simulation.judge_pick(scene, T_world_tool, grasp, dataset_picks.GRIPPER).collides


def test_suction_grasps_point_into_the_surface():
    surface = create_demo_mesh().as_trimesh()
    grasps = list(dataset_picks.generate_suction_grasps(create_demo_mesh(), 1))
    assert len(grasps) >= 6
    for grasp in grasps:
        plane_distances = np.abs((surface.triangles_center - grasp.position) @ grasp.approach)
        assert ((plane_distances < 1e-6) & (surface.face_normals @ grasp.approach < -0.999)).any()


def test_dataset_pick_fails_on_a_covered_part():
    mesh = create_demo_mesh()
    info = TargetObject.from_mesh(mesh, 1, "bracket", Symmetry()).info
    instances = [GroundTruthInstance(1, create_transform((0, 0, 0), xyz)) for xyz in [(0, 0, 0.5), (0.04, 0, 0.56)]]
    poses = [SimpleNamespace(object=info, object_id=1, T_camera_object=each.T_camera_object) for each in instances]
    verdicts = [
        dataset_picks.judge_pick(SimpleNamespace(pose=pose), instances, {1: mesh}, VGA_INTRINSICS) for pose in poses
    ]
    assert [verdict["passed"] for verdict in verdicts] == [True, False]
