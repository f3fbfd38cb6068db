import json
import re
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from rscs6d import Frame, ImageErrors, InputError, PoseEstimator, Symmetry, evaluate
from rscs6d.cli import main
from rscs6d_scenes.datasets.bop import GroundTruthInstance
from rscs6d_scenes.datasets.bop_results import write_results
from rscs6d_scenes.datasets.bop_writer import write_dataset
from rscs6d_scenes.evaluation.estimate_sources import list_discarded_poses
from rscs6d_scenes.evaluation.misses import MissBreakdown
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.meshes.target_object import TargetObject
from rscs6d_scenes.rendering.rasterizer import render_depth
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource
from tests.support.cylinder_poses import CYLINDER, CYLINDER_ID, INTRINSICS, make_estimate, make_pose


@pytest.fixture
def cylinder_dataset(tmp_path):
    """Two identical images, each with one target and one non-target."""
    depth = render_depth(CYLINDER.mesh, make_pose(), INTRINSICS)
    frame = Frame(rgb=np.zeros((240, 320, 3), np.uint8), depth=depth, intrinsics=INTRINSICS)
    instances = [
        GroundTruthInstance(CYLINDER_ID, make_pose(), 1.0),
        GroundTruthInstance(CYLINDER_ID, make_pose(x_mm=150), 0.05),
    ]
    dataset = tmp_path / "dataset"
    write_dataset(dataset, {CYLINDER_ID: CYLINDER.mesh}, {CYLINDER_ID: CYLINDER.symmetry}, [(frame, instances)] * 2)
    return dataset


@pytest.fixture
def results_path(tmp_path):
    """One correct pose, one pose of a non-target, and one false pose."""
    estimates = [
        make_estimate(make_pose()),
        make_estimate(make_pose(x_mm=150), 0.5),
        make_estimate(make_pose(x_mm=-150), 0.4, image_id=1),
    ]
    write_results(tmp_path / "results.csv", estimates)
    return tmp_path / "results.csv"


def test_results_file_is_evaluated_and_drawn(results_path, cylinder_dataset, tmp_path):
    evaluation = evaluate(results_path, cylinder_dataset, overlays=tmp_path / "overlays")
    assert (evaluation.targets, evaluation.correct, evaluation.false_poses) == (2, 1, 1)
    assert evaluation.mistakes == (ImageErrors(scene_id=1, image_id=1, missed=1, false_poses=1),)
    recalls = evaluation.ar, evaluation.ar_vsd, evaluation.auc_add, evaluation.within_5cm_5deg
    assert recalls == pytest.approx([0.5] * 4)
    overlay = cv2.imread(str(tmp_path / "overlays/000001_000001.jpg"))
    assert overlay[110:130, 60:80].mean() > 20 > overlay[110:130, 150:170].mean()


def test_min_score_option_filters_rows(results_path, cylinder_dataset, capsys):
    assert main(["evaluate", str(results_path), "--data", str(cylinder_dataset), "--min-score", "0.45"]) == 0
    assert ["False", "poses", "0"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_tolerance_rejects_shifted_poses_and_their_bias_is_reported(cylinder_dataset, tmp_path, capsys):
    results_path = tmp_path / "shifted.csv"
    write_results(results_path, [make_estimate(make_pose(z_mm=505 + 2 * index), image_id=index) for index in (0, 1)])
    arguments = ["evaluate", str(results_path), "--data", str(cylinder_dataset), "--min-score", "0.5"]
    assert main([*arguments, "--tolerance", "2,1"]) == 0
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"Tolerance: error < 2 mm and 1°", "Score threshold: 0.5", "Correct 0", "Missed: wrong pose 2"} <= lines
    assert any("error 7.0 mm and 0.0°" in line for line in lines)
    for tolerance, expected_count in [(None, 2), ((2, 1), 0), ((6, 1), 1), (6, 1)]:
        evaluation = evaluate(results_path, cylinder_dataset, tolerance=tolerance)
        assert (evaluation.correct, evaluation.false_poses) == (expected_count, 2 - expected_count)
        assert evaluation.errors.translation_mm.bias == pytest.approx((0, 0, 6), abs=1e-3)


