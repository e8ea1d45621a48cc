"""``tosa.CONV3D(x, ...)`` in a dynamic graph, with one dilation for the depth and another for the width
-> a kernel of depth 1, on the slices of ``x`` that its taps read, joined along the channels

TOSA's ``infer_shapes`` works out the width with the dilation of the depth.
With a single tap, the depth can take the dilation of the width.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import changed_weights
from arm_passes.passes.base.nodes import operands, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.slices import fit
from arm_passes.passes.base.windows import neutral_value
from arm_passes.upstream.arm import tosa


def _stacked(weight: torch.Tensor) -> torch.Tensor:
    return torch.cat(weight.split(1, 1), 4)


class StackDepthTapsPass(Rewrite):
    """Zeros between the taps would do as well, but make NaN of an infinity that the kernel does not read."""

    targets = (tosa.CONV3D.default,)

    def decide(self, node: Node) -> Answer:
        weight, *_, (depth, _, width) = operands(node).values()
        return REWRITE if depth != width and shape_of(weight)[3] > 1 else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, weight, _, _, pad, (gap, *others) = operands(node).values()
        if (taps := int(shape_of(weight)[1])) > 1:
            x = fit(build, x, {1: (pad[0], pad[1])}, neutral_value(node))
            parts = [fit(build, x, {1: (-tap * gap, (tap + 1 - taps) * gap)}, None) for tap in range(taps)]
            node.update_arg(0, build(tosa.CONCAT.default, parts, axis=4))
            node.update_arg(1, changed_weights(self.exported_program, weight, _stacked))
            node.update_arg(4, [0, 0, *pad[2:]])
        node.update_arg(5, [others[1], *others])
        return node
