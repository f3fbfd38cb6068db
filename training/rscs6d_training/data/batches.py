"""Batches of training tensors, and their conversion from rendered views."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

from rscs6d_models.geometry.crop import CropFrame
from rscs6d_models.geometry.image_sampling import FrameBatch
from rscs6d_runtime.bundle.graph_inputs import CELL_SIZE, pack_camera, pack_color
from rscs6d_scenes.rendering.view import View

MAX_TILE_INSTANCES = 24
LABEL_STRIDE = 4
IGNORED_LABEL = 255
"""The class label and the instance label of a pixel that may show an unlabeled instance. No loss applies there."""
BOUNDARY_KERNEL = np.ones((4, 4), np.uint8)
_LABEL_PIXELS = np.s_[LABEL_STRIDE // 2 :: LABEL_STRIDE, LABEL_STRIDE // 2 :: LABEL_STRIDE]


class ObjectCropBatch(NamedTuple):
    """Views centered on one subject, which train the locator and the refiners.

    Attributes:
        color: (b, h, w) packed RGB.
        depth: (b, h, w) simulated sensor depth in meters.
        camera: (b, n) packed intrinsics.
        signed_depth: (b, h, w) ground-truth depth, positive on the central target object and negative elsewhere.
        object_indices: (b,) the object that each crop is scaled for.
        R: (b, 3, 3) the subject's rotation in the camera frame.
        t: (b, 3, 1) the subject's center in the camera frame, in meters.
    """

    color: Tensor
    depth: Tensor
    camera: Tensor
    signed_depth: Tensor
    object_indices: Tensor
    R: Tensor
    t: Tensor

    @classmethod
    def from_view(cls, view: View, object_index: int) -> "ObjectCropBatch":
        """Convert a view that is scaled for the object at `object_index` to a batch of one."""
        is_target = (view.instance_map == 0) & (view.object_indices[0] == object_index)
        T_camera_unit = view.T_camera_unit[0].astype(np.float32)
        return cls(
            color=_to_batch_tensor(pack_color(view.rgb)),
            depth=_to_batch_tensor(view.depth),
            camera=_to_batch_tensor(pack_camera(view.intrinsics)),
            signed_depth=_to_batch_tensor(np.where(is_target, view.ground_truth_depth, -view.ground_truth_depth)),
            object_indices=_to_batch_tensor(np.array(object_index)),
            R=_to_batch_tensor(_extract_rotations(T_camera_unit)),
            t=_to_batch_tensor(T_camera_unit[:3, 3:]),
        )

    def take_first(self, count: int) -> "ObjectCropBatch":
        """Return the first `count` crops."""
        return ObjectCropBatch(*(tensor[:count] for tensor in self))

    def remove_depth(self) -> "ObjectCropBatch":
        """Return a copy whose sensor depth is invalid everywhere."""
        return self._replace(depth=torch.zeros_like(self.depth))

    def to_frame_batch(self) -> FrameBatch:
        """Return the images as the sensor measured them."""
        return FrameBatch(self.color, self.depth, self.camera)

    def to_ground_truth_frames(self) -> FrameBatch:
        """Return the images with ground-truth depth on the target object, and invalid depth elsewhere."""
        return FrameBatch(self.color, self.signed_depth.clamp(min=0), self.camera)

    def compute_crop_poses(self, crop_frame: CropFrame) -> tuple[Tensor, Tensor]:
        """Compute the ground-truth R and t from the unit frame to `crop_frame`."""
        R = crop_frame.R_camera_crop.mT @ self.R
        t = crop_frame.R_camera_crop.mT @ (self.t - crop_frame.centers) / crop_frame.diameter
        return R, t

    def compute_object_presence(self) -> Tensor:
        """Compute a (b,) mask of the crops in which the target object is visible."""
        return self.signed_depth.flatten(1).amax(1) > 0


class DetectorTileBatch(NamedTuple):
    """Tiles of the detector's input, which train the detector.

    Attributes:
        color: (b, h, w) packed RGB.
        depth: (b, h, w) simulated sensor depth in meters.
        camera: (b, n) packed intrinsics.
        class_labels: (b, h / LABEL_STRIDE, w / LABEL_STRIDE) object index + 1, 0 for the background, or IGNORED_LABEL.
        boundary: A mask of instance boundaries, with the shape of `class_labels`.
        center_targets: (b, 5, h / CELL_SIZE, w / CELL_SIZE). For the instance that covers most of each cell: the
            offset (x, y) from the cell's ray to its center's ray, its center's z, its diameter, and its coverage.
        instance_table: (b, 5, MAX_TILE_INSTANCES) each instance's center (x, y, z), object index and visible
            fraction, padded with zeros.
        R: (b, MAX_TILE_INSTANCES, 3, 3) the rotations of the same instances.
        instance_labels: (b, h, w) each pixel's column in `instance_table` + 1, 0 for none, or IGNORED_LABEL.
    """

    color: Tensor
    depth: Tensor
    camera: Tensor
    class_labels: Tensor
    boundary: Tensor
    center_targets: Tensor
    instance_table: Tensor
    R: Tensor
    instance_labels: Tensor

    @classmethod
    def from_view(cls, view: View) -> "DetectorTileBatch":
        """Convert a square view to a batch of one."""
        class_labels, boundary = _compute_segmentation_targets(view)
        visible_instances = np.flatnonzero((view.object_indices >= 0) & (view.visible_fractions > 0))
        instance_table, R, instance_labels = _compute_instance_targets(view, visible_instances[:MAX_TILE_INSTANCES])
        if view.undecided_mask is not None:
            class_labels[view.undecided_mask[_LABEL_PIXELS]] = IGNORED_LABEL
            instance_labels[view.undecided_mask] = IGNORED_LABEL
        return cls(
            color=_to_batch_tensor(pack_color(view.rgb)),
            depth=_to_batch_tensor(view.depth),
            camera=_to_batch_tensor(pack_camera(view.intrinsics)),
            class_labels=_to_batch_tensor(class_labels),
            boundary=_to_batch_tensor(boundary),
            center_targets=_to_batch_tensor(_compute_center_targets(view, visible_instances)),
            instance_table=_to_batch_tensor(instance_table),
            R=_to_batch_tensor(R),
            instance_labels=_to_batch_tensor(instance_labels),
        )

    def relabel_objects(self, new_indices: Tensor) -> "DetectorTileBatch":
        """Return a copy in which object i is labeled as object `new_indices[i]`."""
        new_labels = torch.arange(IGNORED_LABEL + 1, device=new_indices.device)
        new_labels[1 : len(new_indices) + 1] = new_indices + 1
        class_labels = new_labels[self.class_labels.long()]
        instance_table = self.instance_table.clone()
        instance_table[:, 3] = new_indices[instance_table[:, 3].long()]
        return self._replace(class_labels=class_labels, instance_table=instance_table)

    def find_ignored_pixels(self, pixels: Tensor) -> Tensor:
        """Compute a (b, k) mask of the (b, 2, k) `pixels` that have IGNORED_LABEL, clamping them to the tile."""
        size = self.instance_labels.shape[-1]
        columns, rows = pixels.nan_to_num().round().clamp(0, size - 1).long().unbind(1)
        return self.instance_labels.flatten(1).gather(1, rows * size + columns) == IGNORED_LABEL


Batch = TypeVar("Batch", ObjectCropBatch, DetectorTileBatch)


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate batches of one type along the batch dimension."""
    return type(batches[0])(*(torch.cat(tensors) for tensors in zip(*batches, strict=True)))


