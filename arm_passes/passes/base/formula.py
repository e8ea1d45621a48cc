"""Elementwise float formulas, written with Python's operators, as nodes of a graph."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import aten, dtype_of, shape_of
from arm_passes.symbolic.ranges import Size


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor in a formula. The other operand of an operator may be a number."""

    build: Builder
    node: Node

    def like(self, value: Any) -> Node:
        """The node of a term, or a constant of this term's dtype and rank."""
        if isinstance(value, Term):
            return value.node
        return self.build.constant(value, dtype_of(self.node), len(shape_of(self.node)))

    def call(self, name: str) -> "Term":
        """A function of one tensor, by its name in ATen."""
        return Term(self.build, self.build(getattr(self.build.ops, name).default, self.node))

    def _with(self, target: Any, other: Any) -> "Term":
        return Term(self.build, self.build(target, self.node, self.like(other)))

    def __add__(self, other: Any) -> "Term":
        return self._with(self.build.ops.add.Tensor, other)

    def __sub__(self, other: Any) -> "Term":
        return self._with(self.build.ops.sub.Tensor, other)

    def __mul__(self, other: Any) -> "Term":
        return self._with(self.build.ops.mul.Tensor, other)

    def __truediv__(self, other: "Term") -> "Term":
        return self * other.call("reciprocal")

    def __gt__(self, other: Any) -> "Term":
        return self._with(self.build.ops.gt.Tensor, other)

    def __lt__(self, other: Any) -> "Term":
        return self._with(self.build.ops.lt.Tensor, other)

    def __neg__(self) -> "Term":
        return self.call("neg")

    def __abs__(self) -> "Term":
        return self.call("abs")

    def equals(self, other: Any) -> "Term":
        return self._with(self.build.ops.eq.Tensor, other)

    def power(self, other: Any) -> "Term":
        return self._with(self.build.ops.pow.Tensor_Tensor, other)

    def sqrt(self) -> "Term":
        return self.call("sqrt")

    def signed_like(self, other: "Term") -> "Term":
        return where(other < 0, -self, self)

    def truncated(self) -> "Term":
        return where(self < 0, self.call("ceil"), self.call("floor"))


def term_of(build: Builder, value: Any) -> Term:
    """An operand of ``build.source``, a tensor or a number, in the dtype of its result."""
    dtype = dtype_of(build.source)
    return Term(
        build, build.cast(value, dtype) if isinstance(value, Node) else build.constant(value, dtype, 0)
    )


def where(condition: Term, yes: Any, no: Any, like: Term | None = None) -> Term:
    """``like`` gives the dtype if both choices are numbers."""
    like = next(each for each in (yes, no, like) if isinstance(each, Term))
    return Term(
        like.build, like.build(like.build.ops.where.self, condition.node, like.like(yes), like.like(no))
    )


def polynomial(x: Term, coefficients: list[float]) -> Term:
    """By Horner's rule; the constant coefficient comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def crossed_logit(x: Term, eps: float | None) -> Term | None:
    """``logit(x, eps)`` if ``eps`` and ``1 - eps`` cross, where stock's clamp differs from torch."""
    return where(x < eps, eps, where(x > 1 - eps, 1 - eps, x)).call("logit") if eps and eps > 0.5 else None


def triangle_mask(build: Builder, like: Node, rank: int, compare: Any, diagonal: Size | None = None) -> Node:
    """``compare(column, row + diagonal)`` for the last two axes of ``like``, as booleans of that ``rank``."""
    (rows, columns), head = shape_of(like)[-2:], [1] * (rank - 2)
    row, column = (build(aten.arange.default, size, dtype=torch.int32) for size in (rows, columns))
    row = row if diagonal is None else build(aten.add.Tensor, row, diagonal)
    return build(compare, build.view(column, [*head, 1, columns]), build.view(row, [*head, rows, 1]))
