"""The fusion of lazy tensors into an ordered list of kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from .loop_plan import LoopPlan, plan_loops
from .tensors import (
    FLOAT,
    INTEGER,
    LOOKUP,
    MAX_ELEMENT_COUNT,
    NUMPY_DTYPES,
    Buffer,
    Concatenation,
    Operation,
    Piece,
    Shape,
    Tensor,
    View,
    broadcast_axes,
    count_elements,
    create_constant,
    create_view,
    find_reduction,
    list_nodes,
    list_views,
    map_views,
    require_support,
    slice_axis,
    transpose_axes,
)

Value = Tensor | Concatenation | np.ndarray
"""The result of a graph node. An array is a constant."""

MAX_FUSED_NODE_COUNT = 48
"""A larger expression is written to memory, because it would spill registers."""
MAX_UNROLLED_REDUCTION_SIZE = 4
_ELEMENTWISE_OPCODES = {"reduce_sum": "add", "reduce_max": "max"}
_COMPARISONS = ("equal", "less", "less_equal")


@dataclass(frozen=True)
class TopKCall:
    """A call of `select_top_k` in runtime.ll, on contiguous rows."""

    source: Buffer
    values: Buffer
    indices: Buffer
    row_count: int


class Schedule:
    """Builds lazy tensors, and appends a kernel whenever one must be written to memory.

    Attributes:
        kernels: The kernels so far, in the order of execution.
    """

    def __init__(self, lane_count: int) -> None:
        self._lane_count = lane_count
        self.kernels: list[LoopPlan | TopKCall] = []

    def convert_to_tensor(self, value: Value) -> Tensor:
        """Return `value` in a form that an operation can read, lazy if it already is."""
        return value if isinstance(value, Tensor) else self.materialize(value)

    def materialize(self, value: Value) -> View:
        """Return `value` as a view of memory, in the layout that is fastest to write."""
        if isinstance(value, View):
            return value
        if isinstance(value, np.ndarray):
            return create_constant(value)
        largest = max((piece.tensor for piece in self._list_pieces(value)), key=_rank_piece)
        axis_order = plan_loops(largest, None, self._lane_count).axis_order
        return self.store(value, create_view(Buffer(count_elements(value), value.dtype), value.shape, axis_order))

    def materialize_row_major(self, value: Value) -> View:
        """Copy `value` to a new row-major buffer."""
        source = self.materialize(value) if isinstance(value, np.ndarray) else value
        return self.store(source, create_view(Buffer(count_elements(source), source.dtype), source.shape))

    def store(self, value: Value, destination: View) -> View:
        """Append the kernels that write `value` to `destination`, and return `destination`."""
        for start, tensor in self._list_pieces(value):
            shift = sum(index * stride for index, stride in zip(start, destination.strides, strict=True))
            axes = [axis._replace(extent=extent) for axis, extent in zip(destination.axes, tensor.shape, strict=True)]
            self.kernels.append(plan_loops(tensor, destination.replace_axes(axes, shift), self._lane_count))
        return destination

    def reshape(self, value: Value, shape: Sequence[int]) -> Tensor:
        """Change the shape, with a copy only if the layout requires one."""
        new_shape = tuple(map(int, shape))
        is_valid = math.prod(new_shape) == math.prod(value.shape) and min(new_shape, default=1) > 0
        require_support(is_valid, f"a reshape from {value.shape} to {new_shape}")
        tensor = self.convert_to_tensor(value)
        if not all(view.reshape(new_shape) for view in list_views(tensor)):
            tensor = self.materialize_row_major(tensor)
        return map_views(tensor, lambda view: view.reshape(new_shape))

    def broadcast(self, value: Value, shape: Shape) -> Tensor:
        """Repeat the elements to fill `shape`, without repeating their computation."""
        require_support(max(shape, default=1) <= MAX_ELEMENT_COUNT, f"the shape {shape}")
        is_repeated = math.prod(value.shape) < math.prod(shape)
        return broadcast_axes(self.materialize(value) if is_repeated else self.convert_to_tensor(value), shape)

    def apply(self, opcode: str, *operands: Value | float) -> Tensor:
        """Apply an element-wise function of `vector_math`. A number takes the type of the last tensor."""
        tensors = [self.convert_to_tensor(operand) for operand in operands if isinstance(operand, Value)]
        dtype = tensors[-1].dtype
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        remaining = iter(tensors)
        fused: list[Tensor] = []
        for operand in operands:
            value = next(remaining) if isinstance(operand, Value) else np.array(operand, NUMPY_DTYPES[dtype])
            tensor = self.broadcast(value, shape)
            reductions = {find_reduction(each) for each in (*fused, tensor)} - {None}
            is_too_large = len(reductions) > 1 or len(list_nodes(tensor)) > MAX_FUSED_NODE_COUNT
            fused.append(self.materialize(tensor) if is_too_large else tensor)
        operand_dtypes = {tensor.dtype for tensor in (fused[1:] if opcode == "where" else fused)}
        require_support(len(operand_dtypes) == 1, f"{opcode} of mixed types")
        if opcode == "div" and dtype == INTEGER:  # The processor traps on a division by 0, and may by -1.
            require_support(_is_positive_constant(fused[1]), "an integer divisor that is not a positive constant")
        result_dtypes = {"to_float": FLOAT, "to_integer": INTEGER} | dict.fromkeys(_COMPARISONS, INTEGER)
        return Operation(opcode, tuple(fused), result_dtypes.get(opcode, dtype))

    def reduce(self, opcode: str, value: Value, axes: Sequence[int]) -> Tensor:
        """Reduce over `axes`, of which the last varies fastest, and remove them."""
        tensor = self.convert_to_tensor(value)
        if find_reduction(tensor):
            tensor = self.materialize(tensor)
        kept_axes = [axis for axis in range(len(tensor.shape)) if axis not in axes]
        rank = len(kept_axes)
        tensor = transpose_axes(tensor, [*kept_axes, *axes])
        reduced_size = math.prod(tensor.shape[rank:])
        if (
            reduced_size <= MAX_UNROLLED_REDUCTION_SIZE
            and reduced_size * len(list_nodes(tensor)) < MAX_FUSED_NODE_COUNT
        ):
            terms = [self._select_trailing_index(tensor, index) for index in np.ndindex(tensor.shape[rank:])]
            return reduce(lambda total, term: self.apply(_ELEMENTWISE_OPCODES[opcode], total, term), terms)
        body = map_views(
            tensor, lambda view: replace(view.replace_axes(view.axes[:rank]), reduced_axes=view.axes[rank:])
        )
        return Operation(opcode, (body,), tensor.dtype) if axes else tensor

    def look_up(self, table: View, axis: int, indices: Value) -> Tensor:
        """Read `table` at `indices` along `axis`. Its other axes are broadcast against `indices`, of equal rank."""
        indexed_axis = table.axes[axis]
        first_slice = slice_axis(table, axis, range(1))
        shape = np.broadcast_shapes(first_slice.shape, indices.shape)
        extent = table.buffer.runtime_size or np.array(indexed_axis.extent)
        operands = tuple(self.broadcast(operand, shape) for operand in (first_slice, indices, extent))
        require_support(operands[1].dtype == INTEGER, "an index that is not an integer")
        if find_reduction(operands[1]):
            operands = (operands[0], self.materialize(operands[1]), operands[2])
        return Operation(LOOKUP, operands, table.dtype, indexed_axis)

    def concatenate(self, values: Sequence[Value], axis: int) -> Concatenation:
        """Join `values` along `axis`."""
        pieces = []
        shape = list(values[0].shape)
        shape[axis] = 0
        for value in values:
            other_extents = [np.delete(extents, axis).tolist() for extents in (value.shape, shape)]
            require_support(other_extents[0] == other_extents[1], "a concatenation of different shapes")
            for start, tensor in self._list_pieces(value) if value.shape[axis] else ():
                shifted_start = list(start)
                shifted_start[axis] += shape[axis]
                pieces.append(Piece(tuple(shifted_start), tensor))
            shape[axis] += value.shape[axis]
        return Concatenation(tuple(shape), pieces[0].tensor.dtype, tuple(pieces))

    def _list_pieces(self, value: Value) -> tuple[Piece, ...]:
        if isinstance(value, Concatenation):
            return value.pieces
        return (Piece((0,) * len(value.shape), self.convert_to_tensor(value)),)

    def _select_trailing_index(self, tensor: Tensor, index: Shape) -> Tensor:
        rank = len(tensor.shape) - len(index)
        for axis, position in enumerate(index, rank):
            tensor = slice_axis(tensor, axis, range(position, position + 1))
        return self.reshape(tensor, tensor.shape[:rank])


def _is_positive_constant(tensor: Tensor) -> bool:
    return isinstance(tensor, View) and tensor.buffer.values is not None and bool((tensor.buffer.values > 0).all())


def _rank_piece(tensor: Tensor) -> tuple[bool, int]:
    """Order the pieces of a concatenation by their claim to choose its layout. Constant padding has none."""
    return any(view.buffer.values is None for view in list_views(tensor)), count_elements(tensor)
