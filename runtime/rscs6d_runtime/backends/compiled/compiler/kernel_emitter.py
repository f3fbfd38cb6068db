"""The LLVM function of one kernel."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .function_builder import INDEX, FunctionBuilder, Vector, create_literal
from .loop_plan import LoopPlan
from .tensors import (
    ELEMENT_BYTES,
    FLOAT,
    INTEGER,
    LOOKUP,
    Axis,
    Buffer,
    Operation,
    Shape,
    Tensor,
    View,
    create_constant,
    require_support,
)
from .vector_math import VectorMath

MAX_CHUNK_COUNT = 8
MIN_CHUNK_COST = 25_000
"""In instructions. A smaller chunk takes less time than handing it to another thread."""


@dataclass(frozen=True)
class Kernel:
    """A function of a chunk index and one pointer for each of `buffers`. Its chunks may run concurrently."""

    definition: str
    """The parameter list and the body."""
    buffers: tuple[Buffer, ...]
    chunk_count: int = 1
    cost: int = 0
    """The estimated instruction count."""


class _Access(NamedTuple):
    """The address of an element: `offset` + the tile's start · `loop_strides` + the index in it · `tile_strides`."""

    buffer: Buffer
    offset: int
    loop_strides: Shape
    tile_strides: Shape


def emit_kernel(plan: LoopPlan) -> Kernel:
    """Generate the function for `plan`."""
    return _KernelEmitter(plan).emit_kernel()


