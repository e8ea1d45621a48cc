"""Before quantization: ``scaled_dot_product_attention(q, k, v, mask)``, with a boolean or causal mask
-> ``w = where(mask, exp(s - max(s over the mask)), 0)``; ``(w / max(sum(w), 1)) @ v``, for scores ``s``

Stock adds -256 to the masked scores. That takes nearly all of their 8 bits, is wrong where scores are that
large, and lets a row with no unmasked key attend to every key, where torch gives zeros.
"""

import torch
from torch.fx import Node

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


class DecomposeMaskedAttentionPass(Respelling):
    """Masks the weights of an attention, not its scores."""

    targets = (aten.scaled_dot_product_attention.default,)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        query, key, value, mask, dropout, is_causal, scale, grouped = operands(node).values()
        if dropout or (not is_causal if mask is None else dtype_of(mask) != torch.bool):
            return None
        if grouped:
            key, value = (_for_each_head(build, each, query) for each in (key, value))
        scores = build(aten.matmul.default, query, build(aten.transpose.int, key, -2, -1))
        scores = build(aten.mul.Tensor, scores, shape_of(query)[-1] ** -0.5 if scale is None else scale)
        mask = _causal_mask(build, scores) if mask is None else mask
        mask = build.view(mask, [1] * (len(shape_of(scores)) - len(shape_of(mask))) + shape_of(mask))
        # A masked score becomes the row's least, which is in range and changes no maximum.
        scores = build(aten.where.self, mask, scores, build(aten.amin.default, scores, [-1], True))
        shifted = build(aten.sub.Tensor, scores, build(aten.amax.default, scores, [-1], True))
        zero = build.constant(0, dtype_of(scores), len(shape_of(scores)))
        weights = build(aten.where.self, mask, build(aten.exp.default, shifted), zero)
        # The greatest weight is 1, unless the whole row is masked.
        total = build(aten.clamp.default, build(aten.sum.dim_IntList, weights, [-1], True), 1.0)
        shares = build(aten.mul.Tensor, weights, build(aten.reciprocal.default, total))
        return build(aten.matmul.default, shares, value)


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
