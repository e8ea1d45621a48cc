"""``log1p``, ``expm1``, ``asin``, ``acos``, ``atan``, hyperbolic functions and powers, in float
-> formulas that hold on the whole domain

Stock uses series far from where they converge, and TOSA's ``POW`` takes positive bases only. In int8 each of
these is a table of torch's own values.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from torch.fx import Node

from arm_passes.passes.base.formula import Term, crossed_logit, polynomial, term_of, where
from arm_passes.passes.base.nodes import first_input, input_qparams, is_float, is_quantized, operands
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import edge


def _log1p(x: Term) -> Term:
    # The quotient makes up for what 1 + x lost in rounding.
    rounded = x + 1
    kept = rounded - 1
    return where(kept.equals(0), x, rounded.call("log") * where(x > 1, 1, x / kept))


def _expm1(x: Term) -> Term:
    series = x * polynomial(x, [1 / math.factorial(n) for n in range(1, 8)])
    return where(abs(x) > 0.35, x.call("exp") - 1, series)


def _asin_parts(x: Term) -> tuple[Term, Term]:
    """Whether ``abs(x) > 0.5``; and the arcsine of ``x`` if not, or of ``sqrt((1 - abs(x)) / 2)`` if so."""
    is_far = abs(x) > 0.5
    near = where(is_far, (abs(x) * -0.5 + 0.5).sqrt(), x)
    terms = [math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(9)]
    return is_far, near * polynomial(near * near, terms)


def _asin(x: Term) -> Term:
    is_far, angle = _asin_parts(x)
    return where(is_far, (angle * -2 + math.pi / 2).signed_like(x), angle)


def _acos(x: Term) -> Term:
    is_far, angle = _asin_parts(x)
    return where(is_far, where(x > 0, angle * 2, angle * -2 + math.pi), -angle + math.pi / 2)


def _acosh(x: Term) -> Term:
    above = x - 1
    return _log1p(above + above.sqrt() * (x + 1).sqrt())


def _asinh(x: Term) -> Term:
    size = abs(x)
    inverse = where(size < 1e-18, 1e-18, size).call("reciprocal")  # Its square must be finite.
    return _log1p(size + size / (inverse + (inverse * inverse + 1).sqrt())).signed_like(x)


def _atan(x: Term) -> Term:
    is_far = abs(x) > 1
    near = where(is_far, abs(x).call("reciprocal"), abs(x))
    half = near / ((near * near + 1).sqrt() + 1)  # The tangent of half the angle.
    angle = half * polynomial(half * half, [2 * (-1) ** n / (2 * n + 1) for n in range(8)])
    return where(is_far, -angle + math.pi / 2, angle).signed_like(x)


def _half_exponentials(x: Term) -> tuple[Term, Term]:
    """``exp(|x|) / 2`` and ``exp(-|x|) / 2``, computed so that the first overflows as late as it can."""
    root = (abs(x) * 0.5).call("exp")
    rising = root * 0.5 * root
    return rising, rising.call("reciprocal") * 0.25


def _cosh(x: Term) -> Term:
    return operator.add(*_half_exponentials(x))


def _sinh(x: Term) -> Term:
    series = x * polynomial(x * x, [1 / math.factorial(n) for n in range(1, 10, 2)])
    return where(abs(x) > 0.75, operator.sub(*_half_exponentials(x)).signed_like(x), series)


def _power(base: Term, exponent: Term) -> Term:
    is_zero, half = base.equals(0), exponent * 0.5
    size = where(is_zero, 1, abs(base)).power(exponent)
    sign = where(
        half.equals(half.call("floor")), 1, where(exponent.equals(exponent.call("floor")), -1, math.nan, base)
    )
    of_zero = where(exponent > 0, 0, where(exponent < 0, math.inf, 1, base))
    return where(is_zero, of_zero, where(base < 0, size * sign, size))


def _root(x: Term, exponent: float = 0.5) -> Term:
    """``POW`` is unpredictable for a negative or infinite base, even where a ``where`` drops the result."""
    is_plain = where(x * 0.5 < x, x, 0) > 0  # Positive and finite.
    ends = x.call("rsqrt")  # NaN below 0, infinity at 0, and 0 at infinity
    return where(
        is_plain, where(is_plain, x, 1).power(exponent), ends.call("reciprocal") if exponent > 0 else ends
    )


def _constant_power(x: Term, exponent: Any) -> Term | None:
    if isinstance(exponent, float) and exponent % 1:
        return _root(x, exponent)
    if not isinstance(exponent, int | float) or exponent >= 0 or exponent % 1:
        return None
    return Term(x.build, x.build(edge.pow.Tensor_Scalar, x.node, -int(exponent))).call("reciprocal")


_FORMULAS: dict[Any, Callable[..., Term | None]] = {
    edge.acos.default: _acos,
    edge.acosh.default: _acosh,
    edge.asin.default: _asin,
    edge.asinh.default: _asinh,
    edge.atan.default: _atan,
    edge.cosh.default: _cosh,
    edge.sinh.default: _sinh,
    edge.expm1.default: _expm1,
    edge.log1p.default: _log1p,
    edge.logit.default: crossed_logit,
    edge.pow.Tensor_Scalar: _constant_power,
    edge.pow.Tensor_Tensor: _power,
}


class DecomposeElementaryPass(Rewrite):
    """Replaces stock's float formulas where those are wrong."""

    targets = tuple(_FORMULAS)

    def decide(self, node: Node) -> Answer:
        return LEAVE if is_quantized(node) or not is_float(node) else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        values = (
            term_of(build, each) if isinstance(each, Node) else each for each in operands(node).values()
        )
        result = _FORMULAS[node.target](*values)
        return result and result.node  # type: ignore[return-value]


class GuardSquareRootsPass(Rewrite):
    """Runs late, so that it also sees the roots in other formulas, such as that of ``acosh``."""

    targets = (edge.sqrt.default,)

    def decide(self, node: Node) -> Answer:
        return LEAVE if input_qparams(node) or not is_float(node) else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        return _root(term_of(build, first_input(node))).node
