"""Random scenes: a subject among distractors and other target objects, on a table, in a pile or in mid-air."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rscs6d_runtime.geometry.symmetry import Vector3

from ..meshes.mesh import Mesh
from ..meshes.target_object import TargetObject
from .assets import SceneAssets
from .bins import sample_wall_transforms
from .distractors import PRIMITIVE_COUNT
from .distributions import sample_rotations
from .materials import Materials, assign_mesh_colors, assign_nominal_color, assign_random_finish, sample_materials
from .placement import drop_instances
from .procedural_textures import TEXTURE_SIZE
from .scene import DISTRACTOR_INDEX, Scene, Subject
from .scene_randomization import LayoutRandomization, SceneRandomization

COLOR_ONLY_AUGMENTATION_STRENGTH = 0.5
"""At full strength, a model without depth spends its capacity on extreme colors that no camera produces."""
TYPICAL_DISTANCE_DIAMETERS = 4.5

_BACKGROUND = slice(-2, None)
"""The last two instances of every scene: the table and the room."""
_TABLE = -2
_CONFIG = SceneRandomization()


class _Instances(NamedTuple):
    """The foreground of a scene before placement: (n,) indices as in `Scene`, and (n, 3) scales in meters."""

    mesh_indices: np.ndarray
    object_indices: np.ndarray
    scales: np.ndarray


class SceneSampler:
    """Samples random scenes of the target objects. `SceneRandomization` holds the distributions."""

    def __init__(
        self, objects: Sequence[TargetObject], reject_meshes: Sequence[Mesh] = (), color_only: bool = False
    ) -> None:
        self.objects = objects
        self.color_only = color_only
        self.augmentation_strength = COLOR_ONLY_AUGMENTATION_STRENGTH if color_only else 1
        self.assets = SceneAssets(objects, reject_meshes)

    def sample_scene(self, rng: np.random.Generator, object_index: int, subject: Subject, view_radius: float) -> Scene:
        """Sample a scene for a view that covers about `view_radius` diameters around the subject."""
        near, far = self.objects[object_index].info.distance
        distance = near * (far / near) ** rng.beta(*_CONFIG.log_distance_beta) * rng.uniform(*_CONFIG.distance_jitter)
        layout, instance_count, radius = _sample_layout(rng, view_radius)
        instances = self._sample_instances(rng, instance_count, object_index, subject, layout)
        return self._build_scene(rng, object_index, instances, radius, distance, layout)

    def sample_pile(self, rng: np.random.Generator, object_index: int, instance_count: int) -> Scene:
        """Sample a pile of one object, two or three layers deep, at a distance where it fills most of a VGA image."""
        diameter = self.assets.object_diameters[object_index]
        radius = _CONFIG.single_object_pile_radius * instance_count**0.5
        distance = diameter * (radius + 0.5) * rng.uniform(*_CONFIG.single_object_pile_distance)
        distance = float(np.clip(distance, *self.objects[object_index].info.distance))
        indices = np.full(instance_count, object_index)
        instances = _Instances(indices, indices, np.full((instance_count, 3), diameter))
        return self._build_scene(rng, object_index, instances, radius, distance, _CONFIG.piled)

    def _sample_instances(
        self, rng: np.random.Generator, count: int, object_index: int, subject: Subject, layout: LayoutRandomization
    ) -> _Instances:
        """Sample distractors, then replace some by target objects, stretched copies of them and hard negatives."""
        assets = self.assets
        diameter = assets.object_diameters[object_index]
        mesh_indices = rng.integers(assets.first_distractor_index, assets.first_reject_index, count)
        scales = _sample_distractor_scales(rng, count, diameter, layout)

        is_target, is_stretched = _sample_copy_masks(rng, count, subject, layout)
        is_same_object = rng.random(count) < layout.same_object_probability
        copied_objects = np.where(is_same_object, object_index, rng.integers(len(self.objects), size=count))
        copied_objects[0] = object_index
        copied_diameters = assets.object_diameters[copied_objects, None]
        stretch = np.exp(rng.choice([-1, 1], (count, 1)) * rng.uniform(*_CONFIG.stretch_log_scale, (count, 3)))
        mesh_indices = np.where(is_target | is_stretched, copied_objects, mesh_indices)
        scales[is_target] = copied_diameters[is_target]
        scales[is_stretched] = (copied_diameters * stretch)[is_stretched]

        if subject == "distractor" and not is_stretched[0] and rng.random() < _CONFIG.size_matched_subject_probability:
            mesh_indices[0] = rng.integers(assets.first_distractor_index + PRIMITIVE_COUNT, assets.first_reject_index)
            scales[0] = self.objects[object_index].info.size * np.exp(rng.normal(*_CONFIG.size_matched_log_scale, 3))
        if subject == "rescaled":
            mesh_indices[0] = object_index
            scales[0] = diameter * sample_hard_negative_scale(rng)
        if subject == "mirrored":
            mesh_indices[0] = object_index
            scales[0] = (-diameter, diameter, diameter)
        if len(assets.reject_diameters):
            is_reject = is_target & (rng.random(count) < _CONFIG.reject_probability)
            is_reject[0] = subject == "reject"
            reject_indices = rng.integers(len(assets.reject_diameters), size=is_reject.sum())
            mesh_indices[is_reject] = assets.first_reject_index + reject_indices
            scales[is_reject] = assets.reject_diameters[reject_indices, None]
            is_target &= ~is_reject
        return _Instances(mesh_indices, np.where(is_target, mesh_indices, DISTRACTOR_INDEX), scales)

    def _build_scene(
        self,
        rng: np.random.Generator,
        object_index: int,
        instances: _Instances,
        radius: float,
        distance: float,
        layout: LayoutRandomization,
    ) -> Scene:
        """Drop `instances` within `radius` diameters of the origin, and add a bin, a table, a room and a camera."""
        diameter = self.assets.object_diameters[object_index]
        T_world_foreground = self._place_instances(rng, instances, diameter, radius, layout)
        T_world_walls = self._sample_walls(rng, instances.mesh_indices, T_world_foreground, diameter, layout)
        T_world_table = _sample_table_transform(rng, diameter, T_world_walls)
        T_world_room = _sample_room_transform(rng, distance)
        T_world_mesh = np.concatenate([T_world_foreground, T_world_walls, [T_world_table, T_world_room]])
        T_world_mesh[:-1, :3, 3] -= T_world_foreground[0, :3, 3]  # The room is already centered on the origin.
        R_camera_world = _sample_camera_rotation(rng, layout)

        foreground_count = len(instances.mesh_indices)
        last_index = foreground_count - 1
        can_occlude = last_index > 0 and self.assets.is_distractor(instances.mesh_indices)[last_index]
        if can_occlude and rng.random() < layout.occluder_probability:
            size = instances.scales[last_index].max()
            _move_into_line_of_sight(rng, T_world_mesh[last_index], size, R_camera_world, distance, diameter)

        background_count = len(T_world_mesh) - foreground_count
        cube_index = self.assets.first_distractor_index
        mesh_indices = np.append(instances.mesh_indices, [cube_index] * background_count)
        object_indices = np.append(instances.object_indices, [DISTRACTOR_INDEX] * background_count)
        materials = self._sample_materials(rng, mesh_indices, object_index)
        self._texture_background(rng, materials, T_world_mesh[_BACKGROUND], distance, diameter)
        if rng.random() < layout.plain_floor_probability:
            self._make_floor_plain(rng, materials, object_index)
        materials.copy_instance(_TABLE, slice(foreground_count, _TABLE))
        return Scene(mesh_indices, T_world_mesh, object_indices, materials, R_camera_world, distance, diameter)

    def _place_instances(
        self,
        rng: np.random.Generator,
        instances: _Instances,
        diameter: float,
        radius: float,
        layout: LayoutRandomization,
    ) -> np.ndarray:
        """Sample (n, 4, 4) transforms that stack the instances on the plane z = 0."""
        count = len(instances.mesh_indices)
        T_world_mesh = np.tile(np.eye(4), (count, 1, 1))
        rotations = self._sample_orientations(rng, instances.mesh_indices, layout)
        T_world_mesh[:, :3, :3] = rotations * instances.scales[:, None]

        positions = rng.uniform(-radius, radius, (count, layout.candidate_position_count, 2)) * diameter
        relative_sizes = np.maximum(instances.scales.max(axis=1) / diameter, 1)
        positions *= relative_sizes[:, None, None] ** _CONFIG.offset_size_exponent
        positions[0] *= layout.subject_offset_scale

        # In a pile the subject is in the last third of the drop order, so that it is near the top.
        subject_rank = rng.integers(count * 2 // 3, count) if layout is _CONFIG.piled else 0
        order = np.roll(np.arange(count), subject_rank)
        T_ordered = T_world_mesh[order]
        extent = 3 * (radius + 1) * diameter
        settling_steps = np.zeros((count, 0, 3, 3))
        if layout.is_dropped:
            settling_steps = self.assets.settling_steps[rng.integers(len(self.assets.settling_steps), size=count)]
        mesh_indices = instances.mesh_indices[order]
        drop_instances(self.assets.surface_points, mesh_indices, T_ordered, positions[order], settling_steps, extent)
        T_world_mesh[order] = T_ordered

        if rng.random() < layout.lifted_subject_probability:
            T_world_mesh[0, 2, 3] += diameter * rng.uniform(*_CONFIG.lifted_subject_height)
        return T_world_mesh

    def _sample_walls(
        self,
        rng: np.random.Generator,
        mesh_indices: np.ndarray,
        T_world_mesh: np.ndarray,
        diameter: float,
        layout: LayoutRandomization,
    ) -> np.ndarray:
        """Sample the (n, 4, 4) transforms of the walls around the placed instances. `n` is 0 without a bin."""
        if rng.random() >= layout.bin_probability:
            return np.zeros((0, 4, 4))
        linear_parts = T_world_mesh[:, :3, :3].transpose(0, 2, 1)
        points = self.assets.surface_points[mesh_indices] @ linear_parts + T_world_mesh[:, None, :3, 3]
        return sample_wall_transforms(rng, points.reshape(-1, 3), diameter)

    def _sample_orientations(
        self, rng: np.random.Generator, mesh_indices: np.ndarray, layout: LayoutRandomization
    ) -> np.ndarray:
        """Sample (n, 3, 3) rotations, each either resting with a random yaw or uniformly random."""
        count = len(mesh_indices)
        resting_rotations = self.assets.resting_rotations[:, int(layout.is_dropped)]
        resting_indices = rng.integers(resting_rotations.shape[1], size=count)
        yaw_rotations = _create_z_rotations(rng.uniform(0, 2 * np.pi, count))
        is_random = rng.random(count) < layout.random_orientation_probability
        rotations = yaw_rotations @ resting_rotations[mesh_indices, resting_indices]
        return np.where(is_random[:, None, None], sample_rotations(rng, count), rotations)

    def _sample_materials(self, rng: np.random.Generator, mesh_indices: np.ndarray, object_index: int) -> Materials:
        materials = sample_materials(rng, len(mesh_indices), self.assets.first_dead_leaves_index)
        materials.texture_frequency[_BACKGROUND] *= _CONFIG.background_frequency_scale
        materials.depth_dropout[_BACKGROUND] *= rng.random(2) < _CONFIG.background_dropout_probability
        color_mode = rng.random()
        is_mixed = color_mode < _CONFIG.mixed_color_probability
        has_unknown_color = np.zeros(len(mesh_indices), bool)
        for mesh_index in np.unique(mesh_indices[~self.assets.is_distractor(mesh_indices)]):
            instance_indices = np.flatnonzero(mesh_indices == mesh_index)
            color = self._get_nominal_color(mesh_index, object_index)
            if color is not None:
                assign_nominal_color(rng, materials, instance_indices, color)
            elif self._should_use_mesh_colors(rng, mesh_index):
                assign_mesh_colors(rng, materials, instance_indices, self.augmentation_strength)
            else:
                has_unknown_color[instance_indices] = True
                for group in instance_indices[:, None] if is_mixed else [instance_indices]:
                    assign_random_finish(rng, materials, group)
        if has_unknown_color.any() and color_mode > 1 - _CONFIG.uniform_color_probability:
            materials.copy_instance(int(has_unknown_color.argmax()), has_unknown_color)
        self._match_distractor_colors(rng, materials, mesh_indices, object_index)
        return materials

    def _should_use_mesh_colors(self, rng: np.random.Generator, mesh_index: int) -> bool:
        """Decide whether to render a mesh's own colors, or another finish, so that shape alone identifies it.

        A model without depth, or one that must tell the object from a reject mesh, may depend on the colors.
        """
        if not self.assets.has_face_texture[mesh_index]:
            return False
        can_recolor = not (self.color_only or len(self.assets.reject_diameters))
        return not (can_recolor and rng.random() < _CONFIG.recolor_probability)

    def _make_floor_plain(self, rng: np.random.Generator, materials: Materials, object_index: int) -> None:
        """Give the table the nearly uniform color of a bin or a conveyor, sometimes close to the subject's."""
        materials.texture_weight[_TABLE] = rng.random() ** 2 * _CONFIG.plain_floor_max_texture_weight
        materials.depth_dropout[_TABLE] *= rng.random() < _CONFIG.plain_floor_dropout_probability
        if rng.random() < _CONFIG.low_contrast_floor_probability:
            mesh_colors = self.objects[object_index].mesh.colors
            mesh_color = 1 if mesh_colors is None else mesh_colors[rng.integers(len(mesh_colors))]
            subject_color = materials.tint[0] * mesh_color ** materials.mesh_color_weight[0]
            materials.tint[_TABLE] = np.minimum(subject_color * np.exp(rng.normal(*_CONFIG.low_contrast_log_gain)), 1)

    def _get_nominal_color(self, mesh_index: int, object_index: int) -> Vector3 | None:
        """Return the uniform color of a target object or reject mesh, or None if it is textured or unknown."""
        if mesh_index < self.assets.first_distractor_index:
            return self.objects[mesh_index].color
        if self.assets.has_face_texture[mesh_index]:
            return None
        # A reject mesh differs from the target in shape or texture only, so it has the target's color.
        target = self.objects[object_index]
        if self.assets.has_face_texture[object_index]:
            return tuple(np.mean(np.asarray(target.mesh.colors), axis=0))
        return target.color

    def _match_distractor_colors(
        self, rng: np.random.Generator, materials: Materials, mesh_indices: np.ndarray, object_index: int
    ) -> None:
        """Give some distractors the target's color, so that color alone never identifies the target."""
        target = self.objects[object_index]
        probabilities = np.full(len(mesh_indices), _CONFIG.color_match_probability)
        probabilities[0] = _CONFIG.subject_color_match_probability
        is_matched = (rng.random(len(mesh_indices)) < probabilities) & self.assets.is_distractor(mesh_indices)
        if target.color is not None or target.mesh.colors is not None:
            colors = np.array([target.color]) if target.color else np.asarray(target.mesh.colors)
            materials.tint[is_matched] = colors[rng.integers(len(colors), size=is_matched.sum())]
            materials.texture_weight[is_matched] *= _CONFIG.color_match_texture_scale
        elif mesh_indices[0] == object_index:
            materials.tint[is_matched] = materials.tint[0]

    def _texture_background(
        self,
        rng: np.random.Generator,
        materials: Materials,
        T_world_background: np.ndarray,
        distance: float,
        diameter: float,
    ) -> None:
        """Randomize the textures of the table and the room, whose transforms are (2, 4, 4) `T_world_background`."""
        if rng.random() < _CONFIG.dead_leaves_probability:
            log_texel_sizes = rng.uniform(*_CONFIG.dead_leaves_log_texel_size, 2)
            texel_sizes = diameter * np.exp(log_texel_sizes) * _CONFIG.dead_leaves_texel_scale
            extents = np.sqrt(T_world_background[:, 0, 0] * T_world_background[:, 1, 1])
            texture_count = len(self.assets.procedural_textures)
            materials.texture_index[_BACKGROUND] = rng.integers(self.assets.first_dead_leaves_index, texture_count, 2)
            materials.texture_frequency[_BACKGROUND] = extents / (TEXTURE_SIZE * texel_sizes)
            materials.texture_weight[_BACKGROUND] = np.minimum(rng.uniform(*_CONFIG.dead_leaves_weight, 2), 1)
        if self.color_only:
            # A real background has detail at every scale, so the texture frequency must not reveal the distance.
            jitter = np.exp(rng.normal(*_CONFIG.color_only_log_frequency))
            materials.texture_frequency[_BACKGROUND] *= TYPICAL_DISTANCE_DIAMETERS * diameter / distance * jitter


