"""Export of the `paper` model, and of `deep6dpose` with each of its pose heads."""

import json
import shutil
from dataclasses import replace

import msgspec
import pytest

from rscs6d import PoseEstimator
from rscs6d_export.onnx_export import export_stages
from rscs6d_export.precision_conversion import convert_bundle_to_fp16
from rscs6d_export.stage_parity import StageComparator
from rscs6d_export.torch_reference import record_torch_references, render_run_frames
from rscs6d_runtime.backends.tensorrt.builder import build_engine
from rscs6d_runtime.backends.warmup import create_example_inputs
from rscs6d_runtime.bundle import tensor_names
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_scenes.evaluation.matching import match_poses
from rscs6d_scenes.rendering.view import SMALL_INTRINSICS
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.storage import load_run
from rscs6d_training.validation import create_match_references, remove_depth

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lie_run(deep6dpose_run, tmp_path_factory):
    """Every deep6dpose run has the weights of both heads, and its configuration selects one."""
    run_directory = shutil.copytree(deep6dpose_run, tmp_path_factory.mktemp("lie") / "run")
    config_path = run_directory / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"head": "lie"}))
    return load_run(run_directory)


@pytest.fixture(scope="module")
def lie_bundle(lie_run, deep6dpose_export):
    bundle = read_bundle(deep6dpose_export.bundle)
    stages = export_stages(lie_run.model)
    specs = {name: stage.spec for name, stage in stages.items()}
    graphs = {name: stage.graph for name, stage in stages.items()}
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, stages=specs), graphs=graphs)


def assert_builds_in_tensorrt_as_fp16(bundle, run, stage):
    pytest.importorskip("tensorrt_rtx")
    inputs = create_example_inputs(bundle.manifest, SMALL_INTRINSICS, 1)[stage]
    graph = convert_bundle_to_fp16(bundle, run).graphs[stage]
    plan, _ = build_engine(graph, {name: array.shape for name, array in inputs.items()}, b"")
    assert len(plan) > 100_000


@pytest.mark.parametrize(("model_name", "color_only"), [("paper", False), ("deep6dpose", False), ("deep6dpose", True)])
def test_committed_bundle_estimates_correct_poses(request, model_name, color_only):
    run = load_run(request.getfixturevalue(f"{model_name}_run"))
    estimator = PoseEstimator(request.getfixturevalue(f"{model_name}_bundle"), "cpu")
    reference_objects = create_match_references(run.target_objects)
    matches = []
    for labeled_frame in render_run_frames(run, RngStream.RUN_COMPARISON, 24):
        frame, ground_truth = remove_depth(labeled_frame) if color_only else labeled_frame
        if color_only or frame.depth is not None:
            poses = estimator(frame)
            matches += match_poses(poses, ground_truth, reference_objects)
    assert sum(match is not None for match in matches) >= 5
    assert sum(match is not None for match in matches) >= 0.8 * len(matches)


def test_paper_export_matches_torch(paper_export):
    parity = paper_export.parity
    detect, locate, refine = parity.stages
    assert parity.passed
    assert parity.tolerances.changed_fraction == 0.05
    assert parity.recall.bundle > 0
    assert (detect.failures, locate.failures, refine.failures) == ((), (), ())
    assert detect.mask_iou > 0.99
    assert locate.keypoint_overlap > 0.97


def test_deep6dpose_export_matches_torch_with_and_without_depth(deep6dpose_export):
    parity = deep6dpose_export.parity
    assert parity.passed
    assert parity.recall.bundle > 0
    failures_by_stage = {stage.stage: stage.failures for stage in parity.stages}
    assert failures_by_stage == {"detect": (), "locate": (), "refine": (), "align": ()}


def test_lie_head_graphs_match_torch(lie_run, lie_bundle):
    assert tensor_names.FEATURE_MAP in [tensor.name for tensor in lie_bundle.manifest.stages["locate"].inputs]
    comparator = StageComparator(lie_bundle, lie_run.model.create_stages(), "cpu")
    for reference in record_torch_references(lie_run, render_run_frames(lie_run, RngStream.RUN_COMPARISON, 6)):
        comparator.replay_calls(reference.calls)
    results = {stage.stage: stage for stage in comparator.compute_results()}
    assert tensor_names.POSES in results["locate"].tensor_gaps
    assert not [failure for stage in results.values() for failure in stage.failures]


@pytest.mark.parametrize(
    ("model_name", "stage"),
    [
        ("paper", "detect"),
        ("paper", "locate"),
        ("deep6dpose", "detect"),
        ("deep6dpose", "locate"),
        ("deep6dpose", "align"),
    ],
)
def test_graph_builds_in_tensorrt_as_fp16(request, model_name, stage):
    bundle = read_bundle(request.getfixturevalue(f"{model_name}_export").bundle)
    assert_builds_in_tensorrt_as_fp16(bundle, load_run(request.getfixturevalue(f"{model_name}_run")), stage)


def test_lie_head_builds_in_tensorrt_as_fp16(lie_run, lie_bundle):
    assert_builds_in_tensorrt_as_fp16(lie_bundle, lie_run, "locate")
