"""Before quantization: an operator that Arm's quantizer does not know, such as ``square`` or ``std``
-> the same function in operators that it knows

exir takes these apart only after quantization, which leaves their parts in float and on the CPU.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.mean import reduced_axes
from arm_passes.passes.rewrite import (
    Builder,
    Respelling,
    aten,
    dtype_of,
    first_input,
    is_float,
    operands,
    operator_of,
    shape_of,
)

_ALIASES = {"absolute": "abs", "clip": "clamp", "divide": "div", "multiply": "mul", "negative": "neg"}
_ALIASES |= {"special_expit": "sigmoid", "subtract": "sub", "true_divide": "div"}
_ALIASES |= {f"arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")}


def _alias(node: Node, build: Builder) -> Node | None:
    target = getattr(getattr(aten, _ALIASES[operator_of(node)]), node.target._overloadname, None)  # type: ignore[union-attr]
    return target and build(target, *node.args, **node.kwargs)


def _filled(node: Node, build: Builder) -> Node:
    value = operands(node).get("fill_value", int("ones" in operator_of(node)))
    return build(aten.full.default, shape_of(node), value, dtype=dtype_of(node))


def _cast(node: Node, build: Builder) -> Node | None:
    is_done = node.target is aten.to.dtype and dtype_of(node) != dtype_of(first_input(node))
    return (
        None
        if is_done or operands(node).get("memory_format")
        else build.cast(first_input(node), dtype_of(node))
    )


def _narrow(node: Node, build: Builder) -> Node | None:
    x, axis, start, length = operands(node).values()
    if isinstance(start, Node):
        return None
    start = start + shape_of(x)[axis] if start < 0 else start
    return build.slice(x, axis, start, start + length)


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
    if order <= 0 or dtype or not shape_of(x) or (order in (1, 2) and axes):
        return None
    size = build(aten.abs.default, x)
    if order == math.inf:
        return build(aten.amax.default, size, reduced_axes(node), keep)
    total = build(aten.sum.dim_IntList, build(aten.pow.Tensor_Scalar, size, order), reduced_axes(node), keep)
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


def _average_pool(node: Node, build: Builder) -> Node:
    x, kernel, stride, padding, *options = operands(node).values()
    window = [1, *kernel], [1, *(stride or kernel)], [0, *padding]
    pooled = build(aten.avg_pool2d.default, build(aten.unsqueeze.default, x, -2), *window, *options)
    return build.view(pooled, shape_of(node))


def _one_row(target: Any) -> Callable[[Node, Builder], Node]:
    def spell(node: Node, build: Builder) -> Node:
        x, size = operands(node).values()
        return build.view(build(target, build(aten.unsqueeze.default, x, -2), [1, *size]), shape_of(node))

    return spell


def _extreme(node: Node, build: Builder) -> Node | None:
    x, name = first_input(node), operator_of(node)
    if node.target._overloadname == "other":  # type: ignore[union-attr]
        return build(getattr(aten, f"{name}imum").default, *node.args)
    is_whole = len(operands(node)) == 1 and shape_of(x)
    return build(getattr(aten, f"a{name}").default, x, reduced_axes(node)) if is_whole else None


def _reshaped(node: Node, build: Builder) -> Node:
    return build.view(first_input(node), shape_of(node))


def _expanded(node: Node, build: Builder) -> Node:
    return build.expand(first_input(node), shape_of(node))


_ANY_DTYPE: dict[str, Callable[[Node, Builder], Node | None]] = {
    **dict.fromkeys(_ALIASES, _alias),
    **dict.fromkeys(("new_full", "new_ones", "new_zeros", "ones_like"), _filled),
    **dict.fromkeys(("to", "type_as"), _cast),
    **dict.fromkeys(("ravel", "reshape_as", "view_as"), _reshaped),
    **dict.fromkeys(("broadcast_to", "expand_as"), _expanded),
    **dict.fromkeys(("swapaxes", "swapdims"), lambda node, build: build(aten.transpose.int, *node.args)),
    "mT": lambda node, build: build(aten.transpose.int, *node.args, -2, -1),
    "narrow": _narrow,
    "numpy_T": lambda node, build: build.permute(first_input(node), list(range(len(shape_of(node))))[::-1]),
}
_FLOAT: dict[str, Callable[[Node, Builder], Node | None]] = {
    **dict.fromkeys(("clamp", "clamp_max", "clamp_min"), _clamp),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("std", "var"), _variance),
    "adaptive_avg_pool1d": _one_row(aten.adaptive_avg_pool2d.default),
    "avg_pool1d": _average_pool,
    "linalg_vector_norm": _norm,
    "mish": _mish,
    "relu6": lambda node, build: build(aten.hardtanh.default, first_input(node), 0.0, 6.0),
    "rms_norm": _rms_norm,
    "square": lambda node, build: build(aten.pow.Tensor_Scalar, first_input(node), 2),
}


class RespellAliasesPass(Respelling):
    """Gives casts, fills, views and other names for one operator a single spelling."""

    spellings = _ANY_DTYPE

    def applies_to(self, node: Node) -> bool:
        return operator_of(node) in self.spellings

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        return self.spellings[operator_of(node)](node, build)


class RespellCompositesPass(RespellAliasesPass):
    """Takes apart the float operators that Arm's quantizer would leave alone."""

    spellings = _FLOAT

    def applies_to(self, node: Node) -> bool:
        return super().applies_to(node) and all(map(is_float, (node, first_input(node))))
