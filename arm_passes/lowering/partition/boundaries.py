"""Keeps sizes from crossing a delegate's boundary: each partition derives them from its own tensor inputs."""

from collections import defaultdict
from typing import Any

import torch
from torch.fx import Graph, Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import dtype_of
from arm_passes.symbolic import NoProducerError
from arm_passes.symbolic.canonical import erase_dead_sizes, is_dynamic, replace_input
from arm_passes.symbolic.emit import create_after
from arm_passes.symbolic.ranges import as_symint
from arm_passes.symbolic.recipes import Call, Solver, Unsolved
from arm_passes.symbolic.sources import SYMBOLIC, size_facts
from arm_passes.upstream.arm import QUANTIZE, TAG, edge
from arm_passes.upstream.exir import stable_topological_sort
from arm_passes.upstream.torch_private import pytree


def _is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


class _Partition:
    def __init__(self, tag: str, members: list[Node], spec: Any, fake_mode: Any) -> None:
        self.tag, self.members, self.spec, self.fake_mode = tag, members, spec, fake_mode
        self.solver = Solver()
        self.made: dict[Any, Node] = {}
        inputs = [each for node in members for each in node.all_input_nodes if each.meta.get(TAG) != tag]
        self.solver.learn(fact for each in inputs if not _is_number(each) for fact in size_facts(each))

    def close(self) -> None:
        for node in self.members:
            for size in filter(_is_number, node.all_input_nodes):
                value = size.meta["val"]
                replace_input(node, size, self._emit(self._recipe(value, node), node))
            # A pass may need any size of any tensor. If the partition's inputs do not determine one, an
            # unused size node forces a tensor with that size to become an input.
            for result in pytree.tree_leaves(node.meta.get("val")):
                for size in getattr(result, "shape", ()):
                    if is_dynamic(size) and not self.solver.solvable(size.node.expr):
                        self._emit(self._recipe(size, node), node)

    def _recipe(self, value: Any, user: Node) -> Any:
        if not isinstance(value, SYMBOLIC):
            return value
        for _ in range(len(value.node.expr.free_symbols) + 1):
            try:
                return self.solver.solve(value.node.expr)
            except Unsolved as error:
                if not error.args[0].is_Symbol:
                    break
                self.solver.learn(size_facts(self._carrier(error.args[0], value, user)))
        raise NoProducerError(value.node.expr, value, user)

    def _carrier(self, symbol: Any, value: Any, user: Node) -> Node:
        """A tensor from outside the partition, with ``symbol`` in its shape and a dtype the target takes."""
        build = Builder(user, self.fake_mode)
        for tensor in user.graph.find_nodes(op="placeholder"):
            solver = Solver()
            solver.learn(() if _is_number(tensor) else size_facts(tensor))
            if not solver.solvable(symbol):
                continue
            if dtype_of(tensor) == torch.float32 and not self.spec.support_float():
                return _outside(build(QUANTIZE, tensor, 1.0, 0, -128, 127, torch.int8))
            if dtype_of(tensor) in (torch.float32, torch.int32, torch.int8, torch.bool):
                return tensor
        size = as_symint(symbol, value.node.shape_env)
        return _outside(build(edge.full.default, [size], False, dtype=torch.bool))

    def _emit(self, recipe: Any, user: Node) -> Any:
        if not isinstance(recipe, Call):
            return recipe
        args = tuple(self._emit(arg, user) for arg in recipe.args)
        key = recipe.target, args, tuple(map(type, args))
        if key not in self.made:
            self.made[key] = create_after(user.graph, user.prev, recipe.target, args)
            self.made[key].meta[TAG] = self.tag
        return self.made[key]


def _outside(node: Node) -> Node:
    node.meta = {key: node.meta[key] for key in ("val", "stack_trace", "debug_handle") if key in node.meta}
    return node


def close_partitions(graph: Graph, tags: set[str], spec: Any, fake_mode: Any) -> None:
    """Gives each partition its own size nodes, and an extra input where its inputs leave a size open."""
    # A tensor that was read only for its size is dead by now, and exir fails on a partition with no result.
    for node in reversed(graph.nodes):
        if node.op == "call_function" and node.meta.get(TAG) in tags and not node.users:
            graph.erase_node(node)
    members = defaultdict(list)
    for node in graph.nodes:
        if node.op == "call_function" and node.meta.get(TAG) in tags:
            members[node.meta[TAG]].append(node)
    for tag, nodes in members.items():
        _Partition(tag, nodes, spec, fake_mode).close()
    # A partition's input may have stood after the first operator that now reads its size.
    stable_topological_sort(graph)
    erase_dead_sizes(graph, keep=lambda node: node.meta.get(TAG) in tags)
