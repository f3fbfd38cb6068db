"""G2L-Net's losses, for the `paper` model's pose network."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from rscs6d_models.geometry.crop import CropFrame
from rscs6d_models.geometry.object_geometry import ObjectGeometry, gather_per_object
from rscs6d_models.locators.corner_locator import CornerLocator, compute_corner_directions

from ..data.augmentation import jitter_centers, jitter_crop_roll
from ..data.batches import ObjectCropBatch
from .reduction import compute_weighted_mean
from .symmetry import find_nearest_equivalent_poses


@dataclass(frozen=True)
class LossWeights:
    """G2L-Net's weights of its four squared errors, for lengths in millimeters.

    `total` scales their sum to the magnitude of the other losses. Beside a larger loss, Network Slimming's penalty
    has no effect.
    """

    translation: float = 0.1
    vectors: float = 10
    corners: float = 0.01
    corrections: float = 0.01
    total: float = 0.02


@dataclass(frozen=True)
class MaskNoise:
    """Simulated segmentation errors. The grid sizes are in cells across a crop."""

    edge_grid_size: int = 12
    edge_std: float = 0.15
    blob_grid_size: int = 5
    max_blob_std: float = 0.6
    threshold: float = 0.45


LOSS_WEIGHTS = LossWeights()
MASK_NOISE = MaskNoise()
MAX_AUGMENTATION_DEGREES = 10
"""Of G2L-Net's random rotation about each axis, which fills the gaps between the viewpoints of a few real images."""


def compute_corner_losses(
    locator: CornerLocator,
    geometry: ObjectGeometry,
    batch: ObjectCropBatch,
    rng: np.random.Generator,
    max_rotation_degrees: float = 0,
) -> dict[str, Tensor]:
    """Compute the weighted sum of G2L-Net's four squared errors, on newly sampled keypoints.

    The keypoints and their targets are rotated together, by up to `max_rotation_degrees` about each axis.
    """
    object_indices = batch.object_indices
    diameter = gather_per_object(geometry.diameter, object_indices)
    crop_frame = jitter_crop_roll(rng, CropFrame.from_centers(jitter_centers(rng, batch.t, diameter), diameter))
    true_mask = crop_frame.sample_crop(batch.to_ground_truth_frames(), locator.crop_size).valid
    mask = _add_mask_noise(true_mask, rng)
    pixel_priorities = mask.new_tensor(rng.random((len(object_indices), locator.crop_size**2)))
    crop = crop_frame.sample_crop(batch.to_frame_batch(), locator.crop_size)
    _, points = locator.select_keypoints(crop, mask, pixel_priorities)
    true_R, true_t = batch.compute_crop_poses(crop_frame)
    angles = rng.uniform(-max_rotation_degrees, max_rotation_degrees, (len(points), 3))
    R_augmentation = points.new_tensor(Rotation.from_euler("xyz", angles, degrees=True).as_matrix())
    points, true_R, true_t = (R_augmentation @ values for values in (points, true_R, true_t))

    predictions = locator.net(points[..., None], object_indices)
    box_corners = locator.box_corners[object_indices]
    initial_R, _ = locator.solve_rotations(predictions, box_corners)
    true_R, true_t = find_nearest_equivalent_poses(geometry, object_indices, initial_R[:, None], true_R, true_t)
    true_corners = true_R[:, 0] @ box_corners
    true_vectors = compute_corner_directions(points - predictions.center.detach(), true_corners)

    diameter_mm = 1000 * diameter
    weighted_residuals = (
        (LOSS_WEIGHTS.translation, (predictions.center - true_t[:, 0]) * diameter_mm),
        (LOSS_WEIGHTS.vectors, predictions.vectors - true_vectors),
        (LOSS_WEIGHTS.corners, (predictions.corners - true_corners) * diameter_mm),
        (LOSS_WEIGHTS.corrections, (initial_R @ box_corners + predictions.corrections - true_corners) * diameter_mm),
    )
    errors = torch.stack([weight * residual.square().flatten(1).mean(1) for weight, residual in weighted_residuals])
    return {"pose": LOSS_WEIGHTS.total * compute_weighted_mean(errors.sum(0), batch.compute_object_presence())}


def _add_mask_noise(mask: Tensor, rng: np.random.Generator) -> Tensor:
    """Perturb the edges of (b, 1, h, w) masks, and add blobs that include background or remove a part of the object."""
    mask_count = len(mask)
    coarse_mask = F.adaptive_avg_pool2d(mask, MASK_NOISE.edge_grid_size)
    noisy_mask = coarse_mask + mask.new_tensor(rng.normal(0, MASK_NOISE.edge_std, coarse_mask.shape))
    blob_std = rng.uniform(0, MASK_NOISE.max_blob_std, (mask_count, 1, 1, 1))
    blob_shape = (mask_count, 1, MASK_NOISE.blob_grid_size, MASK_NOISE.blob_grid_size)
    blobs = mask.new_tensor(rng.normal(0, blob_std, blob_shape))
    noisy_mask = F.interpolate(noisy_mask, mask.shape[-2:], mode="bilinear")
    blobs = F.interpolate(blobs, mask.shape[-2:], mode="bilinear")
    return (noisy_mask + blobs > MASK_NOISE.threshold).float()
