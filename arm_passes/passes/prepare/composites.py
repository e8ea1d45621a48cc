"""Before quantization: an operator that Arm's quantizer does not know, such as ``square`` or ``std``
-> the same function in operators that it knows

exir takes these apart only after quantization, which leaves their parts in float and on the CPU.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.formula import Term, crossed_logit
from arm_passes.passes.base.nodes import (
    aten,
    dtype_of,
    first_input,
    is_float,
    operands,
    operator_of,
    result_of,
    shape_of,
)
from arm_passes.passes.base.reductions import reduced_axes
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.passes.base.slices import without_row
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.upstream.torch_private import overload_of


def _clamp(node: Node, build: Builder) -> Node | None:
    x, low, high = (operands(node).get(name) for name in ("self", "min", "max"))
    if isinstance(low, Node) or isinstance(high, Node):  # Stock loses the scale between the two steps.
        x = x if low is None else build(aten.maximum.default, x, low)
        return x if high is None else build(aten.minimum.default, x, high)
    finite = [
        None if isinstance(v, float) and v == end else v for v, end in ((low, -math.inf), (high, math.inf))
    ]
    if all(each is None for each in finite):
        return x
    is_done = operator_of(node) == "clamp" and finite[0] is low and finite[1] is high
    return None if is_done else build(aten.clamp.default, x, *finite)


def _variance(node: Node, build: Builder) -> Node | None:
    x, named = first_input(node), operands(node)
    if not shape_of(x) or (operator_of(node) == "var" and named.get("dim")):
        return None
    correction = named.get("correction", int(named.get("unbiased", True)))
    options = {"correction": 1 if correction is None else correction, "keepdim": named.get("keepdim", False)}
    variance = build(aten.var.correction, x, reduced_axes(node), **options)
    return variance if operator_of(node) == "var" else build(aten.sqrt.default, variance)


def _norm(node: Node, build: Builder) -> Node | None:
    x, order, axes, keep, dtype = operands(node).values()
    if order in (1, 2) and axes and shape_of(x) and not dtype:
        return None
    size, axes = build(aten.abs.default, build.cast(x, dtype_of(node))), reduced_axes(node)
    if order == 0:
        one, zero = (build.constant(each, dtype_of(node), 0) for each in (1, 0))
        size, order = build(aten.where.self, build(aten.gt.Scalar, size, 0.0), one, zero), 1
    if not shape_of(x):
        return size
    if math.isinf(order):
        return build(aten.amax.default if order > 0 else aten.amin.default, size, axes, keep)
    if order == 1:
        return build(aten.sum.dim_IntList, size, axes, keep)
    total = build(aten.sum.dim_IntList, build(aten.pow.Tensor_Scalar, size, order), axes, keep)
    return build(aten.pow.Tensor_Scalar, total, 1 / order)


def _rms_norm(node: Node, build: Builder) -> Node:
    x, shape, weight, eps = operands(node).values()
    power = build(aten.mean.dim, build(aten.mul.Tensor, x, x), list(range(-len(shape), 0)), True)
    power = build(aten.add.Tensor, power, torch.finfo(dtype_of(x)).eps if eps is None else eps)
    normalized = build(aten.mul.Tensor, x, build(aten.rsqrt.default, power))
    return normalized if weight is None else build(aten.mul.Tensor, normalized, weight)


def _mish(node: Node, build: Builder) -> Node:
    # tanh(softplus(x)) = 2 / (1 + s ** 2) - 1 for s = sigmoid(-x), in which no value is large.
    x = first_input(node)
    square = build(aten.pow.Tensor_Scalar, build(aten.sigmoid.default, build(aten.neg.default, x)), 2)
    share = build(aten.reciprocal.default, build(aten.add.Tensor, square, 1.0))
    return build(aten.mul.Tensor, x, build(aten.sub.Tensor, build(aten.mul.Tensor, share, 2.0), 1.0))


def _prelu(node: Node, build: Builder) -> Node | None:
    """Stock needs a fixed number of slopes."""
    x, slopes = operands(node).values()
    if not is_dynamic(shape_of(slopes)):
        return None
    slopes = build.view(slopes, [1, *shape_of(slopes), *[1] * (len(shape_of(x)) - 2)])
    below = build(aten.mul.Tensor, build(aten.clamp.default, x, None, 0.0), slopes)
    return build(aten.add.Tensor, build(aten.clamp.default, x, 0.0), below)


def _logit(node: Node, build: Builder) -> Node | None:
    result = crossed_logit(Term(build, first_input(node)), operands(node)["eps"])
    return result.node if result else None


def _average_pool(node: Node, build: Builder) -> Node:
    x, kernel, stride, padding, *options = operands(node).values()
    window = [1, *kernel], [1, *(stride or kernel)], [0, *padding]
    pooled = build(aten.avg_pool2d.default, build(aten.unsqueeze.default, x, -2), *window, *options)
    return without_row(build, pooled)


def _max_pool(node: Node, build: Builder) -> Node:
    x, kernel, stride, padding, dilation, ceil_mode = operands(node).values()
    window = [1, *kernel], [1, *(stride or kernel)], [0, *padding], [1, *dilation]
    pooled = build(aten.max_pool2d.default, build(aten.unsqueeze.default, x, -2), *window, ceil_mode)
    return without_row(build, pooled)


def _one_row(target: Any) -> Callable[[Node, Builder], Node]:
    def spell(node: Node, build: Builder) -> Node:
        x, size = operands(node).values()
        return without_row(build, build(target, build(aten.unsqueeze.default, x, -2), [1, *size]))

    return spell


def _repeated(node: Node, build: Builder) -> Node | None:
    """A 1-D nearest resize by a whole factor is a 2-D one, which needs no table of positions."""
    factors = operands(node).get("scale_factors")
    if not factors or factors[0] % 1:
        return None
    image = build(aten.unsqueeze.default, first_input(node), -2)
    return without_row(build, build(aten.upsample_nearest2d.vec, image, None, [1.0, *factors]))


def _extreme(node: Node, build: Builder) -> Node | None:
    x, name = first_input(node), operator_of(node)
    if overload_of(node.target) == "other":
        return build(getattr(aten, f"{name}imum").default, *node.args)
    is_whole = len(operands(node)) == 1 and shape_of(x)
    return build(getattr(aten, f"a{name}").default, x, reduced_axes(node)) if is_whole else None


def _same_padding(node: Node, build: Builder) -> Node | None:
    x, weight, bias, stride, padding, dilation, groups = operands(node).values()
    kernel = shape_of(weight)[2:]
    totals = [(size - 1) * gap for size, gap in zip(kernel, dilation * len(kernel), strict=False)]
    if not isinstance(padding, str):
        return None
    totals = totals if padding == "same" else [0] * len(kernel)
    if any(total % 2 for total in totals):
        x = build(
            aten.constant_pad_nd.default, x, [side for total in totals[::-1] for side in (0, total % 2)], 0
        )
    target = getattr(aten, operator_of(node)).default
    return build(target, x, weight, bias, stride, [total // 2 for total in totals], dilation, groups)


def _global_maximum(node: Node, build: Builder) -> Node | None:
    x, sizes = operands(node).values()
    if (values := result_of(node)) is None:
        return None
    if all(isinstance(size, int) and size == 1 for size in sizes):
        values.replace_all_uses_with(build(aten.amax.default, x, list(range(-len(sizes), 0)), True))
    elif len(sizes) == 1:
        pool = build(aten.adaptive_max_pool2d.default, build(aten.unsqueeze.default, x, -2), [1, *sizes])
        values.replace_all_uses_with(without_row(build, build(operator.getitem, pool, 0)))
    return node


def _vector_product(node: Node, build: Builder) -> Node | None:
    """Stock quantizes no ``matmul`` whose right operand is a vector."""
    left, right = operands(node).values()
    if len(shape_of(right)) > 1:
        return None
    left = left if len(shape_of(left)) > 1 else build(aten.unsqueeze.default, left, 0)
    return build.view(build(node.target, left, build(aten.unsqueeze.default, right, 1)), shape_of(node))


def _of_one_value(node: Node, build: Builder) -> Node | None:
    """Stock cannot reduce a tensor that has no axes."""
    x = first_input(node)
    return None if shape_of(x) else build.cast(x, dtype_of(node))


_SPELLINGS: dict[str, Callable[[Node, Builder], Node | None]] = {
    **dict.fromkeys(("clamp", "clamp_max", "clamp_min"), _clamp),
    **dict.fromkeys(("amax", "amin", "mean", "sum"), _of_one_value),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("std", "var"), _variance),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _same_padding),
    **dict.fromkeys(("adaptive_max_pool1d", "adaptive_max_pool2d"), _global_maximum),
    "adaptive_avg_pool1d": _one_row(aten.adaptive_avg_pool2d.default),
    "avg_pool1d": _average_pool,
    "linalg_vector_norm": _norm,
    "logit": _logit,
    "matmul": _vector_product,
    "max_pool1d": _max_pool,
    "mish": _mish,
    "prelu": _prelu,
    "relu6": lambda node, build: build(aten.hardtanh.default, first_input(node), 0.0, 6.0),
    "rms_norm": _rms_norm,
    "upsample_nearest1d": _repeated,
    "square": lambda node, build: build(aten.pow.Tensor_Scalar, first_input(node), 2),
}


class RespellCompositesPass(Respelling):
    """Takes apart the float operators that Arm's quantizer would leave alone."""

    targets = _SPELLINGS.keys()

    def decide(self, node: Node) -> Answer:
        return (
            REWRITE
            if is_float(first_input(node)) and (is_float(node) or "pool" in operator_of(node))
            else LEAVE
        )

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        return _SPELLINGS[operator_of(node)](node, build)
