"""Building and caching a bundle's code for this device before its first start."""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from time import perf_counter
from typing import Literal, get_args

import msgspec

from ..atomic_io import PathLike
from ..bundle.archive import Bundle, read_bundle
from ..bundle.tensor_names import PREPARE_STAGE
from ..errors import BackendError, InputError
from ..geometry.intrinsics import Intrinsics
from ..progress import ProgressCallback, ignore_progress
from ..sources.factory import Source, SourceOptions, open_source
from .batching import get_batched_input_names
from .compiled.backend import CompiledBackend, create_compile_request
from .compiled.cache import ProgramCache
from .compiled.llvm_target import import_llvm
from .compiled.program import UnsupportedGraph
from .tensorrt.backend import TensorRtBackend
from .tensorrt.builder import compute_engine_shapes
from .tensorrt.cache import EngineCache
from .tensorrt.cuda_driver import query_gpu_name
from .tensorrt.library import CLASSIC_MODULE_NAME, find_tensorrt_module_name
from .warmup import create_example_inputs, warm_up_backend

logger = logging.getLogger(__name__)

BuildBackendName = Literal["auto", "tensorrt", "compiled"]


class BuiltEngine(msgspec.Struct, frozen=True):
    """One entry of the cache: a TensorRT engine, or a stage's machine code."""

    stage: str
    candidates: int | None
    """The batch size; None if the stage has no batch dimension, or the entry serves every batch size."""
    size_bytes: int
    seconds: float
    cached: bool
    """Whether it was already in the cache."""
    fallback_reason: str | None = None
    """Why the "compiled" backend runs this stage in onnxruntime, if it does."""


class BuildReport(msgspec.Struct, frozen=True, kw_only=True):
    """The result of `build`."""

    backend: str
    """Either "tensorrt" or "compiled"."""
    status: str
    """Either "built and run" or, for TensorRT without a GPU, "built, not run"."""
    tensorrt: str | None = None
    """TensorRT's module name and version."""
    gpu: str | None = None
    cache: str
    """The cache directory."""
    intrinsics: Intrinsics
    engines: tuple[BuiltEngine, ...]


def build(
    bundle: PathLike,
    source: Source | None = None,
    options: SourceOptions | None = None,
    progress: ProgressCallback | None = None,
    backend: BuildBackendName = "auto",
) -> BuildReport:
    """Build and cache a bundle's code for this device and one camera, and run it once.

    The code is specific to one image size and focal length: those of the first frame of `source`, or else of
    `options.intrinsics`, or else of the bundle's first reference frame.

    Args:
        bundle: The bundle file.
        source: The source to take the camera from, such as "realsense", a recording or a directory.
        options: The options of `source`.
        progress: Called with a description of the current engine and the completed fraction.
        backend: The backend to build for. "auto" selects "tensorrt" if there is a GPU for it, and otherwise "compiled".
    """
    if backend not in get_args(BuildBackendName):
        raise InputError(f"backend must be one of {', '.join(get_args(BuildBackendName))}, got {backend!r}.")
    loaded_bundle = read_bundle(bundle)
    selected_backend = _select_backend() if backend == "auto" else backend
    intrinsics = _resolve_intrinsics(loaded_bundle, source, options or SourceOptions())
    build_for_backend = _build_for_tensorrt if selected_backend == "tensorrt" else _build_for_processor
    return build_for_backend(loaded_bundle, intrinsics, progress or ignore_progress)


def _select_backend() -> str:
    """Without a GPU and without the compiler, TensorRT-RTX can still build."""
    try:
        find_tensorrt_module_name()
    except BackendError:
        return "compiled"
    try:
        query_gpu_name()
    except BackendError as error:
        logger.debug("TensorRT cannot run. %s", str(error))
        with suppress(BackendError):
            import_llvm()
            return "compiled"
    return "tensorrt"


def _build_for_processor(bundle: Bundle, intrinsics: Intrinsics, report_progress: ProgressCallback) -> BuildReport:
    cache = ProgramCache()
    programs = tuple(_build_programs(bundle, intrinsics, cache, report_progress))
    warm_up_backend(CompiledBackend(bundle), bundle.manifest, intrinsics)
    return BuildReport(
        backend="compiled", status="built and run", cache=str(cache.directory), intrinsics=intrinsics, engines=programs
    )


