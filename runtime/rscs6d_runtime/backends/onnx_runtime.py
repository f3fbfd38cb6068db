"""The "cpu" and "cuda" backends, which use onnxruntime."""

import io
import logging
import os
import platform
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from ..bundle.archive import Bundle
from ..bundle.graph_inputs import truncate_camera_inputs
from ..errors import BackendError, BundleError, InputError
from ..installation import format_install_instruction
from ..system import get_core_count, get_package_version, has_offline_cores
from .base import Tensors
from .batching import run_in_batches
from .fork_guard import ForkGuard

logger = logging.getLogger(__name__)

MAX_DEFAULT_THREAD_COUNT = 4
"""Leaves the other cores to the application."""
MAX_THREAD_COUNT = 256
LOG_SEVERITY_ERROR = 3
DISTRIBUTION_NAMES = ("onnxruntime-gpu", "onnxruntime")
MIN_VERSION_FOR_OFFLINE_CORES = (1, 27)
"""On aarch64, an older onnxruntime aborts the process at import if a CPU core is offline."""

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
CUDA_PROVIDER_OPTIONS = {
    "use_tf32": "0",  # TF32 rounds a point at 1 m by up to 0.5 mm.
    "cudnn_conv_algo_search": "HEURISTIC",  # The default search stalls on each new batch size.
}
PROVIDERS: dict[str, list[Any]] = {
    "cpu": [CPU_PROVIDER],
    "cuda": [(CUDA_PROVIDER, CUDA_PROVIDER_OPTIONS), CPU_PROVIDER],
}


