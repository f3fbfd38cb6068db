"""Camera configuration faults that the validation of a single frame cannot detect: depth scale, alignment and range."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..estimation.depth_scale import MIN_REPORTED_SCALE_ERROR, estimate_depth_correction
from ..estimation.estimator import Estimator
from ..frame import Frame
from ..geometry.transforms import transform_points
from ..pose import Pose
from .misregistration import estimate_misregistration

DEPTH_SAMPLE_STRIDE = 4
MIN_VALID_DEPTH_FRACTION = 0.1
MIN_IN_RANGE_DEPTH_FRACTION = 0.05
DISTANCE_TOLERANCE = 0.1
"""The relative margin by which a pose may be outside the trained distance range."""
SCALE_CORRECTIONS = (0.1, 10, 0.25, 4, 0.2, 5, 0.125, 8, 0.5, 2)
"""Ratios between the depth units in common use: 1, 0.25, 0.2, 0.125 and 0.1 mm, and 1 cm."""
MIN_MEDIAN_DEPTH_METERS = 0.05
MAX_MEDIAN_DEPTH_METERS = 20
"""A scale correction is tested only if the corrected median depth is between these limits."""
MIN_CORRECTED_SCORE = 0.4
"""A scale correction is reported if the mean over the frames of the best pose score exceeds this."""


class DepthFault(NamedTuple):
    """A configuration fault. `message` states the fault and its fix."""

    topic: str
    message: str


def find_depth_faults(
    frames: Sequence[Frame], estimator: Estimator | None, is_color_valid: bool = True
) -> Iterator[DepthFault]:
    """Check the depth of some frames from one camera.

    Args:
        frames: Frames whose depth, if any, is in meters and aligned to color.
        estimator: Required for the checks of the depth scale and the distance.
        is_color_valid: If false, the checks that depend on the color image are skipped.
    """
    depth_images = [frame.depth for frame in frames if frame.depth is not None]
    if len(depth_images) < len(frames):
        if estimator is None or estimator.min_color_score is None:
            yield DepthFault(
                "depth",
                "The frames have no depth. Add a depth/ directory or a depth stream, or use a deep6dpose model.",
            )
        return
    depths = np.concatenate([image[::DEPTH_SAMPLE_STRIDE, ::DEPTH_SAMPLE_STRIDE].ravel() for image in depth_images])
    valid_fraction = np.mean(depths > 0)
    if valid_fraction < MIN_VALID_DEPTH_FRACTION:
        yield DepthFault(
            "depth", f"Only {valid_fraction:.0%} of the pixels have depth. Uncover the lens, or move the camera back."
        )
        return
    if not is_color_valid:
        return
    yield from _check_alignment(frames)
    if estimator is not None:
        poses = [pose for frame in frames for pose in estimator(frame)]
        yield from _check_pose_distances(poses)
        correction = estimate_depth_correction(estimator, frames)
        if correction is not None and abs(math.log(correction)) > MIN_REPORTED_SCALE_ERROR:
            yield _describe_scale_error(correction)
        elif 2 * len(poses) <= len(frames):
            yield from _diagnose_missing_poses(frames, estimator, depths[depths > 0], len(poses))


def _check_alignment(frames: Sequence[Frame]) -> Iterator[DepthFault]:
    offset_pixels, scale = estimate_misregistration(frames)
    if offset_pixels or scale != 1:
        error = f"offset by {offset_pixels:.0f} px from" if scale == 1 else f"at {1 / scale:.0%} of the size of"
        yield DepthFault(
            "alignment",
            f"The depth edges appear {error} the color edges. "
            "Align depth to color, or pass depth_intrinsics and T_color_depth.",
        )


def _check_pose_distances(poses: Sequence[Pose]) -> Iterator[DepthFault]:
    """Report the first pose that is outside its object's trained distance range."""
    for pose in poses:
        distance = np.linalg.norm(transform_points(pose.T_camera_object, pose.object.center))
        min_distance, max_distance = pose.object.distance
        if not (1 - DISTANCE_TOLERANCE) * min_distance <= distance <= (1 + DISTANCE_TOLERANCE) * max_distance:
            advice = _format_range_advice(min_distance, max_distance)
            yield DepthFault("distance", f"{pose.name} is {distance:.2f} m away, {advice}")
            return


def _describe_scale_error(correction: float) -> DepthFault:
    """Describe a depth scale that is a few percent off. A wrong mesh size or focal length has the same symptom."""
    return DepthFault(
        "depth scale",
        f"The depth is {abs(1 / correction - 1):.1%} too {'small' if correction > 1 else 'large'} for the objects' "
        f"size in the color image. Multiply depth_scale by {correction:.3f}, or recalibrate the depth sensor. If a "
        "measured distance confirms the depth, check the focal length, and compare the mesh's size with the part's.",
    )


def _diagnose_missing_poses(
    frames: Sequence[Frame], estimator: Estimator, valid_depths: np.ndarray, pose_count: int
) -> Iterator[DepthFault]:
    """Report the most likely cause of few or no poses."""
    median_depth = float(np.median(valid_depths))
    correction = _find_scale_correction(frames, estimator, median_depth)
    min_distance = min(info.distance[0] for info in estimator.objects)
    max_distance = max(info.distance[1] for info in estimator.objects)
    in_range_fraction = np.mean((min_distance <= valid_depths) & (valid_depths <= max_distance))
    if correction is not None:
        yield DepthFault(
            "depth scale",
            f"Objects are found only when depth is multiplied by {correction:g}; the uncorrected median depth is "
            f"{median_depth:.2f} m. Multiply depth_scale by {correction:g} or, if that median is correct, check the "
            "mesh's units.",
        )
    elif in_range_fraction < MIN_IN_RANGE_DEPTH_FRACTION:
        advice = _format_range_advice(min_distance, max_distance)
        yield DepthFault("distance", f"The scene is {median_depth:.2f} m away (if not, depth_scale is wrong), {advice}")
    elif not pose_count:
        yield DepthFault(
            "objects",
            f"No object was found in {len(frames)} frames. Put one in view. "
            "`rscs6d run --serve` shows where the rejected candidates are.",
        )


def _find_scale_correction(frames: Sequence[Frame], estimator: Estimator, median_depth: float) -> float | None:
    """Return the depth multiplier with the highest pose scores, or None if none exceeds `MIN_CORRECTED_SCORE`."""

    def compute_mean_best_score(correction: float) -> float:
        frame_poses = (estimator(replace(frame, depth_scale=correction)) for frame in frames)
        return sum(max((pose.score for pose in poses), default=0) for poses in frame_poses) / len(frames)

    scores = {
        correction: compute_mean_best_score(correction)
        for correction in SCALE_CORRECTIONS
        if MIN_MEDIAN_DEPTH_METERS < median_depth * correction < MAX_MEDIAN_DEPTH_METERS
    }
    best_correction = max(scores, key=scores.__getitem__, default=None)
    return best_correction if best_correction is not None and scores[best_correction] > MIN_CORRECTED_SCORE else None


def _format_range_advice(min_distance: float, max_distance: float) -> str:
    return (
        f"outside the trained {min_distance:.2f} to {max_distance:.2f} m. "
        "Move the camera, or train with another --distance."
    )
