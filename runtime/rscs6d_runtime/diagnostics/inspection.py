"""Describing a bundle, and extracting its graphs for other tools such as trtexec."""

import re
import shlex
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import msgspec

from ..atomic_io import PathLike, create_atomically
from ..backends.base import Tensors
from ..backends.batching import BATCH_SIZES, get_batched_input_names
from ..backends.prebuild import build
from ..backends.tensorrt.cache import EngineCache
from ..backends.warmup import create_example_inputs
from ..bundle.archive import Bundle, read_bundle
from ..bundle.manifest import Manifest, StageSpec
from ..errors import BackendError, BundleError, InputError
from ..geometry.intrinsics import Intrinsics
from ..object_info import ObjectInfo
from ..progress import ProgressCallback
from ..sources.factory import SourceOptions

_INPUT_DIRECTORY = "inputs"
COMMAND_FILE = "trtexec.txt"
_BUILD_FLAGS = ("--stronglyTyped", "--noTF32")
"""The trtexec equivalents of the settings in `build_engine`."""


class ExtractedStage(msgspec.Struct, frozen=True):
    """The files of one stage at one batch size. Paths are relative to the output directory."""

    stage: str
    batch_size: int | None
    """None for a stage without a batch dimension."""
    shapes: dict[str, tuple[int, ...]]
    """The shape of each input."""
    onnx_file: str
    plan_file: str | None
    """The serialized TensorRT engine; None if TensorRT could not build it."""
    onnx_command: str
    """The trtexec command that builds `onnx_file` at `shapes`, and times it."""
    plan_command: str | None
    """The trtexec command that times `plan_file`."""


class BundleInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The result of `inspect_bundle`."""

    bundle_id: str
    """The digest of the bundle's contents, as in `PoseEstimator.bundle_id`."""
    format_version: int
    """The version of the bundle's file format."""
    rscs6d_version: str
    """The installed version."""
    model: str
    precision: str
    min_score: float
    """The default score threshold for a frame with depth."""
    min_color_score: float | None
    """The default score threshold for a frame without depth; None if the model requires depth."""
    objects: tuple[ObjectInfo, ...]
    graph_sizes: dict[str, int]
    """The size in bytes of each stage's ONNX graph."""
    extracted: tuple[ExtractedStage, ...] = ()
    """Empty without `extract`."""
    tensorrt: str | None = None
    """The module name and version of the TensorRT that built the plan files."""
    plan_error: str | None = None
    """The reason that `extract` wrote no plan files."""


def inspect_bundle(
    bundle: PathLike,
    extract: PathLike | None = None,
    intrinsics: Intrinsics | None = None,
    progress: ProgressCallback | None = None,
) -> BundleInfo:
    """Verify a bundle's checksums and describe it. Optionally, extract its graphs.

    Args:
        bundle: The bundle file.
        extract: A new directory for each stage's ONNX file, valid input tensors, trtexec commands and, if TensorRT is
            installed, plan files.
        intrinsics: The camera that determines the extracted shapes. Default: that of the bundle's reference frames.
        progress: Called with a description of the current engine and the completed fraction.
    """
    if extract is None and intrinsics is not None:
        raise InputError("intrinsics applies only to extracted files, but extract is not set. Set it to a directory.")
    loaded_bundle = read_bundle(bundle)
    info = _describe_bundle(loaded_bundle)
    if extract is None:
        return info
    _validate_file_names(loaded_bundle.manifest, bundle)
    intrinsics = intrinsics or _get_reference_intrinsics(loaded_bundle.manifest)
    with create_atomically(extract) as output_directory:
        try:
            report = build(bundle, options=SourceOptions(intrinsics=intrinsics), progress=progress, backend="tensorrt")
        except BackendError as error:  # The ONNX files are still needed, to build elsewhere or to debug this error.
            cache = None
            info = msgspec.structs.replace(info, plan_error=str(error))
        else:
            cache = EngineCache(report.gpu or "no GPU")
            info = msgspec.structs.replace(info, tensorrt=report.tensorrt)
        (output_directory / _INPUT_DIRECTORY).mkdir(parents=True)
        extracted = tuple(_extract_stages(loaded_bundle, intrinsics, cache, output_directory))
        commands = [command for stage in extracted for command in (stage.onnx_command, stage.plan_command) if command]
        (output_directory / COMMAND_FILE).write_text("\n".join([*commands, ""]), encoding="utf-8")
    return msgspec.structs.replace(info, extracted=extracted)


