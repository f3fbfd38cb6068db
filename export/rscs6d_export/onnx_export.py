"""Export of a model's stages to ONNX graphs."""

from collections.abc import Mapping
from typing import NamedTuple

import onnx
import torch
from onnx import helper
from torch import Tensor

from rscs6d_models.architectures.base import Model
from rscs6d_models.architectures.stages import Stage
from rscs6d_models.preprocessing import PrepareStage
from rscs6d_models.scoring.feature_layout import HYPOTHESIS_FEATURE_COUNT
from rscs6d_runtime.backends.warmup import create_blank_inputs
from rscs6d_runtime.bundle import tensor_names as names
from rscs6d_runtime.bundle.manifest import StageSpec
from rscs6d_runtime.geometry.intrinsics import Intrinsics

from .onnx_editing import create_tensor_spec
from .tracing.tracer import GraphInput, trace_graph

# The newest versions that JetPack 6 supports. At opset 19, its onnxruntime has no CUDA kernel for Resize or Pad.
OPSET_VERSION = 18
IR_VERSION = 10

TRACING_FOCAL_LENGTH = 240


class InputSizes(NamedTuple):
    """The sizes from which every dynamic dimension of the stages' inputs follows."""

    height: int
    width: int
    candidate_count: int


# The tracer identifies a dynamic dimension by its two sizes, so no two dimensions may have the same pair. The numbers
# of cells, 19 × 29 and 43 × 67, are prime, and they differ at every level of the networks.
EXAMPLE_SIZES = InputSizes(height=150, width=229, candidate_count=3)
PROBE_SIZES = InputSizes(height=341, width=535, candidate_count=2)

_IMAGE_INPUTS = (names.COLOR, names.DEPTH, names.RAW_RGB, names.RAW_DEPTH_UINT16, names.RAW_DEPTH_FLOAT)
_BATCHED_INPUTS = (
    names.CENTERS,
    names.OBJECT_INDICES,
    names.DETECTION_SCORES,
    names.PRIOR_POSES,
    names.HYPOTHESIS_FEATURES,
    names.EXPECTED_RGBD_OFFSET,
    names.APPLIED_RGBD_OFFSET,
)
DYNAMIC_AXES: dict[str, dict[int, str]] = {
    **{name: {0: names.HEIGHT_DIMENSION, 1: names.WIDTH_DIMENSION} for name in _IMAGE_INPUTS},
    **{name: {0: names.BATCH_DIMENSION} for name in _BATCHED_INPUTS},
    **{name: {2: names.CELL_ROWS_DIMENSION, 3: names.CELL_COLUMNS_DIMENSION} for name in names.DETECTOR_MAPS},
    names.ROW_INDICES: {0: names.CELL_ROWS_DIMENSION},
    names.COLUMN_INDICES: {0: names.CELL_COLUMNS_DIMENSION},
    names.REGION_MASK: {0: names.CELL_ROWS_DIMENSION, 1: names.CELL_COLUMNS_DIMENSION},
}
"""The name of each symbolic dimension, by input name and axis. All other dimensions are static."""


class ExportedStage(NamedTuple):
    """A stage's serialized ONNX model and its interface."""

    graph: bytes
    spec: StageSpec


def export_stages(model: Model) -> dict[str, ExportedStage]:
    """Export the stages of a `model` that is on the CPU, and the prepare stage."""
    stages: dict[str, Stage | PrepareStage] = {**model.create_stages(), names.PREPARE_STAGE: PrepareStage()}
    example_inputs = create_stage_inputs(model, EXAMPLE_SIZES)
    probe_inputs = create_stage_inputs(model, PROBE_SIZES)
    return {name: _export_stage(stage, example_inputs, probe_inputs) for name, stage in stages.items()}


def create_stage_inputs(model: Model, sizes: InputSizes) -> dict[str, Tensor]:
    """Create valid inputs for every stage of `model` and for the prepare stage, by tensor name."""
    height, width, candidate_count = sizes
    focal_length = TRACING_FOCAL_LENGTH
    intrinsics = Intrinsics(fx=focal_length, fy=focal_length, cx=width / 2, cy=height / 2, width=width, height=height)
    arrays = create_blank_inputs(intrinsics, focal_length, model.object_count, candidate_count)
    inputs = {name: torch.tensor(array) for name, array in arrays.items()}
    inputs |= {
        names.HYPOTHESIS_FEATURES: torch.zeros(candidate_count, HYPOTHESIS_FEATURE_COUNT),
        names.EXPECTED_RGBD_OFFSET: torch.zeros(candidate_count, 2),
        names.APPLIED_RGBD_OFFSET: torch.zeros(candidate_count, 2),
        names.RAW_RGB: torch.zeros(height, width, 3, dtype=torch.uint8),
        names.RAW_DEPTH_UINT16: torch.zeros(height, width, 2, dtype=torch.uint8),
        names.RAW_DEPTH_FLOAT: torch.zeros(height, width),
        names.DEPTH_SCALE: torch.ones(1),
        names.RAW_CAMERA: inputs[names.CAMERA].clone(),
    }
    detect_stage = model.create_stages()[names.DETECT_STAGE]
    if any(name in detect_stage.output_names for name in names.DETECTOR_MAPS):
        with torch.no_grad():
            return detect_stage.eval().run(inputs) | inputs
    return inputs


def _export_stage(
    stage: Stage | PrepareStage, example_inputs: Mapping[str, Tensor], probe_inputs: Mapping[str, Tensor]
) -> ExportedStage:
    inputs = {
        name: GraphInput(example_inputs[name], probe_inputs[name], DYNAMIC_AXES.get(name, {}))
        for name in stage.input_names
    }
    graph = trace_graph(stage.eval(), inputs, [*stage.output_names, *stage.debug_output_names])
    # The debug outputs stay declared, for the parity check. Backends infer the other intermediate shapes.
    output_count = len(stage.output_names)
    graph.value_info.extend(graph.output[output_count:])
    del graph.output[output_count:]
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET_VERSION)])
    onnx.checker.check_model(model)
    spec = StageSpec(
        inputs=tuple(map(create_tensor_spec, graph.input)),
        outputs=tuple(map(create_tensor_spec, graph.output)),
        threaded=stage.multithreaded,
    )
    return ExportedStage(model.SerializeToString(), spec)
