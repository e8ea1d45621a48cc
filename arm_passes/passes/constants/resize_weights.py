"""A bicubic or antialiased resize
-> two matrix products, with weights that are what torch makes of an identity matrix

TOSA has no such resize. exir spells a bicubic one as 16 gathers, and keeps an antialiased one on the CPU.
The resize stays as it is if the table of weights for all declared sizes would be too large.
"""

import math
from typing import Any

from torch.fx import Node

from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.nodes import aten, dtype_of, is_float, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Respelling
from arm_passes.passes.constants.tabulate import Tables
from arm_passes.symbolic.ranges import always_equal, bounds
from arm_passes.upstream.arm import ANTIALIASED_RESIZES


class ResizeAsProductsPass(Respelling):
    """Resizes one axis after the other."""

    targets = (aten.upsample_bicubic2d.vec, *ANTIALIASED_RESIZES)

    def decide(self, node: Node) -> Answer:
        x, _, _, factors = operands(node).values()
        axes = zip(shape_of(x)[2:], shape_of(node)[2:], factors or (1, 1), strict=True)
        # What torch does to an axis that keeps its size despite a factor may depend on the other axis.
        is_separable = all(factor <= 1 or bounds(after - before)[0] > 0 for before, after, factor in axes)
        is_open = Store(node.graph.owning_module, self.exported_program).is_open  # type: ignore[arg-type]
        return REWRITE if is_float(node) and is_separable and is_open else LEAVE

    def _weights(self, node: Node, build: Builder, axis: int) -> Node:
        """Of shape [1, elements before, elements after]."""
        x, _, corners, factors = operands(node).values()
        before, after = shape_of(x)[axis], shape_of(node)[axis]
        identity = build.ranked(build(aten.eye.default, before, dtype=dtype_of(node)), 4)
        arguments = (None, corners, [1.0, factors[axis - 2]]) if factors else ([before, after], corners, None)
        module: Any = node.graph.owning_module
        resized = build(aten.squeeze.dim, build(node.target, identity, *arguments), 0)
        tables = Tables(module, Store(module, self.exported_program), build.fake_mode)
        if weights := tables.replacement(resized, must_be_ordinary=False):
            return weights
        raise Declined("its weights need smaller declared maxima")

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, _, _, factors = operands(node).values()
        for axis in (3, 2):
            shape, size = shape_of(x), shape_of(node)[axis]
            if not always_equal(shape[-1], size) or (factors and factors[axis - 2] != 1):
                rows = build.view(x, [1, math.prod(shape[:-1]), shape[-1]])
                x = build.view(
                    build(aten.bmm.default, rows, self._weights(node, build, axis)), [*shape[:-1], size]
                )
            x = build.permute(x, [0, 1, 3, 2])
        return build.laid_out_like(x, node)
