"""The sample programs with a trained model on rendered video."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from rscs6d import HandEye, Placement, PoseEstimator, PoseTracker, frame_from_ros, write_hand_eye
from rscs6d_scenes.rendering.view import VGA_INTRINSICS
from tests.support.box_poses import make_transform
from tests.support.rendered_video import CAMERA_DISTANCE, R_CAMERA_WORLD, VideoRenderer, is_correct, make_world_pose
from tests.support.ros_bags import make_camera_info, make_image
from tests.support.software_camera import SoftwareCamera

pytestmark = pytest.mark.slow

SAMPLES_DIRECTORY = Path(__file__).parents[2] / "samples"
VISION_MSGS_DEFINITIONS = {  # vision_msgs 4, as in ROS 2 Humble.
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "Detection3D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox3D bbox\nstring id",
    "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
}


@pytest.fixture(scope="module")
def estimator(trained_bundle):
    return PoseEstimator(trained_bundle)


@pytest.fixture(scope="module")
def renderer(estimator):
    return VideoRenderer(estimator.objects[0])


@pytest.fixture(scope="module")
def labeled_frame(renderer):
    frame, (T_ground_truth,) = renderer.render_frame(0, make_world_pose())
    return frame, T_ground_truth


@pytest.fixture(scope="module")
def recording_path(renderer, labeled_frame, tmp_path_factory):
    """Two frames with one object, then an empty frame."""
    object_frame, _ = labeled_frame
    empty_frame, _ = renderer.render_frame(2)
    images = [(frame.rgb, frame.depth) for frame in (object_frame, object_frame, empty_frame)]
    camera = SoftwareCamera(
        color=VGA_INTRINSICS, depth=VGA_INTRINSICS, T_color_depth=np.eye(4), depth_scale=object_frame.depth_scale
    )
    return str(camera.write_recording(tmp_path_factory.mktemp("samples") / "recording.db3", images))


def load_sample(file_name):
    return runpy.run_path(str(SAMPLES_DIRECTORY / file_name))


def test_camera_app_prints_tracked_poses(trained_bundle, recording_path, capsys):
    load_sample("camera_app.py")["main"](trained_bundle, recording_path)
    assert ["#1: score" in line for line in capsys.readouterr().out.splitlines()] == [True, True, False]


def test_pick_loop_picks_in_base_frame_until_empty(
    trained_bundle, estimator, recording_path, labeled_frame, tmp_path, capsys
):
    _, T_ground_truth = labeled_frame
    sample = load_sample("pick_loop.py")
    T_camera_base = make_transform(translation=(0, 0, CAMERA_DISTANCE))
    T_camera_base[:3, :3] = R_CAMERA_WORLD
    T_base_camera = np.linalg.inv(T_camera_base)
    T_hand_camera = np.linalg.inv(sample["PrintingRobot"]().move_to_viewpoint()) @ T_base_camera
    statistics = {"held_out_mm": 0, "held_out_degrees": 0, "uncertainty_mm": 0, "pairs": 0, "outliers": ()}
    write_hand_eye(tmp_path / "hand_eye.json", HandEye(mount="eye-in-hand", T_hand_camera=T_hand_camera, **statistics))
    arguments = (trained_bundle, tmp_path / "hand_eye.json", recording_path)
    table_height = -0.79 * estimator.objects[0].diameter

    sample["main"](*arguments, bin_box=(0, 0, table_height + 0.06, 0.16, 0.16, 0.12))

    first_line, _, last_line = capsys.readouterr().out.splitlines()
    expected_position = (T_base_camera @ T_ground_truth)[:3] @ (0.029, 0.033, 0.01, 1)
    printed_position = np.array(first_line.split("[")[1].split("]")[0].split(), float)
    assert printed_position == pytest.approx(expected_position, abs=0.005)
    assert last_line == "The bin is empty."
    with pytest.raises(SystemExit, match="not_recognized"):
        sample["main"](*arguments, bin_box=(0, 0, table_height + 0.04, 0.16, 0.16, 0.14), attempts=1)
    with pytest.raises(SystemExit, match="not_recognized"):
        sample["main"](*arguments, bin_box=(0.3, 0, table_height + 0.04, 0.5, 0.16, 0.14), attempts=3)
    assert capsys.readouterr().out.count("taking another frame") == 2


def test_ros2_node_messages_round_trip(estimator, labeled_frame):
    frame, T_ground_truth = labeled_frame
    sample = load_sample("ros2/rscs6d_ros/rscs6d_ros/messages.py")
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for name, definition in VISION_MSGS_DEFINITIONS.items():
        typestore.register(get_types_from_msg(definition, f"vision_msgs/msg/{name}"))
    color = make_image(9.5, "optical", frame.rgb, "rgb8")
    depth = make_image(9.5, "optical", frame.depth_metres(), "32FC1")
    poses = PoseTracker(estimator)(frame_from_ros(color, depth, make_camera_info("optical", VGA_INTRINSICS)))
    (pose,) = poses
    assert is_correct(pose, T_ground_truth)

    def round_trip(message):
        return typestore.deserialize_cdr(typestore.serialize_cdr(message, message.__msgtype__), message.__msgtype__)

    (detection,) = round_trip(sample["create_detection_array"](poses, color.header, typestore.types.get)).detections
    stamped_transform = round_trip(sample["create_stamped_transform"](pose, color.header, typestore.types.get))
    (result,) = detection.results
    T = pose.T_camera_object
    assert (detection.id, result.hypothesis.class_id, stamped_transform.header.frame_id) == ("1", pose.name, "optical")
    for position in (result.pose.pose.position, stamped_transform.transform.translation):
        assert (position.x, position.y, position.z) == pytest.approx(T[:3, 3])
    for quaternion in (result.pose.pose.orientation, stamped_transform.transform.rotation):
        assert (quaternion.x, quaternion.y, quaternion.z, quaternion.w) == pytest.approx(Placement(T).quaternion_xyzw)
    assert detection.bbox.center.position.z == pytest.approx((T @ (*pose.object.center, 1))[2])
