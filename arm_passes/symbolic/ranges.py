"""Answers questions about sizes from their declared ranges, without adding a guard.

torch's interval arithmetic cannot tell that ``2 * (s // 2) <= s``. Evaluation can: over the whole range
where it is small, and otherwise over its first and last period, where a quasi-linear function has
its extremes.
"""

import itertools
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from arm_passes.symbolic.recipes import Call, Solver, Unsolved

LARGEST_SIZE = 2**31 - 1
_MOST_POINTS = 70_000
_PLAIN: dict[Any, Callable[..., Any]] = {
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_float: float,
    torch.sym_not: operator.not_,
}

Size = int | torch.SymInt
_Box = tuple[tuple[sympy.Symbol, int, int], ...]


def shape_env_of(graph_module: GraphModule) -> ShapeEnv | None:
    """The shape environment of a traced graph."""
    for node in graph_module.graph.nodes:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            return value.node.shape_env
        if (shape_env := getattr(getattr(value, "fake_mode", None), "shape_env", None)) is not None:
            return shape_env
    return None


def declare_ranges(shape_env: ShapeEnv, range_constraints: Mapping[Any, Any]) -> None:
    """Records a program's own ranges: where its author wrote ``min=1``, the shape environment says 2."""
    shape_env.__dict__.setdefault("_declared_ranges", {}).update(range_constraints)


def _range(symbol: sympy.Symbol, shape_env: ShapeEnv) -> tuple[int, int]:
    known = shape_env.var_to_range[symbol]
    low, high = int(max(known.lower, -LARGEST_SIZE)), int(min(known.upper, LARGEST_SIZE))
    if low == 2 and (declared := shape_env.__dict__.get("_declared_ranges", {}).get(symbol)):
        low = int(max(declared.lower, 1))
    key = symbol, low, high, len(shape_env.guards)
    narrowed = shape_env.__dict__.setdefault("_narrowed_ranges", {})
    if key not in narrowed:
        # Under Dim.AUTO, the sizes that a model takes are stated by export's guards alone.
        conditions = [guard.expr for guard in shape_env.guards if guard.expr.free_symbols == {symbol}]
        checks = [check for each in conditions if (check := _compile(each, [symbol]))]

        def first_valid(sizes: range) -> int:
            valid = (n for n in sizes[:_MOST_POINTS] if all(_holds(check, n) for check in checks))
            return next(valid, sizes[0])

        sizes = range(low, high + 1)
        narrowed[key] = first_valid(sizes), first_valid(sizes[::-1]) if high < LARGEST_SIZE else high
    return narrowed[key]


def _holds(check: Callable[[tuple[int, ...]], Any], size: int) -> bool:
    try:
        return bool(check((size,)))
    except ZeroDivisionError:
        return False


def _box(expr: sympy.Basic, shape_env: ShapeEnv) -> _Box:
    return tuple((symbol, *_range(symbol, shape_env)) for symbol in sorted(expr.free_symbols, key=str))


def _compile(expr: sympy.Basic, symbols: list[sympy.Symbol]) -> Callable[[tuple[int, ...]], Any] | None:
    solver = Solver()
    solver.learn((symbol, operator.itemgetter(index)) for index, symbol in enumerate(symbols))
    try:
        return _function(solver.solve(expr))
    except Unsolved:
        return None


def _function(recipe: Any) -> Callable[[tuple[int, ...]], Any]:
    if isinstance(recipe, operator.itemgetter):
        return recipe
    if not isinstance(recipe, Call):
        return lambda point: recipe
    target, parts = _PLAIN.get(recipe.target, recipe.target), [_function(arg) for arg in recipe.args]
    if len(parts) == 2:
        left, right = parts
        return lambda point: target(left(point), right(point))
    return lambda point: target(*(part(point) for part in parts))


def _period(expr: Any, symbol: sympy.Symbol) -> int | None:
    """A step of ``symbol`` along which ``expr`` is linear, if there is one."""
    if symbol not in expr.free_symbols or expr == symbol:
        return 1
    periods = [_period(part, symbol) for part in expr.args]
    if None in periods:
        return None
    period = math.lcm(*periods)  # type: ignore[arg-type]
    if expr.is_Add or (expr.is_Mul and sum(symbol in part.free_symbols for part in expr.args) == 1):
        return period
    if type(expr).__name__ in ("FloorDiv", "CleanDiv", "Mod", "PythonMod") and expr.args[1].is_Integer:
        return period * abs(int(expr.args[1]))
    return None


def _values(expr: sympy.Basic, box: _Box) -> set[Any] | None:
    """Values of ``expr`` that include its extremes, or None where that would take too long."""
    axes: list[Any] = []
    for symbol, low, high in box:
        period = _period(expr, symbol)
        if period is None or 2 * period > min(high - low, _MOST_POINTS):
            axes.append(range(low, high + 1))
        else:
            axes.append([*range(low, low + period), *range(high - period + 1, high + 1)])
    if math.prod(map(len, axes)) > _MOST_POINTS:
        return None
    function = _compile(expr, [symbol for symbol, _, _ in box])
    try:
        return set(map(function, itertools.product(*axes))) if function else None
    except ZeroDivisionError:
        return None