def sample_hard_negative_scale(rng: np.random.Generator) -> float:
    """Sample a scale factor that is just far enough above or below 1 to make a different object."""
    return rng.uniform(*_CONFIG.hard_negative_scale) ** rng.choice([-1, 1])


def _sample_layout(rng: np.random.Generator, view_radius: float) -> tuple[LayoutRandomization, int, float]:
    """Sample a layout, its instance count, and its radius in diameters."""
    choice = rng.random()
    if choice < _CONFIG.pile_probability:
        return _CONFIG.piled, int(rng.integers(*_CONFIG.piled_count)), rng.uniform(*_CONFIG.piled_radius)
    max_radius = view_radius + _CONFIG.scattered_radius_margin
    if choice < _CONFIG.pile_probability + _CONFIG.single_layer_probability:
        radius = rng.uniform(*_CONFIG.single_layer_radius_fraction) * max_radius
        instance_count = 1 + int(rng.uniform(*_CONFIG.single_layer_density) * (2 * radius) ** 2)
        return _CONFIG.single_layer, min(instance_count, _CONFIG.max_single_layer_count), radius
    max_count = _CONFIG.scattered_base_count + _CONFIG.scattered_count_per_radius * view_radius
    instance_count = 1 + int(rng.random() * max_count)
    return _CONFIG.scattered, instance_count, rng.uniform(*_CONFIG.scattered_radius_fraction) * max_radius


