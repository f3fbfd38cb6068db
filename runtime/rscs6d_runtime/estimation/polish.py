"""The host side of the polish stage, which refines accepted poses at full resolution."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..backends.base import Tensors
from ..bundle import tensor_names
from ..object_info import ObjectInfo
from ..pose import Pose, convert_from_graph_pose, convert_to_graph_pose, get_pose_context


def polish_poses(
    poses: Sequence[Pose], objects: Sequence[ObjectInfo], run_stage: Callable[[str, Tensors], Tensors]
) -> list[Pose]:
    """Polish the poses of the loaded frame in one batch. Their order, scores and track ids are unchanged.

    Args:
        poses: Poses from the refine stage. They are returned as they are if the model has no polish stage, or if the
            frame has no depth.
        objects: The model's objects.
        run_stage: Runs a stage on the loaded frame.
    """
    rgbd_offsets = [get_pose_context(pose).rgbd_offset for pose in poses]
    if not poses or any(offset is None for offset in rgbd_offsets):
        return list(poses)
    object_ids = [info.id for info in objects]
    inputs = {
        tensor_names.PRIOR_POSES: np.array([convert_to_graph_pose(pose) for pose in poses], np.float32),
        tensor_names.OBJECT_INDICES: np.array([object_ids.index(pose.object_id) for pose in poses], np.int32),
        tensor_names.APPLIED_RGBD_OFFSET: np.array(rgbd_offsets, np.float32),
    }
    outputs = run_stage(tensor_names.POLISH_STAGE, inputs)
    return list(map(_apply_result, poses, outputs[tensor_names.POSES], outputs[tensor_names.INFORMATION_MATRICES]))


def _apply_result(pose: Pose, T_camera_center: np.ndarray, information: np.ndarray) -> Pose:
    if not np.isfinite(T_camera_center.sum() + information.sum()):
        return pose
    return replace(
        pose,
        T_camera_object=convert_from_graph_pose(T_camera_center, pose.object),
        _context=replace(get_pose_context(pose), information=information),
    )
