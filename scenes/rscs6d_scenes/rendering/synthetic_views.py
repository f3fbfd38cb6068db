"""Labeled RGB-D renders of random scenes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rscs6d_runtime.geometry.intrinsics import Intrinsics

from ..meshes.mesh import Mesh
from ..meshes.target_object import TargetObject
from .distributions import Normal, Uniform
from .rasterizer import rasterize
from .scene import Scene, Subject
from .scene_sampler import SceneSampler
from .sensor_noise import sample_rgbd_offsets, simulate_color_sensor, simulate_depth_sensor
from .shading import ShadingInputs, shade_image
from .view import (
    VGA_INTRINSICS,
    View,
    compute_visible_fractions,
    create_crop_intrinsics,
    sample_frame_rotation,
    sample_tile_camera,
)

VISIBILITY_POINT_COUNT = 64


@dataclass(frozen=True)
class ViewRandomization:
    """The scene extents, in diameters, and the sensor distributions of each view type."""

    frame_radius: float = 2.5
    tile_radius: float = 1.8
    crop_radius: float = 0.7
    median_sensor_focal_length: float = 620
    sensor_focal_log_scale: Normal = (0, 0.2)
    coarse_depth_probability: float = 0.35
    """Without crops of much coarser depth, a network never learns to use the color image."""
    coarse_depth_pitch_ratio: Uniform = (1, 3)


_CONFIG = ViewRandomization()


class SyntheticViewSource:
    """A `ViewSource` that renders random scenes with the artifacts of a VGA sensor.

    Args:
        objects: The target objects.
        reject_meshes: Hard negatives, which are rendered but never labeled as targets.
        color_only: Reduce the augmentation of mesh colors and of the color sensor, for a model without depth input.
        object_probabilities: The probability of each object being the subject; by default uniform.
    """

    def __init__(
        self,
        objects: Sequence[TargetObject],
        reject_meshes: Sequence[Mesh] = (),
        color_only: bool = False,
        object_probabilities: Sequence[float] | None = None,
    ) -> None:
        self.objects = objects
        self.reject_meshes = reject_meshes
        self.sampler = SceneSampler(objects, reject_meshes, color_only)
        self._object_probabilities = object_probabilities

    def sample_object_index(self, rng: np.random.Generator) -> int:
        """Sample the index of the object that a view is centered on."""
        if self._object_probabilities is None:
            return int(rng.integers(len(self.objects)))
        return int(rng.choice(len(self.objects), p=self._object_probabilities))

    def sample_frame(
        self, rng: np.random.Generator, intrinsics: Intrinsics = VGA_INTRINSICS, subject: Subject = "target"
    ) -> View:
        """Render a full image, with the subject in its central two thirds."""
        object_index = self.sample_object_index(rng)
        scene = self.sampler.sample_scene(rng, object_index, subject, _CONFIG.frame_radius)
        R_off_axis = sample_frame_rotation(rng, intrinsics)
        (rgbd_offset,) = sample_rgbd_offsets(rng, 1)
        return self.render_scene(rng, scene, intrinsics, VGA_INTRINSICS.fx, R_off_axis, rgbd_offset)

    def sample_pile(self, rng: np.random.Generator, object_index: int, instance_count: int) -> View:
        """Render a VGA image of a pile of `instance_count` copies of one object, without distractors."""
        scene = self.sampler.sample_pile(rng, object_index, instance_count)
        (rgbd_offset,) = sample_rgbd_offsets(rng, 1)
        return self.render_scene(rng, scene, VGA_INTRINSICS, VGA_INTRINSICS.fx, np.eye(3), rgbd_offset)

    def sample_detector_tile(self, rng: np.random.Generator, focal_length: float, size: int, subject: Subject) -> View:
        """Render a square tile of `size` pixels from a larger image that was resampled to `focal_length`."""
        object_index = self.sample_object_index(rng)
        scene = self.sampler.sample_scene(rng, object_index, subject, _CONFIG.tile_radius)
        intrinsics, R_off_axis = sample_tile_camera(rng, focal_length, size)
        sensor_focal_length = _sample_sensor_focal_length(rng)
        (rgbd_offset,) = sample_rgbd_offsets(rng, 1)
        return self.render_scene(rng, scene, intrinsics, sensor_focal_length, R_off_axis, rgbd_offset)

    def sample_object_crop(self, rng: np.random.Generator, object_index: int, size: int, subject: Subject) -> View:
        """Render a square crop of `size` pixels that is centered on the subject and has no RGB-D offset."""
        scene = self.sampler.sample_scene(rng, object_index, subject, _CONFIG.crop_radius)
        intrinsics = create_crop_intrinsics(size, scene.distance / scene.diameter)
        has_coarse_depth = rng.random() < _CONFIG.coarse_depth_probability
        depth_pitch_ratio = rng.uniform(*_CONFIG.coarse_depth_pitch_ratio) if has_coarse_depth else 1
        sensor_focal_length = _sample_sensor_focal_length(rng)
        return self.render_scene(rng, scene, intrinsics, sensor_focal_length, np.eye(3), np.zeros(2), depth_pitch_ratio)

    def render_scene(
        self,
        rng: np.random.Generator,
        scene: Scene,
        intrinsics: Intrinsics,
        sensor_focal_length: float,
        R_off_axis: np.ndarray,
        rgbd_offset: np.ndarray,
        depth_pitch_ratio: float = 1,
    ) -> View:
        """Render a scene with random lighting and sensor noise.

        Args:
            rng: The random number generator.
            scene: The scene, whose indices refer to `self.sampler.assets`.
            intrinsics: The camera of the render.
            sensor_focal_length: Of the simulated color sensor, in its own pixels.
            R_off_axis: (3, 3) rotates the subject away from the optical axis.
            rgbd_offset: (2,) x and y angles between color and depth, in radians.
            depth_pitch_ratio: The pixel width of the depth sensor relative to that of the color sensor.
        """
        assets = self.sampler.assets
        T_camera_world = np.eye(4)
        T_camera_world[:3, :3] = R_off_axis @ scene.R_camera_world
        T_camera_world[:3, 3] = R_off_axis[:, 2] * scene.distance
        T_camera_mesh = T_camera_world @ scene.T_world_mesh
        buffers = rasterize(assets.meshes, scene.mesh_indices, T_camera_mesh, intrinsics)

        shading_inputs = ShadingInputs(assets.meshes, assets.face_textures, assets.procedural_textures, scene.materials)
        up_direction = T_camera_world[:3, 2]
        radiance = shade_image(rng, buffers, shading_inputs, intrinsics, up_direction, scene.diameter)

        color_pitch = sensor_focal_length / intrinsics.fx
        depth_pitch = color_pitch / depth_pitch_ratio
        dropout = scene.materials.depth_dropout.astype(np.float32)[buffers.instance_map]
        depth = simulate_depth_sensor(rng, buffers.depth, dropout, intrinsics.fx, depth_pitch, rgbd_offset)
        rgb = simulate_color_sensor(rng, radiance, color_pitch, self.sampler.augmentation_strength)

        mesh_points = assets.surface_points[scene.mesh_indices, :VISIBILITY_POINT_COUNT]
        points = mesh_points @ T_camera_mesh[:, :3, :3].transpose(0, 2, 1) + T_camera_mesh[:, None, :3, 3]
        visible_fractions = compute_visible_fractions(
            buffers.instance_map, buffers.unoccluded_areas, points, intrinsics
        )
        return View(
            rgb=rgb,
            depth=depth,
            intrinsics=intrinsics,
            ground_truth_depth=buffers.depth,
            instance_map=buffers.instance_map.astype(np.int8),
            object_indices=scene.object_indices,
            T_camera_unit=T_camera_mesh,
            visible_fractions=visible_fractions,
        )


def _sample_sensor_focal_length(rng: np.random.Generator) -> float:
    return _CONFIG.median_sensor_focal_length * float(np.exp(rng.normal(*_CONFIG.sensor_focal_log_scale)))
