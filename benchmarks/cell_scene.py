"""The simulated cell that the cell benchmarks share: a bin of demo brackets, a suction tool and a camera on the hand.

The world frame has its origin at the center of the bin's floor, with z up.
"""

import socket
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from rendered_bin import BinConfig, RenderedBin, create_transform

import rscs6d
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_runtime.geometry.robot_conventions import encode_robot_pose
from rscs6d_runtime.geometry.symmetry import Vector3
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.target_object import TargetObject

LOOPBACK_ADDRESS = "127.0.0.1"
SOCKET_TIMEOUT_SECONDS = 60
CONVENTION = "kuka"

# Lengths are meters.
BIN_SIZE = (0.36, 0.27, 0.11)
BIN_CONFIG = BinConfig(
    size=BIN_SIZE,
    camera_distance=0.55,
    part_color=(0.75, 0.75, 0.72),
    candidate_position_count=12,
    max_tilt_degrees=15,
)

TOOL_TOML = """
units = "mm"
grasps = [
    { position = [40, 27.5, 0], approach = [0, 0, 1] },
    { position = [18, 27.5, 0], approach = [0, 0, 1] },
    { position = [62, 27.5, 0], approach = [0, 0, 1] },
    { position = [28, 30, 10], approach = [0, 0, -1] },
    { position = [62, 9, 10], approach = [0, 0, -1] },
    { position = [5, 27.5, 52], approach = [0, 0, -1] },
    { position = [0, 27.5, 26], approach = [1, 0, 0] },
    { position = [0, 27.5, 42], approach = [1, 0, 0] },
    { position = [10, 30, 44], approach = [-1, 0, 0] },
    { position = [80, 27.5, 5], approach = [-1, 0, 0] },
    { position = [22, 0, 16], approach = [0, 1, 0] },
    { position = [5, 55, 26], approach = [0, -1, 0] },
    { position = [40, 55, 5], approach = [0, -1, 0] },
]

[gripper]
clearance = 2
cylinders = [
    { radius = 4, length = 40, center = [0, 0, -20] },
    { radius = 6, length = 100, center = [0, 0, -90] },
    { radius = 30, length = 60, center = [0, 0, -170] },
]
"""


T_BASE_WORLD = create_transform((0, 0, 0.4), (0.6, 0.1, -0.05))
T_HAND_CAMERA = create_transform((0.05, -0.1, 1.5), (0.03, -0.06, 0.08))


class BinScene(RenderedBin):
    """A bin of brackets under a camera on the robot's hand.

    Attributes:
        flange_pose: The robot's pose, in CONVENTION.
    """

    def __init__(self, bundle: Path, size: Vector3 = BIN_SIZE) -> None:
        target = TargetObject(read_bundle(bundle).manifest.objects[0], create_demo_mesh())
        super().__init__(target, replace(BIN_CONFIG, size=size))

    def move_camera(self, rng: np.random.Generator) -> None:
        """Move the robot to a random viewpoint whose optical axis passes through the world origin."""
        super().move_camera(rng)
        T_base_hand = T_BASE_WORLD @ np.linalg.inv(T_HAND_CAMERA @ self.T_camera_world)
        self.flange_pose = encode_robot_pose(T_base_hand, CONVENTION).tolist()

    def render_frame(self, rng: np.random.Generator, depth_noise: bool = True) -> rscs6d.Frame:
        """Render the bin, with depth that is exactly registered to color."""
        view = self.render_view(rng, rgbd_offset=np.zeros(2))
        if depth_noise:
            return view.as_frame()
        return rscs6d.Frame(rgb=view.rgb, depth=view.ground_truth_depth, intrinsics=view.intrinsics)


class LineClient:
    """A connection to a port on the loopback interface."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((LOOPBACK_ADDRESS, port), SOCKET_TIMEOUT_SECONDS)
        self.stream = self.socket.makefile("rb")
        self._request_id = 0

    def request_pick(self, flange_pose: list[float]) -> tuple[int, int, list[float]]:
        """Send PICK, and return the status code, the grasp index and the tool pose."""
        self._request_id = (self._request_id + 1) % 10_000
        self.socket.sendall(f"PICK {self._request_id} {' '.join(map(str, flange_pose))}\n".encode())
        request_id, code, _, grasp_index, *tool_pose = self.stream.readline().strip(b"()\n").split(b",")
        if int(request_id) != self._request_id:
            raise RuntimeError(f"The response has id {int(request_id)}, expected {self._request_id}.")
        return int(code), int(grasp_index), list(map(float, tool_pose))

    def close(self) -> None:
        """Close the connection."""
        self.stream.close()
        self.socket.close()


def write_cell(
    directory: Path, bundle: Path, size: Vector3 = BIN_SIZE, has_exact_floor: bool = False, gripper_toml: str = ""
) -> Path:
    """Write the cell's files, with free loopback ports and `gripper_toml` added, and return the cell file's path."""
    errors = {"held_out_mm": 0.0, "held_out_degrees": 0.0, "uncertainty_mm": 0.0}
    hand_eye = rscs6d.HandEye(mount="eye-in-hand", T_hand_camera=T_HAND_CAMERA, pairs=0, outliers=(), **errors)
    rscs6d.write_hand_eye(directory / "hand_eye.json", hand_eye)
    (directory / "tool.toml").write_text(TOOL_TOML + gripper_toml, encoding="utf-8")
    T_base_box = T_BASE_WORLD @ create_transform((0, 0, 0), (0, 0, size[2] / 2))
    cell_text = f"""
        bundles = [{msgspec.json.encode(str(bundle.absolute())).decode()}]
        hand_eye = "hand_eye.json"
        grasps = "tool.toml"
        gripper = "tool.toml"
        robot.convention = "{CONVENTION}"
        workspace.pose = {encode_robot_pose(T_base_box, CONVENTION).tolist()}
        workspace.size = {[1000 * length for length in size]}
        workspace.has_exact_floor = {str(has_exact_floor).lower()}
        http.port = 0
        tcp.port = 0
    """
    (directory / "cell.toml").write_text(cell_text, encoding="utf-8")
    return directory / "cell.toml"
