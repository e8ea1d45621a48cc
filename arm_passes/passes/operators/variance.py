"""``var(x, dims, correction=c)`` over a dynamic axis of ``n`` elements
-> ``m + c * m / (n - c)``, where ``m = mean((x - mean(x)) ** 2)``

Stock needs ``1 / (n - c)`` as a constant. In this form no tensor grows with ``n``, so that a range
calibrated at one size holds at the others.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, first_input, operands
from arm_passes.passes.base.reductions import reduced_axes, reduced_count
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.upstream.arm import edge


class DecomposeDynamicVariancePass(Respelling):
    """Turns a variance over a dynamic axis into means, before quantization or after."""

    targets = (edge.var.correction, edge.var.dim, aten.var.correction, aten.var.dim, aten.var.default)

    def decide(self, node: Node) -> Answer:
        return REWRITE if is_dynamic(reduced_count(node)) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        ops, count = build.ops, reduced_count(node)
        x, axes, named = first_input(node), reduced_axes(node), operands(node)
        correction = named.get("correction", named.get("unbiased"))
        correction = 1 if correction is None else correction
        deviation = build(ops.sub.Tensor, x, build(ops.mean.dim, x, axes, True))
        biased = build(
            ops.mean.dim, build(ops.mul.Tensor, deviation, deviation), axes, named.get("keepdim", False)
        )
        if not correction:
            return biased
        extra = build(
            ops.div.Scalar, biased, count - (int(correction) if correction % 1 == 0 else correction)
        )
        return build(
            ops.add.Tensor, biased, extra if correction == 1 else build(ops.mul.Scalar, extra, correction)
        )
