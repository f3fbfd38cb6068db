"""A rendered bin of identical parts with exact poses, which the bin and cell benchmarks share.

The world frame has its origin at the center of the bin's floor, with z up. Lengths are meters.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from rscs6d_runtime.geometry.symmetry import Vector3
from rscs6d_runtime.geometry.transforms import transform_points
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.materials import Materials
from rscs6d_scenes.rendering.placement import drop_instances, sample_settling_steps
from rscs6d_scenes.rendering.scene import DISTRACTOR_INDEX, Scene
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import VGA_INTRINSICS, View

WALL_THICKNESS = 0.006
MAX_CAMERA_TILT_DEGREES = 5
SURFACE_POINT_COUNT = 20_000
BIN_COLOR = (0.3, 0.38, 0.5)


@dataclass(frozen=True, kw_only=True)
class BinConfig:
    """The bin, its parts' color and placement, and the camera.

    Attributes:
        size: The inner extents.
        camera_distance: From the center of the floor.
        part_color: RGB in [0, 1].
        candidate_position_count: Each part lands at the lowest of this many positions, so fewer give a deeper pile.
        max_tilt_degrees: The largest tilt of a part from a resting orientation, or None to let the parts settle.
    """

    size: Vector3
    camera_distance: float
    part_color: Vector3
    candidate_position_count: int
    max_tilt_degrees: float | None


def create_transform(rotation_vector: np.ndarray | tuple, translation: np.ndarray | tuple = (0, 0, 0)) -> np.ndarray:
    """Create a (4, 4) rigid transform."""
    T = np.eye(4)
    T[:3, :3] = cv2.Rodrigues(np.array(rotation_vector, float))[0]
    T[:3, 3] = translation
    return T


class RenderedBin:
    """A bin of parts, and its renderer. The remaining parts do not settle when one is removed.

    Attributes:
        T_world_objects: The (4, 4) pose of each part in the bin.
        T_world_walls: (4, 4, 4) affine transforms from the centered unit cube to each wall.
        T_camera_world: The (4, 4) pose of the bin in the camera frame.
        surface_points: (SURFACE_POINT_COUNT, 3) in the object frame, about 1 mm apart.
    """

    def __init__(self, target: TargetObject, config: BinConfig) -> None:
        self._target = target
        self._config = config
        self._view_source = SyntheticViewSource([target])
        self.surface_points = target.mesh.sample_surface(SURFACE_POINT_COUNT)
        self.T_world_objects: list[np.ndarray] = []
        self.T_world_walls = np.array([_create_wall(config.size, axis, sign) for axis in (0, 1) for sign in (-1, 1)])
        self.move_camera(np.random.default_rng(0))

    def fill_bin(self, rng: np.random.Generator, part_count: int) -> None:
        """Drop parts into the empty bin."""
        config = self._config
        T_center_object = create_transform((0, 0, 0), np.negative(self._target.info.center))
        points = transform_points(T_center_object, self.surface_points)
        half_size = np.array(config.size[:2]) / 2
        T_world_center = np.tile(np.eye(4), (part_count, 1, 1))
        positions = np.empty((part_count, config.candidate_position_count, 2))
        _, dropped_rotations = self._view_source.sampler.assets.resting_rotations[0]
        for index, R in enumerate(rng.choice(dropped_rotations, part_count)):
            T_world_center[index, :3, :3] = _sample_tilt(rng, config.max_tilt_degrees or 0)[:3, :3] @ R
            footprint = transform_points(T_world_center[index], points)[:, :2]
            limits = (-half_size - footprint.min(axis=0), half_size - footprint.max(axis=0))
            positions[index] = rng.uniform(*limits, positions.shape[1:])
        settling_steps = np.zeros((part_count, 0, 3, 3))
        if config.max_tilt_degrees is None:
            settling_steps = sample_settling_steps(rng, part_count)
        mesh_indices = np.zeros(part_count, int)
        drop_instances(points[None], mesh_indices, T_world_center, positions, settling_steps, max(config.size))
        self.T_world_objects = list(T_world_center @ T_center_object)

    def move_camera(self, rng: np.random.Generator) -> None:
        """Move the camera to a random viewpoint whose optical axis passes through the world origin."""
        T_overhead = create_transform((np.pi, 0, 0), (0, 0, self._config.camera_distance))
        self.T_camera_world = T_overhead @ _sample_tilt(rng, MAX_CAMERA_TILT_DEGREES)

    def render_view(self, rng: np.random.Generator, rgbd_offset: np.ndarray) -> View:
        """Render the bin with random lighting and training's sensor models. `rgbd_offset` is (2,), in radians."""
        part_count = len(self.T_world_objects)
        T_world_floor = create_transform((0, 0, 0), (0, 0, -WALL_THICKNESS / 2)) @ np.diag([2, 2, WALL_THICKNESS, 1])
        T_world_boxes = [*self.T_world_walls, T_world_floor]
        box_count = len(T_world_boxes)
        materials = Materials.from_tints(np.array([self._config.part_color] * part_count + [BIN_COLOR] * box_count))
        scene = Scene(
            mesh_indices=np.array([0] * part_count + [1] * box_count),
            T_world_mesh=np.array([T @ self._target.T_object_unit for T in self.T_world_objects] + T_world_boxes),
            object_indices=np.array([0] * part_count + [DISTRACTOR_INDEX] * box_count),
            materials=materials,
            R_camera_world=self.T_camera_world[:3, :3],
            distance=self._config.camera_distance,
            diameter=self._target.info.diameter,
        )
        return self._view_source.render_scene(rng, scene, VGA_INTRINSICS, VGA_INTRINSICS.fx, np.eye(3), rgbd_offset)


def _sample_tilt(rng: np.random.Generator, max_degrees: float) -> np.ndarray:
    azimuth = rng.uniform(0, 2 * np.pi)
    return create_transform(np.radians(rng.uniform(0, max_degrees)) * np.array([np.cos(azimuth), np.sin(azimuth), 0]))


def _create_wall(bin_size: Vector3, axis: int, sign: int) -> np.ndarray:
    size = np.array([2, 2, 0]) * WALL_THICKNESS + bin_size
    size[axis] = WALL_THICKNESS
    center = np.array([0, 0, bin_size[2] / 2])
    center[axis] = sign * (bin_size[axis] + WALL_THICKNESS) / 2
    return create_transform((0, 0, 0), center) @ np.diag([*size, 1])
