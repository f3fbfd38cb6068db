"""Rotation conversions, rigid alignment and small linear solves, in operators that every backend supports."""

import torch
from torch import Tensor, nn

POSE_DOF = 6
"""Degrees of freedom of a pose: three of rotation, then three of translation."""
NORMALIZATION_COUNT = 3
SQUARINGS_PER_NORMALIZATION = 4
"""`solve_kabsch` squares Horn's matrix NORMALIZATION_COUNT × SQUARINGS_PER_NORMALIZATION times."""


class RigidSolver(nn.Module):
    """Rigid-body operations that need constant tensors, which the module keeps on the right device."""

    rotation_basis: Tensor
    identity: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("rotation_basis", _build_rotation_basis(), persistent=False)
        self.register_buffer("identity", torch.eye(POSE_DOF + 1), persistent=False)

    def convert_quaternion(self, quaternion: Tensor) -> Tensor:
        """Convert (..., 4, 1) quaternions (w, x, y, z) of any norm to (..., 3, 3) rotation matrices."""
        outer_product = quaternion * quaternion.mT / (quaternion * quaternion).sum(-2, keepdim=True)
        return (outer_product.flatten(-2) @ self.rotation_basis).unflatten(-1, (3, 3))

    def convert_rotation_vector(self, vector: Tensor) -> Tensor:
        """Convert (..., 3, 1) rotation vectors to (..., 3, 3) rotation matrices: the exponential map of so(3)."""
        half_angle = (vector * vector).sum(-2, keepdim=True).clamp(min=1e-12).sqrt() / 2
        quaternion = torch.cat([half_angle.cos(), vector * (half_angle.sin() / (2 * half_angle))], -2)
        return self.convert_quaternion(quaternion)

    def solve_kabsch(self, source: Tensor, target: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Find the rigid transform that maps `source` onto `target` with the least weighted squared error.

        The quaternion is the dominant eigenvector of Horn's matrix, found by repeated squaring. This needs no SVD,
        never returns a reflection, and has finite gradients where singular values repeat.

        Args:
            source: (..., 3, n) points.
            target: (..., 3, n) points.
            weights: (..., 1, n), not negative.

        Returns:
            R: (..., 3, 3).
            t: (..., 3, 1).
        """
        weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-30)
        source_mean = (source * weights).sum(-1, keepdim=True)
        target_mean = (target * weights).sum(-1, keepdim=True)
        covariance = (((target - target_mean) * weights) @ (source - source_mean).mT).flatten(-2)
        covariance = covariance / covariance.square().sum(-1, keepdim=True).clamp(min=1e-24).sqrt()

        identity = self.identity[:4, :4]
        # Horn's eigenvalues now lie within ±√3, so after adding the identity the largest also has the largest modulus.
        power = (covariance @ self.rotation_basis.T).unflatten(-1, (4, 4)) + identity
        for _ in range(NORMALIZATION_COUNT):
            for _ in range(SQUARINGS_PER_NORMALIZATION):
                power = power @ power
            diagonal = (power * identity).sum(-1, keepdim=True)
            power = power / diagonal.sum(-2, keepdim=True)
        column_index = diagonal.argmax(-2, keepdim=True).expand_as(diagonal)
        R = self.convert_quaternion(power.gather(-1, column_index))
        return R, target_mean - R @ source_mean

    def solve_gauss_jordan(self, system: Tensor) -> Tensor:
        """Eliminate the first six unknowns of a linear system by Gauss-Jordan elimination.

        Args:
            system: The augmented matrix [A | b], where A is positive definite and 6×6 or 7×7.

        Returns:
            The reduced matrix. The first six rows of its last column are the six unknowns, with a seventh unknown held
            at 0. The seventh row is the equation of that unknown, with the other six free.
        """
        is_diagonal = self.identity[: system.shape[-2]] > 0
        for k in range(POSE_DOF):
            pivot_row = system[..., k : k + 1, :]
            pivot_row = pivot_row / pivot_row[..., k : k + 1]
            # The pivot row is replaced, not updated: subtracting from elements of 1e6 would leave one correct digit.
            system = torch.where(is_diagonal[:, k : k + 1], pivot_row, system - system[..., k : k + 1] * pivot_row)
        return system


def compute_cross_product(a: Tensor, b: Tensor) -> Tensor:
    """Compute a × b of (..., 3, n) vectors."""
    axis = a.ndim - 2
    return (a * b.roll(-1, axis) - a.roll(-1, axis) * b).roll(-1, axis)


def _build_rotation_basis() -> Tensor:
    """Build the (16, 9) linear map from q qᵀ to the rotation matrix of a unit quaternion q = (w, x, y, z)."""
    identity = torch.eye(3)
    basis = torch.zeros(4, 4, 3, 3)
    basis[0, 0] = identity
    for i in range(3):
        basis[0, i + 1] = basis[i + 1, 0] = torch.linalg.cross(identity, identity[i].expand(3, 3))
        for j in range(3):
            basis[i + 1, j + 1] = identity[i].outer(identity[j]) + identity[j].outer(identity[i]) - identity * (i == j)
    return basis.reshape(16, 9)
