import json
import shutil
from dataclasses import replace
from itertools import cycle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from rscs6d import Frame, InputError, export, validate
from rscs6d_export.fp16 import convert_graph_to_fp16
from rscs6d_export.int8 import Int8Quantizer
from rscs6d_export.onnx_editing import find_network_nodes
from rscs6d_export.pose_parity import compare_with_torch
from rscs6d_export.precision_conversion import CALIBRATION_FRAME_COUNT, record_calibration_references
from rscs6d_export.torch_reference import record_torch_references, render_run_frames
from rscs6d_runtime.backends.tensorrt.builder import build_engine
from rscs6d_runtime.backends.warmup import create_example_inputs
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_scenes.rendering.view import VGA_INTRINSICS
from rscs6d_training.rng_streams import RngStream
from rscs6d_training.runs.storage import load_run

pytestmark = pytest.mark.slow

WEIGHT_INPUT = 1
BIAS_INPUT = 2


@pytest.fixture(scope="module")
def run_directory(trained_run, tmp_path_factory):
    """The weights of `trained_run`, with the RANSAC sampling that `train` configures for new runs."""
    directory = shutil.copytree(trained_run, tmp_path_factory.mktemp("precisions") / "run")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"noise_by_pixel": True}))
    return directory


@pytest.fixture(scope="module")
def run(run_directory):
    return load_run(run_directory)


@pytest.fixture(scope="module")
def fp32_bundle(run_directory):
    return export(run_directory, output=run_directory.with_name("fp32.rscs6d")).bundle


@pytest.fixture(scope="module")
def references(run):
    return list(record_torch_references(run, render_run_frames(run, RngStream.RUN_COMPARISON, 4)))


@pytest.fixture(scope="module")
def export_results(run_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("precisions")
    return {
        precision: export(run_directory, output=output_directory / f"{precision}.rscs6d", precision=precision)
        for precision in ("fp16", "int8")
    }


@pytest.fixture(scope="module")
def bundles(fp32_bundle, export_results):
    converted_bundles = {precision: read_bundle(result.bundle) for precision, result in export_results.items()}
    return {"fp32": read_bundle(fp32_bundle), **converted_bundles}


def replace_graph(bundle, stage, graph):
    return replace(bundle, graphs={**bundle.graphs, stage: graph})


def transform_weights(graph, transforms):
    """`transforms` maps (convolution index, input index) to a function of that input's values."""
    model = onnx.load_from_string(graph)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for (layer_index, input_index), transform in transforms.items():
        tensor = weights[convolutions[layer_index].input[input_index]]
        values = transform(numpy_helper.to_array(tensor)).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model.SerializeToString()


@pytest.mark.parametrize(("precision", "max_changed_fraction"), [("fp16", 0.05), ("int8", 0.1)])
def test_export_meets_documented_limits(export_results, precision, max_changed_fraction):
    result = export_results[precision]
    parity = result.parity
    assert result.precision == precision
    assert parity.passed
    assert parity.compared >= 20
    assert parity.changed <= round(max_changed_fraction * parity.compared)
    assert 0 < parity.median_mm <= 0.5
    assert parity.median_degrees <= 0.5
    assert [stage.stage for stage in parity.stages] == ["detect", "locate", "refine"]
    assert parity.stages[0].tensor_gaps["logits"] > 1e-5
    assert parity.recall.bundle >= 0.9 * parity.recall.torch > 0
    assert validate(result.bundle, backend="cpu").passed


def test_only_network_nodes_are_converted(bundles):
    assert bundles["fp32"].graphs["refine"] == bundles["fp16"].graphs["refine"] == bundles["int8"].graphs["refine"]
    for stage in ("detect", "locate"):
        fp16_graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(bundles["fp16"].graphs[stage])).graph
        dtypes = {info.name: info.type.tensor_type.elem_type for info in fp16_graph.value_info}
        fp16_operators = {node.op_type for node in fp16_graph.node if dtypes.get(node.output[0]) == TensorProto.FLOAT16}
        assert "Conv" in fp16_operators
        assert not fp16_operators & {"MatMul", "Div", "Sqrt", "Exp", "Softmax", "TopK"}
        assert len(find_network_nodes(fp16_graph)) < len(fp16_graph.node) / 2
        int8_nodes = onnx.load_from_string(bundles["int8"].graphs[stage]).graph.node
        assert {node.op_type for node in int8_nodes if any(name.endswith("/dq") for name in node.input)} == {"Conv"}


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_converted_graph_builds_in_tensorrt(bundles, precision):
    pytest.importorskip("tensorrt_rtx")
    inputs = create_example_inputs(bundles[precision].manifest, VGA_INTRINSICS, 1)["locate"]
    plan, _ = build_engine(bundles[precision].graphs["locate"], {name: x.shape for name, x in inputs.items()}, b"")
    assert len(plan) > 100_000


