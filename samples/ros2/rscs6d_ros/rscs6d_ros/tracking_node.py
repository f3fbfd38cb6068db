"""The node that publishes the tracked poses of every frame."""

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from tf2_ros import TransformBroadcaster
from vision_msgs.msg import Detection3DArray

from rscs6d import InputError, PoseTracker

from .camera_subscriber import CameraSubscriber, ImagePair
from .messages import create_detection_array, create_stamped_transform, import_message_type
from .node_setup import load_estimator, run_node

_ERROR_LOG_INTERVAL_SECONDS = 5.0


class TrackingNode(Node):
    """Publishes vision_msgs/Detection3DArray on `detections`, and one TF frame per track."""

    def __init__(self, **node_options: object) -> None:
        super().__init__("rscs6d", **node_options)
        self._tracker = PoseTracker(load_estimator(self))
        self._publisher = self.create_publisher(Detection3DArray, "detections", 10)
        self._broadcaster = TransformBroadcaster(self)
        self._camera = CameraSubscriber(self, self._publish_poses)

    def _publish_poses(self, pair: ImagePair) -> None:
        try:
            poses = self._tracker(self._camera.decode_frame(pair))
        except InputError as error:
            self.get_logger().error(f"Skipping a frame: {error}", throttle_duration_sec=_ERROR_LOG_INTERVAL_SECONDS)
            return
        header = pair.color.header
        self._publisher.publish(create_detection_array(poses, header, import_message_type))
        self._broadcaster.sendTransform([create_stamped_transform(pose, header, import_message_type) for pose in poses])


def main() -> None:
    """Run the node."""
    run_node(TrackingNode, SingleThreadedExecutor)
