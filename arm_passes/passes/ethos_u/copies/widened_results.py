"""A ``RESCALE`` to a wider type, of an operator that has no scale of its own
-> the same with a copy between them

Where vela 5.2.0 cannot fuse the rescale into its reader, as in ``y + y``, it fuses it into its source.
It then clamps the scaled result to the range of the narrower type.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of
from arm_passes.passes.ethos_u.copies.copying import CopyOperands, count_uses, is_unfused_rescale
from arm_passes.passes.ethos_u.vela_graph import (
    POOLS,
    is_u85,
    kind_of,
    listed,
    readers_of,
    source_of,
)


def _is_unscaled_elementwise(node: Node) -> bool:
    """A ``RESCALE`` by 1 counts: it ends an ``ABS`` or a ``MAXIMUM``, and vela fuses the two."""
    return listed(node.args[2]) == [1] if kind_of(node) == "RESCALE" else kind_of(node) == "NEGATE"


def _takes_the_scale(source: Node, rescale: Node) -> bool:
    if listed(rescale.args[2]) == [1]:
        return not is_u85() and kind_of(source) == "RESIZE"
    if _is_unscaled_elementwise(source):
        return is_u85() or dtype_of(rescale) != torch.int32  # The U55 can only shift an int32 result.
    return kind_of(source) in ((*POOLS, "RESIZE", "SELECT") if is_u85() else ("RESIZE", "REDUCE_MIN"))


class CopyWidenedResultsPass(CopyOperands):
    readers = ("RESCALE",)

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        source, zero_point = source_of(operand), reader.args[3]
        if zero_point or dtype_of(reader).itemsize <= dtype_of(operand).itemsize:
            return False
        if readers_of(source) != [reader] or not _takes_the_scale(source, reader):
            return False
        return count_uses(reader) > 1 or is_unfused_rescale(reader)