def move_batch(batch: Batch, device: torch.device) -> Batch:
    """Return the batch with every tensor on `device`."""
    return type(batch)(*(tensor.to(device) for tensor in batch))


def _to_batch_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array)[None]


def _extract_rotations(T_camera_unit: np.ndarray) -> np.ndarray:
    scaled_rotations = T_camera_unit[..., :3, :3]
    return scaled_rotations / np.linalg.norm(scaled_rotations, axis=-2, keepdims=True)


def _compute_segmentation_targets(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Compute `class_labels` and `boundary`."""
    class_labels = (view.object_indices + 1).astype(np.uint8)[view.instance_map] * (view.instance_map >= 0)
    instance_ids = np.where(class_labels > 0, view.instance_map + 1, 0).astype(np.uint8)
    boundary = cv2.morphologyEx(instance_ids, cv2.MORPH_GRADIENT, BOUNDARY_KERNEL) > 0
    return class_labels[_LABEL_PIXELS], boundary[_LABEL_PIXELS]


def _compute_center_targets(view: View, instances: np.ndarray) -> np.ndarray:
    intrinsics = view.intrinsics
    cell_count = len(view.depth) // CELL_SIZE
    cell_centers = np.arange(cell_count) * CELL_SIZE + (CELL_SIZE - 1) / 2
    ray_x = (cell_centers - intrinsics.cx) / intrinsics.fx
    ray_y = (cell_centers - intrinsics.cy) / intrinsics.fy
    cell_rays = np.stack(np.meshgrid(ray_x, ray_y))

    targets = np.zeros((5, cell_count, cell_count), np.float32)
    ray_offsets = targets[:2]
    center_depths, diameters, max_coverage = targets[2:]
    diameters[:] = 1
    for instance in instances:
        mask = (view.instance_map == instance).astype(np.float32)
        coverage = cv2.resize(mask, (cell_count, cell_count), interpolation=cv2.INTER_AREA)
        cells = coverage > max_coverage
        T_camera_unit = view.T_camera_unit[instance]
        ray_offsets[:, cells] = (T_camera_unit[:2, 3] / T_camera_unit[2, 3])[:, None] - cell_rays[:, cells]
        center_depths[cells] = T_camera_unit[2, 3]
        diameters[cells] = np.linalg.norm(T_camera_unit[:3, 0])
        max_coverage[cells] = coverage[cells]
    return targets


def _compute_instance_targets(view: View, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute `instance_table`, `R` and `instance_labels`."""
    count = len(instances)
    table = np.zeros((5, MAX_TILE_INSTANCES), np.float32)
    table[:3, :count] = view.T_camera_unit[instances, :3, 3].T
    table[3, :count] = view.object_indices[instances]
    table[4, :count] = view.visible_fractions[instances]

    R = np.tile(np.eye(3, dtype=np.float32), (MAX_TILE_INSTANCES, 1, 1))
    R[:count] = _extract_rotations(view.T_camera_unit[instances])

    # The extra entry labels the background, whose instance index is -1.
    label_by_instance = np.zeros(len(view.object_indices) + 1, np.uint8)
    label_by_instance[instances] = np.arange(count) + 1
    return table, R, label_by_instance[view.instance_map]
