"""Comparison of the poses from two implementations of one model, and validation of a bundle by its reference poses."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from ..assignment import assign_greedily
from ..atomic_io import PathLike
from ..backends.factory import BackendName
from ..bundle.archive import read_bundle
from ..bundle.manifest import ExpectedPose, ParityTolerances
from ..estimation.estimator import PoseEstimator
from ..object_info import CORRECT_ADD_THRESHOLD, ObjectInfo, compute_add_distance
from ..pose import Pose

AnyPose = Pose | ExpectedPose

UNIT_CUBE_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))


class StageParity(msgspec.Struct, frozen=True):
    """One stage compared with torch on the same inputs. A metric is None if the stage has no tensor for it."""

    stage: str
    failures: tuple[str, ...]
    mask_iou: float | None
    keypoint_overlap: float | None
    tensor_gaps: dict[str, float]
    """The median absolute error of each compared tensor."""


class Recall(msgspec.Struct, frozen=True):
    """The number of rendered instances, of any visibility, and how many of them torch and the bundle found."""

    instances: int
    torch: int
    bundle: int
    accepted: int
    """The number of the bundle's accepted poses."""
    false_poses: int
    """The number of those that are wrong."""


class Parity(msgspec.Struct, frozen=True, kw_only=True):
    """The result of a parity check.

    Errors are measured at the object's center, to the nearest symmetric pose. They are None if no pose was compared.
    """

    passed: bool
    failures: tuple[str, ...]
    backend: str
    frames: int
    compared: int
    median_mm: float | None
    p99_mm: float | None
    median_degrees: float | None
    p99_degrees: float | None
    gained: int
    lost: int
    moved: int
    """The number of compared pairs in which one pose would be incorrect if the other were the ground truth."""
    borderline: int
    """The number of unmatched poses whose score is near the threshold. They count as neither gained nor lost."""
    tolerances: ParityTolerances
    stages: tuple[StageParity, ...] = ()
    """Available only when comparing against a run, as is `recall`."""
    recall: Recall | None = None

    @property
    def changed(self) -> int:
        """The number of poses that were gained, lost or moved."""
        return self.gained + self.lost + self.moved


class _PoseError(NamedTuple):
    mm: float
    degrees: float
    moved: bool


def validate_bundle(bundle: PathLike, backend: BackendName = "auto") -> Parity:
    """Run a bundle on its reference frames, and compare with the poses that torch produced at export."""
    loaded_bundle = read_bundle(bundle)
    manifest = loaded_bundle.manifest
    estimator = PoseEstimator(bundle, backend=backend)
    # A bundle from release 0.1.0 also stores poses without depth that are below today's default threshold.
    min_score = min(estimator.score_thresholds)
    return compare_poses(
        ([pose for pose in case.poses if pose.score >= min_score] for case in manifest.reference_cases),
        map(estimator, loaded_bundle.reference_frames),
        manifest.objects,
        manifest.tolerances,
        estimator.score_thresholds,
        estimator.backend,
    )


def compare_poses(
    expected: Iterable[Sequence[AnyPose]],
    actual: Iterable[Sequence[AnyPose]],
    objects: Iterable[ObjectInfo],
    tolerances: ParityTolerances,
    thresholds: float | Sequence[float] = (),
    backend: str = "",
) -> Parity:
    """Compare two implementations' poses, frame by frame.

    The check passes if at least one pair of poses is compared, and both median errors and the number of gained, lost
    and moved poses are within `tolerances`.

    Args:
        expected: The reference poses of each frame.
        actual: The poses under test of each frame.
        objects: Every object that the poses refer to.
        tolerances: The limits.
        thresholds: The score thresholds that both implementations applied.
        backend: The backend name to report.
    """
    objects_by_id = {info.id: info for info in objects}
    frames = list(zip(expected, actual, strict=True))
    errors = []
    lost_scores = []
    gained_scores = []
    for expected_poses, actual_poses in frames:
        matches = _match_poses(expected_poses, actual_poses, objects_by_id)
        for expected_index, actual_index in matches.items():
            info = objects_by_id[expected_poses[expected_index].object_id]
            errors.append(_compute_pose_error(expected_poses[expected_index], actual_poses[actual_index], info))
        lost_scores += [pose.score for index, pose in enumerate(expected_poses) if index not in matches]
        gained_scores += [pose.score for index, pose in enumerate(actual_poses) if index not in matches.values()]

    borderline_gained = _count_borderline_scores(gained_scores, thresholds, tolerances.score)
    borderline_lost = _count_borderline_scores(lost_scores, thresholds, tolerances.score)
    median_mm, p99_mm = _compute_median_and_p99([error.mm for error in errors])
    median_degrees, p99_degrees = _compute_median_and_p99([error.degrees for error in errors])
    parity = Parity(
        passed=False,
        failures=(),
        backend=backend,
        frames=len(frames),
        compared=len(errors),
        median_mm=median_mm,
        p99_mm=p99_mm,
        median_degrees=median_degrees,
        p99_degrees=p99_degrees,
        gained=len(gained_scores) - borderline_gained,
        lost=len(lost_scores) - borderline_lost,
        moved=sum(error.moved for error in errors),
        borderline=borderline_gained + borderline_lost,
        tolerances=tolerances,
    )
    failures = _list_failures(parity)
    return msgspec.structs.replace(parity, passed=not failures, failures=tuple(failures))


