"""Stock's passes that move transposes and views through a static graph
-> the same, without three moves that change the result

``cat([a, b, a]).permute(...)``: stock rebuilds the ``cat`` from its distinct inputs, as ``cat([a, b])``.
``x[:, :1].reshape(-1, 4)``: stock reshapes first, and then takes one run of rows where several were meant.
``y = x.mT.relu()[:, :3]; y * y.sigmoid()``: stock carries the transpose past the slice, and changes the
slice's axis to match. At the fork it starts over, and leaves the transpose before that slice.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, shape_of
from arm_passes.upstream.arm import edge
from arm_passes.upstream.hooks import HookedPropagateDown, HookedPropagateUp


def _taken(shape: Sequence[Any], axis: int = 0, start: Any = None, end: Any = None, *_: int) -> tuple:
    """Which elements a slice takes, whatever the shape: the same run out of each period."""
    inner, kept = math.prod(shape[axis % len(shape) + 1 :]), range(shape[axis])[start:end]
    return shape[axis] * inner, kept.start * inner, kept.stop * inner


class PropagateViewCopyPermuteUpPass(HookedPropagateUp):
    """Arm's pass, which leaves such a ``cat`` whole, and such a view after its slice."""

    def may_rebuild(self, node: Node) -> bool:
        return node.target != edge.cat.default or len(node.args[0]) == len(node.all_input_nodes)  # type: ignore[arg-type]

    def may_view_first(self, cut: Node, shape: Sequence[int], arguments: Sequence[Any]) -> bool:
        source = shape_of(first_input(cut))
        return _taken(source, *cut.args[1:]) == _taken(shape, *arguments)  # type: ignore[arg-type]


class PropagateViewCopyPermuteDownPass(HookedPropagateDown):
    """Arm's pass, which starts over only if it then gets as far as the fork."""

    def may_pass_over(self, transpose: Node, region: list[Node]) -> bool:
        return any(len(each.users) > 1 for each in (transpose, *region))
