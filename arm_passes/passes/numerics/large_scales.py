"""A ``RESCALE`` into 8 or 16 bits whose scale is so large that every value but 0 saturates
-> the same with the smallest scale that does that

A 16-bit product whose scale could take it past 30 bits -> the same, first clamped to values that saturate

TOSA leaves the result undefined once a value times the scale passes about 2**30, and saturates only below
that. Such scales come from a range that calibration found to be huge, as that of ``1 / x`` near 0.
"""

import functools
import math

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import add_constant
from arm_passes.passes.base.nodes import dtype_of, first_input, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import edge, tosa

_SATURATING = {torch.int8: 2.0**8, torch.int16: 2.0**16}
_SAFE_FOR_PRODUCTS = 0.25  # The product of two 16-bit values has up to 30 bits.


def _largest_scale(rescale: Node) -> float:
    return max(rescale.args[2])  # type: ignore[arg-type, type-var, return-value]


def _can_overflow(rescale: Node) -> bool:
    is_product = first_input(rescale).target == edge.mul.Tensor and dtype_of(rescale) == torch.int16
    return is_product and _largest_scale(rescale) > _SAFE_FOR_PRODUCTS


class LimitScalesPass(Rewrite):
    targets = (tosa.RESCALE.default,)

    def decide(self, node: Node) -> Answer:
        is_too_large = _largest_scale(node) > _SATURATING.get(dtype_of(node), math.inf)
        return REWRITE if is_too_large or _can_overflow(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        most = _SATURATING[dtype_of(node)]
        node.update_arg(2, [min(scale, most) for scale in node.args[2]])  # type: ignore[union-attr, type-var]
        if _can_overflow(node):
            x, limit = first_input(node), math.ceil(most / _largest_scale(node))
            for bound, value in ((edge.minimum.default, limit), (edge.maximum.default, -limit)):
                single = functools.partial(torch.full, [1] * len(shape_of(x)), value, dtype=torch.int32)
                x = build(bound, x, add_constant(self.exported_program, "limit", single))
            node.update_arg(0, x)
        return node
