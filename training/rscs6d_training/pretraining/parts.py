"""A set of procedural parts, with their scenes, templates and self-similarities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from rscs6d_models.geometry.object_geometry import VIEW_COUNT, ObjectGeometry
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.procedural_parts import generate_part
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.distributions import sample_colors

from ..geometry_buffers import render_object_templates

DIAMETER_RANGE = (0.04, 0.28)
"""In meters."""
VERTEX_COLOR_PROBABILITY = 0.4
NOMINAL_COLOR_PROBABILITY = 0.1

AXIAL_STEP_COUNT = 120
"""A multiple of every order of symmetry that a procedural part can have."""
OVERLAP_DISTANCE = 0.025
"""In diameters."""
OVERLAP_POINT_COUNTS = (32, 400)
"""For all transforms, and for those that may be near-symmetries."""
MIN_COARSE_OVERLAP = 0.65
MIN_SYMMETRY_OVERLAP = 0.995
MIN_NEAR_SYMMETRY_OVERLAP = 0.8


def generate_target_objects(rng: np.random.Generator, count: int) -> list[TargetObject]:
    """Generate parts of which some have vertex colors, some a nominal color, and the others an unknown color."""
    objects = []
    for index in range(count):
        choice = rng.random()
        mesh = generate_part(rng, np.exp(rng.uniform(*np.log(DIAMETER_RANGE))), choice < VERTEX_COLOR_PROBABILITY)
        color = tuple(sample_colors(rng, 1)[0].tolist()) if choice > 1 - NOMINAL_COLOR_PROBABILITY else None
        objects.append(TargetObject.from_mesh(mesh, index, f"part {index}", Symmetry(), color))
    return objects


class LazyGeometry(ObjectGeometry):
    """The part of `ObjectGeometry` that a refiner reads. A template is rendered when it is first looked up."""

    def __init__(self, objects: Sequence[TargetObject]) -> None:
        super().__init__(len(objects))
        self.diameter = torch.tensor([target.info.diameter for target in objects])
        self.has_color = torch.tensor([float(bool(each.color) or each.mesh.colors is not None) for each in objects])
        self._objects = objects
        self._rendered_indices: set[int] = set()

    def _find_nearest_view(self, object_indices: Tensor, camera_position: Tensor) -> Tensor:
        template_indices = super()._find_nearest_view(object_indices, camera_position)
        for index in set(template_indices.tolist()) - self._rendered_indices:
            object_index, view_index = divmod(index, VIEW_COUNT)
            direction = self.view_directions[view_index, None].numpy()
            templates = render_object_templates(self._objects[object_index], direction)
            self.surface_templates[index] = torch.from_numpy(templates.surfaces[0])
            self.contour_templates[index] = torch.from_numpy(templates.contours[0])
            self.edge_templates[index] = torch.from_numpy(templates.edges[0])
            self._rendered_indices.add(index)
        return template_indices


@dataclass(frozen=True)
class SelfSimilarity:
    """How well a fixed set of rotations and reflections about its centroid maps a procedural part onto itself.

    Attributes:
        transforms: (n, 4, 4) in the unit frame.
        overlaps: (n,) the fraction of the surface that each maps onto the surface.
        is_symmetry: (n,) whether the transformed part is identical in shape and color.
    """

    transforms: np.ndarray
    overlaps: np.ndarray
    is_symmetry: np.ndarray

    @classmethod
    def from_object(cls, target: TargetObject) -> "SelfSimilarity":
        """Measure the overlaps of a part whose axes of symmetry are coordinate axes."""
        mesh = target.mesh
        matrices = _list_orthogonal_matrices()
        centroid = mesh.simplified.as_trimesh().centroid

        def measure_overlaps(selected_matrices: np.ndarray, point_count: int) -> np.ndarray:
            points = (mesh.surface_tree.data[:point_count] - centroid) @ selected_matrices.mT + centroid
            distances, _ = mesh.surface_tree.query(points, distance_upper_bound=OVERLAP_DISTANCE * mesh.diameter)
            return np.isfinite(distances).mean(axis=1)

        coarse_count, fine_count = OVERLAP_POINT_COUNTS
        overlaps = measure_overlaps(matrices, coarse_count)
        is_similar = overlaps > MIN_COARSE_OVERLAP
        overlaps[is_similar] = measure_overlaps(matrices[is_similar], fine_count)

        transforms = np.tile(np.eye(4), (len(matrices), 1, 1))
        transforms[:, :3, :3] = matrices
        transforms[:, :3, 3] = (np.eye(3) - matrices) @ mesh.object_to_unit(centroid)
        is_identity = np.isclose(matrices, np.eye(3)).all(axis=(1, 2))
        return cls(transforms, overlaps, is_identity | ((overlaps > MIN_SYMMETRY_OVERLAP) & (mesh.colors is None)))

    @property
    def is_near_symmetry(self) -> np.ndarray:
        """(n,) whether most of the surface maps onto itself, which includes the symmetries."""
        return self.overlaps > MIN_NEAR_SYMMETRY_OVERLAP


@cache
def _list_orthogonal_matrices() -> np.ndarray:
    """List the (n, 3, 3) symmetries of a cube and of a prism along z, with and without inversion."""
    groups = (Rotation.create_group("O"), Rotation.create_group(f"D{AXIAL_STEP_COUNT}"))
    rotations = np.concatenate([group.as_matrix() for group in groups])
    return np.concatenate([rotations, -rotations])
