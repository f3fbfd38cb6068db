"""A robust solver of `A[i] @ X @ B[i] = Y` for the rigid transforms X and Y, given (n, 4, 4) arrays A and B.

OpenCV 5.0 has no hand-eye solver, and those of other releases neither weight the errors nor reject outliers.
"""

from typing import NamedTuple

import numpy as np

from rscs6d_runtime.geometry.rotations import (
    compute_rotation_angles,
    compute_rotation_vectors,
    rotation_vectors_to_transforms,
)

_SUBSET_COUNT = 100
_SUBSET_SIZE = 4
_INLIER_ROUND_COUNT = 3
_OUTLIER_MEDIAN_FACTOR = 4.5
NOISE_FLOOR = np.array([np.radians(0.02), 0.0002])
"""Radians and meters. Errors below these values are never outliers."""

_PARAMETER_COUNT = 12
"""A rotation vector and a translation for each of X and Y."""
_MAX_ITERATIONS = 8
_FINITE_DIFFERENCE_STEP = 1e-6
_CONVERGENCE_THRESHOLD = 1e-6
_SINGULAR_VALUE_CUTOFF = 1e-7
_VARIANCE_SHRINKAGE = 0.2
"""The fraction of the three axes' mean variance that is added to each axis's variance."""

_TRANSLATION_UNKNOWN_COUNT = 7
"""The translations of X and Y, and the scale of B's translations."""


