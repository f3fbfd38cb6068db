"""Rendered video of the demo bracket above a table."""

from dataclasses import replace

import numpy as np

from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD, compute_add_distance
from rscs6d_runtime.pose import get_pose_context
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.materials import Materials
from rscs6d_scenes.rendering.scene import DISTRACTOR_INDEX, Scene
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import VGA_INTRINSICS
from tests.support.box_poses import make_transform

FRAME_RATE = 30
R_CAMERA_WORLD = make_transform((np.pi * 0.8, 0, 0))[:3, :3]
CAMERA_DISTANCE = 0.45
DEFAULT_OBJECT_COLOR = (0.85, 0.7, 0.1)
TABLE_COLOR = (0.45, 0.5, 0.55)


class VideoRenderer:
    """Renders frames of a fixed camera that is aimed at the world origin."""

    def __init__(self, object_info):
        self.target_object = TargetObject(object_info, create_demo_mesh())
        self.view_source = SyntheticViewSource([self.target_object])

    def render_frame(self, frame_index, *T_world_centers):
        """Return a frame with one object at each of `T_world_centers`, and each object's T_camera_object."""
        object_count = len(T_world_centers)
        diameter = self.target_object.info.diameter
        T_world_table = make_transform(translation=(0, 0, -0.8 * diameter)) @ np.diag([3, 3, 0.02, 1])
        T_world_units = [T @ np.diag([diameter, diameter, diameter, 1]) for T in T_world_centers]
        materials = Materials.from_tints(
            np.array([self.target_object.color or DEFAULT_OBJECT_COLOR] * object_count + [TABLE_COLOR])
        )
        scene = Scene(
            mesh_indices=np.array([0] * object_count + [1]),
            T_world_mesh=np.array([*T_world_units, T_world_table]),
            object_indices=np.array([0] * object_count + [DISTRACTOR_INDEX]),
            materials=materials,
            R_camera_world=R_CAMERA_WORLD,
            distance=CAMERA_DISTANCE,
            diameter=diameter,
        )
        rng = np.random.default_rng(1)
        view = self.view_source.render_scene(rng, scene, VGA_INTRINSICS, VGA_INTRINSICS.fx, np.eye(3), np.zeros(2))
        frame = replace(view.as_frame(), timestamp=frame_index / FRAME_RATE)
        return frame, [T for _, T, _ in view.get_ground_truth([self.target_object])]


def make_world_pose(x=0.0, yaw_degrees=0.0):
    """Return the T_world_center of an object at `x` meters, rotated about the table's normal."""
    return make_transform((0, 0, np.radians(yaw_degrees)), (x, 0, 0)) @ make_transform((0, 0, -0.6))


def is_correct(pose, T_ground_truth):
    vertices = get_pose_context(pose).mesh.vertices
    distance = compute_add_distance(pose.T_camera_object, T_ground_truth, vertices, pose.object.symmetry)
    return distance < CORRECT_ADD_THRESHOLD * pose.object.diameter