def _list_failures(parity: Parity) -> list[str]:
    tolerances = parity.tolerances
    failures = []
    if parity.changed > round(tolerances.changed_fraction * parity.compared):
        counts = {"gained": parity.gained, "lost": parity.lost, "moved": parity.moved}
        failures += [f"poses {change}: {count}" for change, count in counts.items() if count]
    medians = (
        ("translation", parity.median_mm, tolerances.mm, " mm"),
        ("rotation", parity.median_degrees, tolerances.degrees, "°"),
    )
    for quantity, median, limit, unit in medians:
        if median is not None and not median <= limit:  # NaN fails too.
            failures.append(f"the median {quantity} error is {median:.3g}{unit}, above the limit of {limit:g}{unit}")
    if not parity.compared:
        failures.append("no pose was found by both implementations, so nothing was compared")
    return failures


def _count_borderline_scores(scores: Sequence[float], thresholds: float | Sequence[float], margin: float) -> int:
    return sum(bool((np.abs(np.subtract(thresholds, score)) < margin).any()) for score in scores)


def _compute_median_and_p99(values: Sequence[float]) -> tuple[float | None, float | None]:
    if not values:
        return None, None
    median, p99 = np.percentile(values, (50, 99)).tolist()
    return median, p99


def _get_matrix(pose: AnyPose) -> np.ndarray:
    return np.asarray(pose.T_camera_object, dtype=float).reshape(4, 4)


def _match_poses(
    expected_poses: Sequence[AnyPose], actual_poses: Sequence[AnyPose], objects_by_id: Mapping[int, ObjectInfo]
) -> dict[int, int]:
    """Greedily match poses of the same object whose centers are within half its diameter, the closest pair first.

    Returns:
        The index into `actual_poses` for each matched index into `expected_poses`.
    """
    pairs = []
    for (expected_index, expected), (actual_index, actual) in product(
        enumerate(expected_poses), enumerate(actual_poses)
    ):
        info = objects_by_id[expected.object_id]
        distance = np.linalg.norm((_get_matrix(expected) - _get_matrix(actual))[:3] @ (*info.center, 1))
        if expected.object_id == actual.object_id and distance < info.diameter / 2:
            pairs.append((distance, expected_index, actual_index))
    return assign_greedily((expected_index, actual_index) for _, expected_index, actual_index in sorted(pairs))


def _compute_pose_error(expected: AnyPose, actual: AnyPose, info: ObjectInfo) -> _PoseError:
    T_expected = _get_matrix(expected)
    T_actual = _get_matrix(actual)
    difference = (info.symmetry.find_nearest_pose(T_actual, T_expected) - T_expected)[:3]
    # Use the chordal distance: the arccosine of a float32 trace has an error of 0.03° near zero.
    angle = 2 * np.arcsin(min(1.0, float(np.linalg.norm(difference[:, :3])) / 8**0.5))
    box_corners = UNIT_CUBE_CORNERS * info.size + info.center
    add_distance = compute_add_distance(T_actual, T_expected, box_corners, info.symmetry)
    return _PoseError(
        mm=1000 * float(np.linalg.norm(difference @ (*info.center, 1))),
        degrees=float(np.degrees(angle)),
        moved=add_distance > CORRECT_ADD_THRESHOLD * info.diameter,
    )
