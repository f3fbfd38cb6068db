"""ONNX's convolution, pooling and resampling. A keyword parameter is the attribute of that name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from .elementwise_operators import read_constant
from .indexing_operators import lower_gather, pad_with_constant, read_integers
from .schedule import Schedule, Value
from .tensors import Axis, Tensor, View, require_support, slice_axis, transpose_axes

_LINEAR_RESIZE_ATTRIBUTES = {
    "mode": b"linear",
    "antialias": 0,
    "coordinate_transformation_mode": b"half_pixel",
    "keep_aspect_ratio_policy": b"stretch",
    "exclude_outside": 0,
}
_UNUSED_RESIZE_ATTRIBUTES = ("cubic_coeff_a", "extrapolation_value", "nearest_mode")


@dataclass(frozen=True)
class _Window:
    """The attributes that convolution and pooling share. An empty sequence selects ONNX's default."""

    kernel_shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: bytes = b"NOTSET"
    ceil_mode: int = 0
    storage_order: int = 0

    def extract_patches(self, schedule: Schedule, x: Value, fill_value: float) -> View:
        """View (n, channels, *size) as (n, channels, *output_size, *kernel_shape)."""
        require_support(self.auto_pad == b"NOTSET" and not self.ceil_mode, "auto_pad or ceil_mode")
        rank = len(self.kernel_shape)
        pads = self.pads or [0] * 2 * rank
        widths = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
        padded = schedule.materialize(pad_with_constant(schedule, x, widths, fill_value))
        output_axes = []
        kernel_axes = []
        for axis, size, step, dilation in zip(
            padded.axes[2:], self.kernel_shape, self.strides or [1] * rank, self.dilations or [1] * rank, strict=True
        ):
            span = (size - 1) * dilation + 1
            require_support(min(size, step, dilation) > 0 and span <= axis.extent, "a window outside its input")
            output_axes.append(Axis((axis.extent - span) // step + 1, axis.stride * step))
            kernel_axes.append(Axis(size, axis.stride * dilation))
        return padded.replace_axes([*padded.axes[:2], *output_axes, *kernel_axes])

    def reduce_patches(self, schedule: Schedule, opcode: str, x: Value, fill_value: float) -> Tensor:
        """Reduce each patch of each channel."""
        patches = self.extract_patches(schedule, x, fill_value)
        return schedule.reduce(opcode, patches, range(len(x.shape), len(patches.shape)))


def _lower_convolution(
    schedule: Schedule, x: Value, weights: Value, bias: Value | None = None, *, group: int = 1, **attributes: Any
) -> Value:
    """Multiply on the axes (n, group, output channel, *output_size, *kernel_shape, input channel), and sum."""
    output_channel_count, input_channel_count, *kernel_shape = weights.shape
    rank = len(kernel_shape)
    patches = replace(_Window(**attributes), kernel_shape=kernel_shape).extract_patches(schedule, x, 0)
    batch_size, _, *patch_shape = patches.shape
    grouped = schedule.reshape(patches, (batch_size, group, 1, input_channel_count, *patch_shape))
    inputs = transpose_axes(grouped, [0, 1, 2, *range(4, 4 + 2 * rank), 3])
    # With the same order in memory as a channels-last input, the kernel's columns and channels merge into one loop.
    order = [0, *range(2, 2 + rank), 1]
    is_constant = isinstance(weights, np.ndarray)
    filters = (
        read_constant(weights).transpose(order) if is_constant else transpose_axes(schedule.materialize(weights), order)
    )
    filter_shape = (group, output_channel_count // group, *[1] * rank, *kernel_shape, input_channel_count)
    products = schedule.apply("mul", inputs, schedule.reshape(filters, filter_shape))
    sums = schedule.reduce("reduce_sum", products, range(3 + rank, 4 + 2 * rank))
    result = schedule.reshape(sums, (batch_size, output_channel_count, *patch_shape[:rank]))
    if bias is None:
        return result
    return schedule.apply("add", result, schedule.reshape(bias, (output_channel_count, *[1] * rank)))


def _lower_max_pool(schedule: Schedule, x: Value, **attributes: Any) -> Value:
    return _Window(**attributes).reduce_patches(schedule, "reduce_max", x, -math.inf)


def _lower_average_pool(schedule: Schedule, x: Value, *, count_include_pad: int = 0, **attributes: Any) -> Value:
    window = _Window(**attributes)
    sums = window.reduce_patches(schedule, "reduce_sum", x, 0)
    if count_include_pad or not any(window.pads):
        return schedule.apply("div", sums, math.prod(window.kernel_shape))
    counts = window.reduce_patches(schedule, "reduce_sum", np.ones((1, 1, *x.shape[2:]), np.float32), 0)
    return schedule.apply("div", sums, counts)


def _lower_resize(
    schedule: Schedule,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attributes: Any,
) -> Value:
    """Interpolate linearly, along one axis at a time."""
    used_attributes = {name: value for name, value in attributes.items() if name not in _UNUSED_RESIZE_ATTRIBUTES}
    is_linear = "mode" in attributes and used_attributes.items() <= _LINEAR_RESIZE_ATTRIBUTES.items()
    require_support(is_linear, f"Resize with {used_attributes}")
    if sizes is None:
        factors = read_constant(scales).astype(float)
        shape = (factors * x.shape).astype(int).tolist()
    else:
        shape = read_integers(sizes)
        factors = np.divide(shape, x.shape)
    for axis in reversed(np.flatnonzero(factors != 1).tolist()):
        last_index = x.shape[axis] - 1
        positions = np.clip((np.arange(shape[axis]) + 0.5) / factors[axis] - 0.5, 0, last_index)
        lower = positions.astype(int)
        fractions = (positions - lower).reshape(-1, *[1] * (len(shape) - axis - 1))
        view = schedule.materialize(x)
        terms = (
            schedule.apply("mul", lower_gather(schedule, view, indices, axis=axis), weights)
            for indices, weights in ((lower, 1 - fractions), (np.minimum(lower + 1, last_index), fractions))
        )
        x = schedule.apply("add", *terms)
    return x


def _lower_grid_sample(
    schedule: Schedule,
    x: Value,
    grid: Value,
    *,
    mode: bytes = b"bilinear",
    padding_mode: bytes = b"zeros",
    align_corners: int = 0,
) -> Value:
    is_bilinear = mode in (b"bilinear", b"linear") and padding_mode == b"border" and not align_corners
    require_support(is_bilinear and len(x.shape) == 4, f"GridSample with {mode!r} and {padding_mode!r}")
    batch_size, channel_count, height, width = x.shape
    table = schedule.materialize(schedule.reshape(x, (batch_size, channel_count, height * width, 1)))
    coordinates = transpose_axes(schedule.materialize(grid), (0, 3, 1, 2))
    columns = _list_neighbors(schedule, slice_axis(coordinates, 1, range(1)), width)
    rows = _list_neighbors(schedule, slice_axis(coordinates, 1, range(1, 2)), height)
    terms = []
    for (row, row_weight), (column, column_weight) in product(rows, columns):
        samples = schedule.look_up(table, 2, schedule.apply("add", schedule.apply("mul", row, width), column))
        terms.append(schedule.apply("mul", samples, schedule.apply("mul", row_weight, column_weight)))
    return reduce(partial(schedule.apply, "add"), terms)


def _list_neighbors(schedule: Schedule, coordinate: Tensor, extent: int) -> list[tuple[Tensor, Tensor]]:
    """Return the index and the weight of both pixels around a `coordinate` that spans the image from -1 to 1."""
    position = schedule.apply("add", schedule.apply("mul", coordinate, extent / 2), (extent - 1) / 2)
    position = schedule.materialize(schedule.apply("min", schedule.apply("max", position, 0), extent - 1))
    lower = schedule.apply("to_integer", position)
    upper = schedule.apply("min", schedule.apply("add", lower, 1), extent - 1)
    fraction = schedule.apply("sub", position, schedule.apply("floor", position))
    return [(lower, schedule.apply("sub", 1, fraction)), (upper, fraction)]


WINDOW_OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _lower_average_pool,
    "Conv": _lower_convolution,
    "GridSample": _lower_grid_sample,
    "MaxPool": _lower_max_pool,
    "Resize": _lower_resize,
}
