"""A result that depends on constants and sizes alone, such as ``cos(arange(n)[:, None] * frequencies)``
-> a constant; a slice of its value at the largest size; or one row of a table that has it at every size

torch computes the values, so they are exact, in int8 they are rounded once, and the operators that gave them
need no support from TOSA. A result stays as it is if its table would be too large.
"""

import math
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.builder import dialect_of
from arm_passes.passes.base.constants import LONGEST_TABLE, Store
from arm_passes.passes.base.kinds import FILLS, MOVES, RESIZES
from arm_passes.passes.base.nodes import dtype_of, is_float, is_tensor, operator_of, shape_of
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.passes.constants.positional import is_positional
from arm_passes.passes.constants.size_only import SizeOnly, tensors_read_by
from arm_passes.passes.masks.infinities import is_mask_value
from arm_passes.symbolic.canonical import is_dynamic, is_size_node
from arm_passes.symbolic.ranges import as_symint, bounds, tabulate_all
from arm_passes.upstream.arm import DEQUANTIZE_OPS, QUANTIZE_OPS, TAG
from arm_passes.upstream.torch_private import pytree, real_tensors

_MOST_ELEMENTS = 32 * LONGEST_TABLE  # In any tensor that is computed on the way to a table.
_MOST_CALLS = 100_000  # Of operators, to fill one table with a row for each size.
# A table of what these give would be no smaller than their operand, and no more exact.
_UNIFORM = MOVES | {*FILLS, "ones", "ones_like", "zeros", "zeros_like"}
# These give each position a value of its own.
_COUNTING = {"arange", "cumsum", "linspace", *RESIZES}


def _largest(node: Node) -> int:
    values = pytree.tree_leaves(node.meta["val"])
    return max(math.prod(bounds(size)[1] for size in each.shape) for each in values)


def _at_the_largest(size: Any) -> Any:
    expr, env = size.node.expr, size.node.shape_env
    return expr.xreplace({symbol: bounds(as_symint(symbol, env))[1] for symbol in expr.free_symbols})


def _corner(shape: Any) -> tuple[slice, ...]:
    return tuple(slice(size) for size in shape)


class _Tables:
    def __init__(self, module: GraphModule, store: Store, fake_mode: Any) -> None:
        self.store, self.known = store, SizeOnly(module, store)
        self.fake_mode, self.ops = fake_mode, dialect_of(module)

    def _rows(self, node: Node, cone: list[Node]) -> tuple[Any, torch.Tensor] | None:
        """Which row to take, and the rows: each has the largest shape, with the result in its corner."""
        sizes, shape = self.known.sizes_of(node), [bounds(size)[1] for size in shape_of(node)]
        exprs = [size.node.expr for size in sizes]
        if all(map(is_positional, cone)):
            value = self.known.evaluate(cone, dict(zip(exprs, map(_at_the_largest, sizes), strict=True)))
            if list(value.shape) == shape:
                return None, value
        if not (listed := tabulate_all(sizes)):
            return None
        index, points = listed
        if len(points) * _largest(node) > LONGEST_TABLE or len(set(points)) * len(cone) > _MOST_CALLS:
            return None
        values = {
            each: self.known.evaluate(cone, dict(zip(exprs, each, strict=True))) for each in set(points)
        }
        rows = values[points[0]].flatten()[0].repeat(len(points), *shape)
        for row, point in zip(rows, points, strict=True):
            row[_corner(values[point].shape)] = values[point]
        return index, rows

    def _table(self, node: Node) -> tuple[Any, torch.Tensor] | None:
        cone = self.known.cone(node)
        computed = [each for each in cone if each.op == "call_function"]
        stored = sum(_largest(each) for each in cone if each.op != "call_function")
        if max(map(_largest, computed)) > max(_MOST_ELEMENTS, stored):
            return None
        try:
            with real_tensors():
                found = self._rows(node, cone)
        except (IndexError, RuntimeError, ZeroDivisionError):  # torch itself fails at some declared size.
            return None
        if found is None or not found[1].numel():
            return None
        index, table = found
        with real_tensors():
            for axis, size in enumerate(shape_of(node), index is not None):
                if is_dynamic(size) and bool((table == table.narrow(axis, 0, 1)).all()):
                    table = table.narrow(axis, 0, 1)  # Such as a batch.
            if table.numel() > max(LONGEST_TABLE, stored):
                return None
            for axis, size in enumerate(shape_of(node), index is not None):
                if is_dynamic(size) and table.shape[axis] > 1:
                    # With a spare element no slice is the whole table, a case on which export would branch.
                    table = torch.cat([table, table.narrow(axis, -1, 1)], axis)
        return index, table

    def replacement(self, node: Node, must_be_ordinary: bool) -> Node | None:
        """What reads ``node`` from a table. An ordinary table holds no infinity or other mask value."""
        if not (found := self._table(node)):
            return None
        index, table = found
        if must_be_ordinary and table.is_floating_point():
            with real_tensors():
                if not table.isfinite().all() or is_mask_value(table.abs().max().item()):
                    return None
        build = Builder(node, self.fake_mode, self.ops)
        build.meta = {key: value for key, value in node.meta.items() if key != TAG}
        result = self.store.add(build, table, "table")
        if index is not None:
            result = build.view(build.slice(result, 0, index, index + 1), shape_of(result)[1:])
        for axis, (size, stored) in enumerate(zip(shape_of(node), shape_of(result), strict=True)):
            if is_dynamic(size) and stored != 1:
                result = build.slice(result, axis, 0, size)
        return build.expand(result, shape_of(node))


