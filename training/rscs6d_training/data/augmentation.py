"""Perturbations that imitate the errors that one stage passes to the next."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from rscs6d_models.geometry.camera_tensor import get_focal_lengths
from rscs6d_models.geometry.crop import CropFrame
from rscs6d_models.geometry.image_sampling import FrameBatch
from rscs6d_scenes.rendering.view import OBJECT_CROP_SPAN

from .batches import ObjectCropBatch

# Lengths are in object diameters, and angles in radians.
CENTER_STD = ((0.08,), (0.08,), (0.11,))
CENTER_STD_SCALE_RANGE = (0.3, 1.6)
MAX_CENTER_OFFSET = 0.3

UNIFORM_ROLL_PROBABILITY = 0.2
ROLL_STD = 0.15

POSE_ROTATION_STD = 0.07
POSE_TRANSLATION_STD = (0.04, 0.04, 0.02)
MIN_POSE_ERROR_SCALE = 0.2

UNIFORM_LOG_SCALE_PROBABILITY = 0.35
MAX_LOG_SCALE = 0.22

IMAGE_BORDER_PROBABILITY = 0.12
IMAGE_BORDER_DISTANCE_RANGE = (0, 0.3)
"""From the subject's center."""


def jitter_centers(rng: np.random.Generator, centers: Tensor, diameter: Tensor) -> Tensor:
    """Add a detector's typical error to (b, 3, 1) object centers, given the (b, 1, 1) diameters."""
    std = rng.uniform(*CENTER_STD_SCALE_RANGE, (len(centers), 1, 1)) * CENTER_STD
    offsets = np.clip(rng.normal(0, std), -MAX_CENTER_OFFSET, MAX_CENTER_OFFSET)
    return centers + centers.new_tensor(offsets) * diameter


def jitter_crop_roll(rng: np.random.Generator, crop_frame: CropFrame) -> CropFrame:
    """Rotate each crop about its viewing ray, usually by a small angle, because cameras are usually upright."""
    R_camera_crop = crop_frame.R_camera_crop
    crop_count = len(crop_frame.centers)
    is_uniform = rng.random(crop_count) < UNIFORM_ROLL_PROBABILITY
    angles = np.where(is_uniform, rng.uniform(-np.pi, np.pi, crop_count), rng.normal(0, ROLL_STD, crop_count))
    rotations = Rotation.from_rotvec(np.outer(angles, (0, 0, 1))).as_matrix()
    return crop_frame._replace(R_camera_crop=R_camera_crop @ R_camera_crop.new_tensor(rotations))


def jitter_poses(rng: np.random.Generator, R: Tensor, t: Tensor, max_scale: float = 2.5) -> tuple[Tensor, Tensor]:
    """Perturb (b, 3, 3) rotations and (b, 3, 1) translations in diameters.

    The error is RANSAC's typical error times a log-uniform scale of at most `max_scale`.
    """
    pose_count = len(R)
    scales = np.exp(rng.uniform(np.log(MIN_POSE_ERROR_SCALE), np.log(max_scale), (pose_count, 1)))
    rotations = Rotation.from_rotvec(rng.normal(0, POSE_ROTATION_STD, (pose_count, 3)) * scales).as_matrix()
    translations = rng.normal(0, POSE_TRANSLATION_STD, (pose_count, 3)) * scales
    return R @ R.new_tensor(rotations), t + torch.as_tensor(translations[..., None], dtype=t.dtype, device=t.device)


def sample_log_scales(rng: np.random.Generator, diameter: Tensor, typical_std: float) -> Tensor:
    """Sample (b, 1, 1) logarithms of a size ratio, most of them normal with `typical_std`.

    A crop scaled by this ratio shows a copy of another size, or the object at a wrongly estimated distance.
    """
    count = len(diameter)
    is_uniform = rng.random(count) < UNIFORM_LOG_SCALE_PROBABILITY
    uniform_log_scales = rng.uniform(-MAX_LOG_SCALE, MAX_LOG_SCALE, count)
    log_scales = np.where(is_uniform, uniform_log_scales, rng.normal(0, typical_std, count))
    return diameter.new_tensor(log_scales[:, None, None])


def cut_at_image_border(rng: np.random.Generator, batch: ObjectCropBatch) -> ObjectCropBatch:
    """Put an image border through some subjects. Beyond it, sampling a frame gives no depth and the border's color."""
    crop_count, size, _ = batch.depth.shape
    half_widths = np.full((crop_count, 4), size / 2)
    cut_indices = np.flatnonzero(rng.random(crop_count) < IMAGE_BORDER_PROBABILITY)
    distances = rng.uniform(*IMAGE_BORDER_DISTANCE_RANGE, len(cut_indices))
    half_widths[cut_indices, rng.integers(4, size=len(cut_indices))] = distances * size / OBJECT_CROP_SPAN
    # Each crop's first row and column, and then its last ones.
    limits = np.rint((size - 1) / 2 + (half_widths - 0.5) * (-1, -1, 1, 1)).astype(int)[..., None]
    pixels = np.arange(size)
    clamped = pixels.clip(limits[:, :2], limits[:, 2:])
    rows, columns = torch.as_tensor(clamped, device=batch.depth.device).unbind(1)
    has_row, has_column = batch.depth.new_tensor(clamped == pixels).unbind(1)
    in_image = has_row[:, :, None] * has_column[:, None]
    color = batch.color.flatten(1).gather(1, (rows[:, :, None] * size + columns[:, None]).flatten(1))
    return batch._replace(
        color=color.view_as(batch.color), depth=batch.depth * in_image, signed_depth=batch.signed_depth * in_image
    )


def apply_rgbd_offset(frames: FrameBatch, angles: Tensor) -> FrameBatch:
    """Return frames whose color is sampled at an offset of (b, 2) `angles` from the depth."""
    return frames._replace(rgbd_offset=(get_focal_lengths(frames.camera) * angles).round()[..., None])
