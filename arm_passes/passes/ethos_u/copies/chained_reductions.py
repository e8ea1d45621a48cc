"""A ``REDUCE_SUM`` along an outer axis, then another reduction along all that came after that axis
-> the same with a copy between them

Vela 5.2.0 reshapes the tensor between them to a depth of 1, and stores it in bricks of 16 channels. It
allocates the bricks for the old shape, which needs fewer.
"""

import math

from torch.fx import Node

from arm_passes.passes.ethos_u.copies.copying import CopyOperands, is_reshaped_reduction, producer_for
from arm_passes.passes.ethos_u.vela_graph import axis_of, kind_of, sizes_of


class SeparateReductionsPass(CopyOperands):
    def needs_copy(self, operand: Node, reader: Node) -> bool:
        if not is_reshaped_reduction(reader) or (first := producer_for(reader)) is None:
            return False
        if kind_of(first) != "REDUCE_SUM":
            return False
        length, *later = sizes_of(operand)[axis_of(reader) :]
        return math.prod(later) == 1 and length == math.prod(sizes_of(first)[axis_of(first) + 1 :])
