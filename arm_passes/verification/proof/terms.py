"""Sizes as z3 terms, each with its values at many points.

The values show most broken conditions at once, and tell which terms may be equal. Equal sizes then become one
term, so that products of them, on which z3 is slow, compare as polynomials.
"""

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import z3

from arm_passes.model.sizes import Sizes

_EFFORT = 3_000_000  # z3's resource limit, about a second. Unlike a timeout, it is the same on any machine.
# Some of z3's nonlinear procedures ignore that limit, so there is also a timeout of 30 times as long.


class Unprovable(Exception):
    """Says what keeps the proof from being made."""


@dataclass(frozen=True, eq=False)
class Term:
    """An integer or a truth that depends on the sizes."""

    formula: Any
    values: np.ndarray


Size = int | Term
Fact = bool | Term


def _factors(formula: Any) -> list[Any]:
    return (
        [part for each in formula.children() for part in _factors(each)] if z3.is_mul(formula) else [formula]
    )


class Algebra:
    """Arithmetic over ``ranges``. ``boundaries`` collects the facts at which a graph may behave otherwise."""

    def __init__(self, ranges: dict[sympy.Symbol, tuple[int, int | None]], points: Sequence[Sizes]) -> None:
        self.points = points
        self.symbols = {s: Term(z3.Int(str(s)), np.array([each[s] for each in points])) for s in ranges}
        self._given = [self.symbols[s].formula >= low for s, (low, _) in ranges.items()]
        self._given += [
            self.symbols[s].formula <= high for s, (_, high) in ranges.items() if high is not None
        ]
        self.valid = np.ones(len(points), bool)
        self.boundaries: list[Term] = []
        self._alike: dict[int, list[Term]] = defaultdict(list)
        self._made: dict[Any, Any] = {}
        self._proved: dict[int, Any] = {}
        self._positive: set[Term] = set()
        self._index(*self.symbols.values())

    def _index(self, *terms: Term) -> None:
        for each in terms:
            self._alike[hash(each.values[self.valid].tobytes())].append(each)

    def assume(self, fact: Fact) -> None:
        if isinstance(fact, Term):
            self._given.append(fact.formula)
            self.valid &= fact.values
            self._index(*self.symbols.values())

    @property
    def integers(self) -> list[Term]:
        """Each size that has been computed from the inputs' sizes."""
        made = (each for each in self._made.values() if isinstance(each, Term) and z3.is_int(each.formula))
        return [each for each in dict.fromkeys(made) if each not in self.symbols.values()]

    def value_at(self, formula: Any, sizes: Sizes) -> Any:
        pairs = ((each.formula, z3.IntVal(sizes[symbol])) for symbol, each in self.symbols.items())
        return z3.simplify(z3.substitute(formula, *pairs))

    def small_solution(self, formula: Any) -> Sizes | bool:
        """Small sizes at which ``formula`` holds; True if there are none, and False if z3 gives up."""
        found = self._search(z3.Not(formula), _EFFORT // 10)
        total = z3.Sum(*(each.formula for each in self.symbols.values()))
        while isinstance(found, dict):
            is_smaller = total <= sum(found.values()) // 2
            if not isinstance(
                smaller := self._search(z3.Not(z3.And(formula, is_smaller)), _EFFORT // 10), dict
            ):
                break
            found = smaller
        return found

    def _search(self, formula: Any, effort: int = _EFFORT) -> Sizes | bool:
        """Sizes at which ``formula`` is false; True if there are none, and False if z3 gives up."""
        if formula.get_id() in self._proved or z3.is_true(z3.simplify(formula, som=True, arith_lhs=True)):
            return True
        solver = z3.Solver()
        # z3's own handler would keep Ctrl-C from working afterwards.
        solver.set(rlimit=effort, timeout=effort // 100, ctrl_c=False)
        solver.add(*self._given, z3.Not(formula))
        if (answer := solver.check()) == z3.sat:
            return {s: solver.model().eval(each.formula, True).as_long() for s, each in self.symbols.items()}
        if answer == z3.unsat:
            self._proved[formula.get_id()] = formula
        return answer == z3.unsat

    def refute(self, fact: Fact, with_solver: bool = True) -> Sizes | bool:
        """Sizes at which ``fact`` is false, small ones first; True if it holds; False if undecided."""
        if not isinstance(fact, Term):
            return fact or self.points[int(self.valid.argmax())]
        if (broken := self.valid & ~fact.values).any():
            return self.points[int(broken.argmax())]
        return with_solver and self._search(fact.formula)

    def _apply(
        self, key: Any, on_formulas: Callable[..., Any], on_values: Callable[..., Any], *args: Any
    ) -> Any:
        if not any(isinstance(each, Term) for each in args):
            return np.asarray(on_values(*args)).item()
        if (key := (key, *args)) not in self._made:
            formula = on_formulas(*(getattr(each, "formula", each) for each in args))
            with np.errstate(divide="ignore"):
                term = Term(formula, on_values(*(getattr(each, "values", each) for each in args)))
            is_kept = z3.is_bool(formula) or key[0] == "mul"
            self._made[key] = term if is_kept else self._simplest(term)
        return self._made[key]

    def _simplest(self, term: Term) -> Size:
        values = term.values[self.valid]
        known: list[Size] = [int(values[0])] if (values == values[0]).all() else []
        for each in (*known, *self._alike[hash(values.tobytes())]):
            if self._search(term.formula == getattr(each, "formula", each)) is True:
                return each
        self._index(term)
        return term

    def add(self, *sizes: Size) -> Size:
        return self._apply("add", lambda *each: z3.Sum(*each), lambda *each: sum(each), *sizes)

    def sub(self, left: Size, right: Size) -> Size:
        return self._apply("sub", operator.sub, operator.sub, left, right)

    def mul(self, *sizes: Size) -> Size:
        def product(*factors: Any) -> Any:
            return functools.reduce(operator.mul, factors, 1)

        if len(kept := [each for each in sizes if each != 1]) == 1:
            return kept[0]
        made = self._apply("mul", lambda *each: z3.Product(*each), product, *kept)
        if isinstance(made, Term) and all(
            each in self._positive or (isinstance(each, int) and each > 0) for each in kept
        ):
            self._positive.add(made)
        return made

    def _mark(self, *facts: Fact) -> None:
        self.boundaries += [each for each in facts if isinstance(each, Term) and each not in self.boundaries]

    def div(self, left: Size, right: Size) -> Size:
        self.mod(left, right)
        return self._apply("div", lambda a, b: a / b, operator.floordiv, left, right)

    def mod(self, left: Size, right: Size) -> Size:
        rest = self._apply("mod", operator.mod, operator.mod, left, right)
        self._mark(self.eq(rest, 0), self.eq(rest, 1), self.eq(self.add(rest, 1), right))
        return rest

    def max(self, left: Size, right: Size) -> Size:
        self._mark(self.eq(left, right), self.eq(self.add(left, 1), right), self.eq(left, self.add(right, 1)))
        return self._apply("max", lambda a, b: z3.If(a > b, a, b), np.maximum, left, right)

    def min(self, left: Size, right: Size) -> Size:
        self.max(left, right)
        return self._apply("min", lambda a, b: z3.If(a < b, a, b), np.minimum, left, right)

    def broadcast(self, left: Size, right: Size) -> Size:
        if right == 1 or left == right:
            return left
        return self._apply(
            "either", lambda a, b: z3.If(a == 1, b, a), lambda a, b: np.where(a == 1, b, a), left, right
        )

    def eq(self, left: Size, right: Size) -> Fact:
        return left is right or self._apply("eq", operator.eq, operator.eq, left, right)

    def le(self, left: Size, right: Size) -> Fact:
        return self._apply("le", operator.le, operator.le, left, right)

    def is_positive(self, size: Size) -> Fact:
        """The caller goes on to require this, so products of ``size`` need no proof of their own."""
        if not isinstance(size, Term) or size in self._positive:
            return size in self._positive or size > 0  # type: ignore[operator]
        self._positive.add(size)
        return self.le(1, size)

    def any(self, *facts: Fact) -> Fact:
        terms = [each for each in facts if each is not False]
        return True in terms or (
            bool(terms) and self._apply("or", z3.Or, lambda *each: np.any(each, 0), *terms)
        )

    def negated(self, fact: Fact) -> Fact:
        return self._apply("not", z3.Not, np.logical_not, fact)

    def same_count(self, left: Sequence[Size], right: Sequence[Size]) -> Fact:
        """Whether two shapes have as many elements. Their common factors are left out."""
        fact = self.eq(*(products := [self.mul(*left), self.mul(*right)]))
        if not all(isinstance(each, Term) for each in (fact, *products)):
            return fact
        sides = [_factors(each.formula) for each in products]  # type: ignore[union-attr]
        known = {each.get_id(): each for side in sides for each in side}
        first, second = (Counter(each.get_id() for each in side) for side in sides)
        rests = (
            [z3.IntVal(1), *map(known.get, each.elements())] for each in (first - second, second - first)
        )
        return Term(operator.eq(*map(z3.Product, rests)), fact.values)  # type: ignore[union-attr]

    def read(self, expr: Any) -> Any:
        """A size or a guard of torch's."""
        if expr in (sympy.true, sympy.false) or expr.is_Integer:
            return bool(expr) if expr.is_Boolean else int(expr)
        if expr in self.symbols:
            return self.symbols[expr]
        name = type(expr).__name__
        if name == "Pow" and expr.exp.is_Integer and expr.exp > 0:
            return self.mul(*[self.read(expr.base)] * int(expr.exp))
        rules: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("FloorDiv", "CleanDiv"), self.div),
            **dict.fromkeys(("Mod", "PythonMod"), self.mod),
            "Add": self.add,
            "Mul": self.mul,
            "Max": lambda *each: functools.reduce(self.max, each),
            "Min": lambda *each: functools.reduce(self.min, each),
            "Equality": self.eq,
            "Unequality": lambda a, b: self.negated(self.eq(a, b)),
            "LessThan": self.le,
            "GreaterThan": lambda a, b: self.le(b, a),
            "StrictLessThan": lambda a, b: self.negated(self.le(b, a)),
            "StrictGreaterThan": lambda a, b: self.negated(self.le(a, b)),
            "Or": self.any,
            "And": lambda *each: self.negated(self.any(*map(self.negated, each))),
            "Not": self.negated,
        }
        if name not in rules:
            raise Unprovable(f"the size {expr} is not in integer arithmetic over the inputs' sizes")
        return rules[name](*map(self.read, expr.args))
