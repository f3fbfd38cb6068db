"""The messages between the backend and the compiler's process, and the calling convention of the machine code."""

import msgspec

from ...bundle.tensor_names import COLOR, DEPTH

ENTRY_POINT = "run"
"""The exported function. `ProgramRunner` documents its parameters."""
IMAGE_DTYPES = {COLOR: "int32", DEPTH: "float32"}
"""The inputs that the machine code reads in place. All other inputs, and the outputs, are fields of a row's record."""
PIXEL_COUNT_FIELD = "rscs6d.pixel_count"
"""The record field that bounds the indices into images whose size is unknown at compile time."""
ALIGNMENT_BYTES = 64
"""A cache line. Each buffer, record and pair of task counters starts on its own."""


class Target(msgspec.Struct, frozen=True):
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str


class RecordField(msgspec.Struct, frozen=True):
    """A tensor of one row, at a byte offset in the record."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0


class CompileRequest(msgspec.Struct, frozen=True):
    """Everything that determines a program, apart from the compiler's version."""

    graph: bytes
    inputs: tuple[RecordField, ...]
    """The inputs other than the images, with a batch size of 1."""
    image_size: tuple[int, int] | None
    """(height, width), or None for a program that accepts every size."""
    target: Target


class Program(msgspec.Struct, frozen=True, tag=True):
    """A compiled stage."""

    object_code: bytes
    constants: bytes
    inputs: tuple[RecordField, ...]
    outputs: tuple[RecordField, ...]
    image_size: tuple[int, int] | None
    record_bytes: int
    workspace_bytes: int
    shared_phase_count: int
    """The number of phases in which several threads can share one row, or 0 if the row is too short to gain."""


class UnsupportedGraph(msgspec.Struct, frozen=True, tag=True):
    """The result for a graph that the compiler cannot translate."""

    reason: str


CompileResult = Program | UnsupportedGraph
