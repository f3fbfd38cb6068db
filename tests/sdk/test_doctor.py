"""The doctor with a trained model, on rendered and real frames."""

import json
import re
from dataclasses import replace
from importlib import metadata

import numpy as np
import pytest

from rscs6d import FrameFolder, PoseEstimator, doctor
from rscs6d.cli import main
from rscs6d_runtime.diagnostics.depth_checks import find_depth_faults
from rscs6d_training.runs.storage import load_run
from tests.support.rendered_video import VideoRenderer, make_world_pose


@pytest.fixture(scope="module")
def frame(trained_bundle):
    renderer = VideoRenderer(PoseEstimator(trained_bundle).objects[0])
    return renderer.render_frame(0, make_world_pose())[0]


def get_problems(diagnosis):
    return {finding.topic: finding.message for finding in diagnosis.findings if finding.status == "problem"}


def misalign_depth(frame):
    return replace(frame, depth=np.roll(frame.depth, 20, axis=1))


@pytest.mark.slow
def test_valid_frame_has_no_problems(trained_bundle, frame):
    assert get_problems(doctor(trained_bundle, [frame])) == {}


@pytest.mark.slow
def test_wrong_depth_scale_is_reported(trained_bundle, frame):
    scaled_frame = replace(frame, depth_scale=frame.depth_scale * 10)
    assert "by 0.1;" in get_problems(doctor(trained_bundle, [scaled_frame]))["depth scale"]


@pytest.mark.slow
def test_depth_scale_error_from_three_percent_is_reported(trained_run, frame):
    estimator = load_run(trained_run).create_estimator()
    assert list(find_depth_faults([frame.aligned()], estimator)) == []
    for scale, expected_text in [(0.97, "too small"), (1.03, "too large"), (1.1, "too large")]:
        scaled_frame = replace(frame, depth_scale=frame.depth_scale * scale).aligned()
        (fault,) = find_depth_faults([scaled_frame], estimator)
        assert (fault.topic, expected_text in fault.message) == ("depth scale", True)
        correction = float(re.search(r"depth_scale by ([\d.]+),", fault.message)[1])
        assert correction * scale == pytest.approx(1, abs=0.015)


@pytest.mark.slow
def test_distance_outside_trained_range_is_reported(trained_bundle, frame):
    distant_frame = replace(frame, depth=np.full((480, 640), 3.0), depth_scale=1)
    assert "outside the trained" in get_problems(doctor(trained_bundle, [distant_frame]))["distance"]


@pytest.mark.slow
def test_misaligned_and_missing_depth_are_reported(frame):
    assert "alignment" in get_problems(doctor(source=[misalign_depth(frame)]))
    assert "lens" in get_problems(doctor(source=[replace(frame, depth=frame.depth * 0)]))["depth"]


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", ["driller", "dragon", "ycbv"])
def test_alignment_check_on_real_depth(shared_data, dataset_name):
    dataset = shared_data / dataset_name
    assert get_problems(doctor(source=dataset)) == {}
    assert "alignment" in get_problems(doctor(source=map(misalign_depth, FrameFolder(dataset))))


@pytest.mark.slow
def test_black_color_stream_is_reported_instead_of_its_symptoms(trained_bundle, frame):
    problems = get_problems(doctor(trained_bundle, [replace(frame, rgb=frame.rgb * 0)]))
    assert "black" in problems["color"]
    assert problems.keys() <= {"color", "rejected"}


@pytest.mark.slow
def test_rejection_is_reported_with_the_estimators_reason_and_advice(trained_bundle, frame):
    estimator = PoseEstimator(trained_bundle)
    depth = frame.depth.copy()
    depth[estimator(frame)[0].mask & (np.random.default_rng(0).random(depth.shape) < 0.9)] = 0
    sparse_frame = replace(frame, depth=depth)
    rejection = max(estimator(sparse_frame).rejected, key=lambda rejection: rejection.pose.score)
    findings = [finding for finding in doctor(trained_bundle, [sparse_frame]).findings if finding.topic == "rejected"]
    assert findings[0].status == "problem"
    assert f"{rejection}. {rejection.advice}" in findings[0].message


def test_conflicting_packages_are_reported(monkeypatch, capsys):
    monkeypatch.setattr(metadata, "version", lambda name: "1.0")
    assert main(["doctor", "--json"]) == 1
    first_finding = json.loads(capsys.readouterr().out)["findings"][0]
    assert "pip uninstall onnxruntime onnxruntime-gpu" in first_finding["message"]
