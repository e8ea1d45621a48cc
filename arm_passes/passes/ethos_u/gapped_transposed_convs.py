"""A ``TRANSPOSE_CONV2D`` with a stride larger than its kernel, and a result much larger than its input
-> the same with zeros at the end of the kernel, which then leaves no gaps

Vela 5.2.0 fills the gaps by a convolution with zero weights, and pads the input to the size of the result for
it. Only 8 bits of that padding are kept, so the NPU reads other memory, which may not be there.
"""

from torch.fx import Node

from arm_passes.passes.base.constants import constant_data
from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.ethos_u.vela_graph import listed, sizes_of, with_zeros

_MOST_PADDING = 255


def _gaps(conv: Node) -> list[int]:
    kernel = sizes_of(conv.args[1])[1:3]  # type: ignore[arg-type]
    return [max(step - taps, 0) for step, taps in zip(listed(conv.args[4]), kernel, strict=True)]


class CloseKernelGapsPass(Rewrite):
    targets = ("TRANSPOSE_CONV2D",)

    def decide(self, node: Node) -> Answer:
        growth = max(sizes_of(node)[axis] - sizes_of(first_input(node))[axis] for axis in (1, 2))
        is_constant = constant_data(self.exported_program, node.args[1]) is not None  # type: ignore[arg-type]
        return REWRITE if any(_gaps(node)) and growth > _MOST_PADDING and is_constant else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        (rows, columns), (top, bottom, left, right) = _gaps(node), listed(node.args[3])
        node.update_arg(1, with_zeros(self.exported_program, node, [0, 0, 0, columns, 0, rows]))
        node.update_arg(3, [top, bottom - rows, left, right - columns])
        return node
