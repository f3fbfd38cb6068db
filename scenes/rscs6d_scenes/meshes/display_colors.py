"""Detection of a CAD program's display colors among vertex colors."""

import numpy as np

from .materials import MAX_COLOR_VALUE
from .mesh import Mesh

MAX_DISPLAY_COLOR_COUNT = 64
"""A scan has thousands of colors."""
MIN_FLAT_AREA_FRACTION = 0.5
"""A face is flat if its corners have one color. Where CAD faces share vertices, the colors blend at their borders."""


def count_display_colors(mesh: Mesh) -> int:
    """Return the number of colors of `mesh` if they are display colors, which are few and flat, or else 0."""
    if mesh.colors is None or mesh.has_texture:
        return 0
    color_keys = np.rint(mesh.colors * MAX_COLOR_VALUE) @ (MAX_COLOR_VALUE + 1) ** np.arange(3)
    color_count = len(np.unique(color_keys))
    if color_count > MAX_DISPLAY_COLOR_COUNT:
        return 0
    is_flat = np.ptp(color_keys[mesh.faces], axis=1) == 0
    flat_fraction = np.average(is_flat, weights=mesh.as_trimesh().area_faces)
    return color_count if flat_fraction >= MIN_FLAT_AREA_FRACTION else 0
