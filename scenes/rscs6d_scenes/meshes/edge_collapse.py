"""Edge collapses that keep a mesh within a two-sided distance of its original surface.

Each original face records the current faces that cover it (see `surface_coverage`). A collapse is applied only if the
original faces that depended on the modified faces are still covered, and the original surface covers the new faces.
Both tests refer to the original surface, so errors do not accumulate.
"""

from typing import NamedTuple

import numpy as np

from ..rendering.jit import jit_kernel
from .surface_coverage import (
    Tolerance,
    Workspace,
    compute_bounds,
    compute_normal,
    compute_triangle_bounds,
    dot,
    get_corner,
    is_triangle_covered,
    set_corner,
)

MAX_COVER_COUNT = 24
"""A collapse is rejected if an original face would depend on more faces."""
MIN_NORMAL_COSINE = 0.3
"""A collapse is rejected if it rotates a face by more than about 70 degrees."""
NO_INDEX = -1


class CollapseState(NamedTuple):
    """A mesh during simplification. A face keeps its index.

    Attributes:
        vertices: (n, 3) current positions.
        faces: (m, 3) current vertex indices.
        is_removed: (m,) whether a collapse has removed the face.
        triangles: (m, 3, 3) equal to `vertices[faces]`.
        bounds: (m, 2, 3) bounding boxes of `triangles`.
        original_triangles: (m, 3, 3) the initial `triangles`.
        original_bounds: (m, 2, 3) the initial `bounds`.
        covers: (m, MAX_COVER_COUNT) the faces that cover each original face, padded with NO_INDEX.
        next_slots: The flat indices of `covers` that hold one face form a linked list. This is the successor of each.
        first_slots: (m,) the head of each face's list.
    """

    vertices: np.ndarray
    faces: np.ndarray
    is_removed: np.ndarray
    triangles: np.ndarray
    bounds: np.ndarray
    original_triangles: np.ndarray
    original_bounds: np.ndarray
    covers: np.ndarray
    next_slots: np.ndarray
    first_slots: np.ndarray

    @classmethod
    def from_arrays(cls, vertices: np.ndarray, faces: np.ndarray) -> "CollapseState":
        """Create the initial state, in which each face covers itself."""
        triangles = vertices[faces]
        bounds = compute_bounds(triangles)
        covers = np.full((len(faces), MAX_COVER_COUNT), NO_INDEX, np.int32)
        covers[:, 0] = np.arange(len(faces))
        return cls(
            vertices=vertices.copy(),
            faces=faces.copy(),
            is_removed=np.zeros(len(faces), bool),
            triangles=triangles.copy(),
            bounds=bounds.copy(),
            original_triangles=triangles,
            original_bounds=bounds,
            covers=covers,
            next_slots=np.full(covers.size, NO_INDEX, np.int32),
            first_slots=np.arange(len(faces)) * MAX_COVER_COUNT,
        )


