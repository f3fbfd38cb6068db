"""The text of one LLVM function, written instruction by instruction."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .tensors import FLOAT, INTEGER

INDEX = "i64"
_INTRINSIC_SUFFIXES = {FLOAT: "f32", INTEGER: "i32"}


class Vector(NamedTuple):
    """A register or literal of `width` elements. Formatting it gives a typed operand."""

    text: str
    dtype: str
    width: int

    @property
    def type(self) -> str:
        """The LLVM type."""
        return f"<{self.width} x {self.dtype}>"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def create_literal(value: float, dtype: str, width: int) -> Vector:
    """Create a vector whose elements all equal `value`."""
    if dtype == FLOAT:  # LLVM spells a float as the bits of the equal double.
        (rounded,) = struct.unpack("f", struct.pack("f", value))
        return Vector(f"splat (float 0x{struct.pack('>d', rounded).hex()})", dtype, width)
    return Vector(f"splat ({dtype} {int(value)})", dtype, width)


class FunctionBuilder:
    """Collects instructions, and reuses the result of a repeated one."""

    def __init__(self) -> None:
        self._variables: list[str] = []
        self._lines: list[str] = []
        self._registers: dict[str, str] = {}

    def format_body(self) -> str:
        """Return the function's body, with its braces."""
        return "\n".join(["{", *self._variables, *self._lines, "ret void", "}"])

    def emit_value(self, instruction: str) -> str:
        """Append an instruction that has no side effect and reads only immutable memory, and return its register."""
        if instruction not in self._registers:
            self._registers[instruction] = self._assign_register(instruction)
        return self._registers[instruction]

    def emit_vector(self, instruction: str, dtype: str, width: int) -> Vector:
        """Behave as `emit_value`, for an instruction whose result is a vector."""
        return Vector(self.emit_value(instruction), dtype, width)

    def emit_intrinsic(self, name: str, *operands: Vector) -> Vector:
        """Call the element-wise intrinsic `llvm.NAME`, which needs no declaration."""
        first = operands[0]
        function = f"{first.type} @llvm.{name}.v{first.width}{_INTRINSIC_SUFFIXES[first.dtype]}"
        return first._replace(text=self.emit_value(f"call {function}({', '.join(map(str, operands))})"))

    def emit_shuffle(self, vector: Vector, lanes: range | list[int]) -> Vector:
        """Select the elements of `vector` at `lanes`."""
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.emit_vector(f"shufflevector {vector}, {vector.type} poison, {mask}", vector.dtype, len(lanes))

    def emit_store(self, operand: Vector | str, pointer: str) -> None:
        """Write a typed operand to memory."""
        self._lines.append(f"store {operand}, ptr {pointer}, align 4")

    def create_variable(self, initial: Vector | str, type_name: str) -> str:
        """Allocate a variable, which LLVM promotes to a register, and return its pointer."""
        pointer = f"%variable{len(self._variables)}"
        self._variables.append(f"{pointer} = alloca {type_name}")
        self.emit_store(initial, pointer)
        return pointer

    def load_variable(self, pointer: str, type_name: str) -> str:
        """Read the current value of a variable."""
        return self._assign_register(f"load {type_name}, ptr {pointer}")

    @contextmanager
    def emit_loop(self, start: int | str, stop: int | str) -> Iterator[str]:
        """Repeat the block's instructions for each index of a non-empty range, and yield the index's register."""
        counter = self.create_variable(f"{INDEX} {start}", INDEX)
        label = f"loop{len(self._lines)}"
        outer_registers = dict(self._registers)
        self._lines += [f"br label %{label}", f"{label}:"]
        index = self.load_variable(counter, INDEX)
        yield index
        next_index = self.emit_value(f"add nuw nsw {INDEX} {index}, 1")
        self.emit_store(f"{INDEX} {next_index}", counter)
        is_last = self.emit_value(f"icmp eq {INDEX} {next_index}, {stop}")
        self._lines += [f"br i1 {is_last}, label %{label}.end, label %{label}", f"{label}.end:"]
        self._registers = outer_registers

    def _assign_register(self, instruction: str) -> str:
        register = f"%value{len(self._lines)}"
        self._lines.append(f"{register} = {instruction}")
        return register