def _describe_bundle(bundle: Bundle) -> BundleInfo:
    manifest = bundle.manifest
    settings = manifest.settings
    return BundleInfo(
        bundle_id=manifest.id,
        format_version=manifest.format_version,
        rscs6d_version=version("rscs6d"),
        model=manifest.model,
        precision=manifest.precision,
        min_score=settings.min_score,
        min_color_score=None if settings.min_color_score is None else max(settings.min_color_score, settings.min_score),
        objects=manifest.objects,
        graph_sizes={stage: len(graph) for stage, graph in bundle.graphs.items()},
    )


def _validate_file_names(manifest: Manifest, bundle_path: PathLike) -> None:
    """Require that the stage and input names, which become file names, cannot refer to another directory."""
    for name in (*manifest.stages, *(tensor.name for tensor in manifest.list_input_specs())):
        if not re.fullmatch(r"\w+", name, re.ASCII):
            raise BundleError(
                f"{bundle_path} has a stage or input named {name!r}, which is not an identifier. "
                "Export it again from its run."
            )


def _get_reference_intrinsics(manifest: Manifest) -> Intrinsics:
    if not manifest.reference_cases:
        raise InputError("The bundle has no reference frame to take the shapes from. Set intrinsics.")
    return manifest.reference_cases[0].intrinsics


def _extract_stages(
    bundle: Bundle, intrinsics: Intrinsics, cache: EngineCache | None, output_directory: Path
) -> Iterator[ExtractedStage]:
    inputs_by_batch_size = {size: create_example_inputs(bundle.manifest, intrinsics, size) for size in BATCH_SIZES}
    for stage, spec in bundle.manifest.stages.items():
        onnx_file = f"{stage}.onnx"
        (output_directory / onnx_file).write_bytes(bundle.graphs[stage])
        for batch_size in BATCH_SIZES if get_batched_input_names(spec) else (None,):
            inputs = inputs_by_batch_size[batch_size or 1][stage]
            shapes = {name: array.shape for name, array in inputs.items()}
            input_flag = _write_inputs(inputs, output_directory)
            onnx_flags = [f"--onnx={onnx_file}", *_BUILD_FLAGS, *_format_shape_flags(spec, inputs), input_flag]
            plan_file = None
            plan_command = None
            if cache is not None:
                plan_file = f"{stage}.plan" if batch_size is None else f"{stage}.batch{batch_size}.plan"
                plan = cache.load_engine(stage, bundle.graphs[stage], shapes, deserialize=bytes)
                (output_directory / plan_file).write_bytes(plan)
                plan_command = shlex.join(["trtexec", f"--loadEngine={plan_file}", input_flag])
            onnx_command = shlex.join(["trtexec", *onnx_flags])
            yield ExtractedStage(stage, batch_size, shapes, onnx_file, plan_file, onnx_command, plan_command)


def _write_inputs(inputs: Tensors, output_directory: Path) -> str:
    """Write raw tensors, and return the flag that loads them. trtexec's random integers are not valid indices."""
    file_specs = []
    for name, array in inputs.items():
        file_name = f"{_INPUT_DIRECTORY}/{name}.{_format_shape(array.shape)}.bin"
        (output_directory / file_name).write_bytes(array.tobytes())
        file_specs.append(f"{name}:{file_name}")
    return f"--loadInputs={','.join(file_specs)}"


def _format_shape_flags(spec: StageSpec, inputs: Tensors) -> list[str]:
    """Return the flag for the inputs with a symbolic dimension, if any. trtexec rejects it for a static graph."""
    shape_specs = [
        f"{tensor.name}:{_format_shape(inputs[tensor.name].shape)}"
        for tensor in spec.inputs
        if any(isinstance(dimension, str) for dimension in tensor.shape)
    ]
    return [f"--shapes={','.join(shape_specs)}"] if shape_specs else []


def _format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
