"""Computation of the lookup tables of `ObjectGeometry` from meshes."""

from collections.abc import Sequence

import numpy as np
import torch

from rscs6d_models.geometry.object_geometry import (
    ANCHOR_COUNT,
    CONTOUR_POINT_COUNT,
    EDGE_POINT_COUNT,
    INSCRIBED_SPHERE_COUNT,
    SURFACE_POINT_COUNT,
    SYMMETRY_COUNT,
    ObjectGeometry,
)
from rscs6d_models.solvers.ransac import INLIER_THRESHOLD
from rscs6d_runtime.geometry.symmetry import Symmetry
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.templates import (
    Templates,
    find_inscribed_spheres,
    find_nearest_anchors,
    fit_revolution_axis,
    render_templates,
    sample_anchors,
)

TEXTURE_NEIGHBOR_COUNT = 16
"""Blurs the template colors, so that a texture still matches a frame at a pose error of 0.01 diameters."""
TEMPLATE_QUANTIZATION_STEPS = np.repeat([2.0**-11, 2.0**-6, 2.0**-7], 3)[:, None]
"""For the stored points, normals and colors. Finer bits are noise, which a bundle cannot compress."""
MAX_GRID_DISTANCE = 2.5 * INLIER_THRESHOLD
"""The truncation distance of the distance grid, in diameters."""


def fill_object_geometry(geometry: ObjectGeometry, target_objects: Sequence[TargetObject]) -> None:
    """Compute every buffer of `geometry` from the objects' meshes."""
    object_buffers = [_compute_object_buffers(target, geometry.view_directions.numpy()) for target in target_objects]
    state = {}
    for name in object_buffers[0]:
        values = torch.tensor(np.array([buffers[name] for buffers in object_buffers]))
        state[name] = values.reshape(geometry.get_buffer(name).shape)
    geometry.load_state_dict(state)


def _compute_object_buffers(target: TargetObject, view_directions: np.ndarray) -> dict[str, object]:
    """Compute one object's part of each `ObjectGeometry` buffer, by buffer name."""
    mesh = target.create_unit_mesh(simplified=False)
    templates = render_object_templates(target, view_directions)
    surfaces = templates.surfaces[:, :6]
    areas = templates.areas
    template_points = surfaces[:, :3].transpose(0, 2, 1)

    # The surface consists of the points that some view shows, so internal faces have no effect.
    surface_points = template_points[areas > 0].reshape(-1, 3)
    anchors, anchor_spacing = sample_anchors(surface_points[::7], ANCHOR_COUNT)
    sparse_points = surface_points[::3]
    grid_points = ObjectGeometry.compute_grid_points().numpy()
    is_textured = target.mesh.colors is not None
    return {
        "diameter": target.info.diameter,
        "distance_range": target.info.distance,
        "silhouette_area": areas.mean(),
        "has_color": target.color is not None or is_textured,
        "anchors": anchors.T,
        "anchor_spacing": anchor_spacing,
        "distance_grid": find_nearest_anchors(sparse_points, anchors, grid_points, MAX_GRID_DISTANCE),
        "revolution_axis": fit_revolution_axis(surfaces[areas > 0]) * (is_textured and not target.info.symmetry.axes),
        "inscribed_spheres": find_inscribed_spheres(mesh, view_directions[::8], sparse_points, INSCRIBED_SPHERE_COUNT),
        "symmetries": _sample_symmetry_rotations(target.info.symmetry),
        "surface_templates": _quantize_templates(templates.surfaces),
        "contour_templates": templates.contours,
        "edge_templates": _quantize_templates(templates.edges),
    }


def render_object_templates(target: TargetObject, view_directions: np.ndarray) -> Templates:
    """Render an object's templates for (v, 3) `view_directions`, with the colors appended to `surfaces`."""
    point_counts = (SURFACE_POINT_COUNT, CONTOUR_POINT_COUNT, EDGE_POINT_COUNT)
    templates = render_templates(target.create_unit_mesh(simplified=False), view_directions, *point_counts)
    points = target.unit_to_object(templates.surfaces[:, :3].transpose(0, 2, 1))
    colors = target.mesh.sample_colors(points, TEXTURE_NEIGHBOR_COUNT) * (target.color or 1)
    return templates._replace(surfaces=np.concatenate([templates.surfaces, colors.transpose(0, 2, 1)], 1))


def _quantize_templates(templates: np.ndarray) -> np.ndarray:
    steps = TEMPLATE_QUANTIZATION_STEPS[: templates.shape[1]]
    return (templates / steps).round() * steps


def _sample_symmetry_rotations(symmetry: Symmetry) -> np.ndarray:
    """Sample (SYMMETRY_COUNT, 9) flattened rotations from the symmetry group, repeating them if it has fewer."""
    steps_per_axis = max(SYMMETRY_COUNT // (len(symmetry.discrete) + 1) // max(len(symmetry.axes), 1), 1)
    return np.resize(symmetry.as_matrices(steps_per_axis)[:, :3, :3], (SYMMETRY_COUNT, 9))
