"""The "tensorrt" backend. A frame is uploaded once, and each stage is then one CUDA graph launch."""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...bundle.archive import Bundle
from ...bundle.graph_inputs import truncate_camera_inputs
from ...bundle.manifest import StageSpec, TensorSpec
from ...bundle.tensor_names import BATCH_DIMENSION, DEPTH_THUMBNAIL, HEIGHT_DIMENSION, PREPARE_STAGE, WIDTH_DIMENSION
from ...errors import BackendError
from ..base import Tensors, resolve_shape
from ..batching import count_rows, run_in_batches
from ..fork_guard import ForkGuard
from .builder import compute_engine_shapes
from .cache import EngineCache
from .cuda_driver import BufferLayout, CudaDevice, PinnedBuffer
from .engine_runner import EngineRunner
from .library import find_tensorrt_module_name, get_tensorrt_logger, import_tensorrt


class TensorRtBackend:
    """An `InferenceBackend` and `GpuInferenceBackend` with one engine per stage, frame size and batch size.

    A stage's first run at a frame size loads the engines of all batch sizes, so that no later frame stalls.
    """

    name = "tensorrt"

    def __init__(self, bundle: Bundle) -> None:
        find_tensorrt_module_name()  # The cheapest check first, because "auto" tries this backend on every machine.
        self._device = CudaDevice()
        self._fork_guard = ForkGuard(self)
        self._finalizer = weakref.finalize(self, _close_device, self._device, self._fork_guard)
        self._bundle = bundle
        self._input_specs = bundle.manifest.list_input_specs()
        self.cache = EngineCache(self._device.name)
        # The device releases the runtime after the engines. A list lets it do so without a reference to `self`.
        with self._device.activate_context():
            self._runtime_holder = [import_tensorrt().Runtime(get_tensorrt_logger())]
        self._device.register_cleanup(self._runtime_holder.clear)
        self._buffers: dict[object, PinnedBuffer] = {}
        self._frame_buffer: PinnedBuffer
        self._runners: dict[object, dict[int, EngineRunner]] = {}

    def load_frame(self, tensors: Tensors) -> None:
        """Upload the inputs that all stages read."""
        self._require_open()
        tensors = truncate_camera_inputs(tensors, self._input_specs)
        layout = {name: (array.shape, array.dtype.name) for name, array in tensors.items()}
        with self._device.activate_context():
            self._frame_buffer = self._get_buffer(layout)
            for name, array in tensors.items():
                np.copyto(self._frame_buffer.host_arrays[name], array)
            self._device.enqueue_upload(self._frame_buffer)

    def load_gpu_frame(self, image_size: tuple[int, int], addresses: Mapping[str, int], inputs: Tensors) -> np.ndarray:
        """Load a frame from device memory, and return its depth thumbnail. See `GpuInferenceBackend`."""
        self._require_open()
        spec = self._bundle.manifest.stages[PREPARE_STAGE]
        inputs = truncate_camera_inputs(inputs, spec.inputs)
        frame_layout = _create_layout((tensor for tensor in spec.outputs if tensor.name != DEPTH_THUMBNAIL), image_size)
        raw_layout = _create_layout((tensor for tensor in spec.inputs if tensor.name not in inputs), image_size)
        with self._device.activate_context():
            self._frame_buffer = self._get_buffer(frame_layout)
            # Each depth dtype has its own buffer, in which the input for the other dtype remains zero.
            raw_buffer = self._get_buffer(raw_layout, variant=tuple(addresses))
            self._device.synchronize_context()  # A CUDA array does not always declare the stream that is writing it.
            for name, address in addresses.items():
                size_bytes = raw_buffer.host_arrays[name].nbytes
                self._device.enqueue_copy(raw_buffer.device_addresses[name], address, size_bytes)
            combined_buffer = replace(
                raw_buffer,
                host_arrays=raw_buffer.host_arrays | self._frame_buffer.host_arrays,
                device_addresses=raw_buffer.device_addresses | self._frame_buffer.device_addresses,
            )
            (runner,) = self._get_runners(PREPARE_STAGE, combined_buffer, inputs).values()
            return runner.run_batch(inputs)[DEPTH_THUMBNAIL]

    def run_stage(self, stage: str, inputs: Tensors) -> dict[str, np.ndarray]:
        """Run `stage` on the loaded frame and `inputs`."""
        self._require_open()
        spec = self._bundle.manifest.stages[stage]
        with self._device.activate_context():
            runners = self._get_runners(stage, self._frame_buffer, inputs)

            def run_batch(batch: Tensors) -> dict[str, np.ndarray]:
                row_count = count_rows(spec, batch)
                return runners[min(batch_size for batch_size in runners if batch_size >= row_count)].run_batch(batch)

            return run_in_batches(run_batch, spec, inputs)

    def close(self) -> None:
        """Free the device memory now, instead of when this object is garbage-collected."""
        self._finalizer()

    def _get_buffer(self, layout: BufferLayout, variant: tuple[str, ...] = ()) -> PinnedBuffer:
        """Return the buffer for `layout` and `variant`, allocated and zero-filled on first use."""
        key = (frozenset(layout.items()), variant)
        if key not in self._buffers:
            buffer = self._device.allocate_buffer(layout)
            for array in buffer.host_arrays.values():
                array.fill(0)
            self._device.enqueue_upload(buffer)
            self._buffers[key] = buffer
        return self._buffers[key]

    def _get_runners(self, stage: str, frame_buffer: PinnedBuffer, inputs: Tensors) -> Mapping[int, EngineRunner]:
        """Return the stage's runners by batch size, created on the first use of this buffer and these shapes."""
        spec = self._bundle.manifest.stages[stage]
        inputs = {**frame_buffer.host_arrays, **inputs}
        _require_input_dtypes(spec, inputs)
        row_shapes = (inputs[each.name].shape[each.shape[:1] == (BATCH_DIMENSION,) :] for each in spec.inputs)
        key = (stage, frame_buffer.device_base_address, *row_shapes)
        if key not in self._runners:
            runners = {}
            for batch_size, shapes in compute_engine_shapes(spec, inputs).items():
                engine = self.cache.load_engine(stage, self._bundle.graphs[stage], shapes, self._deserialize_engine)
                runners[batch_size] = EngineRunner(self._device, engine, spec, shapes, frame_buffer, inputs)
            self._runners[key] = runners
        return self._runners[key]

    def _deserialize_engine(self, plan: bytes) -> Any:
        return self._runtime_holder[0].deserialize_cuda_engine(plan)

    def _require_open(self) -> None:
        self._fork_guard.require_same_process()
        if not self._finalizer.alive:
            raise BackendError("This TensorRT backend is closed. Create a new one.")


def _close_device(device: CudaDevice, fork_guard: ForkGuard) -> None:
    if not fork_guard.is_inherited:
        device.close()


def _create_layout(tensors: Iterable[TensorSpec], image_size: tuple[int, int]) -> BufferLayout:
    dimensions = {HEIGHT_DIMENSION: image_size[0], WIDTH_DIMENSION: image_size[1]}
    return {tensor.name: (resolve_shape(tensor, dimensions), tensor.dtype) for tensor in tensors}


def _require_input_dtypes(spec: StageSpec, inputs: Tensors) -> None:
    """Raise TypeError on a dtype mismatch, because the device would reinterpret the bytes."""
    for tensor in spec.inputs:
        if inputs[tensor.name].dtype != tensor.dtype:
            raise TypeError(f"{tensor.name} must be {tensor.dtype}, got {inputs[tensor.name].dtype}")
