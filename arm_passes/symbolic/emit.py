"""Gives a size a node that produces it.

Input-rooted (``materialize_symints``) recomputes it from the graph's inputs. A live query
(``create_size_node`` and its two siblings) asks one tensor, and follows that tensor's later changes.
"""

from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from arm_passes.symbolic.recipes import Call, Unsolved
from arm_passes.symbolic.sources import SIZE, STORAGE_OFFSET, STRIDE, SYMBOLIC, solver_for, value_of
from arm_passes.symbolic.tracing import Trace, TracingPass
from arm_passes.upstream.torch_private import insertion_point, is_erased, set_insertion_point

_QUERIES: dict[Any, Callable[..., Any]] = {
    SIZE: lambda tensor, dim: tensor.size(dim),
    STRIDE: lambda tensor, dim: tensor.stride(dim),
    STORAGE_OFFSET: lambda tensor: tensor.storage_offset(),
}


class NoProducerError(RuntimeError):
    """A symbolic value cannot be computed from what the graph has at that point."""

    def __init__(self, missing: sympy.Basic, value: Any, node: Node | None) -> None:
        where = f"node '{node.name}'" if node is not None else "the end of the graph"
        super().__init__(f"no producer for {missing}, which {where} needs to compute {value}")
        self.missing, self.value, self.node = missing, value, node


