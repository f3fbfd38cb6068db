"""Grouping of objects that the detector cannot distinguish."""

from collections.abc import Sequence

import numpy as np

from rscs6d_scenes.meshes.target_object import TargetObject

MAX_FAMILY_SIZE = 4
"""Each member costs one more pose estimate for every detection."""
MAX_LENGTH_RATIO = 1.2
"""Of the diameters, and of the limits of the distance ranges."""
MAX_EXTENT_DIFFERENCE = 0.2
"""Between the sorted edge lengths of the bounding boxes, in diameters."""
MAX_COLOR_DIFFERENCE = 0.1
"""Between known mean colors, in any channel."""


def find_family_representatives(objects: Sequence[TargetObject]) -> tuple[int, ...]:
    """Return, for each object, the index of the first object that has a similar size, proportions and color."""
    representatives: list[int] = []
    for index, target in enumerate(objects):
        open_families = (
            other for other in sorted(set(representatives)) if representatives.count(other) < MAX_FAMILY_SIZE
        )
        representatives.append(next((other for other in open_families if _are_similar(objects[other], target)), index))
    return tuple(representatives)


def link_similar_objects(target_objects: Sequence[TargetObject]) -> list[TargetObject]:
    """Give each object the ids of the other members of its family."""
    representatives = find_family_representatives(target_objects)
    members = list(zip(target_objects, representatives, strict=True))
    return [
        target.with_similar_objects(
            other.info.id for other, other_family in members if other_family == family and other is not target
        )
        for target, family in members
    ]


def _are_similar(first: TargetObject, second: TargetObject) -> bool:
    lengths = np.array([(target.info.diameter, *target.info.distance) for target in (first, second)])
    extents = [np.sort(target.info.size) / target.info.diameter for target in (first, second)]
    colors = [color for color in map(_compute_mean_color, (first, second)) if color is not None]
    return bool(
        (lengths.max(axis=0) < MAX_LENGTH_RATIO * lengths.min(axis=0)).all()
        and np.ptp(extents, axis=0).max() < MAX_EXTENT_DIFFERENCE
        and (len(colors) < 2 or np.ptp(colors, axis=0).max() < MAX_COLOR_DIFFERENCE)
    )


def _compute_mean_color(target: TargetObject) -> np.ndarray | None:
    if target.color is not None:
        return np.array(target.color)
    return None if target.mesh.colors is None else target.mesh.colors.mean(axis=0)
