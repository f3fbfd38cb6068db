"""Lazy tensors: strided views of buffers, and element-wise operations and reductions over them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]

FLOAT = "float"
INTEGER = "i32"
"""The two element types, by their LLVM names. A boolean is the integer 0 or 1."""
NUMPY_DTYPES = {FLOAT: "float32", INTEGER: "int32"}
ELEMENT_BYTES = 4
MAX_ELEMENT_COUNT = 1 << 28

WORKSPACE = "workspace"
CONSTANTS = "constants"
RECORD = "record"
"""The memory regions besides the images, each of which is a region named after its input."""

LOOKUP = "lookup"
REDUCTIONS = ("reduce_sum", "reduce_max")


class UnsupportedGraphError(Exception):
    """The graph needs a feature that the compiler lacks."""


def require_support(condition: object, feature: str) -> None:
    """Raise UnsupportedGraphError, which names `feature`, unless `condition` is true."""
    if not condition:
        raise UnsupportedGraphError(feature)


class Axis(NamedTuple):
    """The extent of an axis, and its stride in elements."""

    extent: int
    stride: int


@dataclass(eq=False)
class Buffer:
    """Contiguous memory for `size` elements."""

    size: int
    dtype: str
    region: str = WORKSPACE
    values: np.ndarray | None = None
    """The flat contents of a constant."""
    runtime_size: "View | None" = None
    """For an image of unknown size, the scalar that holds its element count. `size` is then only an upper bound."""

    def __post_init__(self) -> None:
        require_support(0 < self.size <= MAX_ELEMENT_COUNT, f"a tensor of {self.size} elements")


@dataclass(frozen=True)
class View:
    """A strided array in a buffer, as in NumPy. An axis of extent 1 has the stride 0."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    reduced_axes: tuple[Axis, ...] = ()
    """Inside a reduction, the additional axes that it iterates over."""

    @property
    def dtype(self) -> str:
        """The element type."""
        return self.buffer.dtype

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The extent and stride of each axis of `shape`."""
        return tuple(map(Axis, self.shape, self.strides))

    def replace_axes(self, axes: Sequence[Axis], shift: int = 0) -> "View":
        """Return the view with other `axes`, starting `shift` elements later."""
        shape = tuple(axis.extent for axis in axes)
        strides = tuple(axis.stride if axis.extent > 1 else 0 for axis in axes)
        return replace(self, offset=self.offset + shift, shape=shape, strides=strides)

    def reshape(self, shape: Shape) -> "View | None":
        """Return the view with another shape of equal size, or None if that requires a copy."""
        merged_axes: list[Axis] = []
        for extent, stride in self.axes:
            if merged_axes and merged_axes[-1].stride == extent * stride and extent > 1:
                merged_axes[-1] = Axis(merged_axes[-1].extent * extent, stride)
            elif extent > 1:
                merged_axes.append(Axis(extent, stride))
        axes = []
        remaining, stride = 1, 0
        for extent in shape:
            if remaining == 1 and extent > 1:
                remaining, stride = merged_axes.pop(0)
            if remaining % extent:
                return None
            remaining //= extent
            axes.append(Axis(extent, stride * remaining))
        return self.replace_axes(axes)


@dataclass(frozen=True, eq=False)
class Operation:
    """An element-wise function of operands that all have its shape.

    A reduction has one operand, whose views have `reduced_axes`. A lookup has the operands (table, index, extent), and
    reads the table `index` steps along `indexed_axis`.
    """

    opcode: str
    operands: tuple["Tensor", ...]
    dtype: str
    indexed_axis: Axis | None = None

    @cached_property
    def shape(self) -> Shape:
        """The shape of the result."""
        return self.operands[0].shape

    @cached_property
    def nodes(self) -> tuple["Tensor", ...]:
        """The distinct tensors of this expression, itself included."""
        return (*dict.fromkeys(node for operand in self.operands for node in list_nodes(operand)), self)


Tensor = View | Operation


class Piece(NamedTuple):
    """A tensor, and the index of its first element in a `Concatenation`."""

    start: Shape
    tensor: Tensor


@dataclass(frozen=True)
class Concatenation:
    """A tensor of disjoint pieces. Keeping it lazy lets nested concatenation and padding write each piece only once."""

    shape: Shape
    dtype: str
    pieces: tuple[Piece, ...]


def list_nodes(tensor: Tensor) -> tuple[Tensor, ...]:
    """Return the distinct tensors of an expression, itself included."""
    return tensor.nodes if isinstance(tensor, Operation) else (tensor,)


def list_views(tensor: Tensor) -> list[View]:
    """Return the distinct leaves of an expression."""
    return [node for node in list_nodes(tensor) if isinstance(node, View)]


def find_reduction(tensor: Tensor) -> Operation | None:
    """Return the reduction in an expression, of which there is at most one."""
    operations = (node for node in list_nodes(tensor) if isinstance(node, Operation))
    return next((operation for operation in operations if operation.opcode in REDUCTIONS), None)


def count_elements(tensor: Tensor | Concatenation) -> int:
    """Return the product of the tensor's extents."""
    return math.prod(tensor.shape)


