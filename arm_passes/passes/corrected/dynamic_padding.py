"""``tosa.CONV(x, pad=[leading, trailing, ...])``, with a padding that varies
-> ``tosa.CONV(PAD or SLICE(x), pad=[leading, 0, ...])``, and the same for ``MAX_POOL2D``

Stock pads with 0. The neutral value is the zero point in a quantized convolution and the lowest value
in a max pool. An average pool is left alone: its divisor leaves the padding out, so no value is neutral.
``LowerSizesToShapesPass`` gives it its padding as an operand.
"""

from typing import Any

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, operands, shape_of
from arm_passes.passes.base.rewrite import Builder, Correction
from arm_passes.passes.base.slices import fit
from arm_passes.passes.base.windows import neutral_value
from arm_passes.symbolic.ranges import Size, bounds, settled
from arm_passes.upstream.arm import stock_pass, tosa

_Stock: Any = stock_pass("InsertDynamicPaddingPass")


def _split(amount: Size) -> tuple[int, Size]:
    """The part of a padding that the operator's attribute can hold, and the part that it cannot."""
    amount = settled(amount)
    return (amount, 0) if isinstance(amount, int) and amount >= 0 else (0, amount)


def _split_axis(size: Size, leading: Size, trailing: Size) -> list[tuple[int, Size]]:
    # Where the only window lies in the leading padding, a crop on its own would leave an empty tensor.
    may_vanish = bounds(size + trailing)[0] < 1
    return [(0, leading) if may_vanish else _split(leading), _split(trailing)]


class InsertDynamicPaddingPass(Correction, _Stock):
    """Moves a varying padding out of a TOSA operator, where it is an attribute."""

    targets = (
        tosa.CONV2D.default,
        tosa.CONV3D.default,
        tosa.DEPTHWISE_CONV2D.default,
        tosa.MAX_POOL2D.default,
    )

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        named = operands(node)
        position = list(named).index("pad")
        axes = zip(shape_of(first_input(node))[1:-1], named["pad"][::2], named["pad"][1::2], strict=True)
        kept, moved = zip(*(part for axis in axes for part in _split_axis(*axis)), strict=True)
        if all(isinstance(amount, int) for amount in named["pad"]) and not any(moved):
            return None
        margins = dict(enumerate(zip(moved[::2], moved[1::2], strict=True), 1))
        node.update_arg(0, fit(build, first_input(node), margins, neutral_value(node)))
        node.update_arg(position, list(kept))
        return node
