"""Accuracy from meshes alone, through the exported bundle at its default threshold.

    python benchmarks/accuracy.py DATA driller [more rows] [--work runs/accuracy] [--minutes M]

DATA holds the datasets that docs/benchmarks.md lists. Each row trains its own model in --work, which a later call
reuses, and prints one line of JSON.
"""

import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import cv2
import cyclopts
import msgspec
import numpy as np
from rendered_views import BENCHMARK_RNG_STREAM, render_visible_views

import rscs6d
from rscs6d.console import print_json
from rscs6d_export.tolerances import Precision
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.rendering.view import View
from rscs6d_training.runs.storage import load_run
from rscs6d_training.validation import label_view, validate_estimator

RENDER_COUNT = 500
PILE_COUNT = 100
PILE_INSTANCE_COUNT = 20
HARD_NEGATIVE_VIEW_COUNT = 100


@dataclass(frozen=True)
class BenchmarkRow:
    """One model to train, and the data to test it on."""

    source: str
    """A dataset or a mesh, relative to DATA."""
    minutes: float
    train_options: dict[str, Any] = field(default_factory=dict)
    negative_datasets: tuple[str, ...] = ("ycbv", "cups")
    """Datasets that show none of the row's objects."""
    test_data: Literal["real", "renders", "piles"] = "real"


ROWS = {
    "ape": BenchmarkRow("ape", 20),
    "driller": BenchmarkRow("driller", 15, negative_datasets=("ycbv", "cups", "dragon")),
    "paper": BenchmarkRow("driller", 60, {"model": "paper"}, ("ycbv", "cups", "dragon")),
    "dragon": BenchmarkRow("dragon", 20, {"objects": [1]}),
    "cube": BenchmarkRow("dragon", 15, {"objects": [2]}),
    "morobot": BenchmarkRow("morobot", 30),
    "vacuum_generator": BenchmarkRow("vacuum_generator", 20),
    "tless": BenchmarkRow("meshes/tless_05.ply", 15, {"units": "mm", "symmetry": "auto,z:2"}, test_data="renders"),
    "lmo": BenchmarkRow("lmo_frame", 45, negative_datasets=("dragon",)),
    "ycbv": BenchmarkRow("ycbv", 40, {"objects": [1, 3, 5, 9, 10, 13, 15]}, ("dragon",)),
    "cups": BenchmarkRow("cups", 20, negative_datasets=("dragon",)),
    "piles": BenchmarkRow("meshes/tless_01.ply", 20, {"units": "mm", "symmetry": "z:inf"}, ("dragon",), "piles"),
}


def main(
    data: Path,
    /,
    *rows: str,
    work: Path = Path("runs/accuracy"),
    minutes: float | None = None,
    precision: Precision = "fp32",
    renders: bool = False,
) -> None:
    """Train, export and measure each of `rows`. `--renders` also tests a row of real frames on 500 renders."""
    if not rows or set(rows) - set(ROWS):
        raise SystemExit(f"rows must be among {', '.join(ROWS)}; got {', '.join(rows) or 'none'}.")
    for name in rows:
        row = ROWS[name]
        run_directory = work / name / "run"
        bundle = work / name / f"{precision}.rscs6d"
        if not run_directory.exists():
            source = data / row.source
            source_option = {"dataset" if source.is_dir() else "meshes": source}
            rscs6d.train(output=run_directory, minutes=minutes or row.minutes, **source_option, **row.train_options)
        if not bundle.exists():
            rscs6d.export(run_directory, output=bundle, precision=precision, ignore_verdict=True)
        print_json({"row": name, **measure_row(row, data, run_directory, bundle, renders)})


