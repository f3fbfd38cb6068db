"""The frames and poses that a bundle stores, so that `validate` needs no torch."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import msgspec

from rscs6d_runtime.bundle.archive import Bundle
from rscs6d_runtime.bundle.manifest import ReferenceCase
from rscs6d_runtime.diagnostics.parity import compare_poses

from .pose_parity import convert_to_expected_poses, create_bundle_estimator
from .torch_reference import TorchReference

REFERENCE_FRAME_COUNT = 2
"""The number of frames with depth that a bundle stores. A model that needs no depth stores as many without."""
CONFIDENCE_EXPONENT = 10
CONFIDENCE_OFFSET = 0.4
"""A pose adds `score**CONFIDENCE_EXPONENT - CONFIDENCE_OFFSET` to its frame's priority: negative below 0.91."""


def attach_reference_cases(bundle: Bundle, references: Sequence[TorchReference]) -> Bundle:
    """Return `bundle` with those of `references` whose poses are the most confident, and which it reproduces.

    A validation compares only these few frames, so one pose that rounding can change would decide it.
    """
    manifest = bundle.manifest
    estimator = create_bundle_estimator(bundle, "cpu")

    def is_reproduced(reference: TorchReference) -> bool:
        parity = compare_poses([reference.poses], [estimator(reference.frame)], manifest.objects, manifest.tolerances)
        return parity.passed

    ranked = sorted((reference for reference in references if reference.poses), key=_compute_priority, reverse=True)
    selected: list[TorchReference] = []
    for is_color_only in (False, True):
        eligible = (reference for reference in ranked if (reference.frame.depth is None) == is_color_only)
        selected += islice(filter(is_reproduced, eligible), REFERENCE_FRAME_COUNT)
    manifest = msgspec.structs.replace(manifest, reference_cases=tuple(map(_create_reference_case, selected)))
    return replace(bundle, manifest=manifest, reference_frames=[reference.frame for reference in selected])


def _compute_priority(reference: TorchReference) -> float:
    return sum(pose.score**CONFIDENCE_EXPONENT - CONFIDENCE_OFFSET for pose in reference.poses)


def _create_reference_case(reference: TorchReference) -> ReferenceCase:
    frame = reference.frame
    return ReferenceCase(frame.intrinsics, frame.depth_scale or 1.0, convert_to_expected_poses(reference.poses))
