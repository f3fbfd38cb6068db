"""Conversions between rscs6d's results and ROS messages."""

import re
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

import numpy as np

from rscs6d import Placement, Pose, Poses, decode_robot_pose

MessageTypeLookup = Callable[[str], Any]
"""Returns the class of a message name such as "geometry_msgs/msg/Pose"."""


def import_message_type(name: str) -> Any:
    """Import rclpy's class for a message name such as "geometry_msgs/msg/Pose"."""
    package_name, _, class_name = name.split("/")
    return getattr(import_module(f"{package_name}.msg"), class_name)


def create_transform_matrix(position: Iterable[float], quaternion_xyzw: Iterable[float]) -> np.ndarray:
    """Create a 4×4 transform from a position in meters and a unit quaternion."""
    *vector_part, scalar_part = quaternion_xyzw
    return decode_robot_pose([*position, scalar_part, *vector_part], "abb", "m")  # ABB's order is scalar first.


def create_pose_array(transforms: Iterable[np.ndarray], header: Any, get_type: MessageTypeLookup) -> Any:
    """Create a geometry_msgs/PoseArray from 4×4 transforms."""
    return get_type("geometry_msgs/msg/PoseArray")(header=header, poses=[_create_pose(T, get_type) for T in transforms])


def create_detection_array(poses: Poses, header: Any, get_type: MessageTypeLookup) -> Any:
    """Create the vision_msgs/Detection3DArray of one frame."""
    detections = [_create_detection(pose, header, get_type) for pose in poses]
    return get_type("vision_msgs/msg/Detection3DArray")(header=header, detections=detections)


def create_stamped_transform(pose: Pose, header: Any, get_type: MessageTypeLookup) -> Any:
    """Create the TF from the camera's optical frame to a frame named `<object>_<track id>`, such as `bracket_3`."""
    placement = pose.in_camera
    transform = get_type("geometry_msgs/msg/Transform")(
        translation=_create_vector(get_type("geometry_msgs/msg/Vector3"), placement.position),
        rotation=_create_vector(get_type("geometry_msgs/msg/Quaternion"), placement.quaternion_xyzw),
    )
    child_frame_id = re.sub(r"\W", "_", f"{pose.name}_{pose.track_id}", flags=re.ASCII)
    return get_type("geometry_msgs/msg/TransformStamped")(
        header=header, child_frame_id=child_frame_id, transform=transform
    )


def _create_detection(pose: Pose, header: Any, get_type: MessageTypeLookup) -> Any:
    """Create a Detection3D whose result is the pose of the CAD frame, and whose box is centered on the object."""
    result = get_type("vision_msgs/msg/ObjectHypothesisWithPose")(
        hypothesis=get_type("vision_msgs/msg/ObjectHypothesis")(class_id=pose.name, score=float(pose.score)),
        pose=get_type("geometry_msgs/msg/PoseWithCovariance")(
            pose=_create_pose(pose.T_camera_object, get_type), covariance=np.zeros(36)
        ),
    )
    T_object_box = np.eye(4)
    T_object_box[:3, 3] = pose.object.center
    box = get_type("vision_msgs/msg/BoundingBox3D")(
        center=_create_pose(pose.T_camera_object @ T_object_box, get_type),
        size=_create_vector(get_type("geometry_msgs/msg/Vector3"), pose.object.size),
    )
    return get_type("vision_msgs/msg/Detection3D")(header=header, results=[result], bbox=box, id=str(pose.track_id))


def _create_pose(T: np.ndarray, get_type: MessageTypeLookup) -> Any:
    placement = Placement(T)
    return get_type("geometry_msgs/msg/Pose")(
        position=_create_vector(get_type("geometry_msgs/msg/Point"), placement.position),
        orientation=_create_vector(get_type("geometry_msgs/msg/Quaternion"), placement.quaternion_xyzw),
    )


def _create_vector(message_type: Any, components: Any) -> Any:
    """Create a message with the fields x, y, z and, for four components, w."""
    return message_type(**dict(zip("xyzw", map(float, components), strict=False)))
