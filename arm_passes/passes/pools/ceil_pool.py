"""``avg_pool2d(x, ceil_mode=True)`` of a fixed image, where padding counts toward the divisor
-> the same pool of ``x``, padded or cropped to the end of its last window

Stock forgets the overhang under ``divisor_override``, and adds a window where torch drops one that would
start in the padding. It does so before quantization too.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, in_both_dialects, is_quantized, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Respelling
from arm_passes.passes.base.slices import padded
from arm_passes.passes.base.windows import split_padding, trailing_of, windows_of
from arm_passes.symbolic.canonical import is_dynamic


class PadCeilModePoolPass(Respelling):
    """Leaves to stock the pools that it gets right."""

    targets = in_both_dialects("avg_pool2d.default")

    def decide(self, node: Node) -> Answer:
        named = operands(node)
        if not named["ceil_mode"] or is_dynamic(shape_of(first_input(node))[-2:]) or is_quantized(node):
            return LEAVE
        ends = [(trailing_of(node, axis), window.padding) for axis, window in windows_of(node).items()]
        overhangs = any(trailing > padding == 0 for trailing, padding in ends)
        stops_short = any(trailing < 0 < padding for trailing, padding in ends)
        is_wrong = (
            overhangs or stops_short
            if named["divisor_override"]
            else stops_short and named["count_include_pad"]
        )
        return REWRITE if is_wrong else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, windows, divisor = first_input(node), windows_of(node), operands(node)["divisor_override"]
        for axis, window in windows.items():
            before, after, *_ = split_padding(window, trailing_of(node, axis), True, bool(divisor))
            if after < 0:
                x, after = build.slice(x, axis, 0, shape_of(x)[axis] + after), 0
            if before or after:
                x = padded(build, x, axis, before, after)
        kernel, stride = [w.kernel for w in windows.values()], [w.stride for w in windows.values()]
        return build(node.target, x, kernel, stride, [0, 0], not divisor, False, divisor)
