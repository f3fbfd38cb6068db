"""The `paper` model, RSCS6D: PIDNet on color, RSCS keypoints, point networks, and Kabsch on the box's corners."""

import logging
from typing import NamedTuple

from torch import Tensor, nn

from rscs6d_runtime.bundle.tensor_names import PAPER_DETECT_SIGNATURE, PAPER_LOCATE_SIGNATURE

from ..detection.blob_detector import BlobDetector
from ..detection.outputs import DetectorMap
from ..geometry.image_sampling import FrameBatch
from ..locators.corner_locator import CornerLocator
from ..locators.hypotheses import Hypotheses
from .base import Model
from .config import ModelConfig, ModelSize, PoseHead
from .prunable import PrunableG2LNet, PrunableNetwork, PrunablePIDNet
from .stages import DetectStage, LocateStage

logger = logging.getLogger(__name__)


class LayerSizes(NamedTuple):
    """The dimensions of the two networks. `crop_size` is that of the crop from which keypoints are selected."""

    pidnet_width: int
    block_counts: tuple[int, int]
    head_width: int
    g2l_width_divisor: int
    keypoint_count: int
    crop_size: int


LAYER_SIZES: dict[ModelSize, LayerSizes] = {
    "full": LayerSizes(
        pidnet_width=32, block_counts=(2, 3), head_width=128, g2l_width_divisor=1, keypoint_count=1000, crop_size=96
    ),
    "reduced": LayerSizes(
        pidnet_width=16, block_counts=(1, 1), head_width=32, g2l_width_divisor=4, keypoint_count=192, crop_size=48
    ),
}
REDUCED_MIN_DIAMETER_PIXELS = 30


class PaperModel(Model):
    """The networks of the RSCS6D paper, followed by the refiner that all models use."""

    supported_options = frozenset({"keypoints", "size", "pretrained"})
    default_keypoints = "rscs"
    requires_loose_tolerances = True

    detector: BlobDetector
    locator: CornerLocator

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        sizes = LAYER_SIZES[config.size]
        self.detector = BlobDetector(
            config.object_count, config.focal_length, sizes.pidnet_width, sizes.block_counts, sizes.head_width
        )
        self.locator = CornerLocator(
            config.object_count, config.keypoints, sizes.keypoint_count, sizes.crop_size, sizes.g2l_width_divisor
        )

    @classmethod
    def select_default_size(cls, device_type: str) -> ModelSize:
        """Select the full size, except on a CPU."""
        if device_type != "cpu":
            return "full"
        logger.info(
            "On a CPU, the paper model trains with reduced widths and fewer keypoints. "
            "Pass --size full for the paper's own."
        )
        return "reduced"

    @classmethod
    def get_min_diameter_pixels(cls, size: ModelSize, head: PoseHead) -> float | None:
        """Get the reduced size's value, or None for the full size."""
        return None if size == "full" else REDUCED_MIN_DIAMETER_PIXELS

    def initialize_from_geometry(self, box_extents: Tensor) -> None:
        """Scale the locator's unit cubes to the objects' bounding boxes."""
        self.locator.box_corners *= box_extents[..., None]

    def get_pretrained_network(self) -> nn.Module:
        """Get the PIDNet."""
        return self.detector.net

    def get_prunable_networks(self) -> list[PrunableNetwork]:
        """Get the segmentation network and the pose network."""
        return [PrunablePIDNet(self.detector.net, in_channels=3), PrunableG2LNet(self.locator.net)]

    def locate_objects(
        self,
        frames: FrameBatch,
        centers: Tensor,
        object_indices: Tensor,
        detection_scores: Tensor,
        detector_map: DetectorMap | None,
    ) -> Hypotheses:
        """Run the locator, which takes its masks from the class logits in `detector_map`."""
        assert detector_map is not None
        return self.locator(self.object_geometry, frames, centers, object_indices, detection_scores, detector_map)

    def _create_network_stages(self) -> tuple[DetectStage, LocateStage]:
        return DetectStage(self, PAPER_DETECT_SIGNATURE), LocateStage(self, PAPER_LOCATE_SIGNATURE, multithreaded=True)
