import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest

from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.estimation.estimator import PoseEstimator
from rscs6d_runtime.frame import Frame
from rscs6d_runtime.geometry.intrinsics import Intrinsics
from rscs6d_runtime.object_info import compute_add_distance
from rscs6d_runtime.pose import compute_camera_center, get_pose_context
from tests.support.box_poses import make_transform


@pytest.fixture(scope="module")
def estimator(trained_bundle):
    return PoseEstimator(trained_bundle, backend="cpu")


@pytest.fixture(scope="module")
def frames(trained_bundle):
    return list(read_bundle(trained_bundle).reference_frames)


@pytest.fixture(scope="module")
def frame(estimator, frames):
    """The reference frame that has the highest-scoring pose."""
    return max(frames, key=lambda frame: max((pose.score for pose in estimator(frame)), default=0))


@pytest.fixture(scope="module")
def pose(estimator, frame):
    return estimator(frame)[0]


def is_same_pose(actual, expected):
    vertices = get_pose_context(expected).mesh.vertices
    distance = compute_add_distance(
        actual.T_camera_object, expected.T_camera_object, vertices, expected.object.symmetry
    )
    return distance < 0.05 * expected.object.diameter


def contains_pose(poses, expected):
    return any(is_same_pose(actual, expected) for actual in poses)


def resample_frame(frame, scale_x, scale_y, k1):
    """Resample `frame` to a camera with another size, principal point, focal lengths and radial distortion."""
    source = frame.intrinsics
    target = Intrinsics(
        fx=source.fx * scale_x,
        fy=source.fy * scale_y,
        cx=source.cx * scale_x + 9,
        cy=source.cy * scale_y,
        width=int(source.width * scale_x) + 3,
        height=int(source.height * scale_y) + 1,
        distortion=(k1, 0, 0, 0, 0),
    )
    pixels = np.dstack(np.meshgrid(np.arange(target.width), np.arange(target.height))).astype(np.float32)
    source_pixels = cv2.undistortPoints(
        pixels.reshape(-1, 1, 2), target.as_matrix(), np.array(target.distortion), P=source.as_matrix()
    ).reshape(pixels.shape)
    rgb, depth = (cv2.remap(image, source_pixels, None, cv2.INTER_NEAREST) for image in (frame.rgb, frame.depth))
    return Frame(rgb=rgb, depth=depth * frame.depth_scale, intrinsics=target)


def test_concurrent_calls_match_sequential_calls(estimator, frames):
    expected = [estimator(frame).as_dict()["poses"] for frame in frames] * 4
    with ThreadPoolExecutor(4) as executor:
        assert [poses.as_dict()["poses"] for poses in executor.map(estimator, frames * 4)] == expected


def test_trace_has_the_poses_of_a_call(estimator, frame):
    trace = estimator.trace_frame(frame)
    assert trace.poses.as_dict()["poses"] == estimator(frame).as_dict()["poses"]
    assert len(trace.hypotheses) >= len(trace.best_hypotheses) >= len(trace.poses) > 0


def test_all_zero_depth_gives_no_poses_and_zero_valid_depth_share(estimator, frame, pose):
    poses = estimator(replace(frame, depth=np.zeros_like(frame.depth)))
    assert (list(poses), poses.valid_depth_share) == ([], 0)
    assert estimator(frame).valid_depth_share > 0.2
    assert pose.verified


def test_empty_table_gives_no_poses_and_rejects_a_prior(estimator, frame, pose):
    table_depth = np.full_like(frame.depth, np.median(frame.depth[pose.mask]))
    table = replace(frame, rgb=np.full_like(frame.rgb, 120), depth=table_depth)
    assert not estimator(table)
    result = estimator.refine_priors(table, [pose])
    assert not result
    assert result.rejected[0].reason
    assert result.rejected[0].value < result.rejected[0].threshold


def test_refinement_converges_to_the_pose_and_keeps_its_track_id(estimator, frame, pose):
    perturbation = make_transform(translation=(0.07 * pose.object.diameter, 0, 0))
    prior = replace(pose, T_camera_object=perturbation @ pose.T_camera_object, track_id=7)
    (refined,) = estimator.refine_priors(frame, [prior])
    assert is_same_pose(refined, pose)
    assert refined.track_id == 7


def test_nominal_pose_is_refined_and_is_rejected_on_an_empty_table(estimator, frame, pose):
    T_nominal = make_transform(translation=(0.1 * pose.object.diameter, 0, 0)) @ pose.T_camera_object
    priors = [(pose.name, T_nominal.round(4))]
    (refined,) = estimator.refine_poses(frame, priors)
    assert is_same_pose(refined, pose)
    table = replace(frame, depth=np.full_like(frame.depth, np.median(frame.depth[pose.mask])))
    assert not estimator.refine_poses(table, priors)


