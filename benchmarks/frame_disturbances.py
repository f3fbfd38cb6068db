"""Seeded disturbances of a labeled RGB-D frame. Each returns a new frame, and leaves the true poses unchanged."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from rscs6d import Frame

MASK_MARGIN_PIXELS = 15
HIDDEN_FRACTION_RANGE = (0.2, 0.4)
OCCLUDER_GAP_METERS = 0.03
"""The distance by which a patch is in front of the part."""
DARK_GAIN = 0.25
OVEREXPOSED_GAIN = 2.5
MAX_CROP_PIXELS = 4
DEPTH_SHIFT_RANGE_PIXELS = (8, 24)
DEPTH_SCALE_ERROR_RANGE = (0.05, 0.15)


@dataclass(frozen=True, eq=False)
class Scene:
    """The input of a disturbance. Depth is aligned, and in meters.

    Attributes:
        frame: The frame to disturb.
        silhouette: (height, width) bool, the pixels of the instance under test.
        other_frame: Another frame of the dataset, of the same size.
    """

    frame: Frame
    silhouette: np.ndarray
    other_frame: Frame


def build_excluding_mask(scene: Scene) -> np.ndarray:
    """Build a mask of all pixels except the instance and a margin around it."""
    kernel = np.ones((2 * MASK_MARGIN_PIXELS + 1,) * 2, np.uint8)
    return cv2.dilate(scene.silhouette.astype(np.uint8), kernel) == 0


def occlude_with_patch(scene: Scene, rng: np.random.Generator) -> Frame:
    """Cover one side of the instance with a patch of another frame, moved in front of it."""
    rows, columns = np.indices(scene.silhouette.shape)
    angle = rng.uniform(0, 2 * np.pi)
    positions = columns * np.cos(angle) + rows * np.sin(angle)
    limit = np.quantile(positions[scene.silhouette], rng.uniform(*HIDDEN_FRACTION_RANGE))
    is_covered = (positions < limit) & ~build_excluding_mask(scene)
    shift = tuple(rng.integers(size // 4, 3 * size // 4) for size in scene.silhouette.shape)
    patch_rgb = np.roll(scene.other_frame.rgb, shift, (0, 1))
    patch_depth = np.roll(scene.other_frame.depth, shift, (0, 1))
    # The patch keeps its relief, up to the size of the gap.
    relief = np.clip(patch_depth - np.median(patch_depth[is_covered]), -OCCLUDER_GAP_METERS, 0)
    part_depth = scene.frame.depth[scene.silhouette]
    front_depth = np.quantile(part_depth[part_depth > 0], 0.05) - OCCLUDER_GAP_METERS
    return replace(
        scene.frame,
        rgb=np.where(is_covered[..., None], patch_rgb, scene.frame.rgb),
        depth=np.where(is_covered, (front_depth + relief) * (patch_depth > 0), scene.frame.depth),
    )


def crop_through_instance(scene: Scene, rng: np.random.Generator) -> Frame:
    """Crop the image so that its border cuts off one side of the instance, the one that leaves the larger image."""
    axis = int(rng.integers(2))
    coordinates = np.nonzero(scene.silhouette)[axis]
    fraction = rng.uniform(*HIDDEN_FRACTION_RANGE)
    regions = [slice(0, size) for size in scene.silhouette.shape]
    if coordinates.mean() < scene.silhouette.shape[axis] / 2:
        regions[axis] = slice(round(np.quantile(coordinates, fraction)), scene.silhouette.shape[axis])
    else:
        regions[axis] = slice(0, round(np.quantile(coordinates, 1 - fraction)))
    return _crop_frame(scene.frame, *regions)


def convert_to_gray(scene: Scene, rng: np.random.Generator) -> Frame:
    """Remove the color."""
    gray = cv2.cvtColor(scene.frame.rgb, cv2.COLOR_RGB2GRAY)
    return replace(scene.frame, rgb=cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB))


def darken_color(scene: Scene, rng: np.random.Generator) -> Frame:
    """Underexpose the color image."""
    return replace(scene.frame, rgb=cv2.convertScaleAbs(scene.frame.rgb, alpha=DARK_GAIN))


def overexpose_color(scene: Scene, rng: np.random.Generator) -> Frame:
    """Overexpose the color image."""
    return replace(scene.frame, rgb=cv2.convertScaleAbs(scene.frame.rgb, alpha=OVEREXPOSED_GAIN))


def swap_color_channels(scene: Scene, rng: np.random.Generator) -> Frame:
    """Convert RGB to BGR."""
    return replace(scene.frame, rgb=cv2.cvtColor(scene.frame.rgb, cv2.COLOR_RGB2BGR))


def add_color_noise(scene: Scene, rng: np.random.Generator) -> Frame:
    """Change each channel of each pixel by up to one level."""
    rgb = scene.frame.rgb + rng.integers(-1, 2, scene.frame.rgb.shape)
    return replace(scene.frame, rgb=rgb.clip(0, 255).astype(np.uint8))


def add_depth_noise(scene: Scene, rng: np.random.Generator) -> Frame:
    """Change each measured depth by up to 1 mm."""
    depth = scene.frame.depth
    return replace(scene.frame, depth=depth + rng.integers(-1, 2, depth.shape) * (depth > 0) / 1000)


def crop_few_pixels(scene: Scene, rng: np.random.Generator) -> Frame:
    """Remove a few rows and columns from the top and the left."""
    top, left = rng.integers(1, MAX_CROP_PIXELS + 1, 2).tolist()
    height, width = scene.silhouette.shape
    return _crop_frame(scene.frame, slice(top, height), slice(left, width))


def shift_depth(scene: Scene, rng: np.random.Generator) -> Frame:
    """Translate the depth image relative to the color image."""
    angle = rng.uniform(0, 2 * np.pi)
    shift = rng.uniform(*DEPTH_SHIFT_RANGE_PIXELS) * np.array([np.cos(angle), np.sin(angle)])
    size = scene.silhouette.shape[::-1]
    depth = cv2.warpAffine(scene.frame.depth, np.column_stack([np.eye(2), shift]), size, flags=cv2.INTER_NEAREST)
    return replace(scene.frame, depth=depth)


def replace_depth(scene: Scene, rng: np.random.Generator) -> Frame:
    """Use the depth image of another frame."""
    return replace(scene.frame, depth=scene.other_frame.depth)


def scale_depth(scene: Scene, rng: np.random.Generator) -> Frame:
    """Multiply the depth by a wrong scale."""
    return replace(scene.frame, depth_scale=1 + rng.choice([-1, 1]) * rng.uniform(*DEPTH_SCALE_ERROR_RANGE))


def flatten_instance(scene: Scene, rng: np.random.Generator) -> Frame:
    """Replace the instance by a flat picture of it, in the plane that fits its depth best."""
    depth = scene.frame.depth
    coordinates = np.dstack([*np.indices(depth.shape), np.ones(depth.shape)])
    is_measured = scene.silhouette & (depth > 0)
    plane = np.linalg.lstsq(coordinates[is_measured], depth[is_measured], rcond=None)[0]
    return replace(scene.frame, depth=np.where(scene.silhouette, coordinates @ plane, depth))


def _crop_frame(frame: Frame, rows: slice, columns: slice) -> Frame:
    intrinsics = replace(
        frame.intrinsics,
        cx=frame.intrinsics.cx - columns.start,
        cy=frame.intrinsics.cy - rows.start,
        width=columns.stop - columns.start,
        height=rows.stop - rows.start,
    )
    return replace(frame, rgb=frame.rgb[rows, columns], depth=frame.depth[rows, columns], intrinsics=intrinsics)
