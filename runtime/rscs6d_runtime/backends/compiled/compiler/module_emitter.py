"""The LLVM module of a program: its kernels, grouped into phases, and the runtime that distributes them."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from ..program import ALIGNMENT_BYTES, ENTRY_POINT, IMAGE_DTYPES, Target
from .kernel_emitter import Kernel
from .memory_plan import MemoryPlan
from .schedule import TopKCall
from .tensors import CONSTANTS, RECORD, WORKSPACE

_RUNTIME_PATH = Path(__file__).with_name("runtime.ll")
_REGION_PARAMETERS = ", ".join(f"ptr %{region}" for region in (WORKSPACE, RECORD, CONSTANTS, *IMAGE_DTYPES))
_SPIN_HINTS = {"x86_64": "call void @llvm.x86.sse2.pause()"} | dict.fromkeys(
    ("aarch64", "arm64"), "call void @llvm.aarch64.isb(i32 15)"
)
_SPIN_COUNT = 1000
"""A waiting thread polls this often, for some tens of microseconds, before it starts to yield its core."""
_MAX_WORKER_POLL_COUNT = 8000


def create_top_k_kernel(call: TopKCall) -> Kernel:
    """Wrap the runtime's `select_top_k` as a kernel."""
    pointers = "ptr %source, ptr %values, ptr %indices"
    sizes = f"i64 {call.row_count}, i64 {call.source.size // call.row_count}, i64 {call.values.size // call.row_count}"
    definition = f"(i64 %chunk, {pointers}) nounwind {{\ncall void @select_top_k({pointers}, {sizes})\nret void\n}}"
    return Kernel(definition, (call.source, call.values, call.indices))


def group_into_phases(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Make a phase of each parallel kernel, and of each run of serial ones.

    The first phase is serial, even if empty, so that no worker writes to the calling thread's workspace before that
    thread has entered the program.
    """
    phases: list[list[Kernel]] = [[]]
    for kernel in kernels:
        if kernel.chunk_count > 1 or _count_chunks(phases[-1]) > 1:
            phases.append([])
        phases[-1].append(kernel)
    return phases


def emit_module(phases: Sequence[Sequence[Kernel]], memory: MemoryPlan, target: Target) -> str:
    """Return the LLVM IR of a program. Equal kernels share one function."""
    definitions = dict.fromkeys(kernel.definition for phase in phases for kernel in phase)
    names = {definition: f"@kernel{index}" for index, definition in enumerate(definitions)}
    phase_table = ", ".join(
        f"{{ptr, i64}} {{ptr @phase{index}, i64 {_count_chunks(phase)}}}" for index, phase in enumerate(phases)
    )
    runtime = Template(_RUNTIME_PATH.read_text(encoding="utf-8")).substitute(
        entry_point=ENTRY_POINT,
        region_parameters=_REGION_PARAMETERS,
        record_bytes=memory.record_bytes,
        phase_count=len(phases),
        counter_stride=ALIGNMENT_BYTES,
        spin_hint=_SPIN_HINTS.get(target.triple.partition("-")[0], ""),
        spin_count=_SPIN_COUNT,
        max_worker_poll_count=_MAX_WORKER_POLL_COUNT,
    )
    return "\n".join(
        [
            runtime,
            *(f"define internal void {name}{definition}" for definition, name in names.items()),
            *(_emit_phase(index, phase, names, memory) for index, phase in enumerate(phases)),
            f"@phases = internal constant [{len(phases)} x {{ptr, i64}}] [{phase_table}]",
            _emit_row(phases, memory),
        ]
    )


def _count_chunks(phase: Sequence[Kernel]) -> int:
    return phase[0].chunk_count if phase else 1


def _emit_phase(index: int, phase: Sequence[Kernel], names: dict[str, str], memory: MemoryPlan) -> str:
    lines: list[str] = []
    for kernel in phase:
        arguments = ["i64 %index"]
        for buffer in kernel.buffers:
            pointer = f"%pointer{len(lines)}"
            lines.append(f"{pointer} = getelementptr i8, ptr %{buffer.region}, i64 {memory.offsets.get(buffer, 0)}")
            arguments.append(f"ptr {pointer}")
        lines.append(f"call void {names[kernel.definition]}({', '.join(arguments)})")
    return _format_task(f"phase{index}", lines)


def _emit_row(phases: Sequence[Sequence[Kernel]], memory: MemoryPlan) -> str:
    lines = [
        f"%offset = mul i64 %index, {memory.record_bytes}",
        f"%row_record = getelementptr i8, ptr %{RECORD}, i64 %offset",
    ]
    regions = _REGION_PARAMETERS.replace(f"%{RECORD}", "%row_record")
    for index, phase in enumerate(phases):
        lines += [f"call void @phase{index}(i64 {chunk}, {regions})" for chunk in range(_count_chunks(phase))]
    return _format_task("run_row", lines)


def _format_task(name: str, lines: Sequence[str]) -> str:
    """Define a task of `run_tasks`. It only makes calls, so optimizing it would cost compile time and gain nothing."""
    header = f"define internal void @{name}(i64 %index, {_REGION_PARAMETERS}) noinline optnone nounwind {{"
    return "\n".join([header, *lines, "ret void", "}"])
