"""Bounds on a set of values, and the bounds that an elementwise operator gives for them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from arm_passes.upstream.torch_private import pytree

HUGE = 1e100  # Stands for a finite number of unknown size.
MASKED = -9900.0  # A score this low is masked out. It is -1e4, less what bfloat16 rounds off.
_LARGEST_FLOAT = torch.finfo(torch.float32).max


class Range(NamedTuple):
    """The values from ``low`` to ``high``, and NaN too if ``nan`` is set."""

    low: float
    high: float
    nan: bool = False

    @property
    def is_finite(self) -> bool:
        return not self.nan and math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def is_point(self) -> bool:
        return not self.nan and self.low == self.high

    def negated(self) -> "Range":
        return Range(-self.high, -self.low, self.nan)


ZERO, FINITE, ANYTHING = Range(0, 0), Range(-HUGE, HUGE), Range(-math.inf, math.inf, True)

# Each of these is monotonic in each operand, for negative and for positive values separately.
_MONOTONIC = frozenset(
    """abs add sub rsub mul div neg reciprocal pow sqrt rsqrt exp expm1 log log1p log2 log10 relu hardtanh
    clamp clamp_min clamp_max minimum maximum sigmoid tanh erf atan floor ceil round trunc sign leaky_relu elu
    where lt le gt ge eq ne isnan isinf logical_not logical_and logical_or logical_xor
    bitwise_not bitwise_and bitwise_or bitwise_xor""".split()  # noqa: SIM905
)
_KEEPS_FINITE = frozenset({"gelu", "sin", "cos", "atan2", "sinh", "cosh", "asinh"})


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs, nans = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), any(nans))


def range_of(values: torch.Tensor) -> Range:
    if not values.numel():
        return ZERO
    low, high = map(float, values.aminmax())
    if math.isnan(low):
        return range_of(values[~values.isnan()])._replace(nan=True)
    return Range(low, high)


def unknown(operands: Iterable[Range]) -> Range:
    """The result of arithmetic about which nothing is known, except that it keeps finite values finite."""
    return FINITE if all(each.is_finite for each in operands) else ANYTHING


def within(bounds: Range, dtype: torch.dtype) -> Range:
    """``bounds`` for a tensor of ``dtype``. Arithmetic is taken not to overflow."""
    if dtype == torch.bool:
        return bounds if bounds.is_point else Range(0, 1)
    low, high = (
        math.copysign(HUGE, end) if _LARGEST_FLOAT < abs(end) < math.inf else end for end in bounds[:2]
    )
    return Range(low, high, bounds.nan)


class Operand(NamedTuple):
    bounds: Range
    dtype: torch.dtype


def _probes(bounds: Range, others: Iterable[float]) -> list[float]:
    """The values at which a monotonic function can have its extremes."""
    inner = [each for each in (-HUGE, 0.0, HUGE, *others) if bounds.low < each < bounds.high]
    probes = [float(bounds.low), float(bounds.high), *inner]
    if bounds.low < 0 <= bounds.high:
        probes.append(-0.0)
    return [*probes, math.nan] if bounds.nan else probes


def _converted(name: str, bounds: Range, rest: list[Any], dtype: torch.dtype) -> Range:
    if name == "quantize_per_tensor":
        scale, zero_point, least, most = rest[:4]
        steps = (torch.tensor(bounds[:2], dtype=torch.float32) * (1 / scale)).round() + zero_point
        return Range(least, most) if bounds.nan else range_of(steps.clamp(least, most))
    if name == "dequantize_per_tensor":
        return range_of((torch.tensor(bounds[:2], dtype=torch.float32) - rest[1]) * rest[0])
    if dtype == torch.bool:
        return range_of(torch.tensor(_probes(bounds, ())) != 0)
    ends = torch.tensor(bounds[:2], dtype=torch.float64)
    if dtype.is_floating_point:
        return range_of(torch.where(ends.abs() == HUGE, ends, ends.to(dtype)))._replace(nan=bounds.nan)
    fits = bounds.is_finite and torch.iinfo(dtype).min <= bounds.low and bounds.high <= torch.iinfo(dtype).max
    return range_of(ends.trunc()) if fits else FINITE


CONVERSIONS = frozenset({"_to_copy", "quantize_per_tensor", "dequantize_per_tensor"})


def elementwise(name: str, target: Any, args: Any, kwargs: Any, dtype: torch.dtype) -> Range:
    """Bounds on the operator ``target``, whose tensor arguments are given as ``Operand``."""
    if name in CONVERSIONS:
        return _converted(name, args[0].bounds, args[1:], dtype)
    leaves, spec = pytree.tree_flatten((args, kwargs), is_leaf=lambda each: isinstance(each, Operand))
    operands = {at: each for at, each in enumerate(leaves) if isinstance(each, Operand)}
    ranges = [each.bounds for each in operands.values()]
    is_exact = all(each.is_point and abs(each.low) != HUGE for each in ranges)
    is_bitwise = name.startswith("bitwise")
    if not is_exact:
        if name in _KEEPS_FINITE or not (name in _MONOTONIC or dtype.is_floating_point):
            return unknown(ranges)
        if name not in _MONOTONIC or (name == "pow" and (len(ranges) > 1 or 0 not in operands)):
            return ANYTHING
        if is_bitwise and dtype != torch.bool:
            return ZERO if name == "bitwise_and" and ZERO in ranges else FINITE
    # Two ranges that overlap can be equal anywhere inside, not only at their ends.
    meeting = []
    if name in ("eq", "ne"):
        meeting = [
            *(end for each in ranges for end in each[:2]),
            *(x for x in leaves if isinstance(x, int | float)),
        ]
    for axis, (at, (bounds, own)) in enumerate(operands.items()):
        probes = torch.tensor([bounds.low] if is_exact else _probes(bounds, meeting), dtype=torch.float64)
        if is_exact or own == torch.bool:
            probes = probes.to(own)
        leaves[at] = probes.view([-1 if each == axis else 1 for each in range(len(operands))])
    args, kwargs = pytree.tree_unflatten(leaves, spec)
    found = range_of(target(*args, **kwargs))
    if name == "exp" and not is_exact:
        if ranges[0].high <= MASKED:
            return Range(0, 0, found.nan)
        if ranges[0].is_finite:  # Ordinary values neither overflow nor underflow.
            return Range(1 / HUGE if ranges[0].low == -HUGE else found.low, min(found.high, HUGE))
    if not is_exact and not dtype.is_floating_point and dtype != torch.bool:
        limits = torch.iinfo(dtype)
        if limits.bits < 32 and not limits.min <= found.low <= found.high <= limits.max:
            return Range(limits.min, limits.max)  # Narrow integers wrap around.
    return found
