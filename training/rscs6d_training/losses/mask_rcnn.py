"""Deep-6DPose's multi-task loss: region proposals, class, box, mask and pose."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional as F

from rscs6d_models.architectures.config import PoseHead
from rscs6d_models.detection.boxes import apply_box_deltas, compute_box_deltas, compute_box_ious, select_class_deltas
from rscs6d_models.detection.outputs import DetectorMap
from rscs6d_models.detection.region_detector import AnchorPredictions, RegionDetector
from rscs6d_models.geometry.camera_tensor import get_focal_lengths, get_principal_point
from rscs6d_models.geometry.crop import CropFrame
from rscs6d_models.geometry.image_sampling import FrameBatch
from rscs6d_models.geometry.object_geometry import ObjectGeometry
from rscs6d_models.locators.roi_heads import RoiHeads
from rscs6d_models.solvers.pnp import project_to_rays
from rscs6d_models.tensor_ops import gather_columns
from rscs6d_scenes.rendering.scene_sampler import TYPICAL_DISTANCE_DIAMETERS

from ..data.augmentation import jitter_centers, sample_log_scales
from ..data.batches import IGNORED_LABEL, DetectorTileBatch
from .detection import SMOOTH_L1_BETA
from .reduction import compute_weighted_mean, sum_losses
from .symmetry import find_nearest_equivalent_poses


@dataclass(frozen=True)
class LossWeights:
    """The weights of the loss terms, relative to the region proposal loss. `position` is within `mask_and_pose`.

    The defaults are for a model that uses the `pnp` head, whose detector the mask and pose losses only regularize.
    """

    box_class: float = 2
    box_deltas: float = 2
    mask_and_pose: float = 0.4
    position: float = 1.5
    cell_class: float = 6
    cell_center: float = 4


@dataclass(frozen=True)
class AnchorMatching:
    """The assignment of anchors to instances.

    An anchor's cost is the larger of its center error and its log-size error, each divided by its tolerance. It is
    positive below a cost of 1.
    """

    center_tolerance_ratio: float = 0.15
    """Of the instance's box size."""
    min_center_tolerance: int = 6
    """In pixels."""
    log_size_tolerance: float = 0.45
    min_negative_cost: float = 1.8
    occluded_instance_cost: float = 9
    hard_negative_count: int = 16
    """Per tile."""


LOSS_WEIGHTS: dict[PoseHead, LossWeights] = {"pnp": LossWeights(), "lie": LossWeights(mask_and_pose=2, position=10)}
"""At 8 diameters from the camera, an error of 0.01 in the log-distance adds as much to ADD as one of 0.25 radians."""
ANCHOR_MATCHING = AnchorMatching()

PROPOSED_BOXES_PER_TILE = 10
JITTERED_BOXES_PER_TILE = 4
"""The box head trains on proposed boxes and on jittered ground-truth boxes."""
POSE_ROIS_PER_TILE = 2
"""The mask and pose heads train on this many instances."""
BOX_JITTER_STD = ((0.08,), (0.08,), (0.2,))
"""Of the box deltas: x, y and log-scale."""
ROI_LOG_SCALE_STD = 0.06
MIN_POSITIVE_IOU = 0.5
MAX_NEGATIVE_IOU = 0.35
MAX_BACKGROUND_VISIBILITY = 0.1
MIN_FOREGROUND_VISIBILITY = 0.25
"""An instance whose visible fraction is between these two is ignored: it is neither foreground nor background."""
CELL_REGRESSION_CHANNELS = 3


class _GroundTruth(NamedTuple):
    """The n instances in each of b tiles: (b, 3, n) boxes, (b, n) object indices and (b, n) visible fractions."""

    boxes: Tensor
    object_indices: Tensor
    visible_fractions: Tensor


def build_cell_head(width: int, object_count: int) -> nn.Conv2d:
    """Build the auxiliary head that regresses each cell's object center and predicts its class logits."""
    return nn.Conv2d(width, CELL_REGRESSION_CHANNELS + object_count + 1, 1)


