"""A simulated robot empties rendered bins through the TCP protocol, and each pick is judged against the true scene.

    python benchmarks/cell_simulation.py BUNDLE [--bin-count 20] [--no-exact-floor] [--no-tolerance] [--no-depth-noise]

The bundle must be a model of the demo bracket with a polish stage. Each frame has a new draw of training's lighting and
sensor models, including a depth scale error. The hand-eye calibration and the workspace are exact.

The robot sees only the server's responses, and takes each frame from a viewpoint that differs by a few degrees. After
--max-attempts requests without a pick it shakes the bin, which drops the remaining parts again, at most --max-shakes
times a bin. It prints one line of JSON for each bin, and the totals. The exit status is 1 unless 95% of the parts are
picked, every grasp is within 2 mm and 2° of the true one, none collides, and "empty" is reported only for an empty bin.
"""

import logging
import tempfile
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import cyclopts
import numpy as np
import trimesh
from cell_scene import CONVENTION, T_BASE_WORLD, BinScene, LineClient, write_cell

import rscs6d
from rscs6d.console import print_json
from rscs6d_runtime.geometry.robot_conventions import decode_robot_pose
from rscs6d_runtime.geometry.transforms import transform_points
from rscs6d_runtime.serving.cell_file import CellConfig, read_cell_file
from rscs6d_runtime.serving.status import CellStatus

MIN_PICKED_FRACTION = 0.95
MAX_ERROR_MM = 2
MAX_ERROR_DEGREES = 2
WRONG_POSE_DEGREES = 30
"""An inaccurate grasp with a larger error is also counted as a wrong pose."""
MAX_HOLDING_ERROR_MM = 5
"""With a larger error than this or MAX_HOLDING_TILT_DEGREES, the suction cup does not hold, and the part stays."""
MAX_HOLDING_TILT_DEGREES = 10
CUP_COMPLIANCE_METERS = 0.005
"""The length of the tool's tip that may penetrate the grasped part. The grasp error measures that penetration."""
WALL_POINT_COUNT = 100_000
UNIT_CUBE_POINTS = trimesh.sample.sample_surface(trimesh.creation.box(), WALL_POINT_COUNT, seed=0)[0]
TOLERANCE_TOML = "position_tolerance = 1\nrotation_tolerance_degrees = 1.5\nmax_approach_degrees = 25\n"
"""The margins are for errors that a fit cannot observe, such as the sensor's dilation, which raises a steep face."""


class Verdict(NamedTuple):
    """One executed pick, compared with the true scene."""

    part_index: int
    error_mm: float
    error_degrees: float
    """The whole rotation, including that about the cup's axis."""
    tilt_degrees: float
    """The error of the approach direction alone."""
    collides: bool


@dataclass
class Totals:
    """The outcomes of one or more bins."""

    part_count: int = 0
    picked_count: int = 0
    confirmed_empty_count: int = 0
    false_empty_count: int = 0
    shake_count: int = 0
    status_counts: Counter[str] = field(default_factory=Counter)
    verdicts: list[Verdict] = field(default_factory=list)

    def add_totals(self, other: "Totals") -> None:
        """Add each field of `other`."""
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def build_report(self) -> dict:
        """Summarize the outcomes as JSON-serializable values."""
        rows = [(verdict.error_mm, verdict.error_degrees, verdict.tilt_degrees) for verdict in self.verdicts]
        errors = np.reshape(rows, (-1, 3))
        percentiles = np.percentile(errors, (50, 95, 100), axis=0).round(2) if len(errors) else np.zeros((0, 3))
        inaccurate_count = int((errors[:, :2] > (MAX_ERROR_MM, MAX_ERROR_DEGREES)).any(axis=1).sum())
        collision_count = sum(verdict.collides for verdict in self.verdicts)
        fault_count = inaccurate_count + collision_count + self.false_empty_count
        return {
            **{name: value for name, value in vars(self).items() if name != "verdicts"},
            "inaccurate_count": inaccurate_count,
            "wrong_pose_count": int((errors[:, 1] > WRONG_POSE_DEGREES).sum()),
            "collision_count": collision_count,
            "error_mm_p50_p95_max": percentiles[:, 0],
            "error_degrees_p50_p95_max": percentiles[:, 1],
            "tilt_degrees_p50_p95_max": percentiles[:, 2],
            "passed": fault_count == 0 and self.picked_count >= MIN_PICKED_FRACTION * self.part_count,
        }


class SimulatedCamera:
    """Renders the scene as it is when the server triggers a frame."""

    def __init__(self, scene: BinScene, depth_noise: bool) -> None:
        self.rng = np.random.default_rng(0)
        self._scene = scene
        self._depth_noise = depth_noise

    def read(self, after: float) -> rscs6d.Frame:
        """Render a frame."""
        return replace(self._scene.render_frame(self.rng, self._depth_noise), timestamp=time.monotonic())


