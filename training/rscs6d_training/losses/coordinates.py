"""Losses of the networks that predict object coordinates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rscs6d_models.geometry.crop import CropFrame
from rscs6d_models.geometry.object_geometry import ObjectGeometry, gather_per_object
from rscs6d_models.locators.coordinate_locator import (
    MASK_PIXEL_COUNT,
    MAX_POINT_COORDINATE,
    MIN_SAMPLING_WEIGHT,
    CoordinateLocator,
)
from rscs6d_models.networks.coordinate_net import CROP_SIZE
from rscs6d_models.solvers.ransac import Correspondences
from rscs6d_models.tensor_ops import gather_pixels
from rscs6d_scenes.rendering.sensor_noise import sample_rgbd_offsets

from ..data.augmentation import (
    apply_rgbd_offset,
    cut_at_image_border,
    jitter_centers,
    jitter_crop_roll,
    sample_log_scales,
)
from ..data.batches import ObjectCropBatch
from .ransac import compute_ransac_loss
from .reduction import compute_weighted_mean


@dataclass(frozen=True)
class LossWeights:
    """The weights of the locator's loss terms, relative to the anchor classification loss."""

    mask: float = 6
    sampling: float = 0.5
    log_scale: float = 40
    objectness: float = 0.5
    ransac: float = 20
    """The pose loss is in diameters. At this weight, its gradient is about as large as that of the other terms."""


LOSS_WEIGHTS = LossWeights()

END_TO_END_CROP_COUNT = 16
LABEL_STD = 0.55
"""The width of a keypoint's soft label over the anchors, in anchor spacings."""
SYMMETRY_LABEL_STD = 0.25
"""The width of the soft label of an anchor's image under a symmetry, in anchor spacings."""
RGBD_LOG_SCALE_STD = 0.02
COLOR_ONLY_LOG_SCALE_STD = 0.16
"""The typical error of a crop's log-scale without depth, where the detector estimates the distance."""
MAX_POINT_ERROR = 0.06
"""A keypoint whose measured point is farther than this from the true one, in diameters, should not be sampled."""