def compute_multi_task_losses(
    detector: RegionDetector,
    roi_heads: RoiHeads,
    geometry: ObjectGeometry,
    cell_head: nn.Module,
    batch: DetectorTileBatch,
    weights: LossWeights,
    rng: np.random.Generator,
) -> dict[str, Tensor]:
    """Compute the losses of the detector, of the RoI heads and of the `cell_head` from `build_cell_head`.

    A tile may have any focal length: its targets are those of the object's apparent size.
    """
    ground_truth = _project_instances(geometry, batch)
    instance_indices = _sample_instances(ground_truth.visible_fractions, rng)
    features, anchors = detector.predict_anchors(batch.color)
    jitter = features.new_tensor(rng.normal(0, BOX_JITTER_STD, (len(features), 3, JITTERED_BOXES_PER_TILE)))
    jittered_boxes = apply_box_deltas(gather_columns(ground_truth.boxes, instance_indices), jitter)
    boxes = torch.cat([anchors.select_proposals(PROPOSED_BOXES_PER_TILE).detach(), jittered_boxes], 2)

    proposal_losses = _compute_proposal_losses(anchors, ground_truth, batch)
    box_losses = _compute_box_losses(detector, features, boxes, ground_truth, batch, weights)
    roi_indices = instance_indices[:, :POSE_ROIS_PER_TILE]
    roi_loss = _compute_roi_loss(roi_heads, geometry, features, batch, roi_indices, weights, rng)
    cell_losses = _compute_cell_losses(cell_head(features), batch, detector.focal_length, weights)
    return {
        "proposals": sum_losses(proposal_losses),
        "boxes": sum_losses(box_losses),
        "mask_and_pose": weights.mask_and_pose * roi_loss,
        "cells": sum_losses(cell_losses),
    }


def compute_lie_loss(rotation_vector: Tensor, true_R: Tensor) -> Tensor:
    """Compute the (b,) L1 distance from (b, 3, 1) vectors to the nearer of `true_R`'s two rotation vectors.

    A rotation by θ about an axis equals a rotation by 2π - θ about the opposite axis.
    """
    true_vector = rotation_vector.new_tensor(Rotation.from_matrix(true_R.numpy(force=True)).as_rotvec()[..., None])
    opposite_vector = true_vector * (1 - 2 * math.pi / true_vector.norm(dim=1, keepdim=True).clamp(min=1e-3))
    return torch.minimum(
        (rotation_vector - true_vector).abs().sum((1, 2)), (rotation_vector - opposite_vector).abs().sum((1, 2))
    )


def _project_instances(geometry: ObjectGeometry, batch: DetectorTileBatch) -> _GroundTruth:
    centers, object_indices, visible_fractions = batch.instance_table.split([3, 1, 1], dim=1)
    object_indices = object_indices[:, 0].long()
    z = centers[:, 2:].clamp(min=1e-3)
    focal_lengths = get_focal_lengths(batch.camera)[..., None]
    pixels = centers[:, :2] / z * focal_lengths + get_principal_point(batch.camera)[..., None]
    sizes = geometry.diameter[object_indices][:, None] * focal_lengths[:, :1] / z
    return _GroundTruth(torch.cat([pixels, sizes], 1), object_indices, visible_fractions[:, 0])


def _sample_instances(visible_fractions: Tensor, rng: np.random.Generator) -> Tensor:
    """Sample (b, JITTERED_BOXES_PER_TILE) instance indices with replacement, in proportion to their visibility."""
    tile_count, instance_count = visible_fractions.shape
    noise = visible_fractions.new_tensor(rng.exponential(size=(tile_count, JITTERED_BOXES_PER_TILE, instance_count)))
    return (visible_fractions[:, None] / noise).argmax(2)


