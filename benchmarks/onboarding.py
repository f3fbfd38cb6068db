"""Accuracy and speed of bundles from `rscs6d onboard`, and the evidence for their score threshold.

    python benchmarks/onboarding.py real DATA ape driller morobot [--work runs/onboarding]
    python benchmarks/onboarding.py thresholds [--parts 12] [--frames 12]

`real` takes the rows of `accuracy.py` that have real frames. Each command prints lines of JSON.
"""

import statistics
import time
from pathlib import Path

import cyclopts
import numpy as np
from accuracy import ROWS
from rendered_views import BENCHMARK_RNG_STREAM

import rscs6d
from rscs6d.console import print_json
from rscs6d_models.torch_backend import TorchBackend
from rscs6d_runtime.backends.factory import BackendName
from rscs6d_runtime.bundle.manifest import ModelSettings
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_scenes.datasets.bop import read_split
from rscs6d_scenes.meshes.procedural_parts import generate_part
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_scenes.symmetry.near_symmetries import find_near_symmetry_transforms
from rscs6d_training.confidence.thresholds import SCORE_THRESHOLDS
from rscs6d_training.onboarding.template_model import create_template_model
from rscs6d_training.validation import label_view, validate_estimator

TIMED_FRAME_COUNT = 5
DIAMETER_RANGE = (0.05, 0.25)
"""Of the procedural parts, in meters."""
SUBJECTS = ("target", "target", "target", "distractor")

app = cyclopts.App()


@app.command(name="real")
def measure_real_rows(
    data: Path, /, *rows: str, work: Path = Path("runs/onboarding"), backend: BackendName = "auto"
) -> None:
    """Onboard each row's objects, unless `work` has the bundle, and evaluate it with and without them."""
    for name in rows:
        row = ROWS[name]
        dataset = data / row.source
        bundle = work / f"{name}.rscs6d"
        if not bundle.exists():
            result = rscs6d.onboard_objects(output=bundle, dataset=dataset, **row.train_options)
            print_json({"row": name, "seconds": result.seconds, "verdict": result.verdict.message})
        estimator = rscs6d.PoseEstimator(bundle, backend)
        frames = [image.read_frame() for image in read_split(dataset)[:TIMED_FRAME_COUNT]]
        durations = [measure_duration(estimator, frame) for frame in frames]
        evaluation = rscs6d.evaluate(bundle, dataset, backend=backend)
        absent = {each: rscs6d.evaluate(bundle, data / each, backend=backend).poses for each in row.negative_datasets}
        counts = {key: getattr(evaluation, key) for key in ("targets", "correct", "false_poses", "poses")}
        print_json({"row": name, **counts, "poses_where_absent": absent, "frame_seconds": statistics.median(durations)})


def measure_duration(estimator: rscs6d.PoseEstimator, frame: rscs6d.Frame) -> float:
    """Measure the seconds of one call."""
    start_time = time.perf_counter()
    estimator(frame)
    return time.perf_counter() - start_time


@app.command(name="thresholds")
def measure_thresholds(*, parts: int = 12, frames: int = 12) -> None:
    """Count the accepted and the wrong poses of procedural parts at each threshold, on `frames` renders of each."""
    predictions = []
    for part_index in range(parts):
        rng = np.random.default_rng((2, part_index, BENCHMARK_RNG_STREAM))
        mesh = generate_part(rng, np.exp(rng.uniform(*np.log(DIAMETER_RANGE))), part_index % 3 == 0)
        symmetry = rscs6d.find_symmetry(mesh).symmetry
        near_symmetries = find_near_symmetry_transforms(mesh, symmetry)
        target = TargetObject.from_mesh(mesh, 1, "part", symmetry, near_symmetries=near_symmetries)
        model = create_template_model([target])
        settings = ModelSettings(model.focal_length, SCORE_THRESHOLDS[0])
        estimator = Estimator(TorchBackend(model), [target.info], {1: mesh.as_display_mesh()}, settings)
        source = SyntheticViewSource([target])
        views = (source.sample_frame(rng, subject=SUBJECTS[index % len(SUBJECTS)]) for index in range(frames))
        labeled_frames = (label_view(view, [target]) for view in views)
        predictions += validate_estimator(estimator, [target], labeled_frames, None).predictions
    for threshold in SCORE_THRESHOLDS:
        outcomes = [each.correct for each in predictions if each.accepted and each.score >= threshold]
        print_json({"min_score": threshold, "accepted": len(outcomes), "wrong": outcomes.count(False)})


if __name__ == "__main__":
    app()
