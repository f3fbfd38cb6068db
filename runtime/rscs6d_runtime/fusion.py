"""Fusion of the poses that several frames or cameras give for parts at rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .covariance import compute_pose_error, convert_to_cad_covariance
from .errors import InputError
from .estimation.hypotheses import logit_to_probability
from .geometry.rotations import rotation_vectors_to_transforms
from .geometry.transforms import Placement, transform_points
from .object_info import CORRECT_ADD_THRESHOLD, ObjectInfo, compute_add_distance
from .pose import Pose, compute_center_covariance, get_pose_context

_AXIS_DIRECTIONS = np.vstack([np.eye(3), -np.eye(3)])
_OUTLIER_CHI_SQUARE = 27.9
"""The 99.99% quantile for 6 degrees of freedom."""
_OUTLIER_MEDIAN_RATIO = 2
"""An outlier's squared distance also exceeds the median by this factor, since a calibration error affects all poses."""
_MIN_POSES_FOR_OUTLIER_TEST = 3
_SAME_VIEWPOINT_ANGLE = 0.1
"""Two cameras have the same viewpoint if their distance, divided by the object's distance, is below this."""
_SAME_VIEWPOINT_CORRELATION = 0.9
"""The correlation of two errors from the same viewpoint. Repeated frames do not average the sensor's bias away."""
_MAX_SCORE = 0.999
"""Keeps the evidence of one pose finite."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FusedPose:
    """The pose of one part in the robot's base frame, from several frames or cameras."""

    object: ObjectInfo = field(repr=False)
    """The object's id, name, size and symmetry."""
    T_base_object: np.ndarray
    """4×4, in meters."""
    covariance: np.ndarray = field(repr=False)
    """6×6, as `Pose.covariance`, but along the base frame's axes."""
    score: float
    """The highest score of `poses`, lowered if other frames report a different pose in the same space."""
    poses: tuple[Pose, ...] = field(repr=False)
    """The poses that were averaged, at most one from each frame."""
    outliers: tuple[Pose, ...] = field(repr=False)
    """The poses in the same space that disagree with `poses`, and were left out."""

    @property
    def name(self) -> str:
        """The object's name."""
        return self.object.name

    @property
    def object_id(self) -> int:
        """The object's id."""
        return self.object.id

    @property
    def in_base(self) -> Placement:
        """`T_base_object` as a position with a quaternion or a rotation vector."""
        return Placement(self.T_base_object)

    def as_dict(self) -> dict[str, Any]:
        """Convert the pose to JSON-serializable values."""
        return {
            "object_id": self.object_id,
            "name": self.name,
            "score": float(self.score),
            "pose_count": len(self.poses),
            "outlier_count": len(self.outliers),
            "T_base_object": self.T_base_object.tolist(),
            "covariance": self.covariance.tolist(),
        }


@dataclass(frozen=True, eq=False)
class _Observation:
    """A pose in the base frame."""

    pose: Pose
    frame_index: int
    T_base_camera: np.ndarray
    T_base_object: np.ndarray
    center: np.ndarray


_Cluster = list[_Observation]
"""Observations of one part from different frames. The first has the highest score."""


def fuse_poses(results: Iterable[Iterable[Pose]]) -> list[FusedPose]:
    """Combine the poses of several frames or cameras into one pose for each part. The parts must not have moved.

    Args:
        results: The estimator's or the tracker's result for each frame. Every frame needs `T_base_camera`.

    Returns:
        The fused poses, by descending score.
    """
    clusters = sorted(_cluster_observations(_list_observations(results)), key=_sum_evidence, reverse=True)
    fused_poses = []
    while clusters:
        cluster = clusters.pop(0)
        competitors = [other for other in clusters if _are_in_conflict(cluster, other)]
        clusters = [other for other in clusters if other not in competitors]
        fused_poses.append(_fuse_cluster(cluster, competitors))
    return sorted(fused_poses, key=lambda pose: -pose.score)


def _list_observations(results: Iterable[Iterable[Pose]]) -> list[_Observation]:
    observations = []
    for frame_index, poses in enumerate(results):
        if isinstance(poses, Pose):
            raise InputError(f"results[{frame_index}] is a Pose. Pass the poses of each frame: [poses_a, poses_b].")
        for pose in poses:
            T_base_camera = get_pose_context(pose).frame.T_base_camera
            if T_base_camera is None:
                raise InputError(
                    f"The frame of results[{frame_index}] has no T_base_camera. Pass Frame(T_base_camera=...). "
                    "For one camera that does not move, numpy.eye(4) gives poses in the camera frame."
                )
            T_base_object = T_base_camera @ pose.T_camera_object
            center = transform_points(T_base_object, pose.object.center)
            observations.append(_Observation(pose, frame_index, T_base_camera, T_base_object, center))
    return observations


def _cluster_observations(observations: Sequence[_Observation]) -> list[_Cluster]:
    """Group each highest-scoring observation with the nearest agreeing observation of every other frame."""
    remaining = sorted(observations, key=lambda observation: -observation.pose.score)
    clusters = []
    while remaining:
        seed = remaining[0]
        distances = {other: _compute_distance(seed, other) for other in remaining[1:]}
        nearest_by_frame = {seed.frame_index: seed}
        for other in sorted(distances, key=distances.__getitem__):
            if distances[other] < CORRECT_ADD_THRESHOLD:
                nearest_by_frame.setdefault(other.frame_index, other)
        clusters.append(list(nearest_by_frame.values()))
        remaining = [other for other in remaining if nearest_by_frame.get(other.frame_index) is not other]
    return clusters