class _InsertionPoint:
    """Reads and advances a graph's insertion point, for which FX has no public interface."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.anchor, self.appends = insertion_point(graph)

    @property
    def node(self) -> Node | None:
        return None if self.anchor.op == "root" else self.anchor

    def follows(self, node: Node) -> bool:
        if self.anchor.op == "root":
            return not self.appends
        return node < self.anchor or (self.appends and node is self.anchor)

    def advance_past(self, node: Node) -> None:
        if not self.follows(node):
            self.anchor = node if self.appends else node.next
            set_insertion_point(self.graph, self.anchor, self.appends)


def _earliest_place(args: Iterable[Any]) -> Node:
    """The node after which a user of ``args`` may stand."""
    place = max(arg for arg in args if isinstance(arg, Node))
    while place.next.op == "placeholder":
        place = place.next
    return place


def create_after(graph: Graph, place: Node, target: Callable[..., Any], args: tuple[Any, ...]) -> Node:
    """Creates a size node, with its traced value, right after ``place``."""
    with graph.inserting_after(place):
        node = graph.call_function(target, args)
    values = [value_of(arg) if isinstance(arg, Node) else arg for arg in args]
    if not any(value is None for value in values):
        node.meta["val"] = _QUERIES.get(target, target)(*values)
        if any(isinstance(arg, Node) and "example_value" in arg.meta for arg in args):
            node.meta["example_value"] = node.meta["val"]
    return node


class _Stale(Exception):
    """A recipe refers to a node that was erased or has another value by now."""


class _Emitter:
    """One graph's size nodes. Passes edit the graph between calls, so every entry is checked on use."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.solver = solver_for(graph)
        self.sources = {node: value_of(node) for node in graph.nodes}
        self.nodes: dict[tuple[Any, ...], Node] = {}
        for node, value in self.sources.items():
            if node.op == "call_function" and isinstance(value, SYMBOLIC) and not node.kwargs:
                self.nodes.setdefault(self._key(node.target, node.args), node)

    @staticmethod
    def _key(target: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return target, args, tuple(map(type, args))  # 2 == 2.0, yet they give different results

    def emit(self, recipe: Any, point: _InsertionPoint) -> Any:
        if isinstance(recipe, Node):
            if is_erased(recipe) or value_of(recipe) is not self.sources[recipe]:
                raise _Stale
            if recipe.op != "placeholder" and not point.follows(recipe):
                raise Unsolved(f"the size that '{recipe.name}' only determines later")
            return recipe
        if not isinstance(recipe, Call):
            return recipe
        args = tuple(self.emit(arg, point) for arg in recipe.args)
        if not any(isinstance(arg, Node) for arg in args):
            return recipe.target(*args)
        key = self._key(recipe.target, args)
        node = self.nodes.get(key)
        if node is None or is_erased(node) or node.target is not recipe.target or node.args != args:
            node = self.nodes[key] = create_after(self.graph, _earliest_place(args), recipe.target, args)
        elif not point.follows(node) and (place := _earliest_place(args)).next is not node:
            place.append(node)
        return node


def _wrong_type(expected: str, value: Any) -> TypeError:
    kind = type(value).__name__
    advice = "; in call_operator, give the pass itself in place of the graph" if kind == "ProxyValue" else ""
    return TypeError(f"expected {expected}, got {kind}{advice}")


def _materialize(graph: Graph, value: Any, point: _InsertionPoint) -> Any:
    expr = value.node.expr
    emitter = graph.__dict__.get("_size_emitter")
    if emitter is not None:
        try:
            return emitter.emit(emitter.solver.solve(expr), point)
        except (_Stale, Unsolved):
            pass  # The graph has changed since it was indexed.
    emitter = graph.__dict__["_size_emitter"] = _Emitter(graph)
    try:
        return emitter.emit(emitter.solver.solve(expr), point)
    except Unsolved as error:
        raise NoProducerError(error.args[0], value, point.node) from None


def materialize_symints(graph: Graph | TracingPass, values: Iterable[Any]) -> list[Any]:
    """Returns a node for each SymInt, SymFloat or SymBool, computed from the graph's inputs.

    Numbers and nodes pass through. Equal expressions share their nodes, between calls too. Whatever
    the insertion point, the nodes stand before it and before ``output``.

    In an ``ExportPass``'s ``call_operator``, give the pass in place of the graph. The results are then
    ``ProxyValue``s and numbers, which is what ``call_operator`` takes.
    """
    if not isinstance(graph, Graph):
        trace = Trace(graph)
        return [trace.wrap(each) for each in materialize_symints(trace.graph, map(trace.unwrap, values))]
    point = _InsertionPoint(graph)
    results = []
    for value in values:
        if isinstance(value, SYMBOLIC):
            value = _materialize(graph, value, point)
            if isinstance(value, Node):
                point.advance_past(value)
        elif not isinstance(value, int | float | Node):
            raise _wrong_type("a number or a symbolic number", value)
        results.append(value)
    return results


def live_query(graph: Graph, target: Callable[..., Any], tensor: Node, *args: int) -> Node:
    """Asks ``tensor`` for a size, stride or offset, as near to the insertion point as is valid."""
    if not isinstance(tensor, Node):
        raise _wrong_type("the node of a tensor", tensor)
    if not isinstance(value_of(tensor), torch.Tensor | None):
        raise TypeError(f"node '{tensor.name}' is not a tensor")
    point = _InsertionPoint(graph)
    place = _earliest_place([tensor])
    if point.follows(place):
        place = point.anchor if point.appends else point.anchor.prev
        outputs = graph.find_nodes(op="output", sort=False)
        if outputs and not place < outputs[0]:
            place = outputs[0].prev
    node = create_after(graph, place, target, (tensor, *args))
    point.advance_past(node)
    return node


def _query(graph: Graph | TracingPass, target: Callable[..., Any], tensor: Any, *args: int) -> Any:
    if isinstance(graph, Graph):
        return live_query(graph, target, tensor, *args)
    trace = Trace(graph)
    if isinstance(tensor, torch.Tensor):
        # A tracing pass gets a module's constant as a plain tensor, which has no node to ask.
        if isinstance(answer := _QUERIES[target](tensor, *args), int):
            return answer
        raise TypeError("a live query needs the tensor's ProxyValue, not its data")
    return trace.wrap(live_query(trace.graph, target, trace.unwrap(tensor), *args))


def create_size_node(graph: Graph | TracingPass, tensor: Any, dim: int) -> Any:
    """A live query of ``tensor.size(dim)``: a node for a graph, and a ``ProxyValue`` for a pass."""
    return _query(graph, SIZE, tensor, dim)


def create_stride_node(graph: Graph | TracingPass, tensor: Any, dim: int) -> Any:
    """A live query of ``tensor.stride(dim)``: a node for a graph, and a ``ProxyValue`` for a pass."""
    return _query(graph, STRIDE, tensor, dim)


def create_storage_offset_node(graph: Graph | TracingPass, tensor: Any) -> Any:
    """A live query of ``tensor.storage_offset()``: a node for a graph, and a ``ProxyValue`` for a pass."""
    return _query(graph, STORAGE_OFFSET, tensor)
