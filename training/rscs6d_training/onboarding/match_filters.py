"""The linear filters of a `TemplateMatcher`, computed from renders of the mesh.

A filter rewards depth on the surface, depth behind the band around the silhouette, and a color that is uniform inside
the silhouette and different in the band. It penalizes depth behind the surface, and a surface that continues into the
band. Depth in front of the surface may be an occluder, and counts as 0. Lengths are in diameters.
"""

import numpy as np
import torch
from torch import Tensor

from rscs6d_models.matching.polar_crop import DEPTH_BIN_CENTERS, PolarGrid, warp_depths
from rscs6d_models.matching.template_matcher import TemplateMatcher
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_runtime.geometry.transforms import generate_sphere_directions
from rscs6d_scenes.meshes.target_object import TargetObject

from .anchored_views import AnchoredViews, render_anchored_views

RING_SUPERSAMPLING = 3
SUPERSAMPLED_ANGLE_COUNT = 96

CONTOUR_CLEARANCE = 0.012
"""The interior and the band fade out at this distance from the contour, where depth is least reliable."""
BAND_WIDTH = 0.09

# In the units of `warp_depths`.
DEPTH_STD = 0.28
MIN_BACKGROUND_STEP = 0.25
FREE_SPACE_SHARPNESS = 5
BACKGROUND_SHARPNESS = 8

SURFACE_WEIGHT = 1.6
FREE_SPACE_WEIGHT = -1.0
BACKGROUND_WEIGHT = 1.1
CONTINUATION_WEIGHT = -0.2
COLOR_WEIGHT = 0.8
AREA_EXPONENT = 0.1
"""Scales a view's filter by its relative area to this power, because a small view matches clutter by chance."""

EQUIVALENT_VIEW_SPACING = 0.7
"""Views that a symmetry brings within this fraction of the spacing between views are equivalent."""


def fill_templates(matcher: TemplateMatcher, object_index: int, target: TargetObject) -> None:
    """Compute one object's templates from its mesh."""
    grid = matcher.resolution.grid
    ring_spacing = grid.ring_spacing / RING_SUPERSAMPLING
    dense_grid = PolarGrid(
        first_radius=grid.first_radius - ring_spacing * (RING_SUPERSAMPLING - 1) / 2,
        ring_spacing=ring_spacing,
        ring_count=grid.ring_count * RING_SUPERSAMPLING,
        angle_count=SUPERSAMPLED_ANGLE_COUNT,
    )
    view_count = matcher.resolution.view_count
    directions = select_distinct_directions(generate_sphere_directions(view_count), target.info.symmetry)
    views = render_anchored_views(target.create_unit_mesh(False), directions, dense_grid.compute_points().numpy())
    filters = _compute_filters(views, dense_grid.compute_radii()).unflatten(3, (-1, RING_SUPERSAMPLING)).sum(4)
    # The matcher has a fixed size, so the remaining views get filters of 0.
    indices = torch.arange(view_count) % len(directions)
    is_first = torch.arange(view_count) < len(directions)
    matcher.set_templates(
        object_index, filters[indices] * is_first.view(-1, 1, 1, 1), torch.tensor(views.poses)[indices]
    )


def select_distinct_directions(directions: np.ndarray, symmetry: Symmetry) -> np.ndarray:
    """Keep one of each set of evenly spaced (v, 3) view `directions` that `symmetry` makes equivalent."""
    min_cosine = np.cos(EQUIVALENT_VIEW_SPACING * np.sqrt(4 * np.pi / len(directions)))
    rotations = symmetry.as_matrices()[:, :3, :3]
    is_distinct = np.ones(len(directions), bool)
    for index, direction in enumerate(directions):
        if is_distinct[index]:
            is_distinct[index + 1 :] &= (rotations @ direction @ directions[index + 1 :].T).max(axis=0) < min_cosine
    return directions[is_distinct]


def _compute_filters(views: AnchoredViews, radii: Tensor) -> Tensor:
    """Compute (v, angle_count, POLAR_CHANNEL_COUNT, ring_count) filters. A sample's area is proportional to `radii`."""
    distances = torch.tensor(views.contour_distances)[:, :, None]
    interior = (-distances / CONTOUR_CLEARANCE - 1).sigmoid() * radii
    band = (distances / CONTOUR_CLEARANCE - 1).sigmoid() * (-(distances / BAND_WIDTH).square()).exp() * radii
    areas = _sum_over_crop(interior)
    interior = interior / areas
    band = band / _sum_over_crop(band)

    residuals = torch.tensor(DEPTH_BIN_CENTERS)[:, None] - warp_depths(torch.tensor(views.depths)[:, :, None])
    on_surface = (-0.5 * (residuals / DEPTH_STD).square()).exp()
    behind_surface = (FREE_SPACE_SHARPNESS * (residuals - 2 * DEPTH_STD)).sigmoid()
    behind_contour = (BACKGROUND_SHARPNESS * (residuals - MIN_BACKGROUND_STEP)).sigmoid()
    interior_weights = interior * (SURFACE_WEIGHT * on_surface + FREE_SPACE_WEIGHT * behind_surface)
    band_weights = band * (BACKGROUND_WEIGHT * behind_contour + CONTINUATION_WEIGHT * on_surface)
    filters = torch.cat([interior_weights + band_weights, COLOR_WEIGHT * (interior - band)], 2)
    return filters * (areas / areas.mean()) ** AREA_EXPONENT


def _sum_over_crop(weights: Tensor) -> Tensor:
    return weights.sum((1, 2, 3), keepdim=True).clamp(min=1e-6)
