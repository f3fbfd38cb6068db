"""The rigid transforms that map most of an object's surface onto itself, from which the estimator derives competitors.

Lengths are in diameters, in the unit frame.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD, compute_add_distance

from ..meshes.mesh import Mesh
from .surface_distance import AREA_PROBE_COUNT, ProbedSurface

MIN_OVERLAP = 0.65
"""The fraction of the visible surface that a near-symmetry maps onto the surface."""
MAX_TRANSFORM_COUNT = 4
"""Each transform costs one more refinement for every pose."""
HIGH_OVERLAP = 0.9
MAX_HIGH_OVERLAP_TRANSFORM_COUNT = 7
"""The limit for transforms with `HIGH_OVERLAP`. A nearly square plate has 7."""
MATCH_DISTANCE = 0.02
"""A point matches the surface within this distance, which is about what a depth camera resolves."""
MIN_NORMAL_COSINE = 0.8

_AXIAL_ANGLES_DEGREES = (45, 60, 120, -45, -60, -120)
_FLIP_AXIS_ANGLES_DEGREES = (15, 30, 60, 75, 105, 120, 150, 165)
"""With the octahedral group's, one flip axis every 15° in each principal plane."""
_COARSE_SAMPLE_COUNT = 1500
_COARSE_PROBE_COUNT = 80
_COARSE_KERNEL_SCALES = (0.15, 0.1, 0.06, 0.04)
_FINE_CANDIDATE_COUNT = 32
_FINE_PROBE_COUNT = 300
_FINE_KERNEL_SCALES = (0.04, 0.03, 0.02, 0.015, 0.01)
_OVERLAP_PROBE_COUNT = 600
_ADD_PROBE_COUNT = 100
_POINT_TO_POINT_WEIGHT = 0.02
"""Constrains the directions in which planes slide, such as a plate's in-plane translation."""


class _OrientedSamples:
    """The first `sample_count` area probes of a surface, with a k-d tree."""

    def __init__(self, surface: ProbedSurface, sample_count: int) -> None:
        self.points = surface.probes[:sample_count]
        self.normals = surface.probe_normals[:sample_count]
        self._tree = KDTree(self.points)

    def align_transforms(
        self, transforms: np.ndarray, probe_count: int, kernel_scales: tuple[float, ...]
    ) -> np.ndarray:
        """Apply one step of robust point-to-plane ICP to (m, 4, 4) `transforms` for each of `kernel_scales`."""
        for kernel_scale in kernel_scales:
            points, offsets, normals, _ = self._match_probes(transforms, probe_count)
            weights = 1 / (1 + np.square(offsets).sum(axis=2) / kernel_scale**2) ** 2
            # Each match gives four residuals: along the normal, and weakly along the three coordinate axes.
            axes = np.broadcast_to(np.eye(3) * _POINT_TO_POINT_WEIGHT**0.5, (*normals.shape, 3))
            directions = np.concatenate([normals[:, :, None], axes], axis=2) * np.sqrt(weights)[..., None, None]
            jacobians = np.concatenate([np.cross(points[:, :, None], directions), directions], axis=3)
            jacobians = jacobians.reshape(len(transforms), -1, 6)
            residuals = (directions @ offsets[..., None]).reshape(len(transforms), -1, 1)
            transposed = jacobians.transpose(0, 2, 1)
            steps = np.linalg.solve(transposed @ jacobians + 1e-6 * np.eye(6), transposed @ residuals)[..., 0]
            updates = _build_transforms(Rotation.from_rotvec(steps[:, :3]).as_matrix(), np.zeros(3))
            updates[:, :3, 3] = steps[:, 3:]
            transforms = updates @ transforms
        return transforms

    def compute_overlaps(self, transforms: np.ndarray, probe_count: int, max_distance: float) -> np.ndarray:
        """Compute the (m,) fraction of the probes that each transform maps onto a surface of similar orientation."""
        _, offsets, _, cosines = self._match_probes(transforms, probe_count)
        return ((np.linalg.norm(offsets, axis=2) < max_distance) & (cosines > MIN_NORMAL_COSINE)).mean(axis=1)

    def _match_probes(self, transforms: np.ndarray, probe_count: int) -> tuple[np.ndarray, ...]:
        """Find the nearest sample of each transformed probe.

        Returns:
            points: (m, probe_count, 3) transformed probes.
            offsets: (m, probe_count, 3) from each to its nearest sample.
            normals: (m, probe_count, 3) of that sample.
            cosines: (m, probe_count) absolute cosines between the two normals.
        """
        transposed_rotations = transforms[:, :3, :3].transpose(0, 2, 1)
        points = self.points[:probe_count] @ transposed_rotations + transforms[:, None, :3, 3]
        _, indices = self._tree.query(points, eps=0.5)
        normals = self.normals[indices]
        cosines = np.abs((self.normals[:probe_count] @ transposed_rotations * normals).sum(axis=2))
        return points, self.points[indices] - points, normals, cosines


