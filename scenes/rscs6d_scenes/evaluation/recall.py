"""Accumulation of pose errors over images into counts and recalls."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD

from ..datasets.bop import GroundTruthInstance
from .error_statistics import ErrorStatistics, summarize_errors
from .matching import (
    MatchCounts,
    ReferenceObject,
    ScoredPose,
    assign_rows,
    count_matches,
    match_poses,
    measure_pose_errors,
)
from .misses import DiscardedPose, MissBreakdown, classify_misses
from .pose_errors import BOP_THRESHOLDS, PoseErrors, convert_depth_to_range
from .tolerance import DEFAULT_TOLERANCE, Tolerance

AUC_MAX_ERROR = 0.1
"""In meters: the upper limit of the accuracy-threshold curve."""
TRANSLATION_AND_ROTATION_THRESHOLDS = (0.05, 5)
"""In meters and degrees."""
PROJECTION_THRESHOLD_PX = 5
BOX_IOU_ERROR_THRESHOLD = 0.5
MSPD_THRESHOLDS_PX = BOP_THRESHOLDS * 100


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """Counts and recalls. A recall is a fraction of `targets`, from 0 to 1, and None if there are no targets.

    Attributes:
        targets: The number of instances that must be found.
        correct: The number of targets with a correct pose.
        false_poses: The number of poses that are correct for no instance, duplicates included.
        misses: The targets without a correct pose, by cause.
        errors: The errors of the poses that are within the tolerance, or within an ADD of 0.1 of the diameter.
        add: Recall at ADD < 0.1 of the diameter.
        add_s: Recall at ADD-S < 0.1 of the diameter.
        add_or_s: ADD(-S): `add_s` for symmetric objects and `add` for the others.
        auc_add: Area under the ADD recall curve, up to 100 mm.
        auc_add_s: Area under the ADD-S recall curve, up to 100 mm.
        within_5cm_5deg: Recall at errors under 50 mm and 5°.
        projection_2d: Recall at a mean projection error under 5 px.
        pose_2d: Recall at a bounding box IoU over 0.5.
        ar_mssd: BOP's average recall of MSSD.
        ar_mspd: BOP's average recall of MSPD.
        ar_vsd: BOP's average recall of VSD. None unless every image has depth.
        ar: The mean of the three average recalls. None unless every image has depth.
    """

    targets: int
    correct: int
    false_poses: int
    misses: MissBreakdown = field(default_factory=MissBreakdown)
    errors: ErrorStatistics | None = None
    add: float | None = None
    add_s: float | None = None
    add_or_s: float | None = None
    auc_add: float | None = None
    auc_add_s: float | None = None
    within_5cm_5deg: float | None = None
    projection_2d: float | None = None
    pose_2d: float | None = None
    ar_mssd: float | None = None
    ar_mspd: float | None = None
    ar_vsd: float | None = None
    ar: float | None = None


_RECALL_NAMES = Accuracy.__annotations__.keys() - {"targets", "correct", "false_poses", "misses", "errors"}


class RecallAccumulator:
    """Accumulates accuracy one image at a time. Only instances of the objects in `references` are targets.

    `tolerance` decides the counts. The recalls keep the thresholds of the literature.
    """

    def __init__(self, references: Mapping[int, ReferenceObject], tolerance: Tolerance = DEFAULT_TOLERANCE) -> None:
        self._tolerance = tolerance
        self._references = references
        self._pose_errors = {object_id: PoseErrors(reference) for object_id, reference in references.items()}
        self._match_counts: dict[int, MatchCounts] = defaultdict(MatchCounts)
        self._recalled_counts: dict[int, Counter[str]] = defaultdict(Counter)
        self._misses: dict[int, MissBreakdown] = defaultdict(MissBreakdown)
        self._axis_errors: dict[int, list[np.ndarray]] = defaultdict(list)
        self._all_images_have_depth = True

    def add_image(
        self,
        frame: Frame,
        poses: Sequence[ScoredPose],
        ground_truth: Sequence[GroundTruthInstance],
        discarded_poses: Sequence[DiscardedPose] = (),
    ) -> list[GroundTruthInstance | None]:
        """Accumulate the poses of one image, and return the result of `match_poses` for them.

        `discarded_poses` affect only the causes of the misses.
        """
        matches = match_poses(poses, ground_truth, self._references, self._tolerance)
        for object_id, axis_errors in measure_pose_errors(poses, matches, ground_truth, self._references):
            self._axis_errors[object_id].append(axis_errors)
        depth = frame.depth_metres()
        self._all_images_have_depth &= depth is not None
        measured_ranges = None if depth is None else convert_depth_to_range(depth, frame.intrinsics)
        targets = self.select_targets(ground_truth)
        ranked_poses = sorted(poses, key=lambda pose: -pose.score)

        missed_targets = [target for target in targets if target not in matches]
        breakdowns = classify_misses(
            missed_targets, poses, discarded_poses, ground_truth, self._references, self._tolerance
        )
        for target, breakdown in breakdowns.items():
            self._misses[target.object_id] += breakdown

        for object_id in dict.fromkeys([*(pose.object_id for pose in poses), *self._references]):
            object_targets = [target for target in targets if target.object_id == object_id]
            object_matches = [match for pose, match in zip(poses, matches, strict=True) if pose.object_id == object_id]
            self._match_counts[object_id] += count_matches(object_matches, object_targets)

            # As in BOP, a recall considers at most as many poses as there are targets.
            gt_poses = [target.T_camera_object for target in object_targets]
            best_poses = [pose.T_camera_object for pose in ranked_poses if pose.object_id == object_id][: len(gt_poses)]
            if best_poses:
                errors = self._pose_errors[object_id]
                recalled = _count_recalled_targets(errors, best_poses, gt_poses, frame.intrinsics, measured_ranges)
                self._recalled_counts[object_id].update(recalled)
        return matches

    def select_targets(self, ground_truth: Iterable[GroundTruthInstance]) -> list[GroundTruthInstance]:
        """Return the instances that must be found."""
        return [instance for instance in ground_truth if instance.is_target and instance.object_id in self._references]

    def compute_accuracy(self, object_ids: Iterable[int] | None = None) -> Accuracy:
        """Compute the accuracy over `object_ids` (default: all objects)."""
        counts = MatchCounts()
        misses = MissBreakdown()
        axis_errors = []
        recalled_counts: Counter[str] = Counter()
        for object_id in self._match_counts if object_ids is None else object_ids:
            counts += self._match_counts[object_id]
            misses += self._misses[object_id]
            axis_errors += self._axis_errors[object_id]
            recalled_counts.update(self._recalled_counts[object_id])
        recalls: dict[str, float] = {}
        if counts.target_count:
            recalls = {name: recalled_counts[name] / counts.target_count for name in _RECALL_NAMES}
            recalls["ar"] = (recalls["ar_mssd"] + recalls["ar_mspd"] + recalls["ar_vsd"]) / 3
            if not self._all_images_have_depth:
                del recalls["ar"], recalls["ar_vsd"]
        return Accuracy(
            targets=counts.target_count,
            correct=counts.correct_count,
            false_poses=counts.false_pose_count,
            misses=misses,
            errors=summarize_errors(axis_errors),
            **recalls,
        )


def _count_recalled_targets(
    errors: PoseErrors,
    poses: list[np.ndarray],
    gt_poses: list[np.ndarray],
    intrinsics: Intrinsics,
    measured_ranges: np.ndarray | None,
) -> dict[str, float]:
    """Count the targets of one object that each metric recalls, by field name of `Accuracy`."""
    compute_errors = partial(_compute_pairwise_errors, poses, gt_poses)
    add = compute_errors(errors.compute_add)
    add_s = compute_errors(errors.compute_add_s)
    translation_and_rotation = compute_errors(errors.compute_translation_and_rotation_errors)
    projection = compute_errors(partial(errors.compute_projection_error, intrinsics=intrinsics))
    box_iou = compute_errors(partial(errors.compute_box_iou, intrinsics=intrinsics))
    mssd = compute_errors(errors.compute_mssd)
    mspd = compute_errors(partial(errors.compute_mspd, intrinsics=intrinsics))

    diameter = errors.reference.diameter
    counts = {
        "add": _count_assigned(add, [CORRECT_ADD_THRESHOLD * diameter]),
        "add_s": _count_assigned(add_s, [CORRECT_ADD_THRESHOLD * diameter]),
        "auc_add": _sum_auc(add),
        "auc_add_s": _sum_auc(add_s),
        "within_5cm_5deg": _count_assigned(
            (translation_and_rotation / TRANSLATION_AND_ROTATION_THRESHOLDS).max(axis=2), [1]
        ),
        "projection_2d": _count_assigned(projection, [PROJECTION_THRESHOLD_PX]),
        "pose_2d": _count_assigned(1 - box_iou, [BOX_IOU_ERROR_THRESHOLD]),
        "ar_mssd": _count_assigned(mssd, BOP_THRESHOLDS * diameter),
        "ar_mspd": _count_assigned(mspd, MSPD_THRESHOLDS_PX),
    }
    is_symmetric = errors.reference.symmetry != Symmetry()
    counts["add_or_s"] = counts["add_s" if is_symmetric else "add"]
    if measured_ranges is not None:
        vsd = _compute_pairwise_errors(
            (errors.render_range_image(T, intrinsics) for T in poses),
            [errors.render_range_image(T, intrinsics) for T in gt_poses],
            partial(errors.compute_vsd, measured_ranges=measured_ranges),
        )
        counts_by_tolerance = [_count_assigned(values, BOP_THRESHOLDS) for values in np.moveaxis(vsd, 2, 0)]
        counts["ar_vsd"] = float(np.mean(counts_by_tolerance))
    return counts


def _compute_pairwise_errors(
    estimates: Iterable[np.ndarray],
    ground_truth: Sequence[np.ndarray],
    compute_error: Callable[[np.ndarray, np.ndarray], object],
) -> np.ndarray:
    """Compute the (estimate_count, target_count, ...) array of `compute_error` results."""
    return np.array([[compute_error(estimate, target) for target in ground_truth] for estimate in estimates])


def _count_assigned(errors: np.ndarray, thresholds: Iterable[float]) -> float:
    """Count the targets that are assigned a pose, averaged over `thresholds`."""
    return float(np.mean([len(assign_rows(errors, threshold)) for threshold in thresholds]))


def _sum_auc(errors: np.ndarray) -> float:
    """Sum the targets' contributions to the area under the recall curve."""
    return float(sum(1 - errors[pair] / AUC_MAX_ERROR for pair in assign_rows(errors, AUC_MAX_ERROR).items()))
