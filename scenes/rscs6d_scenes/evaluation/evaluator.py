"""Evaluation of a bundle, or of a BOP results file, on a BOP dataset or an unlabeled recording."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from rscs6d_runtime.atomic_io import PathLike, create_atomically, require_new_path
from rscs6d_runtime.backends.factory import BackendName
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.estimation.estimator import PoseEstimator
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.image_io import encode_jpeg
from rscs6d_runtime.pose import Pose
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_runtime.sources.factory import SourceOptions, open_source
from rscs6d_runtime.sources.image_directory import FrameFolder
from rscs6d_runtime.visualization import draw_poses

from ..datasets.bop import LabeledImage, list_labeled_images, read_models
from ..datasets.bop_results import Estimate, write_results
from .estimate_sources import UNKNOWN_OBJECT_ID, BundleEstimateSource, EstimateSource, FileEstimateSource
from .matching import MatchCounts, count_matches
from .mistakes import Mistake, draw_ground_truth, list_mistakes
from .recall import Accuracy, RecallAccumulator
from .repeatability import Repeatability, RepeatabilityAccumulator
from .tolerance import Tolerance

RESULTS_FILE_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class ImageErrors:
    """An image with missed targets or false poses.

    Attributes:
        scene_id: The BOP scene id.
        image_id: The image id within the scene.
        missed: The number of missed targets.
        false_poses: The number of false poses.
        descriptions: A sentence for each mistake, with its ground truth and its error, the most severe first.
    """

    scene_id: int
    image_id: int
    missed: int
    false_poses: int
    descriptions: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, kw_only=True)
class Evaluation(Accuracy):
    """The accuracy over all objects, with the attributes of `Accuracy`.

    Attributes:
        images: The number of images.
        labelled_images: The number of images with ground truth.
        poses: The number of estimated poses. Poses in images without ground truth are counted only here.
        objects: The accuracy of each object, by the dataset's ids.
        mistakes: The images with a missed target or a false pose.
        tolerance: The errors below which a pose counts as correct.
        min_score: The score threshold, or None if every row of a results file was used.
        min_color_score: A bundle's threshold for frames without depth, or None if it requires depth.
        repeatability: The scatter of the poses in the images without ground truth, or None if there are none.
    """

    images: int
    labelled_images: int
    poses: int
    objects: dict[int, Accuracy]
    mistakes: tuple[ImageErrors, ...]
    tolerance: Tolerance
    min_score: float | None
    min_color_score: float | None
    repeatability: Repeatability | None


def evaluate(
    source: PathLike,
    data: PathLike,
    *,
    split: str | None = None,
    sensor: str | None = None,
    objects: Sequence[int] | None = None,
    tolerance: float | Sequence[float] | None = None,
    min_score: float | None = None,
    refinement: bool = True,
    backend: BackendName = "auto",
    overlays: PathLike | None = None,
    results: PathLike | None = None,
    options: SourceOptions | None = None,
    progress: ProgressCallback | None = None,
) -> Evaluation:
    """Measure the accuracy of a bundle, or of a BOP results file, on a BOP dataset.

    On frames without ground truth, measure the repeatability of the poses of stationary objects.

    Args:
        source: A bundle, or a BOP results file (.csv).
        data: The dataset's root directory, or a recording, a ROS bag or a directory of frames from a fixed camera.
        split: The name of the split's directory. Default: the test split.
        sensor: In a dataset with several sensors, the suffix of one: xyz for gray_xyz/ and scene_gt_xyz.json.
        objects: The source's object ids to evaluate. Default: all.
        tolerance: The errors below which a pose is correct: mm and degrees, like (2, 1), or an ADD in mm. Default: an
            ADD of a tenth of the diameter.
        min_score: Ignore poses with a lower score. Default: a bundle's own threshold, or every row of a file.
        refinement: Refine a bundle's poses. Without refinement, the networks' poses are evaluated.
        backend: The inference backend that runs the bundle.
        overlays: A new directory for an annotated copy of each image.
        results: A new BOP results file to write.
        options: The options of a frame source in `data`.
        progress: Called with a description and the completed fraction.
    """
    validated_tolerance = Tolerance.from_option(tolerance)
    for output_path in (overlays, results):
        if output_path:
            require_new_path(output_path)
    options = options or SourceOptions()
    with _open_images(data, split, replace(options, sensor=sensor or options.sensor)) as images:
        estimate_source: EstimateSource
        if Path(source).suffix.lower() not in RESULTS_FILE_SUFFIXES:
            estimator = PoseEstimator(source, backend=backend, min_score=min_score, refinement=refinement)
            has_ground_truth = isinstance(images, list) and any(image.instances is not None for image in images)
            models = read_models(data, for_metrics=True) if has_ground_truth else None
            estimate_source = BundleEstimateSource(estimator, models, objects)
        elif isinstance(images, list):
            estimate_source = FileEstimateSource(source, data, images, objects, min_score)
        else:
            raise InputError(f"A results file requires a BOP dataset, but {data} is a recording. Pass a bundle.")
        with create_atomically(overlays) if overlays else nullcontext() as overlay_directory:
            evaluation, estimates = _evaluate_images(
                estimate_source, images, validated_tolerance, overlay_directory, progress or ignore_progress
            )
    if results:
        write_results(results, (estimate for estimate in estimates if estimate.object_id != UNKNOWN_OBJECT_ID))
    return evaluation


@contextmanager
def _open_images(data: PathLike, split: str | None, options: SourceOptions) -> Iterator[Iterable[LabeledImage]]:
    """Yield a list for a dataset or an image directory, and otherwise an iterator over the frames of a recording."""
    if split is not None:
        yield list_labeled_images(FrameFolder(data, options.intrinsics, options.depth_scale, split, options.sensor))
        return
    with open_source(data, options) as frames:
        if isinstance(frames, FrameFolder):
            yield list_labeled_images(frames)
        elif getattr(frames, "live", False):
            raise InputError(f"data must be finite, but {data} is a live camera. Record it with `rscs6d record`.")
        else:
            yield (_wrap_frame(frame, index) for index, frame in enumerate(frames))


def _wrap_frame(frame: Frame, index: int) -> LabeledImage:
    return LabeledImage(scene_id=0, image_id=index, instances=None, read_frame=lambda: frame)


def _evaluate_images(
    estimate_source: EstimateSource,
    images: Iterable[LabeledImage],
    tolerance: Tolerance,
    overlay_directory: Path | None,
    report_progress: ProgressCallback,
) -> tuple[Evaluation, list[Estimate]]:
    references = estimate_source.references
    accumulator = RecallAccumulator(references, tolerance)
    repeatability = RepeatabilityAccumulator()
    all_estimates: list[Estimate] = []
    image_errors = []
    is_labeled: list[bool] = []
    for index, image in enumerate(images):
        report_progress(f"Evaluating image {index + 1}", index / len(images) if isinstance(images, list) else 0)
        frame = image.read_frame()
        estimates, discarded_poses, get_poses = estimate_source.get_estimates(image, frame)
        all_estimates += estimates
        is_labeled.append(image.instances is not None)
        is_false = [False] * len(estimates)
        mistakes = []
        if image.instances is None:
            repeatability.add_image(image.scene_id, get_poses())
        else:
            matches = accumulator.add_image(frame, estimates, image.instances, discarded_poses)
            is_false = [match is None for match in matches]
            targets = accumulator.select_targets(image.instances)
            mistakes = list_mistakes(estimates, matches, discarded_poses, targets, image.instances, references)
            if mistakes:
                image_errors.append(_create_image_errors(image, count_matches(matches, targets), mistakes))
        if overlay_directory:
            overlay_path = overlay_directory / f"{image.scene_id:06d}_{image.image_id:06d}.jpg"
            _write_overlay(overlay_path, frame, get_poses(), is_false, mistakes)
    evaluation = Evaluation(
        **vars(accumulator.compute_accuracy()),
        images=len(is_labeled),
        labelled_images=sum(is_labeled),
        poses=len(all_estimates),
        objects={object_id: accumulator.compute_accuracy([object_id]) for object_id in references},
        mistakes=tuple(image_errors),
        tolerance=tolerance,
        min_score=estimate_source.min_score,
        min_color_score=estimate_source.min_color_score,
        repeatability=repeatability.compute_repeatability(),
    )
    return evaluation, all_estimates


def _create_image_errors(image: LabeledImage, counts: MatchCounts, mistakes: Sequence[Mistake]) -> ImageErrors:
    descriptions = tuple(mistake.description for mistake in mistakes)
    return ImageErrors(image.scene_id, image.image_id, counts.missed_count, counts.false_pose_count, descriptions)


def _write_overlay(
    path: Path, frame: Frame, poses: Sequence[Pose], is_false: Sequence[bool], mistakes: Sequence[Mistake]
) -> None:
    marked_poses = [_mark_false(pose) if false else pose for pose, false in zip(poses, is_false, strict=True)]
    image = draw_poses(frame.rgb, marked_poses)
    for mistake in mistakes:
        draw_ground_truth(image, frame.intrinsics, mistake)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encode_jpeg(image))


def _mark_false(pose: Pose) -> Pose:
    return replace(pose, object=msgspec.structs.replace(pose.object, name=f"FALSE {pose.name}"))
