"""The description from which a model is built."""

from dataclasses import dataclass
from typing import Literal

from ..locators.keypoints import KeypointSampling

ModelName = Literal["fast", "paper", "deep6dpose"]
"""The architectures that are trained."""
ArchitectureName = Literal[ModelName, "template"]
ModelSize = Literal["full", "reduced"]
"""The layer widths of the model's paper, or narrower ones."""
PoseHead = Literal["pnp", "lie"]
"""The source of `deep6dpose`'s poses: object coordinates and PnP, or the paper's regression in so(3)."""


@dataclass(frozen=True)
class ModelConfig:
    """Determines a model's layers before pruning. A model ignores the fields that are not its `supported_options`.

    Attributes:
        name: The architecture.
        object_count: The number of target objects.
        focal_length: The focal length of the detector input, in pixels.
        keypoints: Which pixels of the mask become keypoints.
        size: The layer widths.
        head: The source of the poses.
        noise_by_pixel: Whether RANSAC's sampling noise belongs to a keypoint's pixel, not to its index. With noise by
            index, rounding that adds one pixel to the mask shifts the later keypoints and so changes every sample.
        family_representatives: For each object, the object as which the detector predicts it. If empty, itself.
        has_verifier: Whether the depth refiner's scores start from those of the pretrained verification network.
        has_polish: Whether the model has a final stage that refines accepted poses at full resolution.
    """

    name: ArchitectureName
    object_count: int
    focal_length: float
    keypoints: KeypointSampling = "rscs"
    size: ModelSize = "full"
    head: PoseHead = "pnp"
    noise_by_pixel: bool = True
    family_representatives: tuple[int, ...] = ()
    has_verifier: bool = True
    has_polish: bool = True
