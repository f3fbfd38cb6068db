"""The limits of the parity gate, for each precision."""

from typing import Literal, NamedTuple

import msgspec

from rscs6d_models.architectures.base import Model
from rscs6d_runtime.bundle.manifest import ParityTolerances

Precision = Literal["fp32", "fp16", "int8"]


class StageTolerances(NamedTuple):
    """The limits for one stage's outputs, given the same inputs as torch."""

    min_mask_iou: float
    min_keypoint_overlap: float
    max_tensor_error: float
    """Of the median absolute error."""


STAGE_TOLERANCES: dict[str, StageTolerances] = {
    "fp32": StageTolerances(min_mask_iou=0.99, min_keypoint_overlap=0.97, max_tensor_error=1e-3),
    "fp16": StageTolerances(min_mask_iou=0.97, min_keypoint_overlap=0.9, max_tensor_error=0.03),
    "int8": StageTolerances(min_mask_iou=0.85, min_keypoint_overlap=0.75, max_tensor_error=0.15),
}
POSE_TOLERANCES: dict[str, ParityTolerances] = {
    "fp32": ParityTolerances(),
    "fp16": ParityTolerances(mm=0.5, degrees=0.5, score=0.1, changed_fraction=0.05),
    "int8": ParityTolerances(mm=0.5, degrees=0.5, score=0.15, changed_fraction=0.1),
}
LOOSE_CHANGED_FRACTION = 0.05
"""The FP32 limit for a model with coarse initial poses, for which rounding can change where refinement converges."""


def get_pose_tolerances(model: Model, precision: Precision) -> ParityTolerances:
    """Return the limits that a bundle of `model` at `precision` stores in its manifest."""
    tolerances = POSE_TOLERANCES[precision]
    if precision == "fp32" and model.requires_loose_tolerances:
        tolerances = msgspec.structs.replace(tolerances, changed_fraction=LOOSE_CHANGED_FRACTION)
    return tolerances
