"""The geometry of all objects, as lookup tables for the exported graphs.

Lengths are in the unit frame, unless stated otherwise: centered on the bounding box and divided by the diameter.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rscs6d_runtime.geometry.transforms import generate_sphere_directions

ANCHOR_COUNT = 128
VIEW_COUNT = 400
SURFACE_POINT_COUNT = 160
CONTOUR_POINT_COUNT = 48
EDGE_POINT_COUNT = 32
GRID_SIZE = 36
GRID_HALF_EXTENT = 0.6
SYMMETRY_COUNT = 72
INSCRIBED_SPHERE_COUNT = 12


class ObjectGeometry(nn.Module):
    """Per-object lookup tables. Training fills them from the meshes, and a run stores them with the weights."""

    diameter: Tensor
    """(object_count,) meters."""
    silhouette_area: Tensor
    """(object_count,) mean over all views."""
    has_color: Tensor
    """(object_count,); 1 if the surface colors are known."""
    anchor_spacing: Tensor
    """(object_count,) distance between neighboring anchors."""
    distance_range: Tensor
    """(object_count, 2) minimum and maximum camera distance in training, in meters."""
    anchors: Tensor
    """(object_count, 3, ANCHOR_COUNT) evenly spaced surface points, over which the network classifies keypoints."""
    revolution_axis: Tensor
    """(object_count, 3, 2) direction of the axis and a point on it, for a solid of revolution whose rotation only its
    texture determines; 0 for any other object."""
    inscribed_spheres: Tensor
    """(object_count, 4, INSCRIBED_SPHERE_COUNT) centers and radii of spheres that lie inside the object."""
    symmetries: Tensor
    """(object_count, SYMMETRY_COUNT, 9) flattened rotation matrices."""
    distance_grid: Tensor
    """(object_count × GRID_SIZE³, 2) nearest anchor and surface distance for each voxel of a cube around the object."""
    surface_templates: Tensor
    """(object_count × VIEW_COUNT, 9, SURFACE_POINT_COUNT) visible points, their normals and their colors."""
    contour_templates: Tensor
    """(object_count × VIEW_COUNT, 6, CONTOUR_POINT_COUNT) contour points and their outward normals."""
    edge_templates: Tensor
    """(object_count × VIEW_COUNT, 6, 2 × EDGE_POINT_COUNT) points on edges inside the contour, followed by points on
    smooth surfaces, each with a unit direction across it. The direction is 0 where a view has no such point."""
    view_directions: Tensor
    """(VIEW_COUNT, 3) unit vectors from the object to the camera of each template."""

    def __init__(self, object_count: int) -> None:
        super().__init__()
        voxel_count = object_count * GRID_SIZE**3
        template_count = object_count * VIEW_COUNT
        for name in ("diameter", "silhouette_area", "has_color", "anchor_spacing"):
            self.register_buffer(name, torch.ones(object_count))
        self.register_buffer("distance_range", torch.ones(object_count, 2))
        self.register_buffer("anchors", torch.zeros(object_count, 3, ANCHOR_COUNT))
        self.register_buffer("revolution_axis", torch.zeros(object_count, 3, 2))
        self.register_buffer("inscribed_spheres", torch.zeros(object_count, 4, INSCRIBED_SPHERE_COUNT))
        self.register_buffer("symmetries", torch.zeros(object_count, SYMMETRY_COUNT, 9))
        self.register_buffer("distance_grid", torch.zeros(voxel_count, 2, dtype=torch.half))
        self.register_buffer("surface_templates", torch.zeros(template_count, 9, SURFACE_POINT_COUNT, dtype=torch.half))
        self.register_buffer("contour_templates", torch.zeros(template_count, 6, CONTOUR_POINT_COUNT, dtype=torch.half))
        self.register_buffer("edge_templates", torch.zeros(template_count, 6, 2 * EDGE_POINT_COUNT, dtype=torch.half))
        view_directions = torch.from_numpy(generate_sphere_directions(VIEW_COUNT)).float()
        self.register_buffer("view_directions", view_directions, persistent=False)
        self.has_revolution_axis = False
        """Whether any object has a `revolution_axis`. It is not a tensor, because it selects the graph's structure."""
        self.register_load_state_dict_post_hook(ObjectGeometry._update_revolution_flag)

    @staticmethod
    def compute_grid_points() -> Tensor:
        """Compute the (GRID_SIZE³, 3) voxel centers, in the order of `distance_grid`."""
        coordinates = torch.linspace(-GRID_HALF_EXTENT, GRID_HALF_EXTENT, GRID_SIZE)
        return torch.cartesian_prod(coordinates, coordinates, coordinates)

    def find_nearest_anchors(self, object_indices: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Look up (b, h, 3, n) unit-frame `points` in `distance_grid`.

        Returns:
            anchor_indices: (b, h, n) index of the nearest anchor.
            surface_distances: (b, h, n) distance to the surface.
        """
        voxels = (points + GRID_HALF_EXTENT) * ((GRID_SIZE - 1) / (2 * GRID_HALF_EXTENT))
        voxels = voxels.round().clamp(0, GRID_SIZE - 1)
        strides = torch.tensor([[GRID_SIZE**2], [GRID_SIZE], [1.0]], device=points.device)
        voxel_indices = (voxels * strides).sum(2).long() + object_indices[:, None, None] * GRID_SIZE**3
        entries = F.embedding(voxel_indices, self.distance_grid).float()
        return entries[..., 0].long(), entries[..., 1]

    def transform_inscribed_spheres(self, object_indices: Tensor, R: Tensor, t: Tensor) -> Tensor:
        """Return the (b, 4, INSCRIBED_SPHERE_COUNT) spheres under the poses `R` (b, 3, 3) and `t` (b, 3, 1)."""
        centers, radii = self.inscribed_spheres.index_select(0, object_indices).split(3, dim=1)
        return torch.cat([R @ centers + t, radii], 1)

    def get_nearest_view(self, object_indices: Tensor, camera_position: Tensor) -> tuple[Tensor, Tensor]:
        """Return the templates whose view direction is nearest to the (b, 3, 1) unit-frame `camera_position`.

        Returns:
            surface: (b, 9, SURFACE_POINT_COUNT) rows of `surface_templates`.
            contour: (b, 6, CONTOUR_POINT_COUNT) rows of `contour_templates`.
        """
        view_indices = self._find_nearest_view(object_indices, camera_position)
        surface = self.surface_templates.index_select(0, view_indices).float()
        contour = self.contour_templates.index_select(0, view_indices).float()
        return surface, contour

    def get_nearest_edges(self, object_indices: Tensor, camera_position: Tensor) -> Tensor:
        """Return the rows of `edge_templates` for the same views as `get_nearest_view`."""
        return self.edge_templates.index_select(0, self._find_nearest_view(object_indices, camera_position)).float()

    def find_nearest_views(self, object_indices: Tensor, camera_position: Tensor, count: int) -> Tensor:
        """Find the (b, count) template rows whose view directions are nearest to the (b, 3, 1) `camera_position`."""
        similarities = camera_position[:, :, 0] @ self.view_directions.T
        return similarities.topk(count).indices + object_indices[:, None] * VIEW_COUNT

    def _find_nearest_view(self, object_indices: Tensor, camera_position: Tensor) -> Tensor:
        return self.find_nearest_views(object_indices, camera_position, 1)[:, 0]

    def _update_revolution_flag(self, _incompatible_keys: object) -> None:
        self.has_revolution_axis = bool(self.revolution_axis.any())


def gather_per_object(values: Tensor, object_indices: Tensor) -> Tensor:
    """Gather (object_count,) `values` at (b,) `object_indices`, as (b, 1, 1)."""
    return values[:, None, None].index_select(0, object_indices)
