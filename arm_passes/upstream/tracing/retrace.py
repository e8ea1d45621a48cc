"""Runs a stock pass so that a size it hands to a graph becomes a node, and its retrace is cheap.

Most of Arm's passes end by replaying the whole graph on fake tensors. The behaviour is mixed into
a private copy of one pass object, and into one graph at a time.
"""

import copy
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from executorch.exir.pass_base import ExportPass, NodeMetadata, PassResult, ProxyValue
from torch._subclasses import FakeTensor
from torch.fx import Graph, GraphModule, Node, Proxy, map_arg
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.symbolic_shapes import (
    compute_unbacked_bindings,
)
from torch.fx.graph_module import _copy_attr
from torch.fx.node import map_aggregate
from torch.fx.proxy import _COPY_META_FIELDS

from arm_passes.symbolic import materialize_symints
from arm_passes.symbolic.guards import GuardError
from arm_passes.symbolic.raw import graph_modules
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import aten_op
from arm_passes.upstream.torch_private import pytree
from arm_passes.upstream.tracing.fake_results import PLAIN, fake_call, fresh_like, replaying

_INHERITED = ("stack_trace", *_COPY_META_FIELDS)


@contextmanager
def _materializing(graph: Graph) -> Iterator[None]:
    if "create_node" in graph.__dict__:
        yield
        return

    def produce(value: Any) -> Any:
        return materialize_symints(graph, [value])[0] if isinstance(value, SYMBOLIC) else value

    def create_node(
        op: str, target: Any, args: Any = None, kwargs: Any = None, *rest: Any, **named: Any
    ) -> Node:
        args, kwargs = map_aggregate((args, kwargs), produce)
        return Graph.create_node(graph, op, target, args, kwargs, *rest, **named)

    graph.__dict__.update(create_node=create_node, materialize_symints=partial(materialize_symints, graph))
    try:
        yield
    finally:
        del graph.__dict__["create_node"], graph.__dict__["materialize_symints"]


@contextmanager
def sizes_as_nodes(graph_module: GraphModule) -> Iterator[None]:
    """Materializes each symbolic value on its way into a new node of this module's graphs."""
    with ExitStack() as stack:
        for module in graph_modules(graph_module):
            stack.enter_context(_materializing(module.graph))
        yield


class _Hidden:
    """An operator under a target that no pass recognizes."""

    def __init__(self, target: Any, traced: Any) -> None:
        self.target, self.__name__ = target, target.__name__.split(".")[0]
        self._traced = traced

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.target(*args, **kwargs)
        except GuardError:
            # No pass has changed the operator, so the result that was traced for it still holds.
            if self._traced is None:
                raise
            return pytree.tree_map_only(FakeTensor, fresh_like, self._traced)


def can_hide(node: Node) -> bool:
    """Whether ``node`` calls an operator that passes can recognize."""
    return isinstance(aten_op(node.target), torch._ops.OpOverload)


def hide(node: Node) -> None:
    """Makes passes leave ``node`` alone until ``reveal``."""
    _retarget(node, _Hidden(node.target, node.meta.get("val")))


def reveal(graph_module: GraphModule) -> None:
    """Undoes ``hide``."""
    for module in graph_modules(graph_module):
        hidden = [node for node in module.graph.nodes if isinstance(node.target, _Hidden)]
        for node in hidden:
            _retarget(node, node.target.target)
        if hidden:
            module.recompile()


def _retarget(node: Node, target: Any) -> None:
    table = node.graph._find_nodes_lookup_table
    table.remove(node)
    node.target = target
    table.insert(node)


def _data(value: Any) -> Any:
    return value.data if isinstance(value, ProxyValue) else value


def _must_stay_an_attribute(node: Node) -> bool:
    """ExportPass renames a tensor, which parts an updated buffer's readers from its writer.

    It also passes the real tensor on, to which torch 2.13's ``floor_divide`` gives symbolic sizes, and
    on which stock's replacement of a Scalar overload crashes.
    """
    aten = torch.ops.aten
    is_written = any(user.target is aten.copy_.default and user.args[0] is node for user in node.users)
    return is_written or any(
        user.target is aten.floor_divide.default or str(user.target).endswith(".Scalar")
        for user in node.users
    )


