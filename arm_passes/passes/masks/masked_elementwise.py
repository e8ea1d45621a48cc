"""How elementwise operators act on a ``Masked`` tensor, for ``SeparateMaskFillsPass``."""

import math
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.kinds import ARITHMETIC, CASTS, COMPARISONS, FILLS
from arm_passes.passes.base.nodes import (
    aten,
    dtype_of,
    first_input,
    is_float,
    operands,
    operator_of,
    shape_of,
)
from arm_passes.passes.masks.infinities import MOVING, is_mask_value
from arm_passes.passes.masks.masked_values import Mask, MaskBuilder, Masked
from arm_passes.upstream.torch_private import real_tensors

FILLED = {*FILLS, "zeros", "zeros_like"}
_ARITHMETIC = ARITHMETIC | {"neg", "rsub"}
POINTWISE = {"abs", "clamp", "exp", "hardtanh", "leaky_relu", "relu", "sigmoid", "softplus", "tanh"}
POINTWISE |= _ARITHMETIC | COMPARISONS
_SCALED_FILL = 1e3  # A fill that is scaled to less than this becomes an ordinary value.


def _is_zero_or_one(node: Node) -> bool:
    """Whether ``node`` is a mask in float: cast from booleans, or inverted as in ``1 - mask``."""
    name = operator_of(node)
    if name in MOVING or name in CASTS:
        return dtype_of(first_input(node)) == torch.bool or _is_zero_or_one(first_input(node))
    if name == "where":
        return all(
            isinstance(x, Node) and operator_of(x) == "full" and x.args[1] in (0, 1) for x in node.args[1:]
        )
    if name == "masked_fill":
        return node.args[2] in (0, 1) and _is_zero_or_one(first_input(node))
    return name == "rsub" and bool(node.args[1] == 1)


class ElementwiseRules:
    """Each rule gives the result of a node that reads a tensor with fills, or None if it cannot."""

    masked: dict[Node, Masked]
    build: Builder
    masks: MaskBuilder

    def read(self, value: Any) -> Masked:
        if isinstance(value, Node) and value in self.masked:
            return self.masked[value]
        if isinstance(value, Node) and operator_of(value) in FILLED:
            number = operands(value).get("fill_value", operands(value).get("s", 0))
            value = number if isinstance(number, int | float) else value
        if isinstance(value, Node):
            return Masked(value, {})
        return Masked(None, {float(value): True}) if is_mask_value(value) else Masked(float(value), {})

    def _on_number(self, node: Node, *numbers: float) -> Any:
        """What the operator gives for ``numbers`` in place of its tensors."""
        with real_tensors():
            tensors = (torch.tensor(each, dtype=torch.float32) for each in numbers)
            return node.target(*tensors, *node.args[len(numbers) :], **node.kwargs).item()  # type: ignore[operator]

    def pointwise(self, node: Node) -> Masked | None:
        name, x, masks = operator_of(node), first_input(node), self.masks
        if name == "mul" and (product := self.mask_times_value(node)):
            return product
        if len(node.all_input_nodes) > 1 or node.args[1:2] == (x,):
            return self.binary(node)
        if x not in self.masked or node.args[0] is not x:
            return None
        given = self.masked[x]
        results = [(self._on_number(node, value), mask) for value, mask in given.fills.items()]
        if any(math.isnan(value) for value, _ in results):
            return None
        rest: Any = given.rest
        if isinstance(rest, float):
            rest = self._on_number(node, rest)
        elif rest is not None:
            # What lies under a mask may be large, and its exponential would take up the whole range.
            source = masks.neutral(given, x, list(range(len(shape_of(x))))) if name == "exp" else rest
            rest = self.build(node.target, source, *node.args[1:], **node.kwargs)
        fills = [
            (value, mask)
            for value, mask in results
            if abs(value) >= (_SCALED_FILL if name in _ARITHMETIC else 6e4)
        ]
        for value, mask in (each for each in results if each not in fills):
            if is_float(node):
                rest = masks.choose(mask, value, rest)
            else:
                rest = (
                    masks.either(mask, rest or False)
                    if value
                    else masks.both(masks.negated(mask), rest or False)
                )
        return Masked(rest, masks.gathered(fills), given.is_reduced)

    def mask_times_value(self, node: Node) -> Masked | None:
        """``(1 - mask) * finfo.min``. With an infinity, a zero would give NaN."""
        for factor, other in (node.args[:2], node.args[1::-1]):
            fills = self.read(other).fills if is_float(other) or isinstance(other, float) else {}
            values = [value for value, mask in fills.items() if mask is True and math.isfinite(value)]
            if values and isinstance(factor, Node) and factor not in self.masked and _is_zero_or_one(factor):
                return Masked(0.0, {values[0]: self.build(aten.gt.Scalar, factor, 0.5)})
        return None

    def binary(self, node: Node) -> Masked | None:
        name, masks = operator_of(node), self.masks
        if name not in ("add", "maximum", "minimum", "sub") or not all(map(is_float, node.args[:2])):
            return None
        if operands(node).get("alpha", 1) != 1:
            return None
        left, right = map(self.read, node.args[:2])
        cases: list[tuple[float, Mask]] = []
        rest = self._combined(node, left.rest, right.rest)
        for value, mask in (*left.fills.items(), (0.0, masks.unfilled(left))):
            for other, other_mask in (*right.fills.items(), (0.0, masks.unfilled(right))):
                if (not value and not other) or (both := masks.both(mask, other_mask)) is False:
                    continue
                if math.isnan(result := self._on_number(node, value, other)):
                    return None
                if result or (value and other):
                    cases.append((result, both))
                else:  # The ordinary operand wins, as in a maximum with -inf.
                    rest = masks.choose(both, right.rest if value else left.rest, rest)
        if not all(value for value, _ in cases):
            return None
        return Masked(rest, masks.gathered(cases), all(x.is_reduced for x in (left, right) if x.fills))

    def _combined(self, node: Node, left: Any, right: Any) -> Any:
        if left is None or right is None:
            return None
        if isinstance(left, float) and isinstance(right, float):
            return self._on_number(node, left, right)
        if operator_of(node) == "add" and 0.0 in (left, right):
            return right if left == 0.0 else left
        return self.masks.call(node.target, left, right)
