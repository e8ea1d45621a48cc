"""``RESCALE`` to or from int32 on the U55 and U65, beside a ``SLICE``, ``CONCAT`` or ``PAD``
-> the same with a copy between them

These NPUs have no such operation. Where vela 5.2.0 cannot fuse it into a neighbour, it writes a cast and a
product instead, which read and write at offset 0 whatever part of a tensor they were meant for.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input
from arm_passes.passes.ethos_u.copies.copying import (
    CopyOperands,
    count_uses,
    is_join,
    is_unfused_rescale,
    writes_in_place,
)
from arm_passes.passes.ethos_u.vela_graph import is_u85, kind_of, listed, readers_of, source_of, squeezed


def _is_apart(node: Node) -> bool:
    return is_unfused_rescale(node) and torch.int32 in (dtype_of(node), dtype_of(first_input(node)))


def _comes_first(operand: Node, join: Node) -> bool:
    if len(listed(source_of(operand).args[2])) > 1:  # With a scale for each channel it is written in parts.
        return False
    if kind_of(join) == "PAD":
        return not any(listed(join.args[1])[::2])
    return kind_of(join) == "CONCAT" and first_input(join) is operand


class IsolateRescalesPass(CopyOperands):
    """Runs after every pass that slices or joins."""

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        source = source_of(operand)
        if is_u85():
            return False
        if writes_in_place(operand, reader):
            return _is_apart(source) and not _comes_first(operand, reader)
        if kind_of(source) == "SLICE":
            return squeezed(source) == squeezed(operand) and _is_apart(reader)
        is_split_up = is_join(source) and readers_of(source) == [reader] and count_uses(reader) == 1
        return is_split_up and _is_apart(reader)
