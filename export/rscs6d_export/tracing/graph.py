"""An ONNX graph under construction, in which equal nodes are created once and unused nodes are omitted."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

INPUT = "Input"
CONSTANT = "Constant"


@dataclass(frozen=True, eq=False)
class Node:
    """An ONNX operator, a graph input (`INPUT`) or an initializer (`CONSTANT`, with the attribute `array`)."""

    op_type: str
    inputs: tuple["Value | None", ...]
    attributes: Mapping[str, Any]
    output_count: int = 1


class Value(NamedTuple):
    """One output of a node."""

    node: Node
    output_index: int = 0

    @property
    def array(self) -> np.ndarray | None:
        """The content of a constant, and None for any other value."""
        return self.node.attributes["array"] if self.node.op_type == CONSTANT else None


class Graph:
    """The nodes in the order of their creation, which is a topological order."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}

    def add_input(self, name: str) -> Value:
        """Add a graph input."""
        return Value(self._nodes.setdefault((INPUT, name), Node(INPUT, (), {"name": name})))

    def add_constant(self, array: np.ndarray) -> Value:
        """Add an initializer, or return an equal one."""
        key = (CONSTANT, array.dtype, array.shape, array.tobytes())
        return Value(self._nodes.setdefault(key, Node(CONSTANT, (), {"array": array})))

    def add_node(
        self, op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], output_count: int = 1
    ) -> list[Value]:
        """Add a node unless an equal one exists, and return its outputs. None is an omitted optional input."""
        key = (op_type, tuple(inputs), repr(sorted(attributes.items())), output_count)
        node = self._nodes.setdefault(key, Node(op_type, tuple(inputs), attributes, output_count))
        return [Value(node, index) for index in range(output_count)]

    def serialize_nodes(self, outputs: Mapping[str, Value]) -> onnx.GraphProto:
        """Return the nodes and initializers on which the named `outputs` depend, without input or output types."""
        graph = onnx.GraphProto(name="main")
        names: dict[Value | None, str] = {None: ""}
        names |= {value: name for name, value in outputs.items() if value.node.op_type not in (INPUT, CONSTANT)}
        for index, node in enumerate(self._list_required_nodes(list(outputs.values()))):
            node_name = node.attributes["name"] if node.op_type == INPUT else f"{node.op_type}_{index}"
            output_names = [
                names.setdefault(
                    Value(node, output_index), f"{node_name}_{output_index}" if output_index else node_name
                )
                for output_index in range(node.output_count)
            ]
            if node.op_type == CONSTANT:
                graph.initializer.append(numpy_helper.from_array(node.attributes["array"], node_name))
            elif node.op_type != INPUT:
                input_names = [names[value] for value in node.inputs]
                graph.node.append(
                    helper.make_node(node.op_type, input_names, output_names, f"node_{index}", **node.attributes)
                )
        for name, value in outputs.items():
            if names[value] != name:
                graph.node.append(helper.make_node("Identity", [names[value]], [name]))
        return graph

    def _list_required_nodes(self, outputs: Sequence[Value]) -> list[Node]:
        required = {value.node for value in outputs}
        for node in reversed(self._nodes.values()):
            if node in required:
                required.update(value.node for value in node.inputs if value is not None)
        return [node for node in self._nodes.values() if node in required]
