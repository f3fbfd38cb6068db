"""Creation of an untrained model from the user's options and the objects' meshes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import get_args

import numpy as np
import torch

from rscs6d_models.architectures.base import Model
from rscs6d_models.architectures.config import ModelConfig, ModelName, ModelSize, PoseHead
from rscs6d_models.architectures.factory import build_model, get_model_class
from rscs6d_models.locators.keypoints import KeypointSampling
from rscs6d_runtime.atomic_io import PathLike
from rscs6d_runtime.errors import InputError
from rscs6d_scenes.meshes.target_object import TargetObject

from .base_weights import load_base_weights
from .geometry_buffers import fill_object_geometry
from .object_families import find_family_representatives

LINEMOD_FOCAL_LENGTH = 573.0
"""In pixels. At this focal length, the detector input is the papers' own 640×480 image."""
FOCAL_LENGTH_RANGE = (160, 480)
"""The limits of a detector focal length that is derived from the objects, in pixels."""


@dataclass(frozen=True)
class ModelOptions:
    """The model and the model-specific options that the user passed to `train`. None selects the model's default.

    Raises:
        InputError: A value is invalid, or the model does not support an option that is set.
    """

    name: ModelName = "fast"
    keypoints: KeypointSampling | None = None
    size: ModelSize | None = None
    head: PoseHead | None = None
    pretrained: PathLike | None = None
    end_to_end: float = 0

    def __post_init__(self) -> None:
        _check_choice("model", self.name, get_args(ModelName))
        for option, choices in (("keypoints", KeypointSampling), ("size", ModelSize), ("head", PoseHead)):
            if getattr(self, option) is not None:
                _check_choice(option, getattr(self, option), get_args(choices))
        if not 0 <= self.end_to_end <= 1:
            raise InputError(f"end_to_end must be a fraction from 0 to 1, got {self.end_to_end:g}.")
        self._check_model_support()

    @property
    def requires_depth(self) -> bool:
        """Whether the model needs depth images."""
        return get_model_class(self.name).requires_depth

    def _check_model_support(self) -> None:
        model_class = get_model_class(self.name)
        accepted_options = {"name", *model_class.supported_options}
        if self.keypoints == model_class.default_keypoints:
            accepted_options.add("keypoints")
        for field in fields(self):
            if getattr(self, field.name) and field.name not in accepted_options:
                flag = "--" + field.name.replace("_", "-")
                raise InputError(f"{flag} has no effect on the {self.name} model. Omit it, or choose another --model.")
        if self.end_to_end and self.head == "lie":
            raise InputError("--end-to-end has no effect on --head lie, which uses no RANSAC. Omit one of them.")


def create_model(
    target_objects: Sequence[TargetObject], seed: int, options: ModelOptions | None = None, device_type: str = "cpu"
) -> Model:
    """Create a model on the CPU, with the geometry of `target_objects`. Only its depth refiner is pretrained.

    Args:
        target_objects: The objects that the model will estimate.
        seed: Determines the initial weights. The global random state is unchanged.
        options: By default, those of the `fast` model.
        device_type: The type of the device that will train the model, which can determine its default size.
    """
    config = _resolve_config(target_objects, options or ModelOptions(), device_type)
    box_extents = [np.divide(target.info.size, target.info.diameter).tolist() for target in target_objects]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = build_model(config)
        fill_object_geometry(model.object_geometry, target_objects)
        model.initialize_from_geometry(torch.tensor(box_extents))
    load_base_weights(model.depth_refiner)
    return model


def _check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{option} must be {', '.join(choices[:-1])} or {choices[-1]}, got {value!r}.")


def _resolve_config(target_objects: Sequence[TargetObject], options: ModelOptions, device_type: str) -> ModelConfig:
    model_class = get_model_class(options.name)
    size = options.size or model_class.select_default_size(device_type)
    head = options.head or "pnp"
    min_diameter_pixels = model_class.get_min_diameter_pixels(size, head)
    if min_diameter_pixels is None:
        focal_length = LINEMOD_FOCAL_LENGTH
    else:
        focal_length = compute_focal_length(target_objects, min_diameter_pixels, FOCAL_LENGTH_RANGE)
    keypoints = options.keypoints or model_class.default_keypoints
    return ModelConfig(
        options.name,
        len(target_objects),
        focal_length,
        keypoints,
        size,
        head,
        family_representatives=find_family_representatives(target_objects),
    )


def compute_focal_length(
    target_objects: Sequence[TargetObject], min_diameter_pixels: float, limits: tuple[float, float]
) -> float:
    """Compute the focal length at which every object spans `min_diameter_pixels` at its maximum distance."""
    focal_lengths = [min_diameter_pixels * target.info.distance[1] / target.info.diameter for target in target_objects]
    return float(np.clip(max(focal_lengths), *limits).round())
