"""``q(mean(dq(x)))``, ``q(dq(x) / n)`` or ``q(dq(x) * n)``, with ``n`` a size
-> the sum, quotient or product in int32 fixed point, then one ``RESCALE``

Stock refuses a quantized mean over a dynamic axis. Every intermediate is bounded from the top of the
declared range, so none overflows. Declined: a single axis too long for its sum to fit in int32.
"""

import math
from dataclasses import dataclass

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, operands, operator_of, shape_of
from arm_passes.passes.base.quantized import in_int32, is_between_q_and_dq, magnitude, requantize
from arm_passes.passes.base.reductions import reduced_axes, scales_by_size
from arm_passes.passes.base.rewrite import LEAVE, TAKE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.size_tensors import size_tensor
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.arm import edge, tosa

_FRACTION_BITS = 12


def _factors(node: Node) -> list[Size]:
    if operator_of(node) == "mean":
        return [shape_of(first_input(node))[axis] for axis in reduced_axes(node)]
    return [operands(node)["other"]]


def _spare_bits(magnitude: int) -> int:
    return (LARGEST_SIZE // magnitude).bit_length() - 1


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
        if self.magnitude * bounds(self.divisor * size)[1] > LARGEST_SIZE:
            self.divide(keep_bits=_spare_bits(self.magnitude * bounds(size)[1]))
        if self.magnitude * bounds(size)[1] > LARGEST_SIZE:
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

    def decide(self, node: Node) -> Answer:
        if not (scales_by_size(node) and is_between_q_and_dq(node)):
            return LEAVE
        for factor in _factors(node):
            (lowest, highest), most = bounds(factor), LARGEST_SIZE // magnitude(node)
            if max(highest, -lowest) > most:
                raise Declined(
                    f"its int32 arithmetic holds sizes up to {most}; declare a maximum no larger than that"
                )
            if node.target == edge.div.Scalar and lowest < 1:
                raise Declined("it divides by a size that may be zero or negative")
        return TAKE

    def rewrite(self, node: Node, build: Builder) -> Node:
        integers, scale = in_int32(node, build)
        value = _Quotient(build, integers, scale, magnitude(node))
        if operator_of(node) == "mean":
            for axis in reduced_axes(node):
                value.average(axis)
        elif node.target == edge.div.Scalar:
            value.divisor = math.prod(_factors(node))  # type: ignore[assignment]
        else:
            value.multiply(*_factors(node))
        value.divide(_FRACTION_BITS)
        requantize(node, build, value.numerator, value.unit / value.divisor)  # type: ignore[arg-type]
        return node
