"""Pick parts until the bin is empty. Replace `PrintingRobot` with your robot's driver.

python samples/pick_loop.py part.rscs6d hand_eye.json [recording.db3] [--tool tool.toml] [--bin X Y Z SX SY SZ]
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rscs6d import (
    Pick,
    PickStatus,
    Placement,
    PoseEstimator,
    RealSenseCamera,
    Rscs6dError,
    WorkspaceBox,
    plan_picks,
    read_grasps,
    read_gripper,
    read_hand_eye,
)

DEMO_TOOL_PATH = Path(__file__).with_name("suction_tool.toml")


class PrintingRobot:
    """A stub driver that prints its commands."""

    def move_to_viewpoint(self, attempt_index: int = 0) -> np.ndarray:
        """Move the camera above the bin, wait until the robot is stationary, and return `T_base_hand`.

        Use another viewpoint for each `attempt_index`, and shake the bin before the last if your cell can.
        """
        return np.array([[1, 0, 0, 0.4], [0, -1, 0, 0], [0, 0, -1, 0.6], [0, 0, 0, 1]])

    def execute_pick(self, pick: Pick) -> None:
        """Move to `pick.T_base_approach`, move linearly to `pick.T_base_tool`, grip, and retract the same way."""
        tool = Placement(pick.T_base_tool)
        print(f"pick at xyz {tool.position.round(4)} m, rotation vector {tool.rotation_vector.round(4)}")


def create_workspace(bin_box: Sequence[float]) -> WorkspaceBox:
    """Create a bin that is aligned with the base frame, from its center and its inner size in meters."""
    T_base_box = np.eye(4)
    T_base_box[:3, 3] = bin_box[:3]
    return WorkspaceBox(T_base_box, bin_box[3:])


def main(
    bundle: str,
    hand_eye: str,
    recording: str | None = None,
    picks: int = 10,
    tool: str | Path = DEMO_TOOL_PATH,
    bin_box: Sequence[float] | None = None,
    attempts: int = 5,
) -> None:
    """Execute the best pick of each frame, at most `picks` times. Exit with an error after `attempts` misses."""
    estimator = PoseEstimator(bundle)
    calibration = read_hand_eye(hand_eye)
    grasps = read_grasps(tool)
    gripper = read_gripper(tool)
    workspace = None if bin_box is None else create_workspace(bin_box)
    robot = PrintingRobot()
    with RealSenseCamera(recording) as camera:
        pick_count = 0
        miss_count = 0
        while pick_count < picks:
            camera.T_base_camera = calibration.camera_in_base(robot.move_to_viewpoint(miss_count))
            # A frame captured while the robot was moving would not match T_base_camera.
            frame = camera.read(after=time.monotonic() if camera.live else None).aligned()
            plan = plan_picks(estimator(frame, workspace=workspace), frame, grasps, gripper, max_picks=1)
            if plan.status is PickStatus.EMPTY:
                print(plan.message)
                return
            if plan.status is PickStatus.OK:
                robot.execute_pick(plan[0])
                pick_count += 1
                miss_count = 0
                continue
            miss_count += 1
            if miss_count >= attempts:
                raise SystemExit(f"{plan.status}: {plan.message}")
            print(f"{plan.status}: taking another frame")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("hand_eye", help="a file from `rscs6d calibrate hand-eye`")
    parser.add_argument("recording", nargs="?", help="a .bag or .db3 file to read instead of the live camera")
    parser.add_argument("--picks", type=int, default=10, help="the maximum number of picks")
    parser.add_argument("--attempts", type=int, default=5, help="stop after this many successive frames without a pick")
    parser.add_argument("--tool", default=DEMO_TOOL_PATH, help="grasps and gripper; by default for the demo bracket")
    parser.add_argument(
        "--bin",
        dest="bin_box",
        type=float,
        nargs=6,
        metavar=("X", "Y", "Z", "SX", "SY", "SZ"),
        help="the bin's center in the base frame and its inner size, in meters; needed to detect an empty bin",
    )
    try:
        main(**vars(parser.parse_args()))
    except Rscs6dError as error:
        raise SystemExit(str(error)) from error
