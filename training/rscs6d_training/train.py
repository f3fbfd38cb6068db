"""Training a model from meshes, and optionally from labeled frames."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch

from rscs6d_models.architectures.config import KeypointSampling, ModelName, ModelSize, PoseHead
from rscs6d_models.architectures.fast import FastModel
from rscs6d_runtime.atomic_io import PathLike, require_new_path
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_scenes.datasets.bop import read_models
from rscs6d_scenes.meshes.mesh_io import Units
from rscs6d_scenes.meshes.target_object import TargetObject

from . import distributed, warm_start
from .base_weights import load_base_pose_networks
from .budget import Budget, BudgetTimer
from .data.object_specs import (
    ObjectSpec,
    convert_to_path_list,
    exclude_target_meshes,
    load_objects_from_dataset,
    load_objects_from_files,
    load_reject_meshes,
)
from .data.real_dataset import RealDatasetConfig, extend_distance_range
from .devices import DeviceName, select_device
from .finetuning.output_directory import require_finished_finetuning
from .model_init import ModelOptions, create_model
from .object_families import link_similar_objects
from .pipeline import run_training_pipeline
from .pretrained import load_pretrained_weights
from .reporting.summary import TrainingSummary
from .runs.config import TrainingConfig
from .runs.storage import create_run, has_checkpoint, load_run, load_unfinished_run

DEFAULT_MODEL: ModelName = "fast"
DEFAULT_MINUTES = 20
LEARNING_RATE = 0.008


def train(
    meshes: PathLike | Sequence[PathLike] = (),
    *,
    output: PathLike,
    initial_run: PathLike | None = None,
    model: ModelName = DEFAULT_MODEL,
    dataset: PathLike | None = None,
    objects: Sequence[int] | None = None,
    split: str | None = None,
    sensor: str | None = None,
    real_share: float = 0.5,
    units: Units | None = None,
    color: str | None = None,
    symmetry: str | None = None,
    distance: tuple[float, float] | None = None,
    tolerance: float | None = None,
    reject: PathLike | Sequence[PathLike] = (),
    keypoints: KeypointSampling | None = None,
    end_to_end: float = 0,
    size: ModelSize | None = None,
    head: PoseHead | None = None,
    pretrained: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: DeviceName = "auto",
    resume: bool = False,
    progress: ProgressCallback | None = None,
) -> TrainingSummary:
    """Train a model on rendered scenes of the given objects, and write a run directory.

    Args:
        meshes: Mesh files, or a TOML parts file that sets each object's id, name, units and color.
        output: The run directory, which must not exist.
        initial_run: A finished run to start from, which is not modified. The new run has its model, settings and
            objects, followed by any objects that are passed.
        model: fast; paper for RSCS6D's own networks; or deep6dpose, which needs no depth.
        dataset: A BOP dataset to take the meshes and symmetries from, instead of mesh files.
        objects: The object ids to take from the dataset, like 1,5; by default all.
        split: A split of the dataset whose labeled frames are trained on, in addition to renders.
        sensor: The sensor whose frames are used, if the split has several, like xyz for rgb_xyz.
        real_share: The fraction of the views that come from the split. With 1, nothing is rendered.
        units: The length unit of the meshes whose format has none.
        color: The objects' color, like "#d9b31a", if it never varies.
        symmetry: "auto", "none", or axes like "z:inf,x:2"; by default the dataset's, or else "auto".
        distance: The minimum and maximum camera distance in meters, like 0.4,0.9; by default from the object size.
        tolerance: The ADD in mm below which a pose is correct; by default a tenth of the diameter.
        reject: Mesh files of similar parts that must not be detected as a target object. The option is repeatable.
        keypoints: How the pixels that determine a pose are sampled: uniform, or rscs for RSCS6D's method. By default
            rscs for the paper model, and uniform for the fast model.
        end_to_end: The final fraction of training that adds the losses of DSAC and NG-RANSAC.
        size: The paper's full layer widths, or reduced ones; by default full only for the paper model on CUDA.
        head: For deep6dpose: pnp for object coordinates and PnP (the default), or lie for the paper's regression.
        pretrained: For the full paper model, a PIDNet-S checkpoint. For deep6dpose, its backbone's file, directory or
            Hugging Face name; by default the backbone is downloaded.
        minutes: The wall-clock budget for all phases; by default 20.
        steps: A budget in steps instead of minutes. With the same seed, it reproduces a run.
        seed: The seed of all random generators.
        device: The device that trains the networks. Rendering always uses the CPU.
        resume: Continue the interrupted run in the output directory, with its stored objects and settings.
        progress: A callback that receives a description of the current phase and the completed fraction.

    Returns:
        The thresholds, held-out accuracy and training history, as written to `summary.json`.
    """
    torch_device = select_device(device)
    report_progress = progress or ignore_progress
    output_directory = distributed.get_output_directory(output, copy_contents=resume)
    require_finished_finetuning(output_directory)
    if resume:
        return _resume_run(output_directory, torch_device, report_progress)

    timer = BudgetTimer(Budget.from_options(minutes, steps, DEFAULT_MINUTES))
    mesh_paths = convert_to_path_list(meshes)
    if initial_run is None or mesh_paths or dataset or objects or split:
        _validate_object_source(mesh_paths, dataset, objects, split)
    if sensor and not split:
        raise InputError(f"--sensor {sensor} selects frames of a split. Pass --split too, or omit --sensor.")
    _validate_numeric_options(seed, tolerance, real_share)
    source_run = None if initial_run is None else load_run(initial_run)
    if source_run and model == DEFAULT_MODEL:
        model = cast(ModelName, source_run.model.config.name)  # Onboarding keeps no run.
    model_options = ModelOptions(model, keypoints, size, head, pretrained, end_to_end)
    if source_run:
        warm_start.require_same_model(source_run.model, model_options)
    _require_new_run_directory(output_directory)
    initial_objects = source_run.target_objects if source_run else ()

    report_progress("Analyzing the meshes", 0)
    defaults = ObjectSpec("", units=units, color=color, symmetry=symmetry, distance=distance)
    added_objects = (
        load_objects_from_dataset(Path(dataset), objects, defaults, initial_objects)
        if dataset
        else load_objects_from_files(mesh_paths, defaults, initial_objects)
    )
    if not added_objects and (color or symmetry or distance):
        raise InputError("--color, --symmetry and --distance apply only to added objects, and none is. Omit them.")
    target_objects = [*initial_objects, *added_objects]
    reject_meshes = load_reject_meshes(
        convert_to_path_list(reject), units or ("mm" if dataset else None), target_objects
    )
    real_dataset = None
    if dataset and split:
        object_ids = tuple(dataset_model.id for dataset_model in read_models(dataset, objects))
        real_dataset = RealDatasetConfig(str(Path(dataset).resolve()), split, real_share, sensor, object_ids)
        target_objects = _prepare_real_dataset(real_dataset, target_objects, model_options, distance is None)
    config = TrainingConfig(
        budget=timer.budget,
        seed=seed,
        learning_rate=LEARNING_RATE,
        tolerance=tolerance and tolerance / 1000,
        end_to_end=end_to_end,
        real_dataset=real_dataset,
    )

    if source_run:
        reject_meshes = [*exclude_target_meshes(source_run.reject_meshes, added_objects), *reject_meshes]
        config = warm_start.merge_training_configs(source_run.config, config, len(added_objects))
        initial_model = warm_start.create_warm_model(source_run.model, target_objects, config.seed)
    else:
        initial_model = create_model(target_objects, seed, model_options, torch_device.type)
        load_pretrained_weights(initial_model, pretrained)
        if isinstance(initial_model, FastModel):
            load_base_pose_networks(initial_model)
    initial_model.to(torch_device)
    target_objects = link_similar_objects(target_objects)
    run = create_run(output_directory, target_objects, reject_meshes, initial_model, config, timer.elapsed_seconds)
    if source_run:
        source_run.copy_recording(run)
    return run_training_pipeline(run, timer, report_progress, source_run=None if added_objects else source_run)


def _resume_run(directory: Path, device: torch.device, report_progress: ProgressCallback) -> TrainingSummary:
    run, checkpoint = load_unfinished_run(directory)
    run.model.to(device)
    timer = BudgetTimer(run.config.training.budget, checkpoint.state.elapsed_seconds)
    return run_training_pipeline(run, timer, report_progress, checkpoint=checkpoint)


def _validate_object_source(
    mesh_paths: Sequence[Path], dataset: PathLike | None, object_ids: Sequence[int] | None, split: str | None
) -> None:
    has_dataset = dataset is not None
    has_dataset_options = object_ids is not None or split is not None
    if bool(mesh_paths) == has_dataset or (has_dataset_options and not has_dataset):
        raise InputError("Pass either mesh files, or --dataset with an optional --objects and --split.")


def _validate_numeric_options(seed: int, tolerance_mm: float | None, real_fraction: float) -> None:
    if seed < 0:
        raise InputError(f"seed must be >= 0, got {seed}.")
    if tolerance_mm is not None and not 0 < tolerance_mm < math.inf:
        raise InputError(f"tolerance must be a finite length in mm > 0, got {tolerance_mm:g}.")
    if not 0 < real_fraction <= 1:
        raise InputError(f"real_share must be > 0 and <= 1, got {real_fraction:g}. To use only renders, omit --split.")


def _require_new_run_directory(directory: Path) -> None:
    if has_checkpoint(directory):
        raise InputError(
            f"{directory} holds an unfinished run. Choose another -o, or finish it with: "
            f"rscs6d train --resume -o {directory}"
        )
    require_new_path(directory)


def _prepare_real_dataset(
    real_dataset: RealDatasetConfig,
    target_objects: list[TargetObject],
    model_options: ModelOptions,
    extend_distances: bool,
) -> list[TargetObject]:
    """Validate the split before a run is created, and return the objects to train on it."""
    images = real_dataset.read_labeled_images()
    has_depth = images[0].read_frame().depth is not None
    if not has_depth and (model_options.requires_depth or real_dataset.fraction == 1):
        raise InputError(
            f"The split {real_dataset.split} has no depth images. Train with no --split, or with --model deep6dpose "
            "and a --real-share below 1, so that renders provide the depth for fitting the score."
        )
    if extend_distances:
        target_objects = [extend_distance_range(target, images) for target in target_objects]
    real_dataset.create_view_sources(target_objects)  # Raises InputError if an object has too few labeled frames.
    return target_objects
