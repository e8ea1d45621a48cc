"""Runs a stock pass so that a size it hands to a graph becomes a node, and its retrace is cheap.

Most of Arm's passes end by replaying the whole graph on fake tensors. The behaviour is mixed into
a private copy of one pass object, and into one graph at a time.
"""

import copy
import math
import operator
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
from executorch.exir.pass_base import ExportPass, NodeMetadata, PassResult, ProxyValue
from torch._prims_common import infer_size, make_contiguous_strides_for
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import disable_fake_tensor_cache, in_kernel_invocation_manager
from torch.fx import Graph, GraphModule, Node, Proxy, map_arg
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.symbolic_shapes import (
    compute_unbacked_bindings,
    free_unbacked_symbols,
    statically_known_true,
)
from torch.fx.graph_module import _copy_attr
from torch.fx.node import map_aggregate
from torch.fx.proxy import _COPY_META_FIELDS
from torch.utils._pytree import tree_leaves

from arm_passes.symbolic import materialize_symints
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.guards import GuardError
from arm_passes.symbolic.ranges import example_value
from arm_passes.symbolic.raw import graph_modules
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.arm import aten_op, edge

_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_SIZE_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
_BATCH_NORM = edge._native_batch_norm_legit_no_training.default
_KEEP_THEIR_SHAPE = (_BATCH_NORM, edge.clamp.default, edge.hardtanh.default, edge.relu.default)
_RESHAPES = (torch.ops.aten.reshape.default, torch.ops.aten.view.default)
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


class _Memory:
    """The results of fake kernels. Making a fake tensor is slow, so each replay takes the last one's."""

    def __init__(self) -> None:
        self.results: dict[Any, list[Any]] = {}  # For each call: a pattern, and a value for each node.
        self.taken: Counter[Any] = Counter()  # How many of those the graph that is being replayed has.
        self.described: dict[int, tuple[Any, int]] = {}  # It holds each tensor, so that no id is reused.
        self.numbers: dict[Any, int] = {}
        self.depth = 0

    def forget(self) -> None:
        """An in-place operator may change a tensor's own shape."""
        self.results.clear()
        self.described.clear()

    def describe(self, value: Any) -> Any:
        """All that a fake kernel can see of an argument, so that a remembered result cannot be stale."""
        kind = type(value)
        if kind is FakeTensor and value.constant is None and value.layout is torch.strided:
            if id(value) not in self.described:
                layout = self.describe((value.shape, value.stride(), value.storage_offset()))
                facts = layout, value.dtype, value.fake_device, id(value.fake_mode)
                self.described[id(value)] = value, self.numbers.setdefault(facts, len(self.numbers))
            return self.described[id(value)][1], value.requires_grad
        if kind in _PLAIN:
            return kind, value
        if kind in SYMBOLIC:
            return value.node.expr
        if isinstance(value, list | tuple):
            return tuple(map(self.describe, value))
        raise _Uncacheable

    def recall(self, key: Any, is_replayed: bool) -> Any:
        values = self.results[key]
        if isinstance(values[0], SYMBOLIC):
            return values[0]
        if not is_replayed:
            return map_aggregate(values[0], fresh_like)
        self.taken[key] += 1
        while len(values) <= self.taken[key]:
            values.append(map_aggregate(values[0], fresh_like))
        return values[self.taken[key]]

    @contextmanager
    def replaying(self) -> Iterator[None]:
        if not self.depth:
            self.taken.clear()
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1


_memory: ContextVar[_Memory | None] = ContextVar("fake_results", default=None)


@contextmanager
def reusing_fake_results() -> Iterator[None]:
    """Remembers the results of fake kernels, for one run of a pipeline."""
    token = _memory.set(_Memory())
    try:
        yield
    finally:
        _memory.reset(token)


class _Uncacheable(Exception):
    pass


def _is_explicit_and_symbolic(shape: Any) -> bool:
    return is_dynamic(shape) and not any(isinstance(size, int) and size < 0 for size in shape)


def shares_storage(left: Any, right: Any) -> bool:
    """Whether two traced values are tensors that alias each other."""
    return torch.is_tensor(left) and torch.is_tensor(right) and torch._C._is_alias_of(left, right)  # type: ignore[attr-defined]


def fresh_like(value: Any) -> Any:
    """A fake tensor with the metadata of ``value``, and an identity and a storage of its own."""
    mode = value.fake_mode
    unguarded = mode.shape_env.suppress_guards() if mode.shape_env else nullcontext()
    with in_kernel_invocation_manager(mode), unguarded, torch._C._DisablePythonDispatcher():
        empty = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return FakeTensor(mode, empty.requires_grad_(value.requires_grad), value.fake_device)


