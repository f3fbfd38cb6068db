"""Non-maximum suppression of pose hypotheses that explain the same surface or occupy the same space.

Distances are in object diameters unless stated otherwise.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..geometry.transforms import compute_squared_distances
from ..object_info import CORRECT_ADD_THRESHOLD, compute_add_distance
from ..pose import Pose, get_camera_center, get_pose_context
from .hypotheses import RefinedHypothesis

DUPLICATE_ADD = 0.03
"""Two hypotheses within this ADD converged to the same pose."""
MIN_DUPLICATES_FOR_MEDIAN = 3
NEIGHBOR_ADD = 0.2
"""A competitor within this ADD is an unconverged version of the same pose."""
RANKING_MARGIN_DIVISOR = 6
"""Discounts the ranking scores against a competitor beyond `NEIGHBOR_ADD`."""
MAX_OVERLAP_DISTANCE = 1.2
"""Two objects whose centers are farther apart, in mean diameters, cannot overlap."""
MAX_DUPLICATE_DISTANCE = 0.4
"""Two poses of one object whose centers are farther apart are not within `CORRECT_ADD_THRESHOLD`."""
SURFACE_MATCH_DISTANCE = 0.035
"""Two surface points within this distance explain the same pixels."""
MAX_SURFACE_OVERLAP = 0.45
"""Two hypotheses compete if a larger fraction of the inlier points of either one matches the other's."""
MAX_PENETRATION = 0.12
"""Two objects that interpenetrate by more, in diameters of the smaller, cannot both be present."""
# Without depth, two poses of one object compete if they lie on one viewing ray at a similar distance.
MIN_DEPTH_RATIO = 0.7
MAX_DEPTH_RATIO = 1.4
MAX_RAY_DISTANCE = 0.2

_ADD_POINT_COUNT = 64


CompetitionCache = dict[tuple[RefinedHypothesis, RefinedHypothesis], float | None]
"""The ADD of each pair that has been tested, or None for a pair that does not compete."""


def suppress_overlapping_hypotheses(
    hypotheses: Sequence[RefinedHypothesis], cache: CompetitionCache | None = None
) -> list[RefinedHypothesis]:
    """Keep the best-ranked hypothesis of each surface.

    Args:
        hypotheses: Those of one frame.
        cache: Is read and extended, so that a call after the next pass tests only the new pairs.

    Returns:
        Copies of the survivors, by descending ranking score, with `margin` set against their competitors. A pose that
        at least `MIN_DUPLICATES_FOR_MEDIAN` hypotheses reached takes the median of their logits, because the maximum
        over many attempts would eventually pass any threshold.
    """
    cache = {} if cache is None else cache
    suppressed_by_survivor: dict[RefinedHypothesis, list[tuple[RefinedHypothesis, float]]] = {}
    for hypothesis in sorted(hypotheses, key=lambda hypothesis: -hypothesis.ranking_score):
        for survivor, suppressed in suppressed_by_survivor.items():
            pair = (survivor, hypothesis)
            if pair not in cache:
                cache[pair] = compute_relative_add(survivor.pose, hypothesis.pose) if _are_competing(*pair) else None
            distance = cache[pair]
            if distance is not None:
                suppressed.append((hypothesis, distance))
                break
        else:
            suppressed_by_survivor[hypothesis] = []
    return [_merge_suppressed(survivor, suppressed) for survivor, suppressed in suppressed_by_survivor.items()]


