"""Answers questions about sizes from their declared ranges, without adding a guard."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from arm_passes.symbolic.declared import box_of, declared_sizes
from arm_passes.symbolic.evaluate import MOST_POINTS, compiled, extremes, truth
from arm_passes.symbolic.sources import SYMBOLIC

Size = int | torch.SymInt


def decide(expr: Any, shape_env: ShapeEnv) -> bool | int | None:
    """The one value that a condition or an integer expression has over the declared ranges, if any."""
    if not all(symbol.is_integer and symbol in shape_env.var_to_range for symbol in expr.free_symbols):
        return None
    box = box_of(expr, shape_env)
    if not isinstance(expr, sympy.Expr):
        return truth(expr, box)
    low, high = extremes(expr, box)
    return int(low) if low == high and expr.is_integer else None


def bounds(size: Size) -> tuple[int, int]:
    """The smallest and largest value of ``size``. They may be loose for a non-linear expression."""
    if isinstance(size, int):
        return size, size
    node: Any = size.node
    low, high = extremes(node.expr, box_of(node.expr, node.shape_env))
    return int(max(low, -(2**63))), int(min(high, 2**63))


def as_symint(expr: sympy.Expr, shape_env: ShapeEnv) -> torch.SymInt:
    """The SymInt for an integer expression over the graph's symbols."""
    example = expr.xreplace(shape_env.backed_var_to_val)
    return shape_env.create_symintnode(expr, hint=int(example) if example.is_number else None)  # type: ignore[return-value]


def example_value(size: Any) -> Any:
    """A size at the example inputs; any other value as it is."""
    if not isinstance(size, SYMBOLIC):
        return size
    node: Any = size.node
    env = node.shape_env
    if node.hint is not None:
        return node.hint
    point = {
        s: env.backed_var_to_val.get(s, max(env.var_to_range[s].lower, 2)) for s in node.expr.free_symbols
    }
    return node.pytype(node.expr.xreplace(point))


def _integer_parts(expr: Any) -> set[Any]:
    if expr.is_number or expr.is_integer:
        return set() if expr.is_number else {expr}
    return set().union(*map(_integer_parts, expr.args))


def tabulate_all(values: Sequence[Any]) -> tuple[Size, list[tuple[Any, ...]]] | None:
    """An index and a table that holds ``values`` there, if their sizes have modest ranges."""
    exprs = [each.node.expr if isinstance(each, SYMBOLIC) else sympy.sympify(each) for each in values]
    env: Any = next((each.node.shape_env for each in values if isinstance(each, SYMBOLIC)), None)
    parts, symbols = set().union(*map(_integer_parts, exprs)), set().union(*(e.free_symbols for e in exprs))

    def count(axes: set[Any]) -> int:
        return math.prod(high - low + 1 for low, high in (bounds(as_symint(axis, env)) for axis in axes))

    axes = sorted(parts if count(parts) < count(symbols) else symbols, key=str)
    names = {axis: sympy.Dummy(integer=True) for axis in axes}
    spans = [range(low, high + 1) for low, high in (bounds(as_symint(axis, env)) for axis in axes)]
    functions: list[Any] = [compiled(expr.xreplace(names), list(names.values())) for expr in exprs]
    if None in functions or math.prod(span.stop - span.start for span in spans) > MOST_POINTS:
        return None
    index: Any = 0
    for axis, span in zip(axes, spans, strict=True):
        index = index * len(span) + as_symint(axis, env) - span.start
    return index, [tuple(each(point) for each in functions) for point in itertools.product(*spans)]


def tabulate(value: Any) -> tuple[Size, list[float]] | None:
    """``tabulate_all`` for one value."""
    table = tabulate_all([value])
    return table and (table[0], [each for (each,) in table[1]])  # type: ignore[return-value]


def settled(size: Size) -> Size:
    """``size`` as an int if it has one value only, and otherwise as it is."""
    low, high = bounds(size)
    return low if low == high else size


def always_equal(left: Size, right: Size) -> bool:
    """Whether two sizes agree over the declared ranges."""
    if (
        isinstance(left, torch.SymInt)
        and isinstance(right, torch.SymInt)
        and left.node.expr == right.node.expr
    ):
        return True
    return bounds(left - right) == (0, 0)


def equal_despite_guards(left: Size, right: Size) -> bool:
    """Whether two sizes agree even at the declared sizes that export's guards leave out."""
    difference: Any = left - right
    if isinstance(difference, int):
        return difference == 0
    expr, env = difference.node.expr, difference.node.shape_env
    box = tuple((symbol, declared_sizes(symbol, env, 1)) for symbol in sorted(expr.free_symbols, key=str))
    return extremes(expr, box) == (0, 0)


def differ_at_size_one(left: Size, right: Size) -> bool:
    """Whether two sizes may differ where a dimension is 1, which torch takes to be impossible."""
    difference: Any = left - right
    if isinstance(difference, int):
        return difference != 0
    expr = difference.node.expr
    box = box_of(expr, difference.node.shape_env)
    if not box:
        return expr != 0
    return any(extremes(expr.xreplace({s: sympy.S.One}), box) != (0, 0) for s, sizes in box if sizes[0] == 1)


def differ_only_at_size_one(left: Size, right: Size) -> bool:
    """Whether two sizes agree unless a dimension is 1, so that torch takes them to be equal."""
    difference: Any = left - right
    if isinstance(difference, int) or not differ_at_size_one(left, right):
        return False
    expr = difference.node.expr
    return extremes(expr, box_of(expr, difference.node.shape_env, 2)) == (0, 0)


def larger(left: Size, right: Size) -> Size:
    """``max(left, right)``, with no Max in the expression where the ranges decide it."""
    low, high = bounds(left - right)
    return left if low >= 0 else right if high <= 0 else torch.sym_max(left, right)


def smaller(left: Size, right: Size) -> Size:
    """``min(left, right)``, with no Min in the expression where the ranges decide it."""
    low, high = bounds(left - right)
    return left if high <= 0 else right if low >= 0 else torch.sym_min(left, right)
