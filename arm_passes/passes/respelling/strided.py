"""``as_strided(v, ...)``, where ``v`` is a view such as ``x.t()`` or ``x[1:]``, or is not contiguous
-> ``as_strided`` of the elements of ``x``, in the order in which torch stores them

``as_strided`` addresses memory. Quantization and exir turn each view into a contiguous copy, in which the
same addresses hold other elements.

``as_strided(x, ...)`` that leaves each element where it is -> a view. torch ends a global average pool of a
channels-last image with one. Stock makes it a gather, for fixed sizes only.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, first_input, is_tensor, operands, same_shape, shape_of
from arm_passes.passes.base.quantized import is_computable
from arm_passes.passes.base.rewrite import LEAVE, TAKE, Answer, Builder, Respelling, Rewrite
from arm_passes.symbolic.ranges import always_equal, example_value
from arm_passes.upstream.arm import edge
from arm_passes.upstream.tracing.fake_results import shares_storage


def _owner(view: Node) -> Node:
    """The first tensor that has the memory of ``view``."""
    sources = view.all_input_nodes[:1]
    while sources and not is_tensor(sources[0]):  # The list that a split gives.
        sources = sources[0].all_input_nodes[:1]
    is_view = sources and shares_storage(view.meta["val"], sources[0].meta["val"])
    return _owner(sources[0]) if is_view else view


class StrideOverStoragePass(Respelling):
    """Gives ``as_strided`` a contiguous operand that starts at its offset."""

    targets = (aten.as_strided.default,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        x, size, stride, _ = operands(node).values()
        owner = _owner(first_input(node))
        stored = owner.meta["val"]
        order = sorted(range(stored.dim()), key=lambda axis: -example_value(stored.stride(axis)))
        if owner is x and order == sorted(order):
            return None
        offset = node.meta["val"].storage_offset() - stored.storage_offset()
        in_order = build.permute(owner, order) if order != sorted(order) else owner
        flat = build.view(in_order, [stored.numel()])
        flat = flat if always_equal(offset, 0) else build.slice(flat, 0, offset, shape_of(flat)[0])
        return build(node.target, build(aten.clone.default, flat), size, stride)


class StridedAsViewPass(Rewrite):
    targets = (edge.as_strided_copy.default,)

    def decide(self, node: Node) -> Answer:
        x, size, stride, offset = operands(node).values()
        if not same_shape(shape_of(x), size) or not always_equal(offset or 0, 0):
            return LEAVE
        axes = zip(size, stride, x.meta["val"].stride(), strict=True)
        is_same = all(always_equal(length, 1) or always_equal(new, old) for length, new, old in axes)
        return TAKE if is_same and is_computable(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        return build(edge.view_copy.default, first_input(node), shape_of(node))
