"""``i % n`` and ``i >> n`` on the CPU, with ``i`` an integer tensor
-> ``i - (i // n) * n`` and ``bitwise_right_shift(i, n)``

The runtime gives such a remainder the sign of ``i``, where torch gives it that of ``n``. It has no kernel for
``>>`` or ``<<`` with a number.
"""

from torch.fx import Node

from arm_passes.passes.base.formula import Term, term_of
from arm_passes.passes.base.nodes import is_float, operands, operator_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import TAG, edge

_SHIFTS = {"__lshift__": edge.bitwise_left_shift.Tensor, "__rshift__": edge.bitwise_right_shift.Tensor}


class RespellForIntegerKernelsPass(Rewrite):
    """Gives an integer operator that was not delegated kernels that compute it as torch does."""

    targets = (*_SHIFTS, "remainder")

    def decide(self, node: Node) -> Answer:
        return LEAVE if TAG in node.meta or is_float(node) else REWRITE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, other = (term_of(build, each) for each in operands(node).values())
        if shift := _SHIFTS.get(operator_of(node)):
            return build(shift, x.node, other.node)
        quotient = Term(build, build(edge.div.Tensor_mode, x.node, other.node, rounding_mode="floor"))
        return (x - quotient * other).node
