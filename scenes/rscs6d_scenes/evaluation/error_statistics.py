"""Signed pose errors along the camera's axes, and their statistics in millimeters and degrees."""

from collections.abc import Sequence

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from rscs6d_runtime.geometry.symmetry import Symmetry, Vector3
from rscs6d_runtime.geometry.transforms import transform_points

from ..datasets.bop import MM_PER_METER

PERCENTILE = 95
TABLE_COLUMNS = ("x, mm", "y, mm", "z, mm", "Total, mm", "x, °", "y, °", "z, °", "Total, °")
"""The headings of the values in `ErrorStatistics.format_rows`."""


class AxisStatistics(msgspec.Struct, frozen=True):
    """The statistics of an error vector along the camera's x, y and z axes.

    Attributes:
        bias: The mean of the signed error, estimate minus reference.
        std: The sample standard deviation. None for a single pose.
        p95: The 95th percentile of the absolute error.
        total_p95: The 95th percentile of the vector's length.
    """

    bias: Vector3
    std: Vector3 | None
    p95: Vector3
    total_p95: float


class ErrorStatistics(msgspec.Struct, frozen=True):
    """The errors of a set of poses, each at the symmetry that is nearest to its reference.

    Attributes:
        pose_count: The number of poses.
        translation_mm: The error of the center of the object's bounding box.
        rotation_degrees: The error as a rotation vector.
    """

    pose_count: int
    translation_mm: AxisStatistics
    rotation_degrees: AxisStatistics

    def format_rows(self, include_bias: bool = True) -> list[list[str]]:
        """Format a table in which each row is a label followed by the values of `TABLE_COLUMNS`."""
        rows = [["Bias"], ["Standard deviation"], ["95th percentile"]]
        for statistics in (self.translation_mm, self.rotation_degrees):
            rows[0] += [*(f"{value:+.2f}" for value in statistics.bias), ""]
            rows[1] += [*(f"{value:.2f}" for value in statistics.std), ""] if statistics.std else ["-", "-", "-", ""]
            rows[2] += [f"{value:.2f}" for value in (*statistics.p95, statistics.total_p95)]
        return rows if include_bias else rows[1:]


def compute_axis_errors(
    T: np.ndarray, T_reference: np.ndarray, center: Vector3 | np.ndarray, symmetry: Symmetry
) -> np.ndarray:
    """Compute the error of the (4, 4) pose `T` along the camera's axes, at the symmetry nearest to `T_reference`.

    The translation is that of the object-frame point `center`. At a distant CAD origin, it would mostly measure the
    rotation error.

    Returns:
        (6,) the translation in meters, then the rotation vector in radians.
    """
    T = symmetry.find_nearest_pose(T, T_reference)
    rotation = Rotation.from_matrix(T[:3, :3] @ T_reference[:3, :3].T)
    return np.concatenate([transform_points(T - T_reference, center), rotation.as_rotvec()])


def compute_error_magnitudes(axis_errors: np.ndarray) -> tuple[float, float]:
    """Compute the distance in mm and the angle in degrees of a result of `compute_axis_errors`."""
    return float(np.linalg.norm(axis_errors[:3]) * MM_PER_METER), float(np.degrees(np.linalg.norm(axis_errors[3:])))


def summarize_errors(axis_errors: Sequence[np.ndarray]) -> ErrorStatistics | None:
    """Compute the statistics of results of `compute_axis_errors`, or None if there are none."""
    if not len(axis_errors):
        return None
    errors = np.array(axis_errors)
    return ErrorStatistics(
        pose_count=len(errors),
        translation_mm=_summarize_vectors(errors[:, :3] * MM_PER_METER),
        rotation_degrees=_summarize_vectors(np.degrees(errors[:, 3:])),
    )


def _summarize_vectors(vectors: np.ndarray) -> AxisStatistics:
    return AxisStatistics(
        bias=tuple(vectors.mean(axis=0).tolist()),
        std=tuple(vectors.std(axis=0, ddof=1).tolist()) if len(vectors) > 1 else None,
        p95=tuple(np.percentile(np.abs(vectors), PERCENTILE, axis=0).tolist()),
        total_p95=float(np.percentile(np.linalg.norm(vectors, axis=1), PERCENTILE)),
    )