def measure_row(row: BenchmarkRow, data: Path, run_directory: Path, bundle: Path, renders: bool) -> dict[str, Any]:
    """Measure a row's bundle on its test data, on its negative datasets and on hard negatives."""
    run = load_run(run_directory)
    objects = run.target_objects
    estimator = rscs6d.PoseEstimator(bundle, max_instances=30)
    result: dict[str, Any] = {"minutes": run.config.training.budget.minutes, "min_score": estimator.min_score}
    if row.test_data == "real":
        overlay_directory = bundle.with_name("overlays")
        shutil.rmtree(overlay_directory, ignore_errors=True)
        evaluation = rscs6d.evaluate(bundle, data / row.source, overlays=overlay_directory)
        result["real"] = {key: getattr(evaluation, key) for key in ("targets", "correct", "false_poses", "poses")}
    if row.test_data == "renders" or renders:
        views = map(keep_first_target, render_visible_views(objects[0], RENDER_COUNT))
        result["renders"] = count_accuracy(estimator, objects, views)
    if row.test_data == "renders":
        views = map(keep_first_target, map(drop_half_of_depth, render_visible_views(objects[0], RENDER_COUNT)))
        result["half_depth"] = count_accuracy(estimator, objects, views)
    if row.test_data == "piles":
        source = SyntheticViewSource(objects)
        rngs = (np.random.default_rng((1, index, BENCHMARK_RNG_STREAM)) for index in range(PILE_COUNT))
        piles = (source.sample_pile(rng, 0, PILE_INSTANCE_COUNT) for rng in rngs)
        result["piles"] = count_accuracy(estimator, objects, piles)
    result["poses_where_absent"] = {name: rscs6d.evaluate(bundle, data / name).poses for name in row.negative_datasets}
    if len(objects) == 1:
        result["larger"] = count_hard_negative_outcomes(estimator, objects[0], np.full(3, 1.15))
        result["mirrored"] = count_hard_negative_outcomes(estimator, objects[0], np.array([-1, 1, 1]))
    return result


def count_accuracy(estimator: rscs6d.PoseEstimator, objects: Sequence[TargetObject], views: Iterable[View]) -> object:
    """Count correct and wrong poses on rendered views."""
    frames = (label_view(view, objects) for view in views)
    return msgspec.to_builtins(validate_estimator(estimator, objects, frames, None).count_accuracy())


def keep_first_target(view: View) -> View:
    """Mark all instances but the first as barely visible, so that their poses are judged but not required."""
    max_fractions = [1] + [0.01] * (len(view.object_indices) - 1)
    return replace(view, visible_fractions=np.minimum(view.visible_fractions, max_fractions))


def drop_half_of_depth(view: View) -> View:
    """Remove the depth of half of each instance's pixels, in patches, in addition to the sensor's dropout."""
    height, width = view.depth.shape
    noise = np.random.default_rng(int(view.rgb.sum())).random((height // 12, width // 12))
    patches = cv2.resize(noise, (width, height))
    depth = view.depth.copy()
    for index in np.flatnonzero((view.object_indices >= 0) & (view.visible_fractions > 0)):
        instance_mask = view.instance_map == index
        depth[instance_mask & (patches > np.median(patches[instance_mask]))] = 0
    return replace(view, depth=depth)


def count_hard_negative_outcomes(
    estimator: rscs6d.PoseEstimator, target_object: TargetObject, scale: np.ndarray
) -> dict[str, int]:
    """Count the outcomes on views of a copy that is scaled by `scale` along each axis.

    A mirror image is "indistinguishable" when the object, at the returned pose, fits the ground-truth depth.
    """
    mesh = target_object.mesh
    scaled_mesh = Mesh(mesh.vertices * scale, mesh.faces, mesh.colors)
    hard_negative = TargetObject.from_mesh(
        scaled_mesh, 1, "hard negative", rscs6d.Symmetry(), target_object.color, target_object.info.distance
    )
    outcomes: Counter[str] = Counter(rejected=0, accepted=0)
    for view in render_visible_views(hard_negative, HARD_NEGATIVE_VIEW_COUNT):
        poses = [pose for pose in estimator(view.as_frame()) if (view.instance_map[pose.mask] == 0).mean() > 0.5]
        if not poses:
            outcomes["rejected"] += 1
        elif scale[0] < 0 and not view.contradicts_pose(mesh, poses[0].T_camera_object):
            outcomes["indistinguishable"] += 1
        else:
            outcomes["accepted"] += 1
    return dict(outcomes)


if __name__ == "__main__":
    cyclopts.run(main)