def _sample_distractor_scales(
    rng: np.random.Generator, count: int, diameter: float, layout: LayoutRandomization
) -> np.ndarray:
    """Sample (count, 3) extents in meters. Instance 0, the subject, is never enlarged."""
    log_scales = rng.normal(*_CONFIG.distractor_log_scale, (count, 1))
    axis_log_scales = rng.normal(*_CONFIG.distractor_axis_log_scale, (count, 3))
    scales = diameter * np.exp(log_scales + axis_log_scales)
    is_large = rng.random((count - 1, 1)) < layout.large_distractor_probability
    scales[1:] *= np.where(is_large, rng.uniform(*_CONFIG.large_distractor_scale), 1)
    is_flat = rng.random(count) < _CONFIG.flat_distractor_probability
    scales[is_flat, 2] *= _CONFIG.flat_distractor_z_scale
    return scales


def _sample_copy_masks(
    rng: np.random.Generator, count: int, subject: Subject, layout: LayoutRandomization
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the instances that are copies of target objects.

    Returns:
        is_target: (count,) exact copies. There are none unless `subject` is "target".
        is_stretched: (count,) anisotropically scaled copies, which are labeled as distractors.
    """
    samples = rng.random(count)
    probability = _CONFIG.scattered_target_probability
    if layout.is_dropped:
        probability = rng.uniform(*_CONFIG.dropped_target_probability)
    is_target = (samples < probability) & (subject == "target")
    is_stretched = ~is_target & (rng.random(count) < _CONFIG.stretched_copy_probability)
    is_target[0] = subject == "target"
    is_stretched[0] = subject == "distractor" and rng.random() < _CONFIG.stretched_subject_probability
    return is_target, is_stretched


def _sample_table_transform(rng: np.random.Generator, diameter: float, T_world_walls: np.ndarray) -> np.ndarray:
    """Sample the (4, 4) transform from the unit cube to a table whose top is z = 0. Its edges may be in view."""
    size = diameter * np.exp(rng.uniform(*_CONFIG.table_log_size, 2))
    offset = rng.uniform(*_CONFIG.table_offset_fraction, 2) * size
    if len(T_world_walls):
        size = np.maximum(size, 2 * np.abs(T_world_walls[:, :2, 3] - offset).max(axis=0))
    thickness = _CONFIG.table_thickness * diameter
    T_world_table = np.diag([*size, thickness, 1])
    T_world_table[:2, 3] = offset
    T_world_table[2, 3] = -thickness / 2
    return T_world_table


def _sample_room_transform(rng: np.random.Generator, distance: float) -> np.ndarray:
    """Sample the (4, 4) transform from the unit cube to a room that contains a camera `distance` meters away."""
    size = 2 * distance * rng.uniform(*_CONFIG.room_half_size, 3)
    return np.diag([*size, 1])


def _sample_camera_rotation(rng: np.random.Generator, layout: LayoutRandomization) -> np.ndarray:
    """Sample `R_camera_world` for a camera anywhere above the table."""
    sine = np.sin(rng.uniform(layout.min_camera_elevation, np.pi / 2))
    cosine = np.sqrt(1 - sine**2)
    R_elevation = np.array([[1, 0, 0], [0, -sine, -cosine], [0, cosine, -sine]])
    is_upright = rng.random() < _CONFIG.upright_camera_probability
    roll = rng.normal(*_CONFIG.upright_camera_roll) if is_upright else rng.uniform(0, 2 * np.pi)
    azimuth = rng.uniform(0, 2 * np.pi)
    R_roll, R_azimuth = _create_z_rotations(np.array([roll, azimuth]))
    return R_roll @ R_elevation @ R_azimuth


def _move_into_line_of_sight(
    rng: np.random.Generator,
    T_world_mesh: np.ndarray,
    size: float,
    R_camera_world: np.ndarray,
    distance: float,
    diameter: float,
) -> None:
    """Modify the transform of an instance of `size` meters to occlude the subject, as a hand or a gripper would."""
    max_offset = _CONFIG.occluder_max_distance_fraction * distance / diameter
    axial_offset = min(rng.uniform(*_CONFIG.occluder_distance), max_offset)
    lateral_offset = rng.normal(*_CONFIG.occluder_lateral_offset, 2)
    T_world_mesh[:3, :3] *= min(1, _CONFIG.occluder_max_size * diameter / size)
    T_world_mesh[:3, 3] = diameter * np.array([*lateral_offset, -axial_offset]) @ R_camera_world


def _create_z_rotations(angles: np.ndarray) -> np.ndarray:
    """Create (n, 3, 3) rotations about z from (n,) angles in radians."""
    rotations = np.tile(np.eye(3), (len(angles), 1, 1))
    rotations[:, 0, 0] = rotations[:, 1, 1] = np.cos(angles)
    rotations[:, 1, 0] = np.sin(angles)
    rotations[:, 0, 1] = -rotations[:, 1, 0]
    return rotations
