"""Stock's passes that move transposes and views through a static graph
-> the same, without the moves that change the result

Their work is checked by ``routing``, and undone whole if it is wrong. Three common faults are avoided
beforehand, so that the other moves in such a graph are kept:
``cat([a, b, a]).permute(...)``: stock rebuilds the ``cat`` from its distinct inputs, as ``cat([a, b])``.
``x[:, :1].reshape(-1, 4)``: stock reshapes first, and then takes one run of rows where several were meant.
``y = x.mT.relu()[:, :3]; y * y.sigmoid()``: stock carries the transpose past the slice, and changes the
slice's axis to match. At the fork it starts over, and leaves the transpose before that slice.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.base.nodes import first_input, shape_of
from arm_passes.passes.layout.routing import routes_alike
from arm_passes.upstream.arm import ArmPass, edge
from arm_passes.upstream.hooks import HookedPropagateDown, HookedPropagateUp


def _taken(shape: Sequence[Any], axis: int = 0, start: Any = None, end: Any = None, *_: int) -> tuple:
    """Which elements a slice takes, whatever the shape: the same run out of each period."""
    inner, kept = math.prod(shape[axis % len(shape) + 1 :]), range(shape[axis])[start:end]
    return shape[axis] * inner, kept.start * inner, kept.stop * inner


class _Checked(ArmPass):
    """The graph is right without these passes. They only save transposes."""

    def call(self, graph_module: GraphModule) -> PassResult:
        before = copy.deepcopy(graph_module.graph)
        try:
            result = super().call(graph_module)
        except RuntimeError:  # A wrong move has given shapes that do not fit.
            result = None
        if result is not None and (not result.modified or routes_alike(before, result.graph_module.graph)):
            return result
        graph_module.graph = before
        return PassResult(graph_module, True)


class PropagateViewCopyPermuteUpPass(_Checked, HookedPropagateUp):
    """Arm's pass, which leaves such a ``cat`` whole, and such a view after its slice."""

    def may_rebuild(self, node: Node) -> bool:
        return node.target != edge.cat.default or len(node.args[0]) == len(node.all_input_nodes)  # type: ignore[arg-type]

    def may_view_first(self, cut: Node, shape: Sequence[int], arguments: Sequence[Any]) -> bool:
        source = shape_of(first_input(cut))
        return _taken(source, *cut.args[1:]) == _taken(shape, *arguments)  # type: ignore[arg-type]


class PropagateViewCopyPermuteDownPass(_Checked, HookedPropagateDown):
    """Arm's pass, which starts over only if it then gets as far as the fork."""

    def may_pass_over(self, transpose: Node, region: list[Node]) -> bool:
        return any(len(each.users) > 1 for each in (transpose, *region))
