"""Accuracy of the `deep6dpose` model from meshes alone, through the exported bundle, on frames without depth.

    python benchmarks/color_only.py DATA [--work runs/color_only] [--minutes 78] [--variants pnp lie]

The variant "pnp" trains on LM-O's can and driller, and the others are fine-tuned from it. Each prints one line of JSON,
in which a pair is at the bundle's threshold and then without one. A later call reuses the runs and bundles in --work.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import cyclopts
import msgspec
import numpy as np
from rendered_views import render_visible_views

import rscs6d
from rscs6d.console import print_json
from rscs6d_runtime.pose import get_pose_context
from rscs6d_scenes.datasets.bop import GroundTruthInstance
from rscs6d_scenes.evaluation.recall import RecallAccumulator
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.view import View
from rscs6d_training.budget import Budget, BudgetTimer
from rscs6d_training.pipeline import run_training_pipeline
from rscs6d_training.runs.storage import create_run, load_run
from rscs6d_training.validation import create_match_references

OBJECT_IDS = [5, 8]
RENDER_COUNT = 300
FINE_TUNED_VARIANTS = {"pnp-dsac": ("pnp", 1), "lie": ("lie", 0)}
"""The pose head, and the fraction of the fine-tuning that is end to end."""
FINE_TUNING_LEARNING_RATE = 0.001


def main(
    data: Path,
    /,
    *,
    work: Path = Path("runs/color_only"),
    minutes: float = 78,
    fine_tuning_minutes: float = 6,
    variants: tuple[str, ...] = ("pnp", *FINE_TUNED_VARIANTS),
) -> None:
    """Train "pnp" for `minutes`, fine-tune each other variant for `fine_tuning_minutes`, and measure them."""
    if not (work / "pnp").exists():
        dataset = data / "lmo_frame"
        rscs6d.train(dataset=dataset, objects=OBJECT_IDS, model="deep6dpose", minutes=minutes, output=work / "pnp")
    for name in variants:
        run_directory = work / name
        bundle = work / f"{name}.rscs6d"
        if not run_directory.exists():
            fine_tune_run(work / "pnp", run_directory, *FINE_TUNED_VARIANTS[name], fine_tuning_minutes)
        if not bundle.exists():
            rscs6d.export(run_directory, output=bundle, ignore_verdict=True)
        estimators = [rscs6d.PoseEstimator(bundle), rscs6d.PoseEstimator(bundle, min_score=0)]
        driller = load_run(run_directory).target_objects[1]
        views = list(render_visible_views(driller, RENDER_COUNT))
        color_only_views = list(render_visible_views(driller, RENDER_COUNT, color_only=True))
        print_json(
            {
                "variant": name,
                "min_color_score": estimators[0].min_color_score,
                "renders": [evaluate_renders(estimator, driller, views) for estimator in estimators],
                "mild_renders": [evaluate_renders(estimator, driller, color_only_views) for estimator in estimators],
                "real": [evaluate_real_frames(bundle, data / "lmo_rgb", min_score) for min_score in (None, 0)],
                "poses_where_absent": {other: count_poses(estimators[0], data / other) for other in ("dragon", "cups")},
            }
        )


def fine_tune_run(source: Path, output: Path, head: str, end_to_end: float, minutes: float) -> None:
    """Continue training the run at `source` with another head or loss."""
    timer = BudgetTimer(Budget(minutes, None))
    run = load_run(source)
    training_config = msgspec.structs.replace(
        run.config.training, budget=timer.budget, learning_rate=FINE_TUNING_LEARNING_RATE, seed=1, end_to_end=end_to_end
    )
    run.model.config = replace(run.model.config, head=head)
    run_training_pipeline(create_run(output, run.target_objects, (), run.model, training_config, 0), timer)


def evaluate_renders(estimator: rscs6d.PoseEstimator, target_object: TargetObject, views: list[View]) -> dict[str, int]:
    """Count the views whose first instance has a pose that passes each metric."""
    accumulator = RecallAccumulator(create_match_references([target_object]))
    counts: Counter[str] = Counter()
    object_id = target_object.info.id
    for view in views:
        frame = replace(view.as_frame(), depth=None)
        T_camera_object = view.T_camera_unit[0] @ np.linalg.inv(target_object.T_object_unit)
        poses = estimator(frame, objects=[object_id])
        # A render may show other instances, so the first one's pose is that with the highest box IoU.
        box_ious = [
            compute_iou(render_box_mask(pose), render_box_mask(replace(pose, T_camera_object=T_camera_object)))
            for pose in poses
        ]
        matched_poses = [poses[int(np.argmax(box_ious))]] if poses else []
        accumulator.add_image(frame, matched_poses, [GroundTruthInstance(object_id, T_camera_object, None, True)])
        mask_ious = [compute_iou(pose.mask, view.instance_map == 0) for pose in matched_poses]
        for metric, ious in {"box": box_ious, "mask": mask_ious}.items():
            counts.update({f"{metric}_{min_iou}": int(max(ious, default=0) >= min_iou) for min_iou in (0.5, 0.9)})
    accuracy = accumulator.compute_accuracy()
    pose_2d_count = round(accuracy.pose_2d * accuracy.targets)
    return {"of": accuracy.targets, "pose_2d": pose_2d_count, "add": accuracy.correct, **counts}


def evaluate_real_frames(bundle: Path, dataset: Path, min_score: float | None) -> dict[str, object]:
    """Evaluate the bundle on a BOP dataset."""
    evaluation = rscs6d.evaluate(bundle, dataset, min_score=min_score)
    return {key: getattr(evaluation, key) for key in ("targets", "poses", "correct", "pose_2d", "ar_mssd", "ar_mspd")}


def count_poses(estimator: rscs6d.PoseEstimator, dataset: Path) -> int:
    """Count the poses that the estimator returns on a dataset's frames, without their depth."""
    return sum(len(estimator(replace(frame, depth=None))) for frame in rscs6d.FrameFolder(dataset))


def render_box_mask(pose: rscs6d.Pose) -> np.ndarray:
    """Render the pose's 2D bounding box as a boolean image."""
    left, top, right, bottom = pose.box
    intrinsics = get_pose_context(pose).frame.intrinsics
    mask = np.zeros((intrinsics.height, intrinsics.width), bool)
    mask[top:bottom, left:right] = True
    return mask


def compute_iou(first_mask: np.ndarray, second_mask: np.ndarray) -> float:
    """Compute the intersection over union of two boolean images."""
    return np.count_nonzero(first_mask & second_mask) / max(np.count_nonzero(first_mask | second_mask), 1)


if __name__ == "__main__":
    cyclopts.run(main)