class HandEyeSolution(NamedTuple):
    """The (4, 4) transforms X and Y."""

    X: np.ndarray
    Y: np.ndarray

    def compute_errors(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """Return (n, 2): the angle in radians and the distance in meters between each `A @ X @ B` and Y."""
        differences = np.linalg.inv(self.Y) @ A @ self.X @ B
        return np.stack([compute_rotation_angles(differences), np.linalg.norm(differences[:, :3, 3], axis=1)], axis=1)


def solve_least_median(A: np.ndarray, B: np.ndarray) -> tuple[HandEyeSolution, np.ndarray]:
    """Initialize from the random subset with the least median error, then refine on the inliers.

    Returns:
        solution: X and Y.
        inlier_mask: (n,) bool.
    """
    solution, _ = search_subsets(A, B, _SUBSET_COUNT)
    for _ in range(_INLIER_ROUND_COUNT):
        errors = solution.compute_errors(A, B)
        inlier_mask = (errors < _OUTLIER_MEDIAN_FACTOR * np.median(errors, axis=0) + NOISE_FLOOR).all(axis=1)
        solution = refine_solution(solution, A[inlier_mask], B[inlier_mask])
    return solution, inlier_mask


def search_subsets(A: np.ndarray, B: np.ndarray, subset_count: int) -> tuple[HandEyeSolution, float]:
    """Return the best closed-form solution of all pairs and of random subsets, and the product of its median errors."""
    pair_count = len(A)
    rng = np.random.default_rng(0)
    subsets = [np.arange(pair_count)]
    subsets += [rng.choice(pair_count, _SUBSET_SIZE, replace=False) for _ in range(subset_count)]
    # A subset fits its own pairs well, so the rank is that of the median of the remaining pairs.
    error_rank = min(pair_count // 2 + _SUBSET_SIZE // 2, pair_count - 2)

    def compute_cost(candidate: HandEyeSolution) -> float:
        return float((np.sort(candidate.compute_errors(A, B), axis=0)[error_rank] + NOISE_FLOOR).prod())

    solution = min((solve_closed_form(A[subset], B[subset]) for subset in subsets), key=compute_cost)
    return solution, compute_cost(solution)


def solve_closed_form(A: np.ndarray, B: np.ndarray) -> HandEyeSolution:
    """Solve by Shah's method: rotations from the top singular vectors of a Kronecker product, then translations."""
    kronecker_sum = np.einsum("nij,nlk->ikjl", A[:, :3, :3], B[:, :3, :3]).reshape(9, 9)
    left_vectors, _, right_vectors = np.linalg.svd(kronecker_sum)
    X = np.eye(4)
    Y = np.eye(4)
    X[:3, :3] = _project_to_rotation(right_vectors[0].reshape(3, 3))
    Y[:3, :3] = _project_to_rotation(left_vectors[:, 0].reshape(3, 3))
    design_matrix, targets = _build_translation_system(X, A, B)
    targets_at_unit_scale = targets - design_matrix[:, 6]
    translations = np.linalg.lstsq(design_matrix[:, :6], targets_at_unit_scale, rcond=None)[0]
    X[:3, 3] = translations[:3]
    Y[:3, 3] = translations[3:]
    return HandEyeSolution(X, Y)


def refine_solution(solution: HandEyeSolution, A: np.ndarray, B: np.ndarray) -> HandEyeSolution:
    """Minimize the residuals along the camera's axes by Gauss-Newton, weighting each axis by its inverse variance."""
    for _ in range(_MAX_ITERATIONS):
        residuals = _compute_residuals(solution, A, B)
        jacobian = _compute_jacobian(solution, A, B, residuals)
        weights = _compute_axis_weights(residuals)
        weighted_jacobian = (jacobian * weights[:, None]).reshape(-1, _PARAMETER_COUNT)
        weighted_residuals = (residuals * weights).ravel()
        update = np.linalg.lstsq(weighted_jacobian, -weighted_residuals, rcond=_SINGULAR_VALUE_CUTOFF)[0]
        solution = _apply_update(solution, update)
        if np.abs(update).max() < _CONVERGENCE_THRESHOLD:
            break
    return solution


def estimate_scale(solution: HandEyeSolution, A: np.ndarray, B: np.ndarray) -> tuple[float, float]:
    """Return the least-squares scale factor of B's translations, and its standard deviation."""
    design_matrix, targets = _build_translation_system(solution.X, A, B)
    unknowns = np.linalg.lstsq(design_matrix, targets, rcond=None)[0]
    degrees_of_freedom = len(targets) - _TRANSLATION_UNKNOWN_COUNT
    variance = ((design_matrix @ unknowns - targets) ** 2).sum() / degrees_of_freedom + NOISE_FLOOR[1] ** 2
    normal_matrix = design_matrix.T @ design_matrix + 1e-12 * np.eye(_TRANSLATION_UNKNOWN_COUNT)
    return float(unknowns[-1]), float(np.sqrt(variance * np.linalg.inv(normal_matrix)[-1, -1]))


def _project_to_rotation(matrix: np.ndarray) -> np.ndarray:
    """Return the rotation nearest to a 3×3 matrix whose scale and sign are arbitrary."""
    U, _, Vt = np.linalg.svd(matrix)
    return U @ Vt * np.linalg.det(U @ Vt)


def _build_translation_system(X: np.ndarray, A: np.ndarray, B: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build the linear system `design_matrix @ (X's translation, Y's translation, B's scale) = targets`.

    Returns:
        design_matrix: (3n, 7).
        targets: (3n,).
    """
    rotations = A[:, :3, :3]
    blocks = [rotations, np.broadcast_to(-np.eye(3), rotations.shape), rotations @ X[:3, :3] @ B[:, :3, 3:]]
    return np.concatenate(blocks, axis=2).reshape(-1, _TRANSLATION_UNKNOWN_COUNT), -A[:, :3, 3].ravel()


def _compute_residuals(solution: HandEyeSolution, A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return (n, 6): the rotation vector and the translation from each predicted B to the measured B."""
    predicted = np.linalg.inv(A @ solution.X) @ solution.Y
    rotation_errors = B[:, :3, :3] @ predicted[:, :3, :3].transpose(0, 2, 1)
    return np.hstack([compute_rotation_vectors(rotation_errors), (B - predicted)[:, :3, 3]])


def _compute_jacobian(solution: HandEyeSolution, A: np.ndarray, B: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the (n, 6, 12) Jacobian of the residuals, by forward differences."""
    updates = np.eye(_PARAMETER_COUNT) * _FINITE_DIFFERENCE_STEP
    differences = [_compute_residuals(_apply_update(solution, update), A, B) - residuals for update in updates]
    return np.stack(differences, axis=2) / _FINITE_DIFFERENCE_STEP


def _compute_axis_weights(residuals: np.ndarray) -> np.ndarray:
    """Return the (6,) regularized inverse standard deviations of the residuals."""
    variances = (residuals**2).mean(axis=0).reshape(2, 3)
    return 1 / np.sqrt(variances + _VARIANCE_SHRINKAGE * variances.mean(axis=1, keepdims=True) + 1e-16).ravel()


def _apply_update(solution: HandEyeSolution, update: np.ndarray) -> HandEyeSolution:
    """Right-multiply X and Y by the transforms that the two halves of the (12,) `update` describe."""
    return HandEyeSolution(
        X=solution.X @ rotation_vectors_to_transforms(update[0:3], update[3:6]),
        Y=solution.Y @ rotation_vectors_to_transforms(update[6:9], update[9:12]),
    )
