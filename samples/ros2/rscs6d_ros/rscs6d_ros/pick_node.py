"""The node that plans picks on request."""

import json
import threading
from dataclasses import replace
from functools import partial

from geometry_msgs.msg import PoseArray
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.executors import MultiThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from rscs6d import (
    InputError,
    Picks,
    Rscs6dError,
    WorkspaceBox,
    __version__,
    plan_picks,
    read_grasps,
    read_gripper,
    read_hand_eye,
)

from .camera_subscriber import CameraSubscriber, ImagePair, get_stamp_seconds
from .messages import create_pose_array, create_transform_matrix, import_message_type
from .node_setup import declare_parameter, load_estimator, require_parameter, run_node
from .request_error import RequestError

MAX_CLOCK_OFFSET_SECONDS = 0.05
"""An image whose stamp is further in the future is from another clock, so its exposure time is unknown."""
THREAD_COUNT = 3
"""One each for the service, the images and TF. A request blocks its thread while it waits for the other two."""


class PickNode(Node):
    """Answers std_srvs/Trigger on `~/plan_picks`, and publishes the tool poses on `~/picks`."""

    def __init__(self, **node_options: object) -> None:
        super().__init__("rscs6d_picks", **node_options)
        self._hand_eye = read_hand_eye(require_parameter(self, "hand_eye"))
        self._grasps = read_grasps(require_parameter(self, "grasps"))
        self._gripper = read_gripper(require_parameter(self, "gripper"))
        self._base_frame = require_parameter(self, "base_frame")
        self._workspace = _read_workspace(self)
        self._timeout_seconds = declare_parameter(self, "timeout_seconds", 5.0)
        if not 0 < self._timeout_seconds < threading.TIMEOUT_MAX:
            raise InputError(f"timeout_seconds must be finite and > 0, got {self._timeout_seconds}.")
        self._hand_locator = None
        if self._hand_eye.mount == "eye-in-hand":
            from .hand_locator import HandLocator  # A fixed camera does not need tf2_ros.

            hand_frame = require_parameter(self, "hand_frame")
            self._hand_locator = HandLocator(self, self._base_frame, hand_frame, self._timeout_seconds)
        self._estimator = load_estimator(self)

        self._latest_pair: ImagePair | None = None
        self._pair_condition = threading.Condition()
        self._camera = CameraSubscriber(self, self._store_pair)
        self._publisher = self.create_publisher(PoseArray, "~/picks", 10)
        service_group = MutuallyExclusiveCallbackGroup()
        self.create_service(Trigger, "~/plan_picks", self._handle_request, callback_group=service_group)

    def _store_pair(self, pair: ImagePair) -> None:
        if max(map(get_stamp_seconds, (pair.color, pair.depth))) > self._get_time_seconds() + MAX_CLOCK_OFFSET_SECONDS:
            return
        with self._pair_condition:
            self._latest_pair = pair
            self._pair_condition.notify_all()

    def _handle_request(self, _request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        header = Header(frame_id=self._base_frame, stamp=self.get_clock().now().to_msg())
        tool_poses = []
        try:
            pair = self._wait_for_pair(after=self._get_time_seconds())
            header.stamp = pair.depth.header.stamp
            picks = self._plan_picks(pair)
            tool_poses = [pick.T_base_tool for pick in picks]
            result = picks.as_dict()
        except (RequestError, Rscs6dError) as error:
            status = error.status if isinstance(error, RequestError) else "error"
            result = {"status": status, "message": str(error), "picks": [], "blocked": []}
        self.get_logger().info(f"{result['status']}: {result['message']}")
        # A failure publishes an empty array, so that no subscriber keeps the previous picks.
        self._publisher.publish(create_pose_array(tool_poses, header, import_message_type))
        metadata = {"frame_id": self._base_frame, "bundle_id": self._estimator.bundle_id, "version": __version__}
        response.success = bool(tool_poses)
        response.message = json.dumps(result | metadata)
        return response

    def _wait_for_pair(self, after: float) -> ImagePair:
        def has_new_pair() -> bool:
            pair = self._latest_pair
            return pair is not None and min(map(get_stamp_seconds, (pair.color, pair.depth))) > after

        with self._pair_condition:
            self._latest_pair = None  # Its stamp may exceed `after` if the simulation time was reset.
            if self._pair_condition.wait_for(has_new_pair, self._timeout_seconds):
                return self._latest_pair
        raise RequestError(
            "camera_unavailable",
            f"No color and depth pair stamped after the request arrived within {self._timeout_seconds:g} s. Check "
            f"the topics {', '.join(self._camera.topic_names)}, and that their stamps are on this node's clock.",
        )

    def _plan_picks(self, pair: ImagePair) -> Picks:
        T_base_hand = self._hand_locator.look_up_hand_pose(pair.depth) if self._hand_locator else None
        frame = replace(self._camera.decode_frame(pair), T_base_camera=self._hand_eye.camera_in_base(T_base_hand))
        return plan_picks(self._estimator(frame, workspace=self._workspace), frame, self._grasps, self._gripper)

    def _get_time_seconds(self) -> float:
        return self.get_clock().now().nanoseconds * 1e-9


def _read_workspace(node: Node) -> WorkspaceBox:
    position = require_parameter(node, "workspace.position", Parameter.Type.DOUBLE_ARRAY)
    quaternion_xyzw = declare_parameter(node, "workspace.quaternion_xyzw", [0.0, 0.0, 0.0, 1.0])
    size = require_parameter(node, "workspace.size", Parameter.Type.DOUBLE_ARRAY)
    has_walls = declare_parameter(node, "workspace.has_walls", True)
    has_exact_floor = declare_parameter(node, "workspace.has_exact_floor", False)
    if (len(position), len(quaternion_xyzw)) != (3, 4):
        raise InputError(
            "workspace.position needs 3 values and workspace.quaternion_xyzw needs 4, "
            f"got {len(position)} and {len(quaternion_xyzw)}."
        )
    try:
        return WorkspaceBox(create_transform_matrix(position, quaternion_xyzw), tuple(size), has_walls, has_exact_floor)
    except InputError as error:
        raise InputError(f"The workspace parameters are invalid: {error}") from None


def main() -> None:
    """Run the node."""
    run_node(PickNode, partial(MultiThreadedExecutor, THREAD_COUNT))