def _compute_distance(first: _Observation, second: _Observation) -> float:
    """Compute the ADD of the bounding box's face centers in diameters; infinite for different or distant objects."""
    info = first.pose.object
    if second.pose.object != info or np.linalg.norm(first.center - second.center) > info.diameter / 2:
        return np.inf
    points = _AXIS_DIRECTIONS * info.size / 2 + info.center
    return compute_add_distance(second.T_base_object, first.T_base_object, points, info.symmetry) / info.diameter


def _sum_evidence(cluster: _Cluster) -> float:
    """Return the negative log-probability that all poses are wrong, as if they were independent."""
    return -float(sum(np.log1p(-min(observation.pose.score, _MAX_SCORE)) for observation in cluster))


def _are_in_conflict(first: _Cluster, second: _Cluster) -> bool:
    """Return whether two clusters claim the same space, although no frame shows that they are two parts."""
    if {each.frame_index for each in first} & {each.frame_index for each in second}:
        return False
    return _contains_center(first[0], second[0]) or _contains_center(second[0], first[0])


def _contains_center(container: _Observation, other: _Observation) -> bool:
    info = container.pose.object
    offset = (other.center - container.center) @ container.T_base_object[:3, :3]
    return bool((np.abs(offset) < np.divide(info.size, 2) + CORRECT_ADD_THRESHOLD * info.diameter).all())


def _fuse_cluster(cluster: _Cluster, competitors: Sequence[_Cluster]) -> FusedPose:
    """Average a cluster. Its errors are linearized at the object's center, since the CAD origin may be far away."""
    info = cluster[0].pose.object
    T_reference = cluster[0].T_base_object
    T_object_center = rotation_vectors_to_transforms(np.zeros(3), np.array(info.center))
    T_base_centers = [
        info.symmetry.find_nearest_pose(each.T_base_object, T_reference) @ T_object_center for each in cluster
    ]
    residuals = np.array([compute_pose_error(T_base_centers[0], T_base_center) for T_base_center in T_base_centers])
    covariances = np.array([_compute_base_covariance(observation) for observation in cluster])
    inlier_indices = _find_inliers(residuals, covariances)
    inliers = [cluster[index] for index in inlier_indices]
    mean, covariance = _average_residuals(
        residuals[inlier_indices], covariances[inlier_indices], _count_same_viewpoints(inliers)
    )

    T_base_center = rotation_vectors_to_transforms(mean[3:], cluster[0].center + mean[:3])
    T_base_center[:3, :3] = T_base_center[:3, :3] @ T_reference[:3, :3]
    score = max(observation.pose.score for observation in inliers)
    if competitors:
        score *= logit_to_probability(_sum_evidence(inliers) - max(map(_sum_evidence, competitors)))
    return FusedPose(
        object=info,
        T_base_object=T_base_center @ np.linalg.inv(T_object_center),
        covariance=convert_to_cad_covariance(covariance, T_base_center[:3, :3], info),
        score=score,
        poses=tuple(each.pose for each in sorted(inliers, key=lambda observation: observation.frame_index)),
        outliers=tuple(each.pose for group in (cluster, *competitors) for each in group if each not in inliers),
    )


def _compute_base_covariance(observation: _Observation) -> np.ndarray:
    rotation = np.kron(np.eye(2), observation.T_base_camera[:3, :3])
    return rotation @ compute_center_covariance(observation.pose) @ rotation.T


def _find_inliers(residuals: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Remove the (n, 6) `residuals` that are far from the mean of the others, and return the remaining indices."""
    indices = np.arange(len(residuals))
    all_information = np.linalg.inv(covariances)
    while len(indices) >= _MIN_POSES_FOR_OUTLIER_TEST:
        information = all_information[indices]
        weighted_residuals = information @ residuals[indices, :, None]
        others_covariances = np.linalg.inv(information.sum(0) - information)
        others_means = (others_covariances @ (weighted_residuals.sum(0) - weighted_residuals))[..., 0]
        difference_information = np.linalg.inv(covariances[indices] + others_covariances)
        distances = _compute_squared_distances(residuals[indices] - others_means, difference_information)
        if distances.max() <= max(_OUTLIER_CHI_SQUARE, _OUTLIER_MEDIAN_RATIO * float(np.median(distances))):
            break
        indices = np.delete(indices, distances.argmax())
    return indices


def _count_same_viewpoints(cluster: _Cluster) -> np.ndarray:
    """Count, for each observation, the other observations from the same viewpoint."""
    positions = np.array([observation.T_base_camera[:3, 3] for observation in cluster])
    radii = _SAME_VIEWPOINT_ANGLE * np.linalg.norm(positions - cluster[0].center, axis=1)
    return (np.linalg.norm(positions[:, None] - positions, axis=2) <= radii).sum(axis=0) - 1


def _average_residuals(
    residuals: np.ndarray, covariances: np.ndarray, same_viewpoint_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean of (n, 6) `residuals` and its covariance, which grows if they scatter too widely."""
    information = np.linalg.inv(covariances)
    weights = information / (1 + _SAME_VIEWPOINT_CORRELATION * same_viewpoint_counts)[:, None, None]
    covariance = np.linalg.inv(weights.sum(0))
    mean = covariance @ np.einsum("nij,nj->i", weights, residuals)
    degrees_of_freedom = max(residuals.size - len(mean), 1)
    reduced_chi_square = _compute_squared_distances(residuals - mean, information).sum() / degrees_of_freedom
    return mean, covariance * max(reduced_chi_square, 1)


def _compute_squared_distances(differences: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Compute the squared Mahalanobis norms of (n, 6) `differences` under (n, 6, 6) `information` matrices."""
    return np.einsum("ni,nij,nj->n", differences, information, differences)