def _build_programs(
    bundle: Bundle, intrinsics: Intrinsics, cache: ProgramCache, report_progress: ProgressCallback
) -> Iterator[BuiltEngine]:
    example_inputs = create_example_inputs(bundle.manifest, intrinsics, 1)
    stages = [stage for stage in bundle.manifest.stages if stage != PREPARE_STAGE]
    for index, stage in enumerate(stages):
        report_progress(f"Stage {index + 1} of {len(stages)}: {stage}", index / len(stages))
        start_time = perf_counter()
        request = create_compile_request(bundle, stage, example_inputs[stage])
        cached_result = cache.read_result(request)
        result = cached_result or cache.build_result(stage, request)
        seconds = perf_counter() - start_time
        if isinstance(result, UnsupportedGraph):
            yield BuiltEngine(stage, None, 0, seconds, cached_result is not None, result.reason)
        elif cache.read_result(request) is None:
            raise BackendError(
                f"The cache {cache.directory} is not writable. Set RSCS6D_CACHE to a writable directory."
            )
        else:
            yield BuiltEngine(stage, None, cache.get_path(request).stat().st_size, seconds, cached_result is not None)


def _build_for_tensorrt(bundle: Bundle, intrinsics: Intrinsics, report_progress: ProgressCallback) -> BuildReport:
    gpu_name = _query_optional_gpu_name()
    cache = EngineCache(gpu_name or "no GPU")
    engines = tuple(_build_engines(bundle, intrinsics, cache, report_progress))
    if gpu_name:
        with closing(TensorRtBackend(bundle)) as backend:
            warm_up_backend(backend, bundle.manifest, intrinsics)
    return BuildReport(
        backend="tensorrt",
        status="built and run" if gpu_name else "built, not run",
        tensorrt=cache.tensorrt_version,
        gpu=gpu_name,
        cache=str(cache.directory),
        intrinsics=intrinsics,
        engines=engines,
    )


def _build_engines(
    bundle: Bundle, intrinsics: Intrinsics, cache: EngineCache, report_progress: ProgressCallback
) -> Iterator[BuiltEngine]:
    example_inputs = create_example_inputs(bundle.manifest, intrinsics, 1)
    jobs = [
        (stage, batch_size if get_batched_input_names(spec) else None, shapes)
        for stage, spec in bundle.manifest.stages.items()
        for batch_size, shapes in compute_engine_shapes(spec, example_inputs[stage]).items()
    ]
    for index, (stage, candidate_count, shapes) in enumerate(jobs):
        report_progress(f"Engine {index + 1} of {len(jobs)}: {stage}", index / len(jobs))
        start_time = perf_counter()
        previous_build_count = cache.build_count
        size_bytes = cache.load_engine(stage, bundle.graphs[stage], shapes, deserialize=len)
        cached = cache.build_count == previous_build_count
        yield BuiltEngine(stage, candidate_count, size_bytes, perf_counter() - start_time, cached)


def _query_optional_gpu_name() -> str | None:
    """Return None if there is no GPU and TensorRT-RTX is in use. Classic TensorRT cannot build without a GPU."""
    requires_gpu = find_tensorrt_module_name() == CLASSIC_MODULE_NAME
    try:
        return query_gpu_name()
    except BackendError as error:
        if requires_gpu:
            raise
        logger.info("The engines will not be run. %s", str(error))
        return None


def _resolve_intrinsics(bundle: Bundle, source: Source | None, options: SourceOptions) -> Intrinsics:
    if source is None:
        if options != SourceOptions(intrinsics=options.intrinsics):
            raise InputError("Options other than --intrinsics require a source. Add one, as in --source realsense.")
        if isinstance(options.intrinsics, Intrinsics):
            return options.intrinsics
        if options.intrinsics is not None:
            raise InputError("The camera file gives no single image size. Add one to it, or pass --source.")
        source = bundle.reference_frames
    with open_source(source, options) as frames:
        for frame in frames:
            return frame.intrinsics
    raise InputError("There is no frame to take the intrinsics from. Pass --source, or --intrinsics FILE.")
