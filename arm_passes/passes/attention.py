"""Before quantization: ``scaled_dot_product_attention(q, k, v, mask)``, with a boolean or causal mask
-> ``w = where(mask, exp(s - max(s over the mask)), 0)``; ``(w / max(sum(w), 1)) @ v``, for scores ``s``

Stock adds -256 to the masked scores. That takes nearly all of their 8 bits, is wrong where scores are that
large, and lets a row with no unmasked key attend to every key, where torch gives zeros.
"""

import math
from collections.abc import Callable

import torch
from torch.fx import Node

from arm_passes.passes.masked_values import MaskBuilder, Masked
from arm_passes.passes.rewrite import Builder, Respelling, Rewrite, aten, dtype_of, operands, shape_of
from arm_passes.symbolic.ranges import always_equal


def _for_each_head(build: Builder, shared: Node, query: Node) -> Node:
    """Repeats the keys or values that a group of heads has in common."""
    *batch, groups, length, width = shape_of(shared)
    if always_equal(heads := shape_of(query)[-3], groups):
        return shared
    single = build.view(shared, [*batch, groups, 1, length, width])
    repeated = build.expand(single, [*batch, groups, heads // groups, length, width])
    return build.view(repeated, [*batch, heads, length, width])


def _causal_mask(build: Builder, scores: Node) -> Node:
    rows, columns = shape_of(scores)[-2:]
    row, column = (build(aten.arange.default, size, dtype=torch.int32) for size in (rows, columns))
    return build(aten.le.Tensor, build.view(column, [1, columns]), build.view(row, [rows, 1]))


def attend(node: Node, build: Builder, with_mask: Callable[[Node], Masked]) -> Node:
    """The result of an attention, whose scores ``with_mask`` masks."""
    query, key, value, _, _, _, scale, grouped = operands(node).values()
    if grouped:
        key, value = (_for_each_head(build, each, query) for each in (key, value))
    scores = build(aten.matmul.default, query, build(aten.transpose.int, key, -2, -1))
    scores = build(aten.mul.Tensor, scores, shape_of(query)[-1] ** -0.5 if scale is None else scale)
    shares = MaskBuilder(build).softmax(with_mask(scores), scores, len(shape_of(scores)) - 1)
    return build(aten.matmul.default, shares, value)


class DecomposeMaskedAttentionPass(Respelling):
    """Masks the weights of an attention, not its scores."""

    targets = (aten.scaled_dot_product_attention.default,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        mask, dropout, is_causal = (operands(node)[name] for name in ("attn_mask", "dropout_p", "is_causal"))
        if dropout or (not is_causal if mask is None else dtype_of(mask) != torch.bool):
            return None

        def with_mask(scores: Node) -> Masked:
            masks, kept = MaskBuilder(build), _causal_mask(build, scores) if mask is None else mask
            return Masked(scores, {-math.inf: masks.negated(masks.ranked(kept, len(shape_of(scores))))})

        return attend(node, build, with_mask)


class KeepAttentionLayoutPass(Rewrite):
    """torch's decomposition gives an attention's result other strides, on which a later view fails."""

    def applies_to(self, node: Node) -> bool:
        return changes_layout(node)

    def rewrite(self, node: Node, build: Builder) -> Node:
        return build(aten.clone.default, build.again(node), memory_format=torch.contiguous_format)


def changes_layout(node: Node) -> bool:
    """Whether ``node`` is a contiguous attention of several heads or batches."""
    if node.target is not aten.scaled_dot_product_attention.default:
        return False
    strides, shape = node.meta["val"].stride(), shape_of(node)
    is_contiguous = always_equal(strides[-2], shape[-1])
    return is_contiguous and not all(always_equal(size, 1) for size in shape[:-2])
