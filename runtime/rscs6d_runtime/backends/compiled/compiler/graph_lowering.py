"""The walk over an ONNX graph that turns its nodes into a schedule."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from .elementwise_operators import ELEMENTWISE_OPERATORS
from .indexing_operators import INDEXING_OPERATORS
from .reduction_operators import REDUCTION_OPERATORS
from .schedule import Schedule, Value
from .tensors import Concatenation, Tensor, UnsupportedGraphError, View, require_support
from .window_operators import WINDOW_OPERATORS

OPERATORS: dict[str, Callable[..., Any]] = (
    ELEMENTWISE_OPERATORS | INDEXING_OPERATORS | REDUCTION_OPERATORS | WINDOW_OPERATORS
)
"""By ONNX name, a function of the schedule, the inputs and the attributes that returns one value or a list."""
SUPPORTED_OPSETS = range(18, 22)
_CONSTANT_OPERATORS = ("Constant", "ConstantOfShape", "Range")
"""Supported only if all their inputs are constant."""
_OUTPUT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.INT32)


def lower_graph(
    model: onnx.ModelProto, inputs: Mapping[str, View], schedule: Schedule
) -> dict[str, Tensor | Concatenation]:
    """Add the nodes of `model` to `schedule`, and return the graph's outputs by name, which may still be lazy."""
    graph = model.graph
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    require_support(opset in SUPPORTED_OPSETS, f"opset {opset}")
    require_support(all(each.type.tensor_type.elem_type in _OUTPUT_TYPES for each in graph.output), "an output's type")
    use_counts = Counter(name for node in graph.node if node.op_type != "Shape" for name in set(node.input))
    use_counts.update(output.name for output in graph.output)
    values: dict[str, Value] = {tensor.name: _read_tensor(tensor) for tensor in graph.initializer}
    values.update(inputs)
    for node in graph.node:
        require_support(all(name in values for name in node.input if name), f"the undefined input of {node.op_type}")
        results = _lower_node(node, [values[name] if name else None for name in node.input], opset, schedule)
        require_support(len(results) == len(node.output), f"{node.op_type} with {len(node.output)} outputs")
        for name, result in zip(node.output, results, strict=True):
            is_shared = use_counts[name] > 1 and not isinstance(result, np.ndarray)
            values[name] = schedule.materialize(result) if is_shared else result
    outputs = {output.name: values[output.name] for output in graph.output}
    return {
        name: schedule.materialize(each) if isinstance(each, np.ndarray) else each for name, each in outputs.items()
    }


def _read_tensor(tensor: onnx.TensorProto) -> np.ndarray:
    require_support(not onnx.external_data_helper.uses_external_data(tensor), "external data")
    return onnx.numpy_helper.to_array(tensor)


def _lower_node(node: onnx.NodeProto, inputs: list[Value | None], opset: int, schedule: Schedule) -> list[Value]:
    require_support(not node.domain, f"the operator {node.domain}.{node.op_type}")
    is_known = node.op_type in OPERATORS or node.op_type in _CONSTANT_OPERATORS
    if is_known and all(value is None or isinstance(value, np.ndarray) for value in inputs):
        evaluator = ReferenceEvaluator(node, opsets={"": opset})
        return [np.asarray(result) for result in evaluator.run(None, dict(zip(node.input, inputs, strict=True)))]
    require_support(node.op_type in OPERATORS, f"the operator {node.op_type}")
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    function = OPERATORS[node.op_type]
    try:
        inspect.signature(function).bind(schedule, *inputs, **attributes)
    except TypeError as error:
        raise UnsupportedGraphError(f"this form of {node.op_type} ({error})") from error
    result = function(schedule, *inputs, **attributes)
    return result if isinstance(result, list) else [result]
