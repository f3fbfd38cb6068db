"""Further candidates from the detector's foreground cells that no pose explains.

In a pile the votes of touching instances merge into too few, inaccurate centers. The pose network separates instances
far better than the detector does, if some crop is nearly centered on each. Lengths are in diameters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..geometry.transforms import compute_squared_distances
from .hypotheses import RefinedHypothesis

MIN_PROBABILITY = 0.5
EXPLAINED_DISTANCE = 0.1
"""A cell is explained if its surface point is this close to an inlier point of a pose."""
MIN_CROP_DISTANCE = 0.2
"""Between a new crop's center and every other one."""
SUPPORT_RADIUS = 0.25
MIN_SUPPORT = 2.5
"""The sum of the probabilities of the unexplained cells whose votes are within SUPPORT_RADIUS of a new crop."""
VOTE_WEIGHT = 0.6
"""A crop's center is this far from a cell's surface point toward its vote, which tends to a pile's center."""


class CellCandidate(NamedTuple):
    """A crop to locate."""

    center: np.ndarray
    object_index: int


def select_unexplained_cells(
    cell_votes: np.ndarray,
    diameters: np.ndarray,
    explaining_hypotheses: Sequence[RefinedHypothesis],
    crop_centers: Sequence[Sequence[float]],
    max_count: int,
) -> list[CellCandidate]:
    """Greedily select well-separated crops on the unexplained foreground, those with the most support first.

    Args:
        cell_votes: (8, cell_count) rows of `tensor_names.CELL_VOTES`.
        diameters: (object_count,) in meters.
        explaining_hypotheses: The poses that are taken to be correct.
        crop_centers: The centers in meters that have been located.
        max_count: The largest number of crops to return.
    """
    cells = cell_votes[:, cell_votes[0] > MIN_PROBABILITY].T
    cell_diameters = diameters[cells[:, 1].astype(int), None]
    inlier_points = np.hstack([np.zeros((3, 0)), *(hypothesis.inlier_points for hypothesis in explaining_hypotheses)])
    inlier_distances = compute_squared_distances(cells[:, 2:5], inlier_points.T).min(axis=1, initial=np.inf)
    is_unexplained = inlier_distances > (EXPLAINED_DISTANCE * cell_diameters[:, 0]) ** 2
    probabilities, object_indices, points, votes = np.split(cells[is_unexplained], [1, 2, 5], axis=1)
    cell_diameters = cell_diameters[is_unexplained]

    centers = points + VOTE_WEIGHT * (votes - points)
    centers[:, 2] = votes[:, 2]
    centers[:, :2] *= centers[:, 2:] / (points[:, 2:] + VOTE_WEIGHT * (votes[:, 2:] - points[:, 2:]))
    distances = np.sqrt(compute_squared_distances(centers, centers)) / cell_diameters
    supports = (distances < SUPPORT_RADIUS) @ probabilities[:, 0]
    crop_distances = np.sqrt(compute_squared_distances(centers, np.reshape(crop_centers, (-1, 3)))) / cell_diameters
    is_eligible = (supports > MIN_SUPPORT) & (crop_distances > MIN_CROP_DISTANCE).all(axis=1)
    selected: list[CellCandidate] = []
    while is_eligible.any() and len(selected) < max_count:
        index = (supports * is_eligible).argmax()
        selected.append(CellCandidate(centers[index], int(object_indices[index, 0])))
        is_eligible &= distances[index] > MIN_CROP_DISTANCE
    return selected
