"""The `template` model: template matching in front of the pretrained refiner, which needs no training."""

from torch import Tensor, nn

from rscs6d_runtime.bundle.tensor_names import TEMPLATE_DETECT_SIGNATURE, TEMPLATE_LOCATE_SIGNATURE

from ..detection.outputs import Candidates, DetectorMap
from ..detection.template_detector import TemplateDetector
from ..geometry.image_sampling import FrameBatch
from ..locators.hypotheses import Hypotheses
from ..locators.template_locator import TemplateLocator
from .base import Model
from .config import ModelConfig, ModelSize, PoseHead
from .prunable import PrunableNetwork
from .stages import DetectStage, LocateStage

MIN_DIAMETER_PIXELS = 50
"""The detector's cells are then at most 0.16 diameters apart."""


class TemplateModel(Model):
    """The model that `onboard_objects` creates. Its detector and its locator share the fine templates."""

    supported_options = frozenset()

    detector: TemplateDetector
    locator: TemplateLocator

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.detector = TemplateDetector(config.object_count, config.focal_length)
        self.locator = TemplateLocator(config.object_count)

    @classmethod
    def get_min_diameter_pixels(cls, size: ModelSize, head: PoseHead) -> float:
        """Get `MIN_DIAMETER_PIXELS`. This model has only one size."""
        return MIN_DIAMETER_PIXELS

    def initialize_from_geometry(self, box_extents: Tensor) -> None:
        """Do nothing: the templates need the meshes, from which `create_template_model` computes them."""

    def get_prunable_networks(self) -> list[PrunableNetwork]:
        """Get an empty list: templates have no channels to prune."""
        return []

    def detect_objects(
        self, frames: FrameBatch, rows: Tensor, columns: Tensor, search_region: Tensor, object_mask: Tensor
    ) -> Candidates:
        """Run the detector with the locator's templates."""
        fine_matcher = self.locator.matcher
        return self.detector(self.object_geometry, fine_matcher, frames, rows, columns, search_region, object_mask)

    def locate_objects(
        self,
        frames: FrameBatch,
        centers: Tensor,
        object_indices: Tensor,
        detection_scores: Tensor,
        detector_map: DetectorMap | None,
    ) -> Hypotheses:
        """Run the locator, which ignores `detector_map`."""
        return self.locator(self.object_geometry, frames, centers, object_indices, detection_scores)

    def _create_network_stages(self) -> tuple[DetectStage, LocateStage]:
        return DetectStage(self, TEMPLATE_DETECT_SIGNATURE), LocateStage(self, TEMPLATE_LOCATE_SIGNATURE)

    def _get_counted_networks(self) -> list[nn.Module]:
        return []
