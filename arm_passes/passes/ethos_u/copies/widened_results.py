"""A ``RESCALE`` to a wider type, of a pool, a resize, a selection or the U55's minimum
-> the same with a copy between them

Where vela 5.2.0 cannot fuse the rescale into its reader, as in ``y + y``, it fuses it into its source.
It then clamps the scaled result to the range of the narrower type.
"""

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


def _takes_the_scale(source: Node, scales: list[int]) -> bool:
    if is_u85():
        return scales != [1] and kind_of(source) in (*POOLS, "RESIZE", "SELECT")
    return kind_of(source) == "RESIZE" or (scales != [1] and kind_of(source) == "REDUCE_MIN")


class CopyWidenedResultsPass(CopyOperands):
    readers = ("RESCALE",)

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        source, (_, _, scales, zero_point, *_) = source_of(operand), reader.args
        if zero_point or dtype_of(reader).itemsize <= dtype_of(operand).itemsize:
            return False
        if readers_of(source) != [reader] or not _takes_the_scale(source, listed(scales)):
            return False
        return count_uses(reader) > 1 or is_unfused_rescale(reader)
