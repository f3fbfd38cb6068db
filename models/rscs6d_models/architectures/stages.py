"""The modules that are exported as a bundle's graphs. They bind a model's tensors to the stored tensor names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from rscs6d_runtime.bundle import tensor_names as names
from rscs6d_runtime.bundle.tensor_names import StageSignature

from ..detection.outputs import DetectorMap
from ..geometry.crop import CROP_SPAN, CropFrame
from ..geometry.image_sampling import FrameBatch
from ..geometry.object_geometry import gather_per_object

if TYPE_CHECKING:
    from .base import Model

SCORER_FEATURES = "scorer_features"
"""Not a graph tensor. Score fitting requests it by adding it to a `RefineStage`'s `debug_output_names`."""
BASE_SCORES = "base_scores"
"""Not a graph tensor. It is requested like SCORER_FEATURES."""


class Stage(nn.Module, ABC):
    """A function from one frame's named tensors to named tensors.

    Attributes:
        input_names: The graph's inputs.
        output_names: The graph's outputs.
        debug_output_names: Returned after the outputs. The graph names them only for the parity check.
        multithreaded: Whether the layers are large enough to benefit from several threads.
        supports_reduced_precision: Whether the convolutions benefit from FP16 or INT8.
    """

    supports_reduced_precision = True

    def __init__(self, model: "Model", signature: StageSignature, multithreaded: bool = False) -> None:
        super().__init__()
        self.model = model
        self.input_names = signature.inputs
        self.output_names = signature.outputs
        self.debug_output_names = signature.debug_outputs
        self.multithreaded = multithreaded

    def run(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Compute the outputs, then the debug outputs, by name. Entries of `inputs` that are not needed are ignored."""
        tensors = self._compute_tensors({name: inputs[name] for name in self.input_names})
        return {name: tensors[name] for name in (*self.output_names, *self.debug_output_names)}

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Call `run` with positional inputs and outputs, as the ONNX exporter requires."""
        return tuple(self.run(dict(zip(self.input_names, tensors, strict=True))).values())

    @abstractmethod
    def _compute_tensors(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Compute at least the tensors that the signature names."""


class DetectStage(Stage):
    """From a frame to candidates."""

    def __init__(self, model: "Model", signature: StageSignature) -> None:
        super().__init__(model, signature, multithreaded=True)

    def _compute_tensors(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        candidates = self.model.detect_objects(
            frames=_create_frame_batch(inputs),
            rows=inputs[names.ROW_INDICES],
            columns=inputs[names.COLUMN_INDICES],
            search_region=inputs[names.REGION_MASK],
            object_mask=inputs[names.OBJECT_MASK],
        )
        return {
            **({} if candidates.cell_votes is None else {names.CELL_VOTES: candidates.cell_votes}),
            names.CENTERS: candidates.centers,
            names.OBJECT_INDICES: candidates.object_indices,
            names.DETECTION_SCORES: candidates.detection_scores,
            # Each signature uses one of these names for the feature map.
            **dict.fromkeys((names.DETECTOR_LOGITS, *names.DETECTOR_MAPS), candidates.feature_map),
        }


class LocateStage(Stage):
    """From candidates to pose hypotheses."""

    def _compute_tensors(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        frames = _create_frame_batch(inputs)
        centers = inputs[names.CENTERS]
        object_indices = inputs[names.OBJECT_INDICES].long()
        hypotheses = self.model.locate_objects(
            frames=frames,
            centers=centers,
            object_indices=object_indices,
            detection_scores=inputs[names.DETECTION_SCORES],
            detector_map=self._find_detector_map(inputs, frames),
        )
        tensors = {
            names.POSES: hypotheses.poses,
            names.HYPOTHESIS_FEATURES: hypotheses.features,
            names.HYPOTHESIS_LOGITS: hypotheses.logits,
            names.MASK_LOGITS: hypotheses.mask_logits,
            names.KEYPOINTS: hypotheses.keypoint_indices,
        }
        if names.CROP_TO_RAY in self.output_names:
            tensors[names.CROP_TO_RAY] = self._compute_crop_to_ray(centers, object_indices)
        return tensors

    def _find_detector_map(self, inputs: Mapping[str, Tensor], frames: FrameBatch) -> DetectorMap | None:
        for name in names.DETECTOR_MAPS:
            if name in inputs:
                return DetectorMap.from_detector_output(inputs[name], frames, self.model.focal_length)
        return None

    def _compute_crop_to_ray(self, centers: Tensor, object_indices: Tensor) -> Tensor:
        """Compute (b, 3, 3) maps from (u, v, 1), with u and v in [-0.5, 0.5] across the mask, to a point on its ray."""
        diameter = gather_per_object(self.model.object_geometry.diameter, object_indices)
        crop_frame = CropFrame.from_centers(centers[:, :, None], diameter)
        return torch.cat([crop_frame.R_camera_crop[..., :2] * (CROP_SPAN * diameter), crop_frame.centers], 2)


class RefineStage(Stage):
    """From initial poses to refined and scored poses, with the model's refiner for `stage_name`."""

    supports_reduced_precision = False

    def __init__(self, model: "Model", stage_name: str) -> None:
        super().__init__(model, names.REFINE_SIGNATURE)
        self.stage_name = stage_name
        if stage_name == names.REFINE_STAGE:
            self.output_names += (names.LOG_SCALES,)
            if model.config.has_polish:
                self.output_names += (names.APPLIED_RGBD_OFFSET,)

    def _compute_tensors(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        refiner = self.model.get_refiners()[self.stage_name]
        output = refiner(
            geometry=self.model.object_geometry,
            frames=_create_frame_batch(inputs),
            initial_poses=inputs[names.PRIOR_POSES],
            object_indices=inputs[names.OBJECT_INDICES].long(),
            hypothesis_features=inputs[names.HYPOTHESIS_FEATURES],
            expected_rgbd_offset=inputs[names.EXPECTED_RGBD_OFFSET],
        )
        return {
            names.POSES: output.poses,
            names.POSE_LOGITS: output.logit,
            names.RANKING_SCORES: output.ranking_score,
            names.RESIDUALS: output.residual,
            names.VISIBLE_FRACTIONS: output.visible_fraction,
            names.SURFACE_POINTS: output.surface_points,
            names.INSCRIBED_SPHERES: output.inscribed_spheres,
            names.RGBD_OFFSET_LOGITS: output.rgbd_offset_logits,
            names.LOG_SCALES: output.log_scale,
            names.APPLIED_RGBD_OFFSET: output.rgbd_offset,
            SCORER_FEATURES: output.scorer_features,
            BASE_SCORES: output.base_scores,
        }


class PolishStage(Stage):
    """From accepted poses to poses refined at full resolution, with their information matrices."""

    supports_reduced_precision = False

    def __init__(self, model: "Model") -> None:
        super().__init__(model, names.POLISH_SIGNATURE)

    def _compute_tensors(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        output = self.model.polisher(
            geometry=self.model.object_geometry,
            frames=_create_frame_batch(inputs),
            poses=inputs[names.PRIOR_POSES],
            object_indices=inputs[names.OBJECT_INDICES].long(),
            rgbd_offset=inputs[names.APPLIED_RGBD_OFFSET],
        )
        return {names.POSES: output.poses, names.INFORMATION_MATRICES: output.information}


def _create_frame_batch(inputs: Mapping[str, Tensor]) -> FrameBatch:
    return FrameBatch(inputs[names.COLOR][None], inputs[names.DEPTH][None], inputs[names.CAMERA][None])
