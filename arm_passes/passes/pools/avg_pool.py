"""``avg_pool2d(x)`` in a dynamic graph, or of a quantized function such as ``tanh``
-> ``permute(tosa.AVG_POOL2D(PAD or SLICE(permute(x)), pad=[...]))``

TOSA leaves its own padding out of the divisor. Padding that torch counts therefore becomes a PAD; padding
that torch leaves out, and the overhang in ``ceil_mode``, stay with the operator.
Stock branches on the remainder.
It also runs while the result of a quantized function is still traced as float, and then refuses that type.
"""

import math
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import add_constant
from arm_passes.passes.base.nodes import (
    dtype_of,
    first_input,
    input_qparams,
    is_quantized,
    operands,
    shape_of,
)
from arm_passes.passes.base.rewrite import REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.slices import fit
from arm_passes.passes.base.windows import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    split_padding,
    trailing_of,
    windows_of,
)
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.upstream.arm import edge, stock_pass, tosa

_Stock: Any = stock_pass("RewriteAvgPool2dPass")


class RewriteAvgPool2dPass(_Stock):
    """Leaves a quantized pool for ``RewriteLateAvgPoolPass`` if its input is not traced as integers yet."""

    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any, updated: bool = False) -> Any:
        is_quantized_pool = op == edge.avg_pool2d.default and meta.data.get("input_qparams")
        base: Any = super(_Stock, self) if is_quantized_pool and args[0].data.is_floating_point() else super()
        return base.call_operator(op, args, kwargs, meta, updated)


class RewriteLateAvgPoolPass(Rewrite):
    """Turns ``avg_pool2d`` into ``AVG_POOL2D``."""

    targets = (edge.avg_pool2d.default,)

    def decide(self, node: Node) -> Answer:
        if operands(node)["divisor_override"] and is_quantized(node) and is_dynamic(shape_of(node)[-2:]):
            raise Declined("a quantized pool with divisor_override needs a fixed height and width")
        return REWRITE

    def _constant(self, values: list[Any], dtype: torch.dtype) -> Node:
        return add_constant(self.exported_program, "pool", lambda: torch.tensor(values, dtype=dtype))

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, windows, named = first_input(node), windows_of(node), operands(node)
        shape, dtype, divisor = shape_of(x), dtype_of(x), named["divisor_override"]
        margins, pad = {}, []
        for position, (axis, window) in enumerate(windows.items(), 1):
            counted = named["count_include_pad"] or bool(divisor), bool(divisor)
            before, after, *own = split_padding(window, trailing_of(node, axis), *counted)
            margins[position] = before, after
            pad += own
        quantized = input_qparams(node), node.meta.get("output_qparams", {}).get(0)
        zero_points = [each.get_zp_per_tensor() if each else 0 for each in quantized]
        kernel, stride = [w.kernel for w in windows.values()], [w.stride for w in windows.values()]
        image = build(edge.permute_copy.default, build.view(x, [1, *shape][-4:]), TO_CHANNELS_LAST)
        pooled = build.inheriting(
            tosa.AVG_POOL2D.default,
            fit(build, image, margins, zero_points[0]),
            *(self._constant([zero_point], dtype) for zero_point in zero_points),
            kernel,
            stride,
            pad,
            torch.float32 if dtype.is_floating_point else torch.int32,
        )
        if divisor and divisor != math.prod(kernel):
            factor = self._constant([[[[math.prod(kernel) / divisor]]]], dtype)
            pooled = build(edge.mul.Tensor, pooled, factor)
        return build.view(build(edge.permute_copy.default, pooled, TO_CHANNELS_FIRST), shape_of(node))
