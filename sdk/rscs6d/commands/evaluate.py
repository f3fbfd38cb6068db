"""The `evaluate` command."""

from pathlib import Path

from rscs6d_runtime.backends.factory import BackendName
from rscs6d_scenes.evaluation import evaluator
from rscs6d_scenes.evaluation.error_statistics import TABLE_COLUMNS
from rscs6d_scenes.evaluation.misses import MissBreakdown
from rscs6d_scenes.evaluation.recall import Accuracy
from rscs6d_scenes.evaluation.repeatability import Repeatability

from ..console import print_json, print_table, show_progress_bar
from ._help import inherit_parameter_help
from ._options import JsonFlag, SourceFlags
from ._parsing import parse_object_ids, parse_tolerance

_COUNT_LABELS = {"targets": "Targets", "correct": "Correct", "false_poses": "False poses"}
_MISS_LABELS = {
    "not_proposed": "Missed: not proposed",
    "wrong_pose": "Missed: wrong pose",
    "rejected": "Missed: located but rejected",
}
_RECALL_LABELS = {
    "add": "ADD < 0.1 d, %",
    "add_s": "ADD-S < 0.1 d, %",
    "add_or_s": "ADD(-S) < 0.1 d, %",
    "auc_add": "ADD AUC, %",
    "auc_add_s": "ADD-S AUC, %",
    "within_5cm_5deg": "5 cm 5°, %",
    "projection_2d": "2D projection, %",
    "pose_2d": "2D pose, %",
    "ar_mssd": "AR MSSD, %",
    "ar_mspd": "AR MSPD, %",
    "ar_vsd": "AR VSD, %",
    "ar": "BOP AR, %",
}
_COLUMNS_PER_TABLE = 9
_MAX_PRINTED_MISTAKES = 5


@inherit_parameter_help(evaluator.evaluate)
def evaluate(
    source: Path,
    /,
    *,
    data: Path,
    split: str | None = None,
    objects: str | None = None,
    tolerance: str | None = None,
    min_score: float | None = None,
    refinement: bool = True,
    backend: BackendName = "auto",
    overlays: Path | None = None,
    results: Path | None = None,
    flags: SourceFlags | None = None,
    json: JsonFlag = False,
) -> None:
    """Measure accuracy on a BOP dataset, or repeatability on a recording of stationary objects.

    Args:
        objects: The source's object ids to evaluate, like 1,5. Default: all.
        tolerance: The errors below which a pose is correct: mm and degrees, like 2,1, or an ADD in mm, like 2.
            Default: an ADD of a tenth of the diameter.
    """
    with show_progress_bar() as progress:
        evaluation = evaluator.evaluate(
            source,
            data,
            split=split,
            objects=parse_object_ids(objects),
            tolerance=parse_tolerance(tolerance),
            min_score=min_score,
            refinement=refinement,
            backend=backend,
            overlays=overlays,
            results=results,
            options=flags.create_source_options() if flags else None,
            progress=progress,
        )
    if json:
        print_json(evaluation)
        return
    print(
        f"{evaluation.poses} poses in {evaluation.images} images, "
        f"of which {evaluation.labelled_images} have ground truth."
    )
    print(f"Score threshold: {_format_thresholds(evaluation)}")
    if evaluation.labelled_images:
        print(f"Tolerance: {evaluation.tolerance}")
        _print_evaluation(evaluation)
        _print_errors(evaluation)
        _print_mistakes(evaluation)
    if evaluation.repeatability is not None:
        _print_repeatability(evaluation.repeatability)
        if not overlays:
            print("To inspect the poses visually, add --overlays DIRECTORY.")


def _format_thresholds(evaluation: evaluator.Evaluation) -> str:
    if evaluation.min_score is None:
        return "none"
    color_text = "" if evaluation.min_color_score is None else f", or {evaluation.min_color_score:g} without depth"
    return f"{evaluation.min_score:g}{color_text}"


def _print_errors(evaluation: evaluator.Evaluation) -> None:
    for object_id, accuracy in evaluation.objects.items():
        if accuracy.errors is not None:
            title = f"\nErrors of {accuracy.errors.pose_count} poses of #{object_id}, along the camera's axes"
            print_table(accuracy.errors.format_rows(), header=["", *TABLE_COLUMNS], title=title)


def _print_mistakes(evaluation: evaluator.Evaluation) -> None:
    worst_images = sorted(evaluation.mistakes, key=lambda image: (-image.false_poses, -image.missed))
    rows = [
        (f"Scene {image.scene_id}, image {image.image_id}", image.descriptions[0])
        for image in worst_images[:_MAX_PRINTED_MISTAKES]
    ]
    if rows:
        print_table(rows, title="\nWorst cases")


def _print_repeatability(repeatability: Repeatability) -> None:
    if not repeatability.instances:
        print("No object has the same pose in most unlabeled frames, so repeatability was not measured.")
        return
    for instance in repeatability.instances:
        position = ", ".join(f"{value:.3f}" for value in instance.T_camera_object[:3, 3])
        title = (
            f"\nRepeatability of {instance.name} at ({position}) m in scene {instance.scene_id}, "
            f"found in {instance.deviations.pose_count} of {instance.frame_count} frames"
        )
        print_table(instance.deviations.format_rows(include_bias=False), header=["", *TABLE_COLUMNS], title=title)
    print(f"\nPoses of no stationary instance: {repeatability.other_pose_count}")


def _print_evaluation(evaluation: evaluator.Evaluation) -> None:
    columns: list[tuple[str, Accuracy]] = [("All", evaluation)]
    if len(evaluation.objects) > 1:
        columns += [(f"#{object_id}", accuracy) for object_id, accuracy in evaluation.objects.items()]
    for start in range(0, len(columns), _COLUMNS_PER_TABLE):
        _print_accuracy_table(dict(columns[start : start + _COLUMNS_PER_TABLE]))


def _print_accuracy_table(accuracy_by_heading: dict[str, Accuracy]) -> None:
    accuracies = list(accuracy_by_heading.values())
    rows = [[label, *(getattr(accuracy, name) for accuracy in accuracies)] for name, label in _COUNT_LABELS.items()]
    if any(accuracy.correct < accuracy.targets for accuracy in accuracies):
        rows += _list_miss_rows([accuracy.misses for accuracy in accuracies])
    for name, label in _RECALL_LABELS.items():
        recalls = [getattr(accuracy, name) for accuracy in accuracies]
        if any(recall is not None for recall in recalls):
            rows.append([label, *("-" if recall is None else f"{100 * recall:.1f}" for recall in recalls)])
    print_table(rows, header=["", *accuracy_by_heading])


def _list_miss_rows(breakdowns: list[MissBreakdown]) -> list[list[object]]:
    """List a row for each cause of a miss, and then an indented row for each rejection reason that occurred."""
    rows = [[label, *(getattr(misses, name) for misses in breakdowns)] for name, label in _MISS_LABELS.items()]
    for reason in dict.fromkeys(reason for misses in breakdowns for reason in misses.rejection_reasons):
        rows.append([f"  {reason}", *(misses.rejection_reasons.get(reason, 0) for misses in breakdowns)])
    return rows
