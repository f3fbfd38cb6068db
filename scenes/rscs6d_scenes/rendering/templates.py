"""Precomputed object geometry. A z-buffer does not export to ONNX, so the graphs look up these arrays instead.

All meshes, points and lengths are in the object's unit frame.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..meshes.mesh import Mesh
from .rasterizer import PackedMeshes, RasterBuffers, back_project, create_square_intrinsics, rasterize_first_mesh

TEMPLATE_SIZE = 144
TEMPLATE_INTRINSICS = create_square_intrinsics(TEMPLATE_SIZE, focal_length=TEMPLATE_SIZE * 3.6)
CAMERA_DISTANCE = 4.5
CAMERA_UP_HINT = (0.31, 0.53, 0.79)
"""An arbitrary vector that is not parallel to any viewing direction."""
PIXEL_SIZE = CAMERA_DISTANCE / TEMPLATE_INTRINSICS.fx
"""At the distance of the object center."""
FILTER_MARGIN = 6
"""In pixels. No filter reads farther beyond the silhouette."""
MIN_CONTOUR_LENGTH = 20
"""In pixels. Shorter contours are ignored, except the longest one."""
MIN_EDGE_STRENGTH = 0.25
"""The gradient, per pixel, of the unit normal and the scaled depth. A crease of about 40° reaches it."""
MAX_SMOOTH_STRENGTH = 0.12
EDGE_DEPTH_GAIN = 0.15
"""Scales the change of the depth gradient, in pixel sizes per pixel, to that of the normal."""
EDGE_CONTOUR_CLEARANCE = 3
SMOOTH_POINT_CLEARANCE = 2
"""Both in pixels: from the contour, and from any surface that is not smooth."""
INVERSE_GOLDEN_RATIO = 0.6180339887
LLOYD_ITERATION_COUNT = 5
INTERIOR_SAMPLE_COUNT = 6000
REVOLUTION_POINT_STRIDE = 7
MAX_NORMAL_MOTION_FRACTION = 0.12
"""The largest ratio of normal to total surface motion, under a rotation about an axis of revolution."""


class Templates(NamedTuple):
    """Points that are visible in each of v views."""

    surfaces: np.ndarray
    """(v, 6, surface_point_count) positions and normals."""
    contours: np.ndarray
    """(v, 6, contour_point_count) positions and outward contour normals."""
    edges: np.ndarray
    """(v, 6, 2 × edge_point_count) positions on inner edges, then on smooth surfaces, with directions across them."""
    areas: np.ndarray
    """(v,) silhouette areas."""


def render_templates(
    mesh: Mesh, directions: np.ndarray, surface_point_count: int, contour_point_count: int, edge_point_count: int
) -> Templates:
    """Sample the visible surface, contour and inner edges of `mesh` from each of the (v, 3) unit `directions`."""
    meshes = PackedMeshes.from_meshes([mesh])
    point_counts = (surface_point_count, contour_point_count, edge_point_count)
    views = [_render_template(meshes, direction, *point_counts) for direction in directions]
    return Templates(*map(np.array, zip(*views, strict=True)))


def sample_anchors(points: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Select evenly spaced anchors from (n, 3) `points`.

    Returns:
        The (count, 3) anchors, and the median distance between neighboring anchors.
    """
    anchors = _sample_farthest_points(points, count)
    # Farthest point sampling favors corners. Lloyd's algorithm moves each anchor to the center of its Voronoi cell.
    point_tree = KDTree(points)
    for _ in range(LLOYD_ITERATION_COUNT):
        _, cell_indices = KDTree(anchors).query(points)
        cell_sums = np.stack([np.bincount(cell_indices, coordinates, count) for coordinates in points.T], axis=1)
        cell_sizes = np.bincount(cell_indices, minlength=count)
        _, point_indices = point_tree.query((cell_sums + anchors) / (cell_sizes[:, None] + 1))
        anchors = points[point_indices]
    neighbor_distances, _ = KDTree(anchors).query(anchors, k=[2, 3, 4])
    return anchors, float(np.median(neighbor_distances))


def find_nearest_anchors(
    points: np.ndarray, anchors: np.ndarray, queries: np.ndarray, max_distance: float
) -> np.ndarray:
    """Find the nearest anchor and the surface distance of each query.

    Args:
        points: (n, 3) dense surface samples.
        anchors: (m, 3) anchor positions.
        queries: (q, 3) positions.
        max_distance: The upper bound to which distances are clipped.

    Returns:
        (q, 2) anchor indices and distances.
    """
    distances, _ = KDTree(points).query(queries, distance_upper_bound=max_distance)
    _, anchor_indices = KDTree(anchors).query(queries)
    return np.stack([anchor_indices, np.minimum(distances, max_distance)], axis=1)


