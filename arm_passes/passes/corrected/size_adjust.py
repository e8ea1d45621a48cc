"""``window_op(x)``, where the last window never reaches the end of ``x``
-> ``window_op(slice(x, axis, 0, end of the last window))``

Stock slices by a sum of remainders that later passes cannot simplify, and skips ``ceil_mode``. An axis that
needs padding at some sizes, or that is never read, is left to ``InsertDynamicPaddingPass``. In a static
graph, stock would crop an axis that is never read to nothing, so that one is padded explicitly first.
"""

from typing import Any

from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import first_input, input_qparams, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Correction
from arm_passes.passes.base.slices import padded
from arm_passes.passes.base.windows import check_weight, trailing_of, windows_of
from arm_passes.symbolic.canonical import has_dynamic_shapes, is_dynamic
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.arm import edge, stock_pass

_Stock: Any = stock_pass("SizeAdjustInputPass")


def _unread_axes(node: Node) -> list[int]:
    """Those on which the only window lies in the leading padding. No pool may have that much padding."""
    return [axis for axis, w in windows_of(node).items() if shape_of(node)[axis] == 1 and w.span <= w.padding]


def _pad_unread_axes(node: Node, build: Builder) -> Node:
    x, windows, axes = first_input(node), windows_of(node), _unread_axes(node)
    for axis in axes:
        x = padded(build, x, axis, windows[axis].padding, 0)
        if qparams := input_qparams(node):
            x.meta.update(input_qparams={0: qparams}, output_qparams={0: qparams})
    node.update_arg(0, x)
    padding = [0 if axis in axes else window.padding for axis, window in windows.items()]
    node.update_arg(list(operands(node)).index("padding"), padding)
    return node


class SizeAdjustInputPass(Correction, _Stock):
    """Cuts off the elements that no window reads. In a static graph, stock does what it can."""

    targets = (edge.convolution.default, edge.max_pool2d.default, edge.avg_pool2d.default)

    _is_dynamic = True

    def is_wrong_in_stock(self, graph_module: GraphModule) -> bool:
        return True  # ``decide`` picks out the operators.

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        self._is_dynamic = has_dynamic_shapes(module.graph)
        return super().edit(module, fake_mode)

    def decide(self, node: Node) -> Answer:
        check_weight(node)
        named = operands(node)
        if named.get("transposed"):
            return LEAVE
        return REWRITE if self._is_dynamic or named.get("ceil_mode") or _unread_axes(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        if not self._is_dynamic and _unread_axes(node):
            return _pad_unread_axes(node, build)
        x = cropped = first_input(node)
        for axis in windows_of(node):
            size = shape_of(x)[axis]
            trailing = trailing_of(node, axis)
            lowest, highest = bounds(trailing)
            if lowest < 0 and highest <= 0 and bounds(size + trailing)[0] > 0:
                cropped = build(edge.slice_copy.Tensor, cropped, axis, 0, size + trailing)
        fits = all(bounds(trailing_of(node, axis))[1] <= w.padding for axis, w in windows_of(node).items())
        # If no window overhangs, both modes agree, and executorch 1.4 is right only without ceil_mode.
        if is_floored := fits and operands(node).get("ceil_mode") and not is_dynamic(shape_of(x)[-2:]):
            node.update_arg(list(operands(node)).index("ceil_mode"), False)
        if cropped is x and not is_floored:
            return None
        node.update_arg(0, cropped)
        return node
