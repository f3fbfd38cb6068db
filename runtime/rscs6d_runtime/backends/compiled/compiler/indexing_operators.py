"""ONNX's operators that only move elements. A keyword parameter is the attribute of that name."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .elementwise_operators import read_constant
from .schedule import Schedule, Value
from .tensors import (
    NUMPY_DTYPES,
    Concatenation,
    Shape,
    Tensor,
    list_views,
    require_support,
    slice_axis,
    transpose_axes,
)


def read_integers(value: Value | None) -> list[int]:
    """Return the elements of an input that must be known at compile time."""
    return [int(element) for element in read_constant(value).ravel()]


def normalize_axis(axis: int, rank: int) -> int:
    """Convert an axis that may count from the end."""
    require_support(-rank <= axis < rank, f"the axis {axis} at rank {rank}")
    return axis % rank


def insert_axes(schedule: Schedule, x: Value, axes: Sequence[int]) -> Tensor:
    """Insert axes of extent 1, at the positions `axes` of the result."""
    shape = list(x.shape)
    for axis in sorted(normalize_axis(axis, len(x.shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return schedule.reshape(x, shape)


def pad_with_constant(schedule: Schedule, x: Value, widths: Sequence[tuple[int, int]], fill_value: float) -> Value:
    """Add (before, after) elements along each axis."""
    padded = schedule.materialize(x) if isinstance(x, np.ndarray) else x
    fill = np.array(fill_value, NUMPY_DTYPES[padded.dtype])
    for axis, (before, after) in enumerate(widths):
        require_support(min(before, after) >= 0, "negative padding")
        shapes = [(*padded.shape[:axis], width, *padded.shape[axis + 1 :]) for width in (before, after)]
        leading, trailing = ([schedule.broadcast(fill, shape)] if all(shape) else [] for shape in shapes)
        padded = schedule.concatenate([*leading, padded, *trailing], axis) if before or after else padded
    return padded


def lower_gather(schedule: Schedule, data: Value, indices: Value, *, axis: int = 0) -> Value:
    """Select the slices of `data` at `indices` along `axis`."""
    axis = normalize_axis(axis, len(data.shape))
    leading, extent, trailing = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    shape = (*leading, *indices.shape, *trailing)
    if isinstance(data, np.ndarray) and extent == 1:  # The table of a model with one object.
        return np.take(data, np.zeros(indices.shape, int), axis)
    index_range = _find_index_range(indices, extent)
    if index_range:
        return schedule.reshape(slice_axis(schedule.convert_to_tensor(data), axis, index_range), shape)
    index_shape = indices.shape or (1,)
    table = schedule.reshape(schedule.materialize(data), (*leading, extent, *[1] * (len(index_shape) - 1), *trailing))
    aligned_indices = schedule.reshape(indices, (*[1] * len(leading), *index_shape, *[1] * len(trailing)))
    return schedule.reshape(schedule.look_up(schedule.materialize(table), axis, aligned_indices), shape)


def _find_index_range(indices: Value, extent: int) -> range | None:
    """Return constant `indices` as a range, if they are one."""
    if not isinstance(indices, np.ndarray) or not indices.size:
        return None
    positions = [index + extent if index < 0 else index for index in read_integers(indices)]
    step = (positions[1] - positions[0] if len(positions) > 1 else 0) or 1
    candidate = range(positions[0], positions[0] + step * len(positions), step)
    return candidate if positions == list(candidate) else None


def _lower_gather_elements(schedule: Schedule, data: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis(axis, len(data.shape))
    table: Tensor = schedule.materialize(data)
    for other_axis, extent in enumerate(indices.shape):
        table = table if other_axis == axis else slice_axis(table, other_axis, range(extent))
    return schedule.look_up(schedule.materialize(table), axis, indices)


def _lower_shape(schedule: Schedule, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    views = list_views(x) if isinstance(x, Tensor) else []
    require_support(not any(view.buffer.runtime_size and any(view.strides) for view in views), "the Shape of an image")
    return np.array(x.shape[start:end], np.int64)


def _lower_reshape(schedule: Schedule, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    extents = [size if size or allowzero else x.shape[axis] for axis, size in enumerate(read_integers(shape))]
    known_size = math.prod(size for size in extents if size > 0)
    return schedule.reshape(x, [math.prod(x.shape) // known_size if size == -1 else size for size in extents])


def _lower_flatten(schedule: Schedule, x: Value, *, axis: int = 1) -> Value:
    return schedule.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _lower_squeeze(schedule: Schedule, x: Value, axes: Value | None = None) -> Value:
    if axes is None:
        return schedule.reshape(x, [extent for extent in x.shape if extent > 1])
    removed_axes = [normalize_axis(axis, len(x.shape)) for axis in read_integers(axes)]
    return schedule.reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in removed_axes])


def _lower_transpose(schedule: Schedule, x: Value, *, perm: Sequence[int] = ()) -> Value:
    return transpose_axes(schedule.convert_to_tensor(x), perm or range(len(x.shape))[::-1])


def _lower_expand(schedule: Schedule, x: Value, shape: Value) -> Value:
    return schedule.broadcast(x, np.broadcast_shapes(x.shape, tuple(read_integers(shape))))


def _lower_tile(schedule: Schedule, x: Value, repeats: Value) -> Value:
    pairs = list(zip(read_integers(repeats), x.shape, strict=True))
    interleaved = insert_axes(schedule, x, range(0, 2 * len(pairs), 2))
    repeated = schedule.broadcast(interleaved, tuple(extent for pair in pairs for extent in pair))
    return schedule.reshape(repeated, [math.prod(pair) for pair in pairs])


def _lower_space_to_depth(schedule: Schedule, x: Value, *, blocksize: int) -> Value:
    batch_size, channel_count, height, width = x.shape
    row_count, column_count = height // blocksize, width // blocksize
    blocks = schedule.reshape(x, (batch_size, channel_count, row_count, blocksize, column_count, blocksize))
    shape = (batch_size, blocksize**2 * channel_count, row_count, column_count)
    return schedule.reshape(transpose_axes(blocks, (0, 3, 5, 1, 2, 4)), shape)


def _lower_slice(
    schedule: Schedule, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    start_list = read_integers(starts)
    axis_list = range(len(start_list)) if axes is None else read_integers(axes)
    step_list = [1] * len(start_list) if steps is None else read_integers(steps)
    tensor = schedule.convert_to_tensor(x)
    for axis, start, end, step in zip(axis_list, start_list, read_integers(ends), step_list, strict=True):
        tensor = slice_axis(tensor, axis, range(tensor.shape[axis])[start:end:step])
    return tensor


def _lower_split(
    schedule: Schedule, x: Value, split: Value | None = None, *, axis: int = 0, num_outputs: int = 1
) -> list[Value]:
    extent = x.shape[axis]
    sizes = [math.ceil(extent / num_outputs)] * min(num_outputs, extent) if split is None else read_integers(split)
    tensor = schedule.convert_to_tensor(x)
    return [
        slice_axis(tensor, axis, range(end - size, min(end, extent)))
        for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


def _lower_concat(schedule: Schedule, *values: Value, axis: int) -> Concatenation:
    return schedule.concatenate(values, normalize_axis(axis, len(values[0].shape)))


def _lower_pad(
    schedule: Schedule, x: Value, pads: Value, fill_value: Value | None = None, *, mode: bytes = b"constant"
) -> Value:
    rank = len(x.shape)
    counts = read_integers(pads)
    widths = list(zip(counts[:rank], counts[rank:], strict=True))
    if mode == b"constant":
        return pad_with_constant(schedule, x, widths, 0 if fill_value is None else read_constant(fill_value).item())
    require_support(mode == b"edge" and min(counts) >= 0, f"Pad with the mode {mode!r}")
    for axis, (before, after) in enumerate(widths):
        if before or after:
            view = schedule.materialize(x)
            leading = _repeat_slice(schedule, view, axis, 0, before)
            trailing = _repeat_slice(schedule, view, axis, view.shape[axis] - 1, after)
            x = schedule.concatenate([*leading, view, *trailing], axis)
    return x


def _repeat_slice(schedule: Schedule, x: Tensor, axis: int, index: int, count: int) -> list[Tensor]:
    shape: Shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return [schedule.broadcast(slice_axis(x, axis, range(index, index + 1)), shape)] if count else []


INDEXING_OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": _lower_concat,
    "Expand": _lower_expand,
    "Flatten": _lower_flatten,
    "Gather": lower_gather,
    "GatherElements": _lower_gather_elements,
    "Pad": _lower_pad,
    "Reshape": _lower_reshape,
    "Shape": _lower_shape,
    "Slice": _lower_slice,
    "SpaceToDepth": _lower_space_to_depth,
    "Split": _lower_split,
    "Squeeze": _lower_squeeze,
    "Tile": _lower_tile,
    "Transpose": _lower_transpose,
    "Unsqueeze": lambda schedule, x, axes: insert_axes(schedule, x, read_integers(axes)),
}
