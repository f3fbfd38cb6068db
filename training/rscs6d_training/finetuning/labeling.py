"""Labeling of a recording with the poses on which verification and independent observations agree."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from rscs6d_runtime.estimation.estimator import MAX_INSTANCES
from rscs6d_runtime.estimation.nms import compute_relative_add
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD
from rscs6d_runtime.pose import FrameContext, Pose, PoseContext, compute_camera_center

from ..runs.run import Run
from .recording import FrameRecord, ModelLabel, Recording
from .thorough_search import list_unrefuted_poses, search_rotated_frames

MIN_LABEL_SCORE = 0.9
"""A label needs this score even if the model's threshold is lower, because a thorough search makes more attempts."""
MIN_VOTE_SCORE = 0.5
MIN_VOTE_COUNT = 2
"""Each rotation of the frame that finds a pose with MIN_VOTE_SCORE is one vote. The adjacent frames are one more."""
MIN_LABELED_FRAME_COUNT = 3
"""An object that is confirmed in fewer frames is more likely absent than present, so it gets no labels."""
MAX_MOTION = 0.25
"""The ADD in diameters within which poses in two frames agree, after any known camera motion is compensated."""
MAX_MASK_OVERLAP = 0.5
"""Two poses explain the same pixels if their masks share a larger fraction of the smaller one."""


class Labeler:
    """Adds labels to `recording.index`.

    Args:
        recording: The frames, with the labels of any earlier round.
        initial_run: Verifies every label. It has not been trained on labels, so that errors cannot confirm themselves.
        thread_pool: Runs the searches of a frame.
    """

    def __init__(self, recording: Recording, initial_run: Run, thread_pool: Executor) -> None:
        self._recording = recording
        self._initial_run = initial_run
        self._thread_pool = thread_pool
        self._verifier = initial_run.create_estimator(min_score=max(initial_run.settings.min_score, MIN_LABEL_SCORE))
        self._records = [record for record in recording.index.records if not record.is_empty]
        empty_record = next((record for record in recording.index.records if record.is_empty), None)
        self._empty_frame = recording.read_frame(empty_record) if empty_record else None
        self._disputed_labels: dict[int, list[ModelLabel]] = {record.source_index: [] for record in self._records}

    def run_round(self, search_run: Run, iterations: Iterable[object]) -> None:
        """Search frames with `search_run`, propagate the labels to adjacent frames, and save the index.

        Args:
            search_run: The model that proposes poses.
            iterations: One frame is searched for each element. The frames without labels are first.
        """
        order = np.random.default_rng(0).permutation(len(self._records)).tolist()
        order.sort(key=lambda index: (bool(self._records[index].labels), self._records[index].search_count))
        for index, _ in zip(order, iterations, strict=False):
            self._search_frame(search_run, index)
        for records in (self._records, self._records[::-1]):
            for source_record, record in itertools.pairwise(records):
                self._propagate_labels(source_record, record)
        self._remove_rare_objects()
        self._recording.index.round_count += 1
        self._recording.save_index()

    def _search_frame(self, search_run: Run, index: int) -> None:
        record = self._records[index]
        frame = self._recording.read_frame(record)
        poses_by_rotation = search_rotated_frames(search_run, frame, self._thread_pool)
        # Refined together, the poses of different rotations compete, and duplicates take their median score.
        result = self._verifier.refine_priors(frame, list(itertools.chain(*poses_by_rotation)))
        confirmed = [pose for pose in result if self._has_enough_votes(pose, poses_by_rotation, index, frame)]
        record.search_count += 1
        for pose in list_unrefuted_poses(result):
            if pose in confirmed:
                self._add_label(record, frame, pose)
            else:
                _mark_undecided(record, pose)

    def _has_enough_votes(
        self, pose: Pose, poses_by_rotation: Sequence[Sequence[Pose]], index: int, frame: Frame
    ) -> bool:
        vote_count = sum(
            any(other.score >= MIN_VOTE_SCORE and is_same_pose(pose, other) for other in poses)
            for poses in poses_by_rotation
        )
        if vote_count != MIN_VOTE_COUNT - 1:
            return vote_count >= MIN_VOTE_COUNT
        adjacent_records = [self._records[other] for other in (index - 1, index + 1) if 0 <= other < len(self._records)]
        return any(self._transfer_poses([pose], frame, self._recording.read_frame(other)) for other in adjacent_records)

    def _propagate_labels(self, source_record: FrameRecord, record: FrameRecord) -> None:
        if not source_record.labels:
            return
        source_frame = self._recording.read_frame(source_record)
        frame = self._recording.read_frame(record)
        known_poses = restore_poses(record.labels, frame, self._initial_run)
        priors = [
            pose
            for pose in restore_poses(source_record.labels, source_frame, self._initial_run)
            if not any(is_same_pose(pose, known_pose) for known_pose in known_poses)
        ]
        for pose in self._transfer_poses(priors, source_frame, frame):
            self._add_label(record, frame, pose)

    def _transfer_poses(self, poses: Sequence[Pose], source_frame: Frame, frame: Frame) -> Sequence[Pose]:
        """Return the poses in `frame` that verification accepts near the `poses` of `source_frame`."""
        if not poses:
            return []
        T_camera_source = np.eye(4)
        if frame.T_base_camera is not None and source_frame.T_base_camera is not None:
            T_camera_source = np.linalg.inv(frame.T_base_camera) @ source_frame.T_base_camera
        priors = [
            replace(pose, T_camera_object=T_camera_source @ pose.T_camera_object) for pose in poses[:MAX_INSTANCES]
        ]
        result = self._verifier.refine_poses(frame, [(prior.object_id, prior.T_camera_object) for prior in priors])
        return [pose for pose in result if any(compute_relative_add(pose, prior) < MAX_MOTION for prior in priors)]

    def _add_label(self, record: FrameRecord, frame: Frame, pose: Pose) -> None:
        """Add `pose` unless it is known, or also in the empty cell. Labels that contradict each other are removed."""
        known_poses = restore_poses(record.labels, frame, self._initial_run)
        if any(is_same_pose(pose, known_pose) for known_pose in known_poses):
            return
        if self._empty_frame is not None and self._transfer_poses([pose], frame, self._empty_frame):
            return
        disputed_labels = self._disputed_labels[record.source_index]
        for label, known_pose in list(zip(record.labels, known_poses, strict=True)):
            if are_overlapping(pose, known_pose):
                record.labels.remove(label)
                disputed_labels.append(label)
        if any(are_overlapping(pose, other) for other in restore_poses(disputed_labels, frame, self._initial_run)):
            _mark_undecided(record, pose)
        else:
            record.labels.append(
                ModelLabel(pose.object_id, pose.T_camera_object.tolist(), float(pose.score), float(pose.visible_share))
            )

    def _remove_rare_objects(self) -> None:
        frame_counts = Counter(
            object_id for record in self._records for object_id in {label.object_id for label in record.labels}
        )
        for record in self._records:
            record.labels = [
                label for label in record.labels if frame_counts[label.object_id] >= MIN_LABELED_FRAME_COUNT
            ]


