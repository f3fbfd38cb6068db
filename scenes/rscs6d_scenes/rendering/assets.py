"""The meshes and textures that synthetic scenes are composed of."""

from collections.abc import Sequence

import numpy as np

from rscs6d_runtime.geometry.symmetry import Symmetry

from ..meshes.mesh import Mesh
from ..meshes.target_object import TargetObject
from .distractors import generate_distractor_meshes
from .face_textures import FaceTextures
from .placement import sample_resting_rotations, sample_settling_steps
from .procedural_textures import generate_dead_leaves_textures, generate_textures
from .rasterizer import PackedMeshes

SURFACE_POINT_COUNT = 400
RESTING_ROTATION_COUNT = 201
SETTLING_SEQUENCE_COUNT = 256
AXIS_PERMUTATIONS = np.array([np.roll(np.eye(3), offset, axis=0) for offset in range(3)])
"""The resting rotations of every distractor."""


class SceneAssets:
    """A deterministic library of meshes and textures.

    Mesh indices run over the target objects, then the distractors, then the reject meshes. The mesh index of a target
    object equals its object index.

    Attributes:
        meshes: Target objects and reject meshes in their unit frames, and distractors that fill the unit cube.
        first_distractor_index: The index of the first distractor mesh, which is the unit cube.
        first_reject_index: The index of the first reject mesh.
        object_diameters: (object_count,) in meters.
        reject_diameters: (reject_count,) in meters.
        face_textures: The colors of `meshes`.
        has_face_texture: For each mesh, whether it is rendered with its own colors.
        procedural_textures: (texture_count, size, size, 3). The dead leaves textures are last.
        first_dead_leaves_index: The index of the first dead leaves texture.
        surface_points: (mesh_count, SURFACE_POINT_COUNT, 3) samples of each mesh.
        resting_rotations: (mesh_count, 2, RESTING_ROTATION_COUNT, 3, 3), as from `sample_resting_rotations`.
        settling_steps: SETTLING_SEQUENCE_COUNT sequences from `sample_settling_steps`.
    """

    def __init__(self, objects: Sequence[TargetObject], reject_meshes: Sequence[Mesh] = ()) -> None:
        rng = np.random.default_rng(0)
        targets = [target.create_unit_mesh() for target in objects]
        distractors = generate_distractor_meshes(rng)
        reject_objects = [TargetObject.from_mesh(mesh, 0, "reject", Symmetry()) for mesh in reject_meshes]
        rejects = [reject.create_unit_mesh() for reject in reject_objects]
        meshes = targets + distractors + rejects
        self.meshes = PackedMeshes.from_meshes(meshes)
        self.first_distractor_index = len(targets)
        self.first_reject_index = len(targets) + len(distractors)
        self.object_diameters = np.array([target.info.diameter for target in objects])
        self.reject_diameters = np.array([mesh.diameter for mesh in reject_meshes])

        target_color_sources = [None if target.color else target.mesh for target in objects]
        color_sources = [*target_color_sources, *[None] * len(distractors), *reject_meshes]
        self.face_textures = FaceTextures.from_meshes(meshes, color_sources)
        self.has_face_texture = [mesh is not None and mesh.colors is not None for mesh in color_sources]

        base_textures = generate_textures(rng)
        self.procedural_textures = np.concatenate([base_textures, generate_dead_leaves_textures(rng, base_textures)])
        self.first_dead_leaves_index = len(base_textures)

        self.surface_points = np.stack([mesh.sample_surface(SURFACE_POINT_COUNT) for mesh in meshes])
        repeat_count = RESTING_ROTATION_COUNT // len(AXIS_PERMUTATIONS)
        self.resting_rotations = np.tile(AXIS_PERMUTATIONS, (len(meshes), 2, repeat_count, 1, 1))
        for index in (*range(len(targets)), *range(self.first_reject_index, len(meshes))):
            self.resting_rotations[index] = sample_resting_rotations(meshes[index], RESTING_ROTATION_COUNT, rng)
        self.settling_steps = sample_settling_steps(rng, SETTLING_SEQUENCE_COUNT)

    def is_distractor(self, mesh_indices: np.ndarray) -> np.ndarray:
        """Return a mask of the `mesh_indices` that refer to procedural distractors."""
        return (mesh_indices >= self.first_distractor_index) & (mesh_indices < self.first_reject_index)
