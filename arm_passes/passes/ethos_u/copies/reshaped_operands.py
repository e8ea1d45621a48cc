"""``SELECT``, or ``REDUCE_MIN`` on the U55 and U65, of a tensor that is also read in another shape
-> the same with a copy between them, and one between that minimum and its own ``RESHAPE``

Vela 5.2.0 spells these two out in simpler operators. It gives those the shape that a tensor has after the
reshape, and they then broadcast wrongly.
"""

from torch.fx import Node

from arm_passes.passes.ethos_u.copies.copying import CopyOperands
from arm_passes.passes.ethos_u.vela_graph import (
    is_reshape,
    is_u85,
    kind_of,
    reads_of,
    sizes_of,
    source_of,
    squeezed,
)


def _is_spelled_out_minimum(node: Node) -> bool:
    return kind_of(node) == "REDUCE_MIN" and not is_u85()


class CopyReshapedOperandsPass(CopyOperands):
    def needs_copy(self, operand: Node, reader: Node) -> bool:
        if is_reshape(reader):
            is_changed = squeezed(reader) != squeezed(operand) or len(sizes_of(operand)) > 4
            return _is_spelled_out_minimum(operand) and is_changed
        if kind_of(reader) != "SELECT" and not _is_spelled_out_minimum(reader):
            return False
        return any(squeezed(other) != squeezed(operand) for _, other in reads_of(source_of(operand)))
