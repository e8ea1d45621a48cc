"""A layer, group or RMS norm, spelled out or not: ``d * rsqrt(mean(d * d) + eps)``
-> ``u * rsqrt(mean(u * u) + r * r * eps)``, with ``u = d * r`` and ``r = 1 / (amax|d| + sqrt(eps))``

A few tokens of a pretrained transformer are hundreds of times larger than the rest. On a scale that holds
their squares, the squares of the others round to 0, even in 16 bits. Here each token is first divided by its
own peak. The two forms are equal for any positive ``r``, so rounding or clipping ``r`` does no harm.
"""

import math
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.accuracy.attributes import number_of
from arm_passes.passes.accuracy.scaled_channels import scaled_parts, uncast
from arm_passes.passes.base.nodes import (
    aten,
    dtype_of,
    first_input,
    is_float,
    operands,
    operator_of,
    shape_of,
)
from arm_passes.passes.base.reductions import reduced_axes, reduced_count
from arm_passes.passes.base.rewrite import Builder, Respelling
from arm_passes.symbolic.canonical import is_dynamic

_IS_INVERSE_PEAK = "arm_passes_inverse_peak"
_LEAST_PEAK = 1e-12


def is_inverse_peak(node: Node) -> bool:
    """Whether ``node`` gives the ``r`` of a norm."""
    return node.target is aten.reciprocal.default and _IS_INVERSE_PEAK in node.meta.get("custom", {})


def _mean(build: Builder, x: Node, axes: list[int]) -> Node:
    """Arm's quantizer may give a mean the scale of its input, which is too coarse for it."""
    count = math.prod(shape_of(x)[axis] for axis in axes)
    if is_dynamic([count]):
        return build(aten.mean.dim, x, axes, True)
    return build(aten.mul.Tensor, build(aten.sum.dim_IntList, x, axes, True), 1 / count)


def _centered(build: Builder, x: Node, axes: list[int]) -> Node:
    return build(aten.sub.Tensor, x, _mean(build, x, axes))


def _normalized(build: Builder, x: Node, axes: list[int], eps: float, center: bool = False) -> Node:
    parts = scaled_parts(x)
    d = _centered(build, x, axes) if center and not parts else x
    peak = build(aten.amax.default, build(aten.abs.default, d), axes, True)
    r = build(aten.reciprocal.default, build(aten.add.Tensor, peak, max(math.sqrt(eps), _LEAST_PEAK)))
    r.meta["custom"] = {**r.meta.get("custom", {}), _IS_INVERSE_PEAK: True}
    if parts:  # x itself is coarse, which will do for r alone.
        u = build(aten.mul.Tensor, build(aten.mul.Tensor, parts[0], r), parts[1])
        u = _centered(build, u, axes) if center else u
    else:
        u = build(aten.mul.Tensor, d, r)
    power = _mean(build, build(aten.mul.Tensor, u, u), axes)
    if eps:
        floor = build(aten.mul.Tensor, r, math.sqrt(eps))
        power = build(aten.add.Tensor, power, build(aten.mul.Tensor, floor, floor))
    return build(aten.mul.Tensor, u, build(aten.rsqrt.default, power))


def _affine(build: Builder, x: Node, weight: Node | None, bias: Node | None) -> Node:
    x = x if weight is None else build(aten.mul.Tensor, x, weight)
    return x if bias is None else build(aten.add.Tensor, x, bias)


def _layer_norm(node: Node, build: Builder) -> Node:
    x, shape, weight, bias, eps, _ = operands(node).values()
    axes = list(range(len(shape_of(x))))[-len(shape) :]
    return _affine(build, _normalized(build, x, axes, eps, center=True), weight, bias)


