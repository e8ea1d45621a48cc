"""``x[start:end]``, where a size of 1 leaves fewer elements than the bounds ask for
-> the same slice, with its bounds clamped to the axis by explicit ``min`` and ``max``

torch traces as if no size were 1, so it takes ``x[-2:]`` to have two elements. Each later step would believe
that: a mean would divide by 2. So this runs first, before quantization and before exir decomposes.
"""

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.passes.rewrite import Builder, Respelling, aten, operands, shape_of
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.guards import GuardError
from arm_passes.symbolic.ranges import LARGEST_SIZE, Size, bounds, differ_at_size_one, larger, smaller


def offset_of(index: Size | None, size: Size, default: Size = 0) -> Size:
    """A slice's bound as an offset from the front, within the axis."""
    if index is None:
        return default
    lowest, highest = bounds(index)
    if lowest >= 0:
        return size if lowest >= LARGEST_SIZE else smaller(index, size)
    if highest < 0:
        return larger(index + size, 0)
    is_negative = torch.sym_min(1, torch.sym_max(0, -index))
    return smaller(larger(index, -size), size) + size * is_negative


def _extent(node: Node) -> tuple[Size, Size]:
    x, axis, start, end, _ = operands(node).values()
    size = shape_of(x)[axis]
    return offset_of(start, size), offset_of(end, size, size)


def is_mistraced(node: Node) -> bool:
    """Whether the traced length of a slice is wrong where a size is 1."""
    if not touches_dynamic(node) or any(free_unbacked_symbols(n.meta["val"]) for n in node.all_input_nodes):
        return False
    (start, end), named = _extent(node), operands(node)
    length = (larger(end - start, 0) + named["step"] - 1) // named["step"]
    return differ_at_size_one(length, shape_of(node)[named["dim"]])


class ClampSliceBoundsPass(Respelling):
    """Gives each slice a length that holds where a size is 1."""

    targets = (aten.slice.Tensor,)

    def call(self, graph_module: GraphModule) -> PassResult:
        modified = False
        for _ in graph_module.graph.nodes:  # A corrected length can put a later slice in the same position.
            if not self.rewrite_all(graph_module):
                break
            graph_module, modified = self.retraced(graph_module), True
        return PassResult(graph_module, modified)

    def _rewritten(self, node: Node, build: Builder) -> Node | None:
        """A slice that stays in float needs its right length too."""
        try:
            return self.rewrite(node, build)
        except GuardError:
            return None

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if not is_mistraced(node):
            return None
        (start, end), named = _extent(node), operands(node)
        return build.slice(named["self"], named["dim"], start, larger(start, end), named["step"])
