"""Finds and evaluates the nodes whose values depend on constants and sizes alone."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.known_values import is_pure
from arm_passes.passes.base.nodes import dtype_of, operands, operator_of, shape_of
from arm_passes.symbolic.canonical import is_dynamic, is_size_node
from arm_passes.symbolic.ranges import example_value
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import aten_op
from arm_passes.upstream.torch_private import pytree, real_tensors

# These read only the shape of their operand.
_LIKE = {"full_like": None, "ones_like": 1, "zeros_like": 0}
_NAMESPACES = ("aten", "dim_order_ops", "quantized_decomposed")


def tensors_read_by(node: Node) -> list[Node]:
    """The operands whose elements matter to ``node``."""
    if operator_of(node) in _LIKE:
        return []
    return [each for each in node.all_input_nodes if not is_size_node(each)]


def _can_evaluate(node: Node) -> bool:
    values = pytree.tree_leaves(node.meta.get("val"))
    if is_size_node(node) or not is_pure(node) or not values or not all(map(torch.is_tensor, values)):
        return False
    if node.target is not operator.getitem and aten_op(node.target).namespace not in _NAMESPACES:
        return False  # A custom operator may have no kernel on the host.
    numbers = [each.meta["val"] for each in node.all_input_nodes if is_size_node(each)]
    symbolic = (each for each in (*values, *numbers) if is_dynamic(each))
    return "empty" not in operator_of(node) and not any(map(free_unbacked_symbols, symbolic))


class SizeOnly:
    """The constants of a graph, and all that is computed from them and from sizes."""

    def __init__(self, module: GraphModule, store: Store) -> None:
        self._store, self._fixed = store, dict[Node, Any]()
        self._sizes: dict[Node, dict[Any, Any]] = {}
        for node in module.graph.nodes:
            if node.op != "call_function":
                if store.data(node) is not None:
                    self._sizes[node] = {}
                continue
            read = tensors_read_by(node)
            if all(each in self._sizes for each in read) and _can_evaluate(node):
                own = [each.meta["val"] for each in node.all_input_nodes if is_size_node(each)]
                own += shape_of(node) if operator_of(node) in _LIKE else []
                self._sizes[node] = {size.node.expr: size for size in own if is_dynamic(size)}
                for each in read:
                    self._sizes[node] |= self._sizes[each]

    def __contains__(self, node: object) -> bool:
        return node in self._sizes

    def sizes_of(self, node: Node) -> list[Any]:
        """The symbolic numbers on which ``node`` depends; none if it is a constant."""
        return list(self._sizes[node].values())

    def cone(self, node: Node) -> list[Node]:
        """``node`` and the tensors that it is computed from, in the graph's order."""
        found, pending = {node}, [node]
        while pending:
            new = set(tensors_read_by(pending.pop())) - found
            found |= new
            pending += new
        return [each for each in self._sizes if each in found]

    def evaluate(self, cone: list[Node], point: Mapping[Any, Any]) -> torch.Tensor:
        """The last node of ``cone``, where the expression of each size has the value in ``point``."""
        values: dict[Node, Any] = {}

        def number(size: Any) -> Any:
            if isinstance(size, SYMBOLIC) and is_dynamic(size):
                return size.node.pytype(point[size.node.expr])
            return example_value(size)

        def operand(node: Node) -> Any:
            return number(node.meta["val"]) if is_size_node(node) else values[node]

        with real_tensors(), torch.no_grad():
            for node in cone:
                if node in self._fixed:
                    value = self._fixed[node]
                elif node.op != "call_function":
                    value = self._store.data(node)
                elif (name := operator_of(node)) in _LIKE:
                    fill = number(operands(node).get("fill_value", _LIKE[name]))
                    value = torch.full([number(size) for size in shape_of(node)], fill, dtype=dtype_of(node))
                else:
                    args, kwargs = map_arg((node.args, node.kwargs), operand)
                    value = node.target(*args, **kwargs)  # type: ignore[operator]
                values[node] = value
                if not self._sizes[node]:
                    self._fixed[node] = value
        return values[cone[-1]]
