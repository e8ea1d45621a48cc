"""An int8 matrix product whose sum can pass the 32 bits of TOSA's accumulator
-> one product for each part of the inner axis, and their sum in two digits

A 16-bit sum of more than 65,535 terms -> a sum in two digits: one of their upper 8 bits, and one of the rest

Declined: an inner axis that is more than 64 times too long, and a sum, pool or convolution that can overflow.
"""

import math

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from arm_passes.passes.base.constants import add_constant, constant_data
from arm_passes.passes.base.nodes import dtype_of, first_input, operands, operator_of, shape_of, weight_zero
from arm_passes.passes.base.quantized import in_int32, is_between_q_and_dq, limited, requantize, saturation
from arm_passes.passes.base.reductions import reduced_axes, reduced_count
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.slices import fit
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.arm import DEQUANTIZE, edge, tosa
from arm_passes.upstream.torch_private import real_tensors

_MOST_PARTS = 64
_MOST_16_BIT_TERMS = LARGEST_SIZE // 2**15
_BASE = 256
_MOST_EXACT = 2**28  # For a result with a wider range, the lower digit is at most 1/32 of a step.


def _reach(zero_point: int) -> int:
    """How far an int8 value can be from its zero point."""
    return max(127 - zero_point, zero_point + 128)


def _reach_of(operand: Node) -> int:
    """``_reach`` for an operand whose q and dq are not yet folded; 0 unless it is int8."""
    is_int8 = operand.target == DEQUANTIZE and operands(operand)["dtype"] == torch.int8
    return _reach(operands(operand)["zero_point"]) if is_int8 else 0


def _check_length(node: Node) -> None:
    shape, name = shape_of(first_input(node)), operator_of(node)
    if not shape or not (reach := _reach_of(first_input(node))):
        return
    if name == "sum":
        terms, most = math.prod(shape[axis] for axis in reduced_axes(node)), LARGEST_SIZE // reach
    else:
        terms, most = shape[-1], LARGEST_SIZE // (reach * (_reach_of(node.args[1]) or 1)) * _MOST_PARTS  # type: ignore[arg-type]
    if bounds(terms)[1] > most:
        raise Declined(f"its int32 accumulator holds {most} terms; declare a maximum no larger than that")


def _sum_in_two_digits(
    program: ExportedProgram, build: Builder, terms: Node, axes: list[int], base: int, reach: float
) -> tuple[Node, int]:
    """A sum that can pass 32 bits, and its unit. It must be right up to ``reach``, and may stop beyond."""

    def constant(value: int) -> Node:  # After a product, it is too late for a ``full``.
        shape = [1] * len(shape_of(terms))
        return add_constant(program, "digits", lambda: torch.full(shape, value, dtype=torch.int32))

    factor = constant(base)

    def digits(integers: Node) -> tuple[Node, Node]:
        upper = build(tosa.RESCALE.default, integers, torch.int32, [1 / base], 0, 0)
        return upper, build(edge.sub.Tensor, integers, build(edge.mul.Tensor, upper, factor))

    upper, lower = (build(edge.sum.dim_IntList, x, axes, True, dtype=torch.int32) for x in digits(terms))
    carry, rest = digits(lower)
    upper = build(edge.add.Tensor, upper, carry)
    if reach > _MOST_EXACT:
        return upper, base
    limit = math.ceil(reach / base) + 1
    upper = limited(build, upper, constant(-limit), constant(limit))
    return build(edge.add.Tensor, build(edge.mul.Tensor, upper, factor), rest), 1


class SumInTwoDigitsPass(Rewrite):
    """Keeps each 16-bit sum within 32 bits over the declared ranges."""

    targets = (edge.sum.dim_IntList, edge.avg_pool2d.default)

    def decide(self, node: Node) -> Answer:
        if not is_between_q_and_dq(node) or dtype_of(first_input(first_input(node))) != torch.int16:
            return LEAVE
        if node.target == edge.avg_pool2d.default:
            kernel = operands(node)["kernel_size"]
            if bounds(kernel[0] * kernel[-1])[1] > _MOST_16_BIT_TERMS:
                raise Declined(f"its int32 accumulator holds {_MOST_16_BIT_TERMS} terms; use mean() instead")
            return LEAVE
        terms, most = bounds(reduced_count(node))[1], LARGEST_SIZE // (2 * _BASE)
        if terms > most:
            raise Declined(f"its int32 accumulator holds {most} terms; declare a maximum no larger than that")
        return REWRITE if terms > _MOST_16_BIT_TERMS else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        terms, scale = in_int32(node, build)
        reach = saturation(node) / scale
        total, unit = _sum_in_two_digits(
            self.exported_program, build, terms, reduced_axes(node), _BASE, reach
        )
        requantize(node, build, total, scale * unit)
        return node


class SplitLongSumsPass(Rewrite):
    """Keeps each int8 accumulator within 32 bits over the declared ranges."""

    targets = (
        edge.bmm.default,
        edge.mm.default,
        edge.sum.dim_IntList,
        edge.convolution.default,
        tosa.MATMUL.default,
    )

    def decide(self, node: Node) -> Answer:
        qparams = node.meta.get("input_qparams")
        if node.target == tosa.MATMUL.default:
            return REWRITE if qparams and qparams[0].dtype == torch.int8 else LEAVE
        if node.target != edge.convolution.default:
            _check_length(node)
        elif qparams:
            self._check_weights(node)
        return LEAVE

    def _check_weights(self, node: Node) -> None:
        weight, qparams = operands(node)["weight"], node.meta["input_qparams"][0]
        reach, fan_in = _reach(qparams.get_zp_per_tensor()), math.prod(shape_of(weight)[1:])
        if qparams.dtype != torch.int8 or reach * _reach(zero := weight_zero(node)) * fan_in <= LARGEST_SIZE:
            return
        data = constant_data(self.exported_program, weight)
        with real_tensors():
            if data is None or reach * int((data.long() - zero).abs().flatten(1).sum(1).max()) > LARGEST_SIZE:
                raise Declined("its weights can overflow TOSA's int32 accumulator")

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        qparams = node.meta["input_qparams"]
        left, right = node.args[:2]
        zero_points = [qparams[index].get_zp_per_tensor() for index in (0, 1)]
        (batch, rows, inner), columns = shape_of(left), shape_of(node)[-1]  # type: ignore[arg-type]
        parts = -(-bounds(inner)[1] // (LARGEST_SIZE // math.prod(map(_reach, zero_points))))
        if parts == 1:
            return None
        parts *= 2  # Twice as many parts, because a RESCALE accepts only 31 bits of input.
        length = (inner + parts - 1) // parts
        margin = 0, length * parts - inner
        left = build.view(fit(build, left, {2: margin}, zero_points[0]), [batch, rows, parts, length])  # type: ignore[arg-type]
        left = build.view(build.permute(left, [0, 2, 1, 3]), [batch * parts, rows, length])
        right = build.view(fit(build, right, {1: margin}, zero_points[1]), [batch * parts, length, columns])  # type: ignore[arg-type]
        products = build.inheriting(tosa.MATMUL.default, left, right, *node.args[2:])
        reach = max(2 ** torch.iinfo(dtype_of(each)).bits / min(each.args[2]) for each in node.users)  # type: ignore[arg-type, type-var]
        terms = build.view(products, [batch, parts, rows, columns])
        total, unit = _sum_in_two_digits(self.exported_program, build, terms, [1], parts, reach)
        for rescale in list(node.users):
            rescale.update_arg(2, [scale * unit for scale in rescale.args[2]])  # type: ignore[union-attr, operator]
        return build.view(total, [batch, rows, columns])
