"""The choice of a kernel's loops: which axis is vectorized, which are tiled in registers, and in which order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

from .tensors import LOOKUP, Operation, Shape, Tensor, View, find_reduction, list_nodes, list_views, require_support

# Costs are estimated instruction counts.
_OPCODE_COSTS = {"div": 4, "sqrt": 6, "exp": 16, "log": 24, "tanh": 28, LOOKUP: 5}
_LANE_LOAD_COST = 2
_HORIZONTAL_REDUCTION_COST = 8
_ACCUMULATION_LATENCY = 12
"""The instructions that could run while one accumulation waits for the previous one."""

_REGISTER_TILES = ((1, 2), (1, 3), (1, 4), (1, 6), (1, 8), (2, 2), (2, 3), (2, 4), (2, 5), (2, 6), (3, 3), (3, 4))
"""Repeat counts along two axes. Their accumulators and operands fit in 16 registers."""
_MAX_TILED_NODE_COUNT = 3
_MIN_TILED_COST = 3000


class Tiling(NamedTuple):
    """The elements that one iteration computes: `repeats[axis]` vectors or scalars along each axis."""

    vector_axis: int
    width: int
    repeats: Shape

    def get_step(self, axis: int) -> int:
        """Return the number of indices along `axis` that one iteration covers."""
        return self.repeats[axis] * (self.width if axis == self.vector_axis else 1)


class IterationSpace:
    """The axes of a kernel: first those of its result, then those of its reduction.

    Adjacent axes that every view traverses with one stride are merged, and axes of extent 1 are dropped.

    Attributes:
        axis_groups: For each axis, the original axes that it merges.
        extents: The extent of each axis.
        result_rank: The number of axes of the result, at least 1.
        strides: For each view, its stride along each axis.
        reduction: The reduction in the expression, if any.
    """

    def __init__(self, tensor: Tensor, destination: View | None) -> None:
        views = [*list_views(tensor), *([destination] if destination else [])]
        self.reduction = find_reduction(tensor)
        reduced_axes = list_views(self.reduction)[0].reduced_axes if self.reduction else ()
        # The last axis is a placeholder for a result of one element.
        extents = (*tensor.shape, *(axis.extent for axis in reduced_axes), 1)
        strides = {
            view: (*view.strides, *([axis.stride for axis in view.reduced_axes] or [0] * len(reduced_axes)), 0)
            for view in views
        }
        rank = len(tensor.shape)
        all_strides = list(strides.values())
        result_groups = _merge_axes(range(rank), extents, all_strides) or [[len(extents) - 1]]
        self.axis_groups = result_groups + _merge_axes(range(rank, len(extents)), extents, all_strides)
        self.extents = tuple(math.prod(extents[axis] for axis in group) for group in self.axis_groups)
        self.result_rank = len(result_groups)
        self.strides = {view: tuple(strides[view][group[-1]] for group in self.axis_groups) for view in views}

    def count_iterations(self, tiling: Tiling, axis: int) -> int:
        """Return the trip count along `axis`. The last iteration overlaps its predecessor instead of being partial."""
        return math.ceil(self.extents[axis] / tiling.get_step(axis))

    def is_uniform(self, tensor: Tensor, axis: int) -> bool:
        """Return whether `tensor` is constant along `axis`."""
        return not any(self.strides[view][axis] for view in list_views(tensor))


@dataclass(frozen=True)
class LoopPlan:
    """A kernel that writes `tensor` to `destination`."""

    tensor: Tensor
    destination: View | None
    space: IterationSpace
    tiling: Tiling
    cost: int

    @property
    def axis_order(self) -> list[int]:
        """The order of the tensor's axes in memory, outermost first, that makes the stores contiguous."""
        innermost = self.space.axis_groups[self.tiling.vector_axis]
        return sorted(range(len(self.tensor.shape)), key=lambda axis: axis in innermost)