def main(
    bundle: Path,
    /,
    *,
    bin_count: int = 20,
    part_count: int = 15,
    max_attempts: int = 5,
    max_shakes: int = 5,
    exact_floor: bool = True,
    tolerance: bool = True,
    depth_noise: bool = True,
    seed: int = 0,
) -> None:
    """Empty `bin_count` bins of `part_count` parts."""
    logging.disable(logging.WARNING)
    scene = BinScene(bundle)
    camera = SimulatedCamera(scene, depth_noise)
    totals = Totals()
    with tempfile.TemporaryDirectory() as directory:
        cell_path = write_cell(
            Path(directory), bundle, has_exact_floor=exact_floor, gripper_toml=TOLERANCE_TOML if tolerance else ""
        )
        config = read_cell_file(cell_path)
        with rscs6d.open_cell_server(cell_path, camera) as server, closing(LineClient(server.tcp_port)) as client:
            for bin_index in range(bin_count):
                camera.rng = np.random.default_rng((seed, bin_index))
                scene.fill_bin(camera.rng, part_count)
                bin_totals = empty_bin(client, scene, config, camera.rng, max_attempts, max_shakes)
                print_json({"bin_index": bin_index, **bin_totals.build_report()})
                totals.add_totals(bin_totals)
    report = totals.build_report()
    options = {"exact_floor": exact_floor, "tolerance": tolerance, "depth_noise": depth_noise}
    print_json({"bin_count": bin_count, **options, **report})
    raise SystemExit(0 if report["passed"] else 1)


def empty_bin(
    client: LineClient,
    scene: BinScene,
    config: CellConfig,
    rng: np.random.Generator,
    max_attempts: int,
    max_shakes: int,
) -> Totals:
    """Request and execute picks until the status is "empty", or neither new viewpoints nor shaking remove a part."""
    totals = Totals(part_count=len(scene.T_world_objects))
    failure_count = 0
    while failure_count < max_attempts or totals.shake_count < max_shakes:
        if failure_count == max_attempts:
            scene.fill_bin(rng, len(scene.T_world_objects))
            totals.shake_count += 1
            failure_count = 0
        scene.move_camera(rng)
        code, grasp_index, tool_pose = client.request_pick(scene.flange_pose)
        totals.status_counts[CellStatus(code).label] += 1
        failure_count += 1
        if code == CellStatus.EMPTY:
            totals.false_empty_count = int(bool(scene.T_world_objects))
            totals.confirmed_empty_count = 1 - totals.false_empty_count
            break
        if code != CellStatus.OK:
            continue
        T_world_tool = np.linalg.inv(T_BASE_WORLD) @ decode_robot_pose(tool_pose, CONVENTION)
        verdict = judge_pick(scene, T_world_tool, config.grasps[grasp_index], config.gripper)
        totals.verdicts.append(verdict)
        if verdict.error_mm <= MAX_HOLDING_ERROR_MM and verdict.tilt_degrees <= MAX_HOLDING_TILT_DEGREES:
            del scene.T_world_objects[verdict.part_index]
            totals.picked_count += 1
            failure_count = 0
    return totals


def judge_pick(scene: BinScene, T_world_tool: np.ndarray, grasp: rscs6d.Grasp, gripper: rscs6d.Gripper) -> Verdict:
    """Compare a tool pose with the nearest true grasp, and test the tool's approach against every true surface."""
    if not scene.T_world_objects:
        return Verdict(part_index=-1, error_mm=1000, error_degrees=180, tilt_degrees=180, collides=False)
    T_tool_world = np.linalg.inv(T_world_tool)
    T_tool_objects = T_tool_world @ np.array(scene.T_world_objects)
    T_errors = T_tool_objects @ grasp.T_object_tool
    distances = np.linalg.norm(T_errors[:, :3, 3], axis=1)
    part_index = int(distances.argmin())
    error_degrees = np.degrees(np.linalg.norm(rscs6d.Placement(T_errors[part_index]).rotation_vector))
    tilt_degrees = np.degrees(np.arccos(T_errors[part_index, 2, 2].clip(-1, 1)))

    surfaces = [transform_points(T, scene.surface_points) for T in T_tool_objects]
    surfaces[part_index] = surfaces[part_index][surfaces[part_index][:, 2] < -CUP_COMPLIANCE_METERS]
    surfaces += [transform_points(T_tool_world @ T, UNIT_CUBE_POINTS) for T in scene.T_world_walls]
    collides = _intersects_floor(T_world_tool, gripper) or any(_intersects_tool(points, gripper) for points in surfaces)
    return Verdict(part_index, 1000 * distances[part_index], error_degrees, tilt_degrees, bool(collides))


def _intersects_floor(T_world_tool: np.ndarray, gripper: rscs6d.Gripper) -> bool:
    """Return whether the lowest point of any cylinder is below the floor."""
    cosine = abs(T_world_tool[2, 2])
    sine = np.hypot(*T_world_tool[2, :2])
    return any(
        T_world_tool[2] @ (*cylinder.center, 1) < cosine * cylinder.length / 2 + sine * cylinder.radius
        for cylinder in gripper.cylinders
    )


def _intersects_tool(points: np.ndarray, gripper: rscs6d.Gripper) -> bool:
    """Return whether any of the (n, 3) tool-frame points is in the volume that the cylinders sweep."""
    reach = max(np.hypot(*cylinder.center[:2]) + cylinder.radius for cylinder in gripper.cylinders)
    points = points[(np.abs(points[:, 0]) < reach) & (np.abs(points[:, 1]) < reach)]
    for cylinder in gripper.cylinders:
        x, y, z = (points - cylinder.center).T
        is_within_length = (z < cylinder.length / 2) & (z > -cylinder.length / 2 - gripper.approach_distance)
        if (is_within_length & (x * x + y * y < cylinder.radius**2)).any():
            return True
    return False


if __name__ == "__main__":
    cyclopts.run(main)