def find_inscribed_spheres(mesh: Mesh, directions: np.ndarray, surface_points: np.ndarray, count: int) -> np.ndarray:
    """Greedily select large spheres inside a mesh.

    A point is inside if it is occluded from every direction, so the mesh need not be watertight.

    Args:
        mesh: The mesh in its unit frame.
        directions: (v, 3) unit viewing directions.
        surface_points: (n, 3) dense surface samples.
        count: The number of spheres.

    Returns:
        (4, count) centers and radii. The radii of a thin shell are 0.
    """
    centers = _sample_interior_points(mesh, directions)
    radii, _ = KDTree(surface_points).query(centers)
    spheres = np.zeros((count, 4))
    for sphere in spheres:
        if radii.max(initial=0) > 0:
            sphere[:3] = centers[radii.argmax()]
            sphere[3] = radii.max()
            radii[np.linalg.norm(centers - sphere[:3], axis=1) < sphere[3]] = 0
    return spheres.T


def fit_revolution_axis(templates: np.ndarray) -> np.ndarray:
    """Fit an axis about which a rotation moves the surface only tangentially.

    Args:
        templates: (v, 6, n) surface positions and normals from `render_templates`.

    Returns:
        (3, 2) the direction of the axis and a point on it, or zeros if the object is not a surface of revolution.
    """
    samples = templates.transpose(0, 2, 1).reshape(-1, 6)[::REVOLUTION_POINT_STRIDE]
    points, normals = np.split(samples, 2, axis=1)
    moments = np.cross(points, normals)
    # An angular velocity w about a point c moves the surface along its normals by (moments - c × normals) · w.
    translations = np.linalg.lstsq(normals, -moments, rcond=1e-3)[0]
    direction = np.linalg.svd(moments + normals @ translations, full_matrices=False)[2][-1]
    pivot = np.cross(direction, translations @ direction)
    velocities = np.cross(direction, points - pivot)
    normal_speed = np.abs((velocities * normals).sum(axis=1)).mean()
    is_revolution = normal_speed < MAX_NORMAL_MOTION_FRACTION * np.linalg.norm(velocities, axis=1).mean()
    return np.column_stack([direction, pivot]) * is_revolution


def _sample_farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    indices = [0]
    squared_distances = np.full(len(points), np.inf)
    for _ in range(count - 1):
        squared_distances = np.minimum(squared_distances, np.square(points - points[indices[-1]]).sum(axis=1))
        indices.append(int(squared_distances.argmax()))
    return points[indices]


def _sample_interior_points(mesh: Mesh, directions: np.ndarray) -> np.ndarray:
    """Sample the bounding box, and keep the (n, 3) points that are occluded from all `directions`."""
    meshes = PackedMeshes.from_meshes([mesh])
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (INTERIOR_SAMPLE_COUNT, 3)) * mesh.size
    for direction in directions:
        R_camera_unit, buffers = rasterize_from_direction(meshes, direction)
        camera_points = points @ R_camera_unit.T + (0, 0, CAMERA_DISTANCE)
        pixels = camera_points[:, :2] / camera_points[:, 2:] * TEMPLATE_INTRINSICS.fx + TEMPLATE_INTRINSICS.cx
        columns, rows = np.rint(pixels).astype(int).clip(0, TEMPLATE_SIZE - 1).T
        surface_depth = buffers.depth[rows, columns]
        points = points[(surface_depth > 0) & (surface_depth < camera_points[:, 2])]
    return points


def rasterize_from_direction(meshes: PackedMeshes, direction: np.ndarray) -> tuple[np.ndarray, RasterBuffers]:
    """Return `R_camera_unit` and the rasterized mesh, for a camera at `direction` that faces the origin."""
    x_axis = np.cross(direction, CAMERA_UP_HINT)
    x_axis /= np.linalg.norm(x_axis)
    R_camera_unit = np.stack([x_axis, np.cross(x_axis, direction), -direction])
    T_camera_unit = np.eye(4)
    T_camera_unit[:3, :3] = R_camera_unit
    T_camera_unit[2, 3] = CAMERA_DISTANCE
    return R_camera_unit, rasterize_first_mesh(meshes, T_camera_unit, TEMPLATE_INTRINSICS)