def plan_loops(tensor: Tensor, destination: View | None, lane_count: int) -> LoopPlan:
    """Choose the cheapest loops for a processor with `lane_count` floats in a vector.

    Args:
        tensor: The expression to compute.
        destination: The memory to write, or None to choose only `LoopPlan.axis_order`.
        lane_count: A power of two.
    """
    require_support(destination is None or destination.dtype == tensor.dtype, "a concatenation of mixed types")
    space = IterationSpace(tensor, destination)
    model = _CostModel(tensor, destination, space)
    no_repeats = (1,) * len(space.extents)
    vectorizations = [
        Tiling(axis, min(lane_count, 1 << extent.bit_length() - 1), no_repeats)
        for axis, extent in reversed(list(enumerate(space.extents)))
    ]
    tiling = min(vectorizations, key=model.estimate_cost)
    is_simple = space.reduction and len(list_nodes(space.reduction.operands[0])) <= _MAX_TILED_NODE_COUNT
    if destination and is_simple and model.estimate_cost(tiling) >= _MIN_TILED_COST:
        tiling = min([tiling, *_iterate_register_tilings(space, tiling)], key=model.estimate_cost)
    return LoopPlan(tensor, destination, space, tiling, model.estimate_cost(tiling))


def _merge_axes(axes: range, extents: Shape, all_strides: Sequence[Shape]) -> list[list[int]]:
    groups: list[list[int]] = []
    for axis in axes:
        if extents[axis] == 1:
            continue
        if groups and all(strides[groups[-1][-1]] == strides[axis] * extents[axis] for strides in all_strides):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def _iterate_register_tilings(space: IterationSpace, untiled: Tiling) -> Iterator[Tiling]:
    axes = range(len(space.extents))
    for axis_pair in permutations([*reversed(range(space.result_rank)), None], 2):
        for repeat_pair in _REGISTER_TILES:
            repeats = dict(zip(axis_pair, repeat_pair, strict=True))
            tiling = untiled._replace(repeats=tuple(repeats.get(axis, 1) for axis in axes))
            if repeats.get(None, 1) == 1 and all(tiling.get_step(axis) <= space.extents[axis] for axis in axes):
                yield tiling


class _CostModel:
    """Estimates the instruction count of a kernel."""

    def __init__(self, tensor: Tensor, destination: View | None, space: IterationSpace) -> None:
        operations = [node for node in list_nodes(tensor) if isinstance(node, Operation)]
        self._space = space
        self._destination = destination
        self._lookups = {each.operands[0]: each for each in operations if each.opcode == LOOKUP}
        self._inner_nodes = list_nodes(space.reduction.operands[0]) if space.reduction else ()
        self._outer_nodes = [node for node in list_nodes(tensor) if node not in self._inner_nodes]

    def estimate_cost(self, tiling: Tiling) -> int:
        space = self._space
        counts = [space.count_iterations(tiling, axis) for axis in range(len(space.extents))]
        cost = sum(self._estimate_node_cost(node, tiling) for node in self._outer_nodes)
        if tiling.vector_axis >= space.result_rank:
            cost += _HORIZONTAL_REDUCTION_COST * math.prod(tiling.repeats)
        elif self._destination:
            cost += self._estimate_node_cost(self._destination, tiling)
        if space.reduction:
            inner_cost = sum(self._estimate_node_cost(node, tiling) for node in self._inner_nodes)
            cost += max(inner_cost, _ACCUMULATION_LATENCY) * math.prod(counts[space.result_rank :])
        return cost * math.prod(counts[: space.result_rank])

    def _estimate_node_cost(self, node: Tensor, tiling: Tiling) -> int:
        if isinstance(node, Operation):
            return _OPCODE_COSTS.get(node.opcode, 1) * math.prod(tiling.repeats)
        strides = self._space.strides[node]
        is_contiguous = strides[tiling.vector_axis] in (0, 1)
        if node in self._lookups:
            is_contiguous &= self._space.is_uniform(self._lookups[node].operands[1], tiling.vector_axis)
        elif node.buffer.values is not None:  # The emitter repacks it.
            is_contiguous = True
        load_count = math.prod(repeat for repeat, stride in zip(tiling.repeats, strides, strict=True) if stride)
        return load_count * (1 if is_contiguous else _LANE_LOAD_COST * tiling.width)