def compute_relative_add(first: Pose, second: Pose) -> float:
    """Compute ADD in diameters. It is infinite for different objects, and for centers more than a diameter apart."""
    info = first.object
    if second.object_id != info.id or math.dist(get_camera_center(first), get_camera_center(second)) > info.diameter:
        return math.inf
    vertices = get_pose_context(first).mesh.vertices
    points = vertices[:: max(len(vertices) // _ADD_POINT_COUNT, 1)]
    return compute_add_distance(first.T_camera_object, second.T_camera_object, points, info.symmetry) / info.diameter


def _merge_suppressed(
    survivor: RefinedHypothesis, suppressed: Sequence[tuple[RefinedHypothesis, float]]
) -> RefinedHypothesis:
    """Return a copy of `survivor` with the logit and margin that the `suppressed` hypotheses and their ADD imply."""
    logits = [survivor.logit, *(other.logit for other, distance in suppressed if distance < DUPLICATE_ADD)]
    margins = [_compute_margin(survivor, other, distance) for other, distance in suppressed]
    logit = statistics.median(logits) if len(logits) >= MIN_DUPLICATES_FOR_MEDIAN else survivor.logit
    return replace(survivor, logit=logit, margin=min([survivor.margin, *margins]))


def _compute_margin(survivor: RefinedHypothesis, competitor: RefinedHypothesis, distance: float) -> float:
    """Compute the logit that `survivor` is correct rather than `competitor`, which is at the ADD `distance`.

    The ranking score separates a converged pose from an unconverged one. Against an entirely different pose it has
    little weight if the frame confirms that pose too, as in a view of a single flat face.
    """
    if distance < CORRECT_ADD_THRESHOLD:
        return math.inf
    ranking_margin = survivor.ranking_score - competitor.ranking_score
    if distance < NEIGHBOR_ADD:
        return ranking_margin
    return min(ranking_margin, survivor.logit - competitor.logit + ranking_margin / RANKING_MARGIN_DIVISOR)


def _are_competing(first: RefinedHypothesis, second: RefinedHypothesis) -> bool:
    """Return whether at most one of the two hypotheses can be a separate instance."""
    if first.candidate_index == second.candidate_index:
        return True
    if get_pose_context(first.pose).frame.depth is None and _are_on_same_ray(first, second):
        return True
    mean_diameter = (first.pose.object.diameter + second.pose.object.diameter) / 2
    distance = math.dist(first.center, second.center) / mean_diameter
    if distance > MAX_OVERLAP_DISTANCE:
        return False
    if distance < MAX_DUPLICATE_DISTANCE and compute_relative_add(first.pose, second.pose) < CORRECT_ADD_THRESHOLD:
        return True
    return _are_colliding(first, second) or _have_overlapping_surfaces(first, second)


def _are_on_same_ray(first: RefinedHypothesis, second: RefinedHypothesis) -> bool:
    """Return whether two poses of one object cover the same pixels and differ only in distance."""
    depth_ratio = first.center[2] / max(second.center[2], 1e-6)
    if first.pose.object_id != second.pose.object_id or not MIN_DEPTH_RATIO < depth_ratio < MAX_DEPTH_RATIO:
        return False
    ray_distance = math.dist(first.center, np.multiply(second.center, depth_ratio))
    return ray_distance < MAX_RAY_DISTANCE * first.pose.object.diameter


def _are_colliding(first: RefinedHypothesis, second: RefinedHypothesis) -> bool:
    max_penetration = MAX_PENETRATION * min(first.pose.object.diameter, second.pose.object.diameter)
    if 2 * min(first.max_sphere_radius, second.max_sphere_radius) <= max_penetration:
        return False
    distances = np.sqrt(compute_squared_distances(first.inscribed_spheres[:3].T, second.inscribed_spheres[:3].T))
    first_radii = first.inscribed_spheres[3, :, None]
    second_radii = second.inscribed_spheres[3]
    # The penetration depth cannot exceed the diameter of the smaller sphere.
    penetration = np.minimum(first_radii + second_radii - distances, 2 * np.minimum(first_radii, second_radii))
    return bool(penetration.max() > max_penetration)


def _have_overlapping_surfaces(first: RefinedHypothesis, second: RefinedHypothesis) -> bool:
    if not (first.inlier_points.size and second.inlier_points.size):
        return False
    match_distance = SURFACE_MATCH_DISTANCE * max(first.pose.object.diameter, second.pose.object.diameter)
    for (first_min, first_max), (second_min, second_max) in zip(first.inlier_bounds, second.inlier_bounds, strict=True):
        if max(first_min - second_max, second_min - first_max) > match_distance:
            return False
    matches = compute_squared_distances(first.inlier_points.T, second.inlier_points.T) < match_distance**2
    return any(np.count_nonzero(each) > MAX_SURFACE_OVERLAP * len(each) for each in (matches.any(0), matches.any(1)))
