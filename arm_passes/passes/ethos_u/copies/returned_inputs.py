"""An input that the delegate returns as it is, as for ``x.chunk(1)[0]``
-> a copy of it

Vela 5.2.0 refuses an output that no operator writes.
"""

from torch.fx import Node

from arm_passes.passes.ethos_u.copies.copying import CopyOperands


class CopyReturnedInputsPass(CopyOperands):
    readers = ("output",)

    def needs_copy(self, operand: Node, reader: Node) -> bool:
        return operand.op == "placeholder"
