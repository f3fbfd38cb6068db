"""Evaluation of a complete estimator on held-out frames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec
import numpy as np

from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.object_info import ObjectInfo
from rscs6d_scenes.datasets.bop import GroundTruthInstance, LabeledFrame
from rscs6d_scenes.evaluation.error_statistics import ErrorStatistics, summarize_errors
from rscs6d_scenes.evaluation.matching import (
    MatchCounts,
    ReferenceObject,
    count_matches,
    match_poses,
    measure_pose_errors,
)
from rscs6d_scenes.evaluation.misses import DiscardedPose
from rscs6d_scenes.evaluation.mistakes import Mistake, list_mistakes
from rscs6d_scenes.evaluation.tolerance import Tolerance
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.view import VGA_INTRINSICS, View, ViewSource

MIN_TARGET_VISIBILITY = 0.7
"""Recall counts the instances with at least this visible fraction."""
MAX_WORST_CASE_COUNT = 6
REGRESSION_TOLERANCE = 0.01


class TargetRecord(msgspec.Struct, frozen=True):
    """A ground-truth instance in the trained range, with its `distance` in diameters."""

    visible_fraction: float
    distance: float
    found: bool


class PredictionRecord(msgspec.Struct, frozen=True):
    """A refined pose, accepted or rejected."""

    score: float
    accepted: bool
    correct: bool


class WorstCase(NamedTuple):
    """A frame and its most severe mistake."""

    frame: Frame
    mistake: Mistake


class AccuracyCounts(msgspec.Struct, frozen=True):
    """An estimator's results on a set of frames.

    Attributes:
        frames: The number of frames.
        targets: The number of instances that are at least 70% visible.
        correct: The number of those with a correct accepted pose.
        accepted: The number of accepted poses.
        false_poses: The number of those that are wrong.
    """

    frames: int
    targets: int
    correct: int
    accepted: int
    false_poses: int

    def list_regressions(self, baseline: "AccuracyCounts") -> list[str]:
        """Describe the metrics that are over one percentage point worse than `baseline`'s on the same frames."""
        regressions = []
        if baseline.correct - self.correct > REGRESSION_TOLERANCE * baseline.targets:
            regressions.append("less accurate")
        if self.false_poses - baseline.false_poses > REGRESSION_TOLERANCE * baseline.accepted:
            regressions.append("wrong more often")
        return regressions

    def __str__(self) -> str:
        return f"{self.correct} of {self.targets} correct; {self.false_poses} of {self.accepted} accepted poses wrong"


@dataclass
class ValidationResult:
    """Accumulates an estimator's predictions and their matches with the ground truth.

    `axis_errors` has the results of `measure_pose_errors` for the accepted poses.
    """

    frame_count: int = 0
    targets: list[TargetRecord] = field(default_factory=list)
    predictions: list[PredictionRecord] = field(default_factory=list)
    worst_cases: list[WorstCase] = field(default_factory=list)
    axis_errors: list[tuple[int, np.ndarray]] = field(default_factory=list)
    match_counts: MatchCounts = field(default_factory=MatchCounts)

    def add_frame(
        self,
        estimator: Estimator,
        labeled_frame: LabeledFrame,
        references: Mapping[int, ReferenceObject],
        tolerance: float | None,
    ) -> None:
        """Run `estimator` on a frame. `tolerance` is the ADD in meters, or None for a tenth of the diameter."""
        frame, instances = labeled_frame
        accepted_poses = estimator(frame)
        refined_rejections = [rejection.pose for rejection in accepted_poses.rejected if rejection.pose.visible_share]
        poses = [*accepted_poses, *refined_rejections]
        matches = match_poses(poses, instances, references, Tolerance.from_add(tolerance))
        accepted_matches = matches[: len(accepted_poses)]

        predictions = [
            PredictionRecord(pose.score, accepted=index < len(accepted_poses), correct=matches[index] is not None)
            for index, pose in enumerate(poses)
        ]
        target_instances = [instance for instance in instances if instance.is_target]
        targets = _create_target_records(target_instances, accepted_matches, estimator.objects)
        visible_instances = [
            instance for instance in target_instances if (instance.visible_fraction or 0) >= MIN_TARGET_VISIBILITY
        ]

        self.frame_count += 1
        self.predictions += predictions
        self.targets += targets
        self.match_counts += count_matches(accepted_matches, visible_instances)
        self.axis_errors += measure_pose_errors(accepted_poses, accepted_matches, instances, references)

        discarded_poses = [DiscardedPose(each.pose, each.reason.value) for each in accepted_poses.rejected]
        mistakes = list_mistakes(
            accepted_poses, accepted_matches, discarded_poses, visible_instances, instances, references
        )
        if mistakes:
            cases = [*self.worst_cases, WorstCase(frame, mistakes[0])]
            self.worst_cases = sorted(cases, key=lambda case: -case.mistake.severity)[:MAX_WORST_CASE_COUNT]

    def summarize_errors(self, object_id: int | None = None) -> ErrorStatistics | None:
        """Compute the statistics of the errors of one object, or by default of all."""
        return summarize_errors([errors for each_id, errors in self.axis_errors if object_id in (None, each_id)])

    def list_visible_targets(self) -> list[TargetRecord]:
        """List the targets that count towards recall."""
        return [target for target in self.targets if target.visible_fraction >= MIN_TARGET_VISIBILITY]

    def count_accuracy(self) -> AccuracyCounts:
        """Summarize the frames that were added."""
        return AccuracyCounts(
            frames=self.frame_count,
            targets=self.match_counts.target_count,
            correct=self.match_counts.correct_count,
            accepted=self.match_counts.pose_count,
            false_poses=self.match_counts.false_pose_count,
        )


