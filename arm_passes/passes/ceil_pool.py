"""``avg_pool2d(x, ceil_mode=True)`` of a fixed image, where padding counts toward the divisor
-> the same pool of ``x``, padded or cropped to the end of its last window

Stock forgets the overhang under ``divisor_override``, and adds a window where torch drops one that would
start in the padding. It does so before quantization too.
"""

from torch.fx import Node

from arm_passes.passes.avg_pool import split_padding
from arm_passes.passes.rewrite import (
    Builder,
    Respelling,
    first_input,
    in_both_dialects,
    is_quantized,
    operands,
    shape_of,
)
from arm_passes.passes.slice_scatter import padded
from arm_passes.passes.windows import trailing_of, windows_of
from arm_passes.symbolic.canonical import is_dynamic


class PadCeilModePoolPass(Respelling):
    """Leaves to stock the pools that it gets right."""

    targets = in_both_dialects("avg_pool2d.default")

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        x, named, windows = first_input(node), operands(node), windows_of(node)
        divisor = named["divisor_override"]
        if not named["ceil_mode"] or is_dynamic(shape_of(x)[-2:]) or is_quantized(node):
            return None
        trailing = {axis: trailing_of(node, axis) for axis in windows}
        overhangs = any(trailing[axis] > window.padding == 0 for axis, window in windows.items())
        stops_short = any(trailing[axis] < 0 < window.padding for axis, window in windows.items())
        if not (divisor and overhangs) and not (stops_short and (divisor or named["count_include_pad"])):
            return None
        for axis, window in windows.items():
            before, after, *_ = split_padding(window, trailing[axis], True, bool(divisor))
            if after < 0:
                x, after = build.slice(x, axis, 0, shape_of(x)[axis] + after), 0
            if before or after:
                x = padded(build, x, axis, before, after)
        kernel, stride = [w.kernel for w in windows.values()], [w.stride for w in windows.values()]
        return build(node.target, x, kernel, stride, [0, 0], not divisor, False, divisor)