def create_view(buffer: Buffer, shape: Shape, axis_order: Sequence[int] | None = None) -> View:
    """View all of `buffer`, with the axes in memory in `axis_order`, outermost first; by default row-major."""
    strides = {}
    stride = 1
    for axis in reversed(axis_order or range(len(shape))):
        strides[axis] = stride
        stride *= shape[axis]
    return View(buffer, 0, (), ()).replace_axes([Axis(extent, strides[axis]) for axis, extent in enumerate(shape)])


def create_constant(array: np.ndarray) -> View:
    """Wrap an array, converted to one of the two element types."""
    dtype = FLOAT if array.dtype.kind == "f" else INTEGER
    values = array.astype(NUMPY_DTYPES[dtype], order="C")
    require_support(dtype == FLOAT or np.array_equal(values, array), "an integer constant beyond 32 bits")
    return create_view(Buffer(values.size, dtype, CONSTANTS, values.ravel()), array.shape)


def map_views(tensor: Tensor, transform: Callable[[View], Tensor | None]) -> Tensor:
    """Apply a change of indexing to an expression, by applying it to each leaf."""
    mapped: dict[Tensor, Tensor] = {}
    for node in list_nodes(tensor):
        if isinstance(node, Operation):
            mapped[node] = replace(node, operands=tuple(mapped[operand] for operand in node.operands))
        else:
            transformed = transform(node)
            assert transformed is not None
            mapped[node] = transformed
    return mapped[tensor]


def transpose_axes(tensor: Tensor, permutation: Sequence[int]) -> Tensor:
    """Permute the axes, as `numpy.transpose` does."""
    require_support(sorted(permutation) == list(range(len(tensor.shape))), f"the permutation {permutation}")
    return map_views(tensor, lambda view: view.replace_axes([view.axes[axis] for axis in permutation]))


def slice_axis(tensor: Tensor, axis: int, indices: range) -> Tensor:
    """Select `indices` along `axis`."""
    extent = tensor.shape[axis]
    require_support(indices and 0 <= indices[0] < extent and 0 <= indices[-1] < extent, f"the slice {indices}")

    def slice_view(view: View) -> View:
        axes = list(view.axes)
        axes[axis] = Axis(len(indices), view.strides[axis] * indices.step)
        return view.replace_axes(axes, view.strides[axis] * indices.start)

    return map_views(tensor, slice_view)


def broadcast_axes(tensor: Tensor, shape: Shape) -> Tensor:
    """Repeat the elements to fill `shape`, as `numpy.broadcast_to` does."""
    if tensor.shape == shape:
        return tensor
    require_support(np.broadcast_shapes(tensor.shape, shape) == shape and all(shape), f"a broadcast to {shape}")
    new_strides = (0,) * (len(shape) - len(tensor.shape))
    return map_views(tensor, lambda view: view.replace_axes(list(map(Axis, shape, new_strides + view.strides))))
