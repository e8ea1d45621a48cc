"""An 8-bit ``TABLE`` of a ``TRANSPOSE``, on the U55-32 and U55-64
-> the same with a copy between them

These have no memory set aside for tables. Vela 5.2.0 fuses the two, and loads the table past the end.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of
from arm_passes.passes.ethos_u.copies.copying import CopyOperands
from arm_passes.passes.ethos_u.vela_graph import kind_of, readers_of, source_of


class SeparateTablesPass(CopyOperands):
    readers = ("TABLE",)

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        source = source_of(operand)
        return (
            dtype_of(reader) == torch.int8
            and kind_of(source) == "TRANSPOSE"
            and readers_of(source) == [reader]
        )
