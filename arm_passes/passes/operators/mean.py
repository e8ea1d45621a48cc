"""``mean(x, dims)`` of a dynamic tensor, in float
-> ``sum(x, dims) / n``, with ``n`` the number of elements in each sum

Stock counts the elements with a tensor as large as the reduced axes together, and fails above rank 4.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input, is_quantized, shape_of
from arm_passes.passes.base.reductions import reduced_axes, reduced_count, scales_by_size
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.symbolic.canonical import is_dynamic, touches_dynamic
from arm_passes.upstream.arm import edge


class DecomposeDynamicMeanPass(Rewrite):
    """Turns a float mean into a sum and a division."""

    targets = (edge.mean.dim, edge.mean.default)

    def decide(self, node: Node) -> Answer:
        if is_dynamic(reduced_count(node)) and is_quantized(node) and not scales_by_size(node):
            raise Declined(
                "it is a mean over a dynamic axis that arm_passes' quantizer did not prepare; "
                "use that quantizer, and do not exclude the mean or the operator that it is part of"
            )
        is_due = touches_dynamic(node) or not shape_of(first_input(node))
        return REWRITE if is_due and not is_quantized(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        if not shape_of(first_input(node)):
            return build.cast(first_input(node), dtype_of(node))
        total = build(edge.sum.dim_IntList, first_input(node), reduced_axes(node), True)
        return build.view(build(edge.div.Scalar, total, reduced_count(node)), shape_of(node))
