"""Bounds on the values in a graph's integer tensors, from its constants and the declared ranges."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.passes.base.kinds import CASTS, FILLS, MOVES, PICKS
from arm_passes.passes.base.nodes import (
    dtype_of,
    first_input,
    is_float,
    is_tensor,
    operands,
    operator_of,
    shape_of,
)
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.torch_private import real_tensors

Interval = tuple[float, float]


_UNKNOWN = (-math.inf, math.inf)
_BINARY: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": lambda left, right: left * right if left and right else 0,
    "maximum": max,
    "minimum": min,
}


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _combined(name: str, left: Interval, right: Interval) -> Interval:
    ends = [_BINARY[name](*pair) for pair in itertools.product(left, right)]
    return _UNKNOWN if any(map(math.isnan, ends)) else (min(ends), max(ends))


class ValueRanges:
    """``data`` gives the tensor behind a constant input, and None for any other node."""

    def __init__(self, nodes: list[Node], data: Callable[[Node], torch.Tensor | None]) -> None:
        self._data, self._known = data, {}  # type: ignore[var-annotated]
        for node in nodes:
            if is_tensor(node) and not is_float(node) and not dtype_of(node).is_complex:
                limits = (0, 1) if dtype_of(node) == torch.bool else _limits(dtype_of(node))
                low, high = self._derive(node)
                self._known[node] = (low, high) if limits[0] <= low and high <= limits[1] else limits

    def of(self, value: Any) -> Interval:
        """The least and the greatest value of a tensor or a number."""
        if isinstance(value, Node):
            return self._known.get(value, _UNKNOWN)
        if isinstance(value, int | torch.SymInt) and not free_unbacked_symbols(value):
            return bounds(value)
        return _UNKNOWN

    def _derive(self, node: Node) -> Interval:
        if (data := self._data(node)) is not None and data.numel():
            with real_tensors():
                return int(data.min()), int(data.max())
        if not (name := operator_of(node)):
            return _UNKNOWN
        named = operands(node)
        if name in CASTS | MOVES | PICKS:
            return self.of(first_input(node))
        if name in FILLS:
            return self.of(named[FILLS[name]])
        if name == "arange":
            (start, end), stop = (
                _hull(self.of(named.get("start", 0)), self.of(named["end"])),
                self.of(named["end"]),
            )
            return (start, stop[1] - 1) if self.of(named.get("step", 1))[0] > 0 else (start, end)
        if name in ("argmax", "argmin"):
            return 0, bounds(math.prod(shape_of(first_input(node))))[1]
        if name in _BINARY and named.get("alpha", 1) == 1:
            return _combined(name, self.of(named["self"]), self.of(named["other"]))
        if name == "INTDIV":  # Only by sizes.
            return _hull((0, 0), self.of(node.args[0]))
        if name == "constant_pad_nd":
            return _hull(self.of(named["self"]), self.of(named["value"]))
        if name == "neg":
            return _combined("sub", (0, 0), self.of(named["self"]))
        if name in ("cat", "where"):
            return _hull(*map(self.of, named.get("tensors") or (named["self"], named["other"])))
        if name in ("sum", "cumsum"):
            terms = bounds(math.prod(shape_of(first_input(node))))[1]
            return _combined("mul", (1, terms), self.of(named["self"]))
        if name == "clamp":
            value = self.of(named["self"])
            for bound, how in ((named["min"], "maximum"), (named["max"], "minimum")):
                value = value if bound is None else _combined(how, value, self.of(bound))
            return value
        return _UNKNOWN


def _limits(dtype: torch.dtype) -> Interval:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max
