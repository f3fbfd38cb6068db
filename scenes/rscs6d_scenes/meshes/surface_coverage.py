"""Tests of whether every point of a surface is within a tolerance of another surface.

The distance to a triangle is a convex function. So if the three corners of a source triangle are within the tolerance
of one target triangle, all of its points are: the target *covers* it. A source triangle that no single target covers is
bisected, and its halves are tested.
"""

from typing import NamedTuple

import numpy as np

from ..rendering.jit import jit_kernel

MAX_BISECTION_DEPTH = 64
MAX_LEAF_PAIR_COUNT = 50_000
"""`is_surface_covered` partitions space until a cell has at most this many pairs of a source and a target."""

_Vector = tuple[float, float, float]


class Tolerance(NamedTuple):
    """The parameters of a coverage test, in the length unit of the triangles.

    Attributes:
        distance: The maximum distance from the target surface.
        sample_spacing: A triangle whose edges are shorter is not bisected. Its corners are tested separately.
        sample_distance: The maximum distance of those corners. The test is a proof if this is at most
            `distance - sample_spacing / sqrt(3)`.
    """

    distance: float
    sample_spacing: float
    sample_distance: float


class Workspace(NamedTuple):
    """The buffers of `is_triangle_covered`.

    Attributes:
        triangles: (MAX_BISECTION_DEPTH, 3, 3) stack of the triangles that remain to be tested.
        ranges: (MAX_BISECTION_DEPTH, 2) the start and end in `candidates` of the targets of each.
        candidates: Target indices. The caller writes the initial ones at the start.
        is_used: For each target, set to True when it covers a part of the source.
    """

    triangles: np.ndarray
    ranges: np.ndarray
    candidates: np.ndarray
    is_used: np.ndarray

    @classmethod
    def allocate(cls, target_count: int) -> "Workspace":
        """Allocate the buffers for a target surface of `target_count` triangles."""
        return cls(
            np.empty((MAX_BISECTION_DEPTH, 3, 3)),
            np.empty((MAX_BISECTION_DEPTH, 2), np.int64),
            np.empty((MAX_BISECTION_DEPTH + 1) * target_count, np.int32),
            np.zeros(target_count, bool),
        )


def is_surface_covered(sources: np.ndarray, targets: np.ndarray, tolerance: Tolerance) -> bool:
    """Return whether (n, 3, 3) `sources` are within `tolerance` of (m, 3, 3) `targets`, in that direction only."""
    source_bounds = compute_bounds(sources)
    target_bounds = compute_bounds(targets)
    centers = np.ascontiguousarray((source_bounds[:, 0] + source_bounds[:, 1]).T / 2)
    stack = [(np.arange(len(sources)), np.arange(len(targets)))]
    while stack:
        source_indices, target_indices = stack.pop()
        box = _merge_bounds(source_bounds, source_indices)
        target_indices = _select_near_bounds(target_bounds, target_indices, box, tolerance.distance)
        if len(source_indices) > 1 and len(source_indices) * len(target_indices) > MAX_LEAF_PAIR_COUNT:
            coordinates = centers[(box[1] - box[0]).argmax()][source_indices]
            is_lower = coordinates < coordinates.mean()
            if is_lower.all() or not is_lower.any():
                is_lower = np.arange(len(coordinates)) < len(coordinates) // 2
            stack += [(source_indices[is_lower], target_indices), (source_indices[~is_lower], target_indices)]
            continue
        workspace = Workspace.allocate(len(target_indices))
        workspace.candidates[: len(target_indices)] = np.arange(len(target_indices))
        leaf_targets = targets[target_indices]
        if not _is_leaf_covered(
            sources[source_indices], leaf_targets, target_bounds[target_indices], tolerance, workspace
        ):
            return False
    return True


def compute_bounds(triangles: np.ndarray) -> np.ndarray:
    """Compute the (n, 2, 3) minimum and maximum coordinates of (n, 3, 3) `triangles`."""
    a, b, c = triangles.transpose(1, 0, 2)
    return np.stack([np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)], axis=1)


@jit_kernel
def is_triangle_covered(
    sources: np.ndarray,
    source_index: int | np.int64,
    targets: np.ndarray,
    target_bounds: np.ndarray,
    candidate_count: int,
    tolerance: Tolerance,
    workspace: Workspace,
) -> bool:
    """Return whether a source triangle is within `tolerance` of the first `candidate_count` `workspace.candidates`."""
    stack, ranges, candidates, is_used = workspace
    margin = tolerance.distance
    for corner in range(3):
        set_corner(stack, 0, corner, get_corner(sources, source_index, corner))
    ranges[0, 0] = 0
    ranges[0, 1] = candidate_count
    top = 0
    while top >= 0:
        a = get_corner(stack, top, 0)
        b = get_corner(stack, top, 1)
        c = get_corner(stack, top, 2)
        lower, upper = compute_triangle_bounds(a, b, c)
        start = ranges[top, 1]
        end = start
        is_covered = False
        for position in range(ranges[top, 0], start):
            target = candidates[position]
            if not _is_ordered(target_bounds, target, upper, lower, margin):
                continue
            candidates[end] = target
            end += 1
            if (
                _is_ordered(target_bounds, target, lower, upper, margin)
                and _is_point_near(a, targets, target, margin)
                and _is_point_near(b, targets, target, margin)
                and _is_point_near(c, targets, target, margin)
            ):
                is_used[target] = True
                is_covered = True
                break
        if is_covered:
            top -= 1
            continue

        for _ in range(2):  # Rotate the corners until the edge from a to b is the longest.
            if _compute_squared_distance(a, b) < max(_compute_squared_distance(b, c), _compute_squared_distance(c, a)):
                a, b, c = b, c, a
        if _compute_squared_distance(a, b) < tolerance.sample_spacing**2:
            for point in (a, b, c):
                position = start
                while position < end and not _is_point_near(
                    point, targets, candidates[position], tolerance.sample_distance
                ):
                    position += 1
                if position == end:
                    return False
                is_used[candidates[position]] = True
            top -= 1
            continue
        if start == end or top + 1 == len(stack) or 2 * end - start > len(candidates):
            return False
        midpoint = ((a[0] + b[0]) / 2, (a[1] + b[1]) / 2, (a[2] + b[2]) / 2)
        for index, endpoint in ((top, a), (top + 1, b)):
            set_corner(stack, index, 0, midpoint)
            set_corner(stack, index, 1, endpoint)
            set_corner(stack, index, 2, c)
            ranges[index, 0] = start
            ranges[index, 1] = end
        top += 1
    return True


