"""Training, pruning, export and evaluation of a built-in object, in one call."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from rscs6d_export.exporter import export
from rscs6d_export.pruning import prune
from rscs6d_runtime.atomic_io import PathLike, require_new_path
from rscs6d_runtime.diagnostics.latency import Benchmark, bench
from rscs6d_runtime.diagnostics.parity import Parity
from rscs6d_runtime.estimation.estimator import PoseEstimator
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.image_io import encode_jpeg
from rscs6d_runtime.progress import ProgressCallback
from rscs6d_runtime.visualization import draw_poses
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from rscs6d_training.reporting.verdict import QualityVerdict
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.storage import load_run
from rscs6d_training.train import train
from rscs6d_training.validation import AccuracyCounts, render_labeled_frames, validate_estimator

from ._extras import require_library

DEFAULT_MINUTES = 1.2
TRAINING_TIME_FRACTION = 0.65
PRUNING_TIME_FRACTION = 0.35
DISTANCE_RANGE = (0.3, 0.6)
"""In meters."""
TEST_FRAME_COUNT = 40


class DemoResult(msgspec.Struct, frozen=True):
    """The files and measurements of one call of `demo`.

    Attributes:
        bundle: The path of the exported bundle.
        picture: The path of an image of the four test frames with the most poses.
        accuracy: The bundle's accuracy on rendered frames that were not used in training.
        parity: The comparison of the bundle with the torch model.
        latency: The bundle's latency and memory.
        verdict: The verdict of training. The demo exports its bundle even if that is "failed".
    """

    bundle: str
    picture: str
    accuracy: AccuracyCounts
    parity: Parity
    latency: Benchmark
    verdict: QualityVerdict


def demo(
    output: PathLike | None = None, minutes: float = DEFAULT_MINUTES, progress: ProgressCallback | None = None
) -> DemoResult:
    """Train, prune, export and evaluate a model of a built-in bracket. Nothing is downloaded.

    Args:
        output: A new directory for the mesh, the runs, the bundle and the image. Default: the first unused name of
            rscs6d-demo, rscs6d-demo-2 and so on.
        minutes: The time budget of training and pruning together. Export and measurement take additional time.
        progress: Called with a description and the completed fraction.
    """
    require_library("onnxruntime")
    output_directory = require_new_path(output or _find_unused_directory())
    output_directory.mkdir(parents=True)
    mesh_path = output_directory / "bracket.stl"
    run_directory = output_directory / "run"
    pruned_directory = output_directory / "pruned"
    bundle_path = output_directory / "bracket.rscs6d"
    image_path = output_directory / "poses.jpg"

    create_demo_mesh().as_trimesh().apply_scale(1000).export(mesh_path)
    train(
        mesh_path,
        units="mm",
        distance=DISTANCE_RANGE,
        minutes=TRAINING_TIME_FRACTION * minutes,
        output=run_directory,
        progress=_scale_progress(progress, 0, 0.45),
    )
    summary = prune(
        run_directory,
        minutes=PRUNING_TIME_FRACTION * minutes,
        output=pruned_directory,
        progress=_scale_progress(progress, 0.45, 0.7),
    )
    # The demo's budget is too short for a reliable model, so its verdict is reported and not enforced.
    export_result = export(
        pruned_directory, output=bundle_path, ignore_verdict=True, progress=_scale_progress(progress, 0.7, 0.95)
    )

    target_objects = load_run(pruned_directory).target_objects
    estimator = PoseEstimator(bundle_path)
    seeds = ((0, index, RngStream.DEMO) for index in range(TEST_FRAME_COUNT))
    labeled_frames = list(render_labeled_frames(SyntheticViewSource(target_objects), seeds))
    accuracy = validate_estimator(estimator, target_objects, labeled_frames, None).count_accuracy()
    image_path.write_bytes(encode_jpeg(_draw_mosaic(estimator, (frame for frame, _ in labeled_frames))))
    return DemoResult(
        str(bundle_path), str(image_path), accuracy, export_result.parity, bench(bundle_path), summary.verdict
    )


def _find_unused_directory() -> Path:
    paths = (Path(f"rscs6d-demo-{number}" if number > 1 else "rscs6d-demo") for number in count(1))
    return next(path for path in paths if not path.exists())


def _scale_progress(progress: ProgressCallback | None, start: float, end: float) -> ProgressCallback | None:
    """Map the progress of one phase, from 0 to 1, to the interval from `start` to `end`."""
    if progress is None:
        return None
    return lambda description, fraction: progress(description, start + fraction * (end - start))


def _draw_mosaic(estimator: PoseEstimator, frames: Iterable[Frame]) -> np.ndarray:
    """Draw the four frames with the most poses as a 2×2 RGB image."""
    results = [(frame.rgb, estimator(frame)) for frame in frames]
    results.sort(key=lambda result: -len(result[1]))
    tiles = [draw_poses(rgb, poses) for rgb, poses in results[:4]]
    return np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
