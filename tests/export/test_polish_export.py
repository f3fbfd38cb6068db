"""Export of a model with the polish stage, which the stored runs lack."""

import json
import shutil

import numpy as np
import onnx
import pytest

from rscs6d import PoseEstimator, export
from rscs6d_export.tolerances import get_pose_tolerances
from rscs6d_runtime.backends.tensorrt.builder import build_engine
from rscs6d_runtime.backends.warmup import create_example_inputs
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_runtime.pose import get_pose_context
from rscs6d_scenes.rendering.view import SMALL_INTRINSICS
from rscs6d_training.runs.storage import load_run
from tests.export.test_export import TENSORRT_UNSUPPORTED_OPERATORS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def polish_export(trained_run, tmp_path_factory):
    """Neither of the two options has weights."""
    run_directory = shutil.copytree(trained_run, tmp_path_factory.mktemp("polish") / "run")
    config_path = run_directory / "config.json"
    options = {"has_polish": True, "noise_by_pixel": True}
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | options))
    return export(run_directory, output=run_directory.with_suffix(".rscs6d"))


def test_parity_gate_compares_the_polish_stage(polish_export):
    assert [stage.stage for stage in polish_export.parity.stages] == ["detect", "locate", "refine", "polish"]
    assert polish_export.parity.stages[-1].tensor_gaps.keys() == {"poses", "information"}


def test_score_margin_is_tight_for_new_and_stored_runs(polish_export, trained_run):
    assert polish_export.parity.tolerances.score == 0.02
    assert get_pose_tolerances(load_run(trained_run).model, "fp32").score == 0.02


def test_warmed_up_estimator_polishes_every_accepted_pose(polish_export):
    frame = read_bundle(polish_export.bundle).reference_frames[0]
    poses = PoseEstimator(polish_export.bundle, backend="cpu", intrinsics=frame.intrinsics)(frame)
    assert poses and "polish" in poses.timings_ms
    assert all(get_pose_context(pose).information is not None for pose in poses)
    assert np.median([pose.covariance[3:, 3:].trace() ** 0.5 for pose in poses]) < np.radians(3)


def test_polish_graph_builds_in_tensorrt(polish_export):
    bundle = read_bundle(polish_export.bundle)
    graph = bundle.graphs["polish"]
    assert not TENSORRT_UNSUPPORTED_OPERATORS & {node.op_type for node in onnx.load_from_string(graph).graph.node}
    pytest.importorskip("tensorrt_rtx")
    inputs = create_example_inputs(bundle.manifest, SMALL_INTRINSICS, 4)["polish"]
    plan, _ = build_engine(graph, {name: array.shape for name, array in inputs.items()}, b"")
    assert len(plan) > 100_000
