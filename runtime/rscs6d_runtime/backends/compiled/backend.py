"""The "compiled" backend."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...bundle.archive import Bundle
from ...bundle.graph_inputs import truncate_camera_inputs
from ...bundle.manifest import StageSpec
from ...bundle.tensor_names import BATCH_DIMENSION, COLOR, DEPTH, PREPARE_STAGE
from ..base import Tensors, resolve_shape
from ..batching import count_rows, get_batched_input_names
from ..fork_guard import ForkGuard
from ..onnx_runtime import OnnxRuntimeBackend, get_thread_count
from .cache import ProgramCache
from .llvm_target import get_host_target
from .program import IMAGE_DTYPES, CompileRequest, CompileResult, Program, RecordField, UnsupportedGraph
from .program_runner import Memory, ProgramRunner

logger = logging.getLogger(__name__)


class CompiledBackend:
    """An `InferenceBackend` that runs each stage as machine code, or in onnxruntime if it cannot be compiled.

    A program computes one row, so it serves every batch size. Most also serve every image size, and are compiled at the
    start. A stage whose shapes depend on the camera is compiled at its first run. For any later camera it is loaded if
    it is in the cache and otherwise runs in onnxruntime, so that no frame after the first waits for the compiler.
    """

    name = "compiled"

    def __init__(self, bundle: Bundle) -> None:
        self._cache = ProgramCache()
        self._fork_guard = ForkGuard(self)
        self._bundle = bundle
        self._specs = {stage: spec for stage, spec in bundle.manifest.stages.items() if stage != PREPARE_STAGE}
        self._input_specs = bundle.manifest.list_input_specs()
        self._camera_input_names = {stage: _list_camera_dependent_inputs(spec) for stage, spec in self._specs.items()}
        self._thread_count = get_thread_count()
        self._executor = ThreadPoolExecutor(self._thread_count - 1, "rscs6d") if self._thread_count > 1 else None
        self._frame: Tensors = {}
        self._images: list[Memory] = []
        self._fallbacks: dict[str, OnnxRuntimeBackend] = {}
        # By stage and by the shapes that depend on the camera. None selects onnxruntime.
        self._runners: dict[str, dict[object, ProgramRunner | None]] = {stage: {} for stage in self._specs}
        self._load_camera_independent_stages()

    def load_frame(self, tensors: Tensors) -> None:
        """Keep the inputs that all stages read. The programs read the images in place."""
        self._fork_guard.require_same_process()
        self._frame = truncate_camera_inputs(tensors, self._input_specs)
        self._images = [Memory.from_array(tensors[name], IMAGE_DTYPES[name]) for name in (COLOR, DEPTH)]

    def run_stage(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        """Run `stage` on the loaded frame and `inputs`."""
        self._fork_guard.require_same_process()
        available = {**self._frame, **inputs}
        runner = self._get_runner(stage, available)
        if runner is None:
            self._fallbacks[stage].load_frame(self._frame)
            return self._fallbacks[stage].run_stage(stage, inputs)
        batched_names = get_batched_input_names(self._specs[stage])
        available |= {name: inputs[name][:, None] for name in batched_names}
        outputs = runner.run_rows(count_rows(self._specs[stage], inputs), available, *self._images)
        return {name: rows[:, 0] if batched_names else rows[0] for name, rows in outputs.items()}

    def _load_camera_independent_stages(self) -> None:
        """Compile the missing programs concurrently, and then load one at a time, which bounds the peak memory."""
        stages = [stage for stage, names in self._camera_input_names.items() if not names]
        requests = {stage: create_compile_request(self._bundle, stage, {}) for stage in stages}
        with ThreadPoolExecutor(self._thread_count) as executor:
            builds = {
                stage: executor.submit(self._cache.build_result, stage, request)
                for stage, request in requests.items()
                if not os.path.exists(self._cache.get_path(request))  # noqa: PTH110 - Path.exists may raise PermissionError.
            }
        for stage in stages:
            if stage in builds:
                self._runners[stage][()] = self._load_runner(stage, builds.pop(stage).result())
            else:
                self._get_runner(stage, {})

    def _get_runner(self, stage: str, inputs: Tensors) -> ProgramRunner | None:
        runners = self._runners[stage]
        shapes = tuple(inputs[name].shape for name in self._camera_input_names[stage])
        if shapes not in runners:
            request = create_compile_request(self._bundle, stage, inputs)
            result = self._cache.read_result(request)
            if result is None and runners:
                result = UnsupportedGraph("It is not compiled for this camera. `rscs6d build --source` compiles it.")
            runners[shapes] = self._load_runner(stage, result or self._cache.build_result(stage, request))
        return runners[shapes]

    def _load_runner(self, stage: str, result: CompileResult) -> ProgramRunner | None:
        if isinstance(result, Program):
            return ProgramRunner(result, self._executor, self._thread_count)
        logger.info("The %s stage runs in onnxruntime. %s", stage, result.reason)
        if stage not in self._fallbacks:
            self._fallbacks[stage] = OnnxRuntimeBackend(self._bundle, "cpu", [stage])
        return None


def create_compile_request(bundle: Bundle, stage: str, inputs: Tensors) -> CompileRequest:
    """Describe one row of `stage`. `inputs` supplies the shapes that depend on the camera, if the stage has any."""
    spec = bundle.manifest.stages[stage]
    shapes = {name: inputs[name].shape for name in _list_camera_dependent_inputs(spec)}
    fields = tuple(
        RecordField(tensor.name, tensor.dtype, shapes.get(tensor.name) or resolve_shape(tensor, {BATCH_DIMENSION: 1}))
        for tensor in spec.inputs
        if tensor.name not in IMAGE_DTYPES
    )
    return CompileRequest(bundle.graphs[stage], fields, shapes.get(DEPTH), get_host_target())


def _list_camera_dependent_inputs(spec: StageSpec) -> list[str]:
    """Return the inputs whose shapes the stage is compiled for: none, or else an image and all of variable shape."""
    names = [
        tensor.name
        for tensor in spec.inputs
        if tensor.name not in IMAGE_DTYPES
        and any(isinstance(size, str) and size != BATCH_DIMENSION for size in tensor.shape)
    ]
    return [DEPTH, *names] if names else []
