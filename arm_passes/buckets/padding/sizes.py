"""Size expressions as tables of their values, so that a claim about a size is checked for every size."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

# An int if the size is fixed. Otherwise an array with one axis for each of the model's dynamic sizes.
Size = Any

_MOST_ENTRIES = 1 << 24
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": np.maximum,
    "Min": np.minimum,
    "Equality": operator.eq,
}


class Refusal(Exception):
    """Padding cannot be shown to be safe. The message says why."""


class Leak(Refusal):
    """Padded positions can change a kept result at the operator that is being followed."""


def varies(size: Any) -> bool:
    return isinstance(size, np.ndarray)


def same(left: Size, right: Size) -> bool:
    return left is right or bool(np.all(left == right))


def simplest(table: Any) -> Size:
    """``table``, or its one value if all its entries are equal."""
    table = np.asarray(table)
    return table if table.min() != table.max() else table.flat[0].item()


def never_shrinks(size: Size) -> bool:
    """Whether a larger input never makes ``size`` smaller."""
    return all((np.diff(size, axis=axis) >= 0).all() for axis in range(np.ndim(size)))


def tabulate(expr: Any, symbols: Mapping[Any, Size]) -> Size:
    """The values of ``expr``, given those of its ``symbols``."""
    if expr in symbols:
        return symbols[expr]
    if not expr.free_symbols:
        return int(expr) if expr.is_Integer else float(expr) if expr.is_number else bool(expr)
    if not expr.free_symbols <= symbols.keys():
        raise Leak("a size or a number depends on the values of a tensor")
    operands = [tabulate(each, symbols) for each in expr.args]
    if math.prod(np.broadcast_shapes(*map(np.shape, operands))) > _MOST_ENTRIES:
        raise Refusal(f"more than {_MOST_ENTRIES:,} combinations of sizes would have to be checked")
    if function := _FUNCTIONS.get(type(expr).__name__):
        return simplest(functools.reduce(function, operands))
    one = np.frompyfunc(lambda *each: tabulate(expr.func(*map(sympy.sympify, each)), {}), len(operands), 1)
    return simplest(np.asarray(one(*operands)).tolist())


def crop_formula(expr: Any, symbols: Mapping[Any, Size], given: Size) -> tuple[int, ...] | None:
    """The numbers of a ``Crop`` that gives ``expr`` from the input size ``given``, for every size."""
    size = tabulate(expr, symbols)
    if size.shape != given.shape:
        return None
    # Rounding has no effect on the slope over a very long distance.
    far = {s: each * (1 << 40) if np.shape(each) == given.shape else each for s, each in symbols.items()}
    distant = tabulate(expr, {s: int(np.max(each)) for s, each in far.items()})
    slope = Fraction(distant, int(given.max()) << 40).limit_denominator(1 << 17) or Fraction(1)
    for multiple in (1, int(np.gcd.reduce(size - size.min(), axis=None))):
        scale, divisor = (slope / multiple).as_integer_ratio()
        offset = int((size // multiple * divisor - scale * given).max())
        extra = int(size.min()) % multiple
        if same(size, (scale * given + offset) // divisor * multiple + extra):
            return scale, offset, divisor, multiple, extra
    return None
