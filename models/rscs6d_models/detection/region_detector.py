"""The detection half of Mask R-CNN (He et al., 2017) with fixed shapes: region proposals, class head and box head."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.faster_rcnn import TwoMLPHead

from rscs6d_runtime.bundle.graph_inputs import CELL_SIZE

from ..geometry.camera_tensor import get_focal_lengths
from ..geometry.image_sampling import FrameBatch, unpack_color_image
from ..geometry.object_geometry import ObjectGeometry
from ..mixed_precision import to_training_layout
from ..networks.backbones import normalize_color
from ..networks.layers import build_basic_block, build_conv_bn, build_conv_bn_relu
from ..tensor_ops import gather_columns, resize_like
from .boxes import apply_box_deltas, compute_box_ious, select_class_deltas
from .cell_grid import FAR_LIMIT_FACTOR, NEAR_LIMIT_FACTOR, undistort_centers
from .nms import apply_nms
from .outputs import Candidates, DetectorMap

ANCHOR_SIZES = (16, 32, 64, 128, 256)
"""In pixels of the detector input."""
PROPOSAL_COUNT = 32
ROI_SIZE = 7
MIN_COARSE_WIDTH = 128
"""The minimum channel count at strides 16 and 32."""
NMS_IOU_THRESHOLD = 0.45
OBJECTNESS_LOGIT_OFFSET = 3
"""Subtracted from the network's output, so that anchors are initially classified as background."""
BOX_DELTA_SCALE = 0.2
TIE_BREAK_STEP = 1e-30


class FeatureExtractor(Protocol):
    """The forward function of a backbone that the model owns."""

    def __call__(self, image: Tensor, /) -> list[Tensor]:
        """Compute the feature levels at strides 4, 8, 16 and 32."""


class AnchorPredictions(NamedTuple):
    """The region proposal network's output for n anchors.

    Attributes:
        objectness_logits: (b, n).
        box_deltas: (b, 3, n).
        anchor_boxes: (1, 3, n).
        is_local_maximum: (b, n), 1 for the highest-scoring anchor in a 3×3 neighborhood of cells.
    """

    objectness_logits: Tensor
    box_deltas: Tensor
    anchor_boxes: Tensor
    is_local_maximum: Tensor

    def select_proposals(self, count: int, anchor_mask: Tensor | float = 1) -> Tensor:
        """Select the (b, 3, count) regressed boxes of the highest-scoring local maxima within `anchor_mask`."""
        scores = self.objectness_logits.sigmoid() * self.is_local_maximum * anchor_mask
        # Among scores of 0, ONNX selects the lowest indices, whereas torch's order is unspecified.
        indices = (scores - torch.arange(scores.shape[1], device=scores.device) * TIE_BREAK_STEP).topk(count).indices
        return gather_columns(apply_box_deltas(self.anchor_boxes, self.box_deltas), indices)