def restore_poses(labels: Sequence[ModelLabel], frame: Frame, run: Run) -> list[Pose]:
    """Convert the `labels` of an aligned `frame` to poses, which can be compared and drawn."""
    targets = {target.info.id: target for target in run.target_objects}
    frame_context = FrameContext(frame.intrinsics, frame.depth, frame.timestamp, frame.T_base_camera)
    return [
        Pose(
            object=targets[label.object_id].info,
            T_camera_object=np.array(label.T_camera_object),
            score=label.score,
            residual=np.nan,
            visible_share=label.visible_fraction,
            verified=True,
            _context=PoseContext(targets[label.object_id].mesh.as_display_mesh(), frame_context),
        )
        for label in labels
    ]


def is_same_pose(first: Pose, second: Pose) -> bool:
    """Return whether each pose would be correct if the other were the ground truth."""
    return compute_relative_add(first, second) < CORRECT_ADD_THRESHOLD


def are_overlapping(first: Pose, second: Pose) -> bool:
    """Return whether two poses of one frame explain the same pixels."""
    return bool((first.mask & second.mask).sum() > MAX_MASK_OVERLAP * min(first.mask.sum(), second.mask.sum()))


def _mark_undecided(record: FrameRecord, pose: Pose) -> None:
    record.undecided_centers.append(tuple(compute_camera_center(pose).tolist()))