def find_near_symmetry_transforms(mesh: Mesh, symmetry: Symmetry) -> tuple[tuple[float, ...], ...]:
    """Find the few transforms outside `symmetry` that map at least `MIN_OVERLAP` of the visible shape onto itself.

    Color is ignored, because lighting or a missing label can hide a difference in color.

    Returns:
        The value of `ObjectInfo.near_symmetries`, by descending overlap. No two are equivalent under `symmetry`.
    """
    surface = ProbedSurface(mesh)
    coarse_samples = _OrientedSamples(surface, _COARSE_SAMPLE_COUNT)
    transforms = coarse_samples.align_transforms(
        _generate_initial_transforms(surface), _COARSE_PROBE_COUNT, _COARSE_KERNEL_SCALES
    )
    points = mesh.unit_to_object(surface.probes[:_ADD_PROBE_COUNT])

    def select_distinct(transforms: np.ndarray, overlaps: np.ndarray, max_count: int) -> list[int]:
        order = np.argsort(-overlaps, kind="stable")
        object_transforms = _convert_to_object_frame(transforms[order], mesh)
        return order[
            _select_distinct_transforms(object_transforms, points, symmetry, mesh.diameter, max_count)
        ].tolist()

    coarse_overlaps = coarse_samples.compute_overlaps(transforms, _COARSE_PROBE_COUNT, 2 * MATCH_DISTANCE)
    transforms = transforms[select_distinct(transforms, coarse_overlaps, _FINE_CANDIDATE_COUNT)]
    if not len(transforms):
        return ()
    fine_samples = _OrientedSamples(surface, AREA_PROBE_COUNT)
    transforms = fine_samples.align_transforms(transforms, _FINE_PROBE_COUNT, _FINE_KERNEL_SCALES)
    overlaps = fine_samples.compute_overlaps(transforms, _OVERLAP_PROBE_COUNT, MATCH_DISTANCE)
    # If a pose is wrong by S, the inverse of S corrects it.
    transforms = np.stack([transforms, np.linalg.inv(transforms)], axis=1).reshape(-1, 4, 4)
    overlaps = overlaps.repeat(2)
    indices = [
        index
        for rank, index in enumerate(select_distinct(transforms, overlaps, MAX_HIGH_OVERLAP_TRANSFORM_COUNT))
        if overlaps[index] >= (MIN_OVERLAP if rank < MAX_TRANSFORM_COUNT else HIGH_OVERLAP)
    ]
    return tuple(map(tuple, _convert_to_object_frame(transforms[indices], mesh).reshape(-1, 16).tolist()))


def _generate_initial_transforms(surface: ProbedSurface) -> np.ndarray:
    """Generate (m, 4, 4) rotations about the axes of the bounding box and about the principal axes."""
    octahedral = Rotation.create_group("O")
    octahedral_rotations = octahedral[octahedral.magnitude() > 1e-6].as_matrix()
    axial_vectors = np.radians(_AXIAL_ANGLES_DEGREES)[:, None, None] * np.eye(3)
    flip_angles = np.radians(_FLIP_AXIS_ANGLES_DEGREES)[:, None, None]
    flip_vectors = np.pi * (np.cos(flip_angles) * np.eye(3) + np.sin(flip_angles) * np.roll(np.eye(3), 1, axis=0))
    other_rotations = Rotation.from_rotvec(np.concatenate([axial_vectors, flip_vectors]).reshape(-1, 3)).as_matrix()
    axes = surface.principal_axes
    principal_rotations = axes.T @ np.concatenate([octahedral_rotations, other_rotations]) @ axes
    return np.concatenate(
        [_build_transforms(octahedral_rotations, np.zeros(3)), _build_transforms(principal_rotations, surface.centroid)]
    )


def _build_transforms(rotations: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """Build (m, 4, 4) transforms from (m, 3, 3) `rotations` about the point `pivot`."""
    transforms = np.tile(np.eye(4), (len(rotations), 1, 1))
    transforms[:, :3, :3] = rotations
    transforms[:, :3, 3] = pivot - rotations @ pivot
    return transforms


def _convert_to_object_frame(unit_transforms: np.ndarray, mesh: Mesh) -> np.ndarray:
    transforms = _build_transforms(unit_transforms[:, :3, :3], mesh.center)
    transforms[:, :3, 3] += unit_transforms[:, :3, 3] * mesh.diameter
    return transforms


def _select_distinct_transforms(
    transforms: np.ndarray, points: np.ndarray, symmetry: Symmetry, diameter: float, max_count: int
) -> list[int]:
    """Greedily select the indices of object-frame `transforms` whose poses differ from the identity and each other."""
    min_distance = CORRECT_ADD_THRESHOLD * diameter
    indices: list[int] = []
    for index, T in enumerate(transforms):
        others = (np.eye(4), *transforms[indices])
        if all(compute_add_distance(T, other, points, symmetry) > min_distance for other in others):
            indices.append(index)
        if len(indices) == max_count:
            break
    return indices
