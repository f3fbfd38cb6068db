"""A model's description of each of its objects, and the ADD distance between two poses of one."""

from dataclasses import dataclass

import msgspec
import numpy as np

from .geometry.symmetry import Symmetry, Vector3
from .geometry.transforms import transform_points

CORRECT_ADD_THRESHOLD = 0.1
"""A pose is correct when its ADD, minimized over the symmetries, is below this fraction of the diameter."""


class ObjectInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """One object of a model. Lengths are meters, in the user's CAD frame."""

    id: int
    name: str
    diameter: float
    center: Vector3
    """The center of the bounding box."""
    size: Vector3
    """The extents of the bounding box."""
    symmetry: Symmetry
    distance: tuple[float, float]
    """The minimum and maximum camera distance that the model was trained for."""
    near_symmetries: tuple[tuple[float, ...], ...] = ()
    """Row-major 4×4 transforms S that map most of the surface onto itself. `T_camera_object @ S` competes."""
    similar_object_ids: tuple[int, ...] = ()
    """The model's other objects that resemble this one, and so compete for its poses."""


@dataclass(frozen=True, eq=False)
class DisplayMesh:
    """A mesh decimated to a few thousand triangles, for masks and drawing."""

    vertices: np.ndarray
    """(vertex_count, 3) float32, in meters."""
    faces: np.ndarray
    """(face_count, 3) int32 vertex indices."""


def compute_add_distance(T_a: np.ndarray, T_b: np.ndarray, points: np.ndarray, symmetry: Symmetry) -> float:
    """Compute ADD in meters: the mean distance of (n, 3) `points` under two 4×4 poses, at the nearest symmetry."""
    difference = symmetry.find_nearest_pose(T_a, T_b) - T_b
    offsets = transform_points(difference, points)
    return float(np.sqrt(np.einsum("ij,ij->i", offsets, offsets)).sum()) / len(offsets)
