"""The distance between a mesh's visible surface and a rotated copy of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from rscs6d_runtime.geometry.transforms import generate_sphere_directions

from ..meshes.mesh import Mesh
from ..rendering.rasterizer import PackedMeshes, create_square_intrinsics, rasterize_first_mesh

CAD_TOLERANCE = 0.005
"""As a fraction of the object's width. A cylinder with 24 facets counts as round."""
MAX_SCAN_TOLERANCE = 0.02
"""As a fraction of the object's width."""
SCAN_NOISE_MULTIPLIER = 10
COLOR_TOLERANCE = 0.25
AREA_PROBE_COUNT = 12_000

_MIN_FACE_AREA = 1e-12
_TREE_POINT_COUNT = 50_000
_NOISE_PROBE_COUNT = 300
_NEIGHBOR_COUNTS = (1, 6, 48)
_MIN_NORMAL_COSINE = 0.5
_CLOSEST_POINT_SCALE = 1e3
"""trimesh's thresholds are absolute, and too coarse for the faces of a fine mesh with a diameter of 1."""

# Visibility rendering.
_VIEW_COUNT = 24
_VIEW_SIZE = 160
_VIEW_INTRINSICS = create_square_intrinsics(_VIEW_SIZE, focal_length=8 * _VIEW_SIZE)
_VIEW_DISTANCE_RADII = 16.2

# Axis alignment.
_ALIGNMENT_AREA_PROBE_COUNT = 250
_ALIGNMENT_FACE_PROBE_COUNT = 100
_ALIGNMENT_MAX_ITERATIONS = 14
_ALIGNMENT_NEIGHBOR_COUNT = 5
_ALIGNMENT_MIN_NORMAL_COSINE = 0.8
_ALIGNMENT_RESIDUAL_QUANTILE = 0.7
_ALIGNMENT_INITIAL_KERNEL_SCALE = 0.04
_ALIGNMENT_KERNEL_DECAY = 0.6

# Scan detection.
_MIN_LONG_FACET_EXTENT = 0.1
_MIN_CAD_LONG_FACET_FRACTION = 0.25


class ProbeComparison(NamedTuple):
    """The comparison of n transformed probes with the surface.

    Attributes:
        distances: (n,) from the surface, in diameters.
        shape_mismatch: (n,) whether no face matches the probe's position and normal.
        color_mismatch: (n,) whether the color differs by more than COLOR_TOLERANCE.
    """

    distances: np.ndarray
    shape_mismatch: np.ndarray
    color_mismatch: np.ndarray