class _Replay(ExportPass):
    """ExportPass's replay, with the same nodes and names, without its per-node bookkeeping."""

    tracer: Any
    replayed_node: Node

    def call_submodule(self, graph_module: GraphModule, inputs: tuple[Any, ...]) -> PassResult:
        outer_tracer, outer_node = self.tracer, getattr(self, "replayed_node", None)
        tracer = self.tracer = self.ExportTracer(self, graph_module.graph._codegen)
        tracer.fake_tensor_mode = outer_tracer.fake_tensor_mode
        interpreter = self.ExportInterpreter(self, graph_module)
        interpreter.args_iter = map(_data, inputs)
        values: dict[Node, Any] = {}
        try:
            with _materializing(tracer.graph), replaying():
                for node in graph_module.graph.nodes:
                    self.replayed_node = interpreter.node = node
                    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                    if isinstance(node.target, _Hidden):
                        values[node] = self._fx(node.op, node.target, args, kwargs, NodeMetadata(node.meta))
                    elif node.op == "get_attr" and _must_stay_an_attribute(node):
                        values[node] = self._attribute(node, graph_module)
                    else:
                        values[node] = getattr(interpreter, node.op)(node.target, args, kwargs)
        except Exception as error:
            vars(error).setdefault("node", self.replayed_node)
            raise
        finally:
            self.tracer, self.replayed_node = outer_tracer, outer_node  # type: ignore[assignment]
        replayed = _LazyGraphModule(tracer.root, tracer.graph)
        replayed.meta = dict(graph_module.meta)
        old, new = (module.graph.find_nodes(op="placeholder") for module in (graph_module, replayed))
        for before, after in zip(old, new, strict=True):
            after.meta["val"] = before.meta["val"]
        return PassResult(replayed, True)

    def _attribute(self, node: Node, graph_module: GraphModule) -> ProxyValue:
        _copy_attr(graph_module, self.tracer.root, str(node.target))
        copied = self.tracer.graph.node_copy(node)
        data = operator.attrgetter(str(node.target))(graph_module)
        copied.meta["val"] = self.fake_tensor_mode.from_tensor(data, static_shapes=True)  # type: ignore[union-attr]
        return ProxyValue(copied.meta["val"], Proxy(copied, self.tracer))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, ProxyValue):
            return value.node
        return value if isinstance(value, PLAIN + SYMBOLIC) else self.tracer.create_arg(value)

    def _fx(
        self, kind: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], meta: Any
    ) -> ProxyValue:
        if kind != "call_function":
            return super()._fx(kind, target, args, kwargs, meta)
        operands, mode, graph = (tuple(args), dict(kwargs)), self.fake_tensor_mode, self.tracer.graph
        result = fake_call(target, *map_aggregate(operands, _data), mode, is_replayed=True)
        name = None
        if isinstance(target, torch._ops.OpOverload):
            name = graph._target_to_str(target.overloadpacket.__name__)
        node = graph.create_node(kind, target, *map_aggregate(operands, self._argument), name)
        source = self.replayed_node.meta
        node.meta = {
            key: copy.copy(source[key]) for key in _INHERITED if key in source and key not in meta.data
        }
        node.meta.update(meta.data)
        if mode.shape_env and (bindings := compute_unbacked_bindings(mode.shape_env, result)):
            node.meta["unbacked_bindings"] = bindings
        if type(result) is FakeTensor:
            node.meta.update(val=result, tensor_meta=None)
        else:
            self.tracer.set_metadata(node, result)
        return ProxyValue(result, Proxy(node, self.tracer))


@cache
def _replaying_class(cls: type) -> type:
    derived = type(cls)(cls.__name__, (cls, _Replay), {"__module__": cls.__module__})
    # ExirToTosaPass gives each subclass an empty rule table.
    for name in [name for name in vars(derived) if name.isupper() and hasattr(cls, name)]:
        delattr(derived, name)
    return derived


def with_cheap_retrace(graph_pass: Any) -> Any:
    """A copy of ``graph_pass`` that retraces as described above, or the pass itself if it never retraces."""
    if not isinstance(graph_pass, ExportPass):
        return graph_pass
    try:
        derived = _replaying_class(type(graph_pass))  # type: ignore[arg-type]
    except TypeError:  # ExportPass itself cannot stand before its own subclass.
        return graph_pass
    clone = copy.copy(graph_pass)
    clone.__class__ = derived
    return clone


def with_generated_code(graph_module: GraphModule) -> GraphModule:
    """A plain module for the user: between passes, code is generated only if the graph is run."""
    if not isinstance(graph_module, _LazyGraphModule):
        return graph_module
    plain = GraphModule(graph_module, graph_module.graph)
    plain.meta = graph_module.meta
    return plain


def copy_of(graph_module: GraphModule) -> GraphModule:
    """A module with its own graphs, under the same node names, that shares the weights."""
    graph, attributes = Graph(), {}
    copies: dict[Node, Node] = {}
    graph.set_codegen(graph_module.graph._codegen)
    for node in graph_module.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        if node.op in ("get_attr", "call_module"):
            value = operator.attrgetter(node.target)(graph_module)
            attributes[node.target] = copy_of(value) if isinstance(value, GraphModule) else value
    copied = _LazyGraphModule(attributes, graph)
    copied.meta = dict(graph_module.meta)
    return copied