@jit_kernel
def get_corner(triangles: np.ndarray, index: int | np.int64, corner: int) -> _Vector:
    """Return `triangles[index, corner]` as a tuple, which Numba keeps in registers."""
    return triangles[index, corner, 0], triangles[index, corner, 1], triangles[index, corner, 2]


@jit_kernel
def set_corner(triangles: np.ndarray, index: int, corner: int | np.int64, point: _Vector) -> None:
    """Assign `point` to `triangles[index, corner]`."""
    for axis in range(3):
        triangles[index, corner, axis] = point[axis]


@jit_kernel
def compute_triangle_bounds(a: _Vector, b: _Vector, c: _Vector) -> tuple[_Vector, _Vector]:
    """Compute the minimum and maximum coordinates of three points."""
    lower = (min(a[0], b[0], c[0]), min(a[1], b[1], c[1]), min(a[2], b[2], c[2]))
    upper = (max(a[0], b[0], c[0]), max(a[1], b[1], c[1]), max(a[2], b[2], c[2]))
    return lower, upper


@jit_kernel
def compute_normal(a: _Vector, b: _Vector, c: _Vector) -> _Vector:
    """Compute the normal of a triangle, with a length of twice its area."""
    u = _subtract(b, a)
    v = _subtract(c, a)
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@jit_kernel
def dot(u: _Vector, v: _Vector) -> float:
    """Compute the dot product."""
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@jit_kernel
def _subtract(u: _Vector, v: _Vector) -> _Vector:
    return u[0] - v[0], u[1] - v[1], u[2] - v[2]


@jit_kernel
def _compute_squared_distance(u: _Vector, v: _Vector) -> float:
    difference = _subtract(u, v)
    return dot(difference, difference)


@jit_kernel
def _is_ordered(bounds: np.ndarray, index: int, first: _Vector, second: _Vector, margin: float) -> bool:
    """Return whether box `index`, dilated by `margin`, has its minimum below `first` and its maximum above `second`."""
    is_ordered = True
    for axis in range(3):
        is_ordered &= (bounds[index, 0, axis] - margin <= first[axis]) & (
            second[axis] <= bounds[index, 1, axis] + margin
        )
    return is_ordered


@jit_kernel
def _is_point_near(point: _Vector, triangles: np.ndarray, index: int, max_distance: float) -> bool:
    """Return whether `point` is within `max_distance` of `triangles[index]`, which may be degenerate."""
    a = get_corner(triangles, index, 0)
    b = get_corner(triangles, index, 1)
    c = get_corner(triangles, index, 2)
    normal = compute_normal(a, b, c)
    if dot(_subtract(point, a), normal) ** 2 > max_distance**2 * dot(normal, normal) + 1e-30:
        return False
    is_inside = dot(normal, normal) > 1e-24
    for _ in range(3):
        edge = _subtract(b, a)
        offset = _subtract(point, a)
        t = min(max(dot(offset, edge) / (dot(edge, edge) + 1e-30), 0.0), 1.0)
        if _compute_squared_distance(offset, (t * edge[0], t * edge[1], t * edge[2])) <= max_distance**2:
            return True
        is_inside &= dot(compute_normal(a, b, point), normal) >= 0
        a, b, c = b, c, a
    return is_inside


@jit_kernel
def _merge_bounds(bounds: np.ndarray, indices: np.ndarray) -> np.ndarray:
    box = bounds[indices[0]].copy()
    for index in indices:
        for axis in range(3):
            box[0, axis] = min(box[0, axis], bounds[index, 0, axis])
            box[1, axis] = max(box[1, axis], bounds[index, 1, axis])
    return box


@jit_kernel
def _select_near_bounds(bounds: np.ndarray, indices: np.ndarray, box: np.ndarray, margin: float) -> np.ndarray:
    lower = (box[0, 0], box[0, 1], box[0, 2])
    upper = (box[1, 0], box[1, 1], box[1, 2])
    selected = np.empty_like(indices)
    count = 0
    for index in indices:
        selected[count] = index
        count += _is_ordered(bounds, index, upper, lower, margin)
    return selected[:count]


@jit_kernel
def _is_leaf_covered(
    sources: np.ndarray, targets: np.ndarray, target_bounds: np.ndarray, tolerance: Tolerance, workspace: Workspace
) -> bool:
    for index in range(len(sources)):
        if not is_triangle_covered(sources, index, targets, target_bounds, len(targets), tolerance, workspace):
            return False
    return True
