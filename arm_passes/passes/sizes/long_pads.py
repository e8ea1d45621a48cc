"""``tosa.PAD(x, amounts)`` in a dynamic graph, where an amount can reach 256
-> ``CONCAT`` of ``x`` and a ``TILE`` of one row of the padding value

TOSA's ``infer_shapes`` reads only the lowest byte of each amount, so it gives such a ``PAD`` a wrong shape.
"""

from typing import Any

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import fit
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.arm import tosa

_LONGEST_PAD = 255


def _amounts(node: Node) -> list[Size]:
    given: Any = node.args[1]
    # Stock's pads hold their amounts in a CONST_SHAPE.
    return list(given.args[0] if hasattr(given, "args") else list(operands(node).values())[1])


def _extended(build: Builder, x: Node, axis: int, at_end: bool, amount: Size, value: float) -> Node:
    """``x`` with ``amount`` rows of ``value`` at one end of ``axis``."""
    first = fit(build, x, {axis: (0, 1 - shape_of(x)[axis])}, None)
    row = fit(build, first, {axis: (-1, 1)}, value)
    spare = 0 if bounds(amount)[0] > 0 else 1  # A tensor cannot be empty.
    multiples = [amount + spare if each == axis else 1 for each in range(len(shape_of(x)))]
    filler = build(tosa.TILE.default, row, multiples)
    joined = build(tosa.CONCAT.default, [x, filler] if at_end else [filler, x], axis=axis)
    return fit(build, joined, {axis: (0, -spare) if at_end else (-spare, 0)}, None)


class SplitLongPadsPass(Rewrite):
    """Replaces each padding amount that can exceed 255 by a concatenation."""

    targets = (tosa.PAD.default,)

    def decide(self, node: Node) -> Answer:
        return REWRITE if any(bounds(each)[1] > _LONGEST_PAD for each in _amounts(node)) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        amounts, x, value = _amounts(node), first_input(node), operands(node)["value"]
        long = {index: each for index, each in enumerate(amounts) if bounds(each)[1] > _LONGEST_PAD}
        short = [0 if index in long else each for index, each in enumerate(amounts)]
        x = fit(build, x, dict(enumerate(zip(short[::2], short[1::2], strict=True))), value)
        for index, amount in long.items():
            x = _extended(build, x, index // 2, index % 2 == 1, amount, value)
        return x
