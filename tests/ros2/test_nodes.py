"""The ROS 2 package under rclpy. `.ci/ros-tests` runs these tests.

PyPI's build of rclpy has no `launch`, `tf2_ros` or `vision_msgs`. The tests translate the launch file to arguments
themselves, and replace the other two with fakes.
"""

import json

# ruff: noqa: E402
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

rclpy = pytest.importorskip("rclpy", reason=".ci/ros-tests creates the environment")
if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.skip("DDS could reach a real robot; .ci/ros-tests creates a network namespace", allow_module_level=True)

from geometry_msgs.msg import PoseArray, TransformStamped
from rclpy.duration import Duration
from rclpy.executors import MultiThreadedExecutor, SingleThreadedExecutor
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger

import rscs6d
from rscs6d_runtime.bundle.archive import read_bundle
from tests.support import cells
from tests.support.cells import T_BASE_CAMERA, T_BASE_HAND, wait_until

pytestmark = pytest.mark.slow

PACKAGE_DIRECTORY = Path(__file__).parents[2] / "samples/ros2/rscs6d_ros"
TIMEOUT_SECONDS = 60
DRIVER_TOPICS = {
    "color": "/camera/camera/color/image_raw",
    "depth": "/camera/camera/aligned_depth_to_color/image_raw",
    "camera_info": "/camera/camera/color/camera_info",
}
WORKSPACE_PARAMETERS = {"position": [0.6, 0.1, 0.3], "size": [0.4, 0.4, 0.6], "has_walls": False}


class Peer:
    """A camera driver and a service client, on one node."""

    def __init__(self, frame):
        self.frame = frame
        self.stamp_offset_seconds = {"color": 0.0, "depth": 0.0}
        self.depth_frame_id = "optical"
        self.pose_arrays = []
        self.node = rclpy.create_node("peer")
        self.publishers = {
            name: self.node.create_publisher(CameraInfo if name == "camera_info" else Image, topic, 1)
            for name, topic in DRIVER_TOPICS.items()
        }
        self.client = self.node.create_client(Trigger, "/rscs6d_picks/plan_picks")
        self.subscription = self.node.create_subscription(PoseArray, "/rscs6d_picks/picks", self.pose_arrays.append, 10)
        self.timer = self.node.create_timer(0.1, self.publish_frame)

    def publish_frame(self):
        now = self.node.get_clock().now()
        intrinsics = self.frame.intrinsics
        size = {"width": intrinsics.width, "height": intrinsics.height}
        matrix = intrinsics.as_matrix()
        # P differs from K, so that the result depends on the topic names.
        projection = np.pad(matrix * [[1.2], [1.2], [1]], ((0, 0), (0, 1)))
        lens = {"k": matrix.ravel(), "p": projection.ravel(), "r": np.eye(3).ravel(), "d": list(intrinsics.distortion)}
        self.publishers["camera_info"].publish(CameraInfo(distortion_model="plumb_bob", **size, **lens))
        images = {"color": (self.frame.rgb, "rgb8"), "depth": (self.frame.depth_metres(), "32FC1")}
        for name, (pixels, encoding) in images.items():
            stamp = now + Duration(nanoseconds=round(1e9 * self.stamp_offset_seconds[name]))
            header = Header(stamp=stamp.to_msg(), frame_id=self.depth_frame_id if name == "depth" else "optical")
            image = Image(header=header, encoding=encoding, step=pixels[0].nbytes, **size)
            image.data.frombytes(pixels.tobytes())
            self.publishers[name].publish(image)

    def request_picks(self):
        """Return the response's success flag and decoded message, and the PoseArray that was published with it."""
        assert self.client.wait_for_service(TIMEOUT_SECONDS)
        wait_until(lambda: all(publisher.get_subscription_count() for publisher in self.publishers.values()))
        wait_until(self.subscription.get_publisher_count)
        self.pose_arrays.clear()
        future = self.client.call_async(Trigger.Request())
        wait_until(lambda: future.done() and self.pose_arrays)
        return future.result().success, json.loads(future.result().message), self.pose_arrays[0]


