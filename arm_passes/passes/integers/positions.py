"""``argmin``; ``argmax`` of int32 values, of a whole tensor, or with ``keepdim``
-> ``argmax`` along one axis of a tensor that is 1 at each extreme value

TOSA's ``ARGMAX`` has only that form, and takes no int32. Like torch, it gives the first of equal values.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input, operands, operator_of, shape_of
from arm_passes.passes.base.rewrite import LEAVE, TAKE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import CAST, current_spec, edge, tosa


def _is_taken(node: Node) -> bool:
    if operator_of(node) not in ("argmax", "argmin") or current_spec().is_U55_subset:
        return False
    x, axis, keeps = operands(node).values()
    spec, dtype = current_spec(), dtype_of(x)
    has_dtype = dtype == torch.int32 or (
        spec.support_float() if dtype == torch.float32 else dtype == torch.int8 and spec.support_integer()
    )
    is_in_stock = operator_of(node) == "argmax" and axis is not None and not keeps and dtype != torch.int32
    is_narrowed = all(user.target == CAST and dtype_of(user) == torch.int32 for user in node.users)
    return has_dtype and is_narrowed and bool(shape_of(x)) and not is_in_stock


class DecomposePositionsPass(Rewrite):
    """Takes such an operator together with the cast to int32 that ``NarrowInt64Pass`` has put after it."""

    targets = ("argmax", "argmin", CAST)

    def decide(self, node: Node) -> Answer:
        if node.target == CAST:
            return TAKE if _is_taken(first_input(node)) else LEAVE
        return Answer.SUPPORT if _is_taken(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        is_greatest = operator_of(first_input(node)) == "argmax"
        x, axis, _ = operands(first_input(node)).values()
        if axis is None:
            x, axis = build.view(x, [x.meta["val"].numel()]), 0
        axis %= len(shape_of(x))
        if dtype_of(x) == torch.float32:
            x = x if is_greatest else build(edge.neg.default, x)
        else:
            if dtype_of(x) == torch.int8:
                x = build(tosa.RESCALE.default, x, torch.int32, [1.0], 0, 0)
            extreme = build(edge.amax.default if is_greatest else edge.amin.default, x, [axis], True)
            dtype = torch.int8 if current_spec().support_integer() else torch.float32
            x = build.cast(build(edge.eq.Tensor, x, extreme), dtype)
        return build.view(build.cast(build(edge.argmax.default, x, axis), torch.int32), shape_of(node))
