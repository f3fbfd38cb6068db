"""Measurement of a part's real colors in labeled frames, so that renders can show them in every pose."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree
from trimesh.remesh import subdivide_to_size

from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.transforms import transform_points
from rscs6d_runtime.mask_rendering import render_depth_patch
from rscs6d_runtime.object_info import DisplayMesh
from rscs6d_scenes.datasets.bop import LabeledImage
from rscs6d_scenes.datasets.real_views import find_target_instances
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject

MAX_EDGE_LENGTH = 0.05
"""The resolution of the colors, in diameters."""
MAX_INSTANCE_COUNT = 32
SELF_OCCLUSION_MARGIN = 0.02
OCCLUSION_MARGIN = 0.1
"""A vertex is hidden if the rendered or the measured depth, respectively, is this many diameters in front of it."""
EROSION_KERNEL = np.ones((5, 5), np.uint8)
"""Excludes the pixels at the contour, which a small pose error moves onto the background."""


def apply_measured_colors(target: TargetObject, images: Sequence[LabeledImage]) -> TargetObject:
    """Return `target` with each vertex's mean color in `images`. An unseen vertex takes the nearest seen one's.

    An object is returned unchanged if it has no labels, or if its colors are already known.
    """
    instance_indices = find_target_instances(images, target.info.id)
    if not instance_indices or target.color is not None or target.mesh.colors is not None:
        return target
    simplified = target.mesh.simplified
    diameter = target.info.diameter
    vertices, faces = subdivide_to_size(simplified.vertices, simplified.faces, MAX_EDGE_LENGTH * diameter)
    color_sums = np.zeros((len(vertices), 3))
    view_counts = np.zeros(len(vertices))
    for image_index, label_index in instance_indices[:: len(instance_indices) // MAX_INSTANCE_COUNT + 1]:
        image = images[image_index]
        frame = image.read_frame()
        T_camera_object = (image.instances or ())[label_index].T_camera_object
        surface_depth = _render_interior_depth(target.mesh.as_display_mesh(), T_camera_object, frame, diameter)
        points = transform_points(T_camera_object, vertices)
        pixels = np.nan_to_num(frame.intrinsics.project(points)).round()
        columns, rows = pixels.clip(0, (frame.intrinsics.width - 1, frame.intrinsics.height - 1)).astype(int).T
        is_visible = np.abs(surface_depth[rows, columns] - points[:, 2]) < SELF_OCCLUSION_MARGIN * diameter
        color_sums += is_visible[:, None] * frame.rgb[rows, columns] / 255
        view_counts += is_visible

    seen_indices = np.flatnonzero(view_counts)
    if not len(seen_indices):
        return target
    _, nearest_indices = KDTree(vertices[seen_indices]).query(vertices, eps=1)
    source_indices = seen_indices[nearest_indices]
    colors = color_sums[source_indices] / view_counts[source_indices, None]
    arrays = target.mesh.as_arrays() | {"vertices": vertices, "faces": faces, "colors": colors.astype(np.float32)}
    return replace(target, mesh=Mesh.from_arrays(arrays))


def _render_interior_depth(mesh: DisplayMesh, T_camera_object: np.ndarray, frame: Frame, diameter: float) -> np.ndarray:
    """Render the (height, width) depth of `mesh`, with 0 where it is occluded or near a contour or the image border."""
    region, patch = render_depth_patch(mesh, T_camera_object, frame.intrinsics)
    depth = np.zeros(frame.rgb.shape[:2], np.float32)
    depth[region] = patch
    measured_depth = np.asarray(frame.depth_metres())
    is_visible = (depth > 0) & ((measured_depth == 0) | (measured_depth > depth - OCCLUSION_MARGIN * diameter))
    return depth * cv2.erode(is_visible.astype(np.uint8), EROSION_KERNEL, borderValue=0)
