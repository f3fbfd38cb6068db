"""The operands of one recorded torch call, and the shape arithmetic that its translation needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import helper

from .graph import Graph, Value

COPIED_SIZE = 0
INFERRED_SIZE = -1
"""The two placeholders in the target shape of an ONNX Reshape."""


class Size(NamedTuple):
    """The size of one axis for the example inputs and for the probe inputs. It is dynamic if they differ."""

    example: int
    probe: int

    @property
    def is_dynamic(self) -> bool:
        """Whether the size depends on the shapes of the graph's inputs."""
        return self.example != self.probe


@dataclass(frozen=True)
class Operand:
    """A tensor argument of a torch call.

    Attributes:
        value: The tensor in the graph.
        dtype: Its element type.
        shape: Its shape.
        size: Its content, if it is a scalar that was computed from dynamic sizes.
        base: The operand that this one is a reshaped view of, if there is one.
    """

    value: Value
    dtype: torch.dtype
    shape: tuple[Size, ...]
    size: Size | None = None
    base: "Operand | None" = None

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)


NodeInput = Operand | Value | np.ndarray | Sequence[int] | None
"""A sequence of integers is an int64 constant, and None an omitted optional input."""


@dataclass(frozen=True)
class Call:
    """Adds the nodes of one torch call to `graph`.

    Attributes:
        graph: The graph under construction.
        input_axes: A graph input and its axis, for each dynamic size that the graph's inputs have.
        operands: The call's tensor arguments.
        dtype: The element type of the call's first result.
        shapes: The shape of each result.
    """

    graph: Graph
    input_axes: Mapping[Size, tuple[Value, int]]
    operands: Sequence[Operand]
    dtype: torch.dtype
    shapes: Sequence[tuple[Size, ...]]

    @property
    def shape(self) -> tuple[Size, ...]:
        """The shape of the call's first result."""
        return self.shapes[0]

    def add_node(self, op_type: str, *inputs: NodeInput, **attributes: Any) -> Value:
        """Add a node that has one output."""
        return self.add_multi_output_node(op_type, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, op_type: str, output_count: int, *inputs: NodeInput, **attributes: Any
    ) -> list[Value]:
        """Add a node that has `output_count` outputs."""
        values = [None if item is None else self._convert_to_value(item) for item in inputs]
        return self.graph.add_node(op_type, values, attributes, output_count)

    def cast(self, operand: Operand | float, dtype: torch.dtype | None = None) -> Value:
        """Convert a tensor or a number to `dtype`, which by default is that of the call's result."""
        dtype = dtype or self.dtype
        numpy_dtype = convert_dtype(dtype)
        if not isinstance(operand, Operand):
            return self.graph.add_constant(np.array(operand, numpy_dtype))
        if operand.dtype == dtype:
            return operand.value
        if operand.value.array is not None:
            return self.graph.add_constant(operand.value.array.astype(numpy_dtype))
        return self.add_node("Cast", operand, to=helper.np_dtype_to_tensor_dtype(numpy_dtype))

    def reshape(self, operand: Operand) -> Value:
        """Reshape `operand` to the shape of the call's result, with placeholders instead of most dynamic sizes."""
        source = operand.base or operand
        if source.shape == self.shape:
            return source.value
        sizes: list[Size | int] = [
            COPIED_SIZE if size.is_dynamic and source.shape[axis : axis + 1] == (size,) else size
            for axis, size in enumerate(self.shape)
        ]
        dynamic_sizes = [size for size in sizes if isinstance(size, Size) and size.is_dynamic]
        if dynamic_sizes:
            unavailable_sizes = [size for size in dynamic_sizes if self._find_size(size) is None]
            sizes[sizes.index((unavailable_sizes or dynamic_sizes)[0])] = INFERRED_SIZE
        return self.add_node("Reshape", source, self.concatenate_sizes(sizes))

    def concatenate_sizes(self, sizes: Sequence[Size | Operand | int]) -> Value:
        """Return an int64 vector of `sizes`, which is a constant unless one of them is dynamic."""
        elements = list(map(self.convert_size, sizes))
        arrays = [element.array for element in elements if element.array is not None]
        if len(arrays) == len(elements):
            return self.graph.add_constant(np.array(arrays, np.int64).reshape(-1))
        return self.add_node("Concat", *elements, axis=0) if len(elements) > 1 else elements[0]

    def convert_size(self, size: Size | Operand | int) -> Value:
        """Return `size` as an int64 vector of one element."""
        if isinstance(size, Operand):
            return (size.size and self._find_size(size.size)) or self.add_node("Unsqueeze", size, [0])
        if not isinstance(size, Size):
            return self._convert_to_value([size])
        value = self._find_size(size) if size.is_dynamic else self._convert_to_value([size.example])
        if value is None:
            raise NotImplementedError("no argument has one of the result's dynamic sizes")
        return value

    def _find_size(self, size: Size) -> Value | None:
        """Return a vector whose element is the dynamic `size`, if a graph input or an operand provides one."""
        sources = [self.input_axes[size]] if size in self.input_axes else []
        for operand in self.operands:
            if not sources and operand.size == size:
                node = operand.value.node
                return node.inputs[0] if node.op_type == "Squeeze" else self.add_node("Unsqueeze", operand, [0])
        sources += [(operand.value, operand.shape.index(size)) for operand in self.operands if size in operand.shape]
        if not sources:
            return None
        value, axis = sources[0]
        return self.add_node("Shape", value, start=axis, end=axis + 1)

    def _convert_to_value(self, item: Operand | Value | np.ndarray | Sequence[int]) -> Value:
        if isinstance(item, Operand):
            return item.value
        if isinstance(item, Value):
            return item
        return self.graph.add_constant(item if isinstance(item, np.ndarray) else np.array(item, np.int64))


def convert_dtype(dtype: torch.dtype) -> np.dtype:
    """Return the numpy type of the same name."""
    return np.dtype(str(dtype).removeprefix("torch."))
