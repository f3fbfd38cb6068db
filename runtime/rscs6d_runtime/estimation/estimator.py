"""The estimator: from a frame to scored, verified poses."""

import math
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..atomic_io import PathLike
from ..backends.base import InferenceBackend
from ..backends.factory import BackendName, create_backend
from ..backends.warmup import warm_up_backend
from ..bundle.archive import read_bundle
from ..bundle.graph_inputs import build_detect_inputs
from ..bundle.manifest import ModelSettings
from ..errors import InputError
from ..geometry.intrinsics import Intrinsics
from ..gpu_frame import AnyFrame
from ..object_info import DisplayMesh, ObjectInfo
from ..pose import Pose, Poses
from .acceptance import accept_hypotheses
from .boxes import ObjectBox, create_box_candidates, parse_box
from .candidate_selection import RankedCandidates, rank_candidates
from .convergence import refine_unconverged_poses
from .frame_loader import FrameLoader, validate_frame_and_mask
from .hypotheses import Detections, RefinedHypothesis
from .missing_depth import diagnose_missing_depth
from .pipeline import FramePipeline
from .priors import PosePrior, parse_prior
from .search_region import SearchRegion
from .search_thresholds import SearchThresholds
from .stage_runner import StageRunner
from .workspace import WorkspaceBox

EXTRA_CANDIDATES_PER_OBJECT = 6
"""The number of candidates searched for each object, in addition to `max_instances`."""
MAX_INSTANCES = 40
"""The number of candidates that the detector returns."""
MAX_SEED_COUNT = 100
"""The number of `boxes` or `priors` that a call accepts."""


class FrameTrace(NamedTuple):
    """The result for one frame with the hypotheses behind it, from which training fits the score."""

    poses: Poses
    hypotheses: list[RefinedHypothesis]
    """The input of the final non-maximum suppression."""
    best_hypotheses: list[RefinedHypothesis]
    """Its survivors."""


