"""Recall and wrong poses in rendered bins, each with 15 white copies of an open, thin-walled part.

    python benchmarks/white_bins.py write-mesh housing.stl
    rscs6d train housing.stl --units mm -o runs/housing
    python benchmarks/white_bins.py measure runs/housing [--bins 100] [--overlays DIR]

`measure` takes a run or a bundle, uses its own threshold, and prints one line of JSON. Recall counts the parts that are
at least 70% visible, and `false_poses` counts every accepted pose that is wrong.
"""

from collections.abc import Iterator
from pathlib import Path

import cyclopts
import msgspec
import numpy as np
from rendered_bin import BinConfig, RenderedBin
from rendered_views import BENCHMARK_RNG_STREAM
from trimesh.creation import box

import rscs6d
from rscs6d.console import print_json
from rscs6d_runtime.atomic_io import require_new_path
from rscs6d_runtime.image_io import encode_jpeg
from rscs6d_scenes.datasets.bop import MM_PER_METER, LabeledFrame
from rscs6d_scenes.meshes.mesh import Mesh, concatenate_bodies
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.sensor_noise import sample_rgbd_offsets
from rscs6d_training.runs.storage import load_run
from rscs6d_training.validation import ValidationResult, create_match_references, label_view

PART_COUNT = 15
BIN_CONFIG = BinConfig(
    size=(0.26, 0.2, 0.1),
    camera_distance=0.5,
    part_color=(0.93, 0.93, 0.92),
    candidate_position_count=3,
    max_tilt_degrees=None,
)
PLATE_BOUNDS_MM = {
    "floor": [(0, 0, 0), (42, 45, 2)],
    "floor extension": [(42, 0, 0), (70, 30, 2)],
    "end wall": [(0, 0, 2), (2, 45, 30)],
    "long wall": [(2, 0, 2), (70, 2, 20)],
    "lip support": [(30, 0, 20), (70, 2, 30)],
    "short wall": [(2, 43, 2), (42, 45, 20)],
    "lip": [(30, 2, 28), (70, 14, 30)],
}
"""The floor and the long wall are L-shaped, so that a view of their outer side determines the pose."""

app = cyclopts.App(help=__doc__, help_format="plaintext")


def create_housing_mesh() -> Mesh:
    """Create an asymmetric housing with 2 mm walls, which is open at the top and at one end."""
    housing_mm = concatenate_bodies([box(bounds=bounds) for bounds in PLATE_BOUNDS_MM.values()])
    return Mesh(np.array(housing_mm.vertices) / MM_PER_METER, np.array(housing_mm.faces))


def render_bins(target: TargetObject, bin_count: int, seed: int) -> Iterator[LabeledFrame]:
    """Render bins from a random stream that training does not use."""
    rendered_bin = RenderedBin(target, BIN_CONFIG)
    for index in range(bin_count):
        rng = np.random.default_rng((seed, index, BENCHMARK_RNG_STREAM))
        rendered_bin.fill_bin(rng, PART_COUNT)
        rendered_bin.move_camera(rng)
        (rgbd_offset,) = sample_rgbd_offsets(rng, 1)
        yield label_view(rendered_bin.render_view(rng, rgbd_offset), [target])


@app.command
def write_mesh(path: Path, /) -> None:
    """Write the part as a new STL file, in mm."""
    create_housing_mesh().as_trimesh().apply_scale(MM_PER_METER).export(require_new_path(path))


@app.command
def measure(model: Path, /, *, bins: int = 100, seed: int = 0, overlays: Path | None = None) -> None:
    """Score a run or a bundle that was trained from the file of `write-mesh`."""
    estimator = load_run(model).create_estimator() if model.is_dir() else rscs6d.PoseEstimator(model)
    target = TargetObject(estimator.objects[0], create_housing_mesh())
    if not np.allclose([target.info.size, target.info.center], [target.mesh.size, target.mesh.center], atol=1e-4):
        raise SystemExit(
            f"{model} is a model of another part. Train it from the file of `write-mesh`, with --units mm."
        )
    if overlays:
        overlays.mkdir()
    references = create_match_references([target])
    result = ValidationResult()
    for index, (frame, instances) in enumerate(render_bins(target, bins, seed)):
        result.add_frame(estimator, (frame, instances), references, None)
        if overlays:
            (overlays / f"{index:03d}.jpg").write_bytes(encode_jpeg(rscs6d.draw_poses(frame.rgb, estimator(frame))))
    counts = result.count_accuracy()
    print_json(
        {
            "recall": counts.correct / max(counts.targets, 1),
            **msgspec.structs.asdict(counts),
            "min_score": estimator.min_score,
            "errors": result.summarize_errors(),
        }
    )


if __name__ == "__main__":
    app()