def _group_norm(node: Node, build: Builder) -> Node:
    x, groups, weight, bias, eps, _ = operands(node).values()
    batch, channels, *rest = shape_of(x)
    grouped = build.view(x, [batch, groups, channels // groups * math.prod(rest)])
    result = build.view(_normalized(build, grouped, [2], eps, center=True), shape_of(x))
    weight, bias = (each and build.view(each, [channels, *[1] * len(rest)]) for each in (weight, bias))
    return _affine(build, result, weight, bias)


def _is(node: Any, name: str) -> bool:
    return isinstance(node, Node) and operator_of(node) == name


def _base(node: Any, exponent: float) -> Node | None:
    """``x``, if ``node`` is ``x ** exponent`` in one of its spellings."""
    if _is(node, "pow") and is_float(node.args[0]) and number_of(node.args[1]) == exponent:
        return node.args[0]
    if exponent == 2 and _is(node, "mul") and node.args[0] is node.args[1]:
        return node.args[0]
    if exponent == -0.5 and _is(node, "reciprocal"):
        return _base(node.args[0], 0.5)
    if _is(node, "mul") and number_of(node.args[1]) == 1:  # torch spells 1 / x as reciprocal(x) * 1.
        return _base(node.args[0], exponent)
    return node.args[0] if _is(node, {0.5: "sqrt", -0.5: "rsqrt"}.get(exponent, "square")) else None


def _is_same(left: Any, right: Any) -> bool:
    """Whether two operands are one value. A model may write ``x - mean`` twice."""
    if left is None or (left := uncast(left)) is (right := uncast(right)):
        return left is not None
    is_twin = _is(left, "sub") and _is(right, "sub")
    return is_twin and (left.args, left.kwargs) == (right.args, right.kwargs)


def _is_deviation(d: Any, x: Node, axes: list[int]) -> bool:
    """Whether ``d`` is ``x`` less its mean over ``axes``."""
    if not _is(d, "sub") or d.kwargs or d.args[0] is not x or not _is(mean := d.args[1], "mean"):
        return False
    return first_input(mean) is x and bool(operands(mean).get("keepdim")) and reduced_axes(mean) == axes


def _as_mean_square(power: Any, d: Node) -> tuple[list[int], float] | None:
    """The axes and the factor, if ``power`` is a multiple of the mean of ``d * d`` over some axes."""
    if (_is(power, "mul") or _is(power, "div")) and not power.kwargs:
        number = number_of(power.args[1]) or 0
        found = _as_mean_square(power.args[0], d) if number > 0 else None
        return found and (found[0], found[1] * (number if _is(power, "mul") else 1 / number))
    if not any(_is(power, name) for name in ("mean", "sum", "var")) or not operands(power).get("keepdim"):
        return None
    x, named, axes, count = first_input(power), operands(power), reduced_axes(power), reduced_count(power)
    if _is(power, "var"):
        correction = named.get("correction", named.get("unbiased"))
        correction = 1 if correction is None else correction
        if not _is_deviation(d, x, axes) or (correction and (is_dynamic([count]) or count <= correction)):
            return None
        return axes, count / (count - correction) if correction else 1.0  # type: ignore[return-value]
    if not _is_same(_base(x, 2), d) or (_is(power, "sum") and is_dynamic([count])):
        return None
    return axes, float(count) if _is(power, "sum") else 1.0


def _power_and_eps(total: Node) -> tuple[Any, float]:
    if _is(total, "add") and operands(total)["alpha"] == 1:
        for power, addend in (total.args[:2], total.args[1::-1]):
            if (eps := number_of(addend)) is not None and eps >= 0:
                return power, eps
    return total, 0.0


def _with_weights(numerator: Node) -> list[tuple[Node, Any]]:
    """The ways to read a numerator as ``d * weight``, since the weight may come before the division."""
    pairs = [numerator.args, numerator.args[::-1]] if numerator.target is aten.mul.Tensor else []
    return [(numerator, None), *(each for each in pairs if is_float(each[0]))]  # type: ignore[list-item]


def _spelled_out(node: Node, build: Builder) -> Node | None:
    left, right = node.args[:2]
    if node.target is aten.div.Tensor:
        readings = [(left, _base(right, 0.5))]
    else:
        readings = [(left, _base(right, -0.5)), (right, _base(left, -0.5))]
    for numerator, total in readings:
        if total is None or not is_float(numerator):
            continue
        power, eps = _power_and_eps(total)
        for d, weight in _with_weights(numerator):  # type: ignore[arg-type]
            if found := _as_mean_square(power, d):
                axes, factor = found
                result = _normalized(build, d, axes, eps / factor)
                if not math.isclose(factor, 1):
                    result = build(aten.mul.Tensor, result, factor**-0.5)
                return _affine(build, result, weight, None)
    return None


class DivideNormsByPeakPass(Respelling):
    """Runs after ``rms_norm`` has been spelled out."""

    targets = (aten.layer_norm.default, aten.group_norm.default, aten.mul.Tensor, aten.div.Tensor)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if not is_float(node) or dtype_of(node) != torch.float32:
            return None
        if node.target is aten.layer_norm.default:
            return _layer_norm(node, build)
        if node.target is aten.group_norm.default:
            return _group_norm(node, build)
        return _spelled_out(node, build)