@contextmanager
def spin_in_thread(node, executor):
    executor.add_node(node)
    is_stopped = threading.Event()

    def spin_until_stopped():
        while not is_stopped.is_set():
            executor.spin_once(0.05)

    thread = threading.Thread(target=spin_until_stopped)
    thread.start()
    try:
        yield node
    finally:
        is_stopped.set()
        thread.join()
        executor.shutdown()
        node.destroy_node()


@pytest.fixture(scope="module")
def frame(trained_bundle):
    return read_bundle(trained_bundle).reference_frames[0]


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    command = [sys.executable, "-m", "colcon", "build", "--base-paths", PACKAGE_DIRECTORY]
    subprocess.run(command, cwd=workspace, check=True)
    return workspace / "install/rscs6d_ros"


@pytest.fixture
def peer(frame):
    rclpy.init()
    peer = Peer(frame)
    with spin_in_thread(peer.node, SingleThreadedExecutor()):
        yield peer
    rclpy.shutdown()


@pytest.fixture
def expected_picks(trained_bundle, frame, tmp_path):
    """The library's result for the cell of `write_parameters`."""
    (tmp_path / "expected.toml").write_text(cells.TOOL_TOML, encoding="utf-8")
    T_base_box = np.eye(4)
    T_base_box[:3, 3] = WORKSPACE_PARAMETERS["position"]
    workspace = rscs6d.WorkspaceBox(T_base_box, WORKSPACE_PARAMETERS["size"], has_walls=False)
    frame = rscs6d.Frame(
        rgb=frame.rgb, depth=frame.depth_metres(), intrinsics=frame.intrinsics, T_base_camera=T_BASE_CAMERA
    )
    poses = rscs6d.PoseEstimator(trained_bundle)(frame, workspace=workspace)
    tool_path = tmp_path / "expected.toml"
    picks = rscs6d.plan_picks(poses, frame, rscs6d.read_grasps(tool_path), rscs6d.read_gripper(tool_path))
    assert picks
    return picks


@pytest.fixture
def fake_tf(monkeypatch):
    """The state of a fake `tf2_ros`. The package is imported from its source directory."""
    state = SimpleNamespace(transform=None, lookups=[], broadcasts=[])

    def lookup_transform(target_frame, source_frame, time, timeout):
        state.lookups.append((target_frame, source_frame, time))
        if state.transform is None:
            raise LookupError(f"{source_frame} does not exist")
        return state.transform

    tf2_ros = SimpleNamespace(
        Buffer=lambda: SimpleNamespace(lookup_transform=lookup_transform),
        TransformException=LookupError,
        TransformListener=lambda buffer, node: None,
        TransformBroadcaster=lambda node: SimpleNamespace(sendTransform=state.broadcasts.append),
    )
    monkeypatch.setitem(sys.modules, "tf2_ros", tf2_ros)
    monkeypatch.syspath_prepend(PACKAGE_DIRECTORY)
    yield state
    for name in [name for name in sys.modules if name.startswith("rscs6d_ros")]:
        del sys.modules[name]


def write_parameters(directory, bundle, is_camera_fixed=True, **overrides):
    """Edit a copy of the package's parameter file, as a user does. An override of None removes the parameter."""
    cells.write_reference_cell(directory, bundle, **({"T_base_camera": T_BASE_CAMERA} if is_camera_fixed else {}))
    contents = yaml.safe_load((PACKAGE_DIRECTORY / "config/parameters.yaml").read_text(encoding="utf-8"))
    parameters = contents["/**"]["ros__parameters"]
    paths = {"bundle": bundle, "hand_eye": "hand_eye.json", "grasps": "tool.toml", "gripper": "tool.toml"}
    parameters |= {name: str(directory / path) for name, path in paths.items()}
    parameters["workspace"] |= WORKSPACE_PARAMETERS
    parameters |= {"timeout_seconds": float(TIMEOUT_SECONDS), **overrides}
    contents["/**"]["ros__parameters"] = {name: value for name, value in parameters.items() if value is not None}
    (directory / "parameters.yaml").write_text(yaml.safe_dump(contents), encoding="utf-8")
    return directory / "parameters.yaml"


