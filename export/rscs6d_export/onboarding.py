"""A bundle from meshes alone, without training."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from rscs6d_runtime.atomic_io import PathLike, create_atomically
from rscs6d_runtime.diagnostics.parity import Parity
from rscs6d_runtime.errors import InputError, ParityError
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_scenes.meshes.mesh_io import Units
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.symmetry.merge_advice import format_merge_advice
from rscs6d_training.budget import Budget
from rscs6d_training.data.object_specs import (
    ObjectSpec,
    convert_to_path_list,
    load_objects_from_dataset,
    load_objects_from_files,
)
from rscs6d_training.object_families import link_similar_objects
from rscs6d_training.onboarding.template_model import create_template_model
from rscs6d_training.reporting.verdict import QualityVerdict, judge_wrong_fraction
from rscs6d_training.runs.config import TrainingConfig
from rscs6d_training.runs.storage import create_run, save_weights

from .exporter import export

MAX_OBJECT_COUNT = 8
"""Every object adds its own template search to each frame."""
EXPORT_START = 0.2
"""The fraction of the work that precedes the export."""

_NO_TRAINING = TrainingConfig(budget=Budget(minutes=None, steps=0), seed=0, learning_rate=0)
_TRAINING_ADVICE = "`rscs6d train` fits the score to the objects, and finds more instances."


class OnboardResult(msgspec.Struct, frozen=True):
    """The result of `onboard_objects`.

    Attributes:
        bundle: The bundle's path.
        id: The digest of its contents.
        size_bytes: Its file size.
        seconds: The duration of the call.
        min_score: The bundle's score threshold.
        parity: The comparison with torch on rendered frames.
        verdict: Whether at most 1% of the poses that the bundle accepted in those frames are wrong.
    """

    bundle: str
    id: str
    size_bytes: int
    seconds: float
    min_score: float
    parity: Parity
    verdict: QualityVerdict


def onboard_objects(
    meshes: PathLike | Sequence[PathLike] = (),
    *,
    output: PathLike,
    dataset: PathLike | None = None,
    objects: Sequence[int] | None = None,
    units: Units | None = None,
    color: str | None = None,
    symmetry: str | None = None,
    distance: tuple[float, float] | None = None,
    progress: ProgressCallback | None = None,
) -> OnboardResult:
    """Create a bundle for up to 8 objects from their meshes, without training.

    The bundle matches rendered templates, and refines and verifies poses as a trained one does. It is several times
    slower than a trained one, and finds fewer instances in a pile.

    Args:
        meshes: Mesh files, or a TOML parts file that sets each object's id, name, units and color.
        output: The bundle file, such as part.rscs6d, which must not exist.
        dataset: A BOP dataset to take the meshes and symmetries from, instead of mesh files.
        objects: The object ids to take from the dataset, like 1,5; by default all.
        units: The length unit of the meshes whose format has none.
        color: The objects' color, like "#d9b31a", if it never varies.
        symmetry: "auto", "none", or axes like "z:inf,x:2"; by default the dataset's, or else "auto".
        distance: The minimum and maximum camera distance in meters, like 0.4,0.9; by default from the object size.
        progress: Called with a description of the current step and the completed fraction.

    Raises:
        InputError: Rendered frames showed that more than 1% of the accepted poses are wrong. Nothing is written.
        ParityError: The bundle does not match torch, or it finds no pose to compare.
    """
    start_time = time.monotonic()
    report_progress = progress or ignore_progress
    defaults = ObjectSpec("", units=units, color=color, symmetry=symmetry, distance=distance)
    with create_atomically(output) as temporary_path, tempfile.TemporaryDirectory() as run_parent:
        report_progress("Analyzing the meshes", 0)
        target_objects = _load_target_objects(convert_to_path_list(meshes), dataset, objects, defaults)
        report_progress("Rendering the templates", EXPORT_START / 2)
        model = create_template_model(target_objects)
        run = create_run(Path(run_parent, "onboarding"), target_objects, (), model, _NO_TRAINING, elapsed_seconds=0)
        save_weights(run)
        advice = (*filter(None, map(format_merge_advice, target_objects)), _TRAINING_ADVICE)
        try:
            result = export(
                run.directory,
                output=temporary_path,
                progress=lambda step, fraction: report_progress(step, EXPORT_START + (1 - EXPORT_START) * fraction),
            )
        except ParityError as error:  # Its message names the temporary run, and advises longer training.
            cause = "on rendered frames it finds no pose, or it disagrees with torch"
            raise ParityError(f"The bundle was not written: {cause}. {' '.join(advice)}") from error
        verdict = _require_few_wrong_poses(result.parity, advice)
    seconds = time.monotonic() - start_time
    return OnboardResult(
        str(output), result.id, result.size_bytes, seconds, run.settings.min_score, result.parity, verdict
    )


def _load_target_objects(
    mesh_paths: Sequence[Path], dataset: PathLike | None, object_ids: Sequence[int] | None, defaults: ObjectSpec
) -> list[TargetObject]:
    if bool(mesh_paths) == (dataset is not None) or (object_ids is not None and dataset is None):
        raise InputError("Pass either mesh files, or --dataset with an optional --objects.")
    if dataset is None:
        target_objects = load_objects_from_files(mesh_paths, defaults, max_count=MAX_OBJECT_COUNT)
    else:
        target_objects = load_objects_from_dataset(Path(dataset), object_ids, defaults, max_count=MAX_OBJECT_COUNT)
    return link_similar_objects(target_objects)


def _require_few_wrong_poses(parity: Parity, advice: tuple[str, ...]) -> QualityVerdict:
    """Judge the poses of the parity check's frames, and raise InputError if the verdict is a failure."""
    counts = (parity.recall.false_poses, parity.recall.accepted) if parity.recall else (0, 0)
    verdict = msgspec.structs.replace(judge_wrong_fraction(*counts), advice=advice)
    if verdict.status == "failed":
        raise InputError(f"The bundle was not written. {verdict.message} {' '.join(advice)}")
    return verdict
