"""Pick planning: from the poses of a frame to ranked, collision-free tool poses."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..estimation.workspace import compute_box_pose
from ..frame import Frame
from ..object_info import ObjectInfo
from ..pose import Pose, Poses
from .collision import CollisionScene
from .depth_correction import measure_depth_correction
from .grasps import ExpandedGrasps, Grasp, expand_grasps
from .gripper import Gripper
from .occupancy import diagnose_missing_poses
from .picks import BlockedPart, BlockReason, Pick, Picks, PickStatus
from .swept_volume import build_swept_volume
from .uncertainty import compute_fit_covariance, compute_grasp_uncertainty

MIN_UNCOVERED_VISIBILITY = 0.9
"""A part with at least this `visible_share` counts as uncovered."""
MIN_CONTACT_GAP_MM = 2
MAX_CONTACT_GAP_MM = 6
CONTACT_GAP_RESIDUALS = 4
"""The tip of a contact shape is exempt from the depth test over this many times the pose's `residual`."""

_MIN_PART_DISTANCE = 0.05
_ANGLE_DECIMALS = 3
"""Approach angles that agree to this many decimals of a degree are ordered as in `grasps`."""


class _Candidate(NamedTuple):
    """A tool pose within the approach limit."""

    expanded_index: int
    approach_degrees: float
    probe_reason: BlockReason | None
    """The collision that the test of the probes found."""


def plan_picks(poses: Poses, frame: Frame, grasps: Sequence[Grasp], gripper: Gripper, max_picks: int = 3) -> Picks:
    """Select a collision-free grasp for each of the topmost parts.

    Each grasp is expanded over its object's symmetries. The gripper, with its clearance and its straight approach, must
    stay within the space that the camera saw to be free, and within the walls of `poses.workspace`. The
    uncertainty of the tool pose must be within the gripper's tolerance.

    Args:
        poses: The result of the estimator or the tracker. Its `workspace` is the bin.
        frame: The frame of `poses`.
        grasps: The tool poses that hold each object, as from `read_grasps`.
        gripper: The collision model, as from `read_gripper`.
        max_picks: Planning stops at this number of picks. They are alternatives: take a new frame after executing one.

    Returns:
        The picks, uncovered and high parts first, with a status that explains an empty result.
    """
    grasps = tuple(grasps)
    _validate_arguments(poses, frame, grasps, max_picks)
    is_axisymmetric = build_swept_volume(gripper, MAX_CONTACT_GAP_MM / 1000).is_axisymmetric
    objects = {*poses.objects, *(pose.object for pose in poses)}
    grasps_by_object = {info: expand_grasps(grasps, info, is_axisymmetric) for info in objects}
    _validate_grasp_objects(grasps, grasps_by_object)
    T_camera_box = _locate_workspace(poses, frame)
    depth = frame.depth_metres()
    if depth is None:
        return Picks(status=PickStatus.BLIND, message="The frame has no depth, which collision checking needs.")
    if not poses:
        return diagnose_missing_poses(poses, depth, frame.intrinsics, T_camera_box)

    correction = None
    if poses.workspace is not None and poses.workspace.has_exact_floor and T_camera_box is not None:
        correction = measure_depth_correction(poses, depth, frame.intrinsics, poses.workspace, T_camera_box)
    T_camera_objects = np.array([pose.T_camera_object for pose in poses])
    centers = np.einsum("nij,nj->ni", T_camera_objects[:, :3], [(*pose.object.center, 1) for pose in poses])
    if correction is not None:
        T_camera_objects[:, :3, 3] += (correction - 1) * centers
    transforms = dict(zip(poses, T_camera_objects, strict=True))

    part_distance = max(centers[:, 2].max(), _MIN_PART_DISTANCE)
    scene = CollisionScene(depth, frame.intrinsics, part_distance, poses.workspace, T_camera_box, correction or 1)
    candidates: dict[Pose, list[_Candidate]] = {}
    for info, expanded in grasps_by_object.items():
        object_transforms = {pose: T for pose, T in transforms.items() if pose.object == info}
        candidates |= _list_candidates(object_transforms, expanded, scene, gripper)
    picks = []
    blocked = []
    for pose in _rank_poses(poses, centers @ scene.up):
        result = _select_pick(pose, transforms[pose], candidates[pose], grasps_by_object[pose.object], scene, gripper)
        if isinstance(result, Pick):
            picks.append(result)
        else:
            blocked.append(BlockedPart(pose, result))
        if len(picks) == max_picks:
            break
    status, message = (PickStatus.OK, "A part can be picked.") if picks else _diagnose_blocked_parts(blocked)
    if poses.workspace is not None and poses.workspace.has_exact_floor and correction is None:
        message += " The depth scale is not corrected: the floor is hidden, or not at the workspace's bottom face."
    return Picks(
        status=status, message=message, picks=tuple(picks), blocked=tuple(blocked), depth_correction=correction
    )


