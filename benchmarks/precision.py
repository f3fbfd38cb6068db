"""The error of accepted poses before and after the polish stage, and the coverage of `Pose.covariance`.

    python benchmarks/precision.py RUN [--frames 300] [--distance 0.5] [--sensors d435 training] [--data DATASET]

Each sensor, or the BOP dataset, prints one line of JSON for the refined poses and one for the polished poses. The
polish stage has no weights, so it is added to a run that lacks it. Errors are those of the bounding box's center.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Literal

import cv2
import cyclopts
import numpy as np
from rendered_views import BENCHMARK_RNG_STREAM
from scipy.stats import chi2

from rscs6d import Frame, Pose
from rscs6d.console import print_json
from rscs6d_runtime.covariance import compute_pose_error
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD, compute_add_distance
from rscs6d_runtime.pose import get_pose_context
from rscs6d_scenes.datasets.bop import GroundTruthInstance, LabeledFrame, read_split
from rscs6d_scenes.rendering.sensor_noise import sample_rgbd_offsets
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import VGA_INTRINSICS, sample_tile_camera
from rscs6d_training.runs.run import Run
from rscs6d_training.runs.storage import load_run
from rscs6d_training.validation import MIN_TARGET_VISIBILITY, label_view, remove_depth

Sensor = Literal["d435", "training", "color"]

TILE_SIZE = 256
"""Renders are tiles of a VGA image, which saves time."""
SCENE_RADIUS = 1.0
"""In diameters."""

# A calibrated D435 at 640×480, by Intel's formula for the RMS error: z² × subpixel / (focal length × baseline).
D435_SUBPIXEL_ERROR = 0.08
D435_FOCAL_LENGTH = 390
D435_BASELINE = 0.05
D435_NOISE_BLUR_SIGMA = 3
"""In color pixels. The noise is correlated over about the matching window of 7×7 depth pixels."""

COVERAGE_CHI_SQUARE = chi2.ppf(0.95, 6)


def main(
    run: Path,
    /,
    *,
    frames: int = 300,
    distance: float = 0.5,
    sensors: tuple[Sensor, ...] = ("d435", "training"),
    data: Path | None = None,
) -> None:
    """Measure `run` on `frames` renders at `distance` meters for each of `sensors`, or on the test split of `data`."""
    loaded_run = load_run(run)
    loaded_run.model.config = replace(loaded_run.model.config, has_polish=True)
    estimator = loaded_run.create_estimator()
    sources: dict[str, Iterable[LabeledFrame]]
    if data:
        sources = {data.name: ((image.read_frame(), image.instances or ()) for image in read_split(data, "test"))}
    else:
        sources = {sensor: render_frames(loaded_run, sensor, distance) for sensor in sensors}
    for name, labeled_frames in sources.items():
        for stage, statistics in measure_errors(estimator, islice(labeled_frames, frames)).items():
            print_json({"source": name, "poses": stage, **statistics})


def render_frames(run: Run, sensor: Sensor, distance: float) -> Iterator[LabeledFrame]:
    """Render the same endless sequence of scenes for every sensor."""
    source = SyntheticViewSource(run.target_objects)
    for index in count():
        rng = np.random.default_rng((0, index, BENCHMARK_RNG_STREAM))
        scene = source.sampler.sample_scene(rng, index % len(run.target_objects), "target", SCENE_RADIUS)
        intrinsics, R_off_axis = sample_tile_camera(rng, VGA_INTRINSICS.fx, TILE_SIZE)
        (rgbd_offset,) = sample_rgbd_offsets(rng, 1)
        scene = replace(scene, distance=distance)
        view = source.render_scene(rng, scene, intrinsics, VGA_INTRINSICS.fx, R_off_axis, rgbd_offset)
        if sensor == "d435":
            view = replace(view, depth=simulate_d435(rng, view.ground_truth_depth))
        if view.visible_fractions[0] >= MIN_TARGET_VISIBILITY:
            labeled_frame = label_view(view, run.target_objects)
            yield remove_depth(labeled_frame) if sensor == "color" else labeled_frame


def simulate_d435(rng: np.random.Generator, depth: np.ndarray) -> np.ndarray:
    """Add correlated noise to (h, w) `depth` in meters, and round it to millimeters."""
    noise = cv2.GaussianBlur(rng.standard_normal(depth.shape, np.float32), (0, 0), D435_NOISE_BLUR_SIGMA)
    std = depth**2 * (D435_SUBPIXEL_ERROR / (D435_FOCAL_LENGTH * D435_BASELINE))
    return (depth + noise / noise.std() * std).round(3)


def measure_errors(estimator: Estimator, labeled_frames: Iterable[LabeledFrame]) -> dict[str, dict[str, float]]:
    """Summarize the errors of the correct accepted poses, before and after the polish stage."""
    pairs: dict[str, list[tuple[Pose, np.ndarray]]] = {"refined": [], "polished": []}
    for frame, instances in labeled_frames:
        for refined, polished, T_true in _match_poses(estimator, frame, instances):
            pairs["refined"].append((refined, T_true))
            if get_pose_context(polished).information is not None:
                pairs["polished"].append((polished, T_true))
    return {stage: _summarize_errors(stage_pairs) for stage, stage_pairs in pairs.items() if stage_pairs}


def _match_poses(
    estimator: Estimator, frame: Frame, instances: Sequence[GroundTruthInstance]
) -> Iterator[tuple[Pose, Pose, np.ndarray]]:
    """Yield each correct accepted pose before and after the polish stage, with its ground truth."""
    trace = estimator.trace_frame(frame)
    for pose in trace.poses:
        for instance in instances:
            T_true = instance.T_camera_object
            if instance.object_id == pose.object_id and _compute_add(pose, T_true) < CORRECT_ADD_THRESHOLD:
                candidates = (each.pose for each in trace.best_hypotheses if each.pose.object_id == pose.object_id)
                yield min(candidates, key=lambda each: _compute_add(each, pose.T_camera_object)), pose, T_true


def _compute_add(pose: Pose, T_camera_object: np.ndarray) -> float:
    """Compute ADD in diameters."""
    vertices = get_pose_context(pose).mesh.vertices
    distance = compute_add_distance(T_camera_object, pose.T_camera_object, vertices, pose.object.symmetry)
    return distance / pose.object.diameter


def _summarize_errors(pairs: Sequence[tuple[Pose, np.ndarray]]) -> dict[str, float]:
    millimeters = []
    degrees = []
    is_covered = []
    for pose, T_true in pairs:
        T_nearest = pose.object.symmetry.find_nearest_pose(T_true, pose.T_camera_object)
        error = compute_pose_error(pose.T_camera_object, T_nearest)
        millimeters.append(1000 * np.linalg.norm((T_nearest - pose.T_camera_object) @ (*pose.object.center, 1)))
        degrees.append(np.degrees(np.linalg.norm(error[3:])))
        is_covered.append(error @ np.linalg.solve(pose.covariance, error) < COVERAGE_CHI_SQUARE)
    statistics = {
        "median_mm": np.median(millimeters),
        "median_degrees": np.median(degrees),
        "p95_mm": np.percentile(millimeters, 95),
        "p95_degrees": np.percentile(degrees, 95),
        "coverage": np.mean(is_covered),
    }
    return {"pose_count": len(pairs), **{name: round(float(value), 3) for name, value in statistics.items()}}


if __name__ == "__main__":
    cyclopts.run(main)
