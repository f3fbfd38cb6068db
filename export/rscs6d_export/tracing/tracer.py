"""Recording of a function's torch calls as ONNX nodes.

Each call runs twice: on the example inputs, and on probe inputs that differ in every dynamic dimension. A size that is
equal in both is a constant of the graph. The function receives any other size as a scalar tensor, so that arithmetic on
it is recorded too, and converting it to a Python number is an error. A call that depends on no input is only executed,
which folds constants.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import torch
from onnx import helper
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .call import Call, Operand, Size, convert_dtype
from .graph import Graph, Value
from .layer_operators import LAYER_TRANSLATIONS
from .tensor_operators import FILLING_FUNCTIONS, TENSOR_TRANSLATIONS

TRANSLATIONS = TENSOR_TRANSLATIONS | LAYER_TRANSLATIONS
STATIC_PROPERTIES = frozenset({"device", "dtype", "ndim", "dim", "len", "is_floating_point", "requires_grad"})
"""The queries that need no node. The result must be the same for the probe inputs."""


class GraphInput(NamedTuple):
    """Two values of a graph input, whose shapes differ along exactly the axes that `dimension_names` names."""

    example: Tensor
    probe: Tensor
    dimension_names: Mapping[int, str]


class _TracedTensor(NamedTuple):
    example: Tensor
    """Keeps the tensor alive, so that its `id` stays unique."""
    probe: Tensor
    operand: Operand


def trace_graph(
    function: Callable[..., Sequence[Tensor]], inputs: Mapping[str, GraphInput], output_names: Sequence[str]
) -> onnx.GraphProto:
    """Convert `function`, which takes `inputs` by position and returns the tensors `output_names`, to a graph.

    Raises:
        NotImplementedError: `function` passes a tensor that depends on `inputs` to a function without a translation.
    """
    tracer = _Tracer(inputs)
    with torch.no_grad(), tracer:
        results = function(*(graph_input.example for graph_input in inputs.values()))
    input_operands = {name: tracer.get_operand(graph_input.example) for name, graph_input in inputs.items()}
    output_operands = dict(zip(output_names, map(tracer.get_operand, results), strict=True))
    dimension_names = {
        input_operands[name].shape[axis]: dimension_name
        for name, graph_input in inputs.items()
        for axis, dimension_name in graph_input.dimension_names.items()
    }
    graph = tracer.graph.serialize_nodes({name: operand.value for name, operand in output_operands.items()})
    graph.input.extend(_declare_tensor(*item, dimension_names) for item in input_operands.items())
    graph.output.extend(_declare_tensor(*item, dimension_names) for item in output_operands.items())
    return graph


class _Tracer(TorchFunctionMode):
    def __init__(self, inputs: Mapping[str, GraphInput]) -> None:
        super().__init__()
        self.graph = Graph()
        self._traced: dict[int, _TracedTensor] = {}
        self._input_axes: dict[Size, tuple[Value, int]] = {}
        for name, (example, probe, dimension_names) in inputs.items():
            operand = Operand(self.graph.add_input(name), example.dtype, _get_shape(example, probe))
            self._traced[id(example)] = _TracedTensor(example, probe, operand)
            for axis in dimension_names:
                self._input_axes.setdefault(operand.shape[axis], (operand.value, axis))

    def get_operand(self, tensor: Tensor) -> Operand:
        """Return `tensor` in the graph. One that does not depend on the inputs is a constant."""
        if id(tensor) in self._traced:
            return self._traced[id(tensor)].operand
        return Operand(self.graph.add_constant(tensor.numpy(force=True)), tensor.dtype, _get_shape(tensor, tensor))

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        arguments = (tuple(args), dict(kwargs or {}))
        tensors = _list_tensors(arguments)
        if not any(id(tensor) in self._traced for tensor in tensors):
            return function(*arguments[0], **arguments[1])
        # The getter of a property is named `__get__`, and is bound to the property.
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        name = name.removeprefix("__").removesuffix("__")
        if name == "shape":
            return self._trace_shape(tensors[0])
        result = function(*arguments[0], **arguments[1])
        probe_args, probe_kwargs = _map_tensors(self._get_probe, arguments)
        probe_result = function(*probe_args, **probe_kwargs)
        if name in STATIC_PROPERTIES and result == probe_result:
            return result
        if name not in TRANSLATIONS or not _list_tensors(result):
            raise NotImplementedError(f"torch's {name} has no ONNX translation. Add one to {__package__}.")
        try:
            self._record_call(name, arguments, _list_tensors(result), _list_tensors(probe_result))
        except (NotImplementedError, TypeError) as error:
            raise NotImplementedError(f"This call of torch's {name} has no ONNX translation: {error}.") from error
        return result

    def _get_probe(self, tensor: Tensor) -> Tensor:
        return self._traced[id(tensor)].probe if id(tensor) in self._traced else tensor

    def _trace_shape(self, tensor: Tensor) -> tuple[int | Tensor, ...]:
        operand = self.get_operand(tensor)
        call = Call(self.graph, self._input_axes, [operand], torch.int64, [()])

        def trace_size(size: Size) -> Tensor:
            example, probe = map(torch.tensor, size)
            value = call.add_node("Squeeze", call.convert_size(size), [0])
            self._traced[id(example)] = _TracedTensor(example, probe, Operand(value, torch.int64, (), size))
            return example

        return tuple(trace_size(size) if size.is_dynamic else size.example for size in operand.shape)

    def _record_call(
        self, name: str, arguments: Any, results: Sequence[Tensor], probe_results: Sequence[Tensor]
    ) -> None:
        shapes = list(map(_get_shape, results, probe_results))
        if name in FILLING_FUNCTIONS and not any(size.is_dynamic for size in shapes[0]):
            return
        operands = list(map(self.get_operand, _list_tensors(arguments)))
        call = Call(self.graph, self._input_axes, operands, results[0].dtype, shapes)
        args, kwargs = _map_tensors(self.get_operand, arguments)
        translated = TRANSLATIONS[name](call, *args, **kwargs)
        values = [translated] if isinstance(translated, Value) else translated
        for value, example, probe, shape in zip(values, results, probe_results, shapes, strict=True):
            is_size = not shape and example.dtype == torch.int64 and any(operand.size for operand in operands)
            size = Size(int(example), int(probe)) if is_size else None
            operand = Operand(value, example.dtype, shape, size, _find_base(value, operands[0]))
            self._traced[id(example)] = _TracedTensor(example, probe, operand)


def _find_base(value: Value, first_operand: Operand) -> Operand | None:
    """Return the operand that `value` reshapes, so that consecutive reshapes become one node."""
    source = first_operand.base or first_operand
    return source if value.node.op_type == "Reshape" and value.node.inputs[0] == source.value else None


def _get_shape(example: Tensor, probe: Tensor) -> tuple[Size, ...]:
    return tuple(map(Size, example.shape, probe.shape))


def _declare_tensor(name: str, operand: Operand, dimension_names: Mapping[Size, str]) -> onnx.ValueInfoProto:
    shape = [
        dimension_names.get(size, f"{name}_{axis}") if size.is_dynamic else size.example
        for axis, size in enumerate(operand.shape)
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(convert_dtype(operand.dtype)), shape)


def _map_tensors(convert: Callable[[Tensor], Any], item: Any) -> Any:
    """Apply `convert` to each tensor in nested tuples, lists, dictionaries and slices."""
    if isinstance(item, Tensor):
        return convert(item)
    if isinstance(item, slice):
        return slice(*_map_tensors(convert, (item.start, item.stop, item.step)))
    if isinstance(item, dict):
        return {key: _map_tensors(convert, element) for key, element in item.items()}
    if isinstance(item, tuple | list):
        elements: Iterable[Any] = (_map_tensors(convert, element) for element in item)
        return list(elements) if isinstance(item, list) else tuple(elements)
    return item


def _list_tensors(item: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    _map_tensors(tensors.append, item)
    return tensors
