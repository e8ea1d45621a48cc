"""Turns a size expression into a recipe: a tree of Python operators over a graph's inputs."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import sympy
import torch

from arm_passes.upstream.torch_private import FloorDiv


class Call(NamedTuple):
    """``target(*args)``. An argument is a constant, a graph node or another call."""

    target: Callable[..., Any]
    args: tuple[Any, ...]


class Unsolved(Exception):
    """No recipe exists for the expression in ``args[0]``."""


# Keyed by name because sympy and torch each have their own Max, Min and Mod.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": operator.abs,
    "CeilToInt": math.ceil,
    "CleanDiv": operator.floordiv,
    "Equality": operator.eq,
    "FloatPow": operator.pow,
    "FloatTrueDiv": operator.truediv,
    "FloorDiv": operator.floordiv,
    "FloorToInt": math.floor,
    "GreaterThan": operator.ge,
    "IntTrueDiv": operator.truediv,
    "LessThan": operator.le,
    "Mod": operator.mod,
    "Not": torch.sym_not,
    "OpaqueUnaryFn_sqrt": torch.sym_sqrt,  # type: ignore[attr-defined]
    "PowByNatural": operator.pow,
    "PythonMod": operator.mod,
    "RoundDecimal": round,
    "RoundToInt": round,
    "StrictGreaterThan": operator.gt,
    "StrictLessThan": operator.lt,
    "ToFloat": torch.sym_float,
    "TruncToInt": math.trunc,
    "Unequality": operator.ne,
    "Where": torch.sym_ite,
    "ceiling": math.ceil,
    "floor": math.floor,
}
_FOLDS: dict[str, Callable[..., Any]] = {
    "And": operator.and_,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
    "Or": operator.or_,
}


def _fold(target: Callable[..., Any], recipes: Iterable[Any]) -> Any:
    return reduce(lambda left, right: Call(target, (left, right)), recipes)


def _shifted(recipe: Any, offset: int) -> Any:
    if not offset:
        return recipe
    return Call(operator.add if offset > 0 else operator.sub, (recipe, abs(offset)))


def _quotient_of_quotient(wanted: Any, known: Any, recipe: Any) -> Call | None:
    """Undoes torch's folding of ``(n // a + k) // b`` into one reduced ``(n + k * a) // (a * b)``."""
    if not (isinstance(wanted, FloorDiv) and isinstance(known, FloorDiv)):
        return None
    scale = sympy.cancel(known.base.as_coeff_Add()[1] / wanted.base.as_coeff_Add()[1])
    divisor = wanted.divisor * scale / known.divisor
    if not (scale.is_Integer and scale > 0 and divisor.is_Integer):
        return None
    # m // d equals (scale * m + spare) // (scale * d) for each spare below the scale.
    shifts = ((wanted.base * scale + spare - known.base) / known.divisor for spare in range(scale))
    shift = next((each for each in map(sympy.expand, shifts) if each.is_Integer), None)
    return None if shift is None else Call(operator.floordiv, (_shifted(recipe, int(shift)), int(divisor)))


