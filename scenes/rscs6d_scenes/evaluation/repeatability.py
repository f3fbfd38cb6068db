"""The scatter of the poses of stationary objects over the frames of an unlabeled recording."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rscs6d_runtime.geometry.rotations import rotation_vectors_to_transforms
from rscs6d_runtime.geometry.transforms import transform_points
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD, ObjectInfo, compute_add_distance
from rscs6d_runtime.pose import Pose, get_pose_context

from .error_statistics import ErrorStatistics, compute_axis_errors, summarize_errors

MIN_FRAME_FRACTION = 0.5
"""An instance is stationary if it has the same pose in more than this fraction of its scene's frames."""
MIN_POSE_COUNT = 3
MAX_POINT_COUNT = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class StationaryInstance:
    """An object that has the same pose, within an ADD of 0.1 of its diameter, in most frames of a scene.

    Attributes:
        scene_id: The BOP scene id, or 0 for a recording.
        object_id: The source's object id.
        name: The object's name.
        frame_count: The number of frames in the scene.
        T_camera_object: The (4, 4) mean pose, in meters.
        deviations: The statistics of the poses relative to their mean, so the bias is zero.
    """

    scene_id: int
    object_id: int
    name: str
    frame_count: int
    T_camera_object: np.ndarray
    deviations: ErrorStatistics


@dataclass(frozen=True, kw_only=True)
class Repeatability:
    """The scatter of the poses in images without ground truth. It reveals no systematic error.

    Attributes:
        instances: The stationary instances.
        other_pose_count: The poses that belong to none of them: wrong poses, and objects that moved or were
            rarely found.
    """

    instances: tuple[StationaryInstance, ...]
    other_pose_count: int


@dataclass
class _PoseCluster:
    """The poses that are near `T_reference`, by frame index."""

    T_reference: np.ndarray
    poses: dict[int, np.ndarray] = field(default_factory=dict)


class RepeatabilityAccumulator:
    """Accumulates poses one image at a time, without retaining the images."""

    def __init__(self) -> None:
        self._frame_counts: Counter[int] = Counter()
        self._poses: dict[tuple[int, ObjectInfo], list[tuple[int, np.ndarray]]] = defaultdict(list)
        self._points: dict[ObjectInfo, np.ndarray] = {}

    def add_image(self, scene_id: int, poses: Iterable[Pose]) -> None:
        """Add the poses of the next image of a scene."""
        for pose in poses:
            vertices = get_pose_context(pose).mesh.vertices
            self._points[pose.object] = vertices[:: len(vertices) // MAX_POINT_COUNT + 1]
            self._poses[scene_id, pose.object].append((self._frame_counts[scene_id], pose.T_camera_object))
        self._frame_counts[scene_id] += 1

    def compute_repeatability(self) -> Repeatability | None:
        """Group the poses into instances. Returns None if no image was added."""
        if not self._frame_counts:
            return None
        instances = []
        for (scene_id, info), poses in self._poses.items():
            frame_count = self._frame_counts[scene_id]
            # The first pose of an instance may be an outlier that splits it, so the means seed a second pass.
            clusters = _cluster_poses(poses, [], info, self._points[info])
            seeds = [_compute_mean_pose(cluster, info) for cluster in clusters if len(cluster.poses) >= MIN_POSE_COUNT]
            for cluster in _cluster_poses(poses, seeds, info, self._points[info]):
                if len(cluster.poses) >= MIN_POSE_COUNT and len(cluster.poses) > MIN_FRAME_FRACTION * frame_count:
                    instances.append(_create_instance(cluster, info, scene_id, frame_count))
        pose_count = sum(map(len, self._poses.values()))
        stationary_pose_count = sum(instance.deviations.pose_count for instance in instances)
        return Repeatability(instances=tuple(instances), other_pose_count=pose_count - stationary_pose_count)


def _cluster_poses(
    poses: Sequence[tuple[int, np.ndarray]], seeds: Sequence[np.ndarray], info: ObjectInfo, points: np.ndarray
) -> list[_PoseCluster]:
    """Add each (frame index, pose) to the first cluster in range, or to a new one. Returns the largest first."""
    max_distance = CORRECT_ADD_THRESHOLD * info.diameter
    clusters = [_PoseCluster(T) for T in seeds]
    for frame_index, T in poses:
        clusters_in_range = (
            cluster
            for cluster in clusters
            if frame_index not in cluster.poses
            and compute_add_distance(T, cluster.T_reference, points, info.symmetry) < max_distance
        )
        cluster = next(clusters_in_range, None)
        if cluster is None:
            cluster = _PoseCluster(T)
            clusters.append(cluster)
        cluster.poses[frame_index] = T
    return sorted(clusters, key=lambda cluster: -len(cluster.poses))


def _list_deviations(cluster: _PoseCluster, T_reference: np.ndarray, info: ObjectInfo) -> list[np.ndarray]:
    return [compute_axis_errors(T, T_reference, info.center, info.symmetry) for T in cluster.poses.values()]


def _compute_mean_pose(cluster: _PoseCluster, info: ObjectInfo) -> np.ndarray:
    mean_error = np.mean(_list_deviations(cluster, cluster.T_reference, info), axis=0)
    mean_center = transform_points(cluster.T_reference, info.center) + mean_error[:3]
    T_mean = rotation_vectors_to_transforms(mean_error[3:], np.zeros(3)) @ cluster.T_reference
    T_mean[:3, 3] = mean_center - T_mean[:3, :3] @ info.center
    return T_mean


def _create_instance(cluster: _PoseCluster, info: ObjectInfo, scene_id: int, frame_count: int) -> StationaryInstance:
    T_mean = _compute_mean_pose(cluster, info)
    deviations = summarize_errors(_list_deviations(cluster, T_mean, info))
    assert deviations is not None
    return StationaryInstance(
        scene_id=scene_id,
        object_id=info.id,
        name=info.name,
        frame_count=frame_count,
        T_camera_object=T_mean,
        deviations=deviations,
    )
