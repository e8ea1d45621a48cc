"""``slice_scatter(x, source, dim, start)`` on a dynamic tensor, with a step of 1
-> ``cat([head of x, source, tail of x], dim)``

Stock needs a concrete length. Declined: a longer step.
"""

from torch.fx import Node

from arm_passes.passes.rewrite import Builder, Rewrite, operands, shape_of
from arm_passes.passes.slice import counted_from_front
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.upstream.arm import edge


class DecomposeDynamicSliceScatterPass(Rewrite):
    """Turns ``slice_scatter`` into a concatenation."""

    targets = (edge.slice_scatter.default,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        x, source, axis, start, _, step = operands(node).values()
        if not touches_dynamic(node) or step != 1:
            return None
        size = shape_of(x)[axis]
        start = counted_from_front(start, size)
        end = start + shape_of(source)[axis]
        # These comparisons are forbidden as guards, should a part be empty at some sizes only.
        head = [build(edge.slice_copy.Tensor, x, axis, 0, start)] if start > 0 else []
        tail = [build(edge.slice_copy.Tensor, x, axis, end, size)] if end < size else []
        return build(edge.cat.default, [*head, source, *tail], axis) if head or tail else source
