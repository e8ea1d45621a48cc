"""A ``RESCALE`` that several elementwise operators read, through a ``RESHAPE`` or a ``SLICE``
-> the same with a copy after the ``RESCALE``

Vela 5.2.0 gives each reader a rescale of its own, whose input has the old shape and whose output the new.
The U85 is right about a slice, unless each channel has its own scale: those are not sliced.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input
from arm_passes.passes.ethos_u.copies.copying import (
    ELEMENTWISE,
    CopyOperands,
    is_unfused_rescale,
    single_scale,
)
from arm_passes.passes.ethos_u.vela_graph import is_u85, kind_of, readers_of, source_of, squeezed


def _readers(node: Node) -> list[Node]:
    """Vela has moved each slice into its readers by now."""
    return [
        each
        for reader in readers_of(node)
        for each in (_readers(reader) if kind_of(reader) == "SLICE" else [reader])
    ]


class CopySharedRescalesPass(CopyOperands):
    readers = ("RESHAPE", "SLICE")

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        rescale = source_of(operand)
        if not is_unfused_rescale(rescale) or squeezed(rescale) == squeezed(reader):
            return False
        keeps_slices = is_u85() and single_scale(rescale) is not None
        if kind_of(reader) == "SLICE" and (keeps_slices or dtype_of(first_input(rescale)) != torch.int32):
            return False
        readers = _readers(rescale)
        return len(readers) > 1 and set(map(kind_of, readers)) <= ELEMENTWISE