def validate_estimator(
    estimator: Estimator,
    target_objects: Sequence[TargetObject],
    frames: Iterable[LabeledFrame],
    tolerance: float | None,
) -> ValidationResult:
    """Run `estimator` on every frame. `tolerance` is the ADD in meters, or None for a tenth of the diameter."""
    references = create_match_references(target_objects)
    result = ValidationResult()
    for labeled_frame in frames:
        result.add_frame(estimator, labeled_frame, references, tolerance)
    return result


def create_match_references(target_objects: Sequence[TargetObject]) -> dict[int, ReferenceObject]:
    """Create `match_poses`'s references by object id."""
    return {
        target.info.id: ReferenceObject(target.mesh, target.info.symmetry, target.info.diameter)
        for target in target_objects
    }


def render_labeled_frames(
    source: ViewSource, seeds: Iterable[Sequence[int]], intrinsics: Intrinsics = VGA_INTRINSICS
) -> Iterator[LabeledFrame]:
    """Render one frame for each seed, lazily."""
    for seed in seeds:
        yield label_view(source.sample_frame(np.random.default_rng(seed), intrinsics), source.objects)


def label_view(view: View, target_objects: Sequence[TargetObject]) -> LabeledFrame:
    """Pair a view's frame with its ground truth. An instance outside its trained distance range is not a target."""
    instances = []
    for target, T_camera_object, visible_fraction in view.get_ground_truth(target_objects):
        min_distance, max_distance = target.info.distance
        is_target = min_distance <= _compute_distance(target.info, T_camera_object) <= max_distance
        instances.append(GroundTruthInstance(target.info.id, T_camera_object, visible_fraction, is_target))
    return view.as_frame(), instances


def remove_depth(labeled_frame: LabeledFrame) -> LabeledFrame:
    """Return a color-only copy of a labeled frame."""
    frame, instances = labeled_frame
    return replace(frame, depth=None, depth_scale=None), instances


def _create_target_records(
    instances: Sequence[GroundTruthInstance],
    accepted_matches: Sequence[GroundTruthInstance | None],
    objects: Sequence[ObjectInfo],
) -> list[TargetRecord]:
    info_by_id = {info.id: info for info in objects}
    records = []
    for instance in instances:
        info = info_by_id[instance.object_id]
        distance = _compute_distance(info, instance.T_camera_object) / info.diameter
        found = any(match is instance for match in accepted_matches)
        records.append(TargetRecord(instance.visible_fraction or 0, distance, found))
    return records


def _compute_distance(info: ObjectInfo, T_camera_object: np.ndarray) -> float:
    return float(np.linalg.norm(T_camera_object[:3] @ (*info.center, 1)))
