"""Translations of torch's element-wise, reducing and shape functions. Each has the parameters of its torch function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from .call import Call, Operand
from .graph import Value

Translation = Callable[..., Value | Sequence[Value]]
Axes = int | Sequence[int] | None

END_OF_AXIS = np.iinfo(np.int32).max
NEUTRAL_ELEMENTS = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
RESHAPING_FUNCTIONS = frozenset({"reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze"})
FILLING_FUNCTIONS = frozenset({"zeros", "ones", "full", "zeros_like", "ones_like", "full_like"})
"""The functions whose result depends only on the shapes of their arguments."""


def translate_unary(op_type: str, call: Call, input: Operand, inplace: bool = False) -> Value:
    """Translate a function of one tensor."""
    return call.add_node(op_type, call.cast(input))


def _translate_binary(op_type: str, call: Call, input: Operand | float, other: Operand | float) -> Value:
    if not isinstance(other, Operand) and other == NEUTRAL_ELEMENTS.get(op_type):
        return call.cast(input)
    return call.add_node(op_type, call.cast(input), call.cast(other))


def _translate_reflected(op_type: str, call: Call, input: Operand, other: float) -> Value:
    return _translate_binary(op_type, call, other, input)


def _translate_comparison(op_type: str, call: Call, input: Operand, other: Operand | float) -> Value:
    other_dtype = other.dtype if isinstance(other, Operand) else torch.tensor(other).dtype
    dtype = torch.promote_types(input.dtype, other_dtype)
    return call.add_node(op_type, call.cast(input, dtype), call.cast(other, dtype))


def _translate_not_equal(call: Call, input: Operand, other: Operand | float) -> Value:
    return call.add_node("Not", _translate_comparison("Equal", call, input, other))


def _translate_pow(call: Call, input: Operand, exponent: Operand | float = 2) -> Value:
    if exponent == 2:
        return _translate_binary("Mul", call, input, input)
    return _translate_binary("Pow", call, input, exponent)


def _translate_clamp(
    call: Call, input: Operand, min: Operand | float | None = None, max: Operand | float | None = None
) -> Value:
    bounds = [None if bound is None else call.cast(bound) for bound in (min, max)]
    if not isinstance(min, Operand) and not isinstance(max, Operand):
        return call.add_node("Clip", call.cast(input), *bounds)
    value = call.cast(input)
    for op_type, bound in zip(("Max", "Min"), bounds, strict=True):
        value = value if bound is None else call.add_node(op_type, value, bound)
    return value


def _translate_where(call: Call, condition: Operand, input: Operand | float, other: Operand | float) -> Value:
    return call.add_node("Where", condition, call.cast(input), call.cast(other))


def _translate_conversion(call: Call, input: Operand, *_options: Any, **_named_options: Any) -> Value:
    return call.cast(input)


def _translate_reduction(op_type: str, call: Call, input: Operand, dim: Axes = None, keepdim: bool = False) -> Value:
    axes = range(input.rank) if dim is None else np.atleast_1d(dim) % input.rank
    return call.add_node(op_type, call.cast(input), sorted(axes), keepdims=int(keepdim))


def _translate_norm(
    call: Call, input: Operand, p: str = "fro", dim: Axes = None, keepdim: bool = False, dtype: None = None
) -> Value:
    if p not in ("fro", 2):
        raise NotImplementedError(f"p is {p}")
    return _translate_reduction("ReduceL2", call, input, dim, keepdim)


def _translate_any(call: Call, input: Operand, dim: int, keepdim: bool = False) -> Value:
    count = call.add_node("ReduceSum", call.cast(input, torch.float32), [dim], keepdims=int(keepdim))
    return call.add_node("Greater", count, call.cast(0, torch.float32))


def _translate_arg_reduction(op_type: str, call: Call, input: Operand, dim: int, keepdim: bool = False) -> Value:
    return call.add_node(op_type, input, axis=dim % input.rank, keepdims=int(keepdim))


def _translate_extremum(
    kind: str, call: Call, input: Operand, dim: int | Operand, keepdim: bool = False
) -> list[Value]:
    if isinstance(dim, Operand):  # The overload `torch.max(input, other)`.
        return [_translate_binary(kind, call, input, dim)]
    return [
        _translate_reduction(f"Reduce{kind}", call, input, dim, keepdim),
        _translate_arg_reduction(f"Arg{kind}", call, input, dim, keepdim),
    ]


def _translate_topk(call: Call, input: Operand, k: int, dim: int = -1, largest: bool = True) -> list[Value]:
    return call.add_multi_output_node("TopK", 2, input, [k], axis=dim % input.rank, largest=int(largest))


def _translate_softmax(op_type: str, call: Call, input: Operand, dim: int) -> Value:
    return call.add_node(op_type, input, axis=dim % input.rank)


def _translate_cumsum(call: Call, input: Operand, dim: int) -> Value:
    return call.add_node("CumSum", call.cast(input), np.array(dim, np.int64))


def _translate_reshape(call: Call, input: Operand, *_sizes: Any, **_named_sizes: Any) -> Value:
    return call.reshape(input)


def _translate_permute(call: Call, input: Operand, *dims: int | Sequence[int]) -> Value:
    permutation = (np.ravel(dims) % input.rank).tolist()  # type: ignore[arg-type]
    moved_axes = [axis for axis in permutation if input.shape[axis] != (1, 1)]
    if moved_axes == sorted(moved_axes):
        return call.reshape(input)
    return call.add_node("Transpose", input, perm=permutation)


def _translate_transpose(call: Call, input: Operand, dim0: int = -2, dim1: int = -1) -> Value:
    permutation = list(range(input.rank))
    permutation[dim0], permutation[dim1] = permutation[dim1], permutation[dim0]
    return _translate_permute(call, input, permutation)


def _translate_broadcast(call: Call, *tensors: Operand) -> list[Value]:
    return [_translate_expand(call, tensor) for tensor in tensors]


def _translate_expand(call: Call, input: Operand, *_sizes: Any) -> Value:
    if input.shape == call.shape:
        return input.value
    aligned_shape = (None,) * (len(call.shape) - input.rank) + input.shape
    sizes = [1 if size == input_size else size for size, input_size in zip(call.shape, aligned_shape, strict=True)]
    return call.add_node("Expand", input, call.concatenate_sizes(sizes))


def _translate_fill(fill_value: float, call: Call, *_sizes: Any, **_options: Any) -> Value:
    return call.add_node("Expand", call.cast(fill_value), call.concatenate_sizes(call.shape))


def _translate_full(call: Call, _size: Any, fill_value: float, **_options: Any) -> Value:
    return _translate_fill(fill_value, call)


def _translate_arange(call: Call, end: Operand, **_options: Any) -> Value:
    return call.add_node("Range", call.cast(0), call.cast(end), call.cast(1))


def _translate_repeat(call: Call, input: Operand, *repeats: int | Operand) -> Value:
    return call.add_node("Tile", input, call.concatenate_sizes(repeats))


def _translate_cat(call: Call, tensors: Sequence[Operand], dim: int = 0) -> Value:
    return call.add_node("Concat", *map(call.cast, tensors), axis=dim % len(call.shape))


def _translate_stack(call: Call, tensors: Sequence[Operand], dim: int = 0) -> Value:
    axis = dim % len(call.shape)
    values = [call.add_node("Unsqueeze", call.cast(tensor), [axis]) for tensor in tensors]
    return call.add_node("Concat", *values, axis=axis)


def _translate_split(call: Call, input: Operand, _sizes: Any, dim: int = 0) -> list[Value]:
    sizes = call.concatenate_sizes([shape[dim] for shape in call.shapes])
    return call.add_multi_output_node("Split", len(call.shapes), input, sizes, axis=dim % input.rank)


def _translate_unbind(call: Call, input: Operand, dim: int = 0) -> list[Value]:
    return [call.add_node("Gather", input, np.array(index, np.int64), axis=dim) for index in range(len(call.shapes))]


def _translate_roll(call: Call, input: Operand, shifts: int, dims: int) -> Value:
    if input.shape[dims].is_dynamic:
        raise NotImplementedError("the axis is dynamic")
    indices = np.roll(np.arange(input.shape[dims].example, dtype=np.int64), shifts)
    return call.add_node("Gather", input, indices, axis=dims)


def _translate_index_select(call: Call, input: Operand, dim: int, index: Operand) -> Value:
    return call.add_node("Gather", input, index, axis=dim)


def _translate_gather(call: Call, input: Operand, dim: int, index: Operand) -> Value:
    return call.add_node("GatherElements", input, index, axis=dim)


def _translate_getitem(call: Call, input: Operand, index: Any) -> Value:
    """Translate indexing by integers, slices, None and an ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    if any(not isinstance(item, int | slice | None) and item is not Ellipsis for item in items):
        raise NotImplementedError("the index is a tensor or a list; use index_select or gather")
    if Ellipsis in items:
        position = items.index(Ellipsis)
        items[position : position + 1] = [slice(None)] * (input.rank - sum(item is not None for item in items) + 1)
    if np.array_equal(np.prod(input.shape, axis=0), np.prod(call.shape, axis=0)):
        return call.reshape(input)

    axis_items = dict(enumerate(item for item in items if item is not None))
    slices = {axis: item for axis, item in axis_items.items() if isinstance(item, slice) and item != slice(None)}
    value = _add_slice(call, input, slices) if slices else input.value
    for axis, item in reversed(axis_items.items()):
        if isinstance(item, int):
            value = call.add_node("Gather", value, np.array(item, np.int64), axis=axis)
    result_items = [item for item in items if not isinstance(item, int)]
    new_axes = [axis for axis, item in enumerate(result_items) if item is None]
    return call.add_node("Unsqueeze", value, new_axes) if new_axes else value


