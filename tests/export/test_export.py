import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from rscs6d import InputError, ParityError, export, validate
from rscs6d_export import exporter, pose_parity
from rscs6d_export.onnx_export import export_stages
from rscs6d_runtime.backends.factory import create_backend
from rscs6d_runtime.backends.warmup import create_example_inputs
from rscs6d_runtime.bundle import tensor_names
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_scenes.rendering.view import VGA_INTRINSICS
from rscs6d_training.runs.storage import load_run, save_weights

TENSORRT_UNSUPPORTED_OPERATORS = {"NonZero", "NonMaxSuppression", "RoiAlign", "Det", "ScatterND", "If", "Loop"}


def copy_run(run_directory, output_directory):
    return load_run(shutil.copytree(run_directory, output_directory))


def get_input_types(model, operator):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {info.name: info.type.tensor_type.elem_type for info in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {types[name] for node in graph.node if node.op_type == operator for name in node.input}


@pytest.mark.slow
def test_bundle_matches_torch_on_new_frames(exported_bundle, trained_run):
    parity = validate(exported_bundle, against=trained_run, backend="cpu")
    assert parity.passed, parity.failures
    assert parity.compared >= 10
    assert parity.median_mm < 0.01
    assert parity.median_degrees < 0.01


@pytest.mark.slow
def test_stage_interfaces_extend_format_version_1_only_in_the_camera_and_the_scale(exported_bundle, trained_bundle):
    def get_interfaces(bundle_path):
        return [
            (name, stage.threaded, tensor.name, tensor.dtype, tensor.shape)
            for name, stage in read_bundle(bundle_path).manifest.stages.items()
            for tensor in (*stage.inputs, *stage.outputs)
            if tensor.name != tensor_names.DEPTH_THUMBNAIL  # The tracer names its dimensions.
        ]

    expected = [(*fields, (15,) if shape == (11,) else shape) for *fields, shape in get_interfaces(trained_bundle)]
    interfaces = get_interfaces(exported_bundle)
    interfaces.remove(("refine", False, "log_scale", "float32", ("candidates",)))
    assert interfaces == expected
    assert read_bundle(exported_bundle).manifest.format_version == 2


@pytest.mark.slow
def test_parity_fails_against_different_weights(exported_bundle, trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(pose_parity, "PARITY_FRAME_COUNT", 6)
    run = copy_run(trained_run, tmp_path / "run")
    run.model.depth_refiner.contour_net.layers[2].weight.data.mul_(0.6)
    save_weights(run)
    parity = validate(exported_bundle, against=run.directory, backend="cpu")
    assert parity.compared
    assert not parity.passed
    assert parity.failures[0].startswith("refine is the first")


@pytest.mark.slow
@pytest.mark.parametrize("depth", [0.0, 0.5, 60.0])
def test_stage_outputs_are_finite_on_empty_frame(exported_bundle, depth):
    bundle = read_bundle(exported_bundle)
    backend = create_backend(bundle, "cpu")
    for stage, inputs in create_example_inputs(bundle.manifest, VGA_INTRINSICS, 2).items():
        depth_name = tensor_names.RAW_DEPTH_FLOAT if stage == tensor_names.PREPARE_STAGE else tensor_names.DEPTH
        outputs = backend.run_stage(stage, {**inputs, depth_name: np.full_like(inputs[depth_name], depth)})
        assert all(np.isfinite(array).all() for array in outputs.values())


@pytest.mark.slow
def test_graphs_are_compatible_with_jetpack_6_and_contain_no_local_path(exported_bundle):
    for graph in read_bundle(exported_bundle).graphs.values():
        model = onnx.load_from_string(graph)
        assert model.ir_version == 10
        assert [opset.version for opset in model.opset_import] == [18]
        assert onnx.TensorProto.BOOL not in get_input_types(model, "Equal")
        assert not TENSORRT_UNSUPPORTED_OPERATORS & {node.op_type for node in model.graph.node}
        assert str(Path(__file__).parents[2]).encode() not in graph


@pytest.mark.slow
def test_model_without_detections_writes_no_bundle(trained_run, tmp_path):
    run = copy_run(trained_run, tmp_path / "run")
    run.model.detector.proposal_classifier.output.bias.data.fill_(-99)
    save_weights(run)
    with pytest.raises(ParityError, match="Train longer"):
        export(run.directory, output=tmp_path / "bracket.rscs6d")
    assert list(tmp_path.iterdir()) == [run.directory]


@pytest.mark.slow
def test_failed_parity_gate_writes_no_bundle(trained_run, tmp_path, monkeypatch):
    run = copy_run(trained_run, tmp_path / "run")
    run.model.depth_refiner.contour_net.layers[2].weight.data.mul_(0.6)
    save_weights(run)
    monkeypatch.setattr(exporter, "export_stages", lambda _: export_stages(load_run(trained_run).model))
    monkeypatch.setattr(exporter, "PARITY_FRAME_COUNT", 6)
    with pytest.raises(ParityError, match=r"refine is the first.*Nothing was written"):
        export(run.directory, output=tmp_path / "bracket.rscs6d")
    assert list(tmp_path.iterdir()) == [run.directory]


def test_existing_output_is_not_overwritten(trained_run, tmp_path):
    output_path = tmp_path / "existing.rscs6d"
    output_path.write_text("original contents")
    with pytest.raises(InputError, match="already exists"):
        export(trained_run, output=output_path)
    assert output_path.read_text() == "original contents"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "fp8"}, "fp32, fp16, int8"), ({"precision": "fp16", "calibration": []}, "no effect on fp16")],
)
def test_invalid_precision_options_are_rejected(trained_run, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export(trained_run, output=tmp_path / "bracket.rscs6d", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_version_1_bundle_matches_torch(trained_bundle, trained_run, monkeypatch):
    monkeypatch.setattr(pose_parity, "PARITY_FRAME_COUNT", 4)
    parity = validate(trained_bundle, against=trained_run, backend="cpu")
    assert parity.passed, parity.failures