def _compute_proposal_losses(
    anchors: AnchorPredictions, ground_truth: _GroundTruth, batch: DetectorTileBatch
) -> dict[str, Tensor]:
    costs, instance_indices = _compute_anchor_costs(anchors.anchor_boxes, ground_truth).min(2)
    is_visible = ground_truth.visible_fractions.gather(1, instance_indices) >= MIN_FOREGROUND_VISIBILITY
    is_positive = (costs < 1) & is_visible
    is_ignored = batch.find_ignored_pixels(anchors.anchor_boxes[:, :2].expand(len(costs), -1, -1))
    is_negative = (costs > ANCHOR_MATCHING.min_negative_cost) & ~is_ignored
    target_boxes = gather_columns(ground_truth.boxes, instance_indices)
    # The number of an instance's positive anchors grows with its area, so their weight falls with it.
    tolerances = _compute_center_tolerances(target_boxes)
    weights = is_positive / tolerances.square() * ANCHOR_MATCHING.min_center_tolerance**2

    class_errors = F.binary_cross_entropy_with_logits(anchors.objectness_logits, is_positive.float(), reduction="none")
    negative_loss = (class_errors * is_negative).topk(ANCHOR_MATCHING.hard_negative_count).values.mean()
    box_errors = _compute_delta_errors(anchors.box_deltas, compute_box_deltas(anchors.anchor_boxes, target_boxes))
    return {"positives": compute_weighted_mean(class_errors + box_errors, weights), "hard_negatives": negative_loss}


def _compute_anchor_costs(anchor_boxes: Tensor, ground_truth: _GroundTruth) -> Tensor:
    """Compute the (b, anchor_count, n) cost of matching each anchor to each instance."""
    anchor_boxes = anchor_boxes[..., None]
    true_boxes = ground_truth.boxes[:, :, None]
    center_errors = torch.hypot(*(anchor_boxes[:, :2] - true_boxes[:, :2]).unbind(1))
    center_costs = center_errors / _compute_center_tolerances(true_boxes)
    size_costs = (anchor_boxes[:, 2] / true_boxes[:, 2]).log().abs() / ANCHOR_MATCHING.log_size_tolerance
    is_occluded = ground_truth.visible_fractions < MAX_BACKGROUND_VISIBILITY
    return torch.maximum(center_costs, size_costs) + ANCHOR_MATCHING.occluded_instance_cost * is_occluded[:, None]


def _compute_center_tolerances(boxes: Tensor) -> Tensor:
    return (ANCHOR_MATCHING.center_tolerance_ratio * boxes[:, 2]).clamp(min=ANCHOR_MATCHING.min_center_tolerance)


def _compute_box_losses(
    detector: RegionDetector,
    features: Tensor,
    boxes: Tensor,
    ground_truth: _GroundTruth,
    batch: DetectorTileBatch,
    weights: LossWeights,
) -> dict[str, Tensor]:
    true_boxes, true_object_indices, visible_fractions = ground_truth
    ious = torch.stack([compute_box_ious(*pair) for pair in zip(boxes, true_boxes, strict=True)])
    max_ious, instance_indices = (ious * (visible_fractions >= MAX_BACKGROUND_VISIBILITY)[:, None]).max(2)
    is_visible = visible_fractions.gather(1, instance_indices) >= MIN_FOREGROUND_VISIBILITY
    is_positive = ((max_ious >= MIN_POSITIVE_IOU) & is_visible).flatten()
    is_negative = ((max_ious < MAX_NEGATIVE_IOU) & ~batch.find_ignored_pixels(boxes[:, :2])).flatten()
    object_indices = true_object_indices.gather(1, instance_indices).flatten()
    true_deltas = compute_box_deltas(boxes, gather_columns(true_boxes, instance_indices)).mT.reshape(-1, 3, 1)

    class_logits, box_deltas = detector.classify_boxes(features, boxes)
    class_errors = F.cross_entropy(class_logits, (object_indices + 1) * is_positive, reduction="none")
    box_errors = _compute_delta_errors(select_class_deltas(box_deltas, object_indices), true_deltas)[:, 0]
    return {
        "box_class": weights.box_class * compute_weighted_mean(class_errors, is_positive | is_negative),
        "box_deltas": weights.box_deltas * compute_weighted_mean(box_errors, is_positive),
    }