class OnnxRuntimeBackend:
    """An `InferenceBackend` with one onnxruntime session per stage.

    The nodes of most graphs are too small for intra-op parallelism, so the CPU backend distributes the candidates over
    its threads instead.

    Args:
        bundle: The graphs.
        name: "cpu" or "cuda".
        stages: The stages to load; by default all.
    """

    def __init__(self, bundle: Bundle, name: str, stages: Sequence[str] = ()) -> None:
        self.name = name
        self._fork_guard = ForkGuard(self)
        self._specs = bundle.manifest.stages
        self._input_specs = bundle.manifest.list_input_specs()
        self._sessions = {stage: _create_stage_session(bundle, stage, name) for stage in stages or self._specs}
        self._frame: dict[str, Any] = {}
        self._thread_count = get_thread_count() if name == "cpu" else 1
        self._executor = ThreadPoolExecutor(self._thread_count - 1, "rscs6d") if self._thread_count > 1 else None

    def load_frame(self, tensors: Tensors) -> None:
        """Upload the inputs that all stages read."""
        self._fork_guard.require_same_process()
        tensors = truncate_camera_inputs(tensors, self._input_specs)
        upload = _import_onnxruntime().OrtValue.ortvalue_from_numpy
        self._frame = {name: upload(np.ascontiguousarray(array), self.name, 0) for name, array in tensors.items()}

    def run_stage(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        """Run `stage` on the loaded frame and `inputs`."""
        self._fork_guard.require_same_process()
        spec = self._specs[stage]
        run_batch = partial(self._run_batch, stage)
        if spec.threaded:
            return run_in_batches(run_batch, spec, inputs)
        return run_in_batches(run_batch, spec, inputs, self._executor, self._thread_count)

    def _run_batch(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        spec = self._specs[stage]
        available = {**self._frame, **inputs}
        output_names = [tensor.name for tensor in spec.outputs]
        session_inputs = {tensor.name: available[tensor.name] for tensor in spec.inputs}
        outputs = self._sessions[stage].run(output_names, session_inputs)
        return dict(zip(output_names, outputs, strict=True))


def get_thread_count() -> int:
    """Return RSCS6D_THREADS if it is set, or else the usable core count, up to `MAX_DEFAULT_THREAD_COUNT`."""
    requested = os.environ.get("RSCS6D_THREADS")
    if not requested:
        return min(get_core_count(), MAX_DEFAULT_THREAD_COUNT)
    if not (requested.isdecimal() and 1 <= int(requested) <= MAX_THREAD_COUNT):
        raise InputError(
            f"RSCS6D_THREADS must be an integer from 1 to {MAX_THREAD_COUNT}, got {requested!r}. Change or unset it."
        )
    return int(requested)


def create_session(graph: bytes, backend_name: str, optimized: bool = True, thread_count: int = 1) -> Any:
    """Create an `onnxruntime.InferenceSession`.

    Args:
        graph: A serialized ONNX model.
        backend_name: "cpu" or "cuda".
        optimized: Whether onnxruntime may rewrite the graph.
        thread_count: The number of intra-op threads.
    """
    ort = _import_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = LOG_SEVERITY_ERROR
    options.intra_op_num_threads = thread_count
    # Concurrent calls of one session would contend for the arena's lock.
    options.enable_cpu_mem_arena = thread_count > 1
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Release the cores between runs.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_session_config_entry("session.x64quantprecision", "1")  # INT8 otherwise saturates on AVX2 without VNNI.
    return ort.InferenceSession(graph, options, PROVIDERS[backend_name], enable_fallback=False)


def _create_stage_session(bundle: Bundle, stage: str, backend_name: str) -> Any:
    ort = _import_onnxruntime()
    if backend_name == "cuda":
        _load_cuda_libraries()
    thread_count = get_thread_count() if bundle.manifest.stages[stage].threaded else 1
    try:
        session = create_session(bundle.graphs[stage], backend_name, thread_count=thread_count)
    except Exception as error:  # onnxruntime's exceptions have no common base class.
        if backend_name == "cuda":
            raise _create_cuda_error(str(error)) from error
        raise BundleError(
            f"onnxruntime {ort.__version__} cannot load the {stage} graph ({error}). "
            "Upgrade onnxruntime, or export the bundle again."
        ) from error
    if backend_name == "cuda" and session.get_providers()[0] != CUDA_PROVIDER:
        raise _create_cuda_error("it fell back to the CPU")
    session.disable_fallback()
    return session


def _create_cuda_error(reason: str) -> BackendError:
    return BackendError(
        f"onnxruntime could not start on the GPU ({reason}). Check that the NVIDIA driver works, and that the CUDA and "
        'cuDNN versions that this onnxruntime-gpu was built for are installed; or use the backend "cpu".'
    )


@cache
def _import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it at import.
    _require_safe_import()
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendError(
            f'onnxruntime cannot be imported ({error}). It is in the "cpu" extra and, for CUDA, the "gpu" extra; '
            f"never install both. {format_install_instruction('onnxruntime', 'cpu')}"
        ) from error
    return onnxruntime


def _require_safe_import() -> None:
    """Raise BackendError if importing onnxruntime would abort the process."""
    if "onnxruntime" in sys.modules or platform.machine() != "aarch64" or not has_offline_cores():
        return
    for version in filter(None, map(get_package_version, DISTRIBUTION_NAMES)):
        if tuple(map(int, re.findall(r"\d+", version))) < MIN_VERSION_FOR_OFFLINE_CORES:
            min_version = ".".join(map(str, MIN_VERSION_FOR_OFFLINE_CORES))
            raise BackendError(
                f"onnxruntime {version} aborts at import on aarch64 while CPU cores are offline. Select a power mode "
                f"that enables all cores (sudo nvpmodel -m ID, from /etc/nvpmodel.conf), install onnxruntime "
                f'{min_version} or later, or use the backend "tensorrt".'
            )


@cache
def _load_cuda_libraries() -> None:
    ort = _import_onnxruntime()
    if CUDA_PROVIDER not in ort.get_available_providers():
        raise BackendError(
            "This onnxruntime has no CUDA provider. In a clone of rscs6d, run: "
            'pip uninstall onnxruntime onnxruntime-gpu && pip install ".[gpu]" (on a Jetson, see docs/jetson.md)'
        )
    with redirect_stdout(io.StringIO()) as captured_output:
        ort.preload_dlls()  # Loads the pip-installed CUDA and cuDNN, and prints the missing libraries.
    logger.debug("%s", captured_output.getvalue())
