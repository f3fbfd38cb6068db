"""Export of a model with the verifier and `cell_votes`, which the stored runs lack."""

from dataclasses import replace

import numpy as np
import pytest

from rscs6d_export.exporter import create_fp32_bundle
from rscs6d_export.torch_reference import record_torch_references, render_run_frames
from rscs6d_models.refinement.verifier import Verifier
from rscs6d_runtime.backends.factory import create_backend
from rscs6d_runtime.backends.tensorrt.builder import build_engine
from rscs6d_runtime.backends.warmup import create_example_inputs
from rscs6d_runtime.bundle import tensor_names
from rscs6d_scenes.rendering.view import SMALL_INTRINSICS
from rscs6d_training.base_weights import load_base_weights
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.storage import load_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(trained_run):
    run = load_run(trained_run)
    run.model.config = replace(run.model.config, has_verifier=True)
    run.model.depth_refiner.verifier = Verifier()
    load_base_weights(run.model.depth_refiner)
    return run


@pytest.fixture(scope="module")
def bundle(run):
    return create_fp32_bundle(run)


@pytest.mark.parametrize(
    ("stage", "output_name"),
    [("detect", tensor_names.CELL_VOTES), ("refine", tensor_names.POSE_LOGITS), ("refine", tensor_names.LOG_SCALES)],
)
def test_output_matches_torch(run, bundle, stage, output_name):
    backend = create_backend(bundle, "cpu")
    errors = []
    for reference in record_torch_references(run, render_run_frames(run, RngStream.RUN_COMPARISON, 2)):
        for call in (call for call in reference.calls if call.stage == stage):
            backend.load_frame(call.frame_inputs)
            errors.extend(
                np.ravel(backend.run_stage(stage, call.stage_inputs)[output_name] - call.outputs[output_name])
            )
    assert np.percentile(np.abs(errors), 90) < 1e-3


@pytest.mark.parametrize("stage", ["detect", "refine"])
def test_graph_builds_in_tensorrt(bundle, stage):
    pytest.importorskip("tensorrt_rtx")
    inputs = create_example_inputs(bundle.manifest, SMALL_INTRINSICS, 4)[stage]
    plan, _ = build_engine(bundle.graphs[stage], {name: array.shape for name, array in inputs.items()}, b"")
    assert len(plan) > 100_000
