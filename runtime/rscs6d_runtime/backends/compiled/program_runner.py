"""Loading a program's machine code, and running it on several threads."""

import ctypes
import threading
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from ..base import Tensors
from .llvm_target import create_target_machine, get_host_target, import_llvm
from .program import ALIGNMENT_BYTES, ENTRY_POINT, PIXEL_COUNT_FIELD, Program, RecordField

_EntryPoint = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 6)
"""The signature of the last function in compiler/runtime.ll. A call releases the GIL."""


class Memory(NamedTuple):
    """An array and its address, which is slow to query."""

    array: np.ndarray
    address: int

    @classmethod
    def from_array(cls, array: np.ndarray, dtype: str) -> "Memory":
        """Wrap `array`, or a copy if it is not contiguous or not of type `dtype`."""
        contiguous = np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
        return cls(contiguous, contiguous.ctypes.data)

    @classmethod
    def allocate(cls, size_bytes: int) -> "Memory":
        """Allocate zeroed bytes that start on a cache line."""
        array, address = cls.from_array(np.zeros(size_bytes + ALIGNMENT_BYTES, np.uint8), "uint8")
        padding = -address % ALIGNMENT_BYTES
        return cls(array[padding : padding + size_bytes], address + padding)


class _Call(NamedTuple):
    """The arguments that all threads share. A worker that starts after the call has returned keeps them alive."""

    memory: Memory
    """The task counters, followed by the records."""
    separate_row_count: int
    shares_last_row: bool
    color: Memory
    depth: Memory


class ProgramRunner:
    """A loaded program. Its calls must not overlap.

    Threads claim rows, or chunks of one row's kernels, in the machine code. The calling thread never waits for a worker
    to start, only for a task that a worker has claimed. The results do not depend on the thread count.

    Args:
        program: The compiler's output for this processor.
        executor: The worker threads, if any.
        thread_count: The number of threads, including the calling one.
    """

    def __init__(self, program: Program, executor: Executor | None = None, thread_count: int = 1) -> None:
        llvm = import_llvm()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine(get_host_target()))
        self._object_code = program.object_code  # LLVM keeps a pointer to it.
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(self._object_code))
        self._engine.finalize_object()
        self._entry_point = _EntryPoint(self._engine.get_function_address(ENTRY_POINT))
        self._constants = Memory.allocate(len(program.constants))
        self._constants.array[:] = np.frombuffer(program.constants, np.uint8)
        self._workspace = Memory.allocate(program.workspace_bytes)
        self._worker_state = threading.local()
        self._executor = executor
        self._thread_count = thread_count
        self._image_size = program.image_size
        self._can_share_row = program.shared_phase_count > 0 and thread_count > 1
        self._counter_bytes = (1 + program.shared_phase_count) * ALIGNMENT_BYTES
        self._record_dtype = _create_record_dtype((*program.inputs, *program.outputs), program.record_bytes)
        self._input_names = [field.name for field in program.inputs if field.name != PIXEL_COUNT_FIELD]
        self._output_names = [field.name for field in program.outputs]

    def run_rows(self, row_count: int, inputs: Tensors, color: Memory, depth: Memory) -> dict[str, np.ndarray]:
        """Run the program `row_count` times.

        Args:
            row_count: The number of rows.
            inputs: The inputs other than the images. Each is broadcast to (`row_count`, *its shape in one row).
            color: The packed color, with the dtype of `IMAGE_DTYPES`.
            depth: The depth, likewise.

        Returns:
            Each output, of shape (`row_count`, *its shape in one row).
        """
        image_size = color.array.shape
        if depth.array.shape != image_size or not color.array.size or self._image_size not in (None, image_size):
            raise ValueError(f"color has the shape {image_size} and depth {depth.array.shape}, not {self._image_size}")
        memory = Memory.allocate(self._counter_bytes + row_count * self._record_dtype.itemsize)
        records = memory.array[self._counter_bytes :].view(self._record_dtype)
        records[PIXEL_COUNT_FIELD] = color.array.size
        for name in self._input_names:
            records[name] = inputs[name]

        shares_last_row = self._can_share_row and row_count % self._thread_count == 1
        call = _Call(memory, row_count - shares_last_row, shares_last_row, color, depth)
        if self._executor is not None:
            for thread_index in range(1, self._thread_count if shares_last_row else min(self._thread_count, row_count)):
                self._executor.submit(self._run_worker, call, thread_index)
        self._run_thread(call, 0, self._workspace)
        return {name: records[name].copy() for name in self._output_names}

    def _run_worker(self, call: _Call, thread_index: int) -> None:
        if not hasattr(self._worker_state, "workspace"):
            self._worker_state.workspace = Memory.allocate(len(self._workspace.array))
        self._run_thread(call, thread_index, self._worker_state.workspace)

    def _run_thread(self, call: _Call, thread_index: int, workspace: Memory) -> None:
        self._entry_point(
            call.memory.address,
            call.separate_row_count,
            call.shares_last_row,
            thread_index,
            self._workspace.address,
            workspace.address,
            call.memory.address + self._counter_bytes,
            self._constants.address,
            call.color.address,
            call.depth.address,
        )


def _create_record_dtype(fields: Iterable[RecordField], record_bytes: int) -> np.dtype:
    names, formats, offsets = zip(*((each.name, (each.dtype, each.shape), each.offset) for each in fields), strict=True)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": record_bytes})
