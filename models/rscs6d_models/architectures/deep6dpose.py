"""The `deep6dpose` model: Mask R-CNN on color, then either a pose head or object coordinates and PnP."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rscs6d_runtime.bundle.tensor_names import (
    ALIGN_STAGE,
    LIE_DETECT_SIGNATURE,
    LIE_LOCATE_SIGNATURE,
    PNP_DETECT_SIGNATURE,
    PNP_LOCATE_SIGNATURE,
    REFINE_STAGE,
)

from ..detection.outputs import DetectorMap
from ..detection.region_detector import RegionDetector
from ..geometry.crop import CropFrame
from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import gather_per_object
from ..locators.hypotheses import Hypotheses, compute_mask_sharpness
from ..locators.pnp_locator import PnpLocator
from ..locators.roi_heads import RoiHeads
from ..networks.backbones import Backbone, BackboneName
from ..refinement.base import BaseRefiner
from ..refinement.color_refiner import ContourRefiner, RayDepthRefiner
from ..scoring.feature_layout import pad_hypothesis_features
from .base import Model
from .config import ModelConfig, ModelSize, PoseHead
from .prunable import PrunableColorCoordinateNet, PrunableNetwork
from .stages import DetectStage, LocateStage


class LayerSizes(NamedTuple):
    """The backbone, and the widths of the detector's feature map and of the heads."""

    backbone: BackboneName
    feature_width: int
    box_head_width: int
    mask_head_widths: tuple[int, ...]
    pose_head_widths: tuple[int, ...]


LAYER_SIZES: dict[ModelSize, LayerSizes] = {
    "full": LayerSizes(
        backbone="vgg16",
        feature_width=512,
        box_head_width=4096,
        mask_head_widths=(256, 256, 256, 256),
        pose_head_widths=(4096, 4096, 384),
    ),
    "reduced": LayerSizes(
        backbone="mobilenetv3_large_100",
        feature_width=64,
        box_head_width=192,
        mask_head_widths=(32, 32),
        pose_head_widths=(256, 256, 128),
    ),
}
REDUCED_MIN_DIAMETER_PIXELS: dict[PoseHead, int] = {"pnp": 24, "lie": 48}
"""The `lie` head reads only the detector's features, so their resolution limits its accuracy."""


class Deep6dPoseModel(Model):
    """A model that needs no depth. It has the layers of both pose heads, and `config.head` selects the one to use."""

    supported_options = frozenset({"size", "pretrained", "head", "end_to_end"})
    requires_depth = False
    requires_loose_tolerances = True

    detector: RegionDetector
    locator: PnpLocator

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        object_count = config.object_count
        sizes = LAYER_SIZES[config.size]
        self.backbone = Backbone(sizes.backbone)
        # A bound method is not registered as a submodule, so the backbone's weights are stored only once.
        run_backbone = self.backbone.__call__
        level_widths = self.backbone.widths
        self.detector = RegionDetector(
            object_count, config.focal_length, run_backbone, level_widths, sizes.feature_width, sizes.box_head_width
        )
        self.roi_heads = RoiHeads(object_count, sizes.feature_width, sizes.mask_head_widths, sizes.pose_head_widths)
        self.locator = PnpLocator(object_count, run_backbone, level_widths, config.noise_by_pixel)
        self.depth_refiner = RayDepthRefiner(object_count, config.has_verifier)
        self.contour_refiner = ContourRefiner(object_count)

    @classmethod
    def select_default_size(cls, device_type: str) -> ModelSize:
        """Select the reduced size on every device."""
        return "reduced"

    @classmethod
    def get_min_diameter_pixels(cls, size: ModelSize, head: PoseHead) -> float | None:
        """Get the reduced size's value, or None for the full size."""
        return None if size == "full" else REDUCED_MIN_DIAMETER_PIXELS[head]

    def initialize_from_geometry(self, box_extents: Tensor) -> None:
        """Initialize the anchor embeddings."""
        self.locator.initialize_anchor_embeddings(self.object_geometry)

    def get_pretrained_network(self) -> nn.Module:
        """Get the backbone."""
        return self.backbone

    def get_prunable_networks(self) -> list[PrunableNetwork]:
        """Get the coordinate head."""
        return [PrunableColorCoordinateNet(self.locator.net, self.backbone.widths)]

    def get_refiners(self) -> dict[str, BaseRefiner]:
        """Get the refiner for frames with depth, then the one for frames without."""
        return {REFINE_STAGE: self.depth_refiner, ALIGN_STAGE: self.contour_refiner}

    def compute_oracle_detector_map(self, frames: FrameBatch, class_labels: Tensor) -> Tensor:
        """Compute the detector's own features, since they have no ground truth."""
        features, _ = self.detector.predict_anchors(frames.color)
        return features

    def locate_objects(
        self,
        frames: FrameBatch,
        centers: Tensor,
        object_indices: Tensor,
        detection_scores: Tensor,
        detector_map: DetectorMap | None,
    ) -> Hypotheses:
        """Run the selected head. Only the `lie` head reads `detector_map`."""
        if self.config.head == "pnp":
            return self.locator(self.object_geometry, frames, centers, object_indices, detection_scores)
        assert detector_map is not None
        return self._regress_poses(frames, centers, object_indices, detection_scores, detector_map)

    def _regress_poses(
        self,
        frames: FrameBatch,
        centers: Tensor,
        object_indices: Tensor,
        detection_scores: Tensor,
        detector_map: DetectorMap,
    ) -> Hypotheses:
        diameter = gather_per_object(self.object_geometry.diameter, object_indices)
        crop_frame = CropFrame.from_centers(centers[:, :, None], diameter)
        output = self.roi_heads(detector_map, frames, crop_frame, object_indices)
        R, t = self.roi_heads.decode_poses(output, crop_frame.compute_distance())
        mask = output.mask_logits.sigmoid().flatten(1)
        position_error = output.position.abs().sum((1, 2))
        feature_columns = [detection_scores, mask.mean(1), compute_mask_sharpness(mask), -position_error]
        features = pad_hypothesis_features(torch.stack(feature_columns, 1))[:, None]
        return Hypotheses(
            poses=crop_frame.to_camera_poses(R[:, None], t[:, None]),
            features=features,
            logits=self.locator.scorer(features, object_indices[:, None]),
            mask_logits=output.mask_logits,
            keypoint_indices=object_indices[:, None],  # A placeholder: this head has no keypoints.
        )

    def _create_network_stages(self) -> tuple[DetectStage, LocateStage]:
        if self.config.head == "pnp":
            return DetectStage(self, PNP_DETECT_SIGNATURE), LocateStage(self, PNP_LOCATE_SIGNATURE)
        return DetectStage(self, LIE_DETECT_SIGNATURE), LocateStage(self, LIE_LOCATE_SIGNATURE)

    def _get_counted_networks(self) -> list[nn.Module]:
        return [self.backbone, self.detector, self.roi_heads if self.config.head == "lie" else self.locator.net]