def _validate_arguments(poses: Poses, frame: Frame, grasps: tuple[Grasp, ...], max_picks: int) -> None:
    if not isinstance(poses, Poses):
        raise InputError(
            f"poses is a {type(poses).__name__}. Pass the estimator's result. "
            "To plan for some of its poses, pass dataclasses.replace(poses, accepted=...)."
        )
    if not isinstance(frame, Frame):
        raise InputError(f"frame is a {type(frame).__name__}. Pass a Frame, whose depth is in host memory.")
    if not grasps or not all(isinstance(grasp, Grasp) for grasp in grasps):
        raise InputError("grasps must be a sequence of at least one Grasp. Pass the result of read_grasps(path).")
    if max_picks < 1:
        raise InputError(f"max_picks must be at least 1, got {max_picks}.")


def _validate_grasp_objects(grasps: tuple[Grasp, ...], grasps_by_object: dict[ObjectInfo, ExpandedGrasps]) -> None:
    names = ", ".join(sorted(info.name for info in grasps_by_object))
    if len(grasps_by_object) > 1 and any(grasp.object is None for grasp in grasps):
        raise InputError(f"A grasp has no object, but several objects are searched for. Set it to one of {names}.")
    if grasps_by_object and not any(len(expanded.grasp_indices) for expanded in grasps_by_object.values()):
        raise InputError(f"No grasp is for a searched object: the first is for {grasps[0].object!r}. Use {names}.")


def _locate_workspace(poses: Poses, frame: Frame) -> np.ndarray | None:
    """Return the 4×4 `T_camera_box` of `poses.workspace`; None without one."""
    if poses.workspace is None:
        return None
    T_camera_box = compute_box_pose(poses.workspace, frame.T_base_camera)
    camera_height = np.linalg.inv(T_camera_box)[2, 3] + poses.workspace.size[2] / 2
    if camera_height <= 0:
        raise InputError(
            f"The camera is {-camera_height:.3g} m below the workspace's floor. "
            "The z axis of T_base_box must point from the floor to the rim. Check it, and frame.T_base_camera."
        )
    return T_camera_box


def _rank_poses(poses: Poses, heights: np.ndarray) -> list[Pose]:
    """Sort the uncovered parts by descending height, followed by the others by descending visibility."""
    visibilities = [min(pose.visible_share, MIN_UNCOVERED_VISIBILITY) for pose in poses]
    return [poses[index] for index in np.lexsort((-heights, np.negative(visibilities))).tolist()]


def _list_candidates(
    transforms: Mapping[Pose, np.ndarray], expanded: ExpandedGrasps, scene: CollisionScene, gripper: Gripper
) -> dict[Pose, list[_Candidate]]:
    """List the candidates of each pose by ascending angle, and test all probes in one batch.

    `transforms` has the corrected `T_camera_object` of the poses of one object.
    """
    poses = list(transforms)
    T_camera_object = np.array(list(transforms.values())).reshape(-1, 4, 4)
    cosines = -scene.up @ T_camera_object[:, :3, :3] @ expanded.T_object_tool[:, :3, 2].T
    degrees = np.degrees(np.arccos(cosines.clip(-1, 1))).round(_ANGLE_DECIMALS)
    rows, columns = np.nonzero(degrees <= gripper.max_approach_degrees)
    order = degrees[rows, columns].argsort(kind="stable")
    rows = rows[order]
    columns = columns[order]
    # The volume with the largest contact gap is a subset of every other.
    volume = build_swept_volume(gripper, MAX_CONTACT_GAP_MM / 1000)
    reasons = scene.test_probes(volume, T_camera_object[rows] @ expanded.T_object_tool[columns])
    candidates: dict[Pose, list[_Candidate]] = {pose: [] for pose in poses}
    all_candidates = map(_Candidate, columns.tolist(), degrees[rows, columns].tolist(), reasons)
    for row, candidate in zip(rows.tolist(), all_candidates, strict=True):
        candidates[poses[row]].append(candidate)
    return candidates