def _is_rounding(node: Node) -> bool:
    """Whether floats become integers or booleans here, so that their last bit matters."""
    reads_floats = any(map(is_float, tensors_read_by(node)))
    return reads_floats and not is_float(node) and node.target not in QUANTIZE_OPS


class _StoreResults(GraphPass):
    """Replaces the last of the wanted results whose tables fit."""

    is_optional, keeps_masks = True, False

    def wanted(self, nodes: list[Node], known: SizeOnly) -> set[Node]:
        raise NotImplementedError

    def call(self, graph_module: GraphModule) -> PassResult:
        self._root = graph_module
        return super().call(graph_module)

    def is_due(self, module: GraphModule) -> bool:
        return module is self._root

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        tables = _Tables(module, Store(module, self.exported_program), fake_mode)
        nodes = [each for each in module.graph.nodes if each in tables.known and each.op == "call_function"]
        wanted, released = self.wanted(nodes, tables.known), set[Node]()
        for node in reversed(nodes):
            is_returned = any(user.op == "output" for user in node.users)
            is_due = node in wanted and is_tensor(node) and node.users and not is_returned
            if is_due and (stored := tables.replacement(node, self.keeps_masks)):
                node.replace_all_uses_with(stored)
                released.add(node)
            if node in released and not node.users:
                released.update(node.all_input_nodes)
                module.graph.erase_node(node)
        for node in module.graph.find_nodes(op="placeholder"):
            if node in released:
                tables.store.drop_if_unused(node)
        return bool(released)


class StoreBeforeQuantizingPass(_StoreResults):
    """Stores the floats that a model computes from positions, so that they are quantized once."""

    keeps_masks = True

    def wanted(self, nodes: list[Node], known: SizeOnly) -> set[Node]:
        parameters = {name for name, _ in self._root.named_parameters(remove_duplicate=False)}
        learned = {each for each in self._root.graph.find_nodes(op="get_attr") if each.target in parameters}
        made, counted = set[Node](), set[Node]()
        for node in nodes:
            read = tensors_read_by(node)
            if learned.intersection(read):
                learned.add(node)
            elif not read or made.intersection(read):
                made.add(node)  # Arm's own folding takes what comes from weights alone.
            is_mask = is_tensor(node) and dtype_of(node) == torch.bool
            if operator_of(node) in _COUNTING or (counted.intersection(read) and not is_mask):
                counted.add(node)
        return {
            node
            for node in made
            if (is_float(node) or _is_rounding(node))
            and operator_of(node) not in _UNIFORM
            and (not known.sizes_of(node) or not counted.isdisjoint([node, *node.all_input_nodes]))
        }


def _on_the_cpu(nodes: list[Node]) -> set[Node]:
    """The operators that no delegate has taken, with the q that may follow each."""
    left = {
        each for each in nodes if TAG not in each.meta and each.target not in (*DEQUANTIZE_OPS, *QUANTIZE_OPS)
    }
    for node in reversed(nodes):
        # Another backend may look for a weight that is transposed or dequantized in front of its layer.
        readers = (each for each in node.users if TAG not in each.meta and not is_size_node(each))
        is_weight = is_float(node) and operator_of(node) in MOVES
        if is_weight and any(each not in left and each.target not in QUANTIZE_OPS for each in readers):
            left.discard(node)
    return left | {each for each in nodes if each.target in QUANTIZE_OPS and each.args[0] in left}


class StoreExactlyPass(_StoreResults):
    """Stores the constants that would be computed on the CPU, and the integers that are rounded there."""

    def wanted(self, nodes: list[Node], known: SizeOnly) -> set[Node]:
        return {each for each in _on_the_cpu(nodes) if not known.sizes_of(each) or _is_rounding(each)}


class StoreLeftoversPass(_StoreResults):
    """Stores whatever would still be computed on the CPU."""

    def wanted(self, nodes: list[Node], known: SizeOnly) -> set[Node]:
        return {
            each for each in _on_the_cpu(nodes) if operator_of(each) not in MOVES or not known.sizes_of(each)
        }
