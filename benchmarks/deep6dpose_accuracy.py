"""Accuracy of the `deep6dpose` model on real frames without depth: of the best pose, at any score.

    python benchmarks/deep6dpose_accuracy.py DATA ROW [--work runs/deep6dpose] [--minutes M | --steps N]

The rows "lie" and "pnp" train that head on the ape's real training images. The row "meshes" trains the `pnp` head on
renders of LM-O's can and driller. The torch model is then tested, with one line of JSON for each search. A later call
reuses the run in --work.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cyclopts

import rscs6d
from rscs6d.console import print_json
from rscs6d_models.torch_backend import TorchBackend
from rscs6d_runtime.estimation.estimator import Estimator
from rscs6d_runtime.estimation.search_thresholds import SearchThresholds
from rscs6d_scenes.datasets.bop import read_models, read_split
from rscs6d_scenes.evaluation.estimate_sources import BundleEstimateSource
from rscs6d_scenes.evaluation.recall import RecallAccumulator
from rscs6d_training.runs.run import Run
from rscs6d_training.runs.storage import load_run


class BenchmarkRow(NamedTuple):
    """The datasets that provide the meshes and the test frames, and the options of `train`."""

    training_dataset: str
    test_dataset: str
    minutes: float
    train_options: dict[str, Any]


ROWS = {
    "lie": BenchmarkRow("ape", "ape", 60, {"head": "lie", "split": "train", "real_share": 1}),
    "pnp": BenchmarkRow("ape", "ape", 30, {"split": "train", "real_share": 1}),
    "meshes": BenchmarkRow("lmo_frame", "lmo_rgb", 90, {"objects": [5, 8]}),
}
UNFILTERED_SEARCH = SearchThresholds(min_hypothesis_logit=-math.inf, min_recentering_logit=-math.inf)
SEARCHES = {
    "unrefined": {"refinement": False},
    "refined": {},
    "refined_unfiltered": {"search_thresholds": UNFILTERED_SEARCH},
}
"""The options of the estimator. By default, it does not refine a hypothesis that is unlikely to be correct by ADD."""


def main(
    data: Path,
    row: Literal["lie", "pnp", "meshes"],
    /,
    *,
    work: Path = Path("runs/deep6dpose"),
    minutes: float | None = None,
    steps: int | None = None,
    frame_count: int | None = None,
) -> None:
    """Train the model of `row`, by default for the row's own minutes, and test it with each search."""
    training_dataset, test_dataset, default_minutes, train_options = ROWS[row]
    if not (work / row).exists():
        budget = {"steps": steps} if steps else {"minutes": minutes or default_minutes}
        rscs6d.train(dataset=data / training_dataset, model="deep6dpose", output=work / row, **budget, **train_options)
    run = load_run(work / row)
    for search, options in SEARCHES.items():
        print_json({"row": row, "search": search, **measure_recalls(run, options, data / test_dataset, frame_count)})


def measure_recalls(run: Run, options: dict[str, Any], dataset: Path, frame_count: int | None) -> dict[str, float]:
    """Count the targets that are correct by ADD and by 5 cm 5°, and compute BOP's average recalls."""
    meshes = {target.info.id: target.mesh.as_display_mesh() for target in run.target_objects}
    estimator = Estimator(TorchBackend(run.model), run.config.objects, meshes, run.settings, min_score=0, **options)
    source = BundleEstimateSource(estimator, read_models(dataset, for_metrics=True), None)
    accumulator = RecallAccumulator(source.references)
    for image in read_split(dataset)[:frame_count]:
        frame = replace(image.read_frame(), depth=None, depth_scale=None)
        accumulator.add_image(frame, source.get_estimates(image, frame).estimates, image.instances)
    accuracy = accumulator.compute_accuracy()
    return {
        "of": accuracy.targets,
        "add": round(accuracy.add * accuracy.targets),
        "5cm5deg": round(accuracy.within_5cm_5deg * accuracy.targets),
        "pose_2d": round(accuracy.pose_2d * accuracy.targets),
        "ar_mspd": round(accuracy.ar_mspd, 3),
        "ar_mssd": round(accuracy.ar_mssd, 3),
    }


if __name__ == "__main__":
    cyclopts.run(main)
