"""Subscription to an RGB-D camera's topics."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image

from rscs6d import Frame, frame_from_ros

MAX_SKEW_SECONDS = 0.016
"""The largest difference between the stamps of a color image and its depth image."""
_QUEUE_LENGTH = 5


class ImagePair(NamedTuple):
    """The messages of one frame."""

    color: Image
    depth: Image
    camera_info: CameraInfo


def get_stamp_seconds(image: Image) -> float:
    """Return the stamp of `image` in seconds."""
    return Time.from_msg(image.header.stamp).nanoseconds * 1e-9


class CameraSubscriber:
    """Subscribes to `color`, `depth` and `camera_info`, and calls `callback` with each pair of simultaneous images.

    Attributes:
        topic_names: The color, depth and camera info topics, after remapping.
    """

    def __init__(self, node: Node, callback: Callable[[ImagePair], None]) -> None:
        self._callback = callback
        self._color_queue: deque[Image] = deque(maxlen=_QUEUE_LENGTH)
        self._depth_queue: deque[Image] = deque(maxlen=_QUEUE_LENGTH)
        self._camera_info: CameraInfo | None = None
        keep_latest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        subscriptions = (
            node.create_subscription(Image, "color", self._receive_color, keep_latest),
            node.create_subscription(Image, "depth", self._receive_depth, keep_latest),
            node.create_subscription(CameraInfo, "camera_info", self._receive_camera_info, keep_latest),
        )
        self.topic_names = [subscription.topic_name for subscription in subscriptions]

    def decode_frame(self, pair: ImagePair) -> Frame:
        """Convert `pair` to a frame with aligned depth. The topic names determine whether the images are rectified."""
        color_topic, depth_topic, _ = self.topic_names
        frame = frame_from_ros(*pair, color_topic=color_topic, depth_topic=depth_topic)
        return frame if frame.depth_intrinsics is None else frame.aligned()

    def _receive_color(self, image: Image) -> None:
        self._color_queue.append(image)
        self._emit_newest_pair()

    def _receive_depth(self, image: Image) -> None:
        self._depth_queue.append(image)
        self._emit_newest_pair()

    def _receive_camera_info(self, camera_info: CameraInfo) -> None:
        self._camera_info = camera_info
        self._emit_newest_pair()

    def _emit_newest_pair(self) -> None:
        if self._camera_info is None:
            return
        for color in reversed(self._color_queue):
            for depth in reversed(self._depth_queue):
                if abs(get_stamp_seconds(color) - get_stamp_seconds(depth)) <= MAX_SKEW_SECONDS:
                    _discard_through(self._color_queue, color)
                    _discard_through(self._depth_queue, depth)
                    self._callback(ImagePair(color, depth, self._camera_info))
                    return


def _discard_through(queue: deque[Image], image: Image) -> None:
    """Remove `image` and the images that arrived before it."""
    while queue.popleft() is not image:
        pass
