"""The tracker: poses with persistent ids over a sequence of frames."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..estimation.competitors import contains_equivalent_pose
from ..estimation.estimator import Estimator
from ..estimation.frame_loader import validate_frame_and_mask
from ..estimation.priors import PosePrior
from ..estimation.search_region import SearchRegion
from ..estimation.workspace import WorkspaceBox
from ..frame import Frame
from ..gpu_frame import AnyFrame
from ..object_info import ObjectInfo
from ..pose import Pose, Poses, convert_to_graph_pose
from .degradation import compute_max_residual, is_track_degraded
from .track_store import CameraState, TrackStore

_DEFAULT_FRAME_PERIOD = 1 / 30
"""The interval, in seconds, assumed between frames without timestamps."""
_SEARCH_COUNT_AFTER_LOSS = 2
"""The number of frames after a loss that are searched in full, so that one bad frame costs no further poses."""


class PoseTracker:
    """Tracks objects through the frames of one camera, and adds a `track_id` to each pose.

    Call it like the estimator, with the frames in order, from one thread. Every returned pose is verified in its own
    frame, against its competitors. While all tracks are steady, a frame takes one refinement of their predictions.
    Otherwise it is searched as the estimator does, and the tracks only add candidates.

    Args:
        estimator: The estimator that detects, refines and verifies.
        detect_every: The interval, in frames, between searches, which find new objects and renew each track's
            evidence. A frame is also searched when nothing is tracked, or when a track degrades or is lost.
        memory: The time, in seconds, within which a lost object regains its id if it reappears near the same pose.
    """

    def __init__(self, estimator: Estimator, detect_every: int = 5, memory: float = 0.5) -> None:
        if detect_every < 1:
            raise InputError(f"detect_every must be at least 1, got {detect_every}.")
        if not memory >= 0:
            raise InputError(f"memory must be at least 0 seconds, got {memory}.")
        self.estimator = estimator
        self.detect_every = detect_every
        self._tracks = TrackStore(memory)
        self._timestamp = 0.0
        self._has_timestamp_and_base = (True, True)
        self._references: dict[int | None, Pose] = {}  # Each active track's pose in the last search.
        self._frames_until_search = 0
        self._pending_search_count = 0
        self._is_truncated = False

    def reset(self) -> None:
        """Remove every track, as after a pick or a cut in the video. Ids are not reused."""
        self._tracks.clear()

    def __call__(
        self,
        frame: AnyFrame,
        mask: np.ndarray | None = None,
        objects: Iterable[int | str] | None = None,
        workspace: WorkspaceBox | None = None,
    ) -> Poses:
        """Estimate the poses in the next frame. `mask`, `objects` and `workspace` apply to tracking and detection."""
        validate_frame_and_mask(frame, mask)
        region = SearchRegion(frame, mask, workspace)
        searched_objects = self.estimator.select_objects(objects)
        camera = self._update_camera_state(frame)
        if isinstance(frame, Frame) and frame.depth_intrinsics is not None:
            frame = frame.aligned()

        predictions = self._predict_tracks(camera, searched_objects)
        self._frames_until_search -= 1
        if self._is_search_due():
            result = self._search_frame(frame, region, searched_objects, predictions)
            return self._update_from_search(result, camera)

        refined = self.estimator.refine_priors(frame, predictions)
        poses, _ = region.partition_poses(refined)
        if self._are_tracks_steady(poses, predictions):
            return replace(
                refined,
                accepted=tuple(self._tracks.update_tracks(poses, camera)),
                rejected=(),
                truncated=self._is_truncated,
                objects=searched_objects,
                workspace=workspace,
            )
        expected_poses = self._list_expected_poses(predictions, refined, camera)
        result = self._search_frame(frame, region, searched_objects, expected_poses)
        return replace(self._update_from_search(result, camera), timings_ms=_sum_timings(refined, result))

    def _update_camera_state(self, frame: AnyFrame) -> CameraState:
        has_timestamp_and_base = (frame.timestamp is not None, frame.T_base_camera is not None)
        if has_timestamp_and_base != self._has_timestamp_and_base:
            self.reset()  # The tracks refer to another clock or another world frame.
        self._has_timestamp_and_base = has_timestamp_and_base
        self._timestamp = self._timestamp + _DEFAULT_FRAME_PERIOD if frame.timestamp is None else frame.timestamp
        return CameraState(self._timestamp, np.eye(4) if frame.T_base_camera is None else frame.T_base_camera)

    def _is_search_due(self) -> bool:
        return not self._tracks.active_ids or self._frames_until_search <= 0

    def _predict_tracks(self, camera: CameraState, objects: tuple[ObjectInfo, ...]) -> list[Pose]:
        """Predict the poses of the active tracks and, if there is capacity to resume them, of the lost ones."""
        track_ids = self._tracks.active_ids
        if len(track_ids) < self.estimator.max_instances:
            track_ids = [*track_ids, *self._tracks.list_lost_ids(camera)]
        return [pose for pose in self._tracks.predict_poses(track_ids, camera) if pose.object in objects]

    def _are_tracks_steady(self, poses: Sequence[Pose], predictions: Sequence[Pose]) -> bool:
        """Return whether `poses` continue exactly the active tracks, of which none is degraded."""
        predictions_by_id = {pose.track_id: pose for pose in predictions}
        return Counter(pose.track_id for pose in poses) == Counter(self._tracks.active_ids) and not any(
            is_track_degraded(pose, predictions_by_id[pose.track_id], self._references[pose.track_id]) for pose in poses
        )

    def _search_frame(
        self, frame: AnyFrame, region: SearchRegion, objects: tuple[ObjectInfo, ...], expected_poses: Sequence[Pose]
    ) -> Poses:
        """Search as the estimator does. A track adds a pose only if it fits the depth about as well as before."""
        priors = [
            PosePrior(
                self.estimator.objects.index(pose.object), convert_to_graph_pose(pose), compute_max_residual(pose)
            )
            for pose in expected_poses
        ]
        return self.estimator.search_with_priors(frame, region, objects, priors)

    def _list_expected_poses(self, predictions: Sequence[Pose], refined: Poses, camera: CameraState) -> list[Pose]:
        """Move each prediction to its refined pose, and add the track's previous pose in case the object stopped."""
        refined_poses = (*(rejection.pose for rejection in refined.rejected), *refined)
        transforms = {pose.track_id: pose.T_camera_object for pose in (*predictions, *refined_poses)}
        poses = [replace(pose, T_camera_object=transforms[pose.track_id]) for pose in predictions]
        predicted_ids = {pose.track_id for pose in predictions}
        track_ids = [track_id for track_id in self._tracks.active_ids if track_id in predicted_ids]
        previous_poses = self._tracks.predict_poses(track_ids, camera, extrapolate=False)
        return poses + [pose for pose in previous_poses if not contains_equivalent_pose(poses, pose)]

    def _update_from_search(self, result: Poses, camera: CameraState) -> Poses:
        """Assign track ids to the poses of a search, and schedule the next search."""
        previous_ids = set(self._tracks.active_ids)
        poses = self._tracks.update_tracks(result.accepted, camera)
        self._tracks.limit_active_tracks(self.estimator.max_instances)
        self._references = {pose.track_id: pose for pose in poses if pose.track_id in self._tracks.active_ids}
        self._is_truncated = result.truncated or len(poses) > len(self._references)
        is_track_lost = not previous_ids <= self._references.keys()
        self._pending_search_count = (
            _SEARCH_COUNT_AFTER_LOSS if is_track_lost else max(self._pending_search_count - 1, 0)
        )
        self._frames_until_search = 1 if self._pending_search_count else self.detect_every
        return replace(result, accepted=tuple(self._references.values()), truncated=self._is_truncated)


def _sum_timings(*results: Poses) -> dict[str, float]:
    timings_ms: Counter[str] = Counter()
    for result in results:
        timings_ms.update(result.timings_ms)
    return dict(timings_ms)