def test_parity_names_stage_with_perturbed_weights(bundles, run, references):
    rng = np.random.default_rng(0)
    transforms = {(2, WEIGHT_INPUT): lambda weight: weight * rng.normal(1, 0.05, weight.shape)}
    graph = transform_weights(bundles["fp32"].graphs["locate"], transforms)
    parity = compare_with_torch(replace_graph(bundles["fp32"], "locate", graph), run, references, "cpu")
    assert not parity.passed
    assert parity.failures[0].startswith("locate is the first")
    assert not parity.stages[0].failures


def test_parity_fails_on_swapped_color_channels(bundles, run, references):
    transforms = {(0, WEIGHT_INPUT): lambda weight: weight[:, [2, 1, 0, 3, 4, 5, 6, 7]]}
    graph = transform_weights(bundles["fp32"].graphs["detect"], transforms)
    parity = compare_with_torch(replace_graph(bundles["fp32"], "detect", graph), run, references, "cpu")
    assert not parity.passed
    assert parity.failures[0].startswith("detect is the first")


def test_parity_fails_on_fp16_overflow_that_does_not_affect_fp32(bundles, run, references):
    transforms = {
        (0, WEIGHT_INPUT): lambda weight: weight * 2**14,
        (0, BIAS_INPUT): lambda bias: bias * 2**14,
        (1, WEIGHT_INPUT): lambda weight: weight / 2**14,
    }
    graph = transform_weights(bundles["fp32"].graphs["detect"], transforms)
    fp32_parity = compare_with_torch(replace_graph(bundles["fp32"], "detect", graph), run, references[:2], "cpu")
    assert not fp32_parity.stages[0].failures
    fp16_bundle = replace_graph(bundles["fp16"], "detect", convert_graph_to_fp16(graph))
    fp16_parity = compare_with_torch(fp16_bundle, run, references[:2], "cpu")
    assert not fp16_parity.passed
    assert "detect is the first stage to diverge: FP16 overflows" in fp16_parity.failures[0]


def test_parity_fails_after_calibration_on_black_frame(bundles, run, references):
    inputs = next(call for reference in references for call in reference.calls if call.stage == "locate").graph_inputs
    black_inputs = {**inputs, "color": inputs["color"] * 0, "depth": inputs["depth"] * 0}
    quantizer = Int8Quantizer(bundles["fp32"].graphs["locate"], [black_inputs])
    graph = quantizer.quantize_layers(quantizer.sensitivities)
    parity = compare_with_torch(replace_graph(bundles["int8"], "locate", graph), run, references, "cpu")
    assert not parity.passed
    assert parity.failures[0].startswith("locate is the first")


def test_calibration_samples_infinite_source(run, references):
    frames = cycle(reference.frame for reference in references)
    assert len(record_calibration_references(run, frames)) == CALIBRATION_FRAME_COUNT


def test_calibration_source_without_objects_is_rejected(run_directory, tmp_path):
    empty_frame = Frame(rgb=np.zeros((480, 640, 3), np.uint8), depth=np.ones((480, 640)), intrinsics=VGA_INTRINSICS)
    with pytest.raises(InputError, match="finds nothing in the calibration"):
        export(run_directory, output=tmp_path / "bracket.rscs6d", precision="int8", calibration=[empty_frame])
    assert not list(tmp_path.iterdir())
