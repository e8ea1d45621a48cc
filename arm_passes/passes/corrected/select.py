"""``select(x, dim, index)``
-> ``view(slice(x, dim, start, start + 1))``, where ``start`` counts from the front

Stock cannot produce ``start`` for a negative index on a derived dimension, and branches on a symbolic index.
"""

from typing import Any

from torch.fx import Node

from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import Builder, Correction
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.arm import edge, stock_pass

_Stock: Any = stock_pass("DecomposeSelectPass")


class DecomposeSelectPass(Correction, _Stock):
    """Turns ``select`` into a slice."""

    targets = (edge.select.int, edge.select_copy.int)

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, dim, index = operands(node).values()
        dim %= len(shape_of(x))
        size = shape_of(x)[dim]
        lowest, highest = bounds(index)
        start = index if lowest >= 0 else index + size if highest < 0 else (index + size) % size
        row = build(edge.slice_copy.Tensor, x, dim, start, start + 1)
        return build.inheriting(edge.view_copy.default, row, shape_of(node))
