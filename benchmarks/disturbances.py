"""Wrong poses and recall of a bundle under ordinary disturbances of a labeled RGB-D dataset in the BOP layout.

    python benchmarks/disturbances.py BUNDLE DATA [--frames 50] [--repeats 2] [--seed 0] [--sequence] [--json]

Each trial disturbs one instance, which alone counts in recall. Any accepted pose that matches no instance is wrong. The
exit status is 1 if a row misses its requirement.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import cyclopts
import frame_disturbances as disturb
import numpy as np

from rscs6d import Frame, InputError, Pose, PoseEstimator, Poses, PoseTracker, RejectionReason
from rscs6d.console import print_json
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_runtime.estimation.depth_scale import MIN_REPORTED_SCALE_ERROR, estimate_depth_correction
from rscs6d_runtime.estimation.nms import compute_relative_add
from rscs6d_runtime.mask_rendering import render_depth_patch
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD
from rscs6d_scenes.datasets.bop import GroundTruthInstance, LabeledImage, read_models, read_split
from rscs6d_scenes.evaluation.estimate_sources import BundleEstimateSource
from rscs6d_scenes.evaluation.matching import ReferenceObject, match_poses
from rscs6d_scenes.evaluation.tolerance import Tolerance

Disturbance = Callable[[disturb.Scene, np.random.Generator], Frame]

REPEAT_TOLERANCE = Tolerance(translation_mm=1, rotation_degrees=0.5)
MIN_REPEATABLE_FRACTION = 0.95
MIN_SEQUENCE_FRACTION = 58 / 60
MIN_MEASURED_PIXEL_COUNT = 50
"""An instance with depth on fewer pixels is not disturbed."""
DOCTOR_FRAME_COUNT = 5
DOCTOR_DEPTH_SCALES = (0.85, 0.95, 0.97, 1, 1.03, 1.05, 1.15)
RECOVERY_FRAME_COUNT = 2
PICTURE_FRAME_COUNT = 3


@dataclass(frozen=True)
class EstimatorCase:
    """Disturbances of single frames, and the requirement under them."""

    name: str
    disturbances: tuple[Disturbance, ...]
    max_wrong_fraction: float = 0
    min_recall: float = 0
    requires_repeatability: bool = False


ESTIMATOR_CASES = (
    EstimatorCase("occlusion", (disturb.occlude_with_patch, disturb.crop_through_instance), 0.005, 0.85),
    EstimatorCase(
        "color",
        (disturb.convert_to_gray, disturb.darken_color, disturb.overexpose_color, disturb.swap_color_channels),
        min_recall=0.9,
    ),
    EstimatorCase(
        "rounding",
        (disturb.add_color_noise, disturb.add_depth_noise, disturb.crop_few_pixels),
        requires_repeatability=True,
    ),
    EstimatorCase("depth_mismatch", (disturb.shift_depth, disturb.replace_depth), max_wrong_fraction=0.02),
    EstimatorCase("depth_scale", (disturb.scale_depth,)),
)


@dataclass
class Row:
    """The counts of one kind of disturbance.

    Attributes:
        counts: "trials" is the number of frames, "found" that in which the instance got a correct pose, "poses" the
            number of accepted poses and "wrong" that of the wrong ones. Some rows have more.
    """

    name: str
    counts: Counter[str] = field(default_factory=Counter)
    passed: bool = True


@dataclass(frozen=True, eq=False)
class Trial:
    """A scene with its ground truth, by the bundle's object ids, and the estimator's poses without a disturbance."""

    scene: disturb.Scene
    instance: GroundTruthInstance
    instances: Sequence[GroundTruthInstance]
    clean_poses: Poses


class DisturbanceBenchmark:
    """Runs the rows on one bundle and one dataset. Each row has its own random stream."""

    def __init__(self, bundle: Path, data: Path, frame_count: int, repeat_count: int, seed: int) -> None:
        self._estimator = PoseEstimator(bundle)
        self._meshes = read_bundle(bundle).meshes
        self._repeat_count = repeat_count
        self._seed = seed
        self._references: dict[int, ReferenceObject] = {}
        self._bundle_ids: dict[int, int] = {}
        models = read_models(data)
        for info in self._estimator.objects:
            for dataset_id, reference in BundleEstimateSource(self._estimator, models, [info.id]).references.items():
                self._references[info.id] = reference
                self._bundle_ids[dataset_id] = info.id
        self._images = [image for image in read_split(data) if self._list_instances(image)]
        self._trials = list(self._create_trials(frame_count))
        if len(self._trials) < 2:
            raise InputError(f"{data} needs at least 2 labeled RGB-D frames with an object of {bundle}.")

    def run_clean(self) -> Row:
        """Count the poses without a disturbance."""
        row = Row("clean")
        for trial in self._trials:
            self._count_poses(row, trial.clean_poses, trial)
        return replace(row, passed=not row.counts["wrong"])

    def run_mask(self) -> Row:
        """Exclude the instance by a mask. Neither the estimator nor a tracker that follows it may return it."""
        row = Row("mask")
        for trial in self._trials:
            mask = disturb.build_excluding_mask(trial.scene)
            for estimate_poses in (self._estimator, self._start_tracker(trial)):
                self._count_poses(row, estimate_poses(trial.scene.frame, mask), trial)
        return replace(row, passed=not (row.counts["found"] or row.counts["wrong"]))

    def run_estimator_case(self, case: EstimatorCase) -> Row:
        """Apply each disturbance of `case` to each frame."""
        row = Row(case.name)
        rng = self._create_rng(case.name)
        for trial, disturbance, _ in product(self._trials, case.disturbances, range(self._repeat_count)):
            poses = self._estimator(disturbance(trial.scene, rng))
            self._count_poses(row, poses, trial)
            row.counts["scale_mismatch"] += any(
                each.reason is RejectionReason.SCALE_MISMATCH for each in poses.rejected
            )
            if case.requires_repeatability:
                clean = [GroundTruthInstance(pose.object_id, pose.T_camera_object) for pose in trial.clean_poses]
                row.counts["repeats"] += len(clean)
                row.counts["repeatable"] += sum(
                    map(bool, match_poses(poses, clean, self._references, REPEAT_TOLERANCE))
                )
        counts = row.counts
        row.passed = (
            counts["wrong"] <= case.max_wrong_fraction * counts["poses"]
            and counts["found"] >= case.min_recall * counts["trials"]
            and counts["repeatable"] >= MIN_REPEATABLE_FRACTION * counts["repeats"]
        )
        return row

    def run_doctor(self) -> Row:
        """Test that the estimate which `doctor` reports names each wrong depth scale, and not the correct one."""
        row = Row("doctor_depth_scale")
        for depth_scale in DOCTOR_DEPTH_SCALES:
            frames = [replace(each.scene.frame, depth_scale=depth_scale) for each in self._trials[:DOCTOR_FRAME_COUNT]]
            correction = estimate_depth_correction(self._estimator, frames) or 1
            is_reported = abs(math.log(correction)) > MIN_REPORTED_SCALE_ERROR
            row.counts.update(trials=1, diagnosed=int(is_reported == (depth_scale != 1)))
        return replace(row, passed=row.counts["diagnosed"] == row.counts["trials"])

    def run_tracker_picture(self) -> Row:
        """Replace a tracked instance by a flat picture of it."""
        row = Row("tracker_picture")
        rng = self._create_rng(row.name)
        for trial in self._trials:
            tracker = self._start_tracker(trial)
            frame = disturb.flatten_instance(trial.scene, rng)
            without_instance = replace(
                trial, instances=[each for each in trial.instances if each is not trial.instance]
            )
            estimated = self._estimator(frame)
            for _ in range(PICTURE_FRAME_COUNT):
                poses = tracker(frame)
                self._count_poses(row, poses, without_instance)
                self._count_unconfirmed(row, poses, estimated, without_instance)
        return replace(row, passed=not row.counts["wrong"])

    def run_tracker_jump(self) -> Row:
        """Cut from one frame of the dataset to another."""
        row = Row("tracker_jump")
        for trial, next_trial in zip(self._trials, [*self._trials[1:], self._trials[0]], strict=True):
            self._count_recovery(row, self._start_tracker(trial), next_trial)
        return _grade_recovery(row)

    def run_tracker_bad_frame(self) -> Row:
        """Insert one frame with a gross disturbance, on which a wrong pose counts only if the estimator rejects it."""
        row = Row("tracker_bad_frame")
        rng = self._create_rng(row.name)
        for trial, disturbance in product(self._trials, (disturb.occlude_with_patch, disturb.shift_depth)):
            tracker = self._start_tracker(trial)
            frame = disturbance(trial.scene, rng)
            self._count_unconfirmed(row, tracker(frame), self._estimator(frame), trial)
            self._count_recovery(row, tracker, trial)
        return _grade_recovery(row)

    def run_tracker_sequence(self) -> Row:
        """Track through all frames, as a video of one instance. "one_id" counts the frames of its most frequent id."""
        row = Row("tracker_sequence")
        tracker = PoseTracker(self._estimator)
        frame_counts: Counter[int | None] = Counter()
        for image in self._images:
            poses = tracker(image.read_frame())
            matches = match_poses(poses, self._list_instances(image), self._references)
            frame_counts.update(pose.track_id for pose, match in zip(poses, matches, strict=True) if match)
            row.counts.update(trials=1, found=int(any(matches)), poses=len(poses), wrong=matches.count(None))
        row.counts["one_id"] = max(frame_counts.values(), default=0)
        is_held = row.counts["one_id"] / row.counts["trials"] >= MIN_SEQUENCE_FRACTION
        return replace(row, passed=is_held and not row.counts["wrong"])

    def _create_rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self._seed, *name.encode()])

    def _list_instances(self, image: LabeledImage) -> list[GroundTruthInstance]:
        known = [instance for instance in image.instances or () if instance.object_id in self._bundle_ids]
        return [replace(instance, object_id=self._bundle_ids[instance.object_id]) for instance in known]

    def _create_trials(self, frame_count: int) -> Iterator[Trial]:
        rng = self._create_rng("trials")
        images = [self._images[index] for index in rng.permutation(len(self._images))[:frame_count]]
        frames = [replace(image.read_frame().aligned(), timestamp=None) for image in images]
        for index, (image, frame) in enumerate(zip(images, frames, strict=True)):
            instances = self._list_instances(image)
            targets = [instance for instance in instances if instance.is_target]
            if frame.depth is None or not targets:
                continue
            instance = targets[rng.integers(len(targets))]
            region, depth = render_depth_patch(
                self._meshes[instance.object_id], instance.T_camera_object, frame.intrinsics
            )
            silhouette = np.zeros(frame.depth.shape, bool)
            silhouette[region] = depth > 0
            if np.count_nonzero(frame.depth[silhouette]) >= MIN_MEASURED_PIXEL_COUNT:
                scene = disturb.Scene(frame, silhouette, other_frame=frames[index - 1])
                yield Trial(scene, instance, instances, self._estimator(frame))

    def _start_tracker(self, trial: Trial) -> PoseTracker:
        tracker = PoseTracker(self._estimator)
        tracker(trial.scene.frame)
        return tracker

    def _count_poses(self, row: Row, poses: Sequence[Pose], trial: Trial) -> bool:
        """Add one frame to `row`, and return whether the trial's instance was found."""
        matches = match_poses(poses, trial.instances, self._references)
        is_found = trial.instance in matches
        row.counts.update(trials=1, found=int(is_found), poses=len(poses), wrong=matches.count(None))
        return is_found

    def _count_unconfirmed(self, row: Row, tracked: Poses, estimated: Poses, trial: Trial) -> None:
        """Count the tracker's wrong poses that the estimator does not return too."""
        matches = match_poses(tracked, trial.instances, self._references)
        row.counts["unconfirmed"] += sum(
            match is None and all(compute_relative_add(pose, other) > CORRECT_ADD_THRESHOLD for other in estimated)
            for pose, match in zip(tracked, matches, strict=True)
        )

    def _count_recovery(self, row: Row, tracker: PoseTracker, trial: Trial) -> None:
        """Show the tracker the clean frame, in which it must soon find the instance if the estimator does."""
        is_found = False
        for _ in range(RECOVERY_FRAME_COUNT):
            poses = tracker(trial.scene.frame)
            is_found = self._count_poses(row, poses, trial)
            self._count_unconfirmed(row, poses, trial.clean_poses, trial)
        is_detectable = trial.instance in match_poses(trial.clean_poses, trial.instances, self._references)
        row.counts["unrecovered"] += is_detectable and not is_found