def _can_remember(result: Any, operands: Any) -> bool:
    """Whether running the kernel again would give the same size, or just ``fresh_like(result)``."""
    if isinstance(result, SYMBOLIC):
        return not free_unbacked_symbols(result)
    if type(result) is tuple:  # As of a norm or a max pool.
        return all(type(each) is FakeTensor and _can_remember(each, operands) for each in result)
    if type(result) is not FakeTensor or result.constant is not None or result.layout is not torch.strided:
        return False
    if result.is_complex() or not statically_known_true(result.storage_offset() == 0):
        return False
    return not any(shares_storage(result, each) for each in tree_leaves(operands))


def _is_contiguous(x: Any) -> bool:
    if free_unbacked_symbols(x):
        return False
    sizes = list(map(example_value, x.shape))
    return list(map(example_value, x.stride())) == [
        math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))
    ]


def _is_plain_and_dynamic(x: Any, others: tuple[Any, ...]) -> bool:
    """Whether ``x`` is contiguous float32 of a dynamic size, and no other operand has another type."""
    if type(x) is not FakeTensor or x.dtype != torch.float32 or x.requires_grad or not is_dynamic(x.shape):
        return False
    return all(getattr(each, "dtype", x.dtype) == x.dtype for each in others) and _is_contiguous(x)


def _call(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if target is edge.view_copy.default and _is_explicit_and_symbolic(args[1]):
        # torch would work out the view's strides, for which it branches on divisibility. A copy needs none.
        return args[0].new_empty(args[1])
    if target in _KEEP_THEIR_SHAPE and _is_plain_and_dynamic(args[0], args[1:]):
        # torch finds this by tracing a decomposition of many steps, which is slow with symbolic sizes.
        result = fresh_like(args[0])
        return (result, result.new_empty(0), result.new_empty(0)) if target is _BATCH_NORM else result
    try:
        return target(*args, **kwargs)
    except GuardError:
        if target not in _RESHAPES or not _is_contiguous(args[0]):
            raise
    # torch regroups the axes one by one, and asks which divide which. No answer changes a contiguous view.
    shape = infer_size(args[1], args[0].numel())
    return args[0].as_strided(shape, make_contiguous_strides_for(shape))


def fake_call(
    target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], fake_mode: Any, is_replayed: bool = False
) -> Any:
    """``target(*args, **kwargs)`` on traced values, under ``fake_mode``, which the caller has entered.

    No two nodes of a graph get one tensor or one storage, unless the operator aliases its input: ``make_fx``
    and others tell values apart by those.
    """
    memory, schema = _memory.get(), getattr(target, "_schema", None)
    if memory is None or (schema is None and target not in _SIZE_ARITHMETIC):
        return _call(target, args, kwargs)
    if schema and schema.is_mutable:
        memory.forget()
        return target(*args, **kwargs)
    try:
        key = target, id(fake_mode), memory.describe(args), memory.describe(tuple(kwargs.items()))
    except _Uncacheable:
        return _call(target, args, kwargs)
    if key in memory.results:
        return memory.recall(key, is_replayed)
    with disable_fake_tensor_cache(fake_mode):  # Filling that one too would take as long as the kernel.
        result = _call(target, args, kwargs)
    is_data_dependent = fake_mode.shape_env and fake_mode.shape_env.pending_fresh_unbacked_symbols
    if not is_data_dependent and _can_remember(result, (args, kwargs)):
        memory.results[key] = [result]
    return result


class _Hidden:
    """An operator under a target that no pass recognizes."""

    def __init__(self, target: Any) -> None:
        self.target, self.__name__ = target, target.__name__.split(".")[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.target(*args, **kwargs)


def can_hide(node: Node) -> bool:
    """Whether ``node`` calls an operator that passes can recognize."""
    return isinstance(aten_op(node.target), torch._ops.OpOverload)


def hide(node: Node) -> None:
    """Makes passes leave ``node`` alone until ``reveal``."""
    _retarget(node, _Hidden(node.target))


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

    It also passes the real tensor on, to which torch 2.13's ``floor_divide`` gives symbolic sizes.
    """
    aten = torch.ops.aten
    is_written = any(user.target is aten.copy_.default and user.args[0] is node for user in node.users)
    return is_written or any(user.target is aten.floor_divide.default for user in node.users)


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
            with _materializing(tracer.graph), (_memory.get() or _Memory()).replaying():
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
        return value if isinstance(value, _PLAIN + SYMBOLIC) else self.tracer.create_arg(value)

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