def test_box_gives_the_pose_inside_it(estimator, frame, pose):
    # The mask keeps the detector from proposing the center, so the box alone must supply it.
    poses = estimator(frame, mask=np.zeros_like(pose.mask), boxes=[pose.box])
    (rejection,) = poses.rejected
    assert rejection.reason == "outside_mask"
    assert is_same_pose(rejection.pose, pose)


@pytest.mark.parametrize(("scale_x", "scale_y", "k1"), [(1.5, 1.5, 0), (1.25, 1, 0), (1, 1, 0.25)])
def test_other_intrinsics_give_the_same_poses(estimator, frames, scale_x, scale_y, k1):
    expected = estimator(frames[0])
    actual = estimator(resample_frame(frames[0], scale_x, scale_y, k1))
    assert expected
    assert [contains_pose(actual, pose) for pose in expected] == [True] * len(expected)


def test_read_only_portrait_view_with_a_truncated_object(estimator, frame, pose):
    left, _, right, _ = pose.box
    start = left + (right - left) // 10
    rgb = frame.rgb[:, start : start + 301]
    depth = frame.depth[:, start : start + 301]
    rgb.flags.writeable = False
    depth.flags.writeable = False
    intrinsics = replace(frame.intrinsics, cx=frame.intrinsics.cx - start, width=rgb.shape[1])
    poses = estimator(replace(frame, rgb=rgb, depth=depth, intrinsics=intrinsics))
    (match,) = (actual for actual in poses if is_same_pose(actual, pose))
    assert match.box[0] == 0
    assert match.mask.shape == depth.shape


def test_mask_and_objects_restrict_the_search(estimator, frame, pose):
    dilated_mask = cv2.dilate(pose.mask.view(np.uint8), np.ones((121, 121), np.uint8))
    assert contains_pose(estimator(frame, mask=pose.mask, objects=["bracket"]), pose)
    assert not contains_pose(estimator(frame, mask=dilated_mask == 0), pose)
    assert not estimator(frame, objects=[])


def test_invalid_argument_errors_name_the_fix(estimator, frame, trained_bundle):
    calls_by_message = {
        "needs depth": lambda: estimator(Frame(rgb=frame.rgb, intrinsics=frame.intrinsics)),
        "Pass Frame": lambda: estimator(frame.rgb),
        "one value per pixel": lambda: estimator(frame, mask=np.ones((4, 4))),
        r"Choose from 1 \(bracket\)": lambda: estimator(frame, objects=[2]),
        "from 0 to 1": lambda: PoseEstimator(trained_bundle, min_score=80),
        "from 1 to": lambda: PoseEstimator(trained_bundle, max_instances=0),
    }
    for message, call in calls_by_message.items():
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("offset_diameters", [0.13, -0.13])
def test_accepted_poses_follow_the_color_image_when_depth_is_misregistered(estimator, frames, offset_diameters):
    for frame in frames:
        expected = estimator(frame)
        diameter_pixels = expected[0].object.diameter / compute_camera_center(expected[0])[2] * frame.intrinsics.fx
        shifted_depth = np.roll(frame.depth, round(offset_diameters * diameter_pixels), axis=1)
        actual = estimator(replace(frame, depth=shifted_depth))
        assert [contains_pose(actual, pose) for pose in expected] == [True] * len(expected)


@pytest.mark.slow
def test_runtime_imports_no_training_dependency(trained_bundle):
    script = (
        "import sys, rscs6d; assert rscs6d.validate(sys.argv[1]).passed;"
        "print(sorted({'torch', 'scipy', 'numba', 'trimesh', 'onnx'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, trained_bundle], text=True).strip() == "[]"


def test_bundle_id_is_the_manifest_id(estimator, trained_bundle):
    assert estimator.bundle_id == read_bundle(trained_bundle).manifest.id != ""


def test_part_with_little_depth_is_rejected_as_missing_depth(estimator, frame, pose):
    _, columns = np.nonzero(pose.mask)
    is_missing = pose.mask & (np.arange(pose.mask.shape[1]) < np.quantile(columns, 0.85))
    strict_estimator = copy.copy(estimator)
    strict_estimator.min_score = 1
    result = strict_estimator.refine_priors(replace(frame, depth=np.where(is_missing, 0, frame.depth)), [pose])
    assert [rejection.reason for rejection in result.rejected] == ["missing_depth"]
    assert result.rejected[0].value < 0.25


@pytest.mark.slow
def test_forked_process_does_not_wait_for_the_lock_of_its_parent(trained_bundle):
    script = """
import os, signal, sys
from rscs6d import BackendError, PoseEstimator
from rscs6d_runtime.bundle.archive import read_bundle

estimator = PoseEstimator(sys.argv[1], backend="cpu")
frame = read_bundle(sys.argv[1]).reference_frames[0]
with estimator._get_lock():
    if os.fork() == 0:
        signal.alarm(60)
        try:
            estimator(frame)
        except BackendError:
            os._exit(0)
        os._exit(1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", script, trained_bundle], check=True)
