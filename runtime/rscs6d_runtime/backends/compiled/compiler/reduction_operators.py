"""ONNX's reductions, matrix products and rankings. A keyword parameter is the attribute of that name."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .elementwise_operators import lower_absolute
from .indexing_operators import insert_axes, normalize_axis, read_integers
from .schedule import Schedule, TopKCall, Value
from .tensors import FLOAT, INTEGER, Buffer, Tensor, create_view, require_support, transpose_axes

_MAX_CUMULATIVE_SUM_LENGTH = 1024
"""A cumulative sum is a masked sum, whose cost is quadratic."""

Reduction = Callable[[Schedule, Tensor, Sequence[int]], Tensor]


def _reduce_sum(schedule: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    return schedule.reduce("reduce_sum", x, axes)


def _reduce_max(schedule: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    return schedule.reduce("reduce_max", x, axes)


def _reduce_min(schedule: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    return schedule.apply("mul", _reduce_max(schedule, schedule.apply("mul", x, -1), axes), -1)


def _reduce_mean(schedule: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    return schedule.apply("div", _reduce_sum(schedule, x, axes), math.prod(x.shape[axis] for axis in axes))


def _reduce_sum_square(schedule: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    return _reduce_sum(schedule, schedule.apply("mul", x, x), axes)


def _reduce_l1(schedule: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    return _reduce_sum(schedule, lower_absolute(schedule, x), axes)


def _reduce_l2(schedule: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    return schedule.apply("sqrt", _reduce_sum_square(schedule, x, axes))


def _reduce_keeping_axes(reduction: Reduction, schedule: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    return insert_axes(schedule, reduction(schedule, x, axes), axes)


def _lower_reduction(
    reduction: Reduction,
    schedule: Schedule,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    require_support(not noop_with_empty_axes, "noop_with_empty_axes")
    rank = len(x.shape)
    listed_axes = [] if axes is None else read_integers(axes)
    reduced_axes = sorted(normalize_axis(axis, rank) for axis in listed_axes or range(rank))
    result = reduction(schedule, schedule.convert_to_tensor(x), reduced_axes)
    return insert_axes(schedule, result, reduced_axes) if keepdims else result


def _lower_global_pool(reduction: Reduction, schedule: Schedule, x: Value) -> Value:
    return _reduce_keeping_axes(reduction, schedule, schedule.convert_to_tensor(x), range(2, len(x.shape)))


def _lower_softmax(is_logarithmic: bool, schedule: Schedule, x: Value, *, axis: int = -1) -> Value:
    axes = [normalize_axis(axis, len(x.shape))]
    view = schedule.materialize(x)
    shifted = schedule.apply("sub", view, schedule.materialize(_reduce_keeping_axes(_reduce_max, schedule, view, axes)))
    weights = schedule.materialize(schedule.apply("exp", shifted))
    total = _reduce_keeping_axes(_reduce_sum, schedule, weights, axes)
    if is_logarithmic:
        return schedule.apply("sub", shifted, schedule.apply("log", total))
    return schedule.apply("div", weights, total)


def _lower_arg_extremum(
    reduction: Reduction, schedule: Schedule, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    """Find the extremum, and then the lowest index at which it occurs."""
    require_support(not select_last_index, "select_last_index")
    axis = normalize_axis(axis, len(x.shape))
    view = schedule.materialize(x)
    is_extremum = schedule.apply("equal", view, _reduce_keeping_axes(reduction, schedule, view, [axis]))
    negated_indices = -np.arange(x.shape[axis]).reshape(-1, *[1] * (len(x.shape) - axis - 1))
    candidates = schedule.apply("where", is_extremum, negated_indices, 1 - x.shape[axis])
    indices = schedule.apply("mul", _reduce_max(schedule, candidates, [axis]), -1)
    return insert_axes(schedule, indices, [axis]) if keepdims else indices


def _lower_top_k(
    schedule: Schedule, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    (count,) = read_integers(k)
    tensor = schedule.convert_to_tensor(x)
    axis = normalize_axis(axis, len(x.shape))
    require_support(tensor.dtype == FLOAT and 1 <= count <= x.shape[axis], f"TopK of {count} {tensor.dtype} values")
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    sign = 1 if largest else -1
    source = schedule.materialize_row_major(transpose_axes(schedule.apply("mul", tensor, sign), order))
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    values, indices = (create_view(Buffer(math.prod(shape), dtype), shape, order) for dtype in (FLOAT, INTEGER))
    schedule.kernels.append(TopKCall(source.buffer, values.buffer, indices.buffer, math.prod(shape) // count))
    return [schedule.apply("mul", values, sign), indices]


def _lower_cumulative_sum(schedule: Schedule, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    summed_axis = normalize_axis(read_integers(axis)[0], len(x.shape))
    length = x.shape[summed_axis]
    require_support(length <= _MAX_CUMULATIVE_SUM_LENGTH, f"CumSum of {length} elements")
    triangle = np.tri(length, k=-exclusive, dtype=bool)
    mask = (triangle.T if reverse else triangle).reshape(length, length, *[1] * (len(x.shape) - summed_axis - 1))
    terms = schedule.apply("where", mask, insert_axes(schedule, x, [summed_axis]), 0)
    return _reduce_sum(schedule, terms, [summed_axis + 1])


def _lower_matrix_product(schedule: Schedule, left: Value, right: Value) -> Value:
    if len(right.shape) == 1:
        products = schedule.apply("mul", left, right)
        return _reduce_sum(schedule, products, [len(products.shape) - 1])
    rows = insert_axes(schedule, left, [-1])
    columns = right if len(left.shape) == 1 else insert_axes(schedule, right, [-3])
    products = schedule.apply("mul", rows, columns)
    return _reduce_sum(schedule, products, [len(products.shape) - 2])


def _lower_gemm(
    schedule: Schedule,
    left: Value,
    right: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require_support(alpha == beta == 1, "Gemm with a scale")
    factors = (
        transpose_axes(schedule.convert_to_tensor(factor), (1, 0)) if is_transposed else factor
        for factor, is_transposed in ((left, transA), (right, transB))
    )
    product = _lower_matrix_product(schedule, *factors)
    return product if bias is None else schedule.apply("add", product, bias)


def _lower_einsum(schedule: Schedule, left: Value, right: Value, *, equation: bytes) -> Value:
    operand_labels, arrow, result_labels = equation.replace(b" ", b"").partition(b"->")
    terms = operand_labels.split(b",")
    require_support(arrow and all(each.isalpha() and len(set(each)) == len(each) for each in terms), f"{equation!r}")
    labels = list(dict.fromkeys(result_labels + b"".join(terms)))
    factors = []
    for operand, term in zip((left, right), terms, strict=True):
        order = [term.index(label) for label in labels if label in term]
        missing_axes = [axis for axis, label in enumerate(labels) if label not in term]
        factors.append(insert_axes(schedule, transpose_axes(schedule.convert_to_tensor(operand), order), missing_axes))
    return _reduce_sum(schedule, schedule.apply("mul", *factors), range(len(result_labels), len(labels)))


REDUCTION_OPERATORS: dict[str, Callable[..., Any]] = {
    "ArgMax": partial(_lower_arg_extremum, _reduce_max),
    "ArgMin": partial(_lower_arg_extremum, _reduce_min),
    "CumSum": _lower_cumulative_sum,
    "Einsum": _lower_einsum,
    "Gemm": _lower_gemm,
    "GlobalAveragePool": partial(_lower_global_pool, _reduce_mean),
    "GlobalMaxPool": partial(_lower_global_pool, _reduce_max),
    "LogSoftmax": partial(_lower_softmax, True),
    "MatMul": _lower_matrix_product,
    "ReduceL1": partial(_lower_reduction, _reduce_l1),
    "ReduceL2": partial(_lower_reduction, _reduce_l2),
    "ReduceMax": partial(_lower_reduction, _reduce_max),
    "ReduceMean": partial(_lower_reduction, _reduce_mean),
    "ReduceMin": partial(_lower_reduction, _reduce_min),
    "ReduceSum": partial(_lower_reduction, _reduce_sum),
    "ReduceSumSquare": partial(_lower_reduction, _reduce_sum_square),
    "Softmax": partial(_lower_softmax, False),
    "TopK": _lower_top_k,
}
