"""Export of a run to a bundle that has passed the parity gate."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import get_args

import msgspec

from rscs6d_runtime.atomic_io import PathLike, create_atomically
from rscs6d_runtime.bundle.archive import Bundle, write_bundle
from rscs6d_runtime.bundle.manifest import Manifest
from rscs6d_runtime.diagnostics.parity import Parity, validate_bundle
from rscs6d_runtime.errors import InputError, ParityError
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_runtime.sources.factory import Source, SourceOptions, open_source
from rscs6d_training.reporting.summary import read_verdict
from rscs6d_training.reporting.verdict import QualityVerdict
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.run import Run
from rscs6d_training.runs.storage import load_run

from .onnx_export import export_stages
from .pose_parity import PARITY_FRAME_COUNT, compare_on_renders
from .precision_conversion import convert_bundle_to_fp16, convert_bundle_to_int8, record_calibration_references
from .reference_cases import attach_reference_cases
from .tolerances import Precision, get_pose_tolerances
from .torch_reference import TorchReference, record_torch_references, render_run_frames

_logger = logging.getLogger(__name__)


class ExportResult(msgspec.Struct, frozen=True):
    """The result of `export`."""

    bundle: str
    """The bundle's path."""
    id: str
    precision: str
    size_bytes: int
    parity: Parity
    verdict: QualityVerdict | None
    """The verdict of training. None for a run from release 0.1.0."""


def export(
    run: PathLike,
    *,
    output: PathLike,
    precision: Precision = "fp32",
    calibration: Source | None = None,
    options: SourceOptions | None = None,
    ignore_verdict: bool = False,
    progress: ProgressCallback | None = None,
) -> ExportResult:
    """Export a run as a bundle. The file is written only if its stages and poses match torch on rendered frames.

    Args:
        run: A finished run.
        output: The bundle file, such as part.rscs6d, which must not exist.
        precision: The precision of the networks. Geometry is always FP32.
        calibration: For INT8, a frame source that shows the objects, such as a dataset, a directory or a recording.
            By default, rendered frames.
        options: The options of the `calibration` source.
        ignore_verdict: Export a run that failed the quality gate of training, for a trial that moves no robot.
        progress: Called with a description of the current step and the completed fraction.

    Raises:
        InputError: The run's held-out frames showed that more than 1% of its accepted poses are wrong.
        ParityError: The bundle does not match torch, or the model finds no pose to compare.
    """
    report_progress = progress or ignore_progress
    _validate_precision(precision, calibration)
    with create_atomically(output) as temporary_path:
        loaded_run = load_run(run)
        verdict = _check_verdict(loaded_run.directory, ignore_verdict)
        report_progress("Computing the reference poses with torch", 0)
        calibration_references = None
        if calibration is not None:
            with open_source(calibration, options) as frames:
                calibration_references = record_calibration_references(loaded_run, frames)
        references = _record_parity_references(loaded_run)

        report_progress("Exporting the graphs", 0.5)
        bundle = create_fp32_bundle(loaded_run)
        if precision != "fp32":
            report_progress(f"Converting to {precision.upper()}", 0.6)
        if precision == "fp16":
            bundle = convert_bundle_to_fp16(bundle, loaded_run)
        elif precision == "int8":
            bundle = convert_bundle_to_int8(bundle, loaded_run, calibration_references)

        report_progress("Checking parity", 0.7)
        parity = compare_on_renders(bundle, loaded_run, references, RngStream.EXPORT_PARITY, "cpu")
        _require_parity(parity, loaded_run, precision)
        manifest = write_bundle(temporary_path, attach_reference_cases(bundle, references))
        _require_parity(validate_bundle(temporary_path, "cpu"), loaded_run, precision)
        return ExportResult(str(output), manifest.id, precision, temporary_path.stat().st_size, parity, verdict)


def _validate_precision(precision: str, calibration: Source | None) -> None:
    if precision not in get_args(Precision):
        raise InputError(f"precision must be one of {', '.join(get_args(Precision))}, got {precision!r}.")
    if calibration is not None and precision != "int8":
        raise InputError(f"calibration has no effect on {precision}. Omit it, or set precision to int8.")


def _check_verdict(run_directory: Path, ignore_verdict: bool) -> QualityVerdict | None:
    """Return the run's verdict, and raise InputError if it failed and `ignore_verdict` is false."""
    verdict = read_verdict(run_directory)
    if verdict is not None and verdict.status == "failed":
        if not ignore_verdict:
            raise InputError(
                f"{run_directory} was not exported. {verdict.message} {' '.join(verdict.advice)} "
                "For a trial that moves no robot, use `rscs6d export --ignore-verdict`."
            )
        _logger.warning("Exporting %s despite its verdict. %s", run_directory, verdict.message)
    return verdict


def _record_parity_references(run: Run) -> list[TorchReference]:
    labeled_frames = render_run_frames(run, RngStream.EXPORT_PARITY, PARITY_FRAME_COUNT)
    quantized_frames = ((_quantize_colors(frame), ground_truth) for frame, ground_truth in labeled_frames)
    references = list(record_torch_references(run, quantized_frames))
    if not any(reference.poses for reference in references):
        raise ParityError(
            f"{run.directory} finds no pose in rendered frames, so its export cannot be verified. Train longer."
        )
    return references


def _quantize_colors(frame: Frame) -> Frame:
    """Quantize to five bits per channel, which halves the compressed size of a stored frame."""
    return replace(frame, rgb=frame.rgb & 0xF8 | 4)


def create_fp32_bundle(run: Run) -> Bundle:
    """Export the graphs of `run` as a bundle that has no reference cases and has not been checked."""
    stages = export_stages(run.model)
    manifest = Manifest(
        model=run.config.model_name,
        precision="fp32",
        objects=run.config.objects,
        settings=run.settings,
        stages={name: stage.spec for name, stage in stages.items()},
        reference_cases=(),
        tolerances=get_pose_tolerances(run.model, "fp32"),
    )
    graphs = {name: stage.graph for name, stage in stages.items()}
    meshes = {target.info.id: target.mesh.as_display_mesh() for target in run.target_objects}
    return Bundle(manifest, graphs, meshes, [])


def _require_parity(parity: Parity, run: Run, precision: Precision) -> None:
    if parity.failures:
        advice = "" if precision == "fp32" else " Try a higher precision."
        failures = "; ".join(parity.failures)
        raise ParityError(
            f"The export of {run.directory} disagrees with torch ({failures}). Nothing was written.{advice}"
        )
