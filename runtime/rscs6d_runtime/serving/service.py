"""The part of the server that both protocols have in common: from a flange pose to picks."""

import copy
import itertools
import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..errors import InputError
from ..frame import Frame
from ..geometry.robot_conventions import METERS_PER_UNIT, decode_robot_pose, encode_robot_poses
from ..picking.grasps import expand_grasps
from ..picking.picks import Picks
from ..picking.planner import plan_picks
from .bundle_set import BundleSet
from .capture import FrameCapture, TriggeredCamera
from .cell_file import CellConfig
from .failed_frames import FailedFrameStore
from .messages import Health, PickResponse, RobotPick, create_response
from .metrics import CellMetrics
from .status import CellStatus, RequestError

logger = logging.getLogger(__name__)

MAX_PENDING_REQUEST_COUNT = 8

# A flange whose distance from the base is outside this range is in the wrong unit, or an uninitialized variable.
_MIN_FLANGE_DISTANCE_METERS = 0.01
_MAX_FLANGE_DISTANCE_METERS = 30

CameraPoseFunction = Callable[[np.ndarray | None], np.ndarray]
"""`HandEye.camera_in_base`: from `T_base_hand` to `T_base_camera`."""


class CellService:
    """Answers requests on the event loop, with capture and inference on a worker thread.

    Attributes:
        config: The cell.
        metrics: The counters and histograms.
    """

    def __init__(
        self,
        config: CellConfig,
        bundles: BundleSet,
        camera: TriggeredCamera,
        compute_camera_pose: CameraPoseFunction,
        version: str,
    ) -> None:
        _validate_grasps(config, bundles)
        self.config = config
        self.version = version
        self._bundles = bundles
        self._compute_camera_pose = compute_camera_pose
        self._failed_frames = FailedFrameStore(config.failed_frame_directory, config.max_failed_frame_count)
        self._capture = FrameCapture(camera)
        self._pending_count = 0
        self.metrics = CellMetrics(version, bundles.bundle_ids, lambda: not self._capture.error_message)

    async def request_picks(self, flange_pose: Sequence[float] | None) -> PickResponse:
        """Capture a new frame and plan picks in it.

        Raises:
            RequestError: The request is invalid, the server is busy, the camera is unavailable, or inference failed.
        """
        T_base_camera = self._locate_camera(flange_pose)
        if self._pending_count >= MAX_PENDING_REQUEST_COUNT:
            raise RequestError(CellStatus.BUSY, f"{self._pending_count} requests are in progress. Try again later.")
        self._pending_count += 1
        try:
            return await self._capture.process_new_frame(partial(self._process_frame, T_base_camera))
        finally:
            self._pending_count -= 1

    async def check_health(self) -> Health:
        """Check that the camera delivers frames."""
        await self._capture.refresh_health()
        error_message = self._capture.error_message
        return Health(
            status=(CellStatus.CAMERA_UNAVAILABLE if error_message else CellStatus.OK).label,
            message=error_message,
            version=self.version,
            bundle_ids=self._bundles.bundle_ids,
            object_names=self._bundles.object_names,
            convention=self.config.convention,
            units=self.config.units,
        )

    def record_response(self, response: PickResponse, client_address: str) -> None:
        """Count and log a response."""
        self.metrics.count_response(response.status)
        level = logging.WARNING if response.code >= CellStatus.CAMERA_UNAVAILABLE else logging.INFO
        logger.log(level, "%s: %s. %s", client_address, response.status, response.message)

    def close(self) -> None:
        """Stop the threads, after the inference and the writes that are in progress."""
        self._capture.close()
        self._failed_frames.close()

    def _locate_camera(self, flange_pose: Sequence[float] | None) -> np.ndarray:
        try:
            return self._compute_camera_pose(None if flange_pose is None else self._decode_flange_pose(flange_pose))
        except InputError as error:
            raise RequestError(CellStatus.INVALID_REQUEST, f"Invalid flange pose: {error}") from None

    def _decode_flange_pose(self, flange_pose: Sequence[float]) -> np.ndarray:
        T_base_hand = decode_robot_pose(flange_pose, self.config.convention, self.config.units)
        distance = math.hypot(*T_base_hand[:3, 3].tolist())
        if not _MIN_FLANGE_DISTANCE_METERS <= distance <= _MAX_FLANGE_DISTANCE_METERS:
            raise InputError(f"it is {distance:.3g} m from the base. Send its position in {self.config.units}.")
        return T_base_hand

    def _process_frame(self, T_base_camera: np.ndarray, frame: Frame, capture_seconds: float) -> PickResponse:
        self.metrics.record_duration("capture", capture_seconds)
        # `dataclasses.replace` would validate the images again.
        frame = copy.copy(frame)
        object.__setattr__(frame, "T_base_camera", T_base_camera)
        try:
            response = self._plan_response(frame)
        except InputError as error:  # Such as a flange pose that puts the camera below the workspace.
            raise RequestError(CellStatus.INVALID_REQUEST, str(error)) from None
        except Exception as error:  # One frame's failure must not stop the cell.
            logger.exception("Cannot process a frame.")
            self._failed_frames.store_frame(frame, CellStatus.INTERNAL_ERROR)
            raise RequestError(CellStatus.INTERNAL_ERROR, f"{type(error).__name__}: {error}") from None
        if response.code not in (CellStatus.OK, CellStatus.EMPTY):
            self._failed_frames.store_frame(frame, CellStatus(response.code))
        return response

    def _plan_response(self, frame: Frame) -> PickResponse:
        start_time = time.perf_counter()
        poses = self._bundles.estimate_poses(frame, self.config.workspace)
        estimate_end_time = time.perf_counter()
        picks = plan_picks(poses, frame, self.config.grasps, self.config.gripper)
        plan_end_time = time.perf_counter()
        self.metrics.record_duration("estimate", estimate_end_time - start_time)
        self.metrics.record_duration("plan", plan_end_time - estimate_end_time)
        return create_response(CellStatus[picks.status.name], picks.message, self._convert_picks(picks))

    def _convert_picks(self, picks: Picks) -> list[RobotPick]:
        if not picks:
            return []
        T = np.array([(pick.T_base_tool, pick.T_base_approach) for pick in picks])
        tool_poses = encode_robot_poses(T[:, 0], self.config.convention, self.config.units).tolist()
        approach_positions = (T[:, 1, :3, 3] / METERS_PER_UNIT[self.config.units]).tolist()
        return [
            RobotPick(
                object_index=self._bundles.object_names.index(pick.pose.name),
                object_name=pick.pose.name,
                grasp_index=pick.grasp_index,
                grasp_name=pick.grasp.name,
                score=float(pick.pose.score),
                tool_pose=tool_pose,
                approach_pose=approach_position + tool_pose[3:],
            )
            for pick, tool_pose, approach_position in zip(picks, tool_poses, approach_positions, strict=True)
        ]


def _validate_grasps(config: CellConfig, bundles: BundleSet) -> None:
    """Check the grasps against the objects, so that a mistake fails at startup and not per request."""
    grasp_indices = [set(expand_grasps(config.grasps, info, False).grasp_indices.tolist()) for info in bundles.objects]
    if not any(grasp_indices):
        raise InputError(f"No grasp is for an object of the bundles. Set object to one of {bundles.object_names}.")
    for first, second in itertools.combinations(grasp_indices, 2):
        if first & second:
            raise InputError(
                f"grasps[{min(first & second)}] applies to several objects. Set its object to one of the names "
                f"{bundles.object_names}."
            )