class RegionProposalNet(nn.Module):
    """Fuses a backbone's three coarsest levels into one map at stride 8, and predicts the anchors on it.

    A few trainable layers also read the image, since a frozen backbone is insensitive to an object's exact color.
    """

    def __init__(self, level_widths: Sequence[int], width: int) -> None:
        super().__init__()
        coarse_width = max(width, MIN_COARSE_WIDTH)
        self.level_projections = nn.ModuleList(
            build_conv_bn(in_channels, out_channels, 1)
            for in_channels, out_channels in zip(level_widths[1:], (width, coarse_width, coarse_width), strict=True)
        )
        self.down8 = nn.Sequential(
            nn.Conv2d(3, 24, 4, 4, bias=False), nn.BatchNorm2d(24), nn.ReLU(), build_conv_bn(24, width, 3, 2)
        )
        self.down16 = build_conv_bn(width, coarse_width, 3, 2)
        self.down32 = build_conv_bn(coarse_width, coarse_width, 3, 2)
        self.block32 = build_basic_block(coarse_width, coarse_width)
        self.block16 = nn.Sequential(
            build_basic_block(coarse_width, coarse_width), nn.ReLU(), build_conv_bn(coarse_width, width, 1)
        )
        self.block8 = build_conv_bn_relu(width, width)
        self.proposal_head = nn.Sequential(build_conv_bn_relu(width, width), nn.Conv2d(width, 4 * len(ANCHOR_SIZES), 1))

    def forward(self, image: Tensor, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Compute the (b, width, h/8, w/8) feature map, and four channels per anchor size at the same stride."""
        x8, x16, x32 = (project(level) for project, level in zip(self.level_projections, levels[1:], strict=True))
        x8 = x8 + self.down8(to_training_layout(image))
        x16 = x16 + self.down16(F.relu(x8))
        x32 = self.block32(F.relu(x32 + self.down32(F.relu(x16))))
        x16 = self.block16(F.relu(x16 + resize_like(x32, x16)))
        features = self.block8(F.relu(x8 + resize_like(x16, x8)))
        return features, self.proposal_head(features)


class RegionDetector(nn.Module):
    """A two-stage detector on color alone, which derives each candidate's depth from the size of its box."""

    def __init__(
        self,
        object_count: int,
        focal_length: float,
        backbone: FeatureExtractor,
        level_widths: Sequence[int],
        width: int,
        box_head_width: int,
    ) -> None:
        super().__init__()
        self.focal_length = focal_length
        self.backbone = backbone
        self.width = width
        self.net = RegionProposalNet(level_widths, width)
        self.box_head = nn.Sequential(
            TwoMLPHead(width * ROI_SIZE**2, box_head_width), nn.Linear(box_head_width, 4 * object_count + 1)
        )

    def forward(
        self,
        geometry: ObjectGeometry,
        frames: FrameBatch,
        rows: Tensor,
        columns: Tensor,
        search_region: Tensor,
        object_mask: Tensor,
    ) -> Candidates:
        """Detect candidates in one frame. See `Model.detect_objects` for the arguments."""
        color, _ = frames.sample_detector_input(rows, columns)
        features, anchors = self.predict_anchors(color)
        proposals = anchors.select_proposals(PROPOSAL_COUNT, search_region.flatten().repeat(len(ANCHOR_SIZES)))
        class_logits, box_deltas = self.classify_boxes(features, proposals)
        scores, object_indices = (class_logits.softmax(1)[:, 1:] * object_mask).max(1)
        boxes = apply_box_deltas(proposals, select_class_deltas(box_deltas, object_indices).permute(2, 1, 0))
        centers = self._compute_centers(geometry, frames, boxes, object_indices)

        z = centers[0, 2]
        near, far = geometry.distance_range.index_select(0, object_indices).T
        in_region = DetectorMap.from_feature_map(search_region[None, None]).sample_at(boxes[:, :2])[0, 0] > 0
        scores = scores * (in_region & (z > NEAR_LIMIT_FACTOR * near) & (z < FAR_LIMIT_FACTOR * far))
        scores = apply_nms(object_indices, scores, compute_box_ious(boxes[0], boxes[0]) > NMS_IOU_THRESHOLD)
        return Candidates(undistort_centers(frames, centers)[0].T, object_indices.int(), scores, features)

    def predict_anchors(self, color: Tensor) -> tuple[Tensor, AnchorPredictions]:
        """Compute the (b, width, h/8, w/8) feature map and the anchor predictions of (b, h, w) packed color."""
        image = normalize_color(unpack_color_image(color))
        features, output = self.net(image, self.backbone(image))
        logits, box_deltas = output.split([len(ANCHOR_SIZES), 3 * len(ANCHOR_SIZES)], dim=1)
        logits = logits - OBJECTNESS_LOGIT_OFFSET
        is_local_maximum = logits >= F.max_pool2d(logits.amax(1, keepdim=True), 3, 1, 1)
        anchor_boxes = _generate_anchor_boxes(logits[0])
        box_deltas = box_deltas.unflatten(1, (3, -1)).flatten(2) * BOX_DELTA_SCALE
        anchors = AnchorPredictions(logits.flatten(1), box_deltas, anchor_boxes, is_local_maximum.flatten(1).float())
        return features, anchors

    def classify_boxes(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Apply RoIAlign and the box head to (b, 3, k) boxes.

        Returns:
            class_logits: (b × k, object_count + 1), with the background first.
            box_deltas: (b × k, 3, object_count).
        """
        axis = (torch.arange(ROI_SIZE, device=features.device) - (ROI_SIZE - 1) / 2) / ROI_SIZE
        grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy")).flatten(1)
        boxes = boxes.mT.reshape(-1, 3, 1)
        output = self.box_head(DetectorMap.from_feature_map(features).sample_at(boxes[:, :2] + boxes[:, 2:] * grid))
        object_count = output.shape[1] // 4
        class_logits = output[:, : object_count + 1]
        box_deltas = output[:, object_count + 1 :].unflatten(1, (3, object_count)) * BOX_DELTA_SCALE
        return class_logits, box_deltas

    def _compute_centers(
        self, geometry: ObjectGeometry, frames: FrameBatch, boxes: Tensor, object_indices: Tensor
    ) -> Tensor:
        """Convert (1, 3, k) boxes to (1, 3, k) centers in meters, on distorted rays."""
        # The detector input and the frame have the same top-left corner, at pixel coordinate -0.5.
        scale = get_focal_lengths(frames.camera)[..., None] / self.focal_length
        rays = frames.unproject_pixels((boxes[:, :2] + 0.5) * scale - 0.5)
        z = geometry.diameter.index_select(0, object_indices) * self.focal_length / boxes[:, 2:]
        return torch.cat([rays * z, z], 1)


def _generate_anchor_boxes(template: Tensor) -> Tensor:
    """Generate (1, 3, n) boxes, one for each element of a (len(ANCHOR_SIZES), h/8, w/8) `template`."""
    ones = torch.ones_like(template)
    sizes = ones * torch.tensor(ANCHOR_SIZES, dtype=torch.float, device=template.device)[:, None, None]
    x = ones.cumsum(2) * CELL_SIZE - (CELL_SIZE + 1) / 2
    y = ones.cumsum(1) * CELL_SIZE - (CELL_SIZE + 1) / 2
    return torch.stack([x, y, sizes]).flatten(1)[None]
