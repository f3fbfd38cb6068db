import json
from dataclasses import replace

import numpy as np
import pytest

from rscs6d import InputError, PoseEstimator, evaluate, write_snapshot
from rscs6d.cli import main
from rscs6d_runtime.pose import FrameContext, Pose, PoseContext
from rscs6d_runtime.sources.base import IterableSource
from rscs6d_scenes.evaluation.repeatability import RepeatabilityAccumulator
from rscs6d_scenes.meshes.target_object import TargetObject
from tests.support.cylinder_poses import CYLINDER, CYLINDER_ID, INTRINSICS, make_pose
from tests.support.rendered_video import VideoRenderer, make_world_pose

POSE = Pose(
    object=TargetObject.from_mesh(CYLINDER.mesh, CYLINDER_ID, "cylinder", CYLINDER.symmetry).info,
    T_camera_object=make_pose(),
    score=1,
    residual=0,
    visible_share=1,
    verified=True,
    _context=PoseContext(CYLINDER.mesh.as_display_mesh(), FrameContext(INTRINSICS, None, None, None)),
)


def measure_repeatability(transforms_by_frame):
    accumulator = RepeatabilityAccumulator()
    for transforms in transforms_by_frame:
        accumulator.add_image(0, [replace(POSE, T_camera_object=T) for T in transforms])
    return accumulator.compute_repeatability()


def test_instances_are_separated_and_their_scatter_ignores_symmetry_and_gross_errors():
    rng = np.random.default_rng(0)
    depths_mm = rng.normal(500, 0.5, 40)
    frames = [[make_pose(0, z_mm, (0, 0, rng.uniform(-3, 3))), make_pose(150)] for z_mm in depths_mm]
    frames.insert(0, [make_pose(rotation_vector=(1.5, 0, 0))])
    repeatability = measure_repeatability(frames)
    noisy, exact = sorted(repeatability.instances, key=lambda instance: instance.T_camera_object[0, 3])
    assert (noisy.deviations.pose_count, noisy.frame_count, repeatability.other_pose_count) == (40, 41, 1)
    assert noisy.T_camera_object[2, 3] * 1000 == pytest.approx(depths_mm.mean())
    assert noisy.deviations.translation_mm.std == pytest.approx((0, 0, depths_mm.std(ddof=1)), abs=1e-6)
    assert noisy.deviations.rotation_degrees.total_p95 == pytest.approx(0, abs=1e-6)
    assert exact.deviations.translation_mm.total_p95 == pytest.approx(0, abs=1e-6)


def test_outlier_in_the_first_frame_does_not_split_an_instance():
    repeatability = measure_repeatability([make_pose(x_mm)] for x_mm in (9.5, *[-1, 1] * 10))
    assert [instance.deviations.pose_count for instance in repeatability.instances] == [21]


def test_moving_object_has_no_repeatability():
    repeatability = measure_repeatability([make_pose(4 * index)] for index in range(30))
    assert (repeatability.instances, repeatability.other_pose_count) == ((), 30)


def test_live_source_is_refused(trained_bundle):
    source = IterableSource([])
    source.live = True
    with pytest.raises(InputError, match="rscs6d record"):
        evaluate(trained_bundle, source)


@pytest.mark.slow
def test_command_measures_a_recording(trained_bundle, tmp_path, capsys):
    frame, _ = VideoRenderer(PoseEstimator(trained_bundle).objects[0]).render_frame(0, make_world_pose())
    for index, offset in enumerate((0, 0.004, 0, 0.004)):
        depth = np.where(frame.depth > 0, frame.depth_metres() + offset, 0)
        write_snapshot(replace(frame, depth=depth, depth_scale=1), tmp_path / f"{index}.npz")
    arguments = ["evaluate", str(trained_bundle), "--data", str(tmp_path)]
    assert main([*arguments, "--json"]) == 0
    (instance,) = json.loads(capsys.readouterr().out)["repeatability"]["instances"]
    assert instance["deviations"]["translation_mm"]["p95"][2] == pytest.approx(2, abs=0.7)
    assert main(arguments) == 0
    assert "found in 4 of 4 frames" in capsys.readouterr().out
