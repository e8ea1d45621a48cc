"""A convolution, a ``TRANSPOSE`` and an activation, into a ``CONCAT`` or ``PAD``, on the U85
-> the same with a copy before the activation

Vela 5.2.0 fuses them all, and then encodes the weights for the depth after the transpose.
"""

from torch.fx import Node

from arm_passes.passes.ethos_u.copies.copying import ACTIVATIONS, CopyOperands, producer_for, writes_in_place
from arm_passes.passes.ethos_u.vela_graph import is_u85, kind_of, readers_of, reads_of, sizes_of


class CopyTransposedConvolutionsPass(CopyOperands):
    readers = ACTIVATIONS

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        if not is_u85() or kind_of(operand) != "TRANSPOSE" or readers_of(operand) != [reader]:
            return False
        if (convolution := producer_for(operand)) is None or "CONV" not in kind_of(convolution):
            return False
        after = readers_of(reader)
        result = after[0] if list(map(kind_of, after)) == ["RESCALE"] else reader  # Of a 16-bit table.
        return (
            any(writes_in_place(part, join) for join, part in reads_of(result))
            and sizes_of(convolution)[0] == 1
            and sizes_of(convolution)[-1] != sizes_of(operand)[-1]
        )
