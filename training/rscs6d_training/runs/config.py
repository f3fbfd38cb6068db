"""The schema of a run's `config.json`."""

import msgspec

from rscs6d_models.architectures.config import ArchitectureName, KeypointSampling, ModelConfig, ModelSize, PoseHead
from rscs6d_models.channel_widths import ChannelWidths
from rscs6d_runtime.geometry.symmetry import Vector3
from rscs6d_runtime.object_info import ObjectInfo

from ..budget import Budget
from ..data.real_dataset import RealDatasetConfig

FORMAT_VERSION = 3


class TrainingConfig(msgspec.Struct, frozen=True, kw_only=True):
    """How a run is trained.

    Attributes:
        budget: The minutes or steps for all phases.
        seed: The seed of every random stream.
        learning_rate: The peak learning rate.
        tolerance: The ADD in meters below which a pose is correct, or None for a tenth of each object's diameter.
        end_to_end: The final fraction of training during which the error of RANSAC's pose is also a loss.
        real_dataset: Labeled real frames to mix with the renders.
        initial_object_count: The number of leading objects that an initial run has learned, if others were added.
    """

    budget: Budget
    seed: int
    learning_rate: float = msgspec.field(name="rate")
    tolerance: float | None = None
    end_to_end: float = 0
    real_dataset: RealDatasetConfig | None = msgspec.field(name="real", default=None)
    initial_object_count: int = 0


class RunConfig(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that is needed to rebuild a run's model and to resume its training.

    `ModelConfig` describes the fields that it also has.
    """

    format_version: int = FORMAT_VERSION
    model_name: ArchitectureName = msgspec.field(name="model")
    objects: tuple[ObjectInfo, ...]
    colors: tuple[Vector3 | None, ...]
    reject_count: int = msgspec.field(name="rejects")
    focal_length: float = msgspec.field(name="focal")
    keypoints: KeypointSampling = msgspec.field(name="sampling", default="rscs")
    size: ModelSize = "full"
    head: PoseHead = "pnp"
    noise_by_pixel: bool = False
    family_representatives: tuple[int, ...] = ()
    has_verifier: bool = False
    has_polish: bool = False
    channel_widths: ChannelWidths = msgspec.field(name="widths")
    training: TrainingConfig = msgspec.field(name="recipe")

    def to_model_config(self) -> ModelConfig:
        """Return the arguments of `build_model`."""
        return ModelConfig(
            self.model_name,
            len(self.objects),
            self.focal_length,
            self.keypoints,
            self.size,
            self.head,
            self.noise_by_pixel,
            self.family_representatives,
            self.has_verifier,
            self.has_polish,
        )
