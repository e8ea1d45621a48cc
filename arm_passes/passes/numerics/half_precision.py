"""In half precision: a mean, variance, norm, softmax, bilinear resize or quotient, a function that becomes a
formula of several steps, or a size as a number -> the same in float32, between two casts

torch computes these in float32 too. Stock's decompositions keep the count, the sum, the squares and a
divisor's reciprocal in fp16, which ends at 65,504: a 256 x 256 image has more pixels than that.
TOSA's RESIZE may round after each of its steps, where torch rounds once. A leaky ReLU's slope would be
rounded, so that all its errors lean one way. In a formula, terms cancel or overflow: ``gelu(-3.7)`` would
be 0, and ``acosh(257)`` infinite.
"""

import operator
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.node import map_aggregate

from arm_passes.passes.base.constants import constant_data
from arm_passes.passes.base.kinds import ARITHMETIC, CASTS
from arm_passes.passes.base.nodes import dtype_of, first_input, is_tensor, operands, operator_of, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling, Rewrite
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.upstream.arm import edge
from arm_passes.upstream.torch_private import pytree, real_tensors, schema_of

_HALVES = (torch.float16, torch.bfloat16)
_ROUNDED_ONCE = {"mean", "sum", "var", "native_group_norm", "native_layer_norm", "_softmax", "_log_softmax"}
_ROUNDED_ONCE |= {"upsample_bilinear2d", "leaky_relu"}
_ROUNDED_ONCE |= {"acosh", "asin", "asinh", "atanh", "gelu", "remainder"}


def _has_halves(node: Node) -> bool:
    values = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    return any(getattr(each, "dtype", None) in _HALVES for each in values)


def _needs_float32(node: Node) -> bool:
    name, named = operator_of(node), operands(node)
    if name == "pow":
        return isinstance(named["exponent"], int | float) and named["exponent"] < 0  # A power's reciprocal.
    if name in _ROUNDED_ONCE or name == "div":
        return True
    return is_dynamic((named["other"], alpha := named.get("alpha", 1))) or alpha != 1


def _in_float32(node: Node, build: Builder, to_float32: Any) -> Node:
    arguments = map_arg(
        (node.args, node.kwargs), lambda x: to_float32(x) if is_tensor(x) and dtype_of(x) in _HALVES else x
    )
    args, kwargs = map_aggregate(
        arguments, lambda x: torch.float32 if any(x is half for half in _HALVES) else x
    )
    result = build(node.target, *args, **kwargs)
    if is_tensor(node):
        return build.cast(result, dtype_of(node))
    for item in list(node.users):
        item.replace_all_uses_with(build.cast(build(operator.getitem, result, item.args[1]), dtype_of(item)))
    return node


class AccumulateInFloat32Pass(Rewrite):
    """Computes in float32 the operators whose intermediate values do not fit half precision."""

    targets = _ROUNDED_ONCE | ARITHMETIC | {"pow"}

    def decide(self, node: Node) -> Answer:
        return REWRITE if _has_halves(node) and _needs_float32(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        if operator_of(node) == "remainder" and isinstance(divisor := node.args[1], int | float):
            with real_tensors():  # Unlike a factor, torch rounds this number to the tensor's dtype.
                node.update_arg(1, torch.tensor(divisor, dtype=dtype_of(node)).item())
        return _in_float32(node, build, lambda x: build.cast(x, torch.float32))


class KeepScalarsInFloat32Pass(Rewrite):
    """Computes in float32 a product or quotient by a scalar that may not fit fp16, such as ``x / (h * w)``.

    torch applies the scalar in float32, but exir casts it to the tensor's dtype. That is wrong on the CPU
    too, so this runs on the whole edge program.
    """

    targets = (edge.mul.Tensor, edge.div.Tensor, edge.div.Tensor_mode, edge.floor_divide.default)

    def _fits(self, scalar: Node) -> bool:
        if (data := constant_data(self.exported_program, scalar)) is None:
            return False
        with real_tensors():
            return torch.finfo(torch.float16).tiny <= abs(float(data)) <= torch.finfo(torch.float16).max

    def decide(self, node: Node) -> Answer:
        other: Any = node.args[1]
        is_cast = dtype_of(node) == torch.float16 and is_tensor(other) and operator_of(other) in CASTS
        return REWRITE if is_cast and not shape_of(other) and not self._fits(first_input(other)) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        scalar: Any = node.args[1]
        return _in_float32(
            node, build, lambda x: build.cast(first_input(scalar) if x is scalar else x, torch.float32)
        )


class ComputeInFloat32Pass(Respelling):
    """Before quantization, converts a half-precision model to float32, the dtype that dequantizing gives."""

    def decide(self, node: Node) -> Answer:
        if not operator_of(node) or schema_of(node.target).is_mutable or not _has_halves(node):
            return LEAVE
        if operator_of(node) in CASTS:
            return REWRITE if dtype_of(first_input(node)) in _HALVES else LEAVE
        return LEAVE if isinstance(node.meta.get("val"), int | torch.SymInt | None) else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        def to_float32(x: Node) -> Node:
            is_narrowed = operator_of(x) in CASTS and dtype_of(first_input(x)) == torch.float32
            return first_input(x) if is_narrowed else build.cast(x, torch.float32)

        if operator_of(node) in CASTS:
            return build.cast(to_float32(first_input(node)), dtype_of(node))
        return _in_float32(node, build, to_float32)