def collapse_edges(
    state: CollapseState, edges: np.ndarray, positions: np.ndarray, tolerance: Tolerance
) -> tuple[np.ndarray, np.ndarray]:
    """Try to collapse edges in order, each into its first vertex. An edge is skipped if a vertex was merged before.

    Args:
        state: Modified in place.
        edges: (k, 2) vertex indices.
        positions: (k, p, 3) the positions to try for each merged vertex, in order.
        tolerance: The bound on the distance from the original surface.

    Returns:
        (k,) masks of the collapsed edges and of the rejected edges.
    """
    face_indices = np.flatnonzero(~state.is_removed)
    corners = state.faces[face_indices].ravel()
    offsets = np.concatenate([[0], np.bincount(corners, minlength=len(state.vertices)).cumsum()])
    vertex_faces = face_indices[corners.argsort(kind="stable") // 3]
    workspace = Workspace.allocate(len(state.faces))
    return _collapse_edges(state, edges, positions, offsets, vertex_faces, tolerance, workspace)


@jit_kernel
def _collapse_edges(
    state: CollapseState,
    edges: np.ndarray,
    positions: np.ndarray,
    offsets: np.ndarray,
    vertex_faces: np.ndarray,
    tolerance: Tolerance,
    workspace: Workspace,
) -> tuple[np.ndarray, np.ndarray]:
    """See `collapse_edges`. The faces of vertex v are `vertex_faces[offsets[v] : offsets[v + 1]]`."""
    is_collapsed = np.zeros(len(edges), np.bool_)
    is_rejected = np.zeros(len(edges), np.bool_)
    is_merged = np.zeros(len(state.vertices), np.bool_)
    vertex_marks = np.zeros(len(state.vertices), np.int64)
    # A face or an original face is in the current set if its stamp equals the edge's.
    face_stamps = np.zeros(len(state.faces), np.int64)
    original_stamps = np.zeros(len(state.faces), np.int64)
    face_buffer = np.empty(len(state.faces), np.int64)
    original_buffer = np.empty(len(state.faces), np.int64)
    for edge_index in range(len(edges)):
        first = edges[edge_index, 0]
        second = edges[edge_index, 1]
        if is_merged[first] or is_merged[second]:
            continue
        stamp = edge_index + 1
        # The star is the faces of both vertices. Those that contain the edge are removed, and the others modified.
        star_count = 0
        for vertex in (first, second):
            for face in vertex_faces[offsets[vertex] : offsets[vertex + 1]]:
                if not state.is_removed[face] and face_stamps[face] != stamp:
                    face_stamps[face] = stamp
                    face_buffer[star_count] = face
                    star_count += 1
        star = face_buffer[:star_count]
        is_rejected[edge_index] = True
        if not _is_topology_preserved(state.faces, star, first, second, vertex_marks):
            continue

        dependent_count = _find_dependents(state, star, original_buffer, original_stamps, stamp)
        dependents = original_buffer[:dependent_count]
        new_covers = np.empty((dependent_count, MAX_COVER_COUNT), np.int32)
        modified = np.empty(star_count, np.int64)
        modified_count = 0
        for face in star:
            if not (_has_vertex(state.faces, face, first) and _has_vertex(state.faces, face, second)):
                modified[modified_count] = face
                modified_count += 1
        modified = modified[:modified_count]

        for option in range(positions.shape[1]):
            position = get_corner(positions, edge_index, option)
            if not _move_triangles(state, modified, first, second, position):
                continue
            if not _find_covers(state, dependents, modified, face_stamps, stamp, new_covers, tolerance, workspace):
                continue
            for index in range(dependent_count):
                workspace.candidates[index] = original_buffer[index]
            is_valid = True
            for face in modified:
                is_valid = is_valid and is_triangle_covered(
                    state.triangles,
                    face,
                    state.original_triangles,
                    state.original_bounds,
                    dependent_count,
                    tolerance,
                    workspace,
                )
            if is_valid:
                _apply_collapse(state, star, modified, first, second, position)
                _replace_covers(state, dependents, new_covers, face_stamps, stamp)
                is_merged[first] = True
                is_merged[second] = True
                is_collapsed[edge_index] = True
                is_rejected[edge_index] = False
                break
        if is_rejected[edge_index]:  # No vertex has the index NO_INDEX, so this restores the triangles.
            _move_triangles(state, modified, np.int64(NO_INDEX), np.int64(NO_INDEX), (0.0, 0.0, 0.0))
    return is_collapsed, is_rejected


@jit_kernel
def _has_vertex(faces: np.ndarray, face: int, vertex: int) -> bool:
    return faces[face, 0] == vertex or faces[face, 1] == vertex or faces[face, 2] == vertex


@jit_kernel
def _is_topology_preserved(faces: np.ndarray, star: np.ndarray, first: int, second: int, marks: np.ndarray) -> bool:
    """Test the link condition: each common neighbor of `first` and `second` forms a face with them.

    `marks` is a zeroed buffer with one element for each vertex.
    """
    for face in star:
        mark = 1 * _has_vertex(faces, face, first) + 2 * _has_vertex(faces, face, second)
        for corner in range(3):
            marks[faces[face, corner]] |= 4 if mark == 3 else mark
    is_preserved = True
    for face in star:
        for corner in range(3):
            is_preserved &= marks[faces[face, corner]] != 3
            marks[faces[face, corner]] = 0
    return is_preserved


@jit_kernel
def _find_dependents(
    state: CollapseState, faces: np.ndarray, buffer: np.ndarray, stamps: np.ndarray, stamp: int
) -> int:
    """Write the original faces that `faces` cover to `buffer`, once each, and return their count."""
    count = 0
    for face in faces:
        slot = state.first_slots[face]
        while slot != NO_INDEX:
            original = slot // MAX_COVER_COUNT
            if stamps[original] != stamp:
                stamps[original] = stamp
                buffer[count] = original
                count += 1
            slot = state.next_slots[slot]
    return count


@jit_kernel
def _move_triangles(
    state: CollapseState,
    modified: np.ndarray,
    first: int | np.int64,
    second: int | np.int64,
    position: tuple[float, float, float],
) -> bool:
    """Set the triangles of `modified` as if both vertices were at `position`. Return False if one would fold over."""
    triangles = state.triangles
    for face in modified:
        for corner in range(3):
            for axis in range(3):
                triangles[face, corner, axis] = state.vertices[state.faces[face, corner], axis]
        old_normal = compute_normal(
            get_corner(triangles, face, 0), get_corner(triangles, face, 1), get_corner(triangles, face, 2)
        )
        for index in range(3):
            if state.faces[face, index] == first or state.faces[face, index] == second:
                set_corner(triangles, face, index, position)
        a = get_corner(triangles, face, 0)
        b = get_corner(triangles, face, 1)
        c = get_corner(triangles, face, 2)
        lower, upper = compute_triangle_bounds(a, b, c)
        set_corner(state.bounds, face, np.int64(0), lower)
        set_corner(state.bounds, face, np.int64(1), upper)
        normal = compute_normal(a, b, c)
        if (
            dot(normal, old_normal)
            < MIN_NORMAL_COSINE * np.sqrt(dot(normal, normal) * dot(old_normal, old_normal)) - 1e-24
        ):
            return False
    return True


@jit_kernel
def _find_covers(
    state: CollapseState,
    dependents: np.ndarray,
    modified: np.ndarray,
    face_stamps: np.ndarray,
    stamp: int,
    new_covers: np.ndarray,
    tolerance: Tolerance,
    workspace: Workspace,
) -> bool:
    """Write the faces that cover each of `dependents` to `new_covers`. Return False if one is not covered.

    The faces outside the star, whose `face_stamps` differ from `stamp`, keep their columns.
    """
    candidates = workspace.candidates
    is_used = workspace.is_used
    for row, original in enumerate(dependents):
        count = 0
        for face in modified:
            candidates[count] = face
            is_used[face] = False
            count += 1
        for column in range(MAX_COVER_COUNT):
            cover = state.covers[original, column]
            new_covers[row, column] = NO_INDEX
            if cover != NO_INDEX and face_stamps[cover] != stamp:
                new_covers[row, column] = cover
                candidates[count] = cover
                count += 1
        if not is_triangle_covered(
            state.original_triangles, original, state.triangles, state.bounds, count, tolerance, workspace
        ):
            return False
        column = 0
        for face in modified:
            if is_used[face]:
                while column < MAX_COVER_COUNT and new_covers[row, column] != NO_INDEX:
                    column += 1
                if column == MAX_COVER_COUNT:
                    return False
                new_covers[row, column] = face
    return True


@jit_kernel
def _apply_collapse(
    state: CollapseState,
    star: np.ndarray,
    modified: np.ndarray,
    first: int,
    second: int,
    position: tuple[float, float, float],
) -> None:
    """Merge `second` into `first` at `position`, and empty the lists of the faces of `star`."""
    for axis in range(3):
        state.vertices[first, axis] = position[axis]
    for face in star:
        state.is_removed[face] = True
        state.first_slots[face] = NO_INDEX
    for face in modified:
        state.is_removed[face] = False
        for corner in range(3):
            if state.faces[face, corner] == second:
                state.faces[face, corner] = first


@jit_kernel
def _replace_covers(
    state: CollapseState, dependents: np.ndarray, new_covers: np.ndarray, face_stamps: np.ndarray, stamp: int
) -> None:
    """Store the result of `_find_covers`, and rebuild the lists of the faces of the star."""
    for row, original in enumerate(dependents):
        for column in range(MAX_COVER_COUNT):
            face = new_covers[row, column]
            state.covers[original, column] = face
            if face != NO_INDEX and face_stamps[face] == stamp:
                slot = original * MAX_COVER_COUNT + column
                state.next_slots[slot] = state.first_slots[face]
                state.first_slots[face] = slot
