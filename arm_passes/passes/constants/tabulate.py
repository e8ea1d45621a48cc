"""Computes a node that depends on constants and sizes alone, and builds what reads it from a table."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.builder import dialect_of
from arm_passes.passes.base.constants import LONGEST_TABLE, Store
from arm_passes.passes.base.nodes import shape_of
from arm_passes.passes.base.rewrite import Builder
from arm_passes.passes.constants.positional import is_positional
from arm_passes.passes.constants.size_only import SizeOnly
from arm_passes.passes.masks.infinities import is_mask_value
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.ranges import as_symint, bounds, example_value, tabulate_all
from arm_passes.upstream.arm import TAG
from arm_passes.upstream.torch_private import pytree, real_tensors

_MOST_ELEMENTS = 32 * LONGEST_TABLE  # In any tensor that is computed on the way to a table.
_MOST_CALLS = 100_000  # Of operators, to fill one table with a row for each size.


def _largest(node: Node) -> int:
    values = pytree.tree_leaves(node.meta["val"])
    return max(math.prod(bounds(size)[1] for size in each.shape) for each in values)


def _at_the_largest(size: Any) -> Any:
    expr, env = size.node.expr, size.node.shape_env
    return expr.xreplace({symbol: bounds(as_symint(symbol, env))[1] for symbol in expr.free_symbols})


def _corner(shape: Any) -> tuple[slice, ...]:
    return tuple(slice(size) for size in shape)


class Tables:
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

    def is_ever_true(self, mask: Node) -> bool:
        """Whether constants and sizes set an element of ``mask``. Past a table's limits, at the example."""
        if mask not in self.known:
            return False
        cone, sizes = self.known.cone(mask), self.known.sizes_of(mask)
        points = set(listed[1]) if sizes and (listed := tabulate_all(sizes)) else set()
        if len(points) * len(cone) > _MOST_CALLS or len(points) * max(map(_largest, cone)) > _MOST_ELEMENTS:
            points.clear()
        exprs = [size.node.expr for size in sizes]
        with real_tensors():
            for point in points or [tuple(map(example_value, sizes))]:
                # torch itself fails at some declared sizes.
                with suppress(IndexError, RuntimeError, ZeroDivisionError):
                    if self.known.evaluate(cone, dict(zip(exprs, point, strict=True))).any():
                        return True
        return False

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
