"""Sums and quotients in int32 that neither overflow nor lose what lies below one step of their input."""

from dataclasses import dataclass, replace

import torch
from torch.fx import Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import shape_of
from arm_passes.passes.base.quantized import limited
from arm_passes.passes.base.size_tensors import size_tensor
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.arm import edge, tosa


def _spare_bits(magnitude: int) -> int:
    return (LARGEST_SIZE // magnitude).bit_length() - 1


def most_places(magnitude: int) -> int:
    """How many binary places a number of this size can have. A ``RESCALE`` is sure only up to ``2**29``."""
    return _spare_bits(4 * magnitude)


@dataclass(frozen=True)
class Quotient:
    """The real number ``numerator / divisor / 2**places``.

    A fixed divisor is divided by in a ``RESCALE``, which the Ethos-U55 has, unlike ``INTDIV``.
    """

    build: Builder
    numerator: Node
    largest: int  # A bound on the size of the numerator.
    magnitude: int  # A bound on the size of ``numerator / divisor``.
    divisor: Size = 1
    places: int = 0

    def _tensor(self, size: Size) -> Node:
        return size_tensor(self.build, size, torch.int32, len(shape_of(self.numerator)))

    def times(self, factor: Size) -> Node:
        """The numerator, multiplied."""
        return self.build(edge.mul.Tensor, self.numerator, self._tensor(factor))

    def _divided(self, bits: int = 0) -> Node:
        """``numerator * 2**bits / divisor``, less than 1 off."""
        if isinstance(self.divisor, int):
            return self.build(
                tosa.RESCALE.default, self.numerator, torch.int32, [2**bits / self.divisor], 0, 0
            )
        dividend = self.times(2**bits) if bits > 0 else self.numerator
        result = self.build(tosa.INTDIV.default, dividend, self._tensor(self.divisor))
        return self.build(tosa.INTDIV.default, result, self._tensor(2**-bits)) if bits < 0 else result

    def _split(self) -> tuple["Quotient", "Quotient"]:
        """The whole part, and the exact rest."""
        whole = replace(self, numerator=self._divided(), largest=self.magnitude, divisor=1)
        rest = self.build(edge.sub.Tensor, self.numerator, whole.times(self.divisor))
        return whole, replace(self, numerator=rest, largest=bounds(self.divisor)[1], magnitude=1)

    def mean(self, axis: int) -> list["Quotient"]:
        """Terms that add up to the mean: if the sum could overflow, whole part and rest are summed apart."""
        size = shape_of(self.numerator)[axis]
        longest, terms = bounds(size)[1], [self]
        if self.largest * longest > LARGEST_SIZE:
            whole, rest = self._split()
            bits = min(_spare_bits(longest), most_places(1) - self.places)
            places = self.places + bits
            terms = [whole, Quotient(self.build, rest.in_places(places), 2**bits, 2**bits, places=places)]
        return [
            replace(
                each,
                numerator=self.build(edge.sum.dim_IntList, each.numerator, [axis], True, dtype=torch.int32),
                largest=each.largest * longest,
                divisor=each.divisor * size,
            )
            for each in terms
        ]

    def in_places(self, places: int, limit: int = LARGEST_SIZE) -> Node:
        """The number times ``2**places``. Where that does not fit, its whole part stops at ``limit``."""
        bits = places - self.places
        fits = bits <= most_places(self.magnitude)
        if fits and (isinstance(self.divisor, int) or bits <= _spare_bits(self.largest)):
            return self._divided(bits)
        whole, rest = self._split()
        if not fits:
            ends = self._tensor(-limit), self._tensor(limit)
            whole = replace(whole, numerator=limited(self.build, whole.numerator, *ends))
        step = min(bits, _spare_bits(rest.largest))  # Long division: the rest is shifted as far as it fits.
        rest = Quotient(
            self.build, rest.times(2**step), rest.largest << step, 2**step, self.divisor, self.places + step
        )
        return self.build(edge.add.Tensor, whole.times(2**bits), rest.in_places(places))