class Estimator:
    """Runs the pipeline on any backend. It keeps no state between frames, and is thread-safe.

    Attributes:
        objects: The model's objects.
        bundle_id: The digest that identifies the bundle's contents; empty if the model is not from a bundle.
        min_score: The score threshold for a frame with depth.
        min_color_score: The score threshold for a frame without depth, at least `min_score`; None if the model
            requires depth.
        max_instances: The maximum number of poses returned for a frame.
        refinement: Whether poses are refined and verified.
    """

    def __init__(
        self,
        backend: InferenceBackend,
        objects: Sequence[ObjectInfo],
        meshes: Mapping[int, DisplayMesh],
        settings: ModelSettings,
        min_score: float | None = None,
        max_instances: int = 20,
        refinement: bool = True,
        search_thresholds: SearchThresholds | None = None,
    ) -> None:
        self.min_score = settings.min_score if min_score is None else min_score
        self.min_color_score = settings.min_color_score
        if self.min_color_score is not None:
            # An unverified pose must be at least as likely to be correct as a verified one.
            self.min_color_score = max(self.min_color_score, self.min_score) if min_score is None else min_score
        if not 0 <= self.min_score <= 1:
            raise InputError(f"min_score must be a probability from 0 to 1, got {self.min_score}.")
        if not 1 <= max_instances <= MAX_INSTANCES:
            raise InputError(f"max_instances must be from 1 to {MAX_INSTANCES}, got {max_instances}.")
        self.objects = tuple(objects)
        self.bundle_id = ""
        self.max_instances = max_instances
        self.refinement = refinement
        self._meshes = meshes
        self._focal_length = settings.focal_length
        self._center_step = settings.center_step
        self._search_thresholds = search_thresholds or SearchThresholds()
        self._loader = FrameLoader(backend)
        self._locks_by_process_id: dict[int, threading.Lock] = {}

    @property
    def backend(self) -> str:
        """The name of the backend that runs the graphs."""
        return self._loader.backend.name

    @property
    def score_thresholds(self) -> list[float]:
        """`min_score` and, if the model has one, `min_color_score`."""
        return [threshold for threshold in (self.min_score, self.min_color_score) if threshold is not None]

    def __call__(
        self,
        frame: AnyFrame,
        mask: np.ndarray | None = None,
        objects: Iterable[int | str] | None = None,
        workspace: WorkspaceBox | None = None,
        *,
        boxes: Iterable[ArrayLike | tuple[int | str, ArrayLike]] | None = None,
        max_latency_ms: float | None = None,
    ) -> Poses:
        """Estimate the poses in a frame.

        Args:
            frame: A `Frame` or, on the "tensorrt" backend, a `GpuFrame`.
            mask: A (height, width) array. A pose is accepted only if it is nonzero on most of the visible pixels.
            objects: The ids or names of the objects to search for; by default all.
            workspace: A pose is accepted only if the object's center is in this box. Needs `frame.T_base_camera`.
            boxes: Your own detections, which replace the detector's candidates. Each is (left, top, right, bottom) in
                pixels around one instance of any of `objects`, or a pair of an object's id or name and such a box.
            max_latency_ms: A time budget. When it is spent, the call returns the poses whose checks are complete, and
                sets `truncated`. A stage that has started is not interrupted.

        Returns:
            The accepted poses by descending score, with the rejected candidates.
        """
        deadline = _compute_deadline(max_latency_ms)
        self._validate_inputs(frame, mask)
        searched_objects = self.select_objects(objects)
        object_boxes = None if boxes is None else self._parse_boxes(boxes, frame, searched_objects)
        region = SearchRegion(frame, mask, workspace)
        return self._search_frame(frame, region, searched_objects, boxes=object_boxes, deadline=deadline).poses

    def refine_poses(self, frame: AnyFrame, priors: Iterable[tuple[int | str, ArrayLike]]) -> Poses:
        """Estimate the poses of instances whose approximate poses are known, such as parts in a fixture.

        A prior is no evidence. It competes with the pose network's hypotheses at its center, and passes the same tests
        as a detected pose, so a part that is missing is rejected, and one that is flipped is returned as it lies.

        Args:
            frame: A `Frame` or, on the "tensorrt" backend, a `GpuFrame`.
            priors: Pairs of an object's id or name and its 4×4 `T_camera_object` in meters.

        Returns:
            At most one accepted pose for each prior, by descending score, with the rejected ones.
        """
        self._validate_inputs(frame, None)
        pose_priors = [self._parse_prior(prior) for prior in _list_within_limit(priors, "priors")]
        searched_objects = self.select_objects(self.objects[prior.object_index].id for prior in pose_priors)
        region = SearchRegion(frame, None, None)
        with self._open_pipeline(frame, refinement=True) as pipeline:
            pipeline.detections = self._detect_candidates(pipeline, region, searched_objects)
            pipeline.search_priors(pose_priors, self._search_thresholds.primary_detection_score)
            pipeline.compensate_rgbd_offset()
            return self._build_result(pipeline, len(pose_priors), searched_objects, region)

    def trace_frame(
        self, frame: AnyFrame, detections: Detections | None = None, *, objects: Iterable[int | str] | None = None
    ) -> FrameTrace:
        """Estimate the poses in a frame as a call does, and also return the hypotheses.

        Args:
            frame: The frame to search.
            detections: Candidates that replace the detect stage's.
            objects: The ids or names of the objects to search for; by default all.
        """
        self._validate_inputs(frame, None)
        region = SearchRegion(frame, None, None)
        return self._search_frame(frame, region, self.select_objects(objects), detections=detections)

    def search_with_priors(
        self, frame: AnyFrame, region: SearchRegion, objects: tuple[ObjectInfo, ...], priors: Sequence[PosePrior]
    ) -> Poses:
        """Search a frame as a call does, and then at each of `priors` that the search did not reach.

        The result may exceed `max_instances` by the number of priors, so that the tracker can keep its tracks.
        """
        self._validate_inputs(frame, None)
        return self._search_frame(frame, region, objects, priors=priors).poses

    def refine_priors(self, frame: AnyFrame, priors: Sequence[Pose]) -> Poses:
        """Refine and verify the poses of a recent frame in a new one, without detection. Each keeps its `track_id`.

        The poses also keep that frame's network evidence, so the caller must test whether they are still consistent.
        """
        self._validate_inputs(frame, None)
        self.select_objects(pose.object_id for pose in priors)
        with self._open_pipeline(frame, refinement=True) as pipeline:
            pipeline.refine_tracked_poses(priors)
            pipeline.compensate_rgbd_offset()
            return self._build_result(pipeline, len(priors), self.objects, SearchRegion(frame, None, None))

    def select_objects(self, objects: Iterable[int | str] | None) -> tuple[ObjectInfo, ...]:
        """Resolve the `objects` argument of a call, which may also be a single id or name. None selects all objects."""
        if objects is None:
            return self.objects
        keys = [objects] if isinstance(objects, int | str) else objects
        return tuple(self.objects[index] for index in sorted({self._get_object_index(key) for key in keys}))

    def _get_lock(self) -> threading.Lock:
        """Return this process's lock. A lock inherited through `fork` may be held by a thread that was not copied."""
        return self._locks_by_process_id.setdefault(os.getpid(), threading.Lock())

    @contextmanager
    def _open_pipeline(self, frame: AnyFrame, refinement: bool, deadline: float = math.inf) -> Iterator[FramePipeline]:
        """Load `frame`, and reserve the backend for its pipeline until the context exits."""
        with self._get_lock():
            runner = StageRunner(self._loader, self.objects, self._meshes, frame, deadline)
            yield FramePipeline(runner, self._search_thresholds, refinement, self._center_step)

    def _search_frame(
        self,
        frame: AnyFrame,
        region: SearchRegion,
        searched_objects: tuple[ObjectInfo, ...],
        *,
        detections: Detections | None = None,
        boxes: Sequence[ObjectBox] | None = None,
        priors: Sequence[PosePrior] = (),
        deadline: float = math.inf,
    ) -> FrameTrace:
        with self._open_pipeline(frame, self.refinement, deadline) as pipeline:
            with pipeline.stop_at_deadline():
                pipeline.detections = detections or self._detect_candidates(pipeline, region, searched_objects)
                pipeline.search_candidates(self._rank_candidates(pipeline, boxes))
                if priors:
                    pipeline.search_priors(priors, self._search_thresholds.min_detection_score)
            with pipeline.stop_at_deadline():
                pipeline.compensate_rgbd_offset()
            poses = self._build_result(pipeline, self.max_instances + len(priors), searched_objects, region)
        return FrameTrace(poses, pipeline.pool.hypotheses, pipeline.checked_hypotheses)

    def _detect_candidates(
        self, pipeline: FramePipeline, region: SearchRegion, searched_objects: tuple[ObjectInfo, ...]
    ) -> Detections:
        object_mask = np.array([info in searched_objects for info in self.objects])
        detection_mask = region.build_detection_mask(max(info.diameter for info in self.objects))
        intrinsics = pipeline.runner.frame_context.intrinsics
        inputs = build_detect_inputs(intrinsics, self._focal_length, object_mask, detection_mask)
        return pipeline.runner.detect_candidates(inputs)

    def _rank_candidates(self, pipeline: FramePipeline, boxes: Sequence[ObjectBox] | None) -> RankedCandidates:
        """Rank the pipeline's candidates, or replace them by `boxes`, which are all primary."""
        if boxes is None:
            max_candidate_count = self.max_instances + EXTRA_CANDIDATES_PER_OBJECT * len(self.objects)
            return rank_candidates(pipeline.detections, max_candidate_count, self._search_thresholds)
        min_score = self._search_thresholds.primary_detection_score
        frame = pipeline.runner.frame_context
        pipeline.detections = create_box_candidates(pipeline.detections, boxes, self.objects, frame, min_score)
        indices = np.arange(len(boxes))
        return RankedCandidates(indices, primary=indices, secondary=indices[:0], truncated=False)

    def _parse_boxes(self, boxes: Iterable[Any], frame: AnyFrame, objects: tuple[ObjectInfo, ...]) -> list[ObjectBox]:
        """Pair each box with its own object if that is one of `objects`, or with all of them if it names none."""
        object_boxes = []
        for item in _list_within_limit(boxes, "boxes"):
            is_labeled = _is_labeled_item(item)
            corners = parse_box(item[1] if is_labeled else item, frame.intrinsics)
            box_objects = self.select_objects([item[0]]) if is_labeled else objects
            object_boxes += [ObjectBox(self.objects.index(info), corners) for info in box_objects if info in objects]
        return object_boxes

    def _parse_prior(self, item: Any) -> PosePrior:
        if not _is_labeled_item(item):
            raise InputError(
                f"priors contains a {type(item).__name__} that is not a pair of an object and a pose. "
                f"Pass [({self.objects[0].name!r}, T_camera_object), ...]."
            )
        object_index = self._get_object_index(item[0])
        return parse_prior(item[1], self.objects[object_index], object_index)

    def _validate_inputs(self, frame: AnyFrame, mask: np.ndarray | None) -> None:
        validate_frame_and_mask(frame, mask)
        if frame.depth is None and self.min_color_score is None:
            raise InputError(
                "This model needs depth, but frame.depth is None. Pass Frame(depth=..., depth_scale=...), "
                "or train with --model deep6dpose, which needs only color."
            )

    def _build_result(
        self,
        pipeline: FramePipeline,
        max_pose_count: int,
        searched_objects: tuple[ObjectInfo, ...],
        region: SearchRegion,
    ) -> Poses:
        runner = pipeline.runner
        min_score = self.min_score if runner.has_depth else self.min_color_score or 0
        # Objects that resemble a requested one are searched too, as its competitors.
        requested = [each for each in pipeline.checked_hypotheses if each.pose.object in searched_objects]
        accepted, rejected = accept_hypotheses(requested, min_score)
        rejected += [each for each in pipeline.list_unrefined_rejections() if each.pose.object in searched_objects]
        accepted = refine_unconverged_poses(runner, accepted, min_score)
        accepted, outside_region = region.partition_poses(runner.polish_poses(accepted))
        most_visible = sorted(accepted, key=lambda pose: -pose.visible_share)[:max_pose_count]
        return Poses(
            accepted=tuple(pose for pose in accepted if pose in most_visible),
            rejected=(*outside_region, *diagnose_missing_depth(rejected)),
            valid_depth_share=runner.compute_valid_depth_fraction(),
            truncated=pipeline.truncated or len(accepted) > max_pose_count,
            timings_ms=runner.timings_ms,
            objects=searched_objects,
            workspace=region.workspace,
        )

    def _get_object_index(self, key: int | str) -> int:
        for index, info in enumerate(self.objects):
            if key in (info.id, info.name):
                return index
        choices = ", ".join(f"{info.id} ({info.name})" for info in self.objects)
        raise InputError(f"This model has no object {key!r}. Choose from {choices}.")


