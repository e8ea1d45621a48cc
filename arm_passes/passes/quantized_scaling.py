"""``q(mean(dq(x)))``, ``q(dq(x) / n)`` or ``q(dq(x) * n)``, with ``n`` a size
-> the sum, quotient or product in int32 fixed point, then one ``RESCALE``

Stock refuses a quantized mean over a dynamic axis. Every intermediate is bounded from the top of the
declared range, so none overflows. Declined: a single axis too long for its sum to fit in int32.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.mean import is_mean, reduced_axes, scales_by_size
from arm_passes.passes.rewrite import Builder, Declined, Rewrite, first_input, operands, shape_of
from arm_passes.passes.size_values import size_tensor
from arm_passes.passes.wide import is_between_q_and_dq, magnitude, requantize, widened
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.arm import edge, tosa

_INT32_LIMIT = 2**31 - 1
_FRACTION_BITS = 12


def is_quantized_scaling(node: Node) -> bool:
    """Whether ``node`` is one of the three patterns, as our quantizer leaves them."""
    return (
        node.target in LowerQuantizedScalingPass.targets
        and scales_by_size(node)
        and is_between_q_and_dq(node)
    )


def _factors(node: Node) -> list[Size]:
    if is_mean(node):
        return [shape_of(first_input(node))[axis] for axis in reduced_axes(node)]
    return [operands(node)["other"]]


def _spare_bits(magnitude: int) -> int:
    return (_INT32_LIMIT // magnitude).bit_length() - 1


@dataclass
class _Quotient:
    """The real number ``numerator * unit / divisor``, which is at most ``magnitude * unit`` in size."""

    build: Builder
    numerator: Node
    unit: float
    magnitude: int
    divisor: Size = 1

    def _tensor(self, size: Size) -> Node:
        return size_tensor(self.build, size, torch.int32, len(shape_of(self.numerator)))

    def multiply(self, factor: Size) -> None:
        self.numerator = self.build(edge.mul.Tensor, self.numerator, self._tensor(factor))

    def average(self, axis: int) -> None:
        size = shape_of(self.numerator)[axis]
        if self.magnitude * bounds(self.divisor * size)[1] > _INT32_LIMIT:
            self.divide(keep_bits=_spare_bits(self.magnitude * bounds(size)[1]))
        if self.magnitude * bounds(size)[1] > _INT32_LIMIT:
            raise Declined("the sum over this many long axes does not fit in int32")
        self.numerator = self.build(edge.sum.dim_IntList, self.numerator, [axis], True, dtype=torch.int32)
        self.divisor = self.divisor * size

    def divide(self, keep_bits: int) -> None:
        """Carries out the division, to ``keep_bits`` binary places where they fit."""
        if isinstance(self.divisor, int):
            return
        build, highest, divisor = self.build, bounds(self.divisor)[1], self._tensor(self.divisor)
        bits = max(min(keep_bits, _FRACTION_BITS, _spare_bits(highest), _spare_bits(self.magnitude)), 0)
        shift = self._tensor(2**bits)

        def scaled_quotient(dividend: Node) -> Node:
            return build(tosa.INTDIV.default, build(edge.mul.Tensor, dividend, shift), divisor)

        if bits <= _spare_bits(self.magnitude * highest):
            self.numerator = scaled_quotient(self.numerator)
        else:  # Long division: only the remainder is shifted before it is divided.
            whole = build(tosa.INTDIV.default, self.numerator, divisor)
            remainder = build(edge.sub.Tensor, self.numerator, build(edge.mul.Tensor, whole, divisor))
            self.numerator = build(
                edge.add.Tensor, build(edge.mul.Tensor, whole, shift), scaled_quotient(remainder)
            )
        self.unit, self.magnitude, self.divisor = self.unit / 2**bits, self.magnitude * 2**bits, 1


class LowerQuantizedScalingPass(Rewrite):
    """Computes what ``KeepSizeDependentOpsPass`` kept. In a shape bucket, ``n`` is a plain int."""

    targets = (edge.mean.dim, edge.mean.default, edge.mul.Scalar, edge.div.Scalar)

    @classmethod
    def takes(cls, node: Node, spec: Any) -> bool:
        return is_quantized_scaling(node)

    @classmethod
    def check(cls, node: Node, spec: Any) -> None:
        for factor in _factors(node) if is_quantized_scaling(node) else ():
            (lowest, highest), most = bounds(factor), _INT32_LIMIT // magnitude(node)
            if max(highest, -lowest) > most:
                raise Declined(
                    f"its int32 arithmetic holds sizes up to {most}; declare a maximum no larger than that"
                )
            if node.target == edge.div.Scalar and lowest < 1:
                raise Declined("it divides by a size that may be zero or negative")

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if not is_quantized_scaling(node):
            return None
        wide, scale = widened(node, build)
        value = _Quotient(build, wide, scale, magnitude(node))
        if is_mean(node):
            for axis in reduced_axes(node):
                value.average(axis)
        elif node.target == edge.div.Scalar:
            value.divisor = math.prod(_factors(node))  # type: ignore[assignment]
        else:
            value.multiply(*_factors(node))
        value.divide(_FRACTION_BITS)
        requantize(node, build, value.numerator, value.unit / value.divisor)  # type: ignore[arg-type]
        return node