def read_launch_file(path, parameter_path):
    """Return the executable's name and its arguments."""
    root = ElementTree.parse(path).getroot()
    variables = {arg.get("name"): arg.get("default") for arg in root.iter("arg")} | {"parameters": str(parameter_path)}

    def substitute_variables(text):
        return re.sub(r"\$\(var (\w+)\)", lambda match: variables[match[1]], text)

    node = root.find("node")
    arguments = ["--ros-args", "--params-file", substitute_variables(node.find("param").get("from"))]
    for remap in node.iter("remap"):
        arguments += ["-r", f"{remap.get('from')}:={substitute_variables(remap.get('to'))}"]
    return substitute_variables(node.get("exec")), arguments


def get_node_arguments(parameter_path):
    return read_launch_file(PACKAGE_DIRECTORY / "launch/rscs6d.launch.xml", parameter_path)[1]


@contextmanager
def start_installed_node(install_directory, parameter_path):
    launch_path = install_directory / "share/rscs6d_ros/launch/rscs6d.launch.xml"
    executable, arguments = read_launch_file(launch_path, parameter_path)
    command = [install_directory / "lib/rscs6d_ros" / executable, *arguments]
    (site_packages,) = install_directory.glob("lib/python*/site-packages")
    environment = os.environ | {"PYTHONPATH": str(site_packages)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def start_pick_node(parameter_path):
    module = import_module("rscs6d_ros.pick_node")
    node = module.PickNode(cli_args=get_node_arguments(parameter_path))
    return spin_in_thread(node, MultiThreadedExecutor(module.THREAD_COUNT))


def assert_picks_equal(result, pose_array, expected_picks):
    assert (result["status"], result["frame_id"], pose_array.header.frame_id) == ("ok", "base", "base")
    for pick, pose, expected in zip(result["picks"], pose_array.poses, expected_picks, strict=True):
        np.testing.assert_allclose(pick["T_base_tool"], expected.T_base_tool, atol=1e-4)
        placement = rscs6d.Placement(np.array(pick["T_base_tool"]))
        assert [getattr(pose.position, axis) for axis in "xyz"] == pytest.approx(placement.position)
        assert [getattr(pose.orientation, axis) for axis in "xyzw"] == pytest.approx(placement.quaternion_xyzw)


def test_installed_node_returns_library_picks(install_directory, peer, expected_picks, trained_bundle, tmp_path):
    with start_installed_node(install_directory, write_parameters(tmp_path, trained_bundle)) as process:
        success, result, pose_array = peer.request_picks()
        process.send_signal(signal.SIGINT)
        _, log = process.communicate(timeout=TIMEOUT_SECONDS)

    assert success
    assert_picks_equal(result, pose_array, expected_picks)
    assert result["bundle_id"] == read_bundle(trained_bundle).manifest.id
    assert result["bundle_id"] in log
    assert process.returncode == 0, log
    assert (install_directory / "share/ament_index/resource_index/packages/rscs6d_ros").is_file()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"grasps": None}, "The parameter grasps is not set"),
        ({"workspace": WORKSPACE_PARAMETERS | {"size": [400.0, 400.0, 600.0]}}, "Pass meters"),
        ({"workspace": WORKSPACE_PARAMETERS | {"size": [400, 400, 600]}}, "workspace.size"),
        ({"workspace": WORKSPACE_PARAMETERS | {"position": [0.6, 0.1]}}, "needs 3 values"),
    ],
)
def test_invalid_parameter_exits_with_one_line(overrides, message, install_directory, trained_bundle, tmp_path):
    with start_installed_node(install_directory, write_parameters(tmp_path, trained_bundle, **overrides)) as process:
        _, log = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 1
    assert message in log
    assert "Traceback" not in log


