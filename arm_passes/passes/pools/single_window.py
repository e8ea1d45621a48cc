"""A pool or a convolution that has one window on an axis, and a stride above 3 there
-> the same operator with a stride of 1, on the part of its input that the window covers

The U55 takes strides up to 3, and Arm's checks refuse a larger one even if no second window ever uses it.
``nn.AvgPool2d(8)`` on 8 x 8 values is such a pool, since the stride defaults to the kernel's size.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.passes.base.windows import windows_of
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE, edge

_LARGEST_STRIDE = 3


def _leftovers(node: Node) -> dict[int, int]:
    """For each axis with a needless large stride: how many elements lie behind its one window."""
    found = {}
    for axis, window in windows_of(node).items():
        size = int(shape_of(first_input(node))[axis])
        leftover = size + 2 * window.padding - window.span
        # Cropping a padded input would move the padding into the window.
        is_croppable = leftover == 0 or (leftover > 0 and not window.padding)
        if window.stride > _LARGEST_STRIDE and window.count(size) == 1 and is_croppable:
            found[axis] = leftover
    return found


class DropUnusedStridesPass(Respelling):
    """For quantized operators of a static size."""

    targets = (edge.avg_pool2d.default, edge.max_pool2d.default, edge.convolution.default)

    def decide(self, node: Node) -> Answer:
        if (
            first_input(node).target != DEQUANTIZE
            or touches_dynamic(node)
            or operands(node).get("transposed")
        ):
            return LEAVE
        return REWRITE if _leftovers(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, leftovers = first_input(node), _leftovers(node)
        _, *parameters = x.args
        for axis, leftover in leftovers.items():
            if leftover:
                cropped = build.slice(x, axis, 0, shape_of(x)[axis] - leftover)
                x = build(DEQUANTIZE, build(QUANTIZE, cropped, *parameters), *parameters)
        strides = [1 if axis in leftovers else window.stride for axis, window in windows_of(node).items()]
        return build.again(node, stride=strides, **{next(iter(operands(node))): x})