def _compute_roi_loss(
    roi_heads: RoiHeads,
    geometry: ObjectGeometry,
    features: Tensor,
    batch: DetectorTileBatch,
    instance_indices: Tensor,
    weights: LossWeights,
    rng: np.random.Generator,
) -> Tensor:
    """Compute the mask and pose loss on jittered regions around the (b, k) `instance_indices`."""
    instances = gather_columns(batch.instance_table, instance_indices).mT.reshape(-1, 5, 1)
    centers, object_indices, visible_fractions = instances.split([3, 1, 1], dim=1)
    object_indices = object_indices.flatten().long()
    is_visible = visible_fractions.flatten() >= MIN_FOREGROUND_VISIBILITY
    centers = torch.where(is_visible[:, None, None], centers, 1)
    diameter = geometry.diameter[object_indices][:, None, None]
    roi_centers = jitter_centers(rng, centers, diameter) * sample_log_scales(rng, diameter, ROI_LOG_SCALE_STD).exp()
    crop_frame = CropFrame.from_centers(roi_centers, diameter)
    # The depth channel holds the instance labels, so that sampling it gives the true masks.
    cameras = batch.camera.repeat_interleave(instance_indices.shape[1], 0)
    frames = FrameBatch(batch.color, batch.instance_labels.float(), cameras)
    output = roi_heads(DetectorMap.from_feature_map(features), frames, crop_frame, object_indices)

    _, instance_labels = frames.sample_nearest(crop_frame.compute_pixel_targets(output.mask_logits.shape[-1]))
    true_masks = (instance_labels[:, 0] == instance_indices.reshape(-1, 1) + 1).float()
    mask_errors = F.binary_cross_entropy_with_logits(output.mask_logits.flatten(1), true_masks, reduction="none")
    mask_errors = mask_errors.mean(1)

    R_camera_object = batch.R.gather(1, instance_indices[..., None, None].expand(-1, -1, 3, 3)).flatten(0, 1)
    true_R = crop_frame.R_camera_crop.mT @ R_camera_object
    true_t = crop_frame.R_camera_crop.mT @ (centers - crop_frame.centers) / diameter
    distance = crop_frame.compute_distance()
    predicted_R, _ = roi_heads.decode_poses(output, distance)
    true_R, true_t = find_nearest_equivalent_poses(
        geometry, object_indices, predicted_R.detach()[:, None], true_R, true_t
    )
    rotation_errors = compute_lie_loss(output.rotation_vector, true_R[:, 0])
    position_errors = (output.position - _encode_position(true_t[:, 0], distance)).abs().sum((1, 2))
    pose_errors = rotation_errors + weights.position * position_errors
    return compute_weighted_mean(mask_errors + pose_errors, is_visible)


def _encode_position(t: Tensor, distance: Tensor) -> Tensor:
    """Convert a (b, 3, 1) translation in the crop frame to the target of `RoiHeadOutput.position`."""
    return torch.cat([project_to_rays(t, distance), (1 + t[:, 2:] / distance).clamp(min=0.1).log()], 1)


def _compute_cell_losses(
    output: Tensor, batch: DetectorTileBatch, focal_length: float, weights: LossWeights
) -> dict[str, Tensor]:
    """Supervise every cell of an instance with its center and its distance, a much denser signal than the anchors."""
    ray_offsets, center_z, diameter, coverage = batch.center_targets.split([2, 1, 1, 1], dim=1)
    distance = center_z / diameter
    apparent_distance = distance * focal_length / get_focal_lengths(batch.camera)[:, :1, None, None]
    log_distance = (apparent_distance / TYPICAL_DISTANCE_DIAMETERS).clamp(min=0.1).log()
    targets = torch.cat([ray_offsets * distance, log_distance], 1)
    class_logits = F.interpolate(output[:, CELL_REGRESSION_CHANNELS:], batch.class_labels.shape[1:], mode="bilinear")
    center_errors = _compute_delta_errors(output[:, :CELL_REGRESSION_CHANNELS], targets)
    center_loss = compute_weighted_mean(center_errors, (coverage.sqrt() * distance)[:, 0])
    class_loss = F.cross_entropy(class_logits, batch.class_labels.long(), ignore_index=IGNORED_LABEL)
    return {
        "cell_class": weights.cell_class * class_loss,
        "cell_center": weights.cell_center * center_loss,
    }


def _compute_delta_errors(deltas: Tensor, targets: Tensor) -> Tensor:
    return F.smooth_l1_loss(deltas, targets.clamp(-1, 1), beta=SMOOTH_L1_BETA, reduction="none").sum(1)
