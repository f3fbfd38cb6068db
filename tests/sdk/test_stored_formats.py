"""Runs, bundles and calibration files that release 0.1.0 wrote (format version 1). They are never regenerated."""

import json

import numpy as np
import pytest

import rscs6d
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_runtime.diagnostics.parity import compare_poses
from rscs6d_training.runs.storage import load_run, load_unfinished_run
from tests.conftest import FIXTURE_DIRECTORY, unpack_run

FIXTURE_NAMES = ["fast", "pruned", "paper", "deep6dpose"]


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_bundle_passes_validation(name):
    parity = rscs6d.validate(FIXTURE_DIRECTORY / f"{name}.rscs6d", backend="cpu")
    assert parity.passed, parity.failures
    assert parity.compared > 0


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_run_reproduces_the_poses_stored_in_its_bundle(name, tmp_path_factory):
    bundle = read_bundle(FIXTURE_DIRECTORY / f"{name}.rscs6d")
    manifest = bundle.manifest
    run = load_run(unpack_run(name, tmp_path_factory))
    assert run.settings == manifest.settings
    assert run.config.objects == manifest.objects

    estimator = run.create_estimator()
    expected_poses = [case.poses for case in manifest.reference_cases]
    actual_poses = map(estimator, bundle.reference_frames)
    parity = compare_poses(
        expected_poses, actual_poses, manifest.objects, manifest.tolerances, estimator.score_thresholds
    )
    assert parity.passed, parity.failures
    assert parity.compared > 0


@pytest.mark.slow
def test_finished_run_exports_to_a_bundle_that_reproduces_the_stored_poses(exported_bundle, trained_bundle):
    assert rscs6d.validate(exported_bundle, backend="cpu").passed
    stored = read_bundle(trained_bundle)
    manifest = stored.manifest
    estimator = rscs6d.PoseEstimator(exported_bundle, "cpu")
    expected_poses = [case.poses for case in manifest.reference_cases]
    actual_poses = map(estimator, stored.reference_frames)
    parity = compare_poses(expected_poses, actual_poses, manifest.objects, manifest.tolerances, estimator.min_score)
    assert parity.passed, parity.failures


@pytest.mark.slow
def test_unfinished_run_resumes_from_its_checkpoint(unfinished_run):
    run, checkpoint = load_unfinished_run(unfinished_run)
    step_budget = run.config.training.budget.steps
    assert 0 < checkpoint.state.step < step_budget
    assert checkpoint.trainer_tensors

    summary = rscs6d.train(output=unfinished_run, resume=True)
    assert summary.steps == step_budget
    assert summary.history[-1].accuracy > 0.4  # Release 0.1.0 resumes this checkpoint to 0.47.
    assert summary.held_out.correct > 0
    assert load_run(unfinished_run).config.channel_widths == run.config.channel_widths


@pytest.mark.parametrize("name", ["camera_ros.yaml", "camera_opencv.yaml", "camera_opencv.xml", "camera_opencv.json"])
def test_camera_file_is_read_exactly(name):
    expected = rscs6d.Intrinsics(612.5, 611.25, 321.5, 238.75, 640, 480, (0.1, -0.2, 0.001, -0.002, 0.05))
    assert rscs6d.read_camera(FIXTURE_DIRECTORY / name) == expected


@pytest.mark.parametrize(("name", "key"), [("hand_eye.json", "T_base_camera"), ("eye_in_hand.json", "T_hand_camera")])
def test_hand_eye_file_round_trips(name, key, tmp_path):
    stored = json.loads((FIXTURE_DIRECTORY / name).read_text())
    calibration = rscs6d.read_hand_eye(FIXTURE_DIRECTORY / name)
    np.testing.assert_allclose(calibration.camera_in_base(np.eye(4)), stored.pop(key), atol=1e-12)

    rscs6d.write_hand_eye(tmp_path / name, calibration)
    rewritten = json.loads((tmp_path / name).read_text())
    np.testing.assert_allclose(rewritten.pop(key), getattr(calibration, key), atol=1e-12)
    assert rewritten == stored