def _select_pick(
    pose: Pose,
    T_camera_object: np.ndarray,
    candidates: list[_Candidate],
    expanded: ExpandedGrasps,
    scene: CollisionScene,
    gripper: Gripper,
) -> Pick | BlockReason:
    """Return the first candidate that is within the tolerance and collision-free or, if there is none, the reason."""
    if not candidates:
        return BlockReason.APPROACH_ANGLE if len(expanded.grasp_indices) else BlockReason.NO_GRASP
    volume = build_swept_volume(gripper, _compute_contact_gap(pose))
    covariance = None
    reasons = []
    for index, approach_degrees, probe_reason in candidates:
        if probe_reason is not None:
            reasons.append(probe_reason)
            continue
        T_object_tool = expanded.T_object_tool[index]
        covariance = compute_fit_covariance(pose) if covariance is None else covariance
        uncertainty = compute_grasp_uncertainty(covariance, T_object_tool[:3, 3] - pose.object.center)
        if not uncertainty.is_within_tolerance(gripper, pose.object):
            reasons.append(BlockReason.UNCERTAIN_POSE)
            continue
        reason = scene.test_volume(volume, T_camera_object @ T_object_tool)
        if reason is None:
            grasp_index = int(expanded.grasp_indices[index])
            is_corrected = (T_camera_object != pose.T_camera_object).any()
            return Pick(
                pose=replace(pose, T_camera_object=T_camera_object) if is_corrected else pose,
                grasp=expanded.grasps[grasp_index],
                grasp_index=grasp_index,
                T_object_tool=T_object_tool.copy(),
                approach_degrees=approach_degrees,
                approach_distance=gripper.approach_distance,
                position_uncertainty=uncertainty.position,
                rotation_uncertainty_degrees=uncertainty.rotation_degrees,
            )
        reasons.append(reason)
    return BlockReason.UNCERTAIN_POSE if BlockReason.UNCERTAIN_POSE in reasons else reasons[0]


def _compute_contact_gap(pose: Pose) -> float:
    """Compute the distance in meters by which depth noise and pose error can raise the part's measured surface."""
    gap_mm = CONTACT_GAP_RESIDUALS * 1000 * pose.residual if math.isfinite(pose.residual) else 0
    return min(max(math.ceil(gap_mm), MIN_CONTACT_GAP_MM), MAX_CONTACT_GAP_MM) / 1000


def _diagnose_blocked_parts(blocked: Sequence[BlockedPart]) -> tuple[PickStatus, str]:
    """Return the status and the message of a frame in which every part is blocked."""
    counts = Counter(part.reason for part in blocked).most_common()
    summary = ", ".join(f"{reason}: {count}" for reason, count in counts)
    pose = next((part.pose for part in blocked if part.reason is BlockReason.UNCERTAIN_POSE), None)
    if pose is None:
        advice = "Change the view, shake the bin or add grasps."
        return PickStatus.NOT_REACHABLE, f"No recognized part has a collision-free grasp ({summary}). {advice}"
    position, degrees = compute_grasp_uncertainty(compute_fit_covariance(pose), np.zeros(3))
    return PickStatus.UNCERTAIN, (
        f"No reachable grasp is within the gripper's tolerance ({summary}). The center of the topmost such part is "
        f"uncertain by {1000 * position:.1f} mm and {degrees:.1f} degrees. Take another frame, from a closer or "
        "different viewpoint, or raise position_tolerance and rotation_tolerance_degrees."
    )
