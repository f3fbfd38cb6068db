"""A search of one frame that spends seconds: low thresholds, and four rotations of the image."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from rscs6d_models.torch_backend import TorchBackend
from rscs6d_runtime.estimation.search_thresholds import SearchThresholds
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.pose import Pose, Poses

from ..runs.run import Run

ROTATION_COUNT = 4
T_ROTATED_CAMERA = np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
"""From a frame's camera to that of `rotate_frame`'s result."""
THOROUGH_THRESHOLDS = SearchThresholds(
    min_detection_score=0.03, primary_detection_score=0.03, primary_score_ratio=0, min_hypothesis_logit=-math.inf
)
MIN_CANDIDATE_SCORE = 0.01
"""Verification has refuted a pose with a lower score."""


def search_rotated_frames(run: Run, frame: Frame, thread_pool: Executor) -> list[list[Pose]]:
    """Search each rotation of an aligned `frame` independently. The networks' errors differ between rotations.

    Returns:
        For each rotation, the poses that verification has not refuted. Only their `T_camera_object` refers to `frame`.
    """
    return list(thread_pool.map(partial(_search_rotated_frame, run, frame), range(ROTATION_COUNT)))


def list_unrefuted_poses(result: Poses) -> list[Pose]:
    """List the accepted poses, and the rejected ones that were refined and have at least MIN_CANDIDATE_SCORE."""
    rejected = [rejection.pose for rejection in result.rejected]
    return [*result, *(pose for pose in rejected if pose.verified and pose.score >= MIN_CANDIDATE_SCORE)]


def rotate_frame(frame: Frame) -> Frame:
    """Rotate the images of an aligned `frame` counterclockwise by 90°, which is exact for a camera that rolls."""
    old = frame.intrinsics
    k1, k2, p1, p2, *higher_orders = old.distortion
    distortion = (k1, k2, -p2, p1, *higher_orders)
    return Frame(
        rgb=np.ascontiguousarray(np.rot90(frame.rgb)),
        depth=np.ascontiguousarray(np.rot90(np.asarray(frame.depth))),
        depth_scale=frame.depth_scale,
        intrinsics=Intrinsics(old.fy, old.fx, old.cy, old.width - 1 - old.cx, old.height, old.width, distortion),
    )


def _search_rotated_frame(run: Run, frame: Frame, rotation_index: int) -> list[Pose]:
    for _ in range(rotation_index):
        frame = rotate_frame(frame)
    estimator = run.create_estimator_on_backend(TorchBackend(run.model), search_thresholds=THOROUGH_THRESHOLDS)
    T_camera_rotated = np.linalg.matrix_power(T_ROTATED_CAMERA.T, rotation_index)
    return [
        replace(pose, T_camera_object=T_camera_rotated @ pose.T_camera_object)
        for pose in list_unrefuted_poses(estimator(frame))
    ]