class ProbedSurface:
    """A mesh in its unit frame, with probe points on the surface that is visible from outside.

    Methods take probe indices and (m, 4, 4) `transforms`, and apply `transforms[i % m]` to the i-th probe, so one call
    tests a whole group. The first AREA_PROBE_COUNT probes are uniform by area. The others are one for each visible
    face, and detect small features.

    Attributes:
        probes: (probe_count, 3) positions.
        probe_normals: (probe_count, 3) unit normals, of either sign.
        centroid: (3,) of the visible surface.
        second_moments: (3, 3) of the visible surface about `centroid`.
        principal_axes: (3, 3) one direction in each row, by ascending second moment.
        width: The extent perpendicular to the longest principal axis, in diameters.
        tolerance: The largest distance at which a probe matches the surface, in diameters.
        tree: A k-d tree of dense surface samples.
    """

    def __init__(self, mesh: Mesh) -> None:
        rng = np.random.default_rng(0)
        geometry = Mesh(mesh.object_to_unit(mesh.vertices), mesh.faces).as_trimesh()
        has_area = geometry.area_faces > _MIN_FACE_AREA
        unit_mesh = Mesh(np.asarray(geometry.vertices), mesh.faces[has_area])
        areas = geometry.area_faces[has_area]
        self._triangles = geometry.triangles[has_area]
        self._normals = geometry.face_normals[has_area]
        self._triangle_colors = None if mesh.colors is None else mesh.colors[unit_mesh.faces]
        self._box_half_sizes = np.ptp(self._triangles, axis=1) / 2
        self._box_centers = self._triangles.min(axis=1) + self._box_half_sizes
        self._is_scan = _detect_scan(self._triangles, self._normals, areas)

        sample_faces, sample_barycentric = _sample_visible_surface(rng, unit_mesh)
        visible_faces, first_samples = np.unique(sample_faces, return_index=True)
        area_samples = np.arange(AREA_PROBE_COUNT) % len(sample_faces)
        face_samples = rng.permutation(first_samples)[:AREA_PROBE_COUNT]
        probe_samples = np.concatenate([area_samples, face_samples])
        self._probe_faces = sample_faces[probe_samples]
        self._probe_barycentric = sample_barycentric[probe_samples]
        self.probes = _interpolate_triangles(self._triangles[self._probe_faces], self._probe_barycentric)
        self.probe_normals = self._normals[self._probe_faces]

        self.centroid, self.second_moments = _compute_moments(self._triangles[visible_faces], areas[visible_faces])
        self.principal_axes = np.linalg.eigh(self.second_moments)[1].T
        radii = np.linalg.norm(np.cross(unit_mesh.vertices - self.centroid, self.principal_axes[-1]), axis=1)
        self.width = min(2 * radii.max(), 1.0)
        self.tolerance = self.width * CAD_TOLERANCE

        self.tree, self._tree_faces, self._covering_radius = _build_surface_tree(rng, self._triangles, areas)

    def select_probes(self, area_probe_count: int, face_probe_count: int) -> np.ndarray:
        """Return the indices of the first area probes and face probes. Face probes repeat if there are too few."""
        face_probes = np.resize(np.arange(AREA_PROBE_COUNT, len(self.probes)), face_probe_count)
        return np.concatenate([np.arange(area_probe_count), face_probes])

    def calibrate_tolerance(self, candidate_transforms: Sequence[np.ndarray]) -> None:
        """Increase the tolerance of a scan to match its noise.

        The noise estimate is the median probe distance under the best of the (m, 4, 4) `candidate_transforms`.
        """
        if not self._is_scan or not candidate_transforms:
            return
        probe_indices = np.arange(_NOISE_PROBE_COUNT)
        noise = min(
            np.median(self.compare_probes(probe_indices, transforms).distances) for transforms in candidate_transforms
        )
        self.tolerance = np.clip(SCAN_NOISE_MULTIPLIER * noise, self.tolerance, self.width * MAX_SCAN_TOLERANCE)

    def estimate_distances(self, probe_indices: np.ndarray, transforms: np.ndarray, max_distance: float) -> np.ndarray:
        """Return fast upper bounds of `compare_probes(...).distances`, clipped to `max_distance`."""
        points, _ = self._transform_probes(probe_indices, transforms)
        _, neighbors = self.tree.query(points, distance_upper_bound=max_distance + self._covering_radius)
        has_neighbor = neighbors < self.tree.n
        faces = self._tree_faces[neighbors[has_neighbor]]
        distances = np.full(len(probe_indices), max_distance)
        _, distances[has_neighbor] = self._find_closest_points(points[has_neighbor], faces)
        return np.minimum(distances, max_distance)

    def compare_probes(self, probe_indices: np.ndarray, transforms: np.ndarray) -> ProbeComparison:
        """Compare each transformed probe with its nearest face, then with more neighbors while it mismatches."""
        probe_count = len(probe_indices)
        points, rotations = self._transform_probes(probe_indices, transforms)
        normals = np.einsum("nij,nj->ni", rotations, self.probe_normals[probe_indices])
        result = ProbeComparison(
            distances=np.zeros(probe_count),
            shape_mismatch=np.ones(probe_count, bool),
            color_mismatch=np.full(probe_count, self._triangle_colors is not None),
        )
        max_pending_count = 100 + probe_count / 20  # More mismatches than this are not due to the neighbor search.
        pending = np.arange(probe_count)
        for neighbor_count in _NEIGHBOR_COUNTS:
            neighbor_distances, neighbors = self.tree.query(points[pending], k=range(1, neighbor_count + 1))
            faces = self._tree_faces[neighbors]
            closest_points, distances, shape_mismatch = self._match_faces(points[pending], normals[pending], faces)
            result.distances[pending] = distances
            result.shape_mismatch[pending] = shape_mismatch
            if neighbor_count < _NEIGHBOR_COUNTS[-1]:
                result.color_mismatch[pending] = self._compare_colors(probe_indices[pending], faces, closest_points)

            needs_retry = shape_mismatch | (result.color_mismatch[pending] & (neighbor_count == 1))
            is_near_surface = neighbor_distances[:, 0] < self.tolerance + self._covering_radius
            pending = pending[needs_retry & is_near_surface]
            if not len(pending) or (neighbor_count > 1 and len(pending) > max_pending_count):
                return result
        if result.shape_mismatch.sum() == len(pending):  # Only these probes decide whether the symmetry holds.
            self._match_exhaustively(points, normals, pending, result)
        return result

    def find_mismatched_probes(self, probe_indices: np.ndarray, transforms: np.ndarray) -> np.ndarray:
        """Return the `probe_indices` whose shape or color mismatches, by descending distance."""
        comparison = self.compare_probes(probe_indices, transforms)
        order = np.argsort(-comparison.distances)
        is_mismatch = comparison.shape_mismatch | comparison.color_mismatch
        return probe_indices[order][is_mismatch[order]]

    def fit_alignment(self, transforms: np.ndarray, *, allow_rotation: bool = True) -> np.ndarray:
        """Fit the small rigid transform T for which `T @ transforms @ inv(T)` best maps the surface onto itself.

        This is point-to-plane ICP with a Geman-McClure kernel and damped Gauss-Newton steps.
        """
        # Face probes cover the edge faces of a thin plate, which alone constrain its in-plane rotation.
        probe_indices = self.select_probes(_ALIGNMENT_AREA_PROBE_COUNT, _ALIGNMENT_FACE_PROBE_COUNT)
        source_points = self.probes[probe_indices]
        damping = np.diag([self.width**2] * 3 + [1] * 3) / 4
        T = np.eye(4)
        for iteration in range(_ALIGNMENT_MAX_ITERATIONS):
            points, rotations = self._transform_probes(probe_indices, T @ transforms @ np.linalg.inv(T))
            faces, is_valid = self._find_corresponding_faces(probe_indices, points, rotations)
            normals = self._normals[faces]
            residuals = np.einsum("ni,ni->n", normals, points - self._triangles[faces, 0])
            source_normals = np.einsum("nij,ni->nj", rotations, normals)
            rotation_jacobian = np.cross(points, normals) - np.cross(source_points, source_normals)
            jacobian = np.hstack([rotation_jacobian * allow_rotation, normals - source_normals])

            kernel_scale = self._compute_kernel_scale(residuals, iteration)
            weighted_transpose = jacobian.T * is_valid / (1 + (residuals / kernel_scale) ** 2) ** 2
            step = np.linalg.solve(weighted_transpose @ jacobian + damping, -weighted_transpose @ residuals)
            T_update = np.eye(4)
            T_update[:3, :3] = Rotation.from_rotvec(step[:3]).as_matrix()
            T_update[:3, 3] = step[3:]
            T = T_update @ T

            convergence_threshold = self.tolerance / (20 if iteration > 5 else 1000)
            if np.abs(jacobian @ step).max() < convergence_threshold:
                break
        return T

    def _compute_kernel_scale(self, residuals: np.ndarray, iteration: int) -> float:
        """Return a robust residual scale, whose lower bound decays with `iteration`."""
        quantile = np.quantile(np.abs(residuals[:_ALIGNMENT_AREA_PROBE_COUNT]), _ALIGNMENT_RESIDUAL_QUANTILE)
        return max(3 * quantile, _ALIGNMENT_INITIAL_KERNEL_SCALE * self.width * _ALIGNMENT_KERNEL_DECAY**iteration)

    def _find_corresponding_faces(
        self, probe_indices: np.ndarray, points: np.ndarray, rotations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest face with a similar normal for each transformed probe, and a mask of where one exists."""
        _, neighbors = self.tree.query(points, k=_ALIGNMENT_NEIGHBOR_COUNT, eps=0.5)
        faces = self._tree_faces[neighbors]
        probe_normals = self.probe_normals[probe_indices]
        cosines = np.abs(np.einsum("nkj,nji,ni->nk", self._normals[faces], rotations, probe_normals))
        is_compatible = cosines > _ALIGNMENT_MIN_NORMAL_COSINE
        return faces[np.arange(len(faces)), is_compatible.argmax(axis=1)], is_compatible.any(axis=1)

    def _transform_probes(self, probe_indices: np.ndarray, transforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, 3) transformed probes and the (n, 3, 3) rotation applied to each."""
        T = transforms[np.arange(len(probe_indices)) % len(transforms)]
        rotations = T[:, :3, :3]
        return np.einsum("nij,nj->ni", rotations, self.probes[probe_indices]) + T[:, :3, 3], rotations

    def _match_faces(
        self, points: np.ndarray, normals: np.ndarray, faces: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compare n oriented points with (n, k) candidate faces.

        Returns:
            closest_points: (n * k, 3) on each candidate face.
            distances: (n,) to the nearest candidate face.
            shape_mismatch: (n,) whether no candidate face matches.
        """
        closest_points, distances = self._find_closest_points(np.repeat(points, faces.shape[1], axis=0), faces.ravel())
        distances = distances.reshape(faces.shape)
        is_match = distances <= self.tolerance
        if not self._is_scan:  # The wall of a hole in a thin plate is near the plate's face, but perpendicular to it.
            is_match &= np.abs(np.einsum("nkj,nj->nk", self._normals[faces], normals)) > _MIN_NORMAL_COSINE
        return closest_points, distances.min(axis=1), ~is_match.any(axis=1)

    def _match_exhaustively(
        self, points: np.ndarray, normals: np.ndarray, pending: np.ndarray, result: ProbeComparison
    ) -> None:
        """Update `result` by testing the `pending` rows against all faces, up to the first confirmed mismatch."""
        for row in pending[np.argsort(-result.distances[pending])]:
            is_in_box = np.abs(self._box_centers - points[row]) <= self._box_half_sizes + self.tolerance
            faces = np.flatnonzero(is_in_box.all(axis=1))
            if not len(faces):
                return
            _, distances, shape_mismatch = self._match_faces(points[[row]], normals[[row]], faces[None])
            if shape_mismatch[0]:
                return
            result.distances[row] = distances[0]
            result.shape_mismatch[row] = False

    def _compare_colors(self, probe_indices: np.ndarray, faces: np.ndarray, closest_points: np.ndarray) -> np.ndarray:
        """Return an (n,) mask of the probes whose color differs from that at all (n * k, 3) `closest_points`."""
        if self._triangle_colors is None:
            return np.zeros(len(probe_indices), bool)
        probe_colors = _interpolate_triangles(
            self._triangle_colors[self._probe_faces[probe_indices]], self._probe_barycentric[probe_indices]
        )
        barycentric = trimesh.triangles.points_to_barycentric(self._triangles[faces.ravel()], closest_points)
        face_colors = _interpolate_triangles(self._triangle_colors[faces.ravel()], barycentric).reshape(*faces.shape, 3)
        return np.abs(face_colors - probe_colors[:, None]).max(axis=2).min(axis=1) > COLOR_TOLERANCE

    def _find_closest_points(self, points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the closest point on `faces[i]` to each `points[i]`, and its distance."""
        scale = _CLOSEST_POINT_SCALE
        closest_points = trimesh.triangles.closest_point(self._triangles[faces] * scale, points * scale) / scale
        return closest_points, np.linalg.norm(closest_points - points, axis=1)


def _sample_visible_surface(rng: np.random.Generator, unit_mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Render a mesh from all directions, and return the shuffled (n,) faces and (n, 3) barycentrics of its pixels."""
    meshes = PackedMeshes.from_meshes([unit_mesh])
    T_camera_unit = np.eye(4)
    T_camera_unit[2, 3] = _VIEW_DISTANCE_RADII * np.linalg.norm(unit_mesh.vertices, axis=1).max()
    view_faces = []
    view_barycentric = []
    for direction in generate_sphere_directions(_VIEW_COUNT):
        T_camera_unit[:3, :3] = Rotation.align_vectors([0, 0, 1], direction)[0].as_matrix()
        buffers = rasterize_first_mesh(meshes, T_camera_unit, _VIEW_INTRINSICS)
        is_foreground = buffers.depth > 0
        view_faces.append(buffers.face_map[is_foreground])
        view_barycentric.append(buffers.barycentric[is_foreground].astype(float))
    faces = np.concatenate(view_faces)
    order = rng.permutation(len(faces))
    barycentric = np.concatenate(view_barycentric)[order]
    return faces[order], barycentric / barycentric.sum(axis=1, keepdims=True)


def _build_surface_tree(
    rng: np.random.Generator, triangles: np.ndarray, areas: np.ndarray
) -> tuple[KDTree, np.ndarray, float]:
    """Build a k-d tree of stratified surface samples.

    Sliver triangles get extra samples, so that the faces of a point's nearest samples nearly always include its nearest
    face.

    Returns:
        The tree, the face of each sample, and an upper bound on the distance from any surface point to a sample.
    """
    spacing = (areas.sum() / _TREE_POINT_COUNT) ** 0.5
    longest_edges = np.linalg.norm(triangles - np.roll(triangles, 1, axis=1), axis=2).max(axis=1)
    cumulative_weights = np.cumsum(np.maximum(areas, longest_edges * spacing / 4))
    total_weight = cumulative_weights[-1]
    faces = np.searchsorted(cumulative_weights, (np.arange(_TREE_POINT_COUNT) + 0.5) / _TREE_POINT_COUNT * total_weight)
    samples = _interpolate_triangles(triangles[faces], rng.dirichlet([1, 1, 1], _TREE_POINT_COUNT))
    covering_radius = 4 * (total_weight / _TREE_POINT_COUNT) ** 0.5
    return KDTree(samples, balanced_tree=False, compact_nodes=False), faces, covering_radius


def _interpolate_triangles(vertex_values: np.ndarray, barycentric: np.ndarray) -> np.ndarray:
    """Interpolate (n, 3, c) `vertex_values` at (n, 3) `barycentric` coordinates."""
    return np.einsum("nkj,nk->nj", vertex_values, barycentric)


def _compute_moments(triangles: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the centroid and the (3, 3) central second moments of a surface, independently of its tessellation."""
    centroid = np.average(triangles.mean(axis=1), axis=0, weights=areas)
    midpoints = (triangles + np.roll(triangles, 1, axis=1)) / 2 - centroid
    return centroid, np.einsum("nki,nkj->ij", midpoints * areas[:, None, None], midpoints)


def _detect_scan(triangles: np.ndarray, normals: np.ndarray, areas: np.ndarray) -> bool:
    """Return whether a mesh is a scan. A CAD mesh, even of a cylinder or a cone, is mostly long planar facets."""
    normals = normals * np.sign(normals @ (0.8, 0.5, 0.3))[:, None]  # An arbitrary hemisphere removes the winding.
    planes = np.column_stack([normals, np.einsum("ni,ni->n", normals, triangles[:, 0])])
    plane_hashes = np.rint(planes * 1000).astype(np.int64) @ 4096 ** np.arange(4)
    unique_hashes, facet_indices = np.unique(plane_hashes, return_inverse=True)
    lower_bounds = np.full((len(unique_hashes), 3), np.inf)
    upper_bounds = np.full((len(unique_hashes), 3), -np.inf)
    np.minimum.at(lower_bounds, facet_indices, triangles.min(axis=1))
    np.maximum.at(upper_bounds, facet_indices, triangles.max(axis=1))
    is_long_facet = np.linalg.norm(upper_bounds - lower_bounds, axis=1) > _MIN_LONG_FACET_EXTENT
    return bool(areas[is_long_facet[facet_indices]].sum() < _MIN_CAD_LONG_FACET_FRACTION * areas.sum())
