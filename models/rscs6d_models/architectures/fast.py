"""The `fast` model: a narrow PIDNet on color and depth, object coordinates, and guided RANSAC."""

from torch import Tensor

from rscs6d_runtime.bundle.tensor_names import CELL_VOTES, FAST_DETECT_SIGNATURE, FAST_LOCATE_SIGNATURE

from ..detection.outputs import DetectorMap
from ..detection.segmentation_detector import INPUT_CHANNELS, SegmentationDetector
from ..geometry.crop import CROP_CHANNEL_COUNT
from ..geometry.image_sampling import FrameBatch
from ..locators.coordinate_locator import CoordinateLocator
from ..locators.hypotheses import Hypotheses
from ..networks.coordinate_net import CROP_SIZE, CoordinateNet
from ..solvers.ransac import Ransac
from .base import Model
from .config import ModelConfig, ModelSize, PoseHead
from .prunable import PrunableKeypointNet, PrunableNetwork, PrunablePIDNet, PrunableProposalClassifier
from .stages import DetectStage, LocateStage

MIN_DIAMETER_PIXELS = 20


class FastModel(Model):
    """The default model."""

    supported_options = frozenset({"keypoints", "end_to_end"})

    detector: SegmentationDetector
    locator: CoordinateLocator

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        object_count = config.object_count
        self.detector = SegmentationDetector(object_count, config.focal_length, config.family_representatives)
        self.locator = CoordinateLocator(
            object_count, config.keypoints, CoordinateNet(object_count), Ransac(), config.noise_by_pixel
        )

    @classmethod
    def get_min_diameter_pixels(cls, size: ModelSize, head: PoseHead) -> float:
        """Get `MIN_DIAMETER_PIXELS`. This model has only one size."""
        return MIN_DIAMETER_PIXELS

    def initialize_from_geometry(self, box_extents: Tensor) -> None:
        """Initialize the anchor embeddings."""
        self.locator.initialize_anchor_embeddings(self.object_geometry)

    def get_prunable_networks(self) -> list[PrunableNetwork]:
        """Get the segmentation network, the proposal classifier and the coordinate network."""
        return [
            PrunablePIDNet(self.detector.net, INPUT_CHANNELS),
            PrunableProposalClassifier(self.detector.proposal_classifier),
            PrunableKeypointNet(self.locator.net, CROP_CHANNEL_COUNT, CROP_SIZE),
        ]

    def locate_objects(
        self,
        frames: FrameBatch,
        centers: Tensor,
        object_indices: Tensor,
        detection_scores: Tensor,
        detector_map: DetectorMap | None,
    ) -> Hypotheses:
        """Run the locator, which predicts its own mask and so ignores `detector_map`."""
        return self.locator(self.object_geometry, frames, centers, object_indices, detection_scores)

    def _create_network_stages(self) -> tuple[DetectStage, LocateStage]:
        detect_stage = DetectStage(self, FAST_DETECT_SIGNATURE)
        if self.config.has_verifier:  # A score without the verifier is too weak for many more candidates.
            detect_stage.output_names += (CELL_VOTES,)
        return detect_stage, LocateStage(self, FAST_LOCATE_SIGNATURE)
