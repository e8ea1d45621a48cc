"""Before quantization: ``scaled_dot_product_attention(q, k, v, mask)``, with a boolean or causal mask
-> ``w = where(mask, exp(s - max(s over the mask)), 0)``; ``(w / max(sum(w), 1)) @ v``, for scores ``s``

Stock adds -256 to the masked scores. That takes nearly all of their 8 bits, is wrong where scores are that
large, and lets a row with no unmasked key attend to every key, where torch gives zeros.
"""

import math

import torch
from torch.fx import Node

from arm_passes.passes.base.formula import triangle_mask
from arm_passes.passes.base.kinds import MOVES
from arm_passes.passes.base.nodes import aten, dtype_of, operands, operator_of, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling, Rewrite
from arm_passes.passes.masks.masked_values import MaskBuilder, Masked, attend
from arm_passes.symbolic.ranges import always_equal, example_value


class DecomposeMaskedAttentionPass(Respelling):
    """Masks the weights of an attention, not its scores."""

    targets = (aten.scaled_dot_product_attention.default,)

    def decide(self, node: Node) -> Answer:
        mask, dropout, is_causal = (operands(node)[name] for name in ("attn_mask", "dropout_p", "is_causal"))
        is_masked = is_causal if mask is None else dtype_of(mask) == torch.bool
        return REWRITE if is_masked and not dropout else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        def with_mask(scores: Node) -> Masked:
            masks, kept = (
                MaskBuilder(build),
                operands(node)["attn_mask"] or triangle_mask(build, scores, 2, aten.le.Tensor),
            )
            return Masked(scores, {-math.inf: masks.negated(masks.ranked(kept, len(shape_of(scores))))})

        return attend(node, build, with_mask)


def _is_viewed(node: Node) -> bool:
    """Whether a ``view`` may read the storage of ``node``."""
    moves = (user for user in node.users if operator_of(user) in MOVES)
    return any(each.target is aten.view.default or _is_viewed(each) for each in moves)


class KeepAttentionLayoutPass(Rewrite):
    """torch's decomposition gives an attention's result other strides, on which a later view fails."""

    targets = (aten.scaled_dot_product_attention.default,)

    def decide(self, node: Node) -> Answer:
        *batches, _, width = shape_of(node)
        is_contiguous = always_equal(node.meta["val"].stride()[-2], width)
        if not is_contiguous:  # The heads are then side by side, and only a batch is laid out otherwise.
            return REWRITE if not always_equal(shape_of(node)[0], 1) and _is_viewed(node) else LEAVE
        return LEAVE if all(always_equal(size, 1) for size in batches) else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        strides, result = node.meta["val"].stride(), build.again(node)
        if always_equal(strides[-2], shape_of(node)[-1]):
            return build(aten.clone.default, result, memory_format=torch.contiguous_format)
        order = sorted(range(len(strides)), key=lambda axis: -example_value(strides[axis]))
        dense = build(aten.clone.default, build.permute(result, order), memory_format=torch.contiguous_format)
        return build.permute(dense, [order.index(axis) for axis in range(len(order))])