@pytest.mark.usefixtures("fake_tf")
@pytest.mark.parametrize(
    "offsets", [(-100.0, -100.0), (100.0, 100.0), (0.0, -0.05)], ids=["stale", "future", "unsynchronized"]
)
def test_images_with_invalid_stamps_give_no_picks(offsets, peer, trained_bundle, tmp_path):
    peer.stamp_offset_seconds = dict(zip(("color", "depth"), offsets, strict=True))
    peer.timer.timer_period_ns = 500_000_000
    with start_pick_node(write_parameters(tmp_path, trained_bundle, timeout_seconds=1.5)):
        success, result, pose_array = peer.request_picks()
    assert (success, result["status"], result["picks"], pose_array.poses) == (False, "camera_unavailable", [], [])
    assert DRIVER_TOPICS["depth"] in result["message"]


@pytest.mark.usefixtures("fake_tf")
def test_node_recovers_from_unaligned_depth(peer, trained_bundle, tmp_path):
    peer.depth_frame_id = "depth_optical"
    with start_pick_node(write_parameters(tmp_path, trained_bundle)):
        success, result, _ = peer.request_picks()
        assert (success, result["status"]) == (False, "error")
        assert "aligned to color" in result["message"]
        peer.depth_frame_id = "optical"
        assert peer.request_picks()[0]


def test_camera_on_hand_uses_tf_at_image_stamp(fake_tf, peer, expected_picks, trained_bundle, tmp_path):
    with start_pick_node(write_parameters(tmp_path, trained_bundle, is_camera_fixed=False)):
        success, result, _ = peer.request_picks()
        assert (success, result["status"]) == (False, "transform_unavailable")

        hand = rscs6d.Placement(T_BASE_HAND)
        fake_tf.transform = TransformStamped()
        translation = fake_tf.transform.transform.translation
        rotation = fake_tf.transform.transform.rotation
        translation.x, translation.y, translation.z = hand.position
        rotation.x, rotation.y, rotation.z, rotation.w = hand.quaternion_xyzw
        request_time = peer.node.get_clock().now()
        _, result, pose_array = peer.request_picks()

    assert_picks_equal(result, pose_array, expected_picks)
    image_time = Time.from_msg(pose_array.header.stamp)
    assert image_time > request_time
    assert fake_tf.lookups[-1] == ("base", "tool0", image_time)


def test_tracking_node_publishes_detections_and_tf(fake_tf, peer, frame, trained_bundle, tmp_path, monkeypatch):
    class FakeMessageModule:
        def __getattr__(self, name):
            return SimpleNamespace

    monkeypatch.setitem(sys.modules, "vision_msgs", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "vision_msgs.msg", FakeMessageModule())
    node_class = import_module("rscs6d_ros.tracking_node").TrackingNode
    detection_arrays = []

    class RecordingNode(node_class):
        def create_publisher(self, message_type, topic, *arguments):
            if topic == "detections":
                return SimpleNamespace(publish=detection_arrays.append)
            return super().create_publisher(message_type, topic, *arguments)

    node = RecordingNode(cli_args=get_node_arguments(write_parameters(tmp_path, trained_bundle)))
    with spin_in_thread(node, SingleThreadedExecutor()):
        wait_until(lambda: fake_tf.broadcasts)

    expected_poses = rscs6d.PoseTracker(rscs6d.PoseEstimator(trained_bundle))(frame)
    assert expected_poses
    for transform, detection, expected in zip(
        fake_tf.broadcasts[0], detection_arrays[0].detections, expected_poses, strict=True
    ):
        assert (transform.header.frame_id, transform.child_frame_id) == ("optical", f"{expected.name}_{detection.id}")
        position = [getattr(transform.transform.translation, axis) for axis in "xyz"]
        assert position == pytest.approx(expected.in_camera.position, abs=1e-4)