def _grade_recovery(row: Row) -> Row:
    return replace(row, passed=not (row.counts["unconfirmed"] or row.counts["unrecovered"]))


def measure_disturbances(
    bundle: Path, data: Path, frames: int = 50, repeats: int = 2, seed: int = 0, sequence: bool = False
) -> Iterator[Row]:
    """Yield the rows of the benchmark. See `main` for the arguments."""
    benchmark = DisturbanceBenchmark(bundle, data, frames, repeats, seed)
    yield benchmark.run_clean()
    if sequence:
        yield benchmark.run_tracker_sequence()
        return
    yield benchmark.run_mask()
    yield from map(benchmark.run_estimator_case, ESTIMATOR_CASES)
    yield benchmark.run_doctor()
    yield benchmark.run_tracker_picture()
    yield benchmark.run_tracker_jump()
    yield benchmark.run_tracker_bad_frame()


def main(
    bundle: Path,
    data: Path,
    *,
    frames: int = 50,
    repeats: int = 2,
    seed: int = 0,
    sequence: bool = False,
    json: bool = False,
) -> None:
    """Measure a bundle's wrong poses and recall under disturbances.

    Args:
        bundle: A file written by `rscs6d export`.
        data: A labeled RGB-D dataset in the BOP layout, whose frames have one size.
        frames: The largest number of frames to disturb, drawn at random.
        repeats: The number of trials of each frame under each disturbance of the estimator.
        seed: Selects the frames and the disturbances.
        sequence: Track through the whole dataset as a video, instead of disturbing it.
        json: Print one JSON document instead of a table.
    """
    rows = []
    for row in measure_disturbances(bundle, data, frames, repeats, seed, sequence):
        rows.append(row)
        if not json:
            counts = ", ".join(f"{name} {count}" for name, count in row.counts.items())
            print(f"{row.name:20}{'passed' if row.passed else 'FAILED':8}{counts}", flush=True)
    if json:
        print_json({row.name: {"passed": row.passed, **row.counts} for row in rows})
    sys.exit(0 if all(row.passed for row in rows) else 1)


if __name__ == "__main__":
    cyclopts.run(main)
