"""Time `plan_picks` on rendered bins of boxes.

python benchmarks/pick_planning.py [--bin-count 10] [--part-count 20] [--exact-floor]
"""

from dataclasses import replace
from functools import partial

import cyclopts
import numpy as np
from box_piles import (
    PARALLEL_GRASPS,
    PARALLEL_GRIPPER,
    SUCTION_GRASPS,
    SUCTION_GRIPPER,
    VGA_CAMERA,
    WORKSPACE,
    add_depth_noise,
    render_bin,
    sample_pile,
)
from timing import measure_median_ms

from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.picking.planner import plan_picks

CAMERAS = (VGA_CAMERA, Intrinsics(915, 915, 639.5, 359.5, 1280, 720))
TOOLS = {"suction": (SUCTION_GRASPS, SUCTION_GRIPPER), "parallel": (PARALLEL_GRASPS, PARALLEL_GRIPPER)}
DEPTH_NOISE_STD = 0.0005
DEPTH_SCALE = 0.001
REPEAT_COUNT = 9


def main(bin_count: int = 10, part_count: int = 20, exact_floor: bool = False) -> None:
    """Print the median and the maximum, over `bin_count` bins of `part_count` poses, of each bin's median duration."""
    print("| Image | Gripper | Median ms | Slowest bin, ms | Picks per bin |\n|---|---|---|---|---|")
    for intrinsics in CAMERAS:
        rng = np.random.default_rng(0)
        scenes = []
        for _ in range(bin_count):
            poses, frame = render_bin(sample_pile(rng, part_count), intrinsics=intrinsics)
            depth = np.rint(add_depth_noise(rng, frame.depth, DEPTH_NOISE_STD) / DEPTH_SCALE).astype(np.uint16)
            poses = replace(poses, workspace=replace(WORKSPACE, has_exact_floor=exact_floor))
            scenes.append((poses, replace(frame, depth=depth, depth_scale=DEPTH_SCALE)))
        for name, tool in TOOLS.items():
            calls = [partial(plan_picks, *scene, *tool) for scene in scenes]
            pick_counts = [len(call()) for call in calls]
            durations = [measure_median_ms(call, REPEAT_COUNT) for call in calls]
            print(
                f"| {intrinsics.width}×{intrinsics.height} | {name} | {np.median(durations):.1f} | "
                f"{max(durations):.1f} | {np.mean(pick_counts):.1f} |"
            )


if __name__ == "__main__":
    cyclopts.run(main)
