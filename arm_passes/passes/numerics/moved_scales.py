"""``q(move(dq(x)))``, where the two have different scales
-> the move at the scale of ``x``, and then a ``RESCALE``

Arm's passes assume that an operator which only moves values has one scale on both sides. That holds where
its quantizer knows the operator. For one that it does not, such as ``movedim``, the change of scale is lost.
It is lost too in a ``neg`` whose input shares the scale of a tensor with a larger range, as after a max pool.
"""

import math
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.kinds import MOVES
from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.base.quantized import is_between_q_and_dq
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.upstream.arm import DEQUANTIZE, QUANTIZE, edge


class RescaleAfterMovesPass(Rewrite):
    """Makes the change of scale a separate step after the operator, before q and dq are folded."""

    targets = MOVES | {"amax", "amin", "index_select", "neg"}

    def decide(self, node: Node) -> Answer:
        return REWRITE if is_between_q_and_dq(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        parameters: tuple[Any, ...] = first_input(node).args[1:]
        others = [user for user in node.users if user.args[1:6] != parameters[:5]]
        # NEGATE may change the zero point. With -1 - zero_point, no int8 value saturates.
        if node.target == edge.neg.default:
            scale, zero_point, _, _, dtype = parameters[:5]
            others = [user for user in others if not math.isclose(user.args[1], scale, rel_tol=1e-4)]  # type: ignore[arg-type]
            parameters = (scale, -1 - zero_point, -128, 127, dtype) if dtype == torch.int8 else parameters
        for user in others:
            after = Builder(user, build.fake_mode)
            user.replace_input_with(node, after(DEQUANTIZE, after(QUANTIZE, node, *parameters), *parameters))
        return node if others else None