def _render_template(
    meshes: PackedMeshes,
    direction: np.ndarray,
    surface_point_count: int,
    contour_point_count: int,
    edge_point_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    R_camera_unit, buffers = rasterize_from_direction(meshes, direction)
    mask = (buffers.instance_map == 0).astype(np.uint8)
    if not mask.any():  # A planar mesh viewed edge-on has no measurable point.
        return (
            np.zeros((6, surface_point_count)),
            np.zeros((6, contour_point_count)),
            np.zeros((6, 2 * edge_point_count)),
            0,
        )
    x, y, width, height = cv2.boundingRect(mask)
    region = np.s_[
        max(y - FILTER_MARGIN, 0) : y + height + FILTER_MARGIN, max(x - FILTER_MARGIN, 0) : x + width + FILTER_MARGIN
    ]
    point_map = back_project(buffers.depth, TEMPLATE_INTRINSICS)[region] - (0, 0, CAMERA_DISTANCE)
    normal_map = buffers.normals[region]
    mask = mask[region]
    surface_points, surface_normals = _sample_surface(point_map, normal_map, mask, surface_point_count)
    contour_points, contour_normals = _sample_contour(point_map, mask, contour_point_count)
    edge_points, edge_directions = _sample_inner_edges(point_map, normal_map, mask, edge_point_count)
    surface = np.hstack([surface_points @ R_camera_unit, surface_normals @ R_camera_unit]).T
    contour = np.hstack([contour_points @ R_camera_unit, contour_normals @ R_camera_unit]).T
    edges = np.hstack([edge_points @ R_camera_unit, edge_directions @ R_camera_unit]).T
    return surface, contour, edges, float(mask.sum()) * PIXEL_SIZE**2


def _sample_inner_edges(
    point_map: np.ndarray, normal_map: np.ndarray, mask: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (2 × count, 3) points on creases and steps and then on smooth surfaces, with image-plane directions.

    An edge with fewer than `count` pixels, or none, leaves rows of zeros.
    """
    depth_curvature = cv2.Laplacian(point_map[..., 2].astype(np.float32), cv2.CV_32F) / PIXEL_SIZE
    image = np.dstack([normal_map, np.clip(np.abs(depth_curvature) * EDGE_DEPTH_GAIN, 0, 1)])
    gradient_x = cv2.Sobel(image, cv2.CV_32F, 1, 0, scale=1 / 8)
    gradient_y = cv2.Sobel(image, cv2.CV_32F, 0, 1, scale=1 / 8)
    # The structure tensor gives one strength and one direction for all channels.
    xx, xy, yy = (
        cv2.blur(cv2.transform(first * second, np.ones((1, image.shape[2]))), (3, 3))
        for first, second in ((gradient_x, gradient_x), (gradient_x, gradient_y), (gradient_y, gradient_y))
    )
    strength = np.sqrt(np.maximum(xx + yy, 0))
    is_edge = _erode_mask(mask, EDGE_CONTOUR_CLEARANCE) & (strength > MIN_EDGE_STRENGTH)
    is_smooth = _erode_mask(mask & (strength < MAX_SMOOTH_STRENGTH), SMOOTH_POINT_CLEARANCE)
    golden_angles = np.arange(mask.size).reshape(mask.shape) * INVERSE_GOLDEN_RATIO * np.pi

    points = np.zeros((2, count, 3))
    directions = np.zeros((2, count, 3))
    for index, (region, angles) in enumerate([(is_edge, np.arctan2(2 * xy, xx - yy) / 2), (is_smooth, golden_angles)]):
        region_pixels = np.argwhere(region)
        sample_count = min(count, len(region_pixels) // 2)
        pixels = _subsample_pixels(region_pixels, sample_count)
        points[index, :sample_count] = point_map[pixels]
        directions[index, :sample_count, :2] = np.column_stack([np.cos(angles[pixels]), np.sin(angles[pixels])])
    return points.reshape(-1, 3), directions.reshape(-1, 3)


def _erode_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.erode(mask.astype(np.uint8), np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)) > 0


def _sample_surface(
    point_map: np.ndarray, normal_map: np.ndarray, mask: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (count, 3) points and normals inside `mask`.

    The mask is eroded because depth is least reliable at the contour. The normals are smoothed because no sensor
    resolves the finest facets.
    """
    eroded_mask = cv2.erode(mask, np.ones((3, 3), np.uint8))
    sampling_mask = eroded_mask if eroded_mask.sum() > mask.sum() / 2 else mask
    pixels = _subsample_pixels(np.argwhere(sampling_mask), count)
    normals = _normalize_rows(cv2.GaussianBlur(normal_map, (5, 5), 1.2)[pixels])
    return point_map[pixels], normals


def _sample_contour(point_map: np.ndarray, mask: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (count, 3) points on the boundary of `mask`, and their outward normals in the image plane."""
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    min_length = min(MIN_CONTOUR_LENGTH, max(map(len, contours)))
    long_contours = [contour for contour in contours if len(contour) >= min_length]
    pixels = _subsample_pixels(np.concatenate(long_contours)[:, 0, ::-1], count)
    gradient_y, gradient_x = np.gradient(cv2.GaussianBlur(mask.astype(np.float32), (9, 9), 2))
    normals = _normalize_rows(-np.stack([gradient_x[pixels], gradient_y[pixels], np.zeros(count)], axis=1))
    return point_map[pixels] + 0.5 * PIXEL_SIZE * normals, normals


def _subsample_pixels(pixels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Select `count` rows and columns from (n, 2) `pixels`. A golden-ratio stride does not alias with image rows."""
    indices = (np.arange(count) * INVERSE_GOLDEN_RATIO % 1 * len(pixels)).astype(int)
    rows, columns = pixels[indices].T
    return rows, columns


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
