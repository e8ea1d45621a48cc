"""Real-valued expressions of sizes, such as ``n / 2`` or ``int(0.6 * n)``, in integer arithmetic."""

import math
from fractions import Fraction
from typing import Any

import sympy
import torch

from arm_passes.symbolic.ranges import Size, always_equal, as_symint

_LARGEST_DENOMINATOR = 10_000


def _fraction(number: float) -> Fraction | None:
    """The simple fraction that ``number`` stands for, as 0.6 does for 3 / 5."""
    if not math.isfinite(number):
        return None
    simple = Fraction(number).limit_denominator(_LARGEST_DENOMINATOR)
    return simple if math.isclose(simple, number, rel_tol=1e-15) else None


def _rational(expr: Any) -> Any:
    """``expr`` with exact arithmetic in place of torch's floating-point functions; NaN if it has others."""
    name = type(expr).__name__
    if expr.is_integer or expr.is_Rational:
        return expr
    if expr.is_Float:
        return sympy.nan if (simple := _fraction(float(expr))) is None else sympy.Rational(simple)
    parts = [_rational(each) for each in expr.args]
    if name in ("IntTrueDiv", "FloatTrueDiv"):
        return parts[0] / parts[1]
    return parts[0] if name == "ToFloat" else expr.func(*parts) if expr.is_Add or expr.is_Mul else sympy.nan


def _split(expr: Any, shape_env: Any) -> tuple[Size, int] | None:
    top, bottom = sympy.together(_rational(expr)).as_numer_denom()
    if not top.is_integer or not bottom.is_Integer:
        return None
    return int(top) if top.is_Integer else as_symint(top, shape_env), int(bottom)


def as_fraction(number: float | torch.SymFloat) -> tuple[Size, int] | None:
    """A numerator, and a positive denominator that no size changes, if ``number`` is such a fraction."""
    if isinstance(number, float):
        return Fraction(number).as_integer_ratio() if math.isfinite(number) else None
    return _split(number.node.expr, number.node.shape_env)


def without_floats(size: torch.SymInt) -> Size | None:
    """A rounded real number as a floor division, if that gives the same at every declared size."""
    node: Any = size.node
    name = type(node.expr).__name__
    if name not in ("TruncToInt", "FloorToInt", "CeilToInt"):
        return None
    if (fraction := _split(node.expr.args[0], node.shape_env)) is None:
        return None
    top, bottom = fraction
    quotient = (top + (bottom - 1 if name == "CeilToInt" else 0)) // bottom
    # Halves and quarters are exact in floating point, so that needs no evaluation.
    is_exact = bottom.bit_count() == 1 and name != "TruncToInt"
    return quotient if is_exact or always_equal(quotient, size) else None