def _add_slice(call: Call, input: Operand, slices: dict[int, slice]) -> Value:
    starts = call.concatenate_sizes([item.start or 0 for item in slices.values()])
    ends = call.concatenate_sizes([END_OF_AXIS if item.stop is None else item.stop for item in slices.values()])
    return call.add_node("Slice", input, starts, ends, list(slices), [item.step or 1 for item in slices.values()])


_UNARY_OPERATORS = ("Abs", "Neg", "Sign", "Floor", "Round", "Sqrt", "Reciprocal", "Exp", "Log", "Sin", "Cos", "Acos")
_BINARY_OPERATORS = {
    **{"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "remainder": "Mod", "matmul": "MatMul"},
    **{"minimum": "Min", "maximum": "Max", "and": "And", "or": "Or"},
}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}

TENSOR_TRANSLATIONS: dict[str, Translation] = {
    **{op_type.lower(): partial(translate_unary, op_type) for op_type in _UNARY_OPERATORS},
    **{name: partial(_translate_binary, op_type) for name, op_type in _BINARY_OPERATORS.items()},
    **{name: partial(_translate_comparison, op_type) for name, op_type in _COMPARISONS.items()},
    **{name: partial(_translate_reduction, op_type) for name, op_type in _REDUCTIONS.items()},
    **dict.fromkeys(("float", "int", "long", "to", "clone", "contiguous", "detach"), _translate_conversion),
    **dict.fromkeys(RESHAPING_FUNCTIONS, _translate_reshape),
    **dict.fromkeys(("transpose", "mT", "T"), _translate_transpose),
    **dict.fromkeys(("expand", "expand_as"), _translate_expand),
    **dict.fromkeys(("split", "chunk"), _translate_split),
    **dict.fromkeys(("pow", "square"), _translate_pow),
    **dict.fromkeys(("zeros", "zeros_like"), partial(_translate_fill, 0)),
    **dict.fromkeys(("ones", "ones_like"), partial(_translate_fill, 1)),
    **dict.fromkeys(("full", "full_like"), _translate_full),
    "invert": partial(translate_unary, "Not"),
    "rsub": partial(_translate_reflected, "Sub"),
    "rdiv": partial(_translate_reflected, "Div"),
    "ne": _translate_not_equal,
    "clamp": _translate_clamp,
    "where": _translate_where,
    "norm": _translate_norm,
    "any": _translate_any,
    "argmax": partial(_translate_arg_reduction, "ArgMax"),
    "argmin": partial(_translate_arg_reduction, "ArgMin"),
    "max": partial(_translate_extremum, "Max"),
    "min": partial(_translate_extremum, "Min"),
    "topk": _translate_topk,
    "softmax": partial(_translate_softmax, "Softmax"),
    "log_softmax": partial(_translate_softmax, "LogSoftmax"),
    "cumsum": _translate_cumsum,
    "permute": _translate_permute,
    "broadcast_tensors": _translate_broadcast,
    "arange": _translate_arange,
    "repeat": _translate_repeat,
    "cat": _translate_cat,
    "stack": _translate_stack,
    "unbind": _translate_unbind,
    "roll": _translate_roll,
    "index_select": _translate_index_select,
    "gather": _translate_gather,
    "getitem": _translate_getitem,
}
"""By the name of the torch function or method, without surrounding double underscores."""
