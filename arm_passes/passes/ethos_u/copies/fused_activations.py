"""Two activations with a ``TRANSPOSE`` or ``REVERSE`` between them, on the U85
-> the same with a copy before the second

Vela 5.2.0 fuses the three into one operation, which has room for one activation.
"""

from torch.fx import Node

from arm_passes.passes.ethos_u.copies.copying import ACTIVATIONS, CopyOperands, producer_for
from arm_passes.passes.ethos_u.vela_graph import is_u85, kind_of, readers_of, source_of


class SeparateActivationsPass(CopyOperands):
    readers = ACTIVATIONS

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        reordering = source_of(operand)
        if kind_of(reordering) not in ("TRANSPOSE", "REVERSE") or readers_of(reordering) != [reader]:
            return False
        return is_u85() and (first := producer_for(reordering)) is not None and kind_of(first) in ACTIVATIONS
