"""Where a graph's symbols come from: its inputs, and the nodes that bind data-dependent sizes."""

import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.experimental import symbolic_shapes

from arm_passes.symbolic.recipes import Call, Solver
from arm_passes.upstream.torch_private import pytree

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
SIZE = torch.ops.aten.sym_size.int
STRIDE = torch.ops.aten.sym_stride.int
STORAGE_OFFSET = torch.ops.aten.sym_storage_offset.default

Fact = tuple[sympy.Basic, Any]


def value_of(node: Node) -> Any:
    """The traced value of a node, under export's key or dynamo's."""
    return node.meta.get("val", node.meta.get("example_value"))


def size_facts(node: Node) -> Iterator[Fact]:
    """What ``node`` itself, or each of its dimensions, is equal to."""
    value = value_of(node)
    if isinstance(value, SYMBOLIC):
        yield value.node.expr, node
    elif isinstance(value, torch.Tensor):
        for dim, size in enumerate(value.shape):
            if isinstance(size, torch.SymInt):
                yield size.node.expr, Call(SIZE, (node, dim))


def layout_facts(node: Node) -> Iterator[Fact]:
    """What each stride of ``node``, and its storage offset, is equal to."""
    value = value_of(node)
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        for dim, stride in enumerate(value.stride()):
            if isinstance(stride, torch.SymInt):
                yield stride.node.expr, Call(STRIDE, (node, dim))
        if isinstance(offset := value.storage_offset(), torch.SymInt):
            yield offset.node.expr, Call(STORAGE_OFFSET, (node,))


def _unbacked_facts(node: Node) -> Iterator[Fact]:
    # Read from the value, not from meta["unbacked_bindings"], which goes stale when a pass retraces.
    facts = list(size_facts(node))
    for expr, recipe in facts:
        if symbolic_shapes.free_unbacked_symbols(expr):
            yield expr, recipe
    value = value_of(node)
    if isinstance(value, tuple | list) and not any(user.target is operator.getitem for user in node.users):
        for path, leaf in pytree.tree_leaves_with_path(value):
            if len(path) == 1 and isinstance(leaf, torch.Tensor):
                item = Call(operator.getitem, (node, path[0].idx))  # type: ignore[attr-defined]
                for dim, size in enumerate(leaf.shape):
                    if symbolic_shapes.free_unbacked_symbols(size):
                        yield size.node.expr, Call(SIZE, (item, dim))  # type: ignore[attr-defined]


def solver_for(graph: Graph) -> Solver:
    """A solver that knows all that ``graph`` can produce without depending on a removable tensor."""
    solver = Solver()
    inputs = graph.find_nodes(op="placeholder")
    solver.learn(fact for node in inputs for fact in size_facts(node))
    solver.learn(fact for node in graph.nodes if node.op != "output" for fact in _unbacked_facts(node))
    # A stride changes with the layout, so it is a source only for symbols that occur in no size.
    seen = {symbol for node in inputs for expr, _ in size_facts(node) for symbol in expr.free_symbols}
    solver.learn(fact for node in inputs for fact in layout_facts(node) if fact[0].free_symbols - seen)
    return solver