class _KernelEmitter:
    def __init__(self, plan: LoopPlan) -> None:
        self._plan = plan
        self._space = plan.space
        self._tiling = plan.tiling
        self._builder = FunctionBuilder()
        self._math = VectorMath(self._builder)
        self._is_horizontal = plan.tiling.vector_axis >= plan.space.result_rank
        """Whether the lanes hold partial results of one reduction, instead of different elements of the result."""
        self._loop_axes = self._order_loops()
        self._parallel_axis, self._chunk_count = self._split_into_chunks()
        self._parameters: dict[Buffer, str] = {}
        self._accesses: dict[tuple[View, Axis | None], _Access] = {}
        self._tile_starts: dict[int, str] = {}
        self._is_new_lane: Vector | None = None
        self._values: dict[tuple[Tensor, Shape], Vector] = {}

    def emit_kernel(self) -> Kernel:
        space = self._space
        with self._emit_loops(self._loop_axes[: space.result_rank]):
            positions = self._list_tile_positions()
            if space.reduction:
                self._emit_reduction(space.reduction, positions)
            for position in positions:
                result = self._evaluate(self._plan.tensor, position, 1 if self._is_horizontal else self._tiling.width)
                self._emit_result(result, position)
        parameters = ", ".join([f"{INDEX} %chunk", *(f"ptr noalias {name}" for name in self._parameters.values())])
        definition = f"({parameters}) nounwind {self._builder.format_body()}"
        return Kernel(definition, tuple(self._parameters), self._chunk_count, self._plan.cost)

    def _order_loops(self) -> list[int]:
        """Put the vector axis innermost or, to keep one panel of a layer's weights in the cache, outermost."""
        vector_axis = self._tiling.vector_axis
        rank = self._space.result_rank
        has_weights = any(
            view.buffer.values is not None and strides[vector_axis] and any(strides[rank:])
            for view, strides in self._space.strides.items()
        )
        result_axes = sorted(range(rank), key=lambda axis: (axis == vector_axis) != has_weights)
        return result_axes + sorted(range(rank, len(self._space.extents)), key=lambda axis: axis == vector_axis)

    def _split_into_chunks(self) -> tuple[int, int]:
        """Return the outermost loop that two threads can share evenly, and its number of chunks."""
        result_axes = self._loop_axes[: self._space.result_rank]
        counts = {axis: self._space.count_iterations(self._tiling, axis) for axis in result_axes}
        even_axes = (axis for axis, count in counts.items() if count % 2 == 0 or count >= MAX_CHUNK_COUNT)
        axis = next(even_axes, max(counts, key=counts.__getitem__))
        limit = max(min(counts[axis], MAX_CHUNK_COUNT, self._plan.cost // MIN_CHUNK_COST), 1)
        return axis, limit if limit == counts[axis] else 1 << limit.bit_length() - 1

    def _list_tile_positions(self) -> list[Shape]:
        """List the indices in a tile, with the shorter side varying fastest so that its operands stay in registers."""
        repeats = self._tiling.repeats
        units = [self._tiling.get_step(axis) // repeat for axis, repeat in enumerate(repeats)]
        indices = sorted(np.ndindex(repeats), key=lambda index: index[repeats.index(max(repeats))])
        return [tuple(repeat * unit for repeat, unit in zip(index, units, strict=True)) for index in indices]

    @contextmanager
    def _emit_loops(self, axes: Sequence[int]) -> Iterator[None]:
        with ExitStack() as loops:
            for axis in axes:
                count = self._space.count_iterations(self._tiling, axis)
                if count > 1:
                    index = loops.enter_context(self._builder.emit_loop(*self._emit_loop_bounds(axis, count)))
                    self._tile_starts[axis] = self._emit_tile_start(axis, index)
            yield
        for axis in axes:
            self._tile_starts.pop(axis, None)

    def _emit_loop_bounds(self, axis: int, count: int) -> tuple[int | str, int | str]:
        if axis != self._parallel_axis or self._chunk_count == 1:
            return 0, count
        emit = self._builder.emit_value
        scaled_start = emit(f"mul {INDEX} %chunk, {count}")
        scaled_stop = emit(f"add {INDEX} {scaled_start}, {count}")
        start = emit(f"udiv {INDEX} {scaled_start}, {self._chunk_count}")
        return start, emit(f"udiv {INDEX} {scaled_stop}, {self._chunk_count}")

    def _emit_tile_start(self, axis: int, index: str) -> str:
        """Return the first index of a tile. The last tile is shifted back, so that it ends with the axis."""
        emit = self._builder.emit_value
        step = self._tiling.get_step(axis)
        extent = self._space.extents[axis]
        start = emit(f"mul nsw {INDEX} {index}, {step}")
        if extent % step == 0:
            return start
        is_complete = emit(f"icmp ule {INDEX} {start}, {extent - step}")
        if axis >= self._space.result_rank:  # The reduction has already accumulated the overlap.
            overlap = -extent % step
            mask_type = f"<{step} x i1>"
            new_lanes = ", ".join(f"i1 {int(lane >= overlap)}" for lane in range(step))
            instruction = f"select i1 {is_complete}, {mask_type} splat (i1 1), {mask_type} <{new_lanes}>"
            self._is_new_lane = self._builder.emit_vector(instruction, "i1", step)
        return emit(f"select i1 {is_complete}, {INDEX} {start}, {INDEX} {extent - step}")

    def _emit_reduction(self, reduction: Operation, positions: Sequence[Shape]) -> None:
        """Emit the inner loops, and record the value of `reduction` at each of `positions`."""
        builder = self._builder
        opcode = "add" if reduction.opcode == "reduce_sum" else "max"
        lowest = -math.inf if reduction.dtype == FLOAT else np.iinfo(np.int32).min
        identity = create_literal(0 if opcode == "add" else lowest, reduction.dtype, self._tiling.width)
        accumulators = {position: builder.create_variable(identity, identity.type) for position in positions}
        with self._emit_loops(self._loop_axes[self._space.result_rank :]):
            for position, accumulator in accumulators.items():
                previous = identity._replace(text=builder.load_variable(accumulator, identity.type))
                builder.emit_store(self._accumulate(opcode, reduction.operands[0], position, previous), accumulator)
        for position, accumulator in accumulators.items():
            total = identity._replace(text=builder.load_variable(accumulator, identity.type))
            while self._is_horizontal and total.width > 1:
                middle = total.width // 2
                halves = (builder.emit_shuffle(total, range(start, start + middle)) for start in (0, middle))
                total = self._math.apply(opcode, *halves)
            self._values[reduction, position] = total

    def _accumulate(self, opcode: str, term: Tensor, position: Shape, previous: Vector) -> Vector:
        if opcode == "add" and term.dtype == FLOAT and isinstance(term, Operation) and term.opcode == "mul":
            factors = (self._evaluate(operand, position, previous.width) for operand in term.operands)
            total = self._builder.emit_intrinsic("fmuladd", *factors, previous)
        else:
            total = self._math.apply(opcode, self._evaluate(term, position, previous.width), previous)
        return self._math.emit_select(self._is_new_lane, total, previous) if self._is_new_lane else total

    def _evaluate(self, tensor: Tensor, position: Shape, width: int) -> Vector:
        if (tensor, position) not in self._values:
            if isinstance(tensor, View):
                value = self._emit_view(tensor, position, width)
            elif tensor.opcode == LOOKUP:
                value = self._emit_lookup(tensor, position, width)
            else:
                operands = [self._evaluate(operand, position, width) for operand in tensor.operands]
                value = self._math.apply(tensor.opcode, *operands)
            self._values[tensor, position] = value
        return self._values[tensor, position]

    def _emit_view(self, view: View, position: Shape, width: int) -> Vector:
        access = self._get_access(view)
        if access.buffer.values is not None and not any(access.tile_strides):
            return create_literal(access.buffer.values[access.offset], view.dtype, width)
        return self._emit_strided_load(access, self._emit_pointer(access, position), width)

    def _emit_lookup(self, lookup: Operation, position: Shape, width: int) -> Vector:
        table, index, extent = lookup.operands
        assert isinstance(table, View) and lookup.indexed_axis
        emit = self._builder.emit_value
        access = self._get_access(table, lookup.indexed_axis)
        base = self._emit_pointer(access, position)
        indices = self._math.emit_valid_index(*(self._evaluate(each, position, width) for each in (index, extent)))

        def emit_lane_pointer(lane: int) -> str:
            lane_index = emit(f"zext {INTEGER} {emit(f'extractelement {indices}, i32 {lane}')} to {INDEX}")
            pointer = self._shift_pointer(base, emit(f"mul {INDEX} {lane_index}, {indexed_stride}"))
            return self._shift_pointer(pointer, lane * access.tile_strides[self._tiling.vector_axis])

        indexed_stride = lookup.indexed_axis.stride
        if self._space.is_uniform(index, self._tiling.vector_axis):
            return self._emit_strided_load(access, emit_lane_pointer(0), width)
        return self._emit_lane_loads([emit_lane_pointer(lane) for lane in range(width)], table.dtype)

    def _emit_strided_load(self, access: _Access, pointer: str, width: int) -> Vector:
        dtype = access.buffer.dtype
        stride = access.tile_strides[self._tiling.vector_axis]
        if stride == 0:
            return self._builder.emit_shuffle(self._emit_lane_loads([pointer], dtype), [0] * width)
        if stride == 1:
            return self._builder.emit_vector(f"load <{width} x {dtype}>, ptr {pointer}, align 4", dtype, width)
        return self._emit_lane_loads([self._shift_pointer(pointer, lane * stride) for lane in range(width)], dtype)

    def _emit_lane_loads(self, pointers: Sequence[str], dtype: str) -> Vector:
        emit = self._builder.emit_value
        vector = Vector("poison", dtype, len(pointers))
        for lane, pointer in enumerate(pointers):
            element = emit(f"load {dtype}, ptr {pointer}")
            vector = vector._replace(text=emit(f"insertelement {vector}, {dtype} {element}, i32 {lane}"))
        return vector

    def _emit_result(self, result: Vector, position: Shape) -> None:
        assert self._plan.destination
        access = self._get_access(self._plan.destination)
        pointer = self._emit_pointer(access, position)
        stride = access.tile_strides[self._tiling.vector_axis]
        if stride == 1:
            self._builder.emit_store(result, pointer)
            return
        for lane in range(result.width):
            element = self._builder.emit_value(f"extractelement {result}, i32 {lane}")
            self._builder.emit_store(f"{result.dtype} {element}", self._shift_pointer(pointer, lane * stride))

    def _emit_pointer(self, access: _Access, position: Shape) -> str:
        pointer = self._parameters.setdefault(access.buffer, f"%buffer{len(self._parameters)}")
        for axis, start in self._tile_starts.items():
            if access.loop_strides[axis]:
                distance = self._builder.emit_value(f"mul nsw {INDEX} {start}, {access.loop_strides[axis]}")
                pointer = self._shift_pointer(pointer, distance)
        shift = sum(index * stride for index, stride in zip(position, access.tile_strides, strict=True))
        return self._shift_pointer(pointer, access.offset + shift)

    def _shift_pointer(self, pointer: str, element_count: int | str) -> str:
        if not element_count:
            return pointer
        return self._builder.emit_value(f"getelementptr i32, ptr {pointer}, {INDEX} {element_count}")

    def _get_access(self, view: View, indexed_axis: Axis | None = None) -> _Access:
        """Return the addressing of `view`, after checking that it stays in its buffer. Every access passes here."""
        if (view, indexed_axis) not in self._accesses:
            strides = self._space.strides[view]
            _require_within_buffer(view, list(map(Axis, self._space.extents, strides)), indexed_axis)
            is_packed = view.buffer.values is not None and any(strides) and indexed_axis is None
            access = self._pack_constant(view) if is_packed else _Access(view.buffer, view.offset, strides, strides)
            self._accesses[view, indexed_axis] = access
        return self._accesses[view, indexed_axis]

    def _pack_constant(self, view: View) -> _Access:
        """Copy a constant into the order in which the loops read it, in one panel for each tile of the vector axis."""
        assert view.buffer.values is not None
        vector_axis = self._tiling.vector_axis
        strides = self._space.strides[view]
        shape = [extent if stride else 1 for extent, stride in zip(self._space.extents, strides, strict=True)]
        byte_strides = [stride * ELEMENT_BYTES for stride in strides]
        array = np.lib.stride_tricks.as_strided(view.buffer.values[view.offset :], shape, byte_strides)
        step = self._tiling.get_step(vector_axis)
        panel_count = shape[vector_axis] // step if shape[vector_axis] % step == 0 and not self._is_horizontal else 1
        other_axes = [axis for axis in self._loop_axes if axis != vector_axis]
        panels = array.transpose(*other_axes, vector_axis).reshape(
            *(shape[axis] for axis in other_axes), panel_count, -1
        )
        packed = create_constant(np.moveaxis(panels, -2, 0))
        axis_strides = dict(zip([*other_axes, vector_axis], packed.strides[1:], strict=True))
        tile_strides = tuple(axis_strides[axis] for axis in range(len(shape)))
        if panel_count > 1:
            axis_strides[vector_axis] = packed.strides[0] // step
        return _Access(packed.buffer, 0, tuple(axis_strides[axis] for axis in range(len(shape))), tile_strides)


def _require_within_buffer(view: View, axes: Sequence[Axis], indexed_axis: Axis | None) -> None:
    spans = [(extent - 1) * stride for extent, stride in (*axes, indexed_axis or Axis(1, 0))]
    first = view.offset + sum(min(span, 0) for span in spans)
    last = view.offset + sum(max(span, 0) for span in spans)
    require_support(first >= 0 and last < view.buffer.size, "an access outside a tensor")
    if view.buffer.runtime_size:
        require_support(indexed_axis == Axis(view.buffer.size, 1), "an image access other than a flat gather")
