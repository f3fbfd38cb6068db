"""An immutable triangle mesh.

The object frame is the user's CAD frame, in meters. The unit frame has the same axes, its origin at the object center
and the diameter as its length unit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import trimesh
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import cdist

from rscs6d_runtime.object_info import DisplayMesh

from .simplification import decimate_large_mesh, simplify_mesh

SURFACE_SAMPLE_COUNT = 8000
COLOR_SAMPLE_COUNT = 60_000
MAX_PAIRWISE_POINT_COUNT = 4000
"""Larger point sets are reduced before their pairwise distances are computed."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh.

    Attributes:
        vertices: (n, 3) positions in meters.
        faces: (m, 3) vertex indices, in any winding order.
        colors: (n, 3) vertex colors in [0, 1], or None.
        has_texture: Whether `colors` were sampled from a texture image.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray | None = None
    has_texture: bool = False

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Mesh":
        """Invert `as_arrays`. Only "vertices" and "faces" are required."""
        mesh = cls(arrays["vertices"], arrays["faces"], arrays.get("colors"))
        if "simplified_faces" in arrays:
            vars(mesh)["simplified"] = cls(arrays["simplified_vertices"], arrays["simplified_faces"])
        return mesh

    @cached_property
    def center(self) -> np.ndarray:
        """The (3,) center of the axis-aligned bounding box, which is the object center throughout the SDK."""
        return self.vertices.min(axis=0) + self.size / 2

    @cached_property
    def size(self) -> np.ndarray:
        """The (3,) extents of the axis-aligned bounding box."""
        return np.ptp(self.vertices, axis=0)

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two vertices."""
        points = self.vertices - self.center
        if len(points) > MAX_PAIRWISE_POINT_COUNT:
            points = points[ConvexHull(points, qhull_options="QJ").vertices]
        # Every vertex of a convex mesh is on its hull. The endpoints of the longest chord are extreme along it.
        if len(points) > MAX_PAIRWISE_POINT_COUNT:
            directions = trimesh.creation.icosphere(4).vertices.astype(np.float32)
            points = points[np.unique([(points @ direction).argmax() for direction in directions])]
        return float(cdist(points, points).max())

    @cached_property
    def surface_tree(self) -> KDTree:
        """A k-d tree of area-uniform surface samples, whose spacing is about 0.01 diameters."""
        return KDTree(self.sample_surface(SURFACE_SAMPLE_COUNT))

    @cached_property
    def simplified(self) -> "Mesh":
        """A colorless mesh with few faces, within 0.3% of the diameter of this surface in both directions."""
        unit_vertices, faces = simplify_mesh(self.object_to_unit(self.vertices), self.faces)
        return Mesh(self.unit_to_object(unit_vertices), faces)

    def object_to_unit(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., 3) points from the object frame to the unit frame."""
        return (points - self.center) / self.diameter

    def unit_to_object(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., 3) points from the unit frame to the object frame."""
        return points * self.diameter + self.center

    def sample_surface(self, point_count: int) -> np.ndarray:
        """Sample (point_count, 3) surface points, uniformly by area and deterministically."""
        return trimesh.sample.sample_surface(self.as_trimesh(), point_count, seed=0)[0]

    def sample_colors(self, points: np.ndarray, neighbor_count: int = 1) -> np.ndarray:
        """Look up the surface color nearest to each point.

        Args:
            points: (..., 3) positions in the frame of `vertices`.
            neighbor_count: The number of nearest surface samples to average.

        Returns:
            (..., 3) float32 colors. They are white if the mesh has no colors.
        """
        if self.colors is None:
            return np.ones(points.shape, np.float32)
        tree, colors = self._color_samples
        _, sample_indices = tree.query(points, k=range(1, neighbor_count + 1), eps=0.5)
        return colors[sample_indices].mean(axis=-2)

    def as_arrays(self) -> dict[str, np.ndarray]:
        """Convert to contiguous arrays for a file. They include `simplified`, which takes seconds to compute."""
        arrays = {
            "vertices": self.vertices,
            "faces": self.faces,
            "colors": self.colors,
            "simplified_vertices": self.simplified.vertices,
            "simplified_faces": self.simplified.faces,
        }
        return {name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None}

    def as_trimesh(self) -> trimesh.Trimesh:
        """Convert the geometry to a trimesh, without merging vertices."""
        return trimesh.Trimesh(self.vertices, self.faces, process=False)

    def as_display_mesh(self) -> DisplayMesh:
        """Convert to the simplified mesh that a bundle stores for visualization."""
        return DisplayMesh(self.simplified.vertices.astype(np.float32), self.simplified.faces.astype(np.int32))

    def decimate(self) -> "Mesh":
        """Return the mesh that a run stores: this one or, if it is large, a nearly identical one with fewer faces."""
        decimated = decimate_large_mesh(self.object_to_unit(self.vertices), self.faces)
        if decimated is None:
            return self
        unit_vertices, faces = decimated
        vertices = self.unit_to_object(unit_vertices)
        if self.colors is None:
            return Mesh(vertices, faces)
        _, nearest_indices = KDTree(self.vertices).query(vertices, k=[1, 2, 3])
        return replace(self, vertices=vertices, faces=faces, colors=self.colors[nearest_indices].mean(axis=1))

    @cached_property
    def _color_samples(self) -> tuple[KDTree, np.ndarray]:
        """A k-d tree of area-uniform surface samples, and their (COLOR_SAMPLE_COUNT, 3) colors."""
        rng = np.random.default_rng(0)
        areas = self.as_trimesh().area_faces
        faces = self.faces[rng.choice(len(areas), COLOR_SAMPLE_COUNT, p=areas / areas.sum())]
        barycentric = rng.dirichlet([1, 1, 1], COLOR_SAMPLE_COUNT)
        points = np.einsum("nk,nkc->nc", barycentric, np.asarray(self.vertices)[faces])
        colors = np.einsum("nk,nkc->nc", barycentric, np.asarray(self.colors)[faces])
        return KDTree(points, balanced_tree=False), colors.astype(np.float32)


def concatenate_bodies(bodies: list[trimesh.Trimesh]) -> trimesh.Trimesh:
    """Concatenate meshes, without a boolean union."""
    return cast(trimesh.Trimesh, trimesh.util.concatenate(bodies))
