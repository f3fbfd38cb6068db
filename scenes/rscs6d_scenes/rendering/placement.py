"""Instance placement: stable resting orientations, and stacking on a height map."""

import numpy as np
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from ..meshes.mesh import Mesh
from .jit import jit_kernel

HEIGHT_MAP_SIZE = 128
CANDIDATE_FACET_COUNT = 1000
TIPPING_DIRECTION_COUNT = 12
CONTACT_TOLERANCE = 0.015
"""The largest distance of a contact point from the support plane, in diameters."""
STABILITY_TOLERANCE = 0.02
"""The largest distance of the centroid outside the support polygon, in diameters."""
UNSTABLE_FACET_WEIGHT = 0.02
SAME_FACET_COSINE = 0.98
DROP_HEIGHT_EXPONENT = 1.5
"""A dropped object rests on a facet in proportion to its area, divided by the centroid's height to this power."""
SETTLING_STEP_COUNT = 16
SETTLING_ANGLE_RANGE = (0.5, 0.06)
"""The standard deviations of the first and the last tilt, in radians."""


def sample_resting_rotations(unit_mesh: Mesh, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample rotations that rest a mesh on a facet of its convex hull, with z up.

    Returns:
        (2, count, 3, 3). Row 0 is for an object that a person has put down, often upright on a small facet. Row 1 is
        for a dropped object, whose centroid ends low.
    """
    hull = ConvexHull(unit_mesh.vertices, qhull_options="QJ")
    areas = trimesh.triangles.area(unit_mesh.vertices[hull.simplices])
    normals = hull.equations[rng.choice(len(areas), CANDIDATE_FACET_COUNT, p=areas / areas.sum()), :3]
    hull_offsets = unit_mesh.vertices[hull.vertices] - unit_mesh.as_trimesh().centroid
    is_stable = _find_stable_facets(rng, hull_offsets, normals)
    duplicate_counts = (normals @ normals.T > SAME_FACET_COSINE).sum(axis=1)
    centroid_heights = np.maximum((normals @ hull_offsets.T).max(axis=1), CONTACT_TOLERANCE)
    weights = (is_stable + UNSTABLE_FACET_WEIGHT) / [np.sqrt(duplicate_counts), centroid_heights**DROP_HEIGHT_EXPONENT]

    z_axes = -normals[[rng.choice(len(normals), count, p=row / row.sum()) for row in weights]]
    x_axes = np.cross(-z_axes, rng.normal(size=z_axes.shape))
    x_axes /= np.linalg.norm(x_axes, axis=2, keepdims=True)
    return np.stack([x_axes, np.cross(z_axes, x_axes), z_axes], axis=2)


def _find_stable_facets(rng: np.random.Generator, hull_offsets: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return an (n,) mask of the facets whose support polygon contains the projection of the centroid.

    Args:
        rng: The random number generator.
        hull_offsets: (m, 3) hull vertices relative to the centroid.
        normals: (n, 3) outward facet normals.
    """
    heights = normals @ hull_offsets.T
    contact_masks = heights > heights.max(axis=1, keepdims=True) - CONTACT_TOLERANCE
    tipping_directions = np.cross(normals[:, None], rng.normal(size=(TIPPING_DIRECTION_COUNT, 3)))
    margins = [
        (hull_offsets[contact_mask] @ directions.T).max(axis=0).min()
        for contact_mask, directions in zip(contact_masks, tipping_directions, strict=True)
    ]
    return np.array(margins) > -STABILITY_TOLERANCE


def sample_settling_steps(rng: np.random.Generator, instance_count: int) -> np.ndarray:
    """Sample (instance_count, SETTLING_STEP_COUNT, 3, 3) tilts of decreasing size, for `drop_instances`."""
    angles = rng.normal(size=(instance_count, SETTLING_STEP_COUNT, 3)) * (1, 1, 0)
    angles *= np.geomspace(*SETTLING_ANGLE_RANGE, SETTLING_STEP_COUNT)[:, None]
    return Rotation.from_rotvec(angles.reshape(-1, 3)).as_matrix().reshape(instance_count, -1, 3, 3)


@jit_kernel
def drop_instances(
    surface_points: np.ndarray,
    mesh_indices: np.ndarray,
    T: np.ndarray,
    candidate_positions: np.ndarray,
    settling_steps: np.ndarray,
    extent: float,
) -> None:
    """Lower each instance in order onto the ground plane or the earlier instances, at its lowest candidate position.

    An instance that lands on another one then settles: it keeps each tilt that lowers its center.

    Args:
        surface_points: (mesh_count, point_count, 3) samples of each mesh.
        mesh_indices: (n,) the mesh of each instance.
        T: (n, 4, 4) transforms from the mesh frames to the world frame, which are modified in place.
        candidate_positions: (n, candidate_count, 2) world x and y coordinates.
        settling_steps: (n, step_count, 3, 3) rotations to try. `step_count` may be 0.
        extent: The width of the square height map in meters.
    """
    height_map = np.zeros((HEIGHT_MAP_SIZE, HEIGHT_MAP_SIZE))
    for instance in range(len(mesh_indices)):
        T_world_mesh = T[instance]
        offsets = _transform_rows(T_world_mesh, surface_points[mesh_indices[instance]])
        position = T_world_mesh[:3, 3]
        position[2] = np.inf
        for x, y in candidate_positions[instance]:
            z = _compute_contact_height(height_map, offsets, x, y, extent)
            if z < position[2]:
                position[0] = x
                position[1] = y
                position[2] = z

        if position[2] + offsets[:, 2].min() > 1e-6:
            for tilt in settling_steps[instance]:
                tilted_offsets = _transform_rows(tilt, offsets)
                z = _compute_contact_height(height_map, tilted_offsets, position[0], position[1], extent)
                if z < position[2]:
                    position[2] = z
                    offsets = tilted_offsets
                    T_world_mesh[:3, :3] = _transform_rows(tilt, T_world_mesh[:3, :3].T.copy()).T

        for i in range(len(offsets)):
            row = _get_cell_index(offsets[i, 0] + position[0], extent)
            column = _get_cell_index(offsets[i, 1] + position[1], extent)
            height_map[row, column] = max(height_map[row, column], offsets[i, 2] + position[2])


@jit_kernel
def _transform_rows(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Multiply (n, 3) `points` by the top left 3×3 block of `matrix`."""
    result = np.empty((len(points), 3))
    for i in range(len(points)):
        for k in range(3):
            result[i, k] = matrix[k, 0] * points[i, 0] + matrix[k, 1] * points[i, 1] + matrix[k, 2] * points[i, 2]
    return result


@jit_kernel
def _compute_contact_height(height_map: np.ndarray, offsets: np.ndarray, x: float, y: float, extent: float) -> float:
    """Compute the height at which points at (n, 3) `offsets` from (x, y) first touch `height_map` from above."""
    z = -np.inf
    for i in range(len(offsets)):
        row = _get_cell_index(offsets[i, 0] + x, extent)
        column = _get_cell_index(offsets[i, 1] + y, extent)
        z = max(z, height_map[row, column] - offsets[i, 2])
    return z


@jit_kernel
def _get_cell_index(coordinate: float, extent: float) -> int:
    return min(max(int((coordinate / extent + 0.5) * HEIGHT_MAP_SIZE), 0), HEIGHT_MAP_SIZE - 1)
