"""Mesh simplification with a bound on the two-sided surface distance. Lengths are in diameters."""

import fast_simplification
import numpy as np
import trimesh
from scipy import sparse

from .edge_collapse import CollapseState, collapse_edges
from .surface_coverage import Tolerance, is_surface_covered

MAX_ERROR = 0.003
"""The bound on the distance between a simplified mesh and the user's mesh."""
MIN_FACE_COUNT = 250
"""A mesh with fewer faces renders fast enough as it is."""
DECIMATED_FACE_RANGES = (range(49_900, 50_001), range(199_900, 200_001))
"""The face counts of the results of `decimate_large_mesh`. Any other mesh has all of MAX_ERROR left."""
DECIMATION_TOLERANCE = Tolerance(distance=0.001, sample_spacing=0.003, sample_distance=0.001)
DECIMATION_SCALE = 100
"""The error thresholds of `fast_simplification` are absolute, and suit a mesh of about this diameter."""

_SAMPLE_SPACING_RATIO = 0.25
_EDGE_FRACTION_PER_PASS = 0.3
_MIN_EDGE_COUNT_PER_PASS = 100
_EDGE_LENGTH_WEIGHT = 1e-4
"""Orders the edges of a plane, whose quadric errors are all zero, so that its faces grow evenly."""
_MIDPOINT_WEIGHT = 1e-4
"""Regularizes the position of a merged vertex, where the planes of its quadric do not determine it."""