def compute_locator_losses(
    locator: CoordinateLocator,
    geometry: ObjectGeometry,
    symmetry_mixing: Tensor,
    batch: ObjectCropBatch,
    end_to_end: bool,
    rng: np.random.Generator,
) -> dict[str, Tensor]:
    """Compute the losses of a coordinate locator's network on jittered crops.

    Args:
        locator: The locator to train.
        geometry: Gives the anchors and the diameters.
        symmetry_mixing: From `compute_symmetry_mixing`.
        batch: The crops.
        end_to_end: Whether to add the loss on the pose that RANSAC returns.
        rng: For the augmentation and the choice of keypoints.

    Returns:
        The terms for the mask, each keypoint's anchor, the sampling weights (which favor keypoints whose anchor is
        predicted correctly), the subject's scale, whether the subject is the object, and optionally the pose.
    """
    batch = cut_at_image_border(rng, batch)
    object_indices = batch.object_indices
    crop_count = len(object_indices)
    diameter = gather_per_object(geometry.diameter, object_indices)
    log_scale_std = RGBD_LOG_SCALE_STD if locator.requires_depth else COLOR_ONLY_LOG_SCALE_STD
    log_scale = sample_log_scales(rng, diameter, log_scale_std)
    centers = jitter_centers(rng, batch.t, diameter)
    crop_frame = jitter_crop_roll(rng, CropFrame.from_centers(centers, diameter / log_scale.exp()))
    rgbd_offsets = diameter.new_tensor(sample_rgbd_offsets(rng, crop_count) * locator.requires_depth)
    frames = apply_rgbd_offset(batch.to_frame_batch(), rgbd_offsets)
    crop, features = locator.extract_features(crop_frame, frames, object_indices)

    true_crop = crop_frame.sample_crop(batch.to_ground_truth_frames(), CROP_SIZE).downsample_by_two()
    true_mask = true_crop.valid
    pixel_priorities = diameter.new_tensor(rng.random((crop_count, MASK_PIXEL_COUNT)))
    keypoint_indices = locator.select_keypoints(crop, true_mask, pixel_priorities)
    points = gather_pixels(crop.points, keypoint_indices)
    true_points = gather_pixels(true_crop.points, keypoint_indices)
    on_object = gather_pixels(true_mask, keypoint_indices)[:, 0]
    coordinates = batch.R.mT @ (crop_frame.to_camera_points(true_points) - batch.t) / diameter
    labels = compute_anchor_labels(geometry, object_indices, coordinates, LABEL_STD) @ symmetry_mixing[object_indices]
    is_object = true_mask.amax((1, 2, 3))

    keypoints = locator.net.predict_keypoints(features, keypoint_indices, points)
    log_probabilities = locator.net.compute_log_probabilities(keypoints.embeddings, object_indices)
    is_accurate = ((points - true_points).norm(dim=1) < MAX_POINT_ERROR) | (not locator.requires_depth)
    label_overlap = ((log_probabilities.detach().exp() * labels).sum(2) / labels.square().sum(2)).clamp(max=1)
    sampling_targets = label_overlap * (is_accurate * on_object)

    mask_loss = F.binary_cross_entropy_with_logits(features.mask, true_mask)
    anchor_loss = compute_weighted_mean(-(labels * log_probabilities).sum(2), on_object)
    sampling_loss = F.binary_cross_entropy_with_logits(keypoints.sampling_logits, sampling_targets)
    log_scale_loss = compute_weighted_mean((keypoints.log_scale - log_scale[:, 0]).square(), on_object)
    objectness_loss = F.binary_cross_entropy_with_logits(features.objectness_logit.flatten(), is_object)
    losses = {
        "mask": LOSS_WEIGHTS.mask * mask_loss,
        "anchor": anchor_loss,
        "sampling": LOSS_WEIGHTS.sampling * sampling_loss,
        "log_scale": LOSS_WEIGHTS.log_scale * log_scale_loss,
        "objectness": LOSS_WEIGHTS.objectness * objectness_loss,
    }
    if end_to_end:
        unscaled_frame = crop_frame._replace(diameter=diameter)
        correspondences = Correspondences(
            points=points.clamp(-MAX_POINT_COORDINATE, MAX_POINT_COORDINATE) / log_scale.exp(),
            log_probabilities=log_probabilities,
            weights=(on_object * keypoints.sampling_logits.sigmoid()).clamp(min=MIN_SAMPLING_WEIGHT),
            object_indices=object_indices,
            distance=unscaled_frame.compute_distance(),
        )
        true_R, true_t = batch.compute_crop_poses(unscaled_frame)
        # Prefer the crops that show the object, and among them those with the smallest scale error.
        rows = (log_scale.flatten().abs() - is_object).argsort()[:END_TO_END_CROP_COUNT]
        correspondences = Correspondences(*(field[rows] for field in correspondences))
        pose_losses = compute_ransac_loss(locator.ransac, geometry, correspondences, true_R[rows], true_t[rows], rng)
        losses["ransac"] = LOSS_WEIGHTS.ransac * compute_weighted_mean(pose_losses, is_object[rows])
    return losses


def compute_anchor_labels(geometry: ObjectGeometry, object_indices: Tensor, coordinates: Tensor, std: float) -> Tensor:
    """Compute the (b, n, ANCHOR_COUNT) soft labels of (b, 3, n) points in the unit frame; `std` in anchor spacings."""
    distances = torch.cdist(coordinates.mT, geometry.anchors[object_indices].mT)
    logits = -0.5 * (distances / (std * gather_per_object(geometry.anchor_spacing, object_indices))).square()
    return (logits - logits.amax(2, keepdim=True)).clamp(min=-20).softmax(2)


def compute_symmetry_mixing(geometry: ObjectGeometry) -> Tensor:
    """Compute the (object_count, ANCHOR_COUNT, ANCHOR_COUNT) matrices that average a label over the symmetries."""
    matrices = []
    for object_index, anchors in enumerate(geometry.anchors):
        rotations = geometry.symmetries[object_index].unflatten(1, (3, 3)).unique(dim=0)
        # The surface's centroid lies on every symmetry axis, but the bounding box's center may not.
        centroid = anchors.mean(1, keepdim=True)
        rotated_anchors = rotations @ (anchors - centroid) + centroid
        object_indices = torch.full((len(rotations),), object_index, device=anchors.device)
        matrices.append(compute_anchor_labels(geometry, object_indices, rotated_anchors, SYMMETRY_LABEL_STD).mean(0))
    return torch.stack(matrices)
