"""Operators that Arm's support checks accept, and that vela 5.2.0 then refuses.

A refusal would end the whole lowering, so these are declined.
"""

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import dtype_of, first_input
from arm_passes.passes.base.rewrite import LEAVE, Answer, Declined, Rewrite
from arm_passes.passes.ethos_u.vela_graph import (
    LONGEST_AXIS,
    POOLS,
    is_depthwise,
    is_u85,
    kind_of,
    sizes_of,
    window_of,
)


class DeclineForVelaPass(Rewrite):
    """Declines on behalf of vela, and rewrites nothing."""

    targets = ("TRANSPOSE_CONV2D", "DEPTHWISE_CONV2D", "CONV3D", *POOLS)

    def decide(self, node: Node) -> Answer:
        if kind_of(node) in POOLS and sizes_of(node)[-1] > LONGEST_AXIS:
            raise Declined(f"vela has no pool of more than {LONGEST_AXIS} channels")
        if is_u85():
            return LEAVE
        if kind_of(node) == "TRANSPOSE_CONV2D" and dtype_of(first_input(node)) == torch.int16:
            raise Declined("vela has no 16-bit transposed convolution for this target; use 8 bits here")
        if is_depthwise(node) and max(window_of(node).stride) > 3:
            raise Declined("vela has no depthwise convolution with a stride above 3 for this target")
        if kind_of(node) == "CONV3D" and sizes_of(node.args[1])[1] > 1:  # type: ignore[arg-type]
            raise Declined("vela has no 3-D convolution with a kernel deeper than 1 for this target")
        return LEAVE
