"""Descriptions and drawings of false poses and missed targets, with their ground truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.geometry.transforms import transform_points
from rscs6d_runtime.visualization import Color

from ..datasets.bop import MM_PER_METER, GroundTruthInstance
from ..rendering.rasterizer import render_depth
from .error_statistics import compute_error_magnitudes
from .matching import ReferenceObject, ScoredPose
from .misses import DiscardedPose, find_nearest_instance

GROUND_TRUTH_COLOR = (60, 255, 60)
ESTIMATE_COLOR = (255, 0, 255)
EDGE_DEPTH_DIAMETERS = 0.06
"""The depth step between adjacent pixels from which an edge is drawn."""
CROP_SIZE = 400
CROP_SPAN_DIAMETERS = 1.8


@dataclass(frozen=True, eq=False)
class Mistake:
    """A false pose, or a missed target.

    Attributes:
        severity: 1 plus the score of a false pose, or the visible fraction of a missed target.
        description: One sentence with the ground truth and the error.
        reference: The object. None if the dataset lacks it.
        T_estimate: The false pose, or the most accurate discarded pose at the target, if there is one.
        T_ground_truth: The target, or the instance at the false pose, if there is one.
    """

    severity: float
    description: str
    reference: ReferenceObject | None
    T_estimate: np.ndarray | None
    T_ground_truth: np.ndarray | None


def list_mistakes(
    poses: Sequence[ScoredPose],
    matches: Sequence[GroundTruthInstance | None],
    discarded_poses: Sequence[DiscardedPose],
    targets: Sequence[GroundTruthInstance],
    ground_truth: Sequence[GroundTruthInstance],
    references: Mapping[int, ReferenceObject],
) -> list[Mistake]:
    """List the mistakes of one image by descending severity. A target that has a false pose is listed once.

    Args:
        poses: The returned poses.
        matches: The result of `match_poses` for them.
        discarded_poses: The other poses.
        targets: The instances that must be found.
        ground_truth: All instances of the image.
        references: By object id.
    """
    false_poses = [pose for pose, match in zip(poses, matches, strict=True) if match is None]
    instances = [find_nearest_instance(pose, ground_truth, references) for pose in false_poses]
    mistakes = [
        _describe_false_pose(pose, instance, instance in matches, references.get(pose.object_id))
        for pose, instance in zip(false_poses, instances, strict=True)
    ]
    for target in targets:
        if target not in matches and target not in instances:
            candidates = [
                discarded
                for discarded in discarded_poses
                if find_nearest_instance(discarded.pose, ground_truth, references) is target
            ]
            mistakes.append(_describe_miss(target, candidates, references[target.object_id]))
    return sorted(mistakes, key=lambda mistake: -mistake.severity)


def draw_ground_truth(image: np.ndarray, intrinsics: Intrinsics, mistake: Mistake) -> None:
    """Draw the edges of the mistake's ground truth, if it has one, on the RGB `image` in place."""
    _draw_edges(image, intrinsics, mistake.reference, mistake.T_ground_truth, GROUND_TRUTH_COLOR)


def draw_mistake_crop(frame: Frame, mistake: Mistake) -> np.ndarray:
    """Draw the estimate and the ground truth on a (CROP_SIZE, CROP_SIZE, 3) crop of a frame without lens distortion."""
    reference = mistake.reference
    T = mistake.T_estimate if mistake.T_ground_truth is None else mistake.T_ground_truth
    assert reference is not None and T is not None
    x, y, z = transform_points(T, reference.mesh.center)
    z = max(z, reference.diameter)
    focal_length = CROP_SIZE * z / (CROP_SPAN_DIAMETERS * reference.diameter)
    cx = CROP_SIZE / 2 - focal_length * x / z
    cy = CROP_SIZE / 2 - focal_length * y / z
    intrinsics = Intrinsics(focal_length, focal_length, cx, cy, CROP_SIZE, CROP_SIZE)
    frame_to_crop = intrinsics.as_matrix() @ np.linalg.inv(frame.intrinsics.as_matrix())
    image = cv2.warpAffine(frame.rgb, frame_to_crop[:2], (CROP_SIZE, CROP_SIZE))
    draw_ground_truth(image, intrinsics, mistake)
    _draw_edges(image, intrinsics, reference, mistake.T_estimate, ESTIMATE_COLOR)
    return image


def _describe_false_pose(
    pose: ScoredPose, instance: GroundTruthInstance | None, is_duplicate: bool, reference: ReferenceObject | None
) -> Mistake:
    severity = 1 + pose.score
    if instance is None or reference is None:
        description = f"Accepted a pose with score {pose.score:.2f} where its object is absent."
        return Mistake(severity, description, reference, pose.T_camera_object, None)
    description = (
        f"Accepted a {'second' if is_duplicate else 'wrong'} pose of {_format_instance(instance, reference)}: "
        f"{_format_error(pose, instance, reference)}."
    )
    return Mistake(severity, description, reference, pose.T_camera_object, instance.T_camera_object)


def _describe_miss(
    target: GroundTruthInstance, candidates: Sequence[DiscardedPose], reference: ReferenceObject
) -> Mistake:
    severity = 1 if target.visible_fraction is None else target.visible_fraction
    subject = f"Missed {_format_instance(target, reference)}"
    if not candidates:
        return Mistake(severity, f"{subject}: no pose was proposed.", reference, None, target.T_camera_object)
    pose, reason = min(
        candidates, key=lambda candidate: reference.compute_add(candidate.pose.T_camera_object, target.T_camera_object)
    )
    description = f"{subject}: the nearest pose was rejected as {reason}, {_format_error(pose, target, reference)}."
    return Mistake(severity, description, reference, pose.T_camera_object, target.T_camera_object)


def _format_instance(instance: GroundTruthInstance, reference: ReferenceObject) -> str:
    distance = np.linalg.norm(transform_points(instance.T_camera_object, reference.mesh.center))
    visibility = "" if instance.visible_fraction is None else f", {instance.visible_fraction:.0%} visible"
    return f"object {instance.object_id} ({distance:.2f} m away{visibility})"


def _format_error(pose: ScoredPose, instance: GroundTruthInstance, reference: ReferenceObject) -> str:
    transforms = (pose.T_camera_object, instance.T_camera_object)
    distance_mm, angle_degrees = compute_error_magnitudes(reference.compute_axis_errors(*transforms))
    add_mm = reference.compute_add(*transforms) * MM_PER_METER
    return f"score {pose.score:.2f}, error {distance_mm:.1f} mm and {angle_degrees:.1f}°, ADD {add_mm:.1f} mm"


def _draw_edges(
    image: np.ndarray, intrinsics: Intrinsics, reference: ReferenceObject | None, T: np.ndarray | None, color: Color
) -> None:
    """Draw the silhouette and the inner depth edges, which distinguish a flipped pose with the same silhouette."""
    if reference is not None and T is not None:
        depth = render_depth(reference.mesh, T, intrinsics)
        depth_steps = np.abs(cv2.Laplacian(depth, cv2.CV_32F))  # Unlike the gradient, it ignores steep planes.
        image[depth_steps > EDGE_DEPTH_DIAMETERS * reference.diameter] = color