class PoseEstimator(Estimator):
    """Estimates the poses of a bundle's objects in RGB-D frames or, with a `deep6dpose` bundle, in color frames.

    Args:
        bundle: A file written by `rscs6d export`.
        backend: A named backend either starts or raises BackendError. "auto" selects the fastest that starts, and the
            `backend` attribute reports which.
        min_score: The minimum score of an accepted pose; by default the bundle's threshold.
        max_instances: The maximum number of poses to return. Those with the highest `visible_share` are kept.
        intrinsics: The camera that will be used, so that the backend is built and warmed up before the first frame.
        refinement: If false, the networks' poses are returned unrefined and not `verified`, for comparison with papers.
    """

    def __init__(
        self,
        bundle: PathLike,
        backend: BackendName = "auto",
        min_score: float | None = None,
        max_instances: int = 20,
        intrinsics: Intrinsics | None = None,
        refinement: bool = True,
    ) -> None:
        contents = read_bundle(bundle)
        manifest = contents.manifest
        inference_backend = create_backend(contents, backend)
        super().__init__(
            inference_backend,
            manifest.objects,
            contents.meshes,
            manifest.settings,
            min_score=min_score,
            max_instances=max_instances,
            refinement=refinement,
        )
        self.bundle_id = manifest.id
        if intrinsics is not None:
            warm_up_backend(inference_backend, manifest, intrinsics)


def _compute_deadline(max_latency_ms: float | None) -> float:
    """Convert a time budget that starts now to a value of `time.perf_counter`."""
    if max_latency_ms is None:
        return math.inf
    if not max_latency_ms > 0:
        raise InputError(f"max_latency_ms must be greater than 0, got {max_latency_ms}. Pass None for no limit.")
    return time.perf_counter() + max_latency_ms / 1e3


def _list_within_limit(items: Iterable[Any], name: str) -> list[Any]:
    listed = list(islice(items, MAX_SEED_COUNT + 1))
    if len(listed) > MAX_SEED_COUNT:
        raise InputError(f"{name} has more than {MAX_SEED_COUNT} elements. Pass the best ones, or split the call.")
    return listed


def _is_labeled_item(item: Any) -> bool:
    """Return whether `item` is a pair whose first element is an object's id or name."""
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str | int | np.integer)
