"""The RSCS6D paper's experiments on LINEMOD: its Table 1, and its Table 2 of pruning ratios."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median

import msgspec

from rscs6d_models.architectures.config import ModelSize
from rscs6d_runtime.atomic_io import PathLike, replace_atomically, require_new_path
from rscs6d_runtime.diagnostics.latency import measure_latency
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.estimation.estimator import PoseEstimator
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_runtime.sources.image_directory import FrameFolder
from rscs6d_scenes.datasets.linemod import OBJECT_NAMES, create_object_dataset, find_linemod_objects
from rscs6d_scenes.evaluation.evaluator import evaluate
from rscs6d_training.budget import Budget
from rscs6d_training.devices import DeviceName
from rscs6d_training.runs.config import TrainingConfig
from rscs6d_training.runs.storage import load_run
from rscs6d_training.train import train

from .pruning import validate_ratios
from .pruning_sweep import DEFAULT_RATIOS, PrunedBundle, export_pruned_bundles

LATENCY_RUN_COUNT = 30
LATENCY_ROUND_COUNT = 3
"""The bundles are timed in alternation, so that a change of the machine's load affects all pruning ratios alike."""
FINE_TUNING_BUDGET_FRACTION = 0.25
"""The budget of each pruned model, relative to that of the unpruned one."""


class RatioResult(msgspec.Struct, frozen=True):
    """The measurements of one object at one pruning ratio."""

    ratio: float
    add_or_s: float
    """The ADD(-S) recall of the best pose in each test image, at any score and before refinement."""
    frames_per_second: float
    parameters: int


class ObjectResult(msgspec.Struct, frozen=True):
    """The training set-up and the measurements of one object."""

    id: int
    name: str
    training_images: list[int]
    test_images: int
    size: ModelSize
    recipe: TrainingConfig
    cells: list[RatioResult]
    """The unpruned model is first."""


class LinemodResult(msgspec.Struct, frozen=True):
    """The result of `linemod`, and the contents of its results.json."""

    rscs6d: str
    """The package version."""
    seed: int
    objects: list[ObjectResult]


def linemod(
    data: PathLike,
    *,
    output: PathLike,
    objects: Sequence[int] | None = None,
    ratios: Sequence[float] = DEFAULT_RATIOS,
    size: ModelSize | None = None,
    pretrained: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: DeviceName = "auto",
    progress: ProgressCallback | None = None,
) -> LinemodResult:
    """Train a `paper` model per LINEMOD object on 15% of its real images, prune it, and test on the other images.

    The split is the dataset's own. For a BOP dataset with no real `train` split, it is sampled from the test images.

    Args:
        data: The LINEMOD dataset, in the BOP layout or as Linemod_preprocessed.
        output: A new directory for the runs, the bundles and results.json, which is rewritten after each object.
        objects: The object ids, such as 1,5. Default: those of the papers' 13 objects that `data` contains.
        ratios: The pruning ratios of Table 2. Default: 0.2,0.3,0.4,0.5.
        size: The paper's full size, which is the default on CUDA, or the reduced size for a CPU.
        pretrained: A PIDNet-S checkpoint that initializes the segmentation network.
        minutes: The wall-clock budget for each object. Each pruned model takes another quarter of it. Default: 20.
        steps: A budget in training steps instead.
        seed: The seed of training, and of the split if the dataset defines none.
        device: The device that trains the networks.
        progress: Called with the name of the current object and the completed fraction.
    """
    report_progress = progress or ignore_progress
    output_directory = require_new_path(output)
    object_ids = _select_object_ids(Path(data), objects)
    ratios = validate_ratios(ratios)
    result = LinemodResult(version("rscs6d"), seed, [])
    for index, object_id in enumerate(object_ids):
        name = OBJECT_NAMES[object_id]
        report_progress(name, index / len(object_ids))
        dataset_directory = output_directory / name / "data"
        run_directory = output_directory / name / "run"
        training_image_ids = create_object_dataset(Path(data), object_id, dataset_directory, seed)
        train(
            dataset=dataset_directory,
            split="train",
            real_share=1,
            model="paper",
            size=size,
            pretrained=pretrained,
            minutes=minutes,
            steps=steps,
            seed=seed,
            device=device,
            output=run_directory,
        )
        config = load_run(run_directory).config
        bundles = list(_export_variants(run_directory, ratios, config.training.budget, device))
        ratio_results = _evaluate_bundles(bundles, dataset_directory)
        test_image_count = len(FrameFolder(dataset_directory))
        result.objects.append(
            ObjectResult(
                object_id, name, training_image_ids, test_image_count, config.size, config.training, ratio_results
            )
        )
        with replace_atomically(output_directory / "results.json") as temporary_path:
            temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(result)))
    return result


def _select_object_ids(data_directory: Path, requested_ids: Sequence[int] | None) -> list[int]:
    available_ids = find_linemod_objects(data_directory)
    missing_ids = sorted(set(requested_ids or ()) - set(available_ids))
    if missing_ids:
        raise InputError(f"{data_directory} has no images of the objects {missing_ids}. Choose from {available_ids}.")
    return sorted(set(requested_ids or available_ids))


def _export_variants(
    run_directory: Path, ratios: Sequence[float], training_budget: Budget, device: DeviceName
) -> Iterator[PrunedBundle]:
    """Write the pruned runs and all bundles next to `run_directory`."""
    minutes = training_budget.minutes and FINE_TUNING_BUDGET_FRACTION * training_budget.minutes
    steps = training_budget.steps and round(FINE_TUNING_BUDGET_FRACTION * training_budget.steps + 0.5)
    return export_pruned_bundles(
        run_directory, run_directory.parent, ratios, minutes=minutes, steps=steps, device=device, ignore_verdict=True
    )


def _evaluate_bundles(bundles: Sequence[PrunedBundle], dataset_directory: Path) -> list[RatioResult]:
    estimators = [PoseEstimator(bundle.path, min_score=0, refinement=False) for bundle in bundles]
    frames = FrameFolder(dataset_directory)
    rounds = [
        [measure_latency(estimator, frames, LATENCY_RUN_COUNT).median_ms for estimator in estimators]
        for _ in range(LATENCY_ROUND_COUNT)
    ]
    results = []
    for bundle, latencies_ms in zip(bundles, zip(*rounds, strict=True), strict=True):
        add_or_s = evaluate(bundle.path, dataset_directory, min_score=0, refinement=False).add_or_s or 0
        results.append(RatioResult(bundle.ratio, add_or_s, 1000 / median(latencies_ms), bundle.parameter_count))
    return results
