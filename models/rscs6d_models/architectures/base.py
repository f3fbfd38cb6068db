"""The interface through which training, export and inference use every model."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rscs6d_runtime.bundle.tensor_names import DETECT_STAGE, LOCATE_STAGE, POLISH_STAGE, REFINE_STAGE

from ..detection.outputs import Candidates, DetectorMap
from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import ObjectGeometry
from ..locators.hypotheses import Hypotheses
from ..locators.keypoints import KeypointSampling
from ..refinement.base import BaseRefiner
from ..refinement.depth_refiner import DepthRefiner
from ..refinement.polish import Polisher
from .config import ModelConfig, ModelSize, PoseHead
from .prunable import PrunableNetwork
from .stages import DetectStage, LocateStage, PolishStage, RefineStage, Stage


class Model(nn.Module, ABC):
    """A detector, a locator and a refiner. Models differ in the first two; they refine and verify poses alike.

    Attributes:
        supported_options: The model-specific parameters of `train` that affect this model.
        default_keypoints: The keypoint sampling that is used unless the user selects one.
        requires_depth: Whether the model needs a depth image.
        requires_loose_tolerances: Whether the initial poses are so coarse that rounding differences between backends
            can change the pose at which refinement converges.
        min_score: The default score threshold, which training calibrates.
        min_color_score: The threshold for a frame without depth. None if the model requires depth.
    """

    supported_options: ClassVar[frozenset[str]]
    default_keypoints: ClassVar[KeypointSampling] = "uniform"
    requires_depth: ClassVar[bool] = True
    requires_loose_tolerances: ClassVar[bool] = False

    detector: nn.Module
    locator: nn.Module
    min_score: Tensor
    min_color_score: Tensor | None

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.object_geometry = ObjectGeometry(config.object_count)
        self.depth_refiner = DepthRefiner(config.object_count, config.has_verifier)
        self.polisher = Polisher()
        self.register_buffer("min_score", torch.ones(()))
        self.register_buffer("min_color_score", None if self.requires_depth else torch.ones(()))

    @property
    def object_count(self) -> int:
        """The number of target objects."""
        return self.config.object_count

    @property
    def focal_length(self) -> float:
        """The focal length of the detector input, in pixels."""
        return self.config.focal_length

    @property
    def device(self) -> torch.device:
        """The device of the model's tensors."""
        return self.object_geometry.diameter.device

    @classmethod
    def select_default_size(cls, device_type: str) -> ModelSize:
        """Select the size to train on a device of this type, unless the user selects one."""
        return "full"

    @classmethod
    @abstractmethod
    def get_min_diameter_pixels(cls, size: ModelSize, head: PoseHead) -> float | None:
        """Get the pixels that an object's diameter must span in the detector input at its maximum distance.

        Returns:
            None if the detector input has the fixed focal length of the model's paper.
        """

    @abstractmethod
    def initialize_from_geometry(self, box_extents: Tensor) -> None:
        """Initialize the tensors that depend on the objects, after `object_geometry` has been filled.

        Args:
            box_extents: (object_count, 3) edge lengths of the bounding boxes, in diameters.
        """

    def get_pretrained_network(self) -> nn.Module | None:
        """Get the network that can load third-party weights, if there is one."""
        return None

    @abstractmethod
    def get_prunable_networks(self) -> list[PrunableNetwork]:
        """Get the networks whose channels can be pruned, each of them separately."""

    def get_refiners(self) -> dict[str, BaseRefiner]:
        """Get the refiners by stage name."""
        return {REFINE_STAGE: self.depth_refiner}

    def count_network_parameters(self) -> int:
        """Count the parameters of the networks that detect and locate, as the papers do."""
        return sum(parameter.numel() for network in self._get_counted_networks() for parameter in network.parameters())

    def detect_objects(
        self, frames: FrameBatch, rows: Tensor, columns: Tensor, search_region: Tensor, object_mask: Tensor
    ) -> Candidates:
        """Detect a fixed number of candidates.

        Args:
            frames: One frame.
            rows: (h/8, 8) indices of the image rows that form the detector input.
            columns: (w/8, 8) indices of its columns.
            search_region: (h/8, w/8), 1 for the cells in which candidates are allowed.
            object_mask: (object_count,), 1 for the requested objects.
        """
        return self.detector(self.object_geometry, frames, rows, columns, search_region, object_mask)

    @abstractmethod
    def locate_objects(
        self,
        frames: FrameBatch,
        centers: Tensor,
        object_indices: Tensor,
        detection_scores: Tensor,
        detector_map: DetectorMap | None,
    ) -> Hypotheses:
        """Estimate a fixed number of pose hypotheses for each of b candidates.

        Args:
            frames: One frame for all candidates, or one frame for each.
            centers: (b, 3) in the camera frame, in meters.
            object_indices: (b,) int64.
            detection_scores: (b,).
            detector_map: The detector's feature map. It may be None if the model's locate stage has no such input.
        """

    def compute_oracle_detector_map(self, frames: FrameBatch, class_labels: Tensor) -> Tensor:
        """Compute the feature map of an error-free detector from (b, h, w) ground-truth labels, 0 for background."""
        return F.one_hot(class_labels, self.object_count + 1).permute(0, 3, 1, 2).float()

    def create_stages(self) -> dict[str, Stage]:
        """Create the modules that are exported as a bundle's graphs, by stage name."""
        detect_stage, locate_stage = self._create_network_stages()
        refine_stages = {stage_name: RefineStage(self, stage_name) for stage_name in self.get_refiners()}
        polish_stages = {POLISH_STAGE: PolishStage(self)} if self.config.has_polish else {}
        return {DETECT_STAGE: detect_stage, LOCATE_STAGE: locate_stage, **refine_stages, **polish_stages}

    @abstractmethod
    def _create_network_stages(self) -> tuple[DetectStage, LocateStage]:
        """Create the two stages whose signatures depend on the model."""

    def _get_counted_networks(self) -> list[nn.Module]:
        return [self.detector, self.locator.get_submodule("net")]