def decimate_large_mesh(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the vertices and faces in the first of DECIMATED_FACE_RANGES that meets DECIMATION_TOLERANCE, or None.

    This is much faster than `simplify_mesh`, because only the result is compared with the input.
    """
    face_ranges = [face_range for face_range in DECIMATED_FACE_RANGES if 2 * face_range[-1] < len(faces)]
    if not face_ranges:
        return None
    vertices, faces = _weld_mesh(vertices, faces)
    triangles = vertices[faces]
    for face_range in face_ranges:
        scaled_vertices, new_faces = fast_simplification.simplify(
            vertices * DECIMATION_SCALE, faces, target_count=min(face_range[-1], len(faces))
        )
        new_vertices = scaled_vertices / DECIMATION_SCALE
        new_triangles = new_vertices[new_faces]
        if (
            len(new_faces) in face_range
            and is_surface_covered(triangles, new_triangles, DECIMATION_TOLERANCE)
            and is_surface_covered(new_triangles, triangles, DECIMATION_TOLERANCE)
        ):
            return new_vertices, new_faces
    return None


def simplify_mesh(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Collapse edges in the order of their quadric error, until each remaining collapse would exceed the bound.

    The input may be a result of `decimate_large_mesh`. The total error of both steps is at most MAX_ERROR.
    """
    if len(faces) < MIN_FACE_COUNT:
        return vertices, faces
    may_be_decimated = any(len(faces) in face_range for face_range in DECIMATED_FACE_RANGES)
    max_error = MAX_ERROR - DECIMATION_TOLERANCE.distance * may_be_decimated
    sample_spacing = _SAMPLE_SPACING_RATIO * max_error
    tolerance = Tolerance(max_error, sample_spacing, max_error - sample_spacing / 3**0.5)
    state = CollapseState.from_arrays(*_weld_mesh(vertices, faces))
    quadrics = _compute_vertex_quadrics(state.vertices, state.faces)
    vertex_count = len(state.vertices)
    rejected_keys = np.empty(0, np.int64)
    while True:
        keys = np.sort(_compute_edge_keys(state.faces[~state.is_removed], vertex_count), axis=None)
        keys = np.setdiff1d(keys[np.diff(keys, prepend=-1) > 0], rejected_keys, assume_unique=True)
        if not len(keys):
            return _remove_unused_vertices(state.vertices, state.faces[~state.is_removed])
        edges = np.column_stack(np.divmod(keys, vertex_count))
        positions, errors = _minimize_quadrics(
            quadrics[edges[:, 0]] + quadrics[edges[:, 1]], state.vertices[edges].mean(axis=1)
        )
        errors += _EDGE_LENGTH_WEIGHT * np.square(state.vertices[edges[:, 0]] - state.vertices[edges[:, 1]]).sum(axis=1)
        order = errors.argsort(kind="stable")[: max(int(_EDGE_FRACTION_PER_PASS * len(keys)), _MIN_EDGE_COUNT_PER_PASS)]
        edges = edges[order]
        options = np.concatenate([positions[order, None], state.vertices[edges]], axis=1)
        is_collapsed, is_rejected = collapse_edges(state, edges, options, tolerance)
        collapsed_edges = edges[is_collapsed]
        quadrics[collapsed_edges[:, 0]] += quadrics[collapsed_edges[:, 1]]
        # A rejected edge is tried again after one of its vertices has moved.
        rejected_keys = np.concatenate([rejected_keys, keys[order[is_rejected]]])
        rejected_keys = rejected_keys[~np.isin(np.divmod(rejected_keys, vertex_count), collapsed_edges).any(axis=0)]


def _weld_mesh(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge coincident vertices, and remove the faces that then repeat a vertex."""
    welded = trimesh.Trimesh(vertices, faces)
    faces = np.array(welded.faces)
    return np.array(welded.vertices), faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _remove_unused_vertices(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vertex_indices, inverse = np.unique(faces, return_inverse=True)
    return vertices[vertex_indices], inverse.reshape(-1, 3)


def _compute_edge_keys(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    """Encode the undirected edge from each corner to the next as an integer, in an (m, 3) array."""
    next_corners = np.roll(faces, -1, axis=1)
    return np.minimum(faces, next_corners) * vertex_count + np.maximum(faces, next_corners)


def _compute_vertex_quadrics(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Sum the (n, 4, 4) quadrics of each vertex's faces, and of planes through its boundary edges, normal to them."""
    triangles = vertices[faces]
    edges = np.roll(triangles, -1, axis=1) - triangles
    face_normals = np.cross(edges[:, 0], edges[:, 1])
    quadrics = _sum_plane_quadrics(vertices, faces, face_normals)
    _, inverse, counts = np.unique(_compute_edge_keys(faces, len(vertices)), return_inverse=True, return_counts=True)
    face_indices, corners = np.nonzero(counts[inverse].reshape(-1, 3) == 1)
    boundary_edges = np.column_stack([faces[face_indices, corners], faces[face_indices, (corners + 1) % 3]])
    boundary_normals = np.cross(edges[face_indices, corners], face_normals[face_indices])
    return quadrics + _sum_plane_quadrics(vertices, boundary_edges, boundary_normals)


def _sum_plane_quadrics(vertices: np.ndarray, elements: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Sum, for each vertex, the quadrics of the planes with (k, 3) `normals` through its (k, c) `elements`."""
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    planes = np.column_stack([normals, -np.einsum("ki,ki->k", normals, vertices[elements[:, 0]])])
    element_indices = np.indices(elements.shape)[0].ravel()
    incidence = sparse.coo_array(
        (np.ones(elements.size), (elements.ravel(), element_indices)), shape=(len(vertices), len(elements))
    )
    return (incidence @ np.einsum("ki,kj->kij", planes, planes).reshape(-1, 16)).reshape(-1, 4, 4)


def _minimize_quadrics(quadrics: np.ndarray, midpoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (k, 3) minimizers of (k, 4, 4) `quadrics` near `midpoints`, and their (k,) errors."""
    weights = _MIDPOINT_WEIGHT * (1 + np.einsum("kii->k", quadrics[:, :3, :3]))[:, None]
    matrices = quadrics[:, :3, :3] + weights[..., None] * np.eye(3)
    positions = np.linalg.solve(matrices, (weights * midpoints - quadrics[:, :3, 3])[..., None])[..., 0]
    points = np.column_stack([positions, np.ones(len(positions))])
    return positions, np.einsum("ki,kij,kj->k", points, quadrics, points)