def _without_settled_extremes(expr: Any, box: _Box) -> Any:
    """Replaces each Max or Min whose winner is the same over the whole box."""
    if not expr.args:
        return expr
    parts = [_without_settled_extremes(part, box) for part in expr.args]
    if type(expr).__name__ in ("Max", "Min"):
        sign = 1 if type(expr).__name__ == "Max" else -1
        for part in parts:
            if all(_bounds(sign * (part - other), box)[0] >= 0 for other in parts):
                return part
    return expr if parts == list(expr.args) else expr.func(*parts)


@lru_cache(maxsize=4096)
def _bounds(expr: Any, box: _Box) -> tuple[float, float]:
    expr = _without_settled_extremes(expr, box)
    box = tuple(entry for entry in box if entry[0] in expr.free_symbols)
    if (values := _values(expr, box) or _values(sympy.expand(expr), box)) is not None:
        return min(values), max(values)
    interval = bound_sympy(expr, {symbol: ValueRanges(low, high) for symbol, low, high in box})
    return float(interval.lower), float(interval.upper)


@lru_cache(maxsize=4096)
def _truth(condition: Any, box: _Box) -> bool | None:
    if condition in (sympy.true, sympy.false):
        return bool(condition)
    if isinstance(condition, sympy.And | sympy.Or):
        answers = {_truth(part, box) for part in condition.args}
        decisive = isinstance(condition, sympy.Or)
        if decisive in answers or None not in answers:
            return decisive == (decisive in answers)
    elif isinstance(condition, sympy.Rel) and isinstance(condition.lhs, sympy.Expr):
        low, high = _bounds(condition.lhs - condition.rhs, box)
        ends = {bool(condition.func(end, 0)) for end in (low, high)}
        hits_zero_inside = isinstance(condition, sympy.Eq | sympy.Ne) and low < 0 < high
        if not hits_zero_inside:
            return ends.pop() if len(ends) == 1 else None
    values = _values(condition, box)
    return bool(values.pop()) if values is not None and len(values) == 1 else None


def decide(expr: Any, shape_env: ShapeEnv) -> bool | int | None:
    """The one value that a condition or an integer expression has over the declared ranges, if any."""
    if not all(symbol.is_integer and symbol in shape_env.var_to_range for symbol in expr.free_symbols):
        return None
    box = _box(expr, shape_env)
    if not isinstance(expr, sympy.Expr):
        return _truth(expr, box)
    low, high = _bounds(expr, box)
    return int(low) if low == high and expr.is_integer else None


def bounds(size: Size) -> tuple[int, int]:
    """The smallest and largest value of ``size``. They may be loose for a non-linear expression."""
    if isinstance(size, int):
        return size, size
    low, high = _bounds(size.node.expr, _box(size.node.expr, size.node.shape_env))
    return int(max(low, -(2**63))), int(min(high, 2**63))


def as_symint(expr: sympy.Expr, shape_env: ShapeEnv) -> torch.SymInt:
    """The SymInt for an integer expression over the graph's symbols."""
    example = expr.xreplace(shape_env.backed_var_to_val)
    return shape_env.create_symintnode(expr, hint=int(example) if example.is_number else None)  # type: ignore[return-value]


def tabulate(value: Any) -> tuple[torch.SymInt, list[float]] | None:
    """An index and a table that holds ``value`` there, if it depends on one symbol of a modest range."""
    env, expr = value.node.shape_env, value.node.expr
    (symbol, low, high), *others = _box(expr, env)
    if others or high - low > _MOST_POINTS or (function := _compile(expr, [symbol])) is None:
        return None
    index = as_symint(symbol, env) - low
    return index, [function((size,)) for size in range(low, high + 1)]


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


def larger(left: Size, right: Size) -> Size:
    """``max(left, right)``, with no Max in the expression where the ranges decide it."""
    low, high = bounds(left - right)
    return left if low >= 0 else right if high <= 0 else torch.sym_max(left, right)


def smaller(left: Size, right: Size) -> Size:
    """``min(left, right)``, with no Min in the expression where the ranges decide it."""
    low, high = bounds(left - right)
    return left if high <= 0 else right if low >= 0 else torch.sym_min(left, right)


def added_guards(shape_env: ShapeEnv | None, since: int) -> list[sympy.Basic]:
    """The guards from index ``since`` on that the declared ranges do not imply.

    A guard narrows the ranges that the shape environment holds, so call ``declare_ranges`` beforehand.
    """
    if shape_env is None:
        return []
    declared = shape_env.__dict__.get("_declared_ranges", {})
    added = []
    for guard in shape_env.guards[since:]:
        box = tuple(
            (s, int(max(declared[s].lower, 2)), int(min(declared[s].upper, LARGEST_SIZE)))
            if s in declared
            else (s, 2, LARGEST_SIZE)
            for s in sorted(guard.expr.free_symbols, key=str)
        )
        if _truth(guard.expr, box) is not True:
            added.append(guard.expr)
    return added
