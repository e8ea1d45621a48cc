"""``pad(x, amounts, mode)`` on a dynamic tensor
-> ``tosa.PAD`` for a constant; otherwise ``cat`` of ``x`` and slices of its two ends

Stock takes int amounts only, and no dynamic axis in the other modes.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input, input_qparams, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import every_nth, fit
from arm_passes.symbolic.canonical import touches_dynamic
from arm_passes.symbolic.ranges import Size
from arm_passes.upstream.arm import edge


def _border(build: Builder, x: Node, axis: int, count: Size, mode: str, at_end: bool) -> Node:
    size = shape_of(x)[axis]
    if mode == "circular":
        return every_nth(build, x, axis, 0 if at_end else size - count, count)
    if mode == "reflect":
        inner = every_nth(build, x, axis, size - 1 - count if at_end else 1, count)
        return inner if isinstance(count, int) and count == 1 else build(edge.flip.default, inner, [axis])
    outermost = every_nth(build, x, axis, size - 1 if at_end else 0, 1)
    return build(edge.repeat.default, outermost, [count if a == axis else 1 for a in range(len(shape_of(x)))])


def _pad_from_ends(build: Builder, x: Node, axis: int, before: Size, after: Size, mode: str) -> Node:
    # If an amount's sign varies with the size, these comparisons raise GuardError, and the pad stays on the
    # CPU.
    crop = {axis: (before if before < 0 else 0, after if after < 0 else 0)}
    if mode == "circular":
        x, crop = fit(build, x, crop), {}
    head = [_border(build, x, axis, before, mode, at_end=False)] if before > 0 else []
    tail = [_border(build, x, axis, after, mode, at_end=True)] if after > 0 else []
    return fit(build, build(edge.cat.default, [*head, x, *tail], axis) if head or tail else x, crop)


class RewriteDynamicPadPass(Rewrite):
    """Turns the padding operators into ``PAD``, ``SLICE`` and ``cat``."""

    targets = (edge.constant_pad_nd.default, edge.pad.default)

    def decide(self, node: Node) -> Answer:
        return REWRITE if touches_dynamic(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, named = first_input(node), operands(node)
        pairs = zip(named["pad"][::2], named["pad"][1::2], strict=True)
        margins = dict(zip(reversed(range(len(shape_of(x)))), pairs, strict=False))
        mode, value = named.get("mode", "constant"), named["value"] or 0
        if mode != "constant":
            for axis, (before, after) in margins.items():
                x = _pad_from_ends(build, x, axis, before, after, mode)
            return x
        if qparams := input_qparams(node):
            value = round(min(max(value / qparams.scale + qparams.zp, qparams.qmin), qparams.qmax))
        return fit(build, x, margins, value if dtype_of(x).is_floating_point else int(value))