def test_rotation_tolerance_ignores_the_symmetry_axis(cylinder_dataset, tmp_path):
    rotation_vectors = [(0, 0, 1), (np.radians(1.5), 0, 0)]
    estimates = [
        make_estimate(make_pose(rotation_vector=each), 1, index) for index, each in enumerate(rotation_vectors)
    ]
    write_results(tmp_path / "rotated.csv", estimates)
    evaluation = evaluate(tmp_path / "rotated.csv", cylinder_dataset, tolerance=(2, 1))
    assert [image.image_id for image in evaluation.mistakes] == [1]


@pytest.mark.parametrize("text", ["0,1", "2,nan", "inf", "2,1,3", "2mm"])
def test_invalid_tolerance_is_rejected(results_path, cylinder_dataset, capsys, text):
    assert main(["evaluate", str(results_path), "--data", str(cylinder_dataset), "--tolerance", text]) == 1
    assert "like 2,1" in capsys.readouterr().err


def test_results_of_another_dataset_are_rejected(cylinder_dataset, tmp_path):
    write_results(tmp_path / "other.csv", [replace(make_estimate(make_pose()), scene_id=9)])
    with pytest.raises(InputError, match="No row"):
        evaluate(tmp_path / "other.csv", cylinder_dataset)


def test_command_reports_misses_overall_and_per_object(tmp_path, capsys):
    frame = Frame(rgb=np.zeros((240, 320, 3), np.uint8), intrinsics=INTRINSICS)
    instances = [GroundTruthInstance(CYLINDER_ID, make_pose(x_mm)) for x_mm in (-150, 0, 150)]
    instances.append(GroundTruthInstance(9, make_pose(z_mm=800)))
    meshes = {CYLINDER_ID: CYLINDER.mesh, 9: CYLINDER.mesh}
    write_dataset(tmp_path / "dataset", meshes, {}, [(frame, instances)] * 2)
    estimates = [make_estimate(make_pose(-150)), make_estimate(make_pose(20))]
    estimates += [make_estimate(make_pose(150), 0.2, image_id) for image_id in (0, 1)]
    write_results(tmp_path / "results.csv", estimates)
    arguments = ["evaluate", str(tmp_path / "results.csv"), "--data", str(tmp_path / "dataset"), "--min-score", "0.5"]

    assert main([*arguments, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    expected = {"not_proposed": 4, "wrong_pose": 1, "rejected": 2, "rejection_reasons": {"low_score": 2}}
    assert report["misses"] == expected
    assert report["objects"][str(CYLINDER_ID)]["misses"] == expected | {"not_proposed": 2}
    assert main(arguments) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Missed: not proposed 4 2 2", "Missed: wrong pose 1 1 0", "low_score 2 2 0"} <= set(lines)


@pytest.mark.parametrize("fault", ["no_camera_file", "mesh_in_meters", "mesh_in_micrometers", "several_sensors"])
def test_errors_name_only_options_of_evaluate(results_path, cylinder_dataset, capsys, fault):
    scene = cylinder_dataset / "test/000001"
    if fault == "no_camera_file":
        (scene / "scene_camera.json").unlink()
    elif fault == "several_sensors":
        for sensor in ("left", "right"):
            shutil.copytree(scene / "rgb", scene / f"rgb_{sensor}")
            shutil.copy(scene / "scene_camera.json", scene / f"scene_camera_{sensor}.json")
        shutil.rmtree(scene / "rgb")
        (scene / "scene_camera.json").unlink()
    else:
        mesh = Mesh(CYLINDER.mesh.vertices * (1 if fault == "mesh_in_meters" else 1e6), CYLINDER.mesh.faces)
        mesh.as_trimesh().export(cylinder_dataset / "models/obj_000004.ply")
    assert main(["evaluate", str(results_path), "--data", str(cylinder_dataset)]) == 1
    message = capsys.readouterr().err
    assert re.search(r"scene_camera|obj_000004|sensor", message)
    assert set(re.findall(r"--[a-z-]+", message)) <= {"--data", "--split", "--sensor"}


@pytest.fixture(scope="module")
def bracket_and_frames():
    """The demo bracket with the id 7, and four labeled renders of it."""
    bracket = TargetObject.from_mesh(create_demo_mesh(), 7, "bracket", Symmetry(), distance_range=(0.3, 0.6))
    view_source = SyntheticViewSource([bracket])
    labeled_frames = []
    for seed in range(4):
        view = view_source.sample_frame(np.random.default_rng(seed))
        instances = [GroundTruthInstance(7, T, fraction) for _, T, fraction in view.get_ground_truth([bracket])]
        labeled_frames.append((view.as_frame(), instances))
    return bracket, labeled_frames


@pytest.mark.slow
def test_misses_of_bundle_are_classified(trained_bundle, bracket_and_frames, tmp_path):
    bracket, labeled_frames = bracket_and_frames
    write_dataset(tmp_path / "original", {7: bracket.mesh}, {}, labeled_frames)
    baseline = evaluate(trained_bundle, tmp_path / "original", min_score=0)
    strict = evaluate(trained_bundle, tmp_path / "original", min_score=1)
    # A low score on a part with little depth is reported as missing_depth.
    reason_counts = strict.misses.rejection_reasons
    assert reason_counts["low_score"] + reason_counts.get("missing_depth", 0) >= baseline.correct > strict.correct == 0
    assert strict.misses.not_proposed + strict.misses.wrong_pose + strict.misses.rejected == strict.targets
    assert strict.objects[7].misses == strict.misses

    # The labels are a detected pose moved by 0.2 diameters, and by 10 diameters.
    estimator = PoseEstimator(trained_bundle)
    frame, poses = next((frame, poses) for frame, _ in labeled_frames if (poses := estimator(frame)))
    translations = [make_pose(x_mm, z_mm=0) for x_mm in (22, 1100)]
    instances = [GroundTruthInstance(7, T @ poses[0].T_camera_object) for T in translations]
    write_dataset(tmp_path / "moved", {7: bracket.mesh}, {}, [(frame, instances)])
    assert evaluate(trained_bundle, tmp_path / "moved").misses == MissBreakdown(not_proposed=1, wrong_pose=1)


@pytest.mark.slow
def test_truncated_and_suppressed_poses_are_listed(trained_bundle, bracket_and_frames):
    estimator = PoseEstimator(trained_bundle)
    traces = (estimator.trace_frame(frame) for frame, _ in bracket_and_frames[1])
    trace = next(trace for trace in traces if trace.poses and len(trace.hypotheses) > len(trace.best_hypotheses))
    reasons = [reason for _, reason in list_discarded_poses(trace)]
    assert "truncated" not in reasons
    assert reasons.count("suppressed") == len(trace.hypotheses) - len(trace.best_hypotheses)
    truncated_trace = trace._replace(poses=replace(trace.poses, accepted=trace.poses[1:], truncated=True))
    (pose,) = (pose for pose, reason in list_discarded_poses(truncated_trace) if reason == "truncated")
    np.testing.assert_array_equal(pose.T_camera_object, trace.poses[0].T_camera_object)


@pytest.mark.slow
def test_bundle_object_is_identified_by_size_not_by_id(trained_bundle, bracket_and_frames, tmp_path):
    bracket, labeled_frames = bracket_and_frames
    dataset = tmp_path / "dataset"
    write_dataset(dataset, {1: CYLINDER.mesh, 7: bracket.mesh}, {}, labeled_frames)

    expected = evaluate(trained_bundle, dataset, min_score=0, results=tmp_path / "results.csv")
    assert list(expected.objects) == [7]
    assert expected.targets >= expected.correct > 0
    from_file = evaluate(tmp_path / "results.csv", dataset)
    assert (from_file.correct, from_file.false_poses) == (expected.correct, expected.false_poses)
    assert from_file.ar == expected.ar

    (dataset / "models/obj_000007.ply").unlink()
    unmatched = evaluate(trained_bundle, dataset, min_score=0)
    assert (unmatched.targets, unmatched.correct, unmatched.ar_mssd) == (0, 0, None)
    assert unmatched.false_poses == expected.poses

    shutil.rmtree(dataset / "models")
    (dataset / "test/000001/scene_gt.json").unlink()
    unlabeled = evaluate(trained_bundle, dataset, min_score=0, overlays=tmp_path / "overlays")
    assert (unlabeled.poses, unlabeled.labelled_images, unlabeled.false_poses) == (expected.poses, 0, 0)
    assert len(list((tmp_path / "overlays").iterdir())) == 4


@pytest.mark.slow
def test_official_bop_scores_are_reproduced(shared_data, capsys):
    dataset = shared_data / "lmo_rgb"
    assert main(["evaluate", str(dataset / "megapose_lmo-test.csv"), "--data", str(dataset), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["targets"], report["ar_vsd"]) == (1445, None)
    assert (report["ar_mssd"], report["ar_mspd"]) == pytest.approx((0.494117647, 0.606712803), abs=1e-6)
