"""Bounds on the values in a graph's tensors, from its constants and the declared ranges."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.passes.base.kinds import CASTS, FILLS, JOINS, MOVES, PICKS, SPLITS
from arm_passes.passes.base.nodes import (
    dtype_of,
    first_input,
    is_float,
    is_tensor,
    operands,
    operator_of,
    shape_of,
)
from arm_passes.passes.base.reductions import reduced_axes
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


def _magnitude(interval: Interval) -> float:
    return max(map(abs, interval))


def _quotients(left: Interval, right: Interval) -> Interval:
    """Of whole numbers, however they are rounded."""
    if right[0] > 0 and math.isfinite(_magnitude(left)):
        ends = [top / bottom for top, bottom in itertools.product(left, right)]
        return math.floor(min(ends)), math.ceil(max(ends))
    return -_magnitude(left), _magnitude(left)


def _terms(node: Node) -> int:
    """The most elements that go into one sum."""
    shape = shape_of(first_input(node))
    return bounds(math.prod(shape[axis] for axis in reduced_axes(node)))[1]


# The result has only elements of these arguments.
_SOURCES: dict[str, tuple[str, ...]] = dict.fromkeys(
    MOVES | PICKS | SPLITS | {"repeat_interleave", "tile"}, ("self",)
)
_SOURCES |= dict.fromkeys(("select_scatter", "slice_scatter", "copy"), ("self", "src"))
_SOURCES |= dict.fromkeys(("constant_pad_nd", "masked_fill"), ("self", "value"))
_SOURCES |= {name: (argument,) for name, argument in FILLS.items()}
_SOURCES |= {"embedding": ("weight",), "where": ("self", "other")}
_FIXED: dict[str, Interval] = {"sigmoid": (0, 1), **dict.fromkeys(("cos", "sign", "sin", "tanh"), (-1, 1))}
_FIXED |= {"ones": (1, 1), "ones_like": (1, 1), "zeros": (0, 0), "zeros_like": (0, 0)}
_ROUNDINGS = {"ceil", "floor", "round", "trunc"}
# Floats are followed through these only. That is enough for those that become integers.
_FOR_FLOATS = (
    {*_BINARY, *_FIXED, *FILLS, "abs", "arange", "clamp", "neg", "where"} | CASTS | MOVES | _ROUNDINGS
)
_SLACK = 2**-7  # More than any float dtype rounds by.


class ValueRanges:
    """``data`` gives the tensor behind a constant input, and None for any other node.

    ``assumed`` has the ranges of inputs, where they are to be narrower than their dtypes'.
    """

    def __init__(
        self,
        nodes: list[Node],
        data: Callable[[Node], torch.Tensor | None],
        assumed: Mapping[Node, Interval] | None = None,
    ) -> None:
        self._data, self._known = data, dict(assumed or {})
        for node in nodes:
            if node in self._known:
                continue
            if operator_of(node) in SPLITS:
                self._known[node] = self.of(first_input(node))
            elif is_float(node):
                self._follow_float(node)
            elif is_tensor(node) and not dtype_of(node).is_complex:
                limits = (0, 1) if dtype_of(node) == torch.bool else _limits(dtype_of(node))
                low, high = limits if dtype_of(node) == torch.bool else self._derive(node)
                is_within = limits[0] <= low and high <= limits[1]
                self._known[node] = (math.floor(low), math.ceil(high)) if is_within else limits

    def _follow_float(self, node: Node) -> None:
        name = operator_of(node)
        is_source = name in _FIXED or name in FILLS or name in ("arange", "clamp")
        if name in _FOR_FLOATS and (is_source or any(each in self._known for each in node.all_input_nodes)):
            low, high = self._derive(node)
            if math.isfinite(low) and math.isfinite(high):
                slack = 0 if name in MOVES or name in _FIXED else _SLACK
                self._known[node] = low - abs(low) * slack, high + abs(high) * slack

    def of(self, value: Any) -> Interval:
        """The least and the greatest value of a tensor or a number."""
        if isinstance(value, Node):
            return self._known.get(value, _UNKNOWN)
        if isinstance(value, int | torch.SymInt) and not free_unbacked_symbols(value):
            return bounds(value)
        return (value, value) if isinstance(value, float) and math.isfinite(value) else _UNKNOWN

    def _derive(self, node: Node) -> Interval:
        if (data := self._data(node)) is not None and data.numel():
            with real_tensors():
                return int(data.min()), int(data.max())
        if node.target is operator.getitem:
            return self._of_item(node)
        if not (name := operator_of(node)):
            return _UNKNOWN
        named = operands(node)
        if name in CASTS:
            return self.of(first_input(node))
        if name in _SOURCES:
            return _hull(*(self.of(named.get(each)) for each in _SOURCES[name]))
        if name in _FIXED:
            return _FIXED[name]
        if name in JOINS:
            return _hull(*map(self.of, named["tensors"]))
        if name == "arange":
            (start, end), stop = (
                _hull(self.of(named.get("start", 0)), self.of(named["end"])),
                self.of(named["end"]),
            )
            is_rising = self.of(named.get("step", 1))[0] > 0 and not is_float(node)
            return (start, stop[1] - 1) if is_rising else (start, end)
        if name in ("argmax", "argmin"):
            return 0, _terms(node)
        if name == "INTDIV":
            return _quotients(*map(self.of, node.args))
        return self._of_arithmetic(node, name, named)

    def _of_item(self, node: Node) -> Interval:
        source = first_input(node)
        if operator_of(source) in ("max", "min"):
            return (0, _terms(source)) if node.args[1] else self.of(first_input(source))
        return self.of(source)

    def _of_arithmetic(self, node: Node, name: str, named: dict[str, Any]) -> Interval:
        x, other = self.of(named.get("self")), self.of(named.get("other"))
        if name in _BINARY:
            return _combined(name, x, _combined("mul", other, self.of(named.get("alpha", 1))))
        if name == "rsub":
            return _combined("sub", other, _combined("mul", x, self.of(named["alpha"])))
        if name == "neg":
            return -x[1], -x[0]
        if name == "abs":
            return max(x[0], -x[1], 0), _magnitude(x)
        if name in _ROUNDINGS:
            return x[0] - 1, x[1] + 1
        if name in ("div", "floor_divide"):
            return _quotients(x, other)
        if name == "remainder":
            return _hull((0, 0), other)
        if name == "fmod":
            return max(min(x[0], 0), -_magnitude(other)), min(max(x[1], 0), _magnitude(other))
        if name in ("bitwise_and", "bitwise_or", "bitwise_xor") and min(x[0], other[0]) >= 0:
            return 0, min(x[1], other[1]) if name == "bitwise_and" else x[1] + other[1]
        if name in ("sum", "cumsum"):
            return _combined("mul", (1, _terms(node)), x)
        if name == "index_put" and not named["accumulate"]:
            return _hull(x, self.of(named["values"]))
        if name in ("clamp", "clamp_max", "clamp_min"):
            for bound, how in ((named.get("min"), "maximum"), (named.get("max"), "minimum")):
                x = x if bound is None else _combined(how, x, self.of(bound))
            return x
        return _UNKNOWN


def _limits(dtype: torch.dtype) -> Interval:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max
