"""The compiler's entry points: from a request to machine code."""

import math
import sys

import llvmlite.binding as llvm
import msgspec
import onnx

from ....bundle.graph_inputs import MAX_PIXEL_COUNT
from ..llvm_target import create_target_machine
from ..program import (
    IMAGE_DTYPES,
    PIXEL_COUNT_FIELD,
    CompileRequest,
    CompileResult,
    Program,
    RecordField,
    Target,
    UnsupportedGraph,
)
from .graph_lowering import lower_graph
from .kernel_emitter import emit_kernel
from .memory_plan import MemoryPlan
from .module_emitter import create_top_k_kernel, emit_module, group_into_phases
from .schedule import Schedule, TopKCall
from .tensors import (
    INTEGER,
    NUMPY_DTYPES,
    RECORD,
    Buffer,
    Shape,
    UnsupportedGraphError,
    View,
    create_view,
    require_support,
)

_MIN_SHARED_COST = 2_000_000
"""In instructions: about 0.2 ms, of which a second thread saves what it takes to wake it."""
_ELEMENT_TYPES = {name: dtype for dtype, name in NUMPY_DTYPES.items()}


def serve_request() -> None:
    """Read a `CompileRequest` from standard input, and write its result to standard output, both as MessagePack."""
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=CompileRequest)
    sys.stdout.buffer.write(msgspec.msgpack.encode(compile_graph(request)))


def compile_graph(request: CompileRequest) -> CompileResult:
    """Compile one row of a stage."""
    try:
        return _compile_program(request)
    except UnsupportedGraphError as error:
        return UnsupportedGraph(f"The compiler does not support {error}.")


def _compile_program(request: CompileRequest) -> Program:
    schedule = Schedule(lane_count=16 if "+avx512f" in request.target.features.split(",") else 8)
    inputs = {field.name: _create_field_view(field.shape, _get_element_type(field.dtype)) for field in request.inputs}
    inputs[PIXEL_COUNT_FIELD] = _create_field_view((), INTEGER)
    images = _create_image_views(request.image_size, inputs[PIXEL_COUNT_FIELD])
    values = lower_graph(onnx.load_from_string(request.graph), inputs | images, schedule)
    require_support(not values.keys() & inputs.keys(), "an output with the name of an input")
    outputs = {
        name: schedule.store(value, _create_field_view(value.shape, value.dtype)) for name, value in values.items()
    }

    kernels = [
        create_top_k_kernel(each) if isinstance(each, TopKCall) else emit_kernel(each) for each in schedule.kernels
    ]
    memory = MemoryPlan(kernels, [view.buffer for view in (inputs | outputs).values()])
    phases = group_into_phases(kernels)
    parallel_cost = sum(kernel.cost for kernel in kernels if kernel.chunk_count > 1)
    return Program(
        object_code=_generate_object_code(emit_module(phases, memory, request.target), request.target),
        constants=memory.constants,
        inputs=_describe_fields(inputs, memory),
        outputs=_describe_fields(outputs, memory),
        image_size=request.image_size,
        record_bytes=memory.record_bytes,
        workspace_bytes=memory.workspace_bytes,
        shared_phase_count=len(phases) if parallel_cost >= _MIN_SHARED_COST else 0,
    )


def _get_element_type(numpy_dtype: str) -> str:
    require_support(numpy_dtype in _ELEMENT_TYPES, f"an input of type {numpy_dtype}")
    return _ELEMENT_TYPES[numpy_dtype]


def _create_field_view(shape: Shape, dtype: str) -> View:
    require_support(min(shape, default=1) > 0, f"the shape {shape}")
    return create_view(Buffer(math.prod(shape), dtype, RECORD), shape)


def _create_image_views(image_size: Shape | None, pixel_count: View) -> dict[str, View]:
    """An image of unknown size is a placeholder square that can only be flattened and gathered from."""
    shape = image_size or (math.isqrt(MAX_PIXEL_COUNT),) * 2
    runtime_size = None if image_size else pixel_count
    return {
        name: create_view(Buffer(math.prod(shape), _ELEMENT_TYPES[dtype], name, runtime_size=runtime_size), shape)
        for name, dtype in IMAGE_DTYPES.items()
    }


def _describe_fields(views: dict[str, View], memory: MemoryPlan) -> tuple[RecordField, ...]:
    return tuple(
        RecordField(name, NUMPY_DTYPES[view.dtype], view.shape, memory.offsets[view.buffer])
        for name, view in views.items()
    )


def _generate_object_code(module_text: str, target: Target) -> bytes:
    """The kernels are already vectorized, so LLVM's slow loop optimizations are left out."""
    machine = create_target_machine(target)
    module = llvm.parse_assembly(module_text)
    module.triple = target.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)
