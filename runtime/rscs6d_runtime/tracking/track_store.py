"""Data association: the assignment of track ids to poses across frames."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..assignment import assign_greedily
from ..estimation.nms import compute_relative_add
from ..object_info import CORRECT_ADD_THRESHOLD
from ..pose import Pose, compute_camera_center
from .motion_model import MotionModel

MAX_REIDENTIFICATION_ADD = 0.5
"""A detection within this ADD, in diameters, of a track's predicted pose takes that track's id."""
MAX_CORRECTION_DISTANCE = 0.25
"""So does one whose center is within this distance, in diameters, at any rotation: it corrects a flipped track."""


@dataclass(frozen=True, eq=False)
class CameraState:
    """The time and the camera pose of a frame. Without `T_base_camera`, the world frame is the camera frame."""

    timestamp: float
    T_world_camera: np.ndarray


@dataclass(frozen=True, eq=False)
class _Track:
    pose: Pose
    motion: MotionModel

    def predict_pose(self, camera: CameraState, extrapolate: bool) -> Pose:
        T_world_object = self.motion.predict_pose(camera.timestamp) if extrapolate else self.motion.T_world_object
        return replace(self.pose, T_camera_object=np.linalg.inv(camera.T_world_camera) @ T_world_object)


class TrackStore:
    """The active tracks and the recently lost ones. A track id is never reused.

    Attributes:
        max_lost_seconds: How long a lost track is retained.
        active_ids: The tracks that had a pose in the last frame. Continued tracks precede new ones.
    """

    def __init__(self, max_lost_seconds: float) -> None:
        self.max_lost_seconds = max_lost_seconds
        self.active_ids: list[int] = []
        self._tracks: dict[int, _Track] = {}
        self._id_counter = itertools.count(1)

    def clear(self) -> None:
        """Remove every track."""
        self.active_ids = []
        self._tracks = {}

    def limit_active_tracks(self, max_count: int) -> None:
        """Mark all but the first `max_count` active tracks as lost."""
        self.active_ids = self.active_ids[:max_count]

    def list_lost_ids(self, camera: CameraState) -> list[int]:
        """List the tracks that are inactive but still retained at the camera's timestamp."""
        return [
            track_id
            for track_id, track in self._tracks.items()
            if track_id not in self.active_ids
            and 0 <= camera.timestamp - track.motion.timestamp <= self.max_lost_seconds
        ]

    def predict_poses(self, track_ids: Sequence[int], camera: CameraState, extrapolate: bool = True) -> list[Pose]:
        """Predict the tracks' poses in the camera frame. Without `extrapolate`, assume that the objects stopped."""
        return [self._tracks[track_id].predict_pose(camera, extrapolate) for track_id in track_ids]

    def update_tracks(self, poses: Sequence[Pose], camera: CameraState) -> list[Pose]:
        """Make one frame's poses the active tracks.

        Args:
            poses: One pose per instance. One without a `track_id` continues the nearest track, or starts a new one.
            camera: The frame's time and camera pose.

        Returns:
            The poses, each with its `track_id`, by descending score.
        """
        self._remove_expired_tracks(camera)
        matched_ids = self._match_tracks(poses, camera)
        track_ids = [pose.track_id or matched_ids.get(pose) or next(self._id_counter) for pose in poses]
        previous_ids = set(self.active_ids)
        self.active_ids = sorted(track_ids, key=lambda track_id: track_id not in previous_ids)
        poses = [self._record_pose(pose, track_id, camera) for pose, track_id in zip(poses, track_ids, strict=True)]
        return sorted(poses, key=lambda pose: -pose.score)

    def _remove_expired_tracks(self, camera: CameraState) -> None:
        retained_ids = (*self.active_ids, *self.list_lost_ids(camera))
        self._tracks = {track_id: self._tracks[track_id] for track_id in retained_ids}

    def _match_tracks(self, poses: Sequence[Pose], camera: CameraState) -> dict[Pose, int]:
        """Greedily assign the tracks without a pose to the poses without a track, by ascending ADD.

        An active track at a pose takes precedence over a lost one.
        """
        pairs = []
        for track_id in sorted(self._tracks.keys() - {pose.track_id for pose in poses}):
            expected_poses = [self._tracks[track_id].predict_pose(camera, extrapolate) for extrapolate in (True, False)]
            for pose in (pose for pose in poses if pose.track_id is None):
                distance = min(_compute_association_distance(pose, expected) for expected in expected_poses)
                has_precedence = track_id in self.active_ids and distance < CORRECT_ADD_THRESHOLD
                if distance <= MAX_REIDENTIFICATION_ADD:
                    pairs.append((not has_precedence, distance, pose, track_id))
        pairs.sort(key=lambda pair: pair[:2])
        return assign_greedily((pose, track_id) for _, _, pose, track_id in pairs)

    def _record_pose(self, pose: Pose, track_id: int, camera: CameraState) -> Pose:
        """Update or create the track, and return `pose` with its id, at the symmetry nearest to the last pose."""
        T_camera_object = pose.T_camera_object
        track = self._tracks.get(track_id)
        if track is None:
            T_world_object = camera.T_world_camera @ T_camera_object
            motion = MotionModel(T_world_object, np.array(pose.object.center), camera.timestamp)
        else:
            T_camera_previous = np.linalg.inv(camera.T_world_camera) @ track.motion.T_world_object
            T_camera_object = pose.object.symmetry.find_nearest_pose(T_camera_object, T_camera_previous)
            motion = track.motion.add_measurement(camera.T_world_camera @ T_camera_object, camera.timestamp)
        pose = replace(pose, T_camera_object=T_camera_object, track_id=track_id)
        self._tracks[track_id] = _Track(pose, motion)
        return pose


def _compute_association_distance(pose: Pose, expected: Pose) -> float:
    """Compute the ADD in diameters, limited to `MAX_REIDENTIFICATION_ADD` for poses of one object at one center."""
    distance = compute_relative_add(pose, expected)
    if MAX_REIDENTIFICATION_ADD < distance < math.inf:
        center_distance = math.dist(compute_camera_center(pose), compute_camera_center(expected))
        if center_distance < MAX_CORRECTION_DISTANCE * pose.object.diameter:
            return MAX_REIDENTIFICATION_ADD
    return distance