class Solver:
    """Knows some expressions, and derives recipes for others from them."""

    def __init__(self) -> None:
        self._known: dict[sympy.Basic, Any] = {}
        self._solved: dict[sympy.Basic, Any] = {}

    def learn(self, facts: Iterable[tuple[sympy.Basic, Any]]) -> None:
        """Takes (expression, recipe) pairs. Earlier facts win over later ones."""
        for expr, recipe in facts:
            if expr.free_symbols:
                self._known.setdefault(expr, recipe)
        count = 0
        while count != len(self._known):
            count = len(self._known)
            for expr, recipe in list(self._known.items()):
                self._invert(expr, recipe)

    def _invert(self, expr: sympy.Basic, recipe: Any) -> None:
        """From a known sum or product, learns the part of it that is still unknown."""
        if not (expr.is_Add or expr.is_Mul) or not expr.is_integer:
            return
        unknown = [part for part in expr.args if not self.solvable(part)]
        if not unknown:
            return
        rest = expr.func(*(part for part in expr.args if part not in unknown))
        if expr.is_Add and rest.is_Integer:
            self._known.setdefault(expr.func(*unknown), _shifted(recipe, -int(rest)))
        elif rest != 1 or expr.is_Add:
            undo = operator.sub if expr.is_Add else operator.floordiv
            self._known.setdefault(expr.func(*unknown), Call(undo, (recipe, self.solve(rest))))

    def solvable(self, expr: sympy.Basic) -> bool:
        """Whether ``expr`` has a recipe."""
        try:
            self.solve(expr)
        except Unsolved:
            return False
        return True

    def solve(self, expr: sympy.Basic) -> Any:
        """The recipe for ``expr``. Raises ``Unsolved`` with the part that has none."""
        if expr in self._known:
            return self._known[expr]
        if expr not in self._solved:
            try:
                self._solved[expr] = self._from_parts(expr)
            except Unsolved:
                found = self._from_known_whole(expr)
                if found is None:
                    raise
                self._solved[expr] = found
        return self._solved[expr]

    def _from_parts(self, expr: Any) -> Any:
        name = type(expr).__name__
        if expr.is_Integer:
            return int(expr)
        if expr.is_Number:
            return float(expr)
        if expr in (sympy.true, sympy.false):
            return bool(expr)
        if expr.is_Add or expr.is_Mul:
            return self._arithmetic(expr)
        if expr.is_Pow and expr.exp.is_Integer:
            # The ExecuTorch runtime has no power operator for sizes.
            power = _fold(operator.mul, [self.solve(expr.base)] * abs(int(expr.exp)))
            return power if expr.exp > 0 else Call(operator.truediv, (1, power))
        if name == "Piecewise":
            recipe = self.solve(expr.args[-1][0])
            for value, condition in reversed(expr.args[:-1]):
                recipe = Call(torch.sym_ite, (self.solve(condition), self.solve(value), recipe))
            return recipe
        if name == "Identity":
            return self.solve(expr.args[0])
        if name in _FOLDS:
            ordered = sorted(expr.args, key=lambda part: bool(part.is_number))
            return _fold(_FOLDS[name], map(self.solve, ordered))
        if name in _FUNCTIONS:
            return Call(_FUNCTIONS[name], tuple(map(self.solve, expr.args)))
        raise Unsolved(expr)

    def _arithmetic(self, expr: Any) -> Any:
        content, primitive = expr.primitive()
        if content.q != 1 and primitive.is_integer:
            return Call(operator.floordiv, (self.solve(primitive * content.p), int(content.q)))
        constant, rest = expr.as_coeff_Add() if expr.is_Add else expr.as_coeff_Mul()
        if expr.is_Mul:
            # A later export cannot tell that ``size // 2 * 2`` is ``size``, and would add guards about it.
            if (multiple := self._from_known_whole(expr)) is not None:
                return multiple
            if constant != 1:
                return Call(operator.mul, (self.solve(rest), self.solve(constant)))
            return _fold(operator.mul, map(self.solve, expr.args))
        negative = [term for term in expr.args if term.could_extract_minus_sign()]
        if constant.is_Integer and constant and not all(t in negative for t in sympy.Add.make_args(rest)):
            return _shifted(self.solve(rest), int(constant))
        total = _fold(operator.add, [self.solve(t) for t in expr.args if t not in negative] or [0])
        return _fold(operator.sub, [total, *(self.solve(-term) for term in negative)])

    def _from_known_whole(self, expr: Any) -> Any:
        """Finds a known sum, product or quotient inside ``expr``, whose own parts may be unknown."""
        for whole, recipe in list(self._known.items()):
            if expr.is_Add and whole.is_Add:
                factor, term = whole.args[-1].as_coeff_Mul()
                times = expr.as_coefficients_dict().get(term, 0) / factor
                rest = expr - times * whole
                smaller = rest == 0 or len(sympy.Add.make_args(rest)) < len(expr.args)
                if times and times.is_Integer and smaller and self.solvable(rest):
                    scaled = recipe if times == 1 else Call(operator.mul, (recipe, int(times)))
                    return scaled if rest == 0 else Call(operator.add, (scaled, self.solve(rest)))
            elif expr.is_Mul and whole.is_Mul:
                rest = expr / whole
                if rest.as_numer_denom()[1] == 1 and self.solvable(rest):
                    return Call(operator.mul, (recipe, self.solve(rest)))
            elif (found := _quotient_of_quotient(expr, whole, recipe)) is not None:
                return found
        return None
