"""The schema of a bundle's manifest.json. A field's `name=` is its stored key, which never changes."""

import msgspec

from ..geometry.intrinsics import Intrinsics
from ..object_info import ObjectInfo

FORMAT_VERSION = 2


class TensorSpec(msgspec.Struct, frozen=True):
    """A graph's input or output. A string in `shape` names a symbolic dimension."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


class StageSpec(msgspec.Struct, frozen=True):
    """The interface of one graph."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    threaded: bool = False
    """Whether its layers are large enough to benefit from intra-op threads on a CPU."""


class ModelSettings(msgspec.Struct, frozen=True):
    """The parameters of a model that the estimator needs, besides its objects."""

    focal_length: float = msgspec.field(name="focal")
    """The focal length, in pixels, to which every frame is resampled for the detector."""
    min_score: float
    """The default score threshold for a frame with depth."""
    min_color_score: float | None = None
    """The default score threshold for a frame without depth; None if the model requires depth."""
    center_step: float = 0.0
    """The multiple of the object's diameter to which crop centers are rounded. Format version 1 has 0: no rounding."""


class ExpectedPose(msgspec.Struct, frozen=True):
    """A pose that the torch model estimated for a reference frame."""

    object_id: int
    score: float
    T_camera_object: tuple[float, ...]
    """Row-major 4×4."""


class ReferenceCase(msgspec.Struct, frozen=True):
    """The camera parameters of a stored reference frame, and its expected poses."""

    intrinsics: Intrinsics
    depth_scale: float
    poses: tuple[ExpectedPose, ...]


class ParityTolerances(msgspec.Struct, frozen=True):
    """The largest deviations from the expected poses that pass the parity check."""

    mm: float = 0.1
    """The median translation error."""
    degrees: float = 0.1
    """The median rotation error."""
    score: float = 0.02
    """A score within this distance of the threshold may cross it by rounding alone."""
    changed_fraction: float = msgspec.field(default=0.02, name="changed")
    """The fraction of poses that may be gained, lost or moved, as when rounding changes a RANSAC sample."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """A bundle's metadata and table of contents."""

    format_version: int = FORMAT_VERSION
    id: str = ""
    """A digest of the contents, which `write_bundle` fills in."""
    checksums: dict[str, str] = {}
    """The SHA-256 digest of every other archive member, which `write_bundle` fills in."""
    model: str
    precision: str
    objects: tuple[ObjectInfo, ...]
    settings: ModelSettings
    stages: dict[str, StageSpec]
    reference_cases: tuple[ReferenceCase, ...] = msgspec.field(name="checks")
    tolerances: ParityTolerances

    def list_input_specs(self) -> list[TensorSpec]:
        """Return the inputs of all stages, each distinct one once."""
        return list(dict.fromkeys(tensor for stage in self.stages.values() for tensor in stage.inputs))
