"""Matching of estimated poses to ground-truth instances, and the resulting accuracy counts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import trimesh

from rscs6d_runtime.assignment import assign_greedily
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_runtime.object_info import compute_add_distance

from ..datasets.bop import GroundTruthInstance
from ..meshes.mesh import Mesh
from .error_statistics import compute_axis_errors, compute_error_magnitudes
from .tolerance import DEFAULT_TOLERANCE, Tolerance

SURFACE_POINT_COUNT = 2000


class ScoredPose(Protocol):
    """A `Pose`, or an `Estimate` from a results file."""

    @property
    def object_id(self) -> int:
        """The object id."""

    @property
    def score(self) -> float:
        """The confidence, which decides the matching order."""

    @property
    def T_camera_object(self) -> np.ndarray:
        """The (4, 4) pose, in meters."""


@dataclass(frozen=True, eq=False)
class ReferenceObject:
    """The geometry that pose errors are computed with. Reuse it across frames, as it caches its surface samples."""

    mesh: Mesh
    symmetry: Symmetry
    diameter: float

    @cached_property
    def surface_points(self) -> np.ndarray:
        """(SURFACE_POINT_COUNT, 3) points, uniform in area so that errors do not depend on the tessellation."""
        return np.asarray(trimesh.sample.sample_surface(self.mesh.as_trimesh(), SURFACE_POINT_COUNT, seed=0)[0])

    def compute_add(self, T: np.ndarray, T_gt: np.ndarray) -> float:
        """Compute the ADD in meters between two (4, 4) poses, at the nearest symmetry."""
        return compute_add_distance(T, T_gt, self.surface_points, self.symmetry)

    def compute_axis_errors(self, T: np.ndarray, T_gt: np.ndarray) -> np.ndarray:
        """Compute the (6,) translation and rotation error of the object's center, in meters and radians."""
        return compute_axis_errors(T, T_gt, self.mesh.center, self.symmetry)

    def compute_relative_error(self, T: np.ndarray, T_gt: np.ndarray, tolerance: Tolerance) -> float:
        """Compute the error as a fraction of `tolerance`. The pose is correct below 1."""
        if tolerance.translation_mm and tolerance.rotation_degrees:
            distance_mm, angle_degrees = compute_error_magnitudes(self.compute_axis_errors(T, T_gt))
            return max(distance_mm / tolerance.translation_mm, angle_degrees / tolerance.rotation_degrees)
        return self.compute_add(T, T_gt) / tolerance.compute_add_limit(self.diameter)


@dataclass(frozen=True)
class MatchCounts:
    """Accuracy counts of one or more frames. Counts are accumulated with `+`.

    Attributes:
        target_count: Instances that must be found.
        correct_count: Targets that a pose matches.
        pose_count: Estimated poses.
        false_pose_count: Poses that match no instance, duplicates included.
    """

    target_count: int = 0
    correct_count: int = 0
    pose_count: int = 0
    false_pose_count: int = 0

    @property
    def missed_count(self) -> int:
        """The number of targets that no pose matches."""
        return self.target_count - self.correct_count

    def __add__(self, other: "MatchCounts") -> "MatchCounts":
        return MatchCounts(
            self.target_count + other.target_count,
            self.correct_count + other.correct_count,
            self.pose_count + other.pose_count,
            self.false_pose_count + other.false_pose_count,
        )


def match_poses(
    poses: Sequence[ScoredPose],
    ground_truth: Sequence[GroundTruthInstance],
    references: Mapping[int, ReferenceObject],
    tolerance: Tolerance = DEFAULT_TOLERANCE,
) -> list[GroundTruthInstance | None]:
    """Match poses to instances one to one, in order of decreasing score.

    Args:
        poses: The estimated poses of one frame.
        ground_truth: The instances of that frame.
        references: By object id. A pose of any other object matches nothing.
        tolerance: The errors under which a pose is correct.

    Returns:
        For each pose, the instance for which it is correct, or None for a false pose or a duplicate.
    """
    pose_order = sorted(range(len(poses)), key=lambda index: -poses[index].score)
    relative_errors = np.full((len(poses), len(ground_truth)), np.inf)
    for row, pose_index in enumerate(pose_order):
        pose = poses[pose_index]
        reference = references.get(pose.object_id)
        for column, instance in enumerate(ground_truth):
            if reference is not None and instance.object_id == pose.object_id:
                relative_errors[row, column] = reference.compute_relative_error(
                    pose.T_camera_object, instance.T_camera_object, tolerance
                )
    matches: list[GroundTruthInstance | None] = [None] * len(poses)
    for row, column in assign_rows(relative_errors, 1).items():
        matches[pose_order[row]] = ground_truth[column]
    return matches


def measure_pose_errors(
    poses: Sequence[ScoredPose],
    matches: Sequence[GroundTruthInstance | None],
    ground_truth: Sequence[GroundTruthInstance],
    references: Mapping[int, ReferenceObject],
) -> list[tuple[int, np.ndarray]]:
    """Measure the poses that are correct under the tolerance of `matches`, or else under the default tolerance.

    Without the latter, a tight tolerance would truncate the distribution of the errors, and hide a bias above it.

    Returns:
        The object id and the (6,) result of `compute_axis_errors` for each such pose.
    """
    pairs = list(zip(poses, matches, strict=True))
    unmatched_poses = [pose for pose, match in pairs if match is None]
    unmatched_instances = [instance for instance in ground_truth if instance not in matches]
    pairs += zip(unmatched_poses, match_poses(unmatched_poses, unmatched_instances, references), strict=True)
    return [
        (pose.object_id, references[pose.object_id].compute_axis_errors(pose.T_camera_object, match.T_camera_object))
        for pose, match in pairs
        if match is not None
    ]


def count_matches(
    matches: Sequence[GroundTruthInstance | None], targets: Collection[GroundTruthInstance]
) -> MatchCounts:
    """Count the correct and the false poses of one frame.

    Args:
        matches: The result of `match_poses`.
        targets: The instances that must be found. A pose that matches any other instance is neither correct nor false.
    """
    return MatchCounts(
        target_count=len(targets),
        correct_count=sum(target in matches for target in targets),
        pose_count=len(matches),
        false_pose_count=sum(match is None for match in matches),
    )


def assign_rows(errors: np.ndarray, threshold: float) -> dict[int, int]:
    """Assign to each row of `errors`, in order, the unassigned column with the least error under `threshold`."""
    candidates = sorted(
        (row, error, column)
        for row, row_errors in enumerate(errors.tolist())
        for column, error in enumerate(row_errors)
        if error < threshold
    )
    return assign_greedily((row, column) for row, _, column in candidates)
