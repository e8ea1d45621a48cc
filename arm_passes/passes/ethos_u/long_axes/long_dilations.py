"""A dilated convolution along more than 65,536 elements
-> the same without dilation, and with zeros between the taps of its kernel

Vela 5.2.0 splits the long axis into blocks. The last results of each block are wrong if the stride is a
multiple of the dilation, and on the U55 for any dilation of 2.
"""

from functools import partial

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import changed_weights, constant_data
from arm_passes.passes.base.nodes import first_input, weight_zero
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    LONGEST_AXIS,
    is_u85,
    kind_of,
    listed,
    sizes_of,
)


def _is_faulty(stride: int, dilation: int) -> bool:
    return dilation > 1 and (stride % dilation == 0 or (dilation == 2 and not is_u85()))


def _faulty_axes(conv: Node) -> list[int]:
    """Counted among the spatial axes."""
    stride, pad, dilation = map(listed, conv.args[3:6])
    sizes = sizes_of(first_input(conv))[1:-1]
    return [
        axis
        for axis, (size, step, gap) in enumerate(zip(sizes, stride, dilation, strict=True))
        if _is_faulty(step, gap) and size + sum(pad[2 * axis : 2 * axis + 2]) > LONGEST_AXIS
    ]


def _spread(weights: torch.Tensor, axis: int, gap: int, zero: int) -> torch.Tensor:
    shape = list(weights.shape)
    shape[axis] = (shape[axis] - 1) * gap + 1
    return weights.new_full(shape, zero).slice_scatter(weights, axis, step=gap)


class SpreadKernelsPass(Rewrite):
    targets = (*CONVOLUTIONS, "CONV3D")

    def decide(self, node: Node) -> Answer:
        return REWRITE if _faulty_axes(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        if constant_data(self.exported_program, node.args[1]) is None:  # type: ignore[arg-type]
            raise Declined(f"vela dilates wrongly at this stride along more than {LONGEST_AXIS} elements")
        dilation, first = listed(node.args[5]), int(kind_of(node) != "DEPTHWISE_CONV2D")
        for axis in _faulty_axes(node):
            change = partial(_spread, axis=first + axis, gap=dilation[axis], zero=weight_zero(node))
            node.update_arg(1, changed_weights(self.exported_program, node.args[1], change))
            dilation[axis] = 1
        node.update_arg(5, dilation)
        return node
