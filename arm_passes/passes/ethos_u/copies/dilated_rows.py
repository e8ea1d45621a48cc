"""A dilated convolution with a single row or column of results, and a ``TRANSPOSE``, on the U85
-> the same with a copy before the ``TRANSPOSE``

Vela 5.2.0 fuses the two. If it then splits the convolution, for a dilation above 2 or a stride above 3,
the parts write their results with the wrong strides.
"""

from torch.fx import Node

from arm_passes.passes.ethos_u.copies.copying import CopyOperands, before_activations, producer_for
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    is_in_blocks,
    is_u85,
    kind_of,
    sizes_of,
    window_of,
)


class CopyDilatedRowsPass(CopyOperands):
    readers = ("TRANSPOSE",)

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        writer = before_activations(producer_for(reader)) if is_u85() else None
        if writer is None or kind_of(writer) not in CONVOLUTIONS:
            return False
        axes = zip(window_of(writer).dilation, sizes_of(writer)[1:3], strict=True)
        return is_in_blocks(writer) and any(gap > 1 and size == 1 for gap, size in axes)
