"""``q(mean(dq(x)))``, ``q(dq(x) / n)`` or ``q(dq(x) * n)``, with ``n`` a size
-> the sum, quotient or product in int32 fixed point, then one ``RESCALE``

Stock refuses a quantized mean over a dynamic axis. Every intermediate is bounded from the top of the
declared range, so none overflows. Declined: a single axis too long for its sum to fit in int32.
"""

import functools
import math
from dataclasses import replace

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, operands, operator_of, shape_of
from arm_passes.passes.base.quantized import in_int32, is_between_q_and_dq, magnitude, requantize, saturation
from arm_passes.passes.base.reductions import reduced_axes, scales_by_size
from arm_passes.passes.base.rewrite import LEAVE, TAKE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.sizes.fixed_point import Quotient, most_places
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.arm import edge

_GUARD_BITS = 12  # Binary places below one step of the result.


def _factors(node: Node) -> list[Size]:
    if operator_of(node) == "mean":
        return [shape_of(first_input(node))[axis] for axis in reduced_axes(node)]
    return [operands(node)["other"]]


def _in_fixed_point(node: Node, build: Builder, terms: list[Quotient], unit: float) -> tuple[Node, float]:
    """The sum of ``terms`` and its unit. The result's step can be far finer than the input's, ``unit``."""
    finer = max(1, *(unit / operands(user)["scale"] for user in node.users))
    limit = min(magnitude(node), math.ceil(saturation(node) / unit) + len(terms))
    places = min(_GUARD_BITS + math.ceil(math.log2(finer)), most_places(limit + len(terms)))
    parts = [term.in_places(places, limit) for term in terms]
    return functools.reduce(functools.partial(build, edge.add.Tensor), parts), unit / 2**places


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
        integers, unit = in_int32(node, build)
        terms = [Quotient(build, integers, magnitude(node), magnitude(node))]
        if operator_of(node) == "mean":
            # Longest first: the shorter the later axes are, the more places an earlier mean can keep.
            for axis in sorted(reduced_axes(node), key=lambda axis: -bounds(shape_of(integers)[axis])[1]):
                terms = [each for term in terms for each in term.mean(axis)]
        elif node.target == edge.div.Scalar:
            terms = [replace(terms[0], divisor=operands(node)["other"])]
        else:
            requantize(node, build, terms[0].times(operands(node)["other"]), unit)
            return node
        if len(terms) == 1 and isinstance(divisor := terms[0].divisor, int):
            requantize(node, build, terms[0].numerator, unit / divisor)
        else:
            requantize(node, build, *_in_fixed_point(node, build, terms, unit))
        return node
