"""Exact extremes of a size expression over a box of integer ranges.

torch's interval arithmetic cannot tell that ``2 * (s // 2) <= s``. Evaluation can: over the whole range
where it is small, and otherwise over its first and last period, where a quasi-linear function has
its extremes.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import sympy
import torch

from arm_passes.symbolic.recipes import Call, Solver, Unsolved
from arm_passes.upstream.torch_private import FloorDiv, interval

MOST_POINTS = 70_000
_PLAIN: dict[Any, Callable[..., Any]] = {
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_float: float,
    torch.sym_not: operator.not_,
}

# Each symbol with its sizes in ascending order: a range, or a tuple where some are left out.
Box = tuple[tuple[sympy.Symbol, Sequence[int]], ...]


def compiled(expr: sympy.Basic, symbols: list[sympy.Symbol]) -> Callable[[tuple[int, ...]], Any] | None:
    """``expr`` as a Python function of a tuple of values for ``symbols``."""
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


def _values(expr: sympy.Basic, box: Box) -> set[Any] | None:
    """Values of ``expr`` that include its extremes, or None where that would take too long."""
    axes: list[Any] = []
    for symbol, sizes in box:
        period = _period(expr, symbol) if isinstance(sizes, range) else None
        if period is None or 2 * period >= min(len(sizes), MOST_POINTS):
            axes.append(sizes)
        else:
            axes.append([*sizes[:period], *sizes[-period:]])
    if math.prod(map(len, axes)) > MOST_POINTS:
        return None
    function = compiled(expr, [symbol for symbol, _ in box])
    try:
        return set(map(function, itertools.product(*axes))) if function else None
    except ZeroDivisionError:
        return None


def _without_settled_extremes(expr: Any, box: Box) -> Any:
    """Replaces each Max or Min whose winner is the same over the whole box."""
    if not expr.args:
        return expr
    parts = [_without_settled_extremes(part, box) for part in expr.args]
    if type(expr).__name__ in ("Max", "Min"):
        sign = 1 if type(expr).__name__ == "Max" else -1
        for part in parts:
            if all(extremes(sign * (part - other), box)[0] >= 0 for other in parts):
                return part
    return expr if parts == list(expr.args) else expr.func(*parts)


def _without_whole_multiples(expr: Any) -> Any:
    """Writes 0 for a remainder such as ``(3 * b * t + 2 * b) % b``, which torch does not factor."""

    def is_zero(part: Any) -> bool:
        is_remainder = type(part).__name__ in ("Mod", "PythonMod")
        return is_remainder and bool(sympy.cancel(part.args[0] / part.args[1]).is_integer)

    return expr.replace(is_zero, lambda _: sympy.S.Zero)


def _without_remainders(expr: Any, negated: bool) -> Any:
    """Writes ``a % n`` with ``//``, so that ``a + -a % n`` cancels against ``n * ((a + n - 1) // n)``.

    Both spellings are exact. Which one cancels depends on the sign of ``a``, and that of a difference does
    not show: ``negated`` is what a leading minus is taken to mean.
    """

    def is_remainder(part: Any) -> bool:
        return type(part).__name__ in ("Mod", "PythonMod") and part.args[1].is_Integer and part.args[1] > 0

    def with_quotient(part: Any) -> Any:
        a, n = part.args
        is_negated = a.as_coeff_Add()[1].could_extract_minus_sign() == negated
        return a + n * FloorDiv(n - 1 - a, n) if is_negated else a - n * FloorDiv(a, n)

    return expr.replace(is_remainder, with_quotient)


def _enclosing(expr: Any, box: Box) -> list[Any]:
    """Simpler expressions between which ``expr`` lies.

    They have 0 and ``n - 1`` in place of a term ``a % n``, or each operand in place of a Min or Max.
    """
    for term in sympy.Add.make_args(expr):
        factor, part = term.as_coeff_Mul()
        if type(part).__name__ in ("Mod", "PythonMod") and extremes(part.args[1], box)[0] > 0:
            return [expr - term, expr - term + factor * (part.args[1] - 1)]
        if type(part).__name__ in ("Max", "Min"):
            return [expr - term + factor * each for each in part.args]
    return []


def _interval(expr: Any, box: Box) -> tuple[float, float]:
    """Interval arithmetic from the extremes of each dividend, which has a shorter period than a quotient."""
    limits, names = {symbol: (sizes[0], sizes[-1]) for symbol, sizes in box}, {}
    for quotient in expr.atoms(FloorDiv):
        dividend, divisor = quotient.args
        low, high = extremes(dividend, box) if dividend.is_integer else (-math.inf, math.inf)
        if math.isfinite(high - low):
            name = sympy.Dummy(integer=True)
            names[quotient], limits[name] = FloorDiv(name, divisor), (int(low), int(high))
    return interval(expr.xreplace(names), limits)


@lru_cache(maxsize=4096)
def extremes(expr: Any, box: Box) -> tuple[float, float]:
    """The least and greatest value of ``expr`` in ``box``, or wider bounds where those are out of reach."""
    expr = _without_settled_extremes(expr, box)
    box = tuple(entry for entry in box if entry[0] in expr.free_symbols)
    if (values := _values(expr, box) or _values(sympy.expand(expr), box)) is not None:
        return min(values), max(values)
    if (simpler := _without_whole_multiples(expr)) != expr:
        return extremes(simpler, box)
    for negated in (True, False):
        if (cancelled := sympy.expand(_without_remainders(expr, negated))).is_Integer:
            return int(cancelled), int(cancelled)
    low, high = _interval(expr, box)
    if ends := [extremes(each, box) for each in _enclosing(expr, box)]:
        return max(low, min(each[0] for each in ends)), min(high, max(each[1] for each in ends))
    return low, high


@lru_cache(maxsize=4096)
def truth(condition: Any, box: Box) -> bool | None:
    """Whether ``condition`` holds throughout ``box`` or nowhere in it; None if neither is proved."""
    if condition in (sympy.true, sympy.false):
        return bool(condition)
    if isinstance(condition, sympy.And | sympy.Or):
        answers = {truth(part, box) for part in condition.args}
        decisive = isinstance(condition, sympy.Or)
        if decisive in answers or None not in answers:
            return decisive == (decisive in answers)
    elif isinstance(condition, sympy.Rel) and isinstance(condition.lhs, sympy.Expr):
        low, high = extremes(condition.lhs - condition.rhs, box)
        ends = {bool(condition.func(end, 0)) for end in (low, high)}
        hits_zero_inside = isinstance(condition, sympy.Eq | sympy.Ne) and low < 0 < high
        if not hits_zero_inside:
            return ends.pop() if len(ends) == 1 else None
    values = _values(condition, box)
    return bool(values.pop()) if values is not None and len(values) == 1 else None


def fails_somewhere(condition: Any, box: Box) -> bool:
    """Whether ``condition`` is false at some point near the corners of ``box``."""
    corners = tuple((symbol, tuple(sorted({*sizes[:3], *sizes[-2:]}))) for symbol, sizes in box)
    return False in (_values(condition, corners) or ())
