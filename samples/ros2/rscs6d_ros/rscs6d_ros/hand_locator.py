"""The robot hand's pose from TF, for a camera on the hand."""

import numpy as np
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import Image
from tf2_ros import Buffer, TransformException, TransformListener

from .messages import create_transform_matrix
from .request_error import RequestError


class HandLocator:
    """Looks up `hand_frame` in `base_frame`."""

    def __init__(self, node: Node, base_frame: str, hand_frame: str, timeout_seconds: float) -> None:
        self._base_frame = base_frame
        self._hand_frame = hand_frame
        self._timeout = Duration(seconds=timeout_seconds)
        self._buffer = Buffer()
        self._listener = TransformListener(self._buffer, node)

    def look_up_hand_pose(self, image: Image) -> np.ndarray:
        """Return the 4×4 `T_base_hand` at the stamp of `image`."""
        stamp = Time.from_msg(image.header.stamp)
        try:
            stamped_transform = self._buffer.lookup_transform(self._base_frame, self._hand_frame, stamp, self._timeout)
        except TransformException as error:
            raise RequestError(
                "transform_unavailable",
                f"TF has no pose of hand_frame {self._hand_frame!r} in base_frame {self._base_frame!r}: {error}",
            ) from None
        position = stamped_transform.transform.translation
        rotation = stamped_transform.transform.rotation
        return create_transform_matrix(
            (position.x, position.y, position.z), (rotation.x, rotation.y, rotation.z, rotation.w)
        )
