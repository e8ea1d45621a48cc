"""``as_strided(v, ...)``, where ``v`` is a view such as ``x.t()`` or ``x[1:]``, or is not contiguous
-> ``as_strided`` of the elements of ``x``, in the order in which torch stores them

``as_strided`` addresses memory. Quantization and exir turn each view into a contiguous copy, in which the
same addresses hold other elements.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import aten, first_input, is_tensor, operands, shape_of
from arm_passes.passes.base.rewrite import Builder, Respelling
from arm_passes.symbolic.ranges import always_equal, example_value
from arm_passes.upstream.retrace import shares_storage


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
